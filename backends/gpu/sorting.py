"""Sorting: a bitonic network for each run that fits on chip, then passes that merge the runs."""

import numpy as np

from genesis_fn.backends.compiler.rows import along_row_p
from genesis_fn.backends.compiler.simplify import Rewrites, Simplifier
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape
from genesis_fn.primitives.control import barrier_p
from genesis_fn.primitives.core import Array, ArrayType, Shape, dtypes
from genesis_fn.primitives.core.dtypes import INT32, INT64, KIND
from genesis_fn.primitives.cumulative import cumulative
from genesis_fn.primitives.indexing import gather, scatter
from genesis_fn.primitives.reduce import reduce_max, reduce_min, reduce_sum
from genesis_fn.primitives.sorting import along, argsort_p, sort_p, take_along

from .legalize import from_ordered_bits, ordered_bits
from .tiling import power_of_two

LONGEST_RUN, WARPS_RUN = 4096, 1024  # what a block can hold, and what sorts fastest: one warp's
MANY_VALUES = 1 << 18  # from here on, sorting without positions repays its extra launches
FEW = 16  # so many extremes are quicker to pick one by one than to sort for


def _packed(keys: Array) -> Array:
    """Rows of int32 with their positions in the low bits, which makes a sort stable."""
    return (ew.cast(keys, INT64) << 32) | shape.iota(keys.shape, 1, INT64)


