"""`while_loop` and `fori_loop` under every transformation."""

import math
from functools import partial

import numpy as np
import pytest
from checks import close, f32, f64, i32, looped, normal, ops, plain_and_jitted, trees_close

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.test_util import check_grads


def test_nested_vmap_of_while_loop_with_equal_batch_sizes(device):
    """Under two vmaps of the same size, each lane runs its own number of iterations on its own
    data."""

    def repeat(count, ratio):
        state = (i32(0), f32(1.0))
        return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] * ratio), state)[1]

    counts, ratios = np.array([0, 5, 2]), np.array([2.0, -1.5, 0.5])
    want = ratios[None, :] ** counts[:, None]
    for run in plain_and_jitted(gf.vmap(gf.vmap(repeat, (None, 0)), (0, None))):
        close(run(i32(counts), f32(ratios)), want)
    for run in plain_and_jitted(gf.vmap(gf.vmap(repeat, (0, None)), (None, 0))):
        close(run(i32(counts), f32(ratios)), want.T)


def relax(count, w, x):
    return lax.fori_loop(0, count, lambda i, y: jnp.sin(y @ w) + 0.1 * i, x)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 7, 8, 9, 33])
def test_traced_bounds_give_the_gradient_of_fixed_ones(count):
    slope = gf.grad(lambda *args: relax(*args).sum(), (1, 2))
    args = normal(3, 3), normal(3)
    assert "while" not in ops(gf.make_program(partial(slope, count))(*args))
    trees_close(gf.jit(slope)(count, *args), slope(count, *args), rtol=1e-9, atol=1e-12)


def test_every_second_derivative():
    def settle(w, x):
        return lax.while_loop(lambda y: y.sum() < 9, lambda y: y * w + jnp.cos(y) ** 2, x)

    check_grads(gf.jit(settle), (f64(1.4), f64([0.3, 1.0])), order=2)


def test_reverse_mode_on_each_device(device):
    def power(x, n):
        return lax.fori_loop(0, n, lambda _, y: y * x, 1.0)

    x, n = f32([1.5, 2.0, 0.5]), i32([5, 0, 3])
    want = [5 * 1.5**4, 0.0, 0.75]
    close(gf.jit(gf.grad(power))(x[0], n[0]), want[0])
    close(gf.jit(gf.vmap(gf.grad(power)))(x, n), want)
    close(gf.jit(gf.grad(lambda x: gf.vmap(power)(x, n).sum()))(x), want)


def test_reverse_mode_repeats_each_step_a_logarithmic_number_of_times():
    calls = []

    @gf.custom_jvp
    def step(x):
        return gf.pure_callback(lambda x: calls.append(1) or x * 1.001, x, x)

    step.defjvp(lambda xs, ts: (step(*xs), 1.001 * ts[0]))
    run = gf.jit(gf.grad(lambda x, n: lax.fori_loop(0, n, lambda _, y: step(y), x)))
    close(run(f64(1.0), 1024), 1.001**1024)
    assert len(calls) <= 1024 * (2 + np.log2(1024) / 2)


def test_a_nan_in_a_finished_lane_does_not_pass_a_matmul():
    def descend(w, x):
        return lax.while_loop(lambda y: y[0] > 0, lambda y: jnp.sqrt(y) @ w - 1, x).sum()

    w, xs = 0.9 * jnp.eye(2), f32([[0.5, 4.0], [30.0, 40.0], [-1.0, -1.0]])
    d_w, d_xs = looped(gf.grad(descend, (0, 1)), [w] * 3, xs)
    got = gf.grad(lambda w, xs: gf.vmap(descend, (None, 0))(w, xs).sum(), (0, 1))(w, xs)
    trees_close(got, (d_w.sum(0), d_xs))


@pytest.mark.parametrize("inner", [(0, None, 0), (None, 0, None), (0, 0, None)])
@pytest.mark.parametrize("outer", [(0, None, None), (None, None, 0), (0, 0, 0)])
def test_nested_vmaps_agree_with_loops(inner, outer):
    every = i32([[3, 0], [1, 4]]), normal(2, 2, 3, 3), normal(2, 2, 3)
    picks = [tuple(0 if a is None else slice(None) for a in pair) for pair in zip(outer, inner)]
    args = [x[pick] for x, pick in zip(every, picks)]
    full = gf.vmap(gf.vmap(lambda *xs: xs, inner), outer)(*args)
    want = looped(partial(looped, relax), *full)
    close(gf.jit(gf.vmap(gf.vmap(relax, inner), outer))(*args), want)


def test_a_shared_test_leaves_shared_carries_unbatched():
    def run(x):
        return lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * x), (0, 1.0))

    trees_close(gf.vmap(run, out_axes=(None, 0))(f32([1.0, 2.0])), (3, np.array([1.0, 8.0])))


def test_fori_loop_counts_from_its_lower_bound():
    digits = lambda lo, hi: lax.fori_loop(lo, hi, lambda i, n: 10 * n + i, 0)  # noqa: E731
    for run in plain_and_jitted(digits):
        assert [int(run(2, 5)), int(run(5, 2)), int(run(i32(1), np.int8(3)))] == [234, 0, 12]


def test_reverse_mode_through_100_000_steps_stores_few_carries():
    slope = gf.jit(gf.grad(lambda x, n: lax.fori_loop(0, n, lambda _, y: jnp.sin(y), x).sum()))
    carry = gf.ShapeDtypeStruct((2**16,), jnp.float64)
    assert slope.explain(carry, 100_000).peak_bytes < 48 * carry.nbytes
    y, want = 0.5, 1.0
    for _ in range(100_000):
        y, want = math.sin(y), want * math.cos(y)
    close(slope(f64([0.5]), 100_000), [want], rtol=1e-9, atol=0)
