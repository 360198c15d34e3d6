"""Eager and compiled code keep NumPy's meaning for integers, NaN, zeros and 64 bits."""

import numpy as np
import pytest
from checks import close, exact, f32, f64, i32, plain_and_jitted

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax


def test_integer_division_floors_for_every_sign(device):
    """Integer // rounds down and % takes the sign of the divisor, for array and literal divisors
    alike."""
    tops = list(range(-11, 12)) + [2**31 - 1, -(2**31) + 1]
    for d in (4, -4, 7, -7):
        for run in plain_and_jitted(lambda a, b, d=d: (a // b, a % b, a // d, a % d)):
            outs = run(i32(tops), i32([d] * len(tops)))
            for got, want in zip(outs, [[t // d for t in tops], [t % d for t in tops]] * 2):
                assert np.asarray(got).dtype == np.int32
                exact(got, want)


def test_max_and_min_propagate_nan(device):
    """Max, min, argmax and their elementwise forms report a NaN wherever it sits in the row."""
    data = -1.0 - np.random.default_rng(0).permutation(4 * 37).reshape(4, 37).astype(np.float64)
    data[0, 0] = data[1, 20] = data[2, 36] = np.nan
    data[1, 3] = np.inf

    def summary(xp, m):
        return (
            xp.max(m, axis=1),
            xp.min(m, axis=1),
            xp.argmax(m, axis=1),
            xp.maximum(m, -9.0),
            xp.minimum(-9.0, m),
        )

    for run in plain_and_jitted(lambda m: summary(jnp, m)):
        for got, want in zip(run(f32(data)), summary(np, data)):
            exact(got, want)


def test_both_zero_constants_keep_their_sign(device):
    """The constants 0.0 and -0.0 stay distinct within one compiled function, and negation flips a
    zero's sign."""

    def signs(x, zero):
        return x * 0.0, x * -0.0, -zero

    x = np.array([2.0, -5.0])
    for run in plain_and_jitted(signs):
        outs = run(f32(x), f32([0.0, -0.0]))
        for got, negative in zip(outs, ([False, True], [True, False], [True, False])):
            exact(got, np.zeros(2))
            exact(np.signbit(np.asarray(got)), negative)


def test_python_constants_keep_float64_precision(device):
    """With an explicit float64 input, Python constants keep their full range and precision."""
    x = np.array([1.0, -3.0, 1.0 + 2.0**-40])
    for run in plain_and_jitted(lambda v: (v * 0.1, v * 3e120, v - 1.0)):
        outs = run(jnp.asarray(x, dtype=jnp.float64))
        for got, want in zip(outs, (x * 0.1, x * 3e120, x - 1.0)):
            assert np.asarray(got).dtype == np.float64
            close(got, want, rtol=1e-14, atol=0.0)


@pytest.mark.parametrize(
    "through",
    [
        gf.jit,
        gf.checkpoint,
        lambda f: lambda x: gf.vmap(f)(x[None])[0],
        lambda f: lambda x: lax.cond(True, f, jnp.negative, x),
        lambda f: lambda x: lax.fori_loop(0, 1, lambda _, c: f(c), x),
        lambda f: lambda x: lax.map(f, x),
    ],
)
def test_64_bits_survive_each_transformation(device, through):
    for x in (np.array([1 + 2.0**-40, 1e200]), np.array([2**60 + 1, -3])):
        got = through(lambda v: v * 3 + 1)(jnp.asarray(x))
        assert got.dtype == x.dtype
        exact(got, x * 3 + 1)


def test_a_python_number_keeps_its_bits_until_it_meets_an_array():
    def scaled(x, k):
        return x * lax.cond(True, lambda k: k, lambda k: 2 * k, k)

    for run in plain_and_jitted(scaled):
        exact(run(f64(1.0), 0.1), 0.1)
        assert run(jnp.ones(2, jnp.bfloat16), 0.1).dtype == jnp.bfloat16


def test_a_tangent_takes_its_primals_dtype():
    value, tangent = gf.jvp(jnp.sin, (f32([0.0]),), (np.ones(1),))
    assert value.dtype == tangent.dtype == jnp.float32
    assert gf.grad(lambda x: (x * f64([2.0])).sum())(f32([1.0])).dtype == jnp.float32
