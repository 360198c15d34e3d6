"""Reads and writes at positions that are computed at run time.

`gather` reads 0, and `scatter` writes nothing, at a position that is negative or too large.
Negative indices, clipping and errors are built on top, with `checked_index` for the last.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import elementwise as ew
from .core import Array, ArrayType, NumpyArray, Primitive, Shape, Source, dtypes, expect, scalar
from .core.dtypes import FLOAT32, FLOAT64, INT32
from .core.errors import deliberate
from .shape import broadcast, full, iota, reshape, with_batch, zeros

COMBINERS = {"add": ew.add_p, "mul": ew.mul_p, "min": ew.minimum_p, "max": ew.maximum_p}
_MANY, _LONG_ROW, _LONG_SUM = 512, 256, 4096
_UNSIGNED = {size: (np.dtype(f"u{size}"), 1 << (8 * size - 1)) for size in (1, 2, 4, 8)}


def out_of_range(size: int, site: Source, index: object = None) -> IndexError:
    which = "an index" if index is None else f"index {index}"
    message = (
        f"{which} is out of range for an axis of size {size}\n  at {site}\n"
        '  To allow it, write x.at[i].get(mode="clip") or mode="fill", '
        'or x.at[i].set(y, mode="drop").'
    )
    return deliberate(IndexError(message))


def _unrepeated(index: NumpyArray) -> NumpyArray:
    if 0 not in index.strides:
        return index
    return index[tuple([slice(None if step else 1) for step in index.strides])]


def _all_below(index: NumpyArray, size: int) -> bool:
    """Whether all are in `range(size)`. Seen as unsigned, a negative one is too large."""
    dtype, limit = _UNSIGNED[index.itemsize]
    unsigned = _unrepeated(index).view(dtype)
    return not index.size or unsigned.item(unsigned.argmax()) < min(size, limit)


def check_index(index: NumpyArray, *, size: int, site: Source) -> NumpyArray:
    if not _all_below(index, size):
        lowest, highest = int(index.min()), int(index.max())
        if lowest < -size or highest >= size:
            raise out_of_range(size, site, lowest if lowest < -size else highest)
        if lowest < 0:
            return np.where(index < 0, index + size, index)
    return index


# Counts negative indices from the end, and raises IndexError for those out of range.
checked_index_p = ew.Elementwise("checked_index", check_index, None, None, kinds="i")


def _gathered_type(x: ArrayType, *indices: ArrayType) -> ArrayType:
    expect(0 < len(indices) <= x.ndim, "at least one index array, and at most one for each axis")
    expect(all(index.dtype.kind == "i" for index in indices), "signed integer indices", TypeError)
    expect(len({index.shape for index in indices}) == 1, "index arrays of one shape")
    return ArrayType(indices[0].shape + x.shape[len(indices) :], x.dtype)


def _inside(shape: Shape, indices: Sequence[NumpyArray]) -> NumpyArray | None:
    """Which positions are in range, or None if all are."""
    if all(map(_all_below, indices, shape)):
        return None
    return np.asarray(np.all([(i >= 0) & (i < n) for i, n in zip(indices, shape)], axis=0))


def _flat_positions(shape: Shape, indices: Sequence[NumpyArray], grid: Shape) -> NumpyArray:
    """One index of shape `grid` in place of several, with which NumPy is several times quicker."""
    flat = _unrepeated(indices[0])
    for index, size in zip(indices[1:], shape[1:]):
        flat = np.multiply(flat, size, dtype=np.intp) + _unrepeated(index)
    return flat if flat.shape == grid else np.broadcast_to(flat, grid)


def take_into(out: NumpyArray | None, x: NumpyArray, index: NumpyArray, axis: int) -> Any:
    """A gather along one axis of `x`, which is not empty."""
    out = x.take(index, axis, out, "clip")
    if not _all_below(index, x.shape[axis]):
        out[(slice(None),) * axis + ((index < 0) | (index >= x.shape[axis]),)] = 0
    return out


def gather_into(out: NumpyArray | None, x: NumpyArray, *indices: NumpyArray) -> Any:
    """Writes to `out`, or to a new array if that is None."""
    count, grid = len(indices), indices[0].shape
    if count == 1 and grid and x.size and x.flags.c_contiguous:
        return take_into(out, x, indices[0], 0)
    inside = _inside(x.shape, indices)
    if x.flags.fnc and count == x.ndim:
        x, indices = x.T, indices[::-1]
    if x.flags.c_contiguous and x.size and indices[0].size >= _MANY:
        rows = x.reshape(-1, *x.shape[count:])
        out = rows.take(_flat_positions(x.shape, indices, grid), 0, out, "clip")
        if inside is not None:
            out[~inside] = 0
        return out
    if inside is None and out is None:
        return x[indices]
    out = np.empty(grid + x.shape[count:], x.dtype) if out is None else out
    if inside is None:
        out[...] = x[indices]
    else:
        out[...] = 0
        out[inside] = x[tuple(index[inside] for index in indices)]
    return out


def _gather_batch(args: Sequence[Array], batched: Sequence[bool]) -> Array:
    if not batched[0]:
        return gather(args[0], with_batch(args[1:], batched[1:]))
    x, *indices = with_batch(args, batched)
    return gather(x, [iota(indices[0].shape, 0), *indices])


gather_p = Primitive(
    "gather",
    forward=lambda x, *indices: gather_into(None, x, *indices),
    infer=_gathered_type,
    vjp=[lambda g, out, x, *indices: scatter(zeros(x.type), indices, g, "add")],
    batch=_gather_batch,
    linear=True,
)


def gather(x: Array, indices: Sequence[Array]) -> Array:
    """`x[indices]`, with one index array, all of one shape, for each of the leading axes."""
    return gather_p.bind(x, *indices)


def _scatter_type(
    x: ArrayType, updates: ArrayType, *indices: ArrayType, combine: str, unique: bool
) -> ArrayType:
    expect(combine == "set" or combine in COMBINERS, "set, add, mul, min or max", ValueError)
    expected = _gathered_type(x, *indices)
    expect(updates == expected, f"updates of type {expected}")
    return x


def _combine_at(
    ufunc: Any, out: NumpyArray, indices: Sequence[NumpyArray], updates: NumpyArray
) -> None:
    """`ufunc.at`, which is only quick with one axis and one index."""
    grid, row = indices[0].shape, out.shape[len(indices) :]
    if not out.flags.forc or updates.size < _MANY or out.ndim == 1 == len(grid):
        return ufunc.at(out, tuple(indices), updates)  # type: ignore[no-any-return]
    if (width := math.prod(row)) >= _LONG_ROW and out.flags.c_contiguous:
        positions, rows = _flat_positions(out.shape, indices, grid).ravel(), out.reshape(-1, width)
        for position, update in zip(positions.tolist(), updates.reshape(-1, width)):
            ufunc(total := rows[position], update, out=total)
        return None
    if row:
        spread = (index.reshape(grid + (1,) * len(row)) for index in indices)
        indices = [*spread, *np.indices(row, sparse=True)]
    if out.flags.fnc:
        out, indices = out.T, indices[::-1]
    positions = _flat_positions(out.shape, indices, updates.shape).ravel()
    return ufunc.at(out.reshape(-1), positions, updates.ravel())  # type: ignore[no-any-return]


def scatter_into(
    out: NumpyArray, updates: NumpyArray, *indices: NumpyArray, combine: str, unique: bool
) -> NumpyArray:
    inside = _inside(out.shape, indices)
    if inside is not None:
        updates, indices = updates[inside], tuple(index[inside] for index in indices)
    if combine == "set":
        out[indices] = updates
        return out
    ufunc: Any = COMBINERS[combine].forward
    if unique:
        out[indices] = ufunc(out[indices], updates)
        return out
    dtype = dtypes.accumulator(out.dtype)
    if dtype == FLOAT32 and combine == "add" and updates.size > _LONG_SUM * out.size:
        dtype = FLOAT64  # the terms are added one by one, and in float32 a count stops at 2**24
    wide = out.astype(dtype, copy=False)
    _combine_at(ufunc, wide, indices, updates.astype(wide.dtype, copy=False))
    return wide.astype(out.dtype, copy=False)


def last_writer(shape: Shape, indices: Sequence[Array]) -> tuple[Array, Array]:
    """Each update's number, and for each position of `shape` the last update to it, or -1."""
    numbers = reshape(iota((indices[0].size,), 0), indices[0].shape)
    return numbers, scatter(full(ArrayType(shape, numbers.dtype), -1), indices, numbers, "max")


