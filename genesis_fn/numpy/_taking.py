"""Picking and placing elements by position."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import Array, Shape, ShapeError, error, operand
from genesis_fn.primitives.core.dtypes import BOOL, INT32
from genesis_fn.primitives.core.types import row_major_strides
from genesis_fn.primitives.cumulative import cumulative
from genesis_fn.primitives.indexing import gather
from genesis_fn.primitives.promotion import broadcast_shapes
from genesis_fn.primitives.sorting import take_along
from genesis_fn.typing import ArrayLike

from ._arguments import (
    along,
    as_shape,
    as_size,
    expect_among,
    expect_ndim,
    in_dtype,
    known,
    rearranges,
    refuse_out,
    stretched,
)
from ._creation import arange, asarray, meshgrid, zeros
from ._indexing import as_index, filled, first_true, in_mode, true_positions, unraveled
from ._shapes import broadcast_arrays, concatenate, moveaxis, ravel, resize, stack
from ._ufuncs import where

__all__ = [
    "argwhere", "choose", "compress", "delete", "extract", "fill_diagonal", "flatnonzero", "insert",
    "ix_", "nonzero", "piecewise", "put", "put_along_axis", "ravel_multi_index", "repeat", "roll",
    "select", "take", "take_along_axis", "unravel_index",
]  # fmt: skip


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

    Out of range is `fill_value` (NaN for floats), unless `mode` is "clip", "wrap" or "raise".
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
    picked = take_along(arr, index, axis)
    return filled(picked, (index >= 0) & (index < size), fill_value) if mode == "fill" else picked


def _refuse_inplace(op: str, inplace: bool) -> None:
    if inplace:
        raise error(ValueError, op, "inplace=False, as arrays are immutable", "inplace=True")


def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: str | None = None,
) -> Array:
    """A copy of `arr` with `values` where `take_along_axis` would read. Pass `inplace=False`."""
    op = "put_along_axis"
    _refuse_inplace(op, inplace)
    whole, index = operand(arr, op), as_index(indices, op)
    x, axis = along(op, whole, axis)
    grid = _along_grid(op, x, index, axis)
    x = sh.broadcast_to(x, sh.replaced(grid, axis, x.shape[axis]))
    lines = tuple(index if n == axis else sh.iota(grid, n) for n in range(x.ndim))
    result: Array = x.at[lines].set(values, mode=mode)
    return result if x.ndim == whole.ndim else result.reshape(whole.shape)


def put(
    a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str | None = None, *, inplace: bool = True
) -> Array:
    """A copy of `a` with `v`, repeated if short, at the flat positions `ind`."""
    _refuse_inplace("put", inplace)
    expect_among("put", "mode", mode, None, "raise", "clip", "wrap")
    x = operand(a, "put")
    index = in_mode(as_index(ravel(ind), "put"), x.size, mode or "raise", mode != "clip")
    result: Array = ravel(x).at[index].set(resize(v, index.shape))
    return result.reshape(x.shape)


def fill_diagonal(
    a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True
) -> Array:
    """A copy of `a` with `val`, repeated if short, on its main diagonal."""
    _refuse_inplace("fill_diagonal", inplace)
    expect_among("fill_diagonal", "wrap", wrap, False)
    expect_ndim("fill_diagonal", x := operand(a, "fill_diagonal"), 2)
    count = min(x.shape)
    result: Array = x.at[(arange(count),) * x.ndim].set(resize(val, count), unique_indices=True)
    return result


def choose(a: ArrayLike, choices: Any, out: None = None, mode: str = "raise") -> Array:
    """Each element from the array among `choices` that `a` names there."""
    refuse_out("choose", out)
    expect_among("choose", "mode", mode, "raise", "clip", "wrap")
    index, *options = broadcast_arrays(a, *choices)
    index = in_mode(as_index(index, "choose"), len(options), mode, wrap_negative=False)
    return take_along(stack(options), index[None], 0)[0]


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    """Each element from the first choice whose condition holds there, else from `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        got = f"{len(condlist)} and {len(choicelist)}"
        raise error(ValueError, "select", "as many conditions as choices, and some", got)
    result = asarray(default)
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        result = where(condition, choice, result)
    return result


def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """Each element through the function of the last condition that holds, or an extra one."""
    x = operand(x, "piecewise")
    conditions = (
        list(condlist)
        if isinstance(condlist, list | tuple) or condlist.ndim > x.ndim
        else [condlist]
    )
    if len(funclist) - len(conditions) not in (0, 1):
        raise error(
            ValueError, "piecewise", f"{len(conditions)} functions or one more", len(funclist)
        )
    values = [
        in_dtype(f(x, *args, **kw) if callable(f) else f, x.dtype, "piecewise") for f in funclist
    ]
    default = values.pop() if len(values) > len(conditions) else zeros((), x.dtype)
    return stretched("piecewise", select(conditions[::-1], values[::-1], default), x.shape)


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """The coordinates of the nonzero elements, one array for each axis.

    Under `jit` give `size`: the result is cut to it, or padded with `fill_value` (default 0).
    """
    mask = in_dtype(a, BOOL, "nonzero")
    expect_ndim("nonzero", mask, 1)
    if size is None:
        found = true_positions("nonzero", mask, "Pass size=n with a static n")
        return tuple(asarray(positions, device=getattr(mask, "home", None)) for positions in found)
    flat = first_true(ravel(mask), *as_shape("nonzero", size))
    fills = fill_value if isinstance(fill_value, tuple) else (fill_value,) * mask.ndim
    pairs = zip(unraveled(flat, mask.shape), fills, strict=True)
    return tuple(where(flat >= 0, own, 0 if fill is None else fill) for own, fill in pairs)


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The flat positions of the nonzero elements."""
    return nonzero(ravel(a), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The coordinates of the nonzero elements, one row for each."""
    x = operand(a, "argwhere")
    found = nonzero(x.reshape(x.shape or 1), size=size, fill_value=fill_value)
    return stack(found, 1)[:, : x.ndim]


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """The slices of `a` along `axis` for which `condition` holds. `size` is as for `nonzero`."""
    x, axis = along("compress", operand(a, "compress"), axis)
    expect_ndim("compress", mask := in_dtype(condition, BOOL, "compress"), 1, 1)
    (positions,) = nonzero(mask, size=size, fill_value=x.shape[axis])
    return take(x, positions, axis, out, "raise" if size is None else "fill", fill_value=fill_value)


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    """The elements of `arr` at which `condition` holds."""
    return compress(ravel(condition), arr, size=size, fill_value=fill_value)


def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Array, ...]:
    """The coordinates of flat positions. Those out of range are clipped."""
    sizes, flat = as_shape("unravel_index", shape), as_index(operand(indices), "unravel_index")
    return unraveled(in_mode(flat, math.prod(sizes), "clip"), sizes)


def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: Any, mode: str = "raise", order: str = "C"
) -> Array:
    """The flat positions of coordinates."""
    op = "ravel_multi_index"
    expect_among(op, "mode", mode, "raise", "clip", "wrap")
    expect_among(op, "order", order, "C", "F")
    sizes = as_shape(op, dims)
    strides = row_major_strides(sizes) if order == "C" else row_major_strides(sizes[::-1])[::-1]
    total = zeros((), INT32)
    for index, n, stride in zip(multi_index, sizes, strides, strict=True):
        total = total + in_mode(as_index(operand(index, op), op), n, mode, False) * stride
    return total


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Index arrays that pick every combination of the given positions."""
    vectors = [asarray(x) for x in args]
    vectors = [flatnonzero(x) if x.dtype == BOOL else x for x in vectors]
    return meshgrid(*vectors, sparse=True, indexing="ij")


@rearranges
def roll(a: Array, shift: Any, axis: int | Sequence[int] | None = None) -> Array:
    """`a` moved `shift` places along `axis`; what leaves one end enters at the other."""
    if axis is None:
        return sh.reshape(roll(ravel(a), shift, 0), a.shape)
    shifts, axes = (list(x) if np.iterable(x) else [x] for x in (shift, axis))
    if 1 not in (len(shifts), len(axes)) and len(shifts) != len(axes):
        raise error(ValueError, "roll", "one shift for each axis", (shift, axis))
    for steps, one in (
        itertools.product(shifts, axes) if len(shifts) != len(axes) else zip(shifts, axes)
    ):
        a, position = along("roll", a, one)
        if (n := a.shape[position]) == 0:
            continue
        if isinstance(steps, Array):
            a = take(a, sh.iota((n,), 0) - steps % n, position, mode="wrap")
        elif (cut := -as_size("roll", steps) % n) != 0:
            halves = sh.slice_axis(a, position, cut, n - cut), sh.slice_axis(a, position, 0, cut)
            a = sh.concatenate(halves, position)
    return a


@rearranges
def repeat(
    a: Array, repeats: Any, axis: int | None = None, *, total_repeat_length: int | None = None
) -> Array:
    """Each slice of `a` along `axis`, `repeats` times in a row.

    Traced `repeats` need `total_repeat_length`; the result is cut to it, or its last slice goes on.
    """
    a, axis = along("repeat", a, axis)
    n = a.shape[axis]
    if total_repeat_length is None:
        counts = known("repeat", repeats, "Pass total_repeat_length=n with a static n")
        if counts.size != 1:
            return take(a, np.repeat(np.arange(n, dtype=INT32), counts), axis, mode="raise")
        (count,) = as_shape("repeat", counts.item())
        grid = (*a.shape[: axis + 1], count, *a.shape[axis + 1 :])
        copies = sh.broadcast(a, grid, [own + (own > axis) for own in range(a.ndim)])
        return sh.reshape(copies, sh.replaced(a.shape, axis, n * count))
    lengths = stretched("repeat", as_index(asarray(repeats), "repeat"), (n,))
    starts = cumulative(lengths, 0, "add") - lengths
    begun = zeros(total_repeat_length, INT32).at[starts].add(1, mode="drop")
    return take(a, cumulative(begun, 0, "add") - 1, axis, mode="clip")


def _static_index(op: str, obj: Any) -> Any:
    return obj if isinstance(obj, slice) else known(op, obj, "Give positions that are static")


@rearranges
def delete(
    arr: Array, obj: Any, axis: int | None = None, assume_unique_indices: bool = False
) -> Array:
    """`arr` without the slices `obj` along `axis`. Traced positions must be promised distinct."""
    arr, axis = along("delete", arr, axis)
    n = arr.shape[axis]
    if assume_unique_indices and isinstance(obj, Array) and obj.dtype != BOOL:
        gone = zeros(n, BOOL).at[obj].set(True)
        return take(arr, first_true(~gone, n - obj.size), axis, mode="clip")
    positions = _static_index("delete", obj)
    every = np.arange(n, dtype=INT32)
    kept = every if np.size(positions) == 0 else np.delete(every, positions)
    return take(arr, kept, axis, mode="raise")


@rearranges
def insert(arr: Array, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` with `values` before the static positions `obj` along `axis`."""
    arr, axis = along("insert", arr, axis)
    n, positions = arr.shape[axis], _static_index("insert", obj)
    positions = np.arange(n)[positions] if isinstance(positions, slice) else positions
    new = asarray(values, arr.dtype)
    new = new.reshape((1,) * (arr.ndim - new.ndim) + new.shape)
    new = new if positions.ndim else moveaxis(new, 0, axis)
    count = new.shape[axis] if positions.size == 1 else positions.size
    new = stretched("insert", new, sh.replaced(arr.shape, axis, count))
    order = np.insert(np.arange(n, dtype=INT32), positions, np.arange(n, n + count))
    return take(concatenate([arr, new], axis), order, axis, mode="raise")
