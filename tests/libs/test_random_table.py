"""Every name in `random` and `nn.initializers` gives JAX's numbers from the same key."""

import numpy as np
import pytest
from api_table import check, floats, missing, row

from genesis_fn import nn, random

KEY = np.uint32([0x9E3779B9, 42])
SHAPES, CHANCES = floats(2, 3, low=0.3, high=5), floats(5, low=0.05, high=0.95)
COVARIANCE = SHAPES.T @ SHAPES + np.eye(3, dtype="f")
EXACT = 1e-300


def draw(name, *args, **kwargs):
    return row(name, KEY, *args, **kwargs)


def typed(name, call, *args):
    """A row on typed keys, whose results are compared by their data."""
    return row(name, *args).but(call=lambda r, *args: r.key_data(call(r, *args)))


RANDOM = [
    *(row("PRNGKey", seed) for seed in (0, 1701, -5, 2**32 - 1)),
    row("PRNGKey", np.array(-(2**40) + 3, "int64")),
    typed("key", lambda r, seed: r.key(seed), np.array(-7, "int32")),
    typed(
        "wrap_key_data", lambda r, key: r.split(r.wrap_key_data(key), 6).reshape(2, 3).T[1:], KEY
    ),
    typed("split", lambda r: r.split(r.key(0), 3).at[1].set(r.key(1)).at[1:].get()),
    typed("clone", lambda r: r.clone(r.fold_in(r.key(1), 2))),
    draw("key_data"),
    draw("split"),
    draw("split", (2, 3)),
    draw("fold_in", np.array(-1, "int32")),
    *(draw("bits", (3, 5), dtype) for dtype in ("uint8", "uint16", "uint32")),
    draw("bits", (70_000,)),
    *(draw("uniform", (9, 2), t).but(tolerance=EXACT) for t in ("float32", "float16", "bfloat16")),
    draw("uniform", (3,), "float64", np.zeros(3)).but(tolerance=EXACT, grad=False),
    draw("uniform", (2, 3), minval=-SHAPES[0], maxval=SHAPES),
    *(draw("normal", (50,), dtype) for dtype in ("float32", "bfloat16", "complex64")),
    *(
        draw(name, (20,))
        for name in ["cauchy", "exponential", "gumbel", "laplace", "logistic", "rademacher"]
    ),
    draw("gumbel", (20,), mode="high"),
    *(draw(name, SHAPES) for name in ["lognormal", "pareto", "rayleigh"]),
    draw("weibull_min", 2.0, SHAPES, (2, 3)),
    draw("truncated_normal", -SHAPES, 1.0, (4, 2, 3)),
    draw("multivariate_normal", SHAPES, COVARIANCE, (4, 2)),
    draw("orthogonal", 3, (2,), m=4),
    draw("gamma", SHAPES, (10, 2, 3)),
    # These take their derivative from gamma's, which is slow to compile.
    *(draw(name, SHAPES).but(grad=False) for name in ("chisquare", "dirichlet", "loggamma", "t")),
    draw("beta", SHAPES, 0.7).but(grad=False),
    draw("poisson", np.float32([0, 0.5, 4, 10, 300, np.nan]), (9, 6)),
    draw("f", SHAPES, 3.0).but(grad=False),
    draw("generalized_normal", 1.5, (7,)),
    draw("ball", 3, 1, (5,)),
    draw("maxwell", (2, 3)),
    draw("triangular", -SHAPES, 0.25, SHAPES[::-1], (4, 2, 3)),
    draw("wald", SHAPES / 2, (4, 2, 3)).but(grad=False),
    draw("binomial", np.float32([[0], [7], [90], [5000], [-1]]), CHANCES, (4, 5, 5)).but(
        grad=False
    ),
    draw("binomial", 9, np.float32([0, 1, np.nan])).but(grad=False),
    draw("multinomial", np.float32([8, 400]), SHAPES / SHAPES.sum(1)[:, None]).but(grad=False),
    draw("randint", (30,), -3, 1000),
    draw("randint", (9, 3), np.int32([0, 5, -(2**31)]), np.int32([10**9, 5, 2**31 - 1])),
    draw("randint", (30,), 0, 256, "uint8"),
    draw("randint", (30,), -500, 100, "int8"),
    draw("randint", (30,), 5, np.array(2**31, "uint32")),
    draw("randint", (9,), np.array(-3, "int64"), 2**40, "int64"),
    draw("bernoulli", CHANCES, (6, 5)),
    draw("bernoulli", 0.3, (30,), mode="high"),
    draw("geometric", CHANCES, (6, 5)),
    draw("categorical", SHAPES, 0, (7, 3)),
    draw("categorical", SHAPES, shape=(3, 2), replace=False),
    draw("permutation", 3000),
    draw("permutation", SHAPES, 1),
    draw("permutation", SHAPES, 1, independent=True),
    draw("choice", 9, (2, 4)),
    draw("choice", SHAPES, (2,), replace=False, axis=1),
    draw("choice", 5, (20,), p=CHANCES),
    draw("choice", CHANCES, (2, 2), False, CHANCES),
]


def initializer(name, *args, shape=(3, 2, 4), **kwargs):
    return draw(name).but(call=lambda m, key: getattr(m, name)(*args, **kwargs)(key, shape))


FAMILIES = "glorot_normal glorot_uniform he_normal he_uniform lecun_normal lecun_uniform"
INITIALIZERS = [
    *map(initializer, f"{FAMILIES} normal orthogonal truncated_normal uniform".split()),
    draw("zeros", (2,)),
    draw("ones", (2,), "int8"),
    initializer("constant", 3, dtype="bfloat16"),
    initializer("orthogonal", 2.0, column_axis=0, shape=(5, 2, 2)),
    initializer("variance_scaling", 2, "fan_out", "normal", 0, (1, 2)),
    initializer("variance_scaling", 2, "fan_geo_avg", "uniform", batch_axis=0),
]


@pytest.mark.parametrize("case", RANDOM, ids=str)
def test_random(case):
    check(case, random, "jax.random")


@pytest.mark.parametrize("case", INITIALIZERS, ids=str)
def test_initializers(case):
    check(case, nn.initializers, "jax.nn.initializers")


def test_every_name_has_a_row():
    assert not missing(random, RANDOM, covered_elsewhere=["KeyArray", "key_impl"])
    assert not missing(nn.initializers, INITIALIZERS, covered_elsewhere=["Initializer"])
