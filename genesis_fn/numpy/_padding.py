"""`pad`."""

import builtins
from typing import Any

import numpy as np

from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import Array, dtypes, error
from genesis_fn.primitives.core.dtypes import INT32

from ._arguments import as_shape, expect_among, in_dtype, known, rearranges
from ._creation import linspace
from ._floats import round
from ._reductions import max, mean, min
from ._statistics import median
from ._taking import take

__all__ = ["pad"]

_STATISTICS: dict[str, Any] = {"maximum": max, "minimum": min, "mean": mean, "median": median}
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(("edge", "wrap", "empty")),
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def _pairs(name: str, value: Any, ndim: int) -> list[list[Any]]:
    """A value for each end of each axis, broadcast from one, from a pair, or from nested lists."""

    def spread(item: Any, count: int) -> list[Any]:
        items = list(item) if np.iterable(item) else [item]
        if len(items) not in (1, count):
            raise error(ValueError, "pad", f"{name} that broadcasts to ({ndim}, 2)", value)
        return items * (count // len(items)) if count else []

    nested = np.iterable(value) and all(np.iterable(row) for row in value)
    return [spread(row, 2) for row in spread(value if nested else [value], ndim)]


def _mirrored(x: Array, axis: int, before: int, after: int, mode: Any) -> Array:
    """Padding with the array's own elements; NumPy works out which."""
    positions = np.pad(np.arange(x.shape[axis], dtype=INT32), (before, after), mode)
    return take(x, positions, axis, mode="raise")


def _margin(x: Array, axis: int, width: int, at_end: bool, mode: str, option: Any) -> Array:
    shape, n = sh.replaced(x.shape, axis, width), x.shape[axis]
    if mode == "constant":
        return sh.broadcast(in_dtype(option, x.dtype, "pad"), shape)
    if mode in _STATISTICS:
        count = n if option is None else builtins.min(*as_shape("pad", option), n)
        near = sh.slice_axis(x, axis, n - count if at_end else 0, count)
        value = _STATISTICS[mode](near, axis, keepdims=True)
        return sh.broadcast_to(
            (value if x.dtype in dtypes.INEXACT else round(value)).astype(x.dtype), shape
        )
    edge = sh.slice_axis(x, axis, n - 1 if at_end else 0, 1)
    if mode == "edge":
        return sh.broadcast_to(edge, shape)
    ramp: Array = linspace(option, edge.squeeze(axis), width, False, dtype=x.dtype, axis=axis)
    return sh.flip(ramp, (axis,) if at_end else ())


@rearranges
def pad(array: Array, /, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Array:
    """`array` with `pad_width` more elements at each end of each axis, in one of NumPy's modes."""
    expect_among("pad", "mode", mode, *_OPTIONS)
    if unknown := kwargs.keys() - {name := _OPTIONS[mode]}:
        raise error(ValueError, "pad", f"options of the mode {mode!r}", sorted(unknown))
    expect_among("pad", "reflect_type", kwargs.get("reflect_type", "even"), "even")
    if isinstance(pad_width, Array):
        pad_width = known("pad", pad_width, "Give widths that are static")
    widths = [as_shape("pad", pair) for pair in _pairs("pad_width", pad_width, array.ndim)]
    option = kwargs.get(name or "", None if mode in _STATISTICS else 0)
    if mode == "empty" or (mode == "constant" and isinstance(option, int) and option == 0):
        return sh.pad(array, [(before, after, 0) for before, after in widths])
    options = _pairs(name or "", 0 if name == "reflect_type" else option, array.ndim)
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, options)):
        if before == after == 0:
            continue
        if mode != "constant" and array.shape[axis] == 0:
            raise error(ValueError, "pad", f"elements along axis {axis} for {mode!r}", array.type)
        if mode in ("reflect", "symmetric", "wrap"):
            array = _mirrored(array, axis, before, after, mode)
        else:
            start = [_margin(array, axis, before, False, mode, first)] if before != 0 else []
            end = [_margin(array, axis, after, True, mode, last)] if after != 0 else []
            array = sh.concatenate([*start, array, *end], axis)
    return array
