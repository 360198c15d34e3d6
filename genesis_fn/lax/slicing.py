"""Slices at static positions, and windows of a static size at positions found at run time."""

from collections.abc import Sequence
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import integers
from genesis_fn.numpy._arguments import overridable
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import indexing
from genesis_fn.primitives.core import Array, Shape, ShapeError, canonical_axis, dtypes, error
from genesis_fn.primitives.core import operand as as_array
from genesis_fn.primitives.core.sizes import as_size
from genesis_fn.primitives.promotion import promote
from genesis_fn.primitives.shape import replaced, reshape, static_slice

from .padding import one_each


def slice(
    operand: Any,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """The elements from each start up to each limit, all of which must be in range."""
    x, starts, limits = as_array(operand, "slice"), integers(start_indices), integers(limit_indices)
    steps = one_each("slice", "strides", strides, x.ndim)
    inside = all(0 <= a <= b <= n for a, b, n in zip(starts, limits, x.shape))
    if not inside or not len(starts) == len(limits) == x.ndim:
        expected = f"0 <= start <= limit <= size for each axis of {x.type}"
        raise error(ShapeError, "slice", expected, f"{starts} and {limits}", x)
    sizes = [(b - a + step - 1) // step for a, b, step in zip(starts, limits, steps)]
    return static_slice(x, starts, sizes, steps)


def _along(op: str, operand: Any, axis: int) -> tuple[Array, int]:
    x = as_array(operand, op)
    return x, canonical_axis(op, axis, x.ndim, x)


def _without(x: Array, axis: int) -> Array:
    return reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


@overridable
def slice_in_dim(
    operand: Any, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Array:
    """`slice` along one axis. Negative positions count from the end."""
    x, axis = _along("slice_in_dim", operand, axis)
    size = x.shape[axis]
    given = as_size(start_index or 0), size if limit_index is None else as_size(limit_index)
    start, limit = (n + size if n < 0 else n for n in given)
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, stride)
    return slice(x, starts, replaced(x.shape, axis, limit), steps)


@overridable
def index_in_dim(operand: Any, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The elements at one static position along an axis."""
    x, axis = _along("index_in_dim", operand, axis)
    if not -x.shape[axis] <= as_size(index) < x.shape[axis]:
        raise error(IndexError, "index_in_dim", f"an index into {x.shape[axis]} elements", index, x)
    row = slice_in_dim(x, index, as_size(index) + 1 or None, axis=axis)
    return row if keepdims else _without(row, axis)


def _starts(op: str, x: Array, given: Any, sizes: Shape, from_end: Any) -> list[Array]:
    """The start along each axis, up to the last that the window does not cover."""
    starts = [as_array(start, op) for start in given]
    flags = list(from_end) if isinstance(from_end, list | tuple) else [from_end] * x.ndim
    if any(start.shape or start.dtype.kind not in "iu" for start in starts):
        raise error(TypeError, op, "integer scalars as starts", [start.type for start in starts])
    fits = all(0 <= size <= n for size, n in zip(sizes, x.shape))
    if not fits or not len(starts) == len(sizes) == len(flags) == x.ndim:
        expected = f"a start and a size that fits for each axis of {x.type}"
        raise error(ShapeError, op, expected, f"{len(starts)} starts and sizes {sizes}", x)
    count = max((axis + 1 for axis, n in enumerate(x.shape) if sizes[axis] != n), default=0)
    result = []
    for start, n, size, flag in zip(starts[:count], x.shape, sizes, flags):
        signed = start.dtype.kind == "i"
        start = ew.cast(start, dtypes.INT32 if start.itemsize < 4 + signed else dtypes.INT64)
        if size == n:
            start = ew.like(start, 0)
        elif flag and signed:
            start = ew.select(start < 0, start + n, start)
        result.append(start)
    return result


@overridable
def dynamic_slice(
    operand: Any,
    start_indices: Any,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: Any = True,
) -> Array:
    """A window. Negative starts count from the end, and starts are clamped so that it fits."""
    x, sizes = as_array(operand, "dynamic_slice"), integers(slice_sizes)
    starts = _starts("dynamic_slice", x, start_indices, sizes, allow_negative_indices)
    return indexing.dynamic_slice(x, starts, sizes[: len(starts)])


@overridable
def dynamic_update_slice(
    operand: Any, update: Any, start_indices: Any, *, allow_negative_indices: Any = True
) -> Array:
    """`operand` with `update` in the window that `dynamic_slice` would read."""
    op = "dynamic_update_slice"
    (x, update), _ = promote(op, [as_array(operand, op), update])
    starts = _starts(op, x, start_indices, update.shape, allow_negative_indices)
    return indexing.dynamic_update_slice(x, update, starts)


@overridable
def dynamic_slice_in_dim(
    operand: Any,
    start_index: Any,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis."""
    x, axis = _along("dynamic_slice_in_dim", operand, axis)
    starts, sizes = replaced((0,) * x.ndim, axis, start_index), replaced(x.shape, axis, slice_size)
    return dynamic_slice(x, starts, sizes, allow_negative_indices=allow_negative_indices)


@overridable
def dynamic_index_in_dim(
    operand: Any,
    index: Any,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The elements at one position along an axis, which is clamped."""
    x, axis = _along("dynamic_index_in_dim", operand, axis)
    row = dynamic_slice_in_dim(x, index, 1, axis, allow_negative_indices=allow_negative_indices)
    return row if keepdims else _without(row, axis)


@overridable
def dynamic_update_slice_in_dim(
    operand: Any, update: Any, start_index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_update_slice` along one axis."""
    x, axis = _along("dynamic_update_slice_in_dim", operand, axis)
    starts = replaced((0,) * x.ndim, axis, start_index)
    return dynamic_update_slice(x, update, starts, allow_negative_indices=allow_negative_indices)


@overridable
def dynamic_update_index_in_dim(
    operand: Any, update: Any, index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """`dynamic_update_slice_in_dim`, where `update` may lack the axis."""
    x, axis = _along("dynamic_update_index_in_dim", operand, axis)
    row = update if jnp.ndim(update) == x.ndim else jnp.expand_dims(update, axis)
    return dynamic_update_slice_in_dim(
        x, row, index, axis, allow_negative_indices=allow_negative_indices
    )
