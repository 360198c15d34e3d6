"""Functions of sequences: running totals, differences, convolution and interpolation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from genesis_fn.primitives import complex as cx
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import (
    Array,
    ShapeError,
    canonical_axis,
    dtypes,
    error,
    operand,
)
from genesis_fn.primitives.core.dtypes import BOOL
from genesis_fn.primitives.cumulative import cumulative
from genesis_fn.primitives.windows import Window, windows
from genesis_fn.typing import ArrayLike, DTypeLike

from ._arguments import (
    Axes,
    along,
    as_axes,
    as_shape,
    common,
    expect_among,
    expect_ndim,
    in_dtype,
    inexact_operand,
    refuse_out,
    summed_dtype,
)
from ._creation import asarray
from ._products import matmul
from ._shapes import broadcast_to, concatenate, moveaxis, ravel
from ._sorting import argsort, searchsorted
from ._ufuncs import clip, where

__all__ = [
    "bartlett", "blackman", "convolve", "correlate", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "diff", "ediff1d", "gradient", "hamming", "hanning", "interp", "kaiser",
    "nancumprod", "nancumsum", "trapezoid", "unwrap",
]  # fmt: skip

_Optional = ArrayLike | None


def _running(
    op: str, combine: str, a: ArrayLike, axis: int | None, dtype: DTypeLike | None, out: None
) -> Array:
    refuse_out(op, out)
    x, axis = along(op, operand(a, op), axis)
    target = (
        (dtypes.INT32 if x.dtype == BOOL else x.dtype) if dtype is None else dtypes.as_dtype(dtype)
    )
    if op.startswith("nan"):
        x = ew.select(x == x, x, ew.like(x, int(combine == "mul")))
    return cumulative(ew.cast(x, target), axis, combine)


def _running_function(name: str, combine: str, summary: str) -> Callable[..., Array]:
    def function(
        a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
    ) -> Array:
        return _running(name, combine, a, axis, dtype, out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary} along `axis`, or along the flattened array."
    return function


cumsum = _running_function("cumsum", "add", "Running sums")
cumprod = _running_function("cumprod", "mul", "Running products")
nancumsum = _running_function("nancumsum", "add", "Running sums that skip NaN,")
nancumprod = _running_function("nancumprod", "mul", "Running products that skip NaN,")


def _standard(
    op: str, combine: str, a: ArrayLike, axis: int | None, dtype: Any, initial: bool
) -> Array:
    x = operand(a, op)
    expect_ndim(op, x, 1, 1 if axis is None else None)
    totals = _running(op, combine, x, axis, summed_dtype(x.dtype) if dtype is None else dtype, None)
    first = asarray(int(combine == "mul"), totals.dtype) if initial else None
    return _extended(totals, along(op, x, axis)[1], first, None)


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """Running sums in the dtype of `sum`, after a 0 with `include_initial`."""
    return _standard("cumulative_sum", "add", x, axis, dtype, include_initial)


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """Running products in the dtype of `prod`, after a 1 with `include_initial`."""
    return _standard("cumulative_prod", "mul", x, axis, dtype, include_initial)


def _extended(x: Array, axis: int, before: _Optional, after: _Optional) -> Array:
    """`x` between two more parts along `axis`; a scalar stands for one slice."""
    parts = [asarray(part) for part in (before, x, after) if part is not None]
    one = sh.replaced(x.shape, axis, 1)
    return concatenate([part if part.ndim else broadcast_to(part, one) for part in parts], axis)


def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: _Optional = None, append: _Optional = None
) -> Array:
    """The `n`th differences between neighbours along `axis`."""
    x = operand(a, "diff")
    axis, (n,) = canonical_axis("diff", axis, x.ndim, x), as_shape("diff", n)
    x = sh.move_axis(_extended(x, axis, prepend, append) if n else x, axis, x.ndim - 1)
    for _ in range(n):
        x = x[..., 1:] != x[..., :-1] if x.dtype == BOOL else x[..., 1:] - x[..., :-1]
    return moveaxis(x, -1, axis)


def ediff1d(ary: ArrayLike, to_end: _Optional = None, to_begin: _Optional = None) -> Array:
    """The differences along the flattened array, between `to_begin` and `to_end`."""
    steps = diff(ravel(ary))
    parts = (asarray(part, steps.dtype) for part in (to_begin, steps, to_end) if part is not None)
    return concatenate(list(parts), None)


def _slopes(f: Array, spacing: ArrayLike) -> Array:
    """Along the last axis: second-order differences inside, first-order at the ends."""
    gap = in_dtype(spacing, dtypes.real_part(f.dtype), "gradient")
    if f.shape[-1] < 2 or gap.shape not in ((), f.shape[-1:]):
        expected = "two or more samples, and one spacing or a coordinate for each"
        raise error(ShapeError, "gradient", expected, f"{f.shape[-1]} and {gap.type}", f)
    if gap.ndim:
        gap = diff(gap)
        left, right, slope = gap[:-1], gap[1:], diff(f) / gap
        inside = (slope[..., :-1] * right + slope[..., 1:] * left) / (left + right)
    else:
        slope, inside = diff(f) / gap, (f[..., 2:] - f[..., :-2]) / (2 * gap)
    return concatenate([slope[..., :1], inside, slope[..., -1:]], -1)


def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int | None = None
) -> Any:
    """The slope of samples along each `axis`, given their spacings or coordinates."""
    expect_among("gradient", "edge_order", edge_order, None, 1)
    x = inexact_operand(f, "gradient")
    axes = as_axes("gradient", axis, x.ndim, x)
    spacings = varargs if len(varargs) > 1 else (varargs or (1,)) * len(axes)
    if len(spacings) != len(axes):
        raise error(TypeError, "gradient", f"1 or {len(axes)} spacings", len(varargs))
    slopes = [moveaxis(_slopes(moveaxis(x, n, -1), gap), -1, n) for n, gap in zip(axes, spacings)]
    return slopes[0] if len(slopes) == 1 else slopes


def trapezoid(y: ArrayLike, x: _Optional = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """The integral along `axis` by the trapezoid rule, at the points `x` or `dx` apart."""
    heights, widths = moveaxis(inexact_operand(y, "trapezoid"), axis, -1), asarray(dx)
    if x is not None:
        points = operand(x, "trapezoid")
        widths = diff(points if points.ndim == 1 else moveaxis(points, axis, -1))
    return (widths * (heights[..., 1:] + heights[..., :-1])).sum(-1) / 2


def unwrap(
    p: ArrayLike, discont: _Optional = None, axis: int = -1, period: ArrayLike = 2 * math.pi
) -> Array:
    """`p` with jumps of more than half a `period` undone by adding whole periods."""
    x = moveaxis(inexact_operand(p, "unwrap"), axis, -1)
    steps, half = diff(x), asarray(period) / 2
    nearest = (steps + half) % period - half
    nearest = where((nearest == -half) & (steps > 0), half, nearest)
    shifts = where(abs(steps) < (half if discont is None else discont), 0, nearest - steps)
    return moveaxis(concatenate([x[..., :1], x[..., 1:] + cumsum(shifts, -1)], -1), -1, axis)


def _vectors(op: str, a: ArrayLike, v: ArrayLike) -> list[Array]:
    arrays, _ = common(op, (a, v), inexact=True)
    for x in arrays:
        if x.ndim != 1 or x.size == 0:
            raise error(ShapeError, op, "vectors that are not empty", x.type, x)
    return arrays


def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The convolution of two vectors: "full", the "same" length as the longer, or "valid"."""
    expect_among("convolve", "mode", mode, "full", "same", "valid")
    signal, kernel = sorted(_vectors("convolve", a, v), key=lambda x: -x.size)
    n = kernel.size
    before, after = {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode]
    views = windows(sh.pad(signal, [(before, after, 0)]), (Window(0, n),))
    return matmul(
        views, kernel[::-1], precision=precision, preferred_element_type=preferred_element_type
    )


