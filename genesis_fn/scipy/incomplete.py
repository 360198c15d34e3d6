"""The incomplete gamma and beta functions: SciPy's on a CPU, and loops elsewhere.

The loops run in float64, since the factor in front of them cancels badly for large arguments.
Derivatives for the shape parameters are those of the loops.
"""

import math
from collections.abc import Callable
from typing import Any

from genesis_fn import lax
from genesis_fn import numpy as jnp
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array
from genesis_fn.primitives.core.dtypes import FLOAT64
from genesis_fn.primitives.shape import broadcast
from genesis_fn.primitives.special import from_scipy, gammaln_p, polygamma_p
from genesis_fn.transforms.autodiff import jvp

_MOST_STEPS, _TOLERANCE, _TINY = 100_000, 1e-15, 1e-300
_gammaln = gammaln_p.bind


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    def wide(*args: Array) -> Array:
        shape = max((x.shape for x in args), key=len)
        result = function(*(broadcast(ew.cast(x, FLOAT64), shape) for x in args))
        return ew.cast(result, args[0].dtype)

    return wide


def _fraction(terms: Callable[[Array], tuple[Array, Array]], first: Array) -> Array:
    """`1 / (first + a1 / (b1 + a2 / (b2 + ...)))` by Lentz's method; `terms(n)` is (an, bn)."""

    def away_from_zero(x: Array) -> Array:
        return ew.select(abs(x) < _TINY, ew.like(x, _TINY), x)

    def step(state: Any) -> Any:
        n, value, c, d, _ = state
        a, b = terms(n)
        c, d = away_from_zero(b + a / c), 1 / away_from_zero(b + a * d)
        # A numerator of 0 ends the fraction, but not its derivative; that takes up to 60 terms.
        going = (abs(c * d - 1) > _TOLERANCE) | (n < 60)
        return n + 1, value * c * d, c, d, jnp.any(going) & (n < _MOST_STEPS)

    first = away_from_zero(first)
    start = ew.like(first, 1), first, first, jnp.zeros_like(first), jnp.asarray(True)
    return 1 / lax.while_loop(lambda state: state[-1], step, start)[1]  # type: ignore[no-any-return]


def _series(a: Array, x: Array) -> Array:
    """The sum over n of `x ** n / (a (a + 1) ... (a + n))`."""

    def step(state: Any) -> Any:
        n, term, total = state
        term = term * x / (a + n)
        return n + 1, term, total + term

    def going(state: Any) -> Array:
        n, term, total = state
        return jnp.any(abs(term) > abs(total) * _TOLERANCE) & (n < _MOST_STEPS)  # type: ignore[no-any-return]

    return lax.while_loop(going, step, (ew.like(a, 1), 1 / a, 1 / a))[2]  # type: ignore[no-any-return]


def _is_upper(a: Array, x: Array) -> Array:
    return (x > a + 1) & (x < math.inf)


def _tail_over_density(a: Array, x: Array) -> Array:
    """The lower tail, or minus the upper where `_is_upper`, over `x` times the density."""
    upper = _is_upper(a, x)
    far = ew.select(upper, x, 2 * a + 100)  # where its result is not used, a loop ends quickly
    above = _fraction(lambda n: (n * (a - n), far + 2 * n + 1 - a), far + 1 - a)
    return ew.select(upper, -above, _series(a, ew.keep(x <= a + 1, x)))


def _gamma_tail(a: Array, x: Array, *, upper: bool) -> Array:
    inside = (x > 0) & (x < math.inf)
    safe = ew.select(inside & (a > 0), x, ew.like(x, 1))
    tail = ew.exp(a * ew.log(safe) - safe - _gammaln(a)) * _tail_over_density(a, safe)
    tail = ew.keep(inside & (a > 0) & (a < math.inf), tail)
    from_above = _is_upper(a, x) | (x == math.inf) | (a == 0)
    result = ew.cast(~from_above, x.dtype) - tail if upper else ew.cast(from_above, x.dtype) + tail
    valid = (a >= 0) & (x >= 0) & ((a != x) | inside)
    return ew.select(valid, result, ew.like(x, math.nan))


