"""`grad`, `vjp`, `jvp` and what is built on them."""

import itertools
from functools import partial

import numpy as np
import pytest
from checks import close, f32, f64, normal, ops, plain_and_jitted, trees_close

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax


def model(params, x):
    return {"y": jnp.tanh(params["w"] @ x) * params["s"], "total": (x * x).sum()}


def point():
    return {"w": normal(2, 3), "s": f64(1.5)}, normal(3, seed=1)


def test_argnums_aux_and_keywords():
    def f(a, b, *, c):
        return a * b * c, {"a": a, "note": "kept"}

    (value, aux), slopes = gf.value_and_grad(f, (1, -2), has_aux=True)(2.0, 3.0, c=5.0)
    trees_close((value, aux.pop("a"), slopes), (30.0, 2.0, (10.0, 15.0)))
    assert aux == {"note": "kept"}


def test_nested_derivatives_do_not_confuse_their_variables():
    for outer, inner in itertools.product((gf.grad, gf.jacfwd), repeat=2):
        close(outer(lambda x, inner=inner: x * inner(lambda y: x + y)(1.0))(1.0), 1.0)


@pytest.mark.parametrize("stack", list(itertools.product(range(4), repeat=3)), ids=str)
def test_transformations_nest_in_any_order(stack):
    layers = [
        gf.grad,
        lambda f: lambda x: gf.jvp(f, (x,), (1.0,))[1],
        gf.jit,
        lambda f: lambda x: gf.vmap(f)(jnp.stack([x + 1, x]))[1],
    ]
    f = lambda x: jnp.exp(2 * x)  # noqa: E731
    for layer in stack:
        f = layers[layer](f)
    close(f(f32(0.5)), np.e * 2 ** sum(layer < 2 for layer in stack))


def test_eager_grad_follows_python_control_flow():
    close([gf.grad(lambda x: x * x if x > 0 else -x)(x) for x in (3.0, -3.0)], [6.0, -1.0])


def test_stop_gradient():
    f = lambda x: x * lax.stop_gradient({"x": x})["x"]  # noqa: E731
    close([gf.grad(f)(3.0), gf.jacfwd(f)(3.0), gf.grad(gf.grad(f))(3.0)], [3.0, 3.0, 0.0])


def test_a_pullback_may_be_used_again_batched_and_compiled():
    _, pullback = gf.vjp(jnp.sin, f32(0.0))
    close([pullback(2.0)[0], gf.jit(pullback)(3.0)[0]], [2.0, 3.0])
    close(gf.vmap(pullback)(f32([4.0, 5.0]))[0], [4.0, 5.0])


@pytest.mark.parametrize("jacobian", [gf.jacfwd, gf.jacrev])
@pytest.mark.parametrize("chunk_size", [None, 1, 2, 4])
def test_jacobians_of_trees(jacobian, chunk_size):
    params, x = point()
    w, s, v = np.asarray(params["w"]), 1.5, np.asarray(x)
    slope = s / np.cosh(w @ v) ** 2
    want = {
        "y": ({"w": np.diag(slope)[:, :, None] * v, "s": np.tanh(w @ v)}, slope[:, None] * w),
        "total": ({"w": np.zeros((2, 3)), "s": 0.0}, 2 * v),
    }
    run = jacobian(lambda *xs: (model(*xs), xs[1]), (0, 1), has_aux=True, chunk_size=chunk_size)
    for f in plain_and_jitted(run):
        trees_close(f(params, x), (want, v))


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_hessian(device, chunk_size):
    a = np.arange(9.0, dtype=np.float32).reshape(3, 3)
    run = gf.jit(gf.hessian(lambda x: x @ a @ x, chunk_size=chunk_size))
    close(run(f32([1.0, 2.0, 3.0])), a + a.T)


def test_holomorphic_derivatives():
    z = jnp.asarray(np.array(1 + 2j))
    for derivative in (gf.grad, gf.jacfwd, gf.jacrev):
        assert complex(derivative(lambda z: z * z, holomorphic=True)(z)) == 2 + 4j


def test_linearize_runs_the_function_once():
    def f(params, x):
        x = x if params["s"] > 0 else -x
        return model(params, lax.fori_loop(0, 2, lambda _, y: jnp.sin(y), x))

    value, derivative = gf.linearize(f, *point())
    trees_close((value, derivative(*point())), gf.jvp(f, point(), point()))
    assert "tanh" not in ops(gf.make_program(derivative)(*point()))
    both = lambda *xs: gf.linearize(model, *xs)[1](*xs)  # noqa: E731
    trees_close(gf.jit(both)(*point()), gf.jvp(model, point(), point())[1])


def test_linear_transpose():
    w = normal(3, 3)

    def f(x):
        rows = lax.scan(lambda c, row: (c @ w + row, c), jnp.zeros(3), jnp.stack([x, -x, x / 2]))[1]
        return jnp.cumsum(jnp.pad(rows.sum(0), 1)).at[0].add(x[1]) * 2

    transposed = gf.linear_transpose(f, gf.ShapeDtypeStruct((3,), jnp.float64))
    close(transposed(normal(5))[0], normal(5) @ gf.jacfwd(f)(normal(3)))
    with pytest.raises(TypeError, match="the function to be linear"):
        gf.linear_transpose(jnp.sin, 1.0)


def test_pullbacks_and_derivatives_are_pytrees():
    x, traces = f32([1.0, 2.0]), []
    close(gf.jit(partial(gf.vjp, jnp.sin))(x)[1](x)[0], x * jnp.cos(x))
    apply = gf.jit(lambda f, t: traces.append(1) or f(t))
    for at in (x, 2 * x):
        close(apply(gf.linearize(jnp.sin, at)[1], x), x * jnp.cos(at))
    assert len(traces) == 1
    _, pullbacks = lax.scan(lambda c, _: gf.vjp(jnp.square, c), f32(2.0), length=3)
    slope, _ = lax.scan(lambda g, pull: (pull(g)[0], None), 1.0, pullbacks, reverse=True)
    close(slope, 8 * 2.0**7)
