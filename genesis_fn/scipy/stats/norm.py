"""The normal distribution with mean `loc` and standard deviation `scale`."""

import math
from typing import Any

from genesis_fn._compose import formula
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array
from genesis_fn.scipy.special import log_ndtr, ndtr, ndtri

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


@formula
def logpdf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    """The logarithm of the density."""
    z = (x - loc) / scale
    return -0.5 * (z * z + math.log(2 * math.pi)) - ew.log(ew.abs_p.bind(scale))  # type: ignore[no-any-return]


@formula
def pdf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    """The density."""
    return ew.exp(logpdf(x, loc, scale))


@formula
def cdf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    """The probability below `x`."""
    return ndtr((x - loc) / scale)


@formula
def logcdf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_ndtr((x - loc) / scale)


@formula
def sf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    """The probability above `x`."""
    return ndtr((loc - x) / scale)


@formula
def logsf(x: Array, loc: Any = 0, scale: Any = 1) -> Array:
    """The logarithm of `sf`."""
    return log_ndtr((loc - x) / scale)


@formula
def ppf(q: Array, loc: Any = 0, scale: Any = 1) -> Array:
    """The inverse of `cdf`."""
    return ndtri(q) * scale + loc  # type: ignore[no-any-return]


@formula
def isf(q: Array, loc: Any = 0, scale: Any = 1) -> Array:
    """The inverse of `sf`."""
    return -ndtri(q) * scale + loc  # type: ignore[no-any-return]
