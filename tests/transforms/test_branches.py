"""`cond` and `switch` under every transformation."""

from functools import partial

import numpy as np
import pytest
from checks import close, exact, f32, f64, i32, looped, normal, ops, plain_and_jitted, trees_close

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.test_util import check_grads


def test_batched_cond_gradient_comes_from_the_taken_branch(device):
    """Batching a cond does not let a NaN or inf of the other branch into the gradient."""

    def piecewise(t):
        return lax.cond(t > 0.0, lambda u: jnp.sqrt(u), lambda u: -3.0 * u + jnp.log(1.0 - u), t)

    x = np.array([-1.0, 0.0, 1.0, 16.0])
    want = [-3.5, -4.0, 0.5, 0.125]
    for order in (gf.vmap(gf.grad(piecewise)), gf.grad(lambda v: jnp.sum(gf.vmap(piecewise)(v)))):
        for g in plain_and_jitted(order):
            close(g(f32(x)), want)


def test_gradient_through_cond_inside_scan(device):
    # A scan that multiplies by r on four of its seven steps gives 2 r**4, with derivative 8 r**3.
    active = jnp.asarray(np.array([True, False, True, True, False, False, True]))

    def grow(r):
        def step(acc, on):
            return lax.cond(on, lambda a: a * r, lambda a: a, acc), None

        return lax.scan(step, f32(2.0), active)[0]

    for vg in plain_and_jitted(gf.value_and_grad(grow)):
        value, slope = vg(f32(1.5))
        close(value, 2 * 1.5**4)
        close(slope, 8 * 1.5**3)


def three_ways(index, w, x):
    branches = [lambda x: (jnp.sin(x @ w), 1.0), lambda x: (x, x.sum()), lambda x: (w[0], w[0] @ x)]
    return lax.switch(index, branches, x)


@pytest.mark.parametrize("index", [0, 1, 2])
def test_derivatives_of_each_branch(index):
    check_grads(partial(three_ways, index), (normal(2, 2), normal(2)), order=2)


def test_the_index_is_clamped():
    pick = lambda i: lax.switch(i, [lambda: 10, lambda: 20, lambda: 30])  # noqa: E731
    at = np.array([-(2**40), -1, 1, 3, 2**32])
    exact(looped(pick, jnp.asarray(at)), [10, 10, 20, 30, 30])
    exact(gf.vmap(pick)(at), [10, 10, 20, 30, 30])


@pytest.mark.parametrize("axes", [(0, 0, 0), (0, None, 0), (0, None, None), (None, 0, None)])
def test_vmap_agrees_with_a_loop(axes):
    every = i32([2, 0, 1, 0]), normal(4, 2, 2), normal(4, 2)
    args = [x[0] if axis is None else x for x, axis in zip(every, axes)]
    full = [jnp.broadcast_to(x, y.shape) for x, y in zip(args, every)]
    for run in plain_and_jitted(gf.vmap(three_ways, axes)):
        trees_close(run(*args), looped(three_ways, *full))
    check_grads(partial(gf.vmap(three_ways, axes), args[0]), args[1:], order=2)


def test_a_shared_predicate_stays_a_branch():
    run = gf.vmap(
        lambda p, x: lax.cond(p, lambda: (x, 1.0), lambda: (-x, 2.0)), (None, 0), (0, None)
    )
    assert "switch" in ops(gf.make_program(run)(True, f32([1.0])))


@pytest.mark.parametrize("signs", [[1.0, -1.0, 1.0], [-1.0, -1.0, -1.0]], ids=["some", "none"])
def test_a_nan_in_an_inactive_lane_does_not_pass_a_matmul(device, signs):
    def lane(w, x):
        return lax.cond(x[0] > 0, lambda: (jnp.sqrt(x) @ w).sum(), lambda: x.sum())

    w, xs = f32(np.ones((2, 2))), f32(np.outer(signs, [1.0, 4.0]))
    d_w, d_xs = looped(gf.grad(lane, (0, 1)), [w] * 3, xs)
    for nested in (False, True):
        run = gf.vmap(lane, (None, 0))
        run = gf.vmap(run, (None, 0)) if nested else run
        given = xs[:, None] if nested else xs
        got = gf.jit(gf.grad(lambda w, xs, run=run: run(w, xs).sum(), (0, 1)))(w, given)
        trees_close(got, (d_w.sum(0), d_xs.reshape(given.shape)))


def test_lanes_borrow_only_when_they_must():
    def borrows(branch, transform=lambda f: f):
        run = gf.vmap(lambda x: lax.cond(x[0] > 0, branch, jnp.sum, x))
        return "borrow" in ops(gf.make_program(transform(lambda x: run(x).sum()))(normal(3, 2)))

    assert not borrows(jnp.prod, gf.grad)
    assert not borrows(lambda x: x @ x)
    assert borrows(lambda x: x @ x, gf.grad)
    assert not borrows(lambda x: x[x[0].astype(int)])
    assert borrows(lambda x: lax.while_loop(lambda y: y < 9, jnp.exp, x[0]))


def test_a_loop_in_a_branch_does_not_run_for_ever_for_other_lanes(device):
    def doublings(x):
        grow = lambda: lax.while_loop(lambda y: y < 10, lambda y: 2 * y, x)  # noqa: E731
        return lax.cond(x > 0, grow, lambda: x)

    run = gf.jit(gf.vmap(doublings))
    close(run(f32([0.0, 3.0, -1.0])), [0.0, 12.0, -1.0])
    close(run(f32([0.0, -3.0, -1.0])), [0.0, -3.0, -1.0])


def test_an_empty_batch():
    run = gf.vmap(lambda i: lax.cond(i > 0, lambda: f32([1.0, 2.0])[i], lambda: 0.0))
    assert run(i32([])).shape == (0,)


def test_branches_promote_widths():
    half = jnp.ones(2, jnp.bfloat16)
    assert lax.cond(True, lambda: half[0], lambda: 0).dtype == jnp.bfloat16
    assert lax.cond(True, lambda: f32(1.0), lambda: f64(2.0)).dtype == jnp.float64
    assert (lax.cond(0.5, lambda x: x, lambda x: 2.0, operand=1.0) * half).dtype == jnp.bfloat16