def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid", **options: Any) -> Array:
    """The sums of `a[n + k] * conj(v[n])`, with the modes and options of `convolve`."""
    x, y = _vectors("correlate", a, v)
    if x.size < y.size:  # NumPy centres "same" differently in this case
        return convolve(cx.conj(y), x[::-1], mode, **options)[::-1]
    return convolve(x, cx.conj(y)[::-1], mode, **options)


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: Any = None,
    right: Any = None,
    period: _Optional = None,
) -> Array:
    """Linear interpolation between the points `(xp, fp)`, where `xp` rises.

    Beyond the ends it gives the end values, `left` and `right`, or "extrapolate"s.
    """
    (at, knots), _ = common("interp", (x, xp), inexact=True)
    values = inexact_operand(fp, "interp")
    if knots.ndim != 1 or knots.shape != values.shape or knots.size == 0:
        got = f"{knots.type} and {values.type}"
        raise error(ShapeError, "interp", "xp and fp as vectors of one size", got, knots, values)
    if period is not None:
        cycle = abs(asarray(period))
        at, order = at % cycle, argsort(knots % cycle)
        knots, values = (knots % cycle)[order], values[order]
        knots = concatenate([knots[-1:] - cycle, knots, knots[:1] + cycle])
        values = concatenate([values[-1:], values, values[:1]])
    upper = clip(searchsorted(knots, at, "right"), 1, knots.size - 1)
    x0, x1, f0, f1 = (v.take(i, mode="clip") for v in (knots, values) for i in (upper - 1, upper))
    result: Array = where(x0 == x1, f0, f0 + (at - x0) / (x1 - x0) * (f1 - f0))
    for beyond, given, end in ((at < knots[0], left, 0), (at > knots[-1], right, -1)):
        if isinstance(given, str):
            expect_among("interp", "left and right", given, "extrapolate")
        else:
            result = where(beyond, values[end] if given is None else given, result)
    return result


def _window(name: str) -> Callable[..., Array]:
    def function(M: int, *args: float) -> Array:
        return asarray(getattr(np, name)(*as_shape(name, M), *args), dtypes.FLOAT32)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"NumPy's `{name}` window of `M` points."
    return function


bartlett, blackman, hamming, hanning, kaiser = map(
    _window, ("bartlett", "blackman", "hamming", "hanning", "kaiser")
)
