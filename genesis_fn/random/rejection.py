"""Distributions that draw until a test passes: gamma, those made from it, and Poisson."""

import math
from typing import Any

from genesis_fn import lax, nn
from genesis_fn import numpy as jnp
from genesis_fn._compose import widened
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, ShapeError, dtypes, error
from genesis_fn.primitives.shape import broadcast_to, reshape
from genesis_fn.scipy.incomplete import log_quantile_slope
from genesis_fn.scipy.special import gammaln
from genesis_fn.transforms.batching import vmap

from .continuous import exponential, normal, uniform
from .discrete import rademacher
from .keys import split
from .sampler import parameter, parameters, result_shape, sampler


def _marsaglia_tsang(key: Array, a: Array) -> Array:
    """One gamma variate for `a` of at least 1 (Marsaglia and Tsang, 2000)."""
    d = a - 1 / 3
    c = (1 / 3) / jnp.sqrt(d)
    zero = ew.like(a, 0)

    def redraw(state: Any) -> Any:
        key, draw = split(state[0])
        return key, normal(draw, (), a.dtype)

    def attempt(state: Any) -> Any:
        key, normal_key, uniform_key = split(state[0], 3)
        _, x = lax.while_loop(lambda s: 1 + s[1] * c <= 0, redraw, redraw((normal_key,)))
        v, u = (1 + x * c) ** 3, uniform(uniform_key, (), a.dtype)
        squeezed = u >= 1 - 0.0331 * (x * x) ** 2
        return key, v, squeezed & (ew.log(u) >= 0.5 * x * x + d * (1 - v + ew.log(v)))

    return d * lax.while_loop(lambda s: s[2], attempt, (key, zero, jnp.asarray(True)))[1]  # type: ignore[no-any-return]


def _one_log_gamma(key: Array, a: Array) -> Array:
    key, boost_key = split(key)
    small = a < 1  # gamma(a) is gamma(a + 1) * uniform ** (1 / a)
    sample = ew.log(_marsaglia_tsang(key, ew.select(small, a + 1, a)))
    boost = -exponential(boost_key, (), a.dtype)
    return sample + ew.keep(small & (boost != 0), boost / a)


# Gives its second operand, the logarithm of a gamma(a) variate, the derivative that keeps it at
# the same quantile as `a` moves (Figurnov et al., 2018).
_at_quantile_p = ew.Elementwise(
    "gamma_at_quantile",
    None,
    None,
    lambda g, out, a, _: g * log_quantile_slope(a, out),
    None,
    kinds="f",
    expand=lambda a, sample: sample,
)


def _log_gamma(key: Array, a: Array) -> Array:
    """In at least 32 bits."""
    a = widened(a)
    lanes = reshape(ew.stop_gradient_p.bind(a), (a.size,))
    samples = vmap(_one_log_gamma)(split(key, a.size), lanes)
    valid = ew.select(a >= 0, reshape(samples, a.shape), ew.like(a, math.nan))
    return _at_quantile_p.bind(a, valid)


@sampler()
def loggamma(key: Any, a: Any, shape: Any = None, dtype: Any = None) -> Array:
    """The logarithm of `gamma`, which does not underflow for a small `a`."""
    return ew.cast(_log_gamma(key, *parameters("loggamma", shape, dtype, a)), dtype)


@sampler()
def gamma(key: Any, a: Any, shape: Any = None, dtype: Any = None) -> Array:
    """Gamma with shape `a` and scale 1. It is differentiable in `a`."""
    return ew.cast(ew.exp(_log_gamma(key, *parameters("gamma", shape, dtype, a))), dtype)


@sampler()
def chisquare(key: Any, df: Any, shape: Any = None, dtype: Any = None) -> Array:
    """Chi-squared with `df` degrees of freedom."""
    return 2 * gamma(key, parameters("chisquare", shape, dtype, df)[0] / 2, dtype=dtype)


@sampler()
def beta(key: Any, a: Any, b: Any, shape: Any = None, dtype: Any = None) -> Array:
    """Beta on [0, 1]."""
    first, second = map(_log_gamma, split(key), parameters("beta", shape, dtype, a, b))
    return ew.cast(nn.sigmoid(first - second), dtype)


