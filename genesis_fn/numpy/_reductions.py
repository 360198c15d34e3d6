"""Sums, extrema and moments over axes."""

import builtins
import math
from typing import Any

from genesis_fn.primitives import complex as cx
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import reduce as rd
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import (
    Array,
    DType,
    HostArray,
    Primitive,
    Shape,
    dtypes,
    error,
    operand,
)
from genesis_fn.primitives.core.dtypes import BOOL, INT32, as_dtype
from genesis_fn.typing import ArrayLike, DTypeLike

from ._arguments import Axes, along, as_axes, in_dtype, refuse_out, stretched, summed_dtype

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min", "prod",
    "ptp", "std", "sum", "var",
]  # fmt: skip

_Optional = ArrayLike | None


def _kept(result: Array, shape: Shape, axes: Shape, keepdims: bool) -> Array:
    return (
        sh.reshape(result, [1 if a in axes else n for a, n in enumerate(shape)])
        if keepdims
        else result
    )


def _mask(op: str, where: ArrayLike, shape: Shape) -> Array:
    mask = operand(where, op)
    if mask.dtype != BOOL:
        raise error(TypeError, op, "a bool array for `where`", mask.type, mask)
    return stretched(op, mask, shape)


def _reduce(
    op: str,
    reduction: rd.Reduction,
    x: Array,
    axis: Axes,
    out: None,
    keepdims: bool,
    initial: _Optional,
    where: _Optional,
) -> Array:
    refuse_out(op, out)
    axes = as_axes(op, axis, len(x.type.shape), x)
    unbounded = initial is None and op in ("max", "min")
    if unbounded and (where is not None or builtins.any(x.shape[n] == 0 for n in axes)):
        raise error(ValueError, op, "`initial` for an empty or masked axis", x.type, x)
    if where is not None:
        x = ew.select(_mask(op, where, x.shape), x, ew.like(x, reduction.identity(x.dtype)))
    result = reduction.over(x, axes)
    if initial is not None:
        result = reduction.combine.bind(result, stretched(op, in_dtype(initial, x.dtype, op), ()))
    return _kept(result, x.shape, axes, keepdims) if keepdims else result


def _addends(op: str, a: ArrayLike, dtype: DTypeLike | None, promote_integers: bool) -> Array:
    x = operand(a, op)
    if dtype is not None:
        return in_dtype(a, as_dtype(dtype), op)
    return ew.cast(x, summed_dtype(x.dtype)) if promote_integers or x.dtype == BOOL else x


def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: _Optional = None,
    where: _Optional = None,
    promote_integers: bool = True,
) -> Array:
    """The sum over `axis`. Bools and narrow integers add in 32 bits."""
    plain = dtype is None and out is None and initial is None and where is None and not keepdims
    if plain and type(a) is HostArray and a.type.dtype in dtypes.INEXACT:  # saves eager time
        return rd.reduce_sum(a, as_axes("sum", axis, len(a.type.shape), a))
    x = _addends("sum", a, dtype, promote_integers)
    return _reduce("sum", rd.reduce_sum_p, x, axis, out, keepdims, initial, where)


def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: _Optional = None,
    where: _Optional = None,
    promote_integers: bool = True,
) -> Array:
    """The product over `axis`."""
    x = _addends("prod", a, dtype, promote_integers)
    return _reduce("prod", rd.reduce_prod_p, x, axis, out, keepdims, initial, where)


def max(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: _Optional = None,
    where: _Optional = None,
) -> Array:
    """The largest element over `axis`, or NaN if there is one."""
    return _reduce("max", rd.reduce_max_p, operand(a, "max"), axis, out, keepdims, initial, where)


def min(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: _Optional = None,
    where: _Optional = None,
) -> Array:
    """The smallest element over `axis`, or NaN if there is one."""
    return _reduce("min", rd.reduce_min_p, operand(a, "min"), axis, out, keepdims, initial, where)


def any(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: _Optional = None,
) -> Array:
    """Whether any element over `axis` is nonzero."""
    x = in_dtype(a, BOOL, "any")
    return _reduce("any", rd.reduce_max_p, x, axis, out, keepdims, None, where)