def _scatter_vjp(
    position: int,
    g: Array,
    out: Array,
    x: Array,
    updates: Array,
    *indices: Array,
    combine: str,
    unique: bool,
) -> Array:
    if combine == "add":
        return gather(g, indices) if position else g
    if combine == "set":
        if position == 0:
            return scatter(g, indices, zeros(updates.type), "set", unique)
        if unique:
            return gather(g, indices)
        numbers, writers = last_writer(x.shape[: len(indices)], indices)
        won = broadcast(gather(writers, indices) == numbers, updates.shape, range(numbers.ndim))
        return ew.keep(won, gather(g, indices))
    if combine == "mul":
        if position == 0:
            return scatter(g, indices, updates, "mul", unique)
        return gather(g * x, indices) * _other_factors(x.type, updates, indices, unique)
    ties = ew.cast(updates == gather(out, indices), x.dtype)
    own = ew.cast(x == out, x.dtype)
    share = g / scatter(own, indices, ties, "add", unique)
    return gather(share, indices) * ties if position else share * own


def _other_factors(
    target: ArrayType, updates: Array, indices: Sequence[Array], unique: bool
) -> Array:
    """For each update, the product of the others at its position, with zeros counted apart."""
    if unique:
        return full(updates.type, 1)
    is_zero = updates == 0
    safe = ew.select(is_zero, ew.like(updates, 1), updates)
    rest = gather(scatter(full(target, 1), indices, safe, "mul"), indices)
    rest = rest / ew.select(rest == 0, ew.like(rest, 1), safe)

    def others_total(values: Array) -> Array:
        totals = scatter(zeros(ArrayType(target.shape, values.dtype)), indices, values, "add")
        return gather(totals, indices) - values

    # One other zero stays in as a factor, so that second derivatives see it.
    count, zero = others_total(ew.cast(is_zero, INT32)), others_total(ew.keep(is_zero, updates))
    return ew.select(count == 0, rest, ew.keep(count == 1, rest * zero))


