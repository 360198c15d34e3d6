"""Compiling ahead, computing while tracing, closures as arguments, and the axes of typed keys."""

import numpy as np
import pytest
from checks import close, exact, f32, plain_and_jitted

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, random


def test_a_function_compiled_ahead_is_not_traced_again(device):
    traces = []

    def scaled(n, x, *, mode, shift):
        traces.append(mode)
        return x[:n] * 2 + shift

    jitted = gf.jit(scaled, static_argnums=0, static_argnames="mode")
    lowered = jitted.lower(2, gf.ShapeDtypeStruct((3,), "float32"), mode="a", shift=f32(0))
    compiled = lowered.compile()
    exact(compiled(f32([1, 2, 3]), shift=f32(1)), [3, 5])
    assert traces == ["a"]
    assert "slice" in lowered.as_text() and "kernels" in compiled.as_text()
    with pytest.raises(TypeError, match="1 positional arguments that are not static"):
        compiled(2, f32([1, 2, 3]), shift=f32(1))


def test_known_values_are_computed_while_tracing(device):
    def f(x):
        with gf.ensure_compile_time_eval():
            count = int(gf.nn.relu(jnp.arange(-2, 3)).sum())
            doubled = lax.fori_loop(0, count, lambda _, y: 2 * y, x)
        return doubled[:count].sum()

    for g in plain_and_jitted(gf.vmap(gf.grad(f))):
        exact(g(jnp.ones((2, 4))), [[8, 8, 8, 0]] * 2)


def test_a_custom_rule_reaches_what_a_converted_function_closed_over():
    def halved_gradient(f, x):
        converted, values = gf.closure_convert(f, x)
        wrapped = gf.custom_vjp(converted)
        wrapped.defvjp(
            lambda *args: gf.vjp(converted, *args),
            lambda pull, g: tuple(part / 2 for part in pull(g)),
        )
        return wrapped(x, *values)

    def loss(w, x, n):
        return halved_gradient(lambda x: (w * x)[n], x)

    for g in plain_and_jitted(gf.grad(loss, (0, 1))):
        exact(g(f32([1, 2]), f32([4, 6]), 1), [[0, 3], [0, 1]])


def test_a_converted_function_checks_its_arguments():
    converted, values = gf.closure_convert(jnp.sin, f32([1, 2]))
    assert values == []
    with pytest.raises(TypeError, match=r"float32\[2\], got float32\[3\]"):
        converted(f32([1, 2, 3]))
    with pytest.raises(TypeError, match="1 arguments and 0 values"):
        converted()


def test_custom_gradient():
    @gf.custom_gradient
    def softplus(x):
        return jnp.log1p(jnp.exp(x)), lambda g: g * gf.nn.sigmoid(x)

    @gf.custom_gradient
    def product(x, y):
        return x * y, lambda g: (g * y, -g * x)

    for g in plain_and_jitted(gf.vmap(gf.grad(lambda x, y: product(softplus(x), y), (0, 1)))):
        close(g(f32([0, 1]), f32([2, 0])), [[1, 0], -np.log1p(np.exp([0, 1]))])
    close(gf.jacfwd(gf.grad(softplus))(0.0), 0.25)


def test_callbacks_have_run_after_the_barrier(device):
    seen = []
    gf.jit(lambda x: gf.debug.callback(seen.append, x + 1))(f32(1))
    gf.effects_barrier()
    assert seen == [2]


@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (2, 3)])
def test_vmap_counts_the_axes_of_keys_as_users_see_them(shape):
    keys = random.split(random.key(0), shape)
    exact(gf.vmap(lambda k: k["in"], -1)({"in": keys}).data, keys.T.data)
    exact(gf.vmap(lambda k: k, 0, -1)(keys).data, keys.T.data)
    with pytest.raises(ValueError, match=r"keys of shape \(\)"):
        gf.vmap(random.normal)(random.key(0))
    with pytest.raises(ValueError, match="out_axes"):
        gf.vmap(lambda k: k, 0, 2)(keys)