def all(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: _Optional = None,
) -> Array:
    """Whether every element over `axis` is nonzero."""
    x = in_dtype(a, BOOL, "all")
    return _reduce("all", rd.reduce_min_p, x, axis, out, keepdims, None, where)


def count_nonzero(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements over `axis` are nonzero."""
    return sum(in_dtype(a, BOOL, "count_nonzero"), axis, keepdims=keepdims)


def ptp(a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array:
    """The largest element over `axis` less the smallest."""
    return max(a, axis, out, keepdims) - min(a, axis, out, keepdims)


def _samples(op: str, a: ArrayLike, dtype: DTypeLike | None) -> tuple[Array, DType]:
    """`a` in the dtype that its moments are computed in, and the dtype that they are given in."""
    x = operand(a, op)
    target = dtypes.inexact(x.dtype) if dtype is None else as_dtype(dtype)
    wide = dtypes.accumulator(dtypes.inexact(target))
    return ew.cast(x, dtypes.with_imaginary_part(wide) if cx.is_complex(x) else wide), target


def _count(op: str, x: Array, axis: Axes, keepdims: bool, where: _Optional) -> Any:
    if where is None:
        return math.prod(x.shape[n] for n in as_axes(op, axis, x.ndim, x))
    return sum(_mask(op, where, x.shape), axis, keepdims=keepdims)


def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: _Optional = None,
) -> Array:
    """The mean over `axis`. 16-bit floats are averaged in float32."""
    x, target = _samples("mean", a, dtype)
    total = _reduce("mean", rd.reduce_sum_p, x, axis, out, keepdims, None, where)
    return ew.cast(total / _count("mean", x, axis, keepdims, where), target)


def _variance(
    op: str,
    a: ArrayLike,
    axis: Axes,
    dtype: DTypeLike | None,
    out: None,
    ddof: Any,
    keepdims: bool,
    where: _Optional,
    centre: _Optional,
    correction: Any,
) -> tuple[Array, DType]:
    if correction is not None and not (isinstance(ddof, int) and ddof == 0):
        raise error(ValueError, op, "ddof or correction", "both")
    x, target = _samples(op, a, dtype)
    gap = x - (mean(x, axis, keepdims=True, where=where) if centre is None else centre)
    squares = cx.real(gap * cx.conj(gap))
    total = _reduce(op, rd.reduce_sum_p, squares, axis, out, keepdims, None, where)
    freedom = _count(op, x, axis, keepdims, where) - (ddof if correction is None else correction)
    if isinstance(freedom, Array):
        freedom = in_dtype(freedom, total.dtype, op)
        freedom = ew.select(freedom > 0, freedom, ew.like(freedom, math.nan))
    elif freedom <= 0:
        freedom = math.nan
    return total / freedom, dtypes.real_part(target)


def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: int = 0,
    keepdims: bool = False,
    *,
    where: _Optional = None,
    mean: _Optional = None,
    correction: float | None = None,
) -> Array:
    """The variance over `axis`, divided by the count less `ddof` (or `correction`)."""
    return ew.cast(*_variance("var", a, axis, dtype, out, ddof, keepdims, where, mean, correction))


def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: int = 0,
    keepdims: bool = False,
    *,
    where: _Optional = None,
    mean: _Optional = None,
    correction: float | None = None,
) -> Array:
    """The square root of `var`."""
    wide, target = _variance("std", a, axis, dtype, out, ddof, keepdims, where, mean, correction)
    return ew.cast(ew.sqrt_p.bind(wide), target)


def _position(primitive: Primitive, a: ArrayLike, axis: int | None, out: None, keep: Any) -> Array:
    refuse_out(primitive.name, out)
    whole = operand(a, primitive.name)
    x, position = along(primitive.name, whole, axis)
    dtype = dtypes.INT64 if isinstance(n := x.shape[position], int) and n >= 2**31 else INT32
    result = primitive.bind(x, axis=position, dtype=dtype)
    return _kept(result, whole.shape, as_axes(primitive.name, axis, whole.ndim), keep)


def argmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The position of the first maximum, or of the first NaN."""
    return _position(rd.argmax_p, a, axis, out, keepdims)


def argmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The position of the first minimum, or of the first NaN."""
    return _position(rd.argmin_p, a, axis, out, keepdims)


amax, amin = max, min
