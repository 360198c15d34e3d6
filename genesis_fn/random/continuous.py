"""Continuous distributions that are functions of a fixed number of uniform draws."""

import math
from typing import Any

import numpy as np

from genesis_fn import numpy as jnp
from genesis_fn._compose import expect_option
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, DType, ShapeError, dtypes, error, scalar
from genesis_fn.scipy.special import erf, erfinv

from .keys import random_bits, split
from .sampler import parameter, parameters, result_shape, sampler


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


@sampler()
def uniform(
    key: Any, shape: Any = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0
) -> Array:
    """Uniform in [minval, maxval)."""
    fraction = int(jnp.finfo(dtype).nmant)
    source = np.dtype(np.uint8) if fraction < 8 else unsigned(dtype)
    bits = ew.cast(random_bits(key, shape, source), unsigned(dtype))
    one = int(np.ones((), dtype).view(unsigned(dtype)))
    unit = ew.bitcast(bits >> (8 * source.itemsize - fraction) | one, dtype) - 1
    if type(minval) is type(maxval) is float and (minval, maxval) == (0, 1):
        return unit
    low, high = parameter(minval, dtype), parameter(maxval, dtype)
    result_shape("uniform", shape, low.shape, high.shape)
    return jnp.maximum(low, unit * (high - low) + low)


def _open_interval(key: Any, shape: Any, dtype: DType) -> Array:
    """Uniform in (-1, 1)."""
    return uniform(key, shape, dtype, float(jnp.finfo(dtype).epsneg) - 1, 1.0)


def _positive(key: Any, shape: Any, dtype: DType) -> Array:
    """Uniform in (0, 1)."""
    return uniform(key, shape, dtype, float(jnp.finfo(dtype).tiny), 1.0)


@sampler(kinds="fc")
def normal(key: Any, shape: Any = (), dtype: Any = None) -> Array:
    """Normal, with mean 0 and variance 1."""
    if dtypes.KIND[dtype] == "c":
        real, imaginary = (normal(k, shape, dtypes.real_part(dtype)) for k in split(key))
        return (real + 1j * imaginary) / math.sqrt(2)
    return math.sqrt(2) * erfinv(_open_interval(key, shape, dtype))


@sampler()
def truncated_normal(
    key: Any, lower: Any, upper: Any, shape: Any = None, dtype: Any = None
) -> Array:
    """A standard normal, restricted to the open interval (lower, upper)."""
    low, high = parameter(lower, dtype), parameter(upper, dtype)
    shape = result_shape("truncated_normal", shape, low.shape, high.shape)
    bounds = [erf(x / math.sqrt(2)) for x in (low, high)]
    sample = math.sqrt(2) * erfinv(uniform(key, shape, dtype, *bounds))
    low, high = ew.stop_gradient_p.bind(low), ew.stop_gradient_p.bind(high)
    return jnp.clip(sample, jnp.nextafter(low, math.inf), jnp.nextafter(high, -math.inf))


@sampler("method")
def multivariate_normal(
    key: Any, mean: Any, cov: Any, shape: Any = None, dtype: Any = None, method: str = "cholesky"
) -> Array:
    """Normal vectors. `method` "eigh" or "svd" also takes a singular covariance."""
    op = "multivariate_normal"
    expect_option(op, "method", method, ("cholesky", "eigh", "svd"))
    centre, covariance = parameter(mean, dtype), parameter(cov, dtype)
    if not centre.shape or covariance.shape[-2:] != centre.shape[-1:] * 2:
        got = f"{centre.type} and {covariance.type}"
        raise error(ShapeError, op, "a (..., n) mean and a (..., n, n) covariance", got)
    shape = result_shape(op, shape, centre.shape[:-1], covariance.shape[:-2])
    if method == "cholesky":
        factor = jnp.linalg.cholesky(covariance)
    else:
        found = (
            jnp.linalg.svd(covariance)[1::-1] if method == "svd" else jnp.linalg.eigh(covariance)
        )
        factor = found[1] * jnp.sqrt(found[0])[..., None, :]
    noise = normal(key, shape + centre.shape[-1:], dtype)
    return centre + jnp.einsum("...ij,...j->...i", factor, noise)


@sampler("n", "m", kinds="fc")
def orthogonal(key: Any, n: int, shape: Any = (), dtype: Any = None, m: int | None = None) -> Array:
    """Uniformly random (n, m) matrices with orthonormal rows or columns; square by default."""
    m = n if m is None else m
    q, r = jnp.linalg.qr(normal(key, (*shape, max(n, m), min(n, m)), dtype))
    q = q * jnp.sign(jnp.diagonal(r, axis1=-2, axis2=-1))[..., None, :]
    return jnp.swapaxes(q, -1, -2) if n < m else q


