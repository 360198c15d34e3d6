"""Special functions of real numbers."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import formula
from genesis_fn.lax import digamma, erf, erfc
from genesis_fn.lax import erf_inv as erfinv
from genesis_fn.lax import lgamma as gammaln
from genesis_fn.nn import log_softmax as _log_softmax
from genesis_fn.nn import logsumexp, sigmoid
from genesis_fn.nn import softmax as _softmax
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import special
from genesis_fn.primitives.core import Array, Concrete, error, operand
from genesis_fn.primitives.core.dtypes import FLOAT64

from . import incomplete
from .bessel import i0, i0e, i1, i1e

__all__ = [
    "beta",
    "betainc",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "expit",
    "factorial",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
]

expit = sigmoid


def softmax(x: Any, /, *, axis: Any = None) -> Array:
    """`nn.softmax`, by default over all elements."""
    return _softmax(x, axis)


def log_softmax(x: Any, /, *, axis: Any = None) -> Array:
    """`nn.log_softmax`, by default over all elements."""
    return _log_softmax(x, axis)


@formula
def logit(x: Array) -> Array:
    """The inverse of `expit`."""
    middle = (x > 0.25) & (x < 0.75)
    return ew.select(middle, 2 * ew.atanh_p.bind(2 * x - 1), ew.log(x / (1 - x)))


# The normal distribution


@formula
def erfcx(x: Array) -> Array:
    """`exp(x * x) * erfc(x)`."""
    return special.erfcx_p.bind(x)


@formula
def ndtr(x: Array) -> Array:
    """The standard normal distribution function."""
    return 0.5 * erfc(x * -math.sqrt(0.5))


@formula
def log_ndtr(x: Array) -> Array:
    """`log(ndtr(x))`, accurate in both tails."""
    left = ew.log(0.5 * erfcx(x * -math.sqrt(0.5))) - 0.5 * x * x
    return ew.select(x < 0, left, ew.log1p_p.bind(-ndtr(-x)))


@formula
def ndtri(p: Array) -> Array:
    """The inverse of `ndtr`."""
    return special.ndtri_p.bind(p)


# Gamma and beta


@formula
def gammasgn(x: Array) -> Array:
    """The sign of `gamma(x)`; NaN at the negative integers."""
    whole, one = ew.floor_p.bind(x), ew.like(x, 1)
    sign = ew.select(((x < 0) & (whole % 2 == 1)) | ((x == 0) & (1 / x < 0)), -one, one)
    return ew.select(((x < 0) & (x == whole)) | (x != x), ew.like(x, math.nan), sign)


@formula
def gamma(x: Array) -> Array:
    """The gamma function."""
    return gammasgn(x) * ew.exp(gammaln(ew.cast(x, FLOAT64)))


@formula
def factorial(n: Array) -> Array:
    """`gamma(n + 1)`, and 0 for negative `n`."""
    return ew.keep(~(n < 0), gamma(n + 1))


def polygamma(n: Any, x: Any) -> Array:
    """The `n`-th derivative of `digamma`. `n` holds integers from 0 up, and cannot be traced."""
    orders = operand(n, "polygamma")
    known = isinstance(orders, Concrete) and orders.dtype.kind in "iu"
    distinct = sorted(set(orders.read().ravel().tolist())) if known else [-1]
    if min(distinct, default=0) < 0:
        raise error(ValueError, "polygamma", "static integer orders from 0 up", n, orders)
    result = _of_order(distinct[0] if distinct else 0)(x)
    for order in distinct[1:] or distinct[: len(orders.shape)]:
        result = jnp.where(orders == order, _of_order(order)(x), result)
    return result


@functools.cache
def _of_order(order: int) -> Callable[..., Array]:
    def polygamma(x: Array) -> Array:
        return special.polygamma_p.bind(x, order=order)

    return formula(polygamma)


def multigammaln(a: Any, d: int) -> Array:
    """The logarithm of the gamma function of dimension `d`."""
    if operator.index(d) < 1:
        raise error(ValueError, "multigammaln", "a positive dimension", d)
    terms = (gammaln(a - n / 2) for n in range(1, d))
    return sum(terms, gammaln(a) + d * (d - 1) / 4 * math.log(math.pi))


@formula
def betaln(a: Array, b: Array) -> Array:
    """`log(abs(beta(a, b)))`."""
    return incomplete.log_beta(a, b)


@formula
def beta(a: Array, b: Array) -> Array:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    return gammasgn(a) * gammasgn(b) * gammasgn(a + b) * ew.exp(betaln(a, b))


@formula
def gammainc(a: Array, x: Array) -> Array:
    """The regularised lower incomplete gamma function: the gamma distribution function."""
    return incomplete.gammainc_p.bind(a, x)


@formula
def gammaincc(a: Array, x: Array) -> Array:
    """`1 - gammainc(a, x)`, accurate for large `x`."""
    return incomplete.gammaincc_p.bind(a, x)


@formula
def betainc(a: Array, b: Array, x: Array) -> Array:
    """The regularised incomplete beta function: the beta distribution function."""
    return incomplete.betainc_p.bind(a, b, x)


# Entropies


@formula
def xlogy(x: Array, y: Array) -> Array:
    """`x * log(y)`, and 0 where `x` is 0."""
    return incomplete.weighted_log(x, ew.log(y))


@formula
def xlog1py(x: Array, y: Array) -> Array:
    """`x * log1p(y)`, and 0 where `x` is 0."""
    return incomplete.weighted_log(x, ew.log1p_p.bind(y))


@formula
def entr(x: Array) -> Array:
    """`-x * log(x)`; 0 at 0 and -inf below."""
    return ew.select(x < 0, ew.like(x, -math.inf), -xlogy(x, x))


@formula
def rel_entr(p: Array, q: Array) -> Array:
    """`p * log(p / q)`; 0 where `p` is 0, and inf outside the domain."""
    outside = ((p < 0) | (q < 0)) & (p == p) & (q == q)
    value = ew.keep((p != 0) | (q != q), p * (ew.log(p) - ew.log(q)))
    return ew.select(outside, ew.like(p, math.inf), value)


@formula
def kl_div(p: Array, q: Array) -> Array:
    """`rel_entr(p, q) - p + q`."""
    return rel_entr(p, q) - p + q
