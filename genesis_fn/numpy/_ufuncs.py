"""Elementwise arithmetic, comparisons and logic."""

import builtins
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from genesis_fn.primitives import complex as cx
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    DType,
    Primitive,
    Weak,
    dtypes,
    error,
    operand,
    state,
    unwrap,
)
from genesis_fn.primitives.core.dtypes import BOOL, INEXACT, INT32, INT64, KIND
from genesis_fn.primitives.promotion import align, apply, promote, ready_operands
from genesis_fn.typing import ArrayLike

from ._arguments import common, elementwise, in_dtype, overridable, weaken

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "clip", "conj", "conjugate", "cos", "cosh", "divide", "divmod", "equal", "exp",
    "exp2", "expm1", "float_power", "floor_divide", "greater", "greater_equal", "hypot", "imag",
    "invert", "left_shift", "less", "less_equal", "log", "log1p", "logical_and", "logical_not",
    "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply", "negative", "not_equal",
    "positive", "pow", "power", "real", "reciprocal", "remainder", "right_shift", "sign", "sin",
    "sinh", "sqrt", "square", "subtract", "tan", "tanh", "true_divide", "where",
]  # fmt: skip

_Unary = Callable[[ArrayLike], Array]
_Binary = Callable[[ArrayLike, ArrayLike], Array]
_MOST_FACTORS = 64  # beyond this, a float power rounds better than repeated multiplication


def _ufunc(name: str, primitive: Primitive, inexact: bool = False) -> Callable[..., Array]:
    def function(*args: ArrayLike) -> Array:
        if ready := ready_operands(args, inexact):  # `apply` begins so too; this saves a call
            return state.trace.process(primitive, ready, {})  # type: ignore[no-any-return]
        return apply(primitive, *args, inexact=inexact)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"NumPy's `{name}`, element by element."
    return function


add: _Binary = _ufunc("add", ew.add_p)
subtract: _Binary = _ufunc("subtract", ew.sub_p)
multiply: _Binary = _ufunc("multiply", ew.mul_p)
divide: _Binary = _ufunc("divide", ew.div_p, True)
floor_divide: _Binary = _ufunc("floor_divide", ew.floor_divide_p)
remainder: _Binary = _ufunc("remainder", ew.remainder_p)
negative: _Unary = _ufunc("negative", ew.neg_p)
maximum: _Binary = _ufunc("maximum", ew.maximum_p)
minimum: _Binary = _ufunc("minimum", ew.minimum_p)
bitwise_and: _Binary = _ufunc("bitwise_and", ew.and_p)
bitwise_or: _Binary = _ufunc("bitwise_or", ew.or_p)
bitwise_xor: _Binary = _ufunc("bitwise_xor", ew.xor_p)
invert: _Unary = _ufunc("invert", ew.not_p)
left_shift: _Binary = _ufunc("left_shift", ew.shift_left_p)
right_shift: _Binary = _ufunc("right_shift", ew.shift_right_p)
exp: _Unary = _ufunc("exp", ew.exp_p, True)
exp2: _Unary = _ufunc("exp2", ew.exp2_p, True)
expm1: _Unary = _ufunc("expm1", ew.expm1_p, True)
log: _Unary = _ufunc("log", ew.log_p, True)
log1p: _Unary = _ufunc("log1p", ew.log1p_p, True)
sqrt: _Unary = _ufunc("sqrt", ew.sqrt_p, True)
sin: _Unary = _ufunc("sin", ew.sin_p, True)
cos: _Unary = _ufunc("cos", ew.cos_p, True)
tan: _Unary = _ufunc("tan", ew.tan_p, True)
sinh: _Unary = _ufunc("sinh", ew.sinh_p, True)
cosh: _Unary = _ufunc("cosh", ew.cosh_p, True)
tanh: _Unary = _ufunc("tanh", ew.tanh_p, True)
arcsin: _Unary = _ufunc("arcsin", ew.asin_p, True)
arccos: _Unary = _ufunc("arccos", ew.acos_p, True)
arctan: _Unary = _ufunc("arctan", ew.atan_p, True)
arcsinh: _Unary = _ufunc("arcsinh", ew.asinh_p, True)
arccosh: _Unary = _ufunc("arccosh", ew.acosh_p, True)
arctanh: _Unary = _ufunc("arctanh", ew.atanh_p, True)
arctan2: _Binary = _ufunc("arctan2", ew.atan2_p, True)
hypot: _Binary = _ufunc("hypot", cx.hypot_p, True)
float_power: _Binary = _ufunc("float_power", ew.pow_p, True)


@elementwise()
def positive(x: Array) -> Array:
    """`x` itself."""
    return x


@elementwise()
def absolute(x: Array) -> Array:
    """The magnitude, which is real for a complex `x`."""
    if cx.is_complex(x):
        return cx.hypot_p.bind(cx.real(x), cx.imag(x))
    return x if KIND[x.dtype] in "bu" else ew.abs_p.bind(x)


@elementwise()
def sign(x: Array) -> Array:
    """-1, 0 or 1; for a complex `x`, `x / abs(x)` or 0."""
    if not cx.is_complex(x):
        return ew.sign_p.bind(x)
    size = absolute(x)
    size = where(size == 0, 1, size)
    return cx.complex_p.bind(cx.real(x) / size, cx.imag(x) / size)


