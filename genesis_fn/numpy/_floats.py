"""Rounding, classifying and taking apart floats, and functions composed from the ufuncs."""

import math

import numpy as np

from genesis_fn.primitives import complex as cx
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import Array, ArrayType, DType, ShapeError, dtypes, error, operand
from genesis_fn.primitives.core.dtypes import BOOL, INEXACT, INT32
from genesis_fn.primitives.promotion import promote
from genesis_fn.typing import ArrayLike

from ._arguments import as_size, elementwise, inexact_operand, rearranges, refuse_out
from ._creation import asarray
from ._types import finfo
from ._ufuncs import absolute, arctan2, equal, maximum, sign, where

__all__ = [
    "allclose", "angle", "around", "array_equal", "array_equiv", "cbrt", "ceil", "copysign",
    "deg2rad", "degrees", "fabs", "fix", "floor", "fmax", "fmin", "fmod", "frexp", "gcd",
    "heaviside", "isclose", "iscomplex", "isfinite", "isinf", "isnan", "isneginf", "isposinf",
    "isreal", "lcm", "ldexp", "log2", "log10", "logaddexp", "logaddexp2", "modf", "nan_to_num",
    "nextafter", "rad2deg", "radians", "rint", "round", "signbit", "sinc", "spacing", "trunc",
]  # fmt: skip


def _never(x: Array) -> Array:
    return sh.zeros(ArrayType(x.shape, BOOL))


@elementwise()
def isnan(x: Array) -> Array:
    """Whether `x`, or either part of it, is NaN."""
    return x != x


@elementwise(narrow=True)
def isinf(x: Array) -> Array:
    """Whether `x`, or either part of it, is infinite."""
    if cx.is_complex(x):
        return isinf(cx.real(x)) | isinf(cx.imag(x))
    return abs(x) == math.inf if x.dtype in INEXACT else _never(x)


@elementwise(narrow=True)
def isfinite(x: Array) -> Array:
    """Whether `x` is neither infinite nor NaN."""
    if cx.is_complex(x):
        return isfinite(cx.real(x)) & isfinite(cx.imag(x))
    return abs(x) < math.inf if x.dtype in INEXACT else ~_never(x)


@elementwise(narrow=True)
def isposinf(x: Array) -> Array:
    """Whether `x` is positive infinity."""
    return isinf(x) & (x > 0)


@elementwise(narrow=True)
def isneginf(x: Array) -> Array:
    """Whether `x` is negative infinity."""
    return isinf(x) & (x < 0)


@elementwise()
def isreal(x: Array) -> Array:
    """Whether the imaginary part is 0."""
    return cx.imag(x) == 0


@elementwise()
def iscomplex(x: Array) -> Array:
    """Whether the imaginary part is not 0."""
    return cx.imag(x) != 0


def _bits(x: Array) -> Array:
    return ew.bitcast(x, np.dtype(f"i{x.itemsize}"))


@elementwise()
def signbit(x: Array) -> Array:
    """Whether the sign bit is set, as it is in -0.0."""
    return (_bits(x) if x.dtype in INEXACT else x) < 0


@elementwise(inexact=True)
def copysign(x1: Array, x2: Array) -> Array:
    """The magnitude of `x1` with the sign of `x2`."""
    return ew.select(signbit(x1) == signbit(x2), x1, -x1)


@elementwise(inexact=True)
def fabs(x: Array) -> Array:
    """The magnitude of a real number, as a float."""
    return ew.abs_p.bind(x)


@elementwise()
def floor(x: Array) -> Array:
    """The nearest whole number that is not above `x`."""
    return ew.floor_p.bind(x) if x.dtype in INEXACT else x


@elementwise()
def ceil(x: Array) -> Array:
    """The nearest whole number that is not below `x`."""
    return ew.ceil_p.bind(x) if x.dtype in INEXACT else x


@elementwise()
def trunc(x: Array) -> Array:
    """`x` rounded towards 0."""
    return ew.select(x < 0, ceil(x), floor(x)) if x.dtype in INEXACT else x


@elementwise(inexact=True)
def rint(x: Array) -> Array:
    """The nearest whole number, or the even one of two."""
    if cx.is_complex(x):
        return cx.complex_p.bind(rint(cx.real(x)), rint(cx.imag(x)))
    return ew.round_p.bind(x)


