"""Densities of distributions with a location and a scale, and masses of discrete ones."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import formula
from genesis_fn.primitives.core import Array
from genesis_fn.scipy.special import betaln, gammaln, xlog1py, xlogy


def _family(name: str) -> Callable[[Callable[..., Array]], SimpleNamespace]:
    """The function `name` and its logarithm, under SciPy's names, from the logarithm."""

    def decorate(function: Callable[..., Array]) -> SimpleNamespace:
        logarithm = formula(function)

        def plain(*args: Any, **kwargs: Any) -> Array:
            return jnp.exp(logarithm(*args, **kwargs))

        return SimpleNamespace(**{name: plain, f"log{name}": logarithm})

    return decorate


def _except(outside: Array, logarithm: Any) -> Array:
    return jnp.where(outside, -math.inf, logarithm)  # type: ignore[no-any-return]


@_family("pdf")
def uniform(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return _except((x < loc) | (x > loc + scale), -jnp.log(scale))


@_family("pdf")
def expon(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return _except(x < loc, (loc - x) / scale - jnp.log(scale))


@_family("pdf")
def laplace(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return -(jnp.abs(x - loc) / scale + jnp.log(2 * scale))  # type: ignore[no-any-return]


@_family("pdf")
def cauchy(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return -(jnp.log1p(jnp.square((x - loc) / scale)) + jnp.log(math.pi * scale))


@_family("pdf")
def t(x: Array, df: Array, loc: Any = 0, scale: Any = 1) -> Array:
    falloff = (df + 1) / 2 * jnp.log1p(jnp.square((x - loc) / scale) / df)
    return -(falloff + betaln(df / 2, 0.5) + jnp.log(jnp.sqrt(df) * scale))


@_family("pdf")
def gamma(x: Array, a: Array, loc: Any = 0, scale: Any = 1) -> Array:
    z = (x - loc) / scale
    return _except(z < 0, xlogy(a - 1, z) - z - gammaln(a) - jnp.log(scale))


@_family("pdf")
def beta(x: Array, a: Array, b: Array, loc: Any = 0, scale: Any = 1) -> Array:
    z = (x - loc) / scale
    inside = xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b) - jnp.log(scale)
    return _except((z < 0) | (z > 1), inside)


@_family("pmf")
def bernoulli(k: Array, p: Array, loc: Any = 0) -> Array:
    n = k - loc
    return _except((n < 0) | (n > 1), xlogy(n, p) + xlog1py(1 - n, -p))


@_family("pmf")
def poisson(k: Array, mu: Array, loc: Any = 0) -> Array:
    n = k - loc
    return _except((n < 0) | (jnp.floor(n) < n), xlogy(n, mu) - mu - gammaln(n + 1))
