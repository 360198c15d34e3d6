"""Densities of distributions with a location and a scale, and masses of discrete ones."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import formula
from genesis_fn.primitives.core import Array, ShapeError, error
from genesis_fn.scipy.special import betainc, betaln, expit, gammainc, gammaln, xlog1py, xlogy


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


@_family("pdf")
def logistic(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    half = (x - loc) / (2 * scale)
    return -(2 * jnp.logaddexp(half, -half) + jnp.log(scale))


@_family("pdf")
def chi2(x: Array, df: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return gamma.logpdf(x, df / 2, loc, 2 * scale)  # type: ignore[no-any-return]


@_family("pdf")
def pareto(x: Array, b: Array, loc: Any = 0, scale: Any = 1) -> Array:
    z = (x - loc) / scale
    return _except(z < 1, jnp.log(b / scale) - (b + 1) * jnp.log(z))


@_family("pmf")
def geom(k: Array, p: Array, loc: Any = 0) -> Array:
    return _except(k - loc < 1, xlog1py(k - loc - 1, -p) + jnp.log(p))


@_family("pmf")
def binom(k: Array, n: Array, p: Array, loc: Any = 0) -> Array:
    wins, losses = k - loc, n - (k - loc)
    ways = -(jnp.log1p(n) + betaln(wins + 1, losses + 1))
    return _except((wins < 0) | (losses < 0), ways + xlogy(wins, p) + xlog1py(losses, -p))


@_family("pmf")
def nbinom(k: Array, n: Array, p: Array, loc: Any = 0) -> Array:
    losses = k - loc
    ways = -(jnp.log(n + losses) + betaln(n, losses + 1))
    return _except(losses < 0, ways + xlogy(n, p) + xlog1py(losses, -p))


def _dirichlet_logpdf(x: Any, alpha: Any) -> Array:
    """Classes lie along the first axis of `x`, which may leave the last of them out."""
    x, alpha = jnp.asarray(x), jnp.asarray(alpha)
    if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
        expected = "a vector alpha, and x with as many rows or one fewer"
        raise error(ShapeError, "dirichlet", expected, f"{alpha.type} and {x.type}")
    if len(x) < len(alpha):
        x = jnp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    terms = xlogy(alpha.reshape(-1, *(1,) * (x.ndim - 1)) - 1, x).sum(0)
    outside = jnp.any(x <= 0, 0) | (abs(x.sum(0) - 1) >= 1e-6)
    return _except(outside, terms + gammaln(alpha.sum()) - gammaln(alpha).sum())


dirichlet = SimpleNamespace(
    logpdf=_dirichlet_logpdf, pdf=lambda x, alpha: jnp.exp(_dirichlet_logpdf(x, alpha))
)


# Distribution functions


def _cdf_of(family: SimpleNamespace) -> Callable[[Callable[..., Array]], None]:
    return lambda function: setattr(family, "cdf", formula(function))


@_cdf_of(uniform)
def _uniform_cdf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return jnp.clip((x - loc) / scale, 0, 1)


@_cdf_of(expon)
def _expon_cdf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return -jnp.expm1(jnp.minimum((loc - x) / scale, 0))


@_cdf_of(laplace)
def _laplace_cdf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    z = (x - loc) / scale
    return jnp.where(z <= 0, jnp.exp(z) / 2, 1 - jnp.exp(-z) / 2)  # type: ignore[no-any-return]


@_cdf_of(cauchy)
def _cauchy_cdf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return jnp.arctan2(scale, loc - x) / math.pi


@_cdf_of(logistic)
def _logistic_cdf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return expit((x - loc) / scale)


@_cdf_of(gamma)
def _gamma_cdf(x: Array, a: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return jnp.where(x <= loc, 0, gammainc(a, (x - loc) / scale))  # type: ignore[no-any-return]


@_cdf_of(chi2)
def _chi2_cdf(x: Array, df: Array, loc: Any = 0, scale: Any = 1) -> Array:
    return gamma.cdf(x, df / 2, loc, 2 * scale)  # type: ignore[no-any-return]


@_cdf_of(beta)
def _beta_cdf(x: Array, a: Array, b: Array, loc: Any = 0, scale: Any = 1) -> Array:
    z = (x - loc) / scale
    return jnp.where((z <= 0) | (z >= 1), z >= 1, betainc(a, b, z))  # type: ignore[no-any-return]
