"""A program lowered to pairs of reals gives what the complex program gives."""

import numpy as np
import pytest
from api_table import assert_same, complexes, floats

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.backends.compiler.complex_pairs import has_complex, packed_type, to_pairs
from genesis_fn.primitives.control import evaluate

Z, W = complexes(3, 5), complexes(3, 5, seed=1)
UNARY = """exp exp2 expm1 log log1p sqrt sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh
    arccosh arctanh abs sign angle conj reciprocal""".split()  # noqa: SIM905


def lowered_and_direct(function, *args):
    traced, operands = gf.jit(lambda *xs: function(*xs)).trace(*args)
    program, values = traced.program, [np.asarray(x) for x in operands]
    lowered = to_pairs(program)
    assert has_complex(program) and not has_complex(lowered)
    assert lowered.output_types == list(map(packed_type, program.output_types))
    views = [x.ravel().view(t.dtype).reshape(t.shape) for x, t in zip(values, lowered.input_types)]
    results = zip(evaluate(lowered, views), program.output_types)
    return [y.ravel().view(t.dtype).reshape(t.shape) for y, t in results], evaluate(program, values)


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize(("dtype", "bound"), [("complex64", 2e-6), ("complex128", 1e-14)])
def test_functions_are_accurate_near_zero_far_out_and_on_branch_cuts(name, dtype, bound):
    parts = np.array(
        [0.0, 1e-12, 1e-4, 0.3, 1.7, 3.0, 30.0] + [1e25] * name.startswith(("a", "l", "sq", "r"))
    )
    parts = np.concatenate([parts, -parts])
    z = np.empty((parts.size, parts.size), dtype)
    z.real, z.imag = parts[:, None], parts
    z = z[z != 0]
    (got,), _ = lowered_and_direct(getattr(jnp, name), z)
    exact = z.astype(np.clongdouble)
    want = getattr(np, name)(exact)
    if name == "log1p":  # NumPy's forms 1 + z
        want = np.where(abs(exact) < 1e-3, sum(-((-exact) ** n) / n for n in range(1, 7)), want)
    assert (abs(got - want) <= bound * abs(want)).all(), abs(got / want - 1).max()


def test_infinities_and_zeros():
    z = np.array([0, np.inf, -np.inf, 200, 1e30 + 1e30j], np.complex64)
    got, want = lowered_and_direct(lambda z: (jnp.exp(z[:4]), jnp.sqrt(z), abs(z), z[4] / z[4]), z)
    assert_same(got, want)
    assert_same(*lowered_and_direct(lambda z: (z[0] ** z[0], z[0] ** z[3], z[4] / z[0]), z))


def looped(z, w):
    carry, rows = lax.scan(lambda c, row: (c * row + 1j, c), z[0], w)
    grown = lax.while_loop(lambda c: abs(c).sum() < 50, lambda c: c * (1 + 1j), z)
    return carry, rows, grown, lax.cond(z[0, 0].real > 0, jnp.exp, jnp.conj, w)


PROGRAMS = {
    "arithmetic": lambda z, w: (z * w - 2j, z / w, 1 / z, z**w, z**3, z == w, z != z, 1j, w),
    "casts": lambda z, w: [z.astype(t) for t in (bool, int, "complex128")] + [z.real + 0j],
    "views": lambda z, w: (jnp.pad(z.T[::-2], 1), jnp.stack([z, w]), jnp.where(z.real > 0, z, 1j)),
    "reductions": lambda z, w: (z.sum(0), z.prod(1), z.prod(), z[:0].prod(0), z.var()),
    "running": lambda z, w: (z.cumsum(1), jnp.cumprod(jnp.sign(jnp.append(z, w))), z.sort()),
    "products": lambda z, w: (z @ w.T, jnp.vdot(z, w), jnp.convolve(z[0], w[0])),
    "indexing": lambda z, w: (z[z.real.argmax(0)], z.at[w.real[:, 0].argmin()].multiply(w[0])),
    "updates": lambda z, w: (
        [getattr(z.at[w.real.argmax(1) % 2], name)(w) for name in ("set", "add", "multiply")]
        + [z.at[jnp.arange(2)].multiply(w[0], unique_indices=True)]
    ),
    "gradients": lambda z, w: gf.grad(lambda z: abs(jnp.tanh(z) @ w.T).sum())(z),
    "control": looped,
    "batched control": lambda z, w: gf.vmap(looped)(jnp.stack([z, w]), jnp.stack([w, z])),
    "checkpoint": lambda z, w: gf.grad(gf.checkpoint(lambda z: abs(z * w).sum()))(z),
    "callback": lambda z, w: gf.pure_callback(lambda a, b: a * b, z, z, w[0, 0]),
    "fft": lambda z, w: (jnp.fft.fft(z), jnp.fft.irfft(w)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    assert_same(*lowered_and_direct(PROGRAMS[name], Z, W))


def test_complex_values_that_only_a_loop_body_holds():
    def turn(x):
        return lax.scan(lambda c, angle: ((c * jnp.exp(1j * angle)).real, c), x[0], x)

    assert_same(*lowered_and_direct(turn, floats(4)))


def test_a_real_program_is_left_alone():
    program = gf.make_program(jnp.sin)(floats(2))
    assert to_pairs(program) is program


def test_an_op_without_a_rule_is_named():
    twist = gf.Primitive("twist_for_pairs", forward=lambda z: z * z)
    with pytest.raises(NotImplementedError, match="twist_for_pairs: expected an `expand` rule"):
        to_pairs(gf.make_program(lambda z: twist(z))(Z))


def test_complex_arithmetic_on_each_device(device):
    got = gf.jit(lambda z, w: (jnp.exp(z) / w, abs(z)))(Z, W)
    assert_same(got, [np.exp(Z) / W, abs(Z)])


def test_the_gradient_of_a_complex_sign_matches_differences():
    def height(x):
        return jnp.sign(x + 2j).imag

    x, step = np.array(0.7), 1e-6
    slope = (height(np.array(x + step)) - height(np.array(x - step))) / (2 * step)
    np.testing.assert_allclose(gf.grad(height)(x), slope, rtol=1e-7)
