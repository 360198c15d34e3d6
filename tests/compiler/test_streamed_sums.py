"""Sums over pairs and over outer products never store what they sum."""

import numpy as np
import pytest
from compiled import Expected, assert_compiles_right, explain, normal, shaped, with_gradients

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn


def squared_distances(x, y):
    return ((x[:, None] - y[None]) ** 2).sum(-1)


def potentials(x, y):
    return lax.rsqrt(squared_distances(x, y) + 0.01).sum(1)


def potentials_by_vmap(x, y):
    return gf.vmap(lambda a: gf.vmap(lambda b: jnp.exp(-jnp.dot(a - b, a - b)))(y).sum())(x)


def forces(x, y):
    gap = x[:, None] - y[None]
    return (gap / (jnp.linalg.norm(gap, axis=-1, keepdims=True) + 0.1) ** 3).sum(1)


def log_density(x, y):
    return nn.logsumexp(-squared_distances(x, y), 1)


def mean_shift(x, y):
    return nn.softmax(-squared_distances(x, y)) @ y


def nearest_distance(x, y):
    return squared_distances(x, y).min(1)


def rows_and_columns(x, y):
    weights = jnp.exp(-squared_distances(x, y))
    return weights.sum(0).mean() + weights.sum(1)


def within_one_set(x, y):
    others = ~jnp.eye(len(x), dtype=bool)
    return jnp.where(others, lax.rsqrt(squared_distances(x, x)), 0).sum() + y.sum()


def kernel_product(x, y):
    squares = (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T
    return jnp.exp(-squares) @ y[:, 0]


PAIRWISE = [
    potentials,
    potentials_by_vmap,
    forces,
    log_density,
    mean_shift,
    nearest_distance,
    rows_and_columns,
    within_one_set,
    kernel_product,
]


@pytest.mark.parametrize("f", PAIRWISE)
def test_pairwise_sums_are_right_both_ways(f, device):
    rng = np.random.default_rng(0)
    assert_compiles_right(with_gradients(f), normal(rng, 301, 3), normal(rng, 260, 3))


@pytest.mark.parametrize("width", [3, 16])
@pytest.mark.parametrize("f", PAIRWISE)
def test_pairwise_sums_take_memory_linear_in_the_points(f, width):
    points = shaped(500_000, width)
    assert explain(with_gradients(f), points, points).peak_bytes <= 32 * 4 * points.size


@pytest.mark.parametrize("f", PAIRWISE)
def test_pairwise_sums_in_a_loop_take_memory_linear_in_the_points(f):
    def descend(x, y):
        return lax.fori_loop(0, 5, lambda _, x: x - gf.grad(lambda x: f(x, y).sum())(x), x)

    points = shaped(500_000, 3)
    assert explain(descend, points, points).peak_bytes <= 32 * 4 * points.size


def test_a_mask_over_pairs_is_not_stored_for_a_loop(device):
    def descend(x):
        return lax.fori_loop(0, 2, lambda _, x: x - 1e-4 * gf.grad(within_one_set)(x, x), x)

    x = normal(np.random.default_rng(0), 2050, 3)
    assert gf.jit(descend).explain(shaped(20_000, 3)).peak_bytes < 20_000**2 / 4
    assert_compiles_right(descend, x)


@pytest.mark.parametrize("width", [9, 50, 96])
def test_a_table_of_distances_is_cut_by_rows_and_columns(width, device):
    def similarities(x, y):
        return jnp.exp(-squared_distances(x, y) / width)

    for n in (5003, 30_000):
        (kernel,) = explain(similarities, shaped(n, width), shaped(n, width)).kernels
        assert kernel.tiling.count(f"/{n}") == 2
    rng = np.random.default_rng(0)
    assert_compiles_right(with_gradients(similarities), *(normal(rng, n, width) for n in (70, 45)))


@pytest.mark.parametrize(("f", "width"), [(potentials, 3), (nearest_distance, 16)])
def test_500_000_points_run(f, width, gpu):
    x, y = normal(np.random.default_rng(0), 2, 500_000, width)
    values, (slopes, _) = gf.jit(with_gradients(f))(x, y)
    Expected(with_gradients(f, [0]), x[:4], y).check([values[:4], slopes[:4]])


def clipped_mean_gradient(weights, xs):
    def loss(weights, x):
        for w in weights:
            x = jnp.tanh(x @ w)
        return (x * x).sum()

    def clipped(x):
        slopes = gf.grad(loss)(weights, x)
        norm = jnp.sqrt(sum((g * g).sum() for g in slopes))
        return [g / jnp.maximum(norm, 1) for g in slopes]

    return [g.mean(0) for g in gf.vmap(clipped)(xs)]


def test_clipped_example_gradients_are_right(device):
    rng = np.random.default_rng(0)
    weights = [normal(rng, 24, 40, scale=0.2), normal(rng, 40, 17, scale=0.2)]
    assert_compiles_right(clipped_mean_gradient, weights, normal(rng, 33, 24))


def test_example_gradients_are_never_formed():
    batch, width = 512, 1024
    explanation = explain(clipped_mean_gradient, [shaped(width, width)] * 2, shaped(batch, width))
    assert explanation.peak_bytes <= 4 * 16 * width * width
    assert sum(kernel.flops for kernel in explanation.kernels) <= 6 * 2 * batch * width * width
