"""`scan`, `map` and `associative_scan` under every transformation."""

import itertools
from functools import partial

import numpy as np
import pytest
from checks import close, exact, f32, f64, i32, normal, ops, plain_and_jitted, trees_close

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.test_util import check_grads


def test_scan_and_jacobian_over_an_empty_axis(device):
    """A scan over no steps returns its initial carry and empty outputs, and derivatives have the
    matching shapes."""

    def fold(start, rows):
        return lax.scan(lambda c, row: (c * row, jnp.outer(c, row)), start, rows)

    start, rows = f32([2.0, -1.0, 4.0]), f32(np.zeros((0, 3)))
    for run in plain_and_jitted(fold):
        carry, stacked = run(start, rows)
        exact(carry, [2.0, -1.0, 4.0])
        assert stacked.shape == (0, 3, 3)
    for jacobian in (gf.jacrev, gf.jacfwd):
        for run in plain_and_jitted(jacobian(lambda s, r: fold(s, r)[0], argnums=(0, 1))):
            d_start, d_rows = run(start, rows)
            exact(d_start, np.eye(3))
            assert d_rows.shape == (3, 0, 3)


def python_scan(f, carry, xs, reverse=False):
    order, ys = -1 if reverse else 1, []
    for x in list(xs)[::order]:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, gf.tree.map(lambda *rows: jnp.stack(rows), *ys[::order])


def cell(scan, w, h, xs, reverse=False):
    """`lag` only depends on `w` from the second step on, and `count` never does."""

    def step(carry, x):
        h, lag, count = carry
        return (jnp.tanh(h @ w + x * lag), h.sum(), count + 1), {"h": h, "n": count}

    return scan(step, (h, f64(1.0), i32(0)), xs, reverse=reverse)


@pytest.mark.parametrize("reverse", [False, True])
def test_values_and_gradients_are_those_of_a_python_loop(device, reverse):
    def loss(scan, *args):
        (h, lag, _), ys = cell(scan, *args, reverse)
        return h.sum() * lag + (ys["h"] ** 2).sum(), ys

    args = normal(3, 3), normal(3), normal(4, 3)
    both = gf.value_and_grad(loss, (1, 2, 3), has_aux=True)
    with gf.default_device("cpu"):
        want = both(python_scan, *gf.device_put(args, "cpu"))
    trees_close(gf.jit(partial(both, lax.scan))(*args), want)


def test_every_second_derivative():
    check_grads(partial(cell, lax.scan), (normal(2, 2), normal(2), normal(3, 2)), order=2)


@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 1), (2, 1, 0)])
def test_vmap_agrees_with_a_loop(axes):
    shapes = (3, 3), (3,), (4, 3)
    args = [normal(*s) if a is None else normal(*s[:a], 2, *s[a:]) for s, a in zip(shapes, axes)]
    want = gf.vmap(partial(cell, python_scan), axes)(*args)
    for run in plain_and_jitted(gf.vmap(partial(cell, lax.scan), axes)):
        trees_close(run(*args), want)


def test_nested_scans_close_over_each_others_values():
    def run(scan, k, m):
        def outer(total, row):
            return scan(lambda c, x: (jnp.sin(c * k + x * total), c), total, row)

        return scan(outer, k, m)[1].sum()

    args = f64(0.7), normal(3, 2)
    hessian = gf.hessian(run, (1, 2))
    trees_close(gf.jit(partial(hessian, lax.scan))(*args), hessian(python_scan, *args))


def test_the_program_does_not_grow_with_the_length():
    slope = gf.grad(lambda *args: cell(lax.scan, *args)[0][1])
    short, long = (gf.make_program(slope)(normal(2, 2), normal(2), normal(n, 2)) for n in (2, 999))
    assert list(ops(short)) == list(ops(long))


