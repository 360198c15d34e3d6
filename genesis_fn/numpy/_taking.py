"""Picking and placing elements by position."""

from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import Array, Shape, ShapeError, error
from genesis_fn.primitives.indexing import gather
from genesis_fn.primitives.promotion import broadcast_shapes
from genesis_fn.typing import ArrayLike

from ._arguments import along, expect_among, rearranges, refuse_out
from ._indexing import as_index, filled, in_mode

__all__ = ["take", "take_along_axis"]


@rearranges
def take(
    a: Array,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The slices of `a` at `indices` along `axis`.

    Out of range, it gives `fill_value` (NaN for floats), unless `mode` is "clip", "wrap" or "raise".
    """
    refuse_out("take", out)
    expect_among("take", "mode", mode, None, "fill", "clip", "wrap", "raise")
    a, axis = along("take", a, axis)
    size, mode = a.shape[axis], mode or "fill"
    index = in_mode(as_index(indices, "take"), size, mode, wrap_negative=mode != "clip")
    picked = gather(sh.move_axis(a, axis, 0), [index])
    if mode == "fill":
        picked = filled(picked, (index >= 0) & (index < size), fill_value)
    count = index.ndim
    order = (*range(count, count + axis), *range(count), *range(count + axis, picked.ndim))
    return sh.transpose(picked, order)


def _along_grid(op: str, x: Array, index: Array, axis: int) -> Shape:
    if index.ndim != x.ndim:
        raise error(ShapeError, op, f"indices with {x.ndim} axes", index.type, index)
    return broadcast_shapes(op, [sh.replaced(x.shape, axis, 1), index.shape], x, index)


@rearranges
def take_along_axis(
    arr: Array,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: str | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """From each line of `arr` along `axis`, the elements at that line's `indices`."""
    op = "take_along_axis"
    expect_among(op, "mode", mode, None, "fill", "drop", "clip", "promise_in_bounds", "raise")
    mode = {None: "fill", "drop": "fill", "promise_in_bounds": "clip"}.get(mode, str(mode))
    arr, axis = along(op, arr, axis)
    size = arr.shape[axis]
    index = in_mode(as_index(indices, op), size, mode)
    grid = _along_grid(op, arr, index, axis)
    index, arr = sh.broadcast_to(index, grid), sh.broadcast_to(arr, sh.replaced(grid, axis, size))
    picked = gather(arr, [index if n == axis else sh.iota(grid, n) for n in range(arr.ndim)])
    return filled(picked, (index >= 0) & (index < size), fill_value) if mode == "fill" else picked