def _slope(function: Callable[..., Array], position: int, *args: Array) -> Array:
    def along(x: Array) -> Array:
        return function(*args[:position], x, *args[position + 1 :])

    return jvp(along, [args[position]], [jnp.ones_like(args[position])])[1]  # type: ignore[no-any-return]


def weighted_log(weight: Array, logarithm: Array) -> Array:
    """The product, which is 0 for a weight of 0 even if the logarithm is not finite."""
    return weight * ew.keep((weight != 0) | (abs(logarithm) < math.inf), logarithm)


def _gamma_tail_primitive(name: str, upper: bool) -> ew.Elementwise:
    expand = _in_float64(lambda a, x: _gamma_tail(a, x, upper=upper))
    density = _in_float64(lambda a, x: ew.exp(weighted_log(a - 1, ew.log(x)) - x - _gammaln(a)))
    return ew.Elementwise(
        name,
        from_scipy(name),
        None,
        lambda g, out, a, x: g * _slope(expand, 0, a, x),
        lambda g, out, a, x: (-g if upper else g) * density(a, x),
        kinds="f",
        expand=expand,
    )


gammainc_p = _gamma_tail_primitive("gammainc", upper=False)
gammaincc_p = _gamma_tail_primitive("gammaincc", upper=True)


@_in_float64
def log_quantile_slope(a: Array, log_x: Array) -> Array:
    """How fast `log(x)` must move with `a` for `gammainc(a, x)` to stay as it is."""
    x = ew.exp(log_x)
    ratio, slope = jvp(lambda a: _tail_over_density(a, x), [a], [jnp.ones_like(a)])
    return ratio * (polygamma_p.bind(a, order=0) - log_x) - slope  # type: ignore[no-any-return]


def log_beta(a: Array, b: Array) -> Array:
    return _in_float64(lambda a, b: _gammaln(a) + _gammaln(b) - _gammaln(a + b))(a, b)


@_in_float64
def _beta_tail(a: Array, b: Array, x: Array) -> Array:
    valid, inside = (a > 0) & (b > 0) & (x >= 0) & (x <= 1), (x > 0) & (x < 1)
    mirrored = x > (a + 1) / (a + b + 2)  # the fraction converges quickly below the mean
    a, b = ew.select(mirrored, b, a), ew.select(mirrored, a, b)
    x = ew.select(inside & valid, ew.select(mirrored, 1 - x, x), ew.like(x, 1e-9))

    def terms(n: Array) -> tuple[Array, Array]:
        m = n // 2
        top = ew.select(n == 2 * m, m * (b - m), -(a + m) * (a + b + m))
        return top * x / ((a + n - 1) * (a + n)), ew.like(x, 1)

    front = ew.exp(a * ew.log(x) + b * jnp.log1p(-x) - log_beta(a, b)) / a
    tail = ew.keep(inside, front * _fraction(terms, jnp.ones_like(x)))
    return ew.select(valid, ew.select(mirrored, 1 - tail, tail), ew.like(x, math.nan))


@_in_float64
def _beta_density(a: Array, b: Array, x: Array) -> Array:
    logs = weighted_log(a - 1, ew.log(x)) + weighted_log(b - 1, jnp.log1p(-x))
    return ew.exp(logs - log_beta(a, b))


betainc_p = ew.Elementwise(
    "betainc",
    from_scipy("betainc"),
    None,
    lambda g, out, *args: g * _slope(_beta_tail, 0, *args),
    lambda g, out, *args: g * _slope(_beta_tail, 1, *args),
    lambda g, out, *args: g * _beta_density(*args),
    kinds="f",
    expand=_beta_tail,
)