@elementwise()
def real(x: Array) -> Array:
    """The real part."""
    return cx.real(x)


@elementwise()
def imag(x: Array) -> Array:
    """The imaginary part."""
    return cx.imag(x)


@elementwise()
def conjugate(x: Array) -> Array:
    """The complex conjugate."""
    return cx.conj(x)


def square(x: ArrayLike, /) -> Array:
    """`x * x`."""
    return power(x, 2)


def reciprocal(x: ArrayLike, /) -> Array:
    """`1 / x`."""
    return divide(1, x)


def _repeated_product(x: Array, count: int) -> Array:
    if count <= 1:
        return x if count else sh.full(x.type, 1)
    half = _repeated_product(x, count // 2)
    return ew.mul(ew.mul(half, half), x) if count % 2 else ew.mul(half, half)


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`. A small Python integer exponent becomes multiplications."""
    (x, y), weak = promote("power", (x1, x2 if not isinstance(x2, int | np.integer) else 1))
    if isinstance(x2, int | np.integer):
        count = operator.index(x2)
        if x.dtype not in INEXACT and count < 0:
            raise error(TypeError, "power", "a floating base for a negative exponent", x.type, x)
        if x.dtype not in INEXACT or builtins.abs(count) <= _MOST_FACTORS:
            x = ew.div(ew.like(x, 1), x) if count < 0 else x
            return weaken(_repeated_product(x, builtins.abs(count)), weak)
        y = ew.like(x, count)
    elif isinstance(x2, float) and x2 == 2:
        return weaken(ew.mul(x, x), weak)
    if x.dtype == BOOL:
        x, y = ew.cast(x, INT32), ew.cast(y, INT32)
    primitive = ew.pow_p if x.dtype in INEXACT else ew.integer_pow_p
    return weaken(primitive.bind(*align("power", (x, y))), weak)


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`(x1 // x2, x1 % x2)`."""
    return floor_divide(x1, x2), remainder(x1, x2)


def _compare(primitive: Primitive, x1: Any, x2: Any) -> Array:
    """Unlike arithmetic, a comparison takes an integer that the array's dtype cannot hold."""
    for number, array in ((x1, x2), (x2, x1)):
        strong = isinstance(array, Array | np.ndarray) and type(array) is not Weak
        if not strong or array.dtype.kind not in "iu":
            continue
        if isinstance(number, int | np.integer) and int(number) not in _values(array.dtype):
            forward: Any = primitive.forward
            side = 1 if number > 0 else -1
            answer = forward(side, 0) if number is x1 else forward(0, side)
            return sh.full(ArrayType(array.shape, BOOL), answer)
        # Beside int32 a traced number stays narrow: masks made of it must be cheap.
        traced = type(number) is Weak and number.dtype.kind in "iu" and array.dtype != INT32
        if traced and array.itemsize < 8:
            return apply(primitive, in_dtype(x1, INT64, "compare"), in_dtype(x2, INT64, "compare"))
    return apply(primitive, x1, x2)


@functools.cache
def _values(dtype: DType) -> range:
    return range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x == y`."""
    return _compare(ew.equal_p, x, y)


def not_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x != y`."""
    return _compare(ew.not_equal_p, x, y)


def less(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x < y`."""
    return _compare(ew.less_p, x, y)


def less_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x <= y`."""
    return _compare(ew.less_equal_p, x, y)


def greater(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x > y`."""
    return less(y, x)


def greater_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x >= y`."""
    return less_equal(y, x)


def _truth(x: ArrayLike, op: str) -> Array:
    return ew.cast(unwrap(x, op)[0], BOOL)


def logical_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether both are nonzero."""
    return _truth(x, "logical_and") & _truth(y, "logical_and")


def logical_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether either is nonzero."""
    return _truth(x, "logical_or") | _truth(y, "logical_or")


def logical_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Whether exactly one is nonzero."""
    return _truth(x, "logical_xor") ^ _truth(y, "logical_xor")


def logical_not(x: ArrayLike, /) -> Array:
    """Whether `x` is zero."""
    return ~_truth(x, "logical_not")


@overridable
def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """`x` where `condition` holds, else `y`; the other side gets a gradient of exactly 0.

    With `condition` alone, this is `nonzero`.
    """
    if x is None and y is None:
        return operand(condition, "where").nonzero(size=size, fill_value=fill_value)
    if size is not None or fill_value is not None:
        raise error(ValueError, "where", "size and fill_value only without x and y", "both")
    mask = _truth(condition, "where")
    values, weak = (common if mask.shape else promote)("where", (x, y))
    return weaken(ew.select(*align("where", (mask, *values))), weak)


def clip(arr: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """`arr` limited to the range from `min` to `max`; None is no limit."""
    x = positive(arr)
    if KIND[x.dtype] in "iu":  # as in NumPy, a limit beyond the dtype's range is no limit
        lowest, highest = (dtypes.extreme(unwrap(x)[0].dtype, end) for end in (False, True))
        min = None if isinstance(min, int) and min < lowest else min
        max = None if isinstance(max, int) and max > highest else max
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


abs, conj, mod, pow, true_divide = absolute, conjugate, remainder, power, divide
asin, acos, atan, atan2 = arcsin, arccos, arctan, arctan2
asinh, acosh, atanh = arcsinh, arccosh, arctanh
bitwise_not = bitwise_invert = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