@rearranges
def round(a: Array, decimals: int = 0, out: None = None) -> Array:
    """`a` rounded to `decimals` places, with ties to even."""
    refuse_out("round", out)
    decimals = as_size("round", decimals)
    scale: int = 10 ** abs(decimals)
    if a.dtype in INEXACT:
        x, factor = ew.cast(a, dtypes.accumulator(a.dtype)), float(scale)
        if decimals == 0:
            return rint(a)
        return ew.cast(
            rint(x * factor) / factor if decimals > 0 else rint(x / factor) * factor, a.dtype
        )
    if decimals >= 0:
        return a
    whole, rest = a // scale, a % scale
    return (whole + (rest + whole % 2 > scale // 2)) * scale


@elementwise()
def fmod(x1: Array, x2: Array) -> Array:
    """The remainder with the sign of `x1`, as in C."""
    if x1.dtype in INEXACT:
        return copysign(abs(x1) % abs(x2), x1)
    rest = x1 % x2
    return ew.select((rest != 0) & ((x1 < 0) != (x2 < 0)), rest - x2, rest)


def modf(x: ArrayLike, /) -> tuple[Array, Array]:
    """The fractional and the whole part, each with the sign of `x`."""
    x = inexact_operand(x, "modf")
    return copysign(where(isinf(x), 0, x - trunc(x)), x), trunc(x)


@elementwise(inexact=True, narrow=True)
def nextafter(x: Array, y: Array) -> Array:
    """The float next to `x` in the direction of `y`."""
    bits = _bits(ew.select(x == 0, copysign(ew.like(x, 0), y), x))
    outwards = (x == 0) | ((x < y) == (x > 0))
    moved = ew.bitcast(ew.select(outwards, bits + 1, bits - 1), x.dtype)
    return ew.select(isnan(x) | isnan(y), x + y, ew.select(x == y, y, moved))


@elementwise(inexact=True, narrow=True)
def spacing(x: Array) -> Array:
    """The distance from `x` to the next float away from 0."""
    return nextafter(x, copysign(ew.like(x, math.inf), x)) - x


def _power_of_two(exponent: Array, dtype: DType) -> Array:
    """Exact, for an exponent in the normal range."""
    info = finfo(dtype)
    biased = ew.cast(exponent + (info.maxexp - 1), np.dtype(f"i{dtype.itemsize}"))
    return ew.bitcast(biased << int(info.nmant), dtype)


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2**x2`, also where the power alone would overflow."""
    x, left = inexact_operand(x1, "ldexp"), operand(x2, "ldexp")
    if left.dtype in INEXACT:
        raise error(TypeError, "ldexp", "an integer exponent", left.type, left)
    result = ew.cast(x, wide := dtypes.accumulator(x.dtype))
    left, most = ew.cast(left, dtypes.promote_types(left.dtype, INT32)), np.finfo(wide).maxexp - 2
    for _ in range(3):  # enough to cross from the smallest float to the largest
        step = left.clip(-most, most)
        result, left = result * _power_of_two(step, wide), left - step
    return ew.cast(result, x.dtype)


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """`m` and `e` such that `x == m * 2**e` and `0.5 <= abs(m) < 1`."""
    x = inexact_operand(x, "frexp")
    info = finfo(x.dtype)
    lift = where(abs(x) < float(info.tiny), int(info.nmant), 0)  # makes a subnormal normal
    biased = ew.cast(_bits(abs(ldexp(x, lift))) >> int(info.nmant), INT32)
    exponent = ew.keep(isfinite(x) & (x != 0), biased - (info.maxexp - 2) - lift)
    return ldexp(x, -exponent), exponent


@elementwise(inexact=True)
def log2(x: Array) -> Array:
    """The logarithm to base 2."""
    return _logarithm(x, 2)


@elementwise(inexact=True)
def log10(x: Array) -> Array:
    """The logarithm to base 10."""
    return _logarithm(x, 10)


def _logarithm(x: Array, base: int) -> Array:
    wide = ew.cast(x, dtypes.accumulator(x.dtype))
    result = ew.log(wide) / math.log(base)
    if not cx.is_complex(x):  # exact at whole powers, so that `floor` and `ceil` count digits
        whole = ew.round_p.bind(result)
        if base == 2:
            power = ew.exp2_p.bind(whole)
        else:  # a GPU's float32 `pow` can be a bit off
            exponent = ew.cast(whole, dtypes.FLOAT64)
            power = ew.cast(ew.pow_p.bind(ew.like(exponent, base), exponent), wide.dtype)
        exact = isfinite(whole) & (power == wide)
        result = result + ew.stop_gradient_p.bind(ew.keep(exact, whole - result))
    return ew.cast(result, x.dtype)


@elementwise(inexact=True)
def logaddexp(x1: Array, x2: Array) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return ew.logaddexp_p.bind(x1, x2)


@elementwise(inexact=True)
def logaddexp2(x1: Array, x2: Array) -> Array:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    return ew.logaddexp_p.bind(x1 * math.log(2), x2 * math.log(2)) / math.log(2)


@elementwise(inexact=True)
def cbrt(x: Array) -> Array:
    """The real cube root."""
    root = copysign(abs(x) ** (1 / 3), x)
    # One Newton step mends the rounding of 1/3.
    return ew.select(isfinite(x) & (x != 0), root + (x / (root * root) - root) / 3, root)


@elementwise(inexact=True)
def sinc(x: Array) -> Array:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0."""
    t = x * math.pi
    series = 1 - t**2 / 6 * (1 - t**2 / 20 * (1 - t**2 / 42 * (1 - t**2 / 72)))
    return ew.select(abs(t) < 0.1, series, ew.sin_p.bind(t) / t)


@elementwise(inexact=True)
def deg2rad(x: Array) -> Array:
    """Degrees in radians."""
    return x * (math.pi / 180)


@elementwise(inexact=True)
def rad2deg(x: Array) -> Array:
    """Radians in degrees."""
    return x * (180 / math.pi)


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The argument of a complex number, from -pi to pi."""
    z = inexact_operand(z, "angle")
    result = arctan2(cx.imag(z), cx.real(z))
    return rad2deg(result) if deg else result


@elementwise(inexact=True)
def heaviside(x1: Array, x2: Array) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is 0."""
    return ew.select(x1 == 0, x2, maximum(sign(x1), 0))


@elementwise()
def fmax(x1: Array, x2: Array) -> Array:
    """The larger, or the one that is not NaN."""
    return ew.select((x1 > x2) | isnan(x2), x1, x2)


@elementwise()
def fmin(x1: Array, x2: Array) -> Array:
    """The smaller, or the one that is not NaN."""
    return ew.select((x1 < x2) | isnan(x2), x1, x2)


@elementwise()
def gcd(x1: Array, x2: Array) -> Array:
    """The greatest common divisor."""
    return ew.gcd_p.bind(x1, x2)


@elementwise()
def lcm(x1: Array, x2: Array) -> Array:
    """The least common multiple."""
    return abs(x1 // maximum(gcd(x1, x2), 1) * x2)


@rearranges
def nan_to_num(
    x: Array,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """`x` with NaN replaced by `nan`, and infinities by the given or the largest floats."""
    if cx.is_complex(x):
        parts = (nan_to_num(part, copy, nan, posinf, neginf) for part in (cx.real(x), cx.imag(x)))
        return cx.complex_p.bind(*parts)
    if x.dtype not in INEXACT:
        return x
    largest, result = float(finfo(x.dtype).max), x
    highest, lowest = largest if posinf is None else posinf, -largest if neginf is None else neginf
    for found, value in ((isnan(x), nan), (x == math.inf, highest), (x == -math.inf, lowest)):
        result = where(found, asarray(value, x.dtype), result)
    return result


def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, or both are the same infinity."""
    (x, y), _ = promote("isclose", (a, b), inexact=True)
    x, y = (ew.cast(value, dtypes.accumulator(value.dtype)) for value in (x, y))
    close = ((absolute(x - y) <= absolute(y) * rtol + atol) & isfinite(y)) | (x == y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    """Whether `isclose` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether the shapes and all the elements are equal."""
    x, y = asarray(a1), asarray(a2)
    if x.shape != y.shape:
        return asarray(False)
    return ((x == y) | (isnan(x) & isnan(y)) if equal_nan else x == y).all()


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether the shapes broadcast together and all the elements are equal."""
    try:
        return equal(asarray(a1), asarray(a2)).all()
    except ShapeError:
        return asarray(False)


around, fix, radians, degrees = round, trunc, deg2rad, rad2deg