def _scatter_batch(args: Sequence[Array], batched: Sequence[bool], **params: Any) -> Array:
    x, updates, *indices = with_batch(args, batched)
    return scatter(x, [iota(indices[0].shape, 0), *indices], updates, **params)


scatter_p = Primitive(
    "scatter",
    forward=lambda x, *rest, **params: scatter_into(x.copy(), *rest, **params),
    infer=_scatter_type,
    vjp=_scatter_vjp,
    batch=_scatter_batch,
)


def scatter(
    x: Array, indices: Sequence[Array], updates: Array, combine: str, unique: bool = False
) -> Array:
    """`x` with `updates` combined into `x[indices]`. Of several "set"s, the last one stays."""
    unique = unique or not indices[0].shape
    return scatter_p.bind(x, updates, *indices, combine=combine, unique=unique)


# Windows at run-time offsets along the leading axes. Starts are clamped so that the window fits.


def _dynamic_slice_type(x: ArrayType, *starts: ArrayType, sizes: Shape) -> ArrayType:
    scalars = all(not start.shape and start.dtype.kind == "i" for start in starts)
    expect(scalars and len(starts) == len(sizes) <= x.ndim, "one integer start for each size")
    expect(all(0 <= size <= n for size, n in zip(sizes, x.shape)), "a window that fits")
    return ArrayType(sizes + x.shape[len(sizes) :], x.dtype)