@sampler()
def dirichlet(key: Any, alpha: Any, shape: Any = None, dtype: Any = None) -> Array:
    """Probability vectors along the last axis of `alpha`; `shape` is the batch's."""
    weights = parameter(alpha, dtype)
    if not weights.shape:
        raise error(ShapeError, "dirichlet", "alpha with at least one axis", weights.type)
    shape = result_shape("dirichlet", shape, weights.shape[:-1]) + weights.shape[-1:]
    return ew.cast(nn.softmax(_log_gamma(key, broadcast_to(weights, shape))), dtype)


@sampler()
def t(key: Any, df: Any, shape: Any = None, dtype: Any = None) -> Array:
    """Student's t with `df` degrees of freedom."""
    half = parameters("t", shape, dtype, df)[0] / 2
    normal_key, gamma_key = split(key)
    spread = jnp.sqrt(half / gamma(gamma_key, half, dtype=dtype))
    return normal(normal_key, half.shape, dtype) * spread


@sampler()
def f(key: Any, dfnum: Any, dfden: Any, shape: Any = None, dtype: Any = None) -> Array:
    """Fisher's F: the ratio of two chi-squared variates, each over its degrees of freedom."""
    freedoms = zip(split(key)[::-1], parameters("f", shape, dtype, dfnum, dfden))
    above, below = (chisquare(k, df, dtype=dtype) / df for k, df in freedoms)
    return above / below


@sampler()
def generalized_normal(key: Any, p: Any, shape: Any = (), dtype: Any = None) -> Array:
    """With a density in proportion to `exp(-abs(x) ** p)`."""
    (power,), (size_key, sign_key) = parameters("generalized_normal", shape, dtype, p), split(key)
    size = ew.exp(_log_gamma(size_key, 1 / widened(power)) / power)
    return rademacher(sign_key, power.shape, dtype) * ew.cast(size, dtype)


@sampler("d")
def ball(key: Any, d: int, p: Any = 2, shape: Any = (), dtype: Any = None) -> Array:
    """Uniform in the unit ball of the `p`-norm, along a last axis of size `d` (Barthe, 2005)."""
    first, second = split(key)
    point = generalized_normal(first, p, (*shape, d), dtype)
    radius = (jnp.sum(abs(point) ** p, axis=-1) + exponential(second, shape, dtype)) ** (1 / p)
    return point / radius[..., None]  # type: ignore[no-any-return]


def _count_arrivals(key: Array, rate: Array) -> Array:
    """Knuth's method: how many exponential gaps fit in `rate`."""

    def step(state: Any) -> Any:
        key, count, elapsed = state
        key, draw = split(key)
        return key, count + (elapsed < rate), elapsed - ew.log(uniform(draw, rate.shape))

    start = key, jnp.full(rate.shape, -1, rate.dtype), jnp.zeros(rate.shape, rate.dtype)
    return lax.while_loop(lambda s: jnp.any(s[2] < rate), step, start)[1]  # type: ignore[no-any-return]


def _transformed_rejection(key: Array, rate: Array) -> Array:
    """Hörmann's PTRS (1993), for rates from 10 up."""
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a, hat, sure = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)

    def attempt(state: Any) -> Any:
        key, count, done = state
        key, first, second = split(key, 3)
        u, v = uniform(first, rate.shape) - 0.5, uniform(second, rate.shape)
        edge = 0.5 - abs(u)
        k = jnp.floor((2 * a / edge + b) * u + rate + 0.43)
        under = ew.log(v * hat / (a / (edge * edge) + b)) <= k * ew.log(rate) - rate - gammaln(
            k + 1
        )
        hopeless = (k < 0) | ((edge < 0.013) & (v > edge))
        accepted = ((edge >= 0.07) & (v <= sure)) | (under & ~hopeless)
        return key, ew.select(accepted, k, count), done | accepted

    start = key, rate, rate == math.inf
    return lax.while_loop(lambda s: ~jnp.all(s[2]), attempt, start)[1]  # type: ignore[no-any-return]


@sampler(kinds="iu")
def poisson(key: Any, lam: Any, shape: Any = None, dtype: Any = None) -> Array:
    """Poisson counts with mean `lam`; -1 where it is negative or NaN."""
    rate = ew.stop_gradient_p.bind(*parameters("poisson", shape, dtypes.FLOAT32, lam))
    large = rate >= 10
    few = _count_arrivals(key, ew.keep(~large, rate))
    many = _transformed_rejection(key, ew.select(large, rate, ew.like(rate, 1e5)))
    return ew.cast(ew.keep(rate != 0, ew.select(large, many, few)), dtype)
