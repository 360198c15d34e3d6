"""Complex functions in terms of real and imaginary parts.

They avoid needless overflow and cancellation, and follow the sign of zero along branch cuts. The
inverse trigonometric ones and `tanh` are Kahan's.
"""

import math
from collections.abc import Callable

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.complex import scaled_hypot
from genesis_fn.primitives.core import Array, Primitive
from genesis_fn.primitives.elementwise import exp, like, log, select

Pair = tuple[Array, Array]

sin, cos, sinh, cosh = ew.sin_p.bind, ew.cos_p.bind, ew.sinh_p.bind, ew.cosh_p.bind
sqrt, asinh, atan2 = ew.sqrt_p.bind, ew.asinh_p.bind, ew.atan2_p.bind


def _with_sign_of(size: Array, x: Array) -> Array:
    return select((x < 0) | (1 / x < 0), -size, size)


def _scaled(factor: Array, x: Array) -> Array:
    """`factor * x`, where an `x` of 0 stays 0 even if the factor has overflowed."""
    return select(x == 0, x * ew.sign_p.bind(factor), factor * x)


def multiply(z: Pair, w: Pair) -> Pair:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def _divide(z: Pair, w: Pair) -> Pair:
    """Smith's method: dividing through by the larger part keeps the squares out."""
    (a, b), (c, d) = z, w
    wide = abs(c) >= abs(d)
    large, small = select(wide, c, d), select(wide, d, c)
    ratio = ew.keep(large != 0, small / large)
    scale = large + small * ratio
    first, second = select(wide, a, b), select(wide, b, a)
    cross = (second - first * ratio) / scale
    return (first + second * ratio) / scale, select(wide, cross, -cross)


def _exp(z: Pair) -> Pair:
    x, y = z
    return exp(x) * cos(y), _scaled(exp(x), sin(y))


def _expm1(z: Pair) -> Pair:
    x, y = z
    return ew.expm1_p.bind(x) * cos(y) - 2 * sin(y / 2) ** 2, _exp(z)[1]


def _log(z: Pair) -> Pair:
    x, y = z
    return log(scaled_hypot(x, y)), atan2(y, x)


def _log1p(z: Pair) -> Pair:
    x, y = z
    size, angle = _log((1 + x, y))
    small = (abs(x) < 0.5) & (abs(y) < 0.5)
    return select(small, ew.log1p_p.bind(x * (2 + x) + y * y) / 2, size), angle


def _sqrt(z: Pair) -> Pair:
    x, y = z
    large = sqrt(abs(x) / 2 + scaled_hypot(x, y) / 2)
    small = select(abs(y) == math.inf, large, ew.keep(large != 0, abs(y) / (2 * large)))
    return select(x >= 0, large, small), _with_sign_of(select(x >= 0, small, large), y)


def _power(z: Pair, w: Pair) -> Pair:
    x, y = _exp(multiply(w, _log(z)))
    is_one = (w[0] == 0) & (w[1] == 0)
    is_zero = (z[0] == 0) & (z[1] == 0) & (w[0] > 0)
    return select(is_one, like(x, 1), ew.keep(~is_zero, x)), ew.keep(~(is_one | is_zero), y)


def _sinh(z: Pair) -> Pair:
    x, y = z
    return sinh(x) * cos(y), _scaled(cosh(x), sin(y))


def _cosh(z: Pair) -> Pair:
    x, y = z
    return cosh(x) * cos(y), _scaled(sinh(x), sin(y))


def _tanh(z: Pair) -> Pair:
    x, y = z
    tangent, s = ew.tan_p.bind(y), sinh(x)
    secant2 = 1 + tangent * tangent
    scale, saturated = 1 + secant2 * s * s, abs(x) > 20
    return (
        select(saturated, ew.sign_p.bind(x), secant2 * cosh(x) * s / scale),
        select(saturated, 4 * tangent / secant2 * exp(-2 * abs(x)), tangent / scale),
    )


def _asin(z: Pair) -> Pair:
    x, y = z
    (a, b), (c, d) = _sqrt((1 - x, -y)), _sqrt((1 + x, y))
    return atan2(x, a * c - b * d), asinh(a * d - b * c)


def _acos(z: Pair) -> Pair:
    x, y = z
    (a, b), (c, d) = _sqrt((1 - x, -y)), _sqrt((1 + x, y))
    return 2 * atan2(a, c), asinh(b * c - a * d)


def _acosh(z: Pair) -> Pair:
    x, y = z
    (a, b), (c, d) = _sqrt((x - 1, y)), _sqrt((x + 1, y))
    return asinh(a * c + b * d), 2 * atan2(b, c)


def _atanh(z: Pair) -> Pair:
    x, y = z
    (a, b), (c, d) = _log1p(z), _log1p((-x, -y))
    return (a - c) / 2, (b - d) / 2


def _times_i(z: Pair) -> Pair:
    return -z[1], z[0]


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """`-i * function(i * z)`, which links the circular and the hyperbolic functions."""

    def turned(z: Pair) -> Pair:
        x, y = function(_times_i(z))
        return y, -x

    return turned


FORMULAS: dict[Primitive, Callable[..., Pair | Array]] = {
    ew.mul_p: multiply,
    ew.div_p: _divide,
    ew.pow_p: _power,
    ew.equal_p: lambda z, w: (z[0] == w[0]) & (z[1] == w[1]),
    ew.not_equal_p: lambda z, w: (z[0] != w[0]) | (z[1] != w[1]),
    ew.exp_p: _exp,
    ew.exp2_p: lambda z: _exp((z[0] * math.log(2), z[1] * math.log(2))),
    ew.expm1_p: _expm1,
    ew.log_p: _log,
    ew.log1p_p: _log1p,
    ew.sqrt_p: _sqrt,
    ew.rsqrt_p: lambda z: _divide((like(z[0], 1), like(z[0], 0)), _sqrt(z)),
    ew.sinh_p: _sinh,
    ew.cosh_p: _cosh,
    ew.tanh_p: _tanh,
    ew.sin_p: _turned(_sinh),
    ew.cos_p: lambda z: _cosh(_times_i(z)),
    ew.tan_p: _turned(_tanh),
    ew.asin_p: _asin,
    ew.acos_p: _acos,
    ew.atan_p: _turned(_atanh),
    ew.asinh_p: _turned(_asin),
    ew.acosh_p: _acosh,
    ew.atanh_p: _atanh,
}