def window_slices(shape: Shape, starts: Sequence[Any], sizes: Shape) -> tuple[Any, ...]:
    firsts = (min(max(int(start), 0), n - size) for start, n, size in zip(starts, shape, sizes))
    return (*(slice(first, first + size) for first, size in zip(firsts, sizes)), ...)


def window_indices(shape: Shape, starts: Sequence[Array], sizes: Shape) -> list[Array]:
    """Index arrays for windows at `starts`, which may have batch axes."""
    batch = starts[0].shape
    grid = (*batch, *sizes)
    indices = []
    for axis, (start, n, size) in enumerate(zip(starts, shape, sizes)):
        start = ew.cast(start, dtypes.promote_types(start.dtype, INT32))
        first = ew.minimum(ew.maximum(start, ew.like(start, 0)), ew.like(start, n - size))
        offsets = iota(grid, len(batch) + axis, start.dtype)
        indices.append(ew.add(broadcast(first, grid, range(len(batch))), offsets))
    return indices


def _dynamic_slice_batch(args: Sequence[Array], batched: Sequence[bool], *, sizes: Shape) -> Array:
    x, *starts = args
    if not any(batched[1:]):
        return dynamic_slice(x, [scalar(0, INT32), *starts], (x.shape[0], *sizes))
    indices = window_indices(x.shape[batched[0] :], with_batch(starts, batched[1:]), sizes)
    return gather(x, [iota(indices[0].shape, 0), *indices] if batched[0] else indices)


dynamic_slice_p = Primitive(
    "dynamic_slice",
    forward=lambda x, *starts, sizes: x[window_slices(x.shape, starts, sizes)],
    infer=_dynamic_slice_type,
    vjp=[lambda g, out, x, *starts, sizes: dynamic_update_slice(zeros(x.type), g, starts)],
    batch=_dynamic_slice_batch,
    linear=True,
)


def dynamic_slice(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> Array:
    return dynamic_slice_p.bind(x, *starts, sizes=tuple(sizes)) if starts else x


def _dynamic_update_type(x: ArrayType, update: ArrayType, *starts: ArrayType) -> ArrayType:
    window = _dynamic_slice_type(x, *starts, sizes=update.shape[: len(starts)])
    expect(window == update, "an update of the operand's dtype and rank")
    return x


def update_slice_into(out: NumpyArray, update: NumpyArray, *starts: NumpyArray) -> NumpyArray:
    out[window_slices(out.shape, starts, update.shape)] = update
    return out


def _dynamic_update_batch(args: Sequence[Array], batched: Sequence[bool]) -> Array:
    if not any(batched[2:]):
        x, update = with_batch(args[:2], batched[:2])
        return dynamic_update_slice(x, update, [scalar(0, INT32), *args[2:]])
    x, update, *starts = with_batch(args, batched)
    indices = window_indices(x.shape[1:], starts, update.shape[1 : len(starts) + 1])
    return scatter(x, [iota(indices[0].shape, 0), *indices], update, "set", unique=True)


dynamic_update_slice_p = Primitive(
    "dynamic_update_slice",
    forward=lambda x, *rest: update_slice_into(x.copy(), *rest),
    infer=_dynamic_update_type,
    vjp=[
        lambda g, out, x, update, *starts: dynamic_update_slice(g, zeros(update.type), starts),
        lambda g, out, x, update, *starts: dynamic_slice(g, starts, update.shape[: len(starts)]),
    ],
    batch=_dynamic_update_batch,
    linear=True,
)


def dynamic_update_slice(x: Array, update: Array, starts: Sequence[Array]) -> Array:
    return dynamic_update_slice_p.bind(x, update, *starts) if starts else update
