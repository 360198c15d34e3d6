"""Sorting as programs of gathers: short runs by counting, then merges by binary search."""

from genesis_fn.backends.compiler.simplify import Rewrites, Simplifier
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape
from genesis_fn.primitives.core import Array, ArrayType, dtypes
from genesis_fn.primitives.core.dtypes import INT32, INT64, KIND
from genesis_fn.primitives.indexing import gather, scatter
from genesis_fn.primitives.reduce import reduce_sum
from genesis_fn.primitives.sorting import argsort_p, take_along

from .legalize import ordered_bits

LONGEST_RUN = 256


def _sorted_runs(keys: Array) -> Array:
    """Each row of distinct keys in order: a key's place is the number of smaller ones."""
    rows, n = keys.shape
    own, others = (shape.broadcast(keys, (rows, n, n), (0, axis)) for axis in (1, 2))
    ranks = reduce_sum(ew.cast(others < own, INT32), (2,))
    return scatter(shape.zeros(keys.type), [shape.iota(keys.shape, 0), ranks], keys, "set", True)


def _merged_pairs(runs: Array) -> Array:
    """Sorted rows, merged two by two. Each place finds how many before it are from the first."""
    count, n = runs.shape
    grid = count // 2, 2 * n
    left, place = 2 * shape.iota(grid, 0), shape.iota(grid, 1)
    taken, most = ew.maximum(place - n, ew.like(place, 0)), ew.minimum(place, ew.like(place, n))
    for bit in reversed(range(n.bit_length())):
        more = taken + (1 << bit)
        earlier = gather(runs, [left, more - 1]) < gather(runs, [left + 1, place - more])
        taken = ew.select((more <= most) & earlier, more, taken)
    first, second = gather(runs, [left, taken]), gather(runs, [left + 1, place - taken])
    return ew.select((place - taken >= n) | ((taken < n) & (first < second)), first, second)


def _order(keys: Array) -> Array:
    """The stable order of rows of int32. With its position in the low bits, a key is distinct."""
    rows, n = keys.shape
    merges = max(-(-n // LONGEST_RUN) - 1, 0).bit_length()
    run = -(-n // (1 << merges))
    if extra := (run << merges) - n:
        keys = shape.concatenate([keys, shape.full(ArrayType((rows, extra), INT32), 2**31 - 1)], 1)
    packed = (ew.cast(keys, INT64) << 32) | shape.iota(keys.shape, 1, INT64)
    runs = _sorted_runs(shape.reshape(packed, (rows << merges, run)))
    for _ in range(merges):
        runs = _merged_pairs(runs)
    return ew.cast(shape.slice_axis(runs, 1, 0, n), INT32)


def _argsort(s: Simplifier, x: Array) -> Array:
    keys = shape.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
    if KIND[x.dtype] == "f":  # adding 0 turns -0.0 into 0.0
        keys = ordered_bits(ew.cast(keys, dtypes.accumulator(x.dtype)) + 0.0, nan_is_highest=True)
    elif x.dtype in (dtypes.UINT32, dtypes.UINT64):
        keys = ew.bitcast(keys ^ (1 << 8 * x.itemsize - 1), INT64 if x.itemsize == 8 else INT32)
    if keys.itemsize < 8:
        return shape.reshape(_order(ew.cast(keys, INT32)), x.shape)
    by_low_half = _order(ew.cast(keys ^ (1 << 31), INT32))
    high_half = take_along(ew.cast(keys >> 32, INT32), by_low_half, 1)
    return shape.reshape(take_along(by_low_half, _order(high_half), 1), x.shape)


SORTING: Rewrites = {argsort_p: [_argsort]}
