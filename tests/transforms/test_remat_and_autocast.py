"""`checkpoint` and `autocast`."""

from functools import partial

import numpy as np
import pytest
from checks import close, f32, normal, ops, plain_and_jitted, trees_close

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.test_util import check_grads


def block(w, x):
    return jnp.tanh(jnp.sin(x @ w) @ w)


def test_checkpoint_changes_no_value_or_derivative(device):
    def run(wrap, w, xs):
        return gf.vmap(wrap(lambda x: block(w, wrap(block)(w, x))))(xs).sum()

    args, both = (normal(3, 3), normal(2, 3)), gf.value_and_grad(run, (1, 2))
    got, want = (gf.jit(partial(both, wrap))(*args) for wrap in (gf.checkpoint, lambda f: f))
    trees_close(got, want)


def test_every_second_derivative_of_checkpoint():
    for run in plain_and_jitted(gf.checkpoint(block)):
        check_grads(run, (normal(2, 2), normal(2)), order=2)
    slope = gf.vmap(gf.grad(lambda *xs: gf.checkpoint(block)(*xs).sum()), (None, 0))
    check_grads(gf.jit(slope), (normal(2, 2), normal(3, 2)), order=1)


def test_checkpoint_computes_again_behind_a_barrier():
    def names(**options):
        run = gf.checkpoint(lambda x, n: jnp.exp(x) ** n, static_argnums=1, **options)
        return list(ops(gf.make_program(gf.value_and_grad(run), 1)(f32(1.0), 2)))

    assert names().count("exp") == 2
    assert "barrier" in names() and "barrier" not in names(prevent_cse=False)


def test_loops_in_a_checkpoint_stay_bounded():
    run = gf.checkpoint(lambda x: lax.fori_loop(0, 3, lambda _, y: jnp.sin(y), x))
    text = str(gf.make_program(gf.grad(run))(f32(1.0)))
    assert "bounded=True" in text and "bounded=False" not in text


def rounded_block(w, x, dtype):
    def rounded(x):
        return x.astype(dtype).astype(jnp.float32)

    return jnp.tanh(rounded(jnp.sin(rounded(x) @ rounded(w))) @ rounded(w))


@gf.custom_vjp
def block_with_rule(w, x):
    return block(w, x)


block_with_rule.defvjp(lambda *xs: gf.vjp(block, *xs), lambda pullback, g: pullback(g))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize(
    "f",
    [
        block,
        gf.jit(block),
        gf.checkpoint(block),
        block_with_rule,
        lambda w, x: lax.map(partial(block, w), x),
        lambda w, x: lax.cond(x[0, 0] < 99, block, lambda w, x: x, w, x),
    ],
)
def test_autocast_reaches_every_matmul(dtype, f):
    args = normal(8, 8, dtype=np.float32) / 3, normal(4, 8, seed=1, dtype=np.float32)
    run = gf.autocast(f, dtype)
    close(run(*args), rounded_block(*args, dtype))
    slope = gf.grad(lambda *xs: run(*xs).sum())
    assert run(*args).dtype == slope(*args).dtype == jnp.float32
    close(slope(*args), gf.grad(lambda *xs: block(*xs).sum())(*args), rtol=0.05, atol=0.05)

    def operands(program):
        for eq in program.equations:
            if eq.primitive.name == "dot":
                yield eq.inputs[0].type.dtype
            for nested in program.within(eq.params):
                yield from operands(nested)

    assert set(operands(gf.make_program(slope)(*args))) == {np.dtype(dtype)}


def test_autocast_reaches_convolutions_and_spares_float64(device):
    x = f32(np.full((1, 1, 4), 1 + 2.0**-10))
    convolve = lambda x: lax.conv_general_dilated(x, x, (1,), "VALID")  # noqa: E731
    close(gf.jit(gf.autocast(convolve))(x), [[[4.0]]], rtol=2.0**-8)
    assert "bfloat16" in str(gf.make_program(gf.autocast(convolve))(x))
    assert "bfloat16" not in str(gf.make_program(gf.autocast(convolve))(x.astype(jnp.float64)))


def test_checkpoint_lowers_peak_memory(device):
    def deep(wrap, w, x):
        def layers(x):
            for _ in range(6):
                x = jnp.tanh(x @ w)
            return x

        for _ in range(6):
            x = wrap(layers)(x)
        return x.sum()

    w, x = (gf.ShapeDtypeStruct((rows, 512), jnp.float32) for rows in (512, 4096))
    plain, saving = (
        gf.jit(gf.grad(partial(deep, wrap))).explain(w, x).peak_bytes
        for wrap in (lambda f: f, gf.checkpoint)
    )
    assert saving < plain / 2
