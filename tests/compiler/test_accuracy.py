"""Compiled kernels lose no more against float64 than their precision allows."""

import numpy as np
import pytest
from compiled import BF16, normal, widened

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import nn

ULP = 2.0**-23


def relative_error(got, exact):
    return np.linalg.norm(widened(got) - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("shape", [(64, 128, 96), (32, 32_768, 48), (3, 4096, 200)], ids=str)
@pytest.mark.parametrize(
    ("precision", "bound"),
    [("float32", 8 * ULP), ("tensorfloat32", 2.0**-10), ("bfloat16", 2.0**-8)],
)
def test_matmul(shape, precision, bound, device):
    (m, k, n), rng = shape, np.random.default_rng(0)
    x, y = normal(rng, m, k), normal(rng, k, n)
    got = gf.jit(lambda x, y: jnp.matmul(x, y, precision=precision))(x, y)
    assert relative_error(got, widened(x) @ widened(y)) < bound


def test_a_long_matmul_of_positive_numbers_does_not_drift(device):
    x = np.random.default_rng(0).uniform(0.5, 1, (64, 16_384)).astype(np.float32)
    assert relative_error(gf.jit(lambda x: x @ x.T)(x), widened(x) @ widened(x).T) < 8 * ULP


def test_a_bfloat16_matmul_is_rounded_once(device):
    x = normal(np.random.default_rng(0), 48, 8192, dtype=BF16)
    exact = widened(x[:24]) @ widened(x[24:]).T
    got = gf.jit(lambda x: x[:24] @ x[24:].T)(x)
    assert relative_error(got, exact) < 1.05 * relative_error(exact.astype(BF16), exact)


@pytest.mark.parametrize(("shape", "axis"), [((1 << 20,), 0), ((1 << 17, 8), 0), ((8, 1 << 17), 1)])
@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 8 * ULP), (BF16, 2.0**-8)])
def test_long_sums(shape, axis, dtype, bound, device):
    x = np.random.default_rng(0).uniform(0, 1, shape).astype(dtype)
    assert relative_error(gf.jit(lambda x: x.sum(axis))(x), widened(x).sum(axis)) < bound


def test_tanh_is_right_to_its_last_bits(device):
    x = np.r_[np.geomspace(1e-30, 50, 20_000), np.linspace(0.3, 1.5, 20_000), 0, np.inf]
    x = np.r_[x, -x].astype(np.float32)
    got = np.asarray(gf.jit(jnp.tanh)(x))
    np.testing.assert_allclose(got, np.tanh(widened(x)), 2 * ULP)
    assert np.array_equal(np.signbit(got), np.signbit(x)) and abs(got).max() == 1


@pytest.mark.parametrize("divisor", [3, 49, -30, 96**0.5, 0.25, 1e-7, 1e30])
def test_dividing_by_a_constant_rounds_as_a_division(divisor, device):
    x = np.r_[np.arange(5000) * divisor, normal(np.random.default_rng(0), 5000), -0.0, np.inf]
    x = x.astype(np.float32)
    got = np.asarray(gf.jit(lambda x: x / divisor)(x))
    assert got.tobytes() == (x / np.float32(divisor)).tobytes()


def test_variance_far_from_zero_does_not_cancel(device):
    x = normal(np.random.default_rng(0), 16, 4096) + np.float32(1e4)
    assert relative_error(gf.jit(lambda x: x.var(1))(x), widened(x).var(1)) < 1e-5


def test_distances_far_from_zero_do_not_cancel(device):
    x = normal(np.random.default_rng(0), 300, 3) + np.float32(1e4)

    def spread(x):
        return ((x[:, None] - x) ** 2).sum((1, 2))

    assert relative_error(gf.jit(spread)(x), spread(widened(x))) < 8 * ULP


def test_small_probabilities_keep_their_digits(device):
    x = normal(np.random.default_rng(0), 8, 3000, scale=5)
    weights = np.exp(widened(x) - x.max(1, keepdims=True))
    np.testing.assert_allclose(gf.jit(nn.softmax)(x), weights / weights.sum(1)[:, None], 64 * ULP)


def test_an_embeddings_gradient_is_accurate_and_repeatable(device):
    rng = np.random.default_rng(0)
    tokens, rows = rng.zipf(1.5, 2000).astype(np.int32) % 600, normal(rng, 2000, 8)
    gradient = gf.jit(gf.grad(lambda table: (table[tokens] * rows).sum()))
    first, second = (np.asarray(gradient(jnp.zeros((600, 8)))) for _ in range(2))
    exact = np.zeros((600, 8))
    np.add.at(exact, tokens, rows)
    assert relative_error(first, exact) < 8 * ULP
    assert first.tobytes() == second.tobytes()