def test_the_gradient_saves_only_the_carries_that_it_reads():
    def run(w, x):
        def step(i, carry):
            w, x, buffer = carry
            return w, jnp.sin(jnp.cos(x * w)), buffer.at[i].set(x.sum())

        return lax.fori_loop(0, 50, step, (w, x, jnp.zeros(50)))[2].sum()

    program = gf.make_program(gf.grad(run))(f32(np.ones(7)), f32(np.ones(7)))
    forward = next(eq for eq in program.equations if eq.primitive.name == "scan")
    stacked = [var.type.shape for var in forward.outputs[forward.params["carries"] :]]
    assert stacked == [(50,), (50, 7)]  # the index and x


def test_eager_calls_reuse_a_body_but_never_a_stale_one():
    scale = [2.0]

    def run(x):
        return lax.scan(lambda c, _: (c * scale[0], None), x, length=2)[0]

    def body():
        return gf.make_program(run)(f32(1.0)).equations[0].params["body"]

    assert body() is body()
    for scale[0] in (2.0, 3.0, -0.0, f32(5.0), np.array(6.0, np.float32)):
        close(run(f32(1.0)), np.asarray(scale[0]) ** 2)


def test_carries_promote_widths():
    def last(init, xs):
        return lax.scan(lambda c, x: (c + x, None), init, xs)[0]

    assert last(0, jnp.ones(3, jnp.bfloat16)).dtype == jnp.bfloat16
    assert last(f32(0.0), np.ones(3)).dtype == jnp.float64
    assert last(f64(0.0), f32([1.0])).dtype == jnp.float64
    chained = lax.fori_loop(0, 3, lambda _, c: (c[1], c[2], c[2] + f64(0.1)), (0, 0, 0))
    assert [x.dtype for x in chained] == [jnp.float64] * 3


def test_unroll_changes_nothing():
    for unroll in (2, True):
        exact(lax.scan(lambda c, x: (c + x, c), 0, i32([1, 2, 3]), unroll=unroll)[1], [0, 1, 3])


@pytest.mark.parametrize("batch_size", [None, 0, 2, 5, 9])
def test_map(batch_size):
    xs = {"a": normal(5, 2), "b": normal(5)}
    f = lambda x: (x["a"] * x["b"], 1.0)  # noqa: E731
    trees_close(lax.map(f, xs, batch_size=batch_size), gf.vmap(f)(xs))


@pytest.mark.parametrize("length", [0, 1, 2, 5, 8, 13])
@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan_keeps_the_order_of_its_operands(length, reverse):
    matrices, order = np.asarray(normal(length, 2, 2)), -1 if reverse else 1
    want = np.array(list(itertools.accumulate(matrices[::order], np.matmul))[::order])
    close(lax.associative_scan(jnp.matmul, matrices, reverse), want.reshape(length, 2, 2))


def test_associative_scan_over_trees_and_other_axes(device):
    def recurrence(a, b):
        compose = lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1])  # noqa: E731
        return lax.associative_scan(compose, (a, b), axis=-1)[1]

    def stepwise(a, b):
        return lax.scan(lambda h, x: (h * x[0] + x[1],) * 2, jnp.zeros(2), (a.T, b.T))[1].T

    args = normal(2, 7), normal(2, 7, seed=1)
    got, want = (gf.jit(gf.jacrev(f, (0, 1)))(*args) for f in (recurrence, stepwise))
    trees_close(got, want)


def test_repeated_eager_control_flow_compiles_once(device, monkeypatch):
    @gf.custom_jvp
    def wave(x):
        return jnp.sin(x)

    wave.defjvps(lambda t, y, x: t * wave(x + np.pi / 2))

    def run(w):
        y = lax.scan(lambda c, _: (wave(c * w), None), w, length=3)[0]
        y = lax.cond(y > 0, lambda: y * w, lambda: y)
        return lax.while_loop(lambda z: z < 9, lambda z: z * 2 + w, y)

    for w in (1.25, 1.5, 1.75):
        run(f32(w) + 1)
        close(gf.grad(run)(f32(w)), gf.jvp(run, (f32(w),), (1.0,))[1], rtol=1e-4)
        monkeypatch.setattr(type(device), "compile", lambda *_: pytest.fail("compiled again"))