@sampler()
def exponential(key: Any, shape: Any = (), dtype: Any = None) -> Array:
    """Exponential, with rate 1."""
    return -jnp.log1p(-uniform(key, shape, dtype))


@sampler("mode")
def gumbel(key: Any, shape: Any = (), dtype: Any = None, mode: str | None = None) -> Array:
    """Standard Gumbel. `mode="high"` spends a second draw to reach further into the tail."""
    expect_option("gumbel", "mode", mode, (None, "low", "high"))
    if mode != "high":
        return -ew.log(-ew.log(_positive(key, shape, dtype)))
    info = jnp.finfo(dtype)
    coarse, fine = uniform(key, (2, *shape), dtype)
    refined = coarse + float(info.eps) * fine + scalar(info.tiny, dtype)
    return -ew.log(-jnp.log1p(-ew.select(coarse >= 0.5, coarse, refined)))


@sampler()
def laplace(key: Any, shape: Any = (), dtype: Any = None) -> Array:
    """Laplace, with density `exp(-|x|) / 2`."""
    u = _open_interval(key, shape, dtype)
    return jnp.sign(u) * jnp.log1p(-abs(u))


@sampler()
def logistic(key: Any, shape: Any = (), dtype: Any = None) -> Array:
    """Standard logistic."""
    u = _positive(key, shape, dtype)
    return ew.log(u) - jnp.log1p(-u)


@sampler()
def cauchy(key: Any, shape: Any = (), dtype: Any = None) -> Array:
    """Standard Cauchy."""
    u = uniform(key, shape, dtype, float(jnp.finfo(dtype).eps), 1.0)
    return jnp.tan(math.pi * (u - 0.5))


@sampler()
def lognormal(key: Any, sigma: Any = 1.0, shape: Any = None, dtype: Any = None) -> Array:
    """`exp(sigma * normal)`."""
    (spread,) = parameters("lognormal", shape, dtype, sigma)
    return ew.exp(spread * normal(key, spread.shape, dtype))


@sampler()
def pareto(key: Any, b: Any, shape: Any = None, dtype: Any = None) -> Array:
    """Pareto, with density `b / x ** (b + 1)` from 1 up."""
    (index,) = parameters("pareto", shape, dtype, b)
    return ew.exp(exponential(key, index.shape, dtype) / index)


@sampler()
def rayleigh(key: Any, scale: Any, shape: Any = None, dtype: Any = None) -> Array:
    """Rayleigh: the length of a pair of normals with deviation `scale`."""
    (spread,) = parameters("rayleigh", shape, dtype, scale)
    return spread * jnp.sqrt(-2 * ew.log(uniform(key, spread.shape, dtype)))


@sampler()
def weibull_min(
    key: Any, scale: Any, concentration: Any, shape: Any = (), dtype: Any = None
) -> Array:
    """Weibull."""
    spread, power = parameters("weibull_min", shape, dtype, scale, concentration)
    return exponential(key, shape, dtype) ** (1 / power) * spread


@sampler()
def maxwell(key: Any, shape: Any = (), dtype: Any = None) -> Array:
    """The length of a standard normal vector in three dimensions."""
    return jnp.sqrt(jnp.sum(jnp.square(normal(key, (*shape, 3), dtype)), axis=-1))


@sampler()
def triangular(
    key: Any, left: Any, mode: Any, right: Any, shape: Any = None, dtype: Any = None
) -> Array:
    """Between `left` and `right`, with a density that rises in a line to `mode` and then falls."""
    low, peak, high = parameters("triangular", shape, dtype, left, mode, right)
    u, width = uniform(key, low.shape, dtype), high - low
    rising = low + jnp.sqrt(u * width * (peak - low))
    falling = high - jnp.sqrt((1 - u) * width * (high - peak))
    return ew.select(u * width < peak - low, rising, falling)


@sampler()
def wald(key: Any, mean: Any, shape: Any = None, dtype: Any = None) -> Array:
    """Inverse Gaussian with scale 1 (Michael, Schucany and Haas, 1976)."""
    (mean,), (first, second) = parameters("wald", shape, dtype, mean), split(key)
    half = mean * jnp.square(normal(first, mean.shape, dtype)) / 2
    ratio = 1 + half + jnp.sqrt(half * (half + 2))  # the two roots are mean / ratio, mean * ratio
    smaller = uniform(second, mean.shape, dtype) <= ratio / (ratio + 1)
    return ew.select(smaller, mean / ratio, mean * ratio)