def _runs(keys: Array, longest: int, highest: bool = True) -> Array:
    """Each row cut into runs, the last of them filled up with the `highest` key or the lowest."""
    rows, n = keys.shape
    run = min(max(power_of_two(n), 8), longest)
    if extra := -n % run:
        filler = ArrayType((rows, extra), keys.dtype), dtypes.extreme(keys.dtype, highest)
        keys = shape.concatenate([keys, shape.full(*filler)], 1)
    return shape.reshape(keys, (rows, (n + extra) // run, run))


def _clipped(x: Array, most: int) -> Array:
    return ew.minimum(ew.maximum(x, ew.like(x, 0)), ew.like(x, most))


def _merged(keys: Array, run: int) -> Array:
    """Rows of sorted runs, merged two by two. A search finds what each tile takes from each."""
    (rows, n), size = keys.shape, WARPS_RUN
    ends = rows, n // size, 2
    row, start = shape.iota(ends, 0), shape.iota(ends, 1) * size
    first = start - start % (2 * run)
    before = start - first + shape.iota(ends, 2) * size
    taken = ew.maximum(before - _clipped(n - run - first, run), ew.like(before, 0))
    most = ew.minimum(before, _clipped(n - first, run))
    for bit in reversed(range(run.bit_length())):
        more = taken + (1 << bit)
        ours, theirs = first + more - 1, first + run + before - more
        earlier = gather(keys, [row, ours]) < gather(keys, [row, theirs])
        taken = ew.select((more <= most) & earlier, more, taken)
    # Stored, these let every pass share one kernel.
    left, right = barrier_p.bind_all(first + taken, first + run + before - taken)
    tiles = rows, n // size, size

    def at_end(x: Array, end: int) -> Array:
        return shape.broadcast(
            shape.reshape(shape.slice_axis(x, 2, end, 1), ends[:2]), tiles, (0, 1)
        )

    place = shape.iota(tiles, 2)
    rising, falling = at_end(left, 0) + place, at_end(right, 0) + (size - 1 - place)
    source = ew.select(rising < at_end(left, 1), rising, falling)
    bitonic = gather(keys, [shape.iota(tiles, 0), source])
    return shape.reshape(along_row_p.bind(bitonic, how="merge"), keys.shape)


def _sorted(keys: Array) -> Array:
    runs = along_row_p.bind(_runs(keys, WARPS_RUN), how="sort")
    rows, count, run = runs.shape
    merged = shape.reshape(runs, (rows, count * run))
    for doublings in range((count - 1).bit_length()):
        merged = _merged(merged, run << doublings)
    return shape.slice_axis(merged, 1, 0, keys.shape[1])


def _order(keys: Array) -> Array:
    """The stable order of rows of int32."""
    return ew.cast(_sorted(_packed(keys)), INT32)


def _extremes(keys: Array, k: int, highest: bool) -> Array:
    """The `k` highest or lowest of each row of distinct keys, in rising order."""
    runs = _runs(keys, LONGEST_RUN, not highest)
    rows, count, run = runs.shape
    if k > FEW:
        best = shape.slice_axis(along_row_p.bind(runs, how="sort"), 2, (run - k) * highest, k)
    else:
        picked, rest = [], runs
        for _ in range(k):
            pick = (reduce_max if highest else reduce_min)(rest, (2,))
            picked.append(shape.reshape(pick, (rows, count, 1)))
            spread = shape.broadcast(pick, runs.shape, (0, 1))
            beyond = runs < spread if highest else runs > spread
            rest = ew.select(beyond, runs, ew.like(runs, dtypes.extreme(INT64, not highest)))
        best = shape.concatenate(picked[:: -1 if highest else 1], 2)
    best = shape.reshape(best, (rows, count * k))
    return best if count == 1 else _extremes(best, k, highest)


def _end_of_order(
    s: Simplifier, y: Array, *, starts: Shape, sizes: Shape, steps: Shape
) -> Array | None:
    """A few elements from one end of a sort, as `top_k` takes, need no sort."""
    keys = s.notes.get(("order", id(y)))
    if keys is None or sizes[:-1] != y.shape[:-1] or steps[-1] != 1:
        return None
    k, n = sizes[-1], y.shape[-1]
    if starts[-1] not in (0, n - k) or 8 * k > min(n, LONGEST_RUN):
        return None
    return shape.reshape(ew.cast(_extremes(_packed(keys), k, starts[-1] > 0), INT32), sizes)


def _keys(x: Array) -> Array:
    """Rows of signed integers that are in the same order."""
    rows = shape.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
    if KIND[x.dtype] == "f":  # adding 0 turns -0.0 into 0.0
        return ordered_bits(ew.cast(rows, dtypes.accumulator(x.dtype)) + 0.0, nan_is_highest=True)
    if x.dtype in (dtypes.UINT32, dtypes.UINT64):
        return ew.bitcast(rows ^ (1 << 8 * x.itemsize - 1), INT64 if x.itemsize == 8 else INT32)
    return rows if x.itemsize == 8 else ew.cast(rows, INT32)


def _with_signed_zeros(ordered: Array, rows: Array) -> Array:
    """`ordered` with each -0.0 of `rows` put back, at its place among the zeros."""
    before = shape.broadcast(reduce_sum(ew.cast(rows < 0, INT32), (1,)), rows.shape, (0,))
    place = before + cumulative(ew.cast(rows == 0, INT32), 1, "add") - 1
    signed = (rows == 0) & (ew.bitcast(rows, np.dtype(f"i{rows.itemsize}")) < 0)
    place = ew.select(signed, place, ew.like(place, -1))
    marks = scatter(shape.zeros(signed.type), along(place, 1), signed, "set", unique=True)
    return ew.select(marks, -ordered, ordered)


def _values_alone(s: Simplifier, x: Array) -> Array | None:
    if x.size < MANY_VALUES or s.program_applies(argsort_p, x.type):
        return None
    keys = _sorted(_keys(x))
    if KIND[x.dtype] == "f":
        values = ew.cast(from_ordered_bits(keys), x.dtype)
        return shape.reshape(_with_signed_zeros(values, shape.reshape(x, keys.shape)), x.shape)
    if x.dtype in (dtypes.UINT32, dtypes.UINT64):
        keys = ew.bitcast(keys, x.dtype) ^ (1 << 8 * x.itemsize - 1)
    return shape.reshape(ew.cast(keys, x.dtype), x.shape)


def _argsort(s: Simplifier, x: Array) -> Array:
    keys = _keys(x)
    if keys.itemsize < 8:
        order = shape.reshape(_order(keys), x.shape)
        s.notes["order", id(order)] = keys
        return order
    by_low_half = _order(ew.cast(keys ^ (1 << 31), INT32))
    high_half = take_along(ew.cast(keys >> 32, INT32), by_low_half, 1)
    return shape.reshape(take_along(by_low_half, _order(high_half), 1), x.shape)


SORTING: Rewrites = {sort_p: [_values_alone], argsort_p: [_argsort], shape.slice_p: [_end_of_order]}
