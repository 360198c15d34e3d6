"""Simplified indices equal Python's arithmetic, and views compose as NumPy's do."""

import itertools
import random

import numpy as np
import pytest
from compiled import explain, shaped

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn.backends.compiler import index as ix
from genesis_fn.backends.compiler.nodes import TRUE, new_axis, number


def evaluate(node, positions):
    """As a device would: it has no floored division, so a dividend may not be negative."""
    args = [evaluate(arg, positions) for arg in node.args]
    match node.op:
        case "axis":
            return positions[node]
        case "constant":
            return number(node)
        case "affine":
            return sum(c * x for c, x in zip(node.attr[0], args)) + node.attr[1]
        case "nonnegative":
            return args[0] >= 0
        case "all":
            return np.all(np.broadcast_arrays(*args), 0)
    assert np.min(args[0]) >= 0
    return {"quotient": np.floor_divide, "modulo": np.mod}[node.op](args[0], node.attr)


def grid(sizes):
    return dict(zip(map(new_axis, sizes), np.indices(sizes)))


def test_random_expressions_keep_their_values_and_bounds():
    for seed in range(200):
        draw = random.Random(seed)
        positions = grid([draw.choice([2, 3, 4, 6, 8, 13]) for _ in range(3)])
        pool = list(positions.items())
        for _ in range(10):
            factors = draw.choices([-4, -1, 1, 1, 2, 3, 4, 6, 8, 12, 24], k=draw.randint(1, 3))
            parts, offset = draw.choices(pool, k=len(factors)), draw.choice([0, 0, 0, -7, 1, 12])
            node = ix.affine([(part, c) for (part, _), c in zip(parts, factors)], offset)
            value = sum(c * x for (_, x), c in zip(parts, factors)) + offset
            divisor = draw.choice([1, 2, 3, 4, 6, 8, 12, 24])
            pool += [(node, value), *zip(ix.divide(node, divisor), divmod(value, divisor))]
        for node, value in pool:
            assert np.all(evaluate(node, positions) == value), seed
            assert node.low <= value.min() and value.max() <= node.high, seed
            within = evaluate(ix.inside([node], [5]), positions)
            assert np.all(within == ((value >= 0) & (value < 5))), seed


@pytest.mark.parametrize("shape", [(120,), (4, 30), (2, 3, 4, 5), (1, 8, 1, 15)])
def test_the_digits_of_a_reshape_cancel(shape):
    for source in ((120,), (10, 12), (5, 3, 8)):
        position = ix.flatten([new_axis(size) for size in source], source)
        digits = ix.unflatten(position, shape)
        assert ix.flatten(digits, shape) is position
        assert ix.inside(digits, shape) is TRUE


def random_views(seed):
    """A chain of views, for NumPy or for the library."""

    def views(xp, x):
        draw = random.Random(seed)
        for _ in range(7):
            axis, kind = draw.randrange(x.ndim), draw.randrange(6)
            if kind == 0:
                x = x.transpose(draw.sample(range(x.ndim), x.ndim))
            elif kind == 1:
                pairs = itertools.product(range(1, 13), repeat=2)
                x = x.reshape(*draw.choice([p for p in pairs if x.size % (p[0] * p[1]) == 0]), -1)
            elif kind == 2:
                part = slice(x.shape[axis] // 2, None, draw.choice([1, 2, -1, -2]))
                x = x[(slice(None),) * axis + (part,)]
            elif kind == 3:
                x = xp.pad(x, [(draw.randint(0, 2), draw.randint(0, 1)) for _ in x.shape])
            elif kind == 4:
                x = xp.roll(x, draw.randint(-3, 3), axis)
            else:
                x = xp.repeat(x, 2, axis)
        return x

    return views


def test_chains_of_views_read_the_right_elements(device):
    x = np.arange(1, 361, dtype=np.int32).reshape(6, 5, 12)
    chains = [random_views(seed) for seed in range(24)]
    results = gf.jit(lambda x: [views(jnp, x) for views in chains])(x)
    for seed, (views, result) in enumerate(zip(chains, results)):
        np.testing.assert_array_equal(result, views(np, x), f"seed {seed}")


def test_views_are_not_stored():
    def f(x):
        return jnp.pad(x.T[::-1, 1::2].reshape(64, -1), 3).sum(0)

    (kernel,) = explain(f, shaped(256, 512)).kernels
    assert kernel.bytes_written == 4 * (1024 + 6)


def test_addresses_are_64_bit_only_where_they_must_be():
    def transposed(rows):
        return explain(lambda x: x.T + 1, shaped(rows, 1 << 16, dtype=np.int8)).source

    assert "int64" not in transposed(1 << 14)
    assert "int64" in transposed((1 << 15) + 1)
