"""int8 weights, scaled in groups along the input axis, for 16-bit activations."""

from typing import Any, NamedTuple

import numpy as np

from genesis_fn._compose import floating, fused, widened
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, ShapeError, error
from genesis_fn.primitives.reduce import reduce_max
from genesis_fn.primitives.shape import pad, reshape, slice_axis


class Quantized(NamedTuple):
    """An (in, out) matrix as int8 (groups, group_size, out) and scales (groups, 1, out)."""

    values: Array
    scales: Array


@fused("group_size")
def quantize(weights: Any, group_size: int = 128) -> Quantized:
    """Round an (in, out) matrix to int8, with one scale for each `group_size` rows of a column.

    Each weight ends within half a scale of its value. A last, short group is filled with zeros.
    """
    w = widened(floating("quantize", weights))
    if w.ndim != 2 or not isinstance(group_size, int) or group_size < 1:
        got = f"{w.type} and {group_size!r}"
        raise error(ShapeError, "quantize", "a matrix and a positive group size", got, w)
    rows, columns = w.shape
    groups = -(-rows // group_size)
    w = pad(w, [(0, groups * group_size - rows, 0), (0, 0, 0)])
    w = reshape(w, (groups, group_size, columns))
    scales = reshape(reduce_max(ew.abs_p.bind(w), (1,)), (groups, 1, columns)) / 127
    steps = ew.round_p.bind(w / ew.select(scales == 0, ew.like(scales, 1), scales))
    return Quantized(ew.cast(steps, np.dtype(np.int8)), scales)


@fused()
def quantized_matmul(x: Any, weights: Quantized) -> Array:
    """`x @ w` in the dtype of `x`, for `weights = quantize(w)`. The full `w` is never stored."""
    op, x = "quantized_matmul", floating("quantized_matmul", x)
    if not isinstance(weights, tuple | list) or [w.ndim for w in weights] != [3, 3]:
        raise error(TypeError, op, "the (values, scales) that quantize gives", weights)
    values, scales = weights
    groups, group_size, columns = values.shape
    if not x.shape or -(-x.shape[-1] // group_size) != groups:
        expected = f"a last axis that fills {groups} groups of {group_size}"
        raise error(ShapeError, op, expected, x.type, x)
    w = ew.cast(values, x.dtype) * ew.cast(scales, x.dtype)
    return x @ slice_axis(reshape(w, (groups * group_size, columns)), 0, 0, x.shape[-1])  # type: ignore[no-any-return]
