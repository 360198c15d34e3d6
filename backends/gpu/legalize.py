"""Rewrites into what GPU kernels can do. A kernel scatters only to distinct places, or with
integer atomics, whose order does not change the result."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from genesis_fn.backends.compiler.algebra import arranged
from genesis_fn.backends.compiler.rows import along_row_p
from genesis_fn.backends.compiler.simplify import Rewrites, Simplifier
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape
from genesis_fn.primitives.control import scan_p
from genesis_fn.primitives.core import Array, ArrayType, dtypes, scalar, stage_closed
from genesis_fn.primitives.core.dtypes import BOOL, FLOAT64, INT32, INT64, KIND
from genesis_fn.primitives.cumulative import REDUCTIONS, cumulative, cumulative_p
from genesis_fn.primitives.indexing import COMBINERS, gather, last_writer, scatter, scatter_p

SHORT_SCAN = 16  # up to here a masked sum does, which fuses into anything
DENSE_WORK = 1 << 23  # comparisons that cost less than the launches of a real scatter


def _by_comparison(
    s: Simplifier, x: Array, updates: Array, *indices: Array, combine: str, unique: bool
) -> Array | None:
    """Each element of the result looks for its own updates. This form fuses like any other."""
    rank = indices[0].ndim
    labels = list(range(x.ndim, x.ndim + rank))
    compared = []
    for axis, index in enumerate(indices):
        own = s.counted_axis(index)
        if own is not None and labels[own] >= x.ndim and index.shape[own] == x.shape[axis]:
            labels[own] = axis
        elif not (x.shape[axis] == 1 and s.uniform(index) == 0):
            compared.append(axis)
    lengths = dict(zip(labels, indices[0].shape))
    labels = [label for label in labels if label < x.ndim or lengths[label] > 1]
    searched = [label for label in labels if label >= x.ndim]
    counts, grid = ([lengths[label] for label in some] for some in (searched, labels))
    count, places = math.prod(counts), math.prod(x.shape[axis] for axis in compared)
    is_free = count <= 4 and (places <= 64 or s.uniform(x) is not None)
    if not (is_free or (not unique and count * x.size <= DENSE_WORK)):
        return None
    if combine == "set" and count > 1:
        return None
    every, sizes = [*range(x.ndim), *searched], [*x.shape, *counts]
    hit = shape.full(ArrayType(tuple(sizes), BOOL), True)
    for number, axis in enumerate(compared):
        index = ew.cast(indices[axis], dtypes.promote_types(indices[axis].dtype, INT32))
        equal = arranged(shape.reshape(index, grid), labels, every, sizes) == shape.iota(
            sizes, axis, index.dtype
        )
        hit = hit & equal if number else equal
    updates = shape.reshape(updates, (*grid, *updates.shape[rank:]))
    values = arranged(updates, [*labels, *range(len(indices), x.ndim)], every, sizes)
    if combine == "set":
        return ew.select(hit, values, x)
    reduction = REDUCTIONS[combine]
    terms = ew.select(hit, values, scalar(reduction.identity(x.dtype), x.dtype))
    total = reduction.over(terms, range(x.ndim, len(sizes)))
    return total if combine == "add" and s.uniform(x) == 0 else reduction.combine.bind(x, total)


def _scatter(
    s: Simplifier, x: Array, updates: Array, *indices: Array, combine: str, unique: bool
) -> Array | None:
    if combine == "set":
        if unique:
            return None
        numbers, writers = last_writer(x.shape[: len(indices)], indices)
        first = ew.select(gather(writers, indices) == numbers, indices[0], ew.like(indices[0], -1))
        return scatter(x, [first, *indices[1:]], updates, "set", unique=True)
    if unique:
        return scatter(
            x, indices, COMBINERS[combine].bind(gather(x, indices), updates), "set", True
        )
    if combine == "mul":
        return _one_by_one(x, updates, indices, combine)
    if KIND[x.dtype] == "f":
        return (
            _exact_sum(x, updates, indices)
            if combine == "add"
            else _extremum(x, updates, indices, combine)
        )
    if x.dtype.itemsize < 4:
        return ew.cast(
            scatter(ew.cast(x, INT32), indices, ew.cast(updates, INT32), combine), x.dtype
        )
    return None


def _flat_updates(updates: Array, indices: Sequence[Array]) -> list[Array]:
    count, rank = indices[0].size, indices[0].ndim
    return [shape.reshape(a, (count, *a.shape[rank:])) for a in (updates, *indices)]


def _one_by_one(x: Array, updates: Array, indices: Sequence[Array], combine: str) -> Array:
    rows = _flat_updates(updates, indices)
    types = [x.type, *(ArrayType(row.shape[1:], row.dtype) for row in rows)]
    body = stage_closed(lambda total, update, *at: [scatter(total, at, update, combine)], types)
    params = {"consts": 0, "carries": 1, "length": len(rows[0]), "reverse": False, "bounded": True}
    return scan_p.bind_all(x, *rows, body=body, **params)[0]


def _flipped(bits: Array) -> Array:
    return ew.select(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def ordered_bits(x: Array, nan_is_highest: bool) -> Array:
    """Floats order like integers once the negative ones have their magnitude bits flipped."""
    integer = np.dtype(f"i{x.itemsize}")
    nan = scalar(dtypes.extreme(integer, nan_is_highest), integer)
    return ew.select(x == x, _flipped(ew.bitcast(x, integer)), nan)


def from_ordered_bits(bits: Array) -> Array:
    return ew.bitcast(_flipped(bits), np.dtype(f"f{bits.itemsize}"))


def _extremum(x: Array, updates: Array, indices: Sequence[Array], combine: str) -> Array:
    wide = dtypes.accumulator(x.dtype)
    start, keys = (ordered_bits(ew.cast(a, wide), combine == "max") for a in (x, updates))
    return ew.cast(from_ordered_bits(scatter(start, indices, keys, combine)), x.dtype)


def _times_power_of_two(x: Array, exponent: Array, halves: int) -> Array:
    """Scale a float64 exactly. Two `halves` reach beyond the exponent range of one."""
    first = exponent // halves
    for part in [first, exponent - first][:halves]:
        x = x * ew.bitcast(ew.cast(part + 1023, INT64) << 52, FLOAT64)
    return x


def _exact_sum(x: Array, updates: Array, indices: Sequence[Array]) -> Array:
    """Add in 64-bit fixed point, scaled for each element by the largest of its updates."""
    updates, *indices = _flat_updates(updates, indices)
    count, places = len(updates), x.shape[: len(indices)]
    owners, slots, sums_shape = None, indices, x.shape
    if 2 * count < math.prod(places):  # few places are hit: each keeps its sum beside one update
        owners = last_writer(places, indices)[1]
        slots, sums_shape = [gather(owners + 1, indices) - 1], updates.shape

    def totals(terms: Array, combine: str) -> Array:
        return scatter(shape.zeros(ArrayType(sums_shape, terms.dtype)), slots, terms, combine)

    values, limbs = ew.cast(updates, FLOAT64), 2 if x.dtype == FLOAT64 else 1
    exponents = totals(ew.cast((ew.bitcast(values, INT64) >> 52) & 2047, INT32), "max")
    room = 62 - count.bit_length()

    def scaling(exponents: Array) -> Array:
        return room + 1022 - ew.maximum(exponents, ew.like(exponents, 0 if limbs == 2 else 800))

    own = gather(exponents, slots)
    scaled = _times_power_of_two(values, scaling(ew.minimum(own, ew.like(own, 2046))), limbs)
    whole = ew.round_p.bind(scaled)
    # Where a term is not finite, the sum counts those above and below zero instead; NaN is both.
    signs = ew.cast(~(values < np.inf), INT64) + (ew.cast(~(values > -np.inf), INT64) << 32)
    sums = totals(ew.select(own == 2047, signs, ew.cast(whole, INT64)), "add")
    total = ew.cast(sums, FLOAT64)
    if limbs == 2:
        rest = totals(ew.cast((scaled - whole) * 2.0**room, INT64), "add")
        total = total + ew.cast(rest, FLOAT64) * 2.0**-room
    total = _times_power_of_two(total, -scaling(exponents), limbs)
    infinity = ew.like(total, np.inf)
    unbounded = ew.keep((sums & 0xFFFFFFFF) != 0, infinity) - ew.keep((sums >> 32) != 0, infinity)
    wide = dtypes.accumulator(x.dtype)
    total = ew.cast(ew.select(exponents == 2047, unbounded, total), wide)
    return ew.cast(
        ew.cast(x, wide) + (total if owners is None else gather(total, [owners])), x.dtype
    )


def _running_total(s: Simplifier, x: Array, *, axis: int, reverse: bool, combine: str) -> Any:
    """A scan on chip for each block of a row, after the totals of the blocks before it."""
    n, last, reduction = x.shape[axis], x.ndim - 1, REDUCTIONS[combine]
    if n <= SHORT_SCAN or x.dtype == BOOL:
        return None
    flipped = (axis,) if reverse else ()
    rows = shape.move_axis(shape.flip(x, flipped), axis, last)
    rows = ew.cast(rows, dtypes.accumulator(x.dtype))
    # Across the contiguous axis, a tile needs room for many columns.
    block = 8192 if math.prod(x.shape[axis + 1 :]) < 8 else 256
    if n <= block:
        totals = along_row_p.bind(rows, how=reduction.combine.name)
    else:
        block, identity = block // 2, reduction.identity(rows.dtype)
        count, outer = -(-n // block), rows.shape[:-1]
        padded = shape.pad(rows, [(0, 0, 0)] * last + [(0, count * block - n, 0)])
        blocks = shape.reshape(padded, (*outer, count, block))
        ends = cumulative(reduction.over(blocks, (last + 1,)), last, combine)
        first = shape.full(ArrayType((*outer, 1), rows.dtype), identity)
        before = shape.concatenate([first, shape.slice_axis(ends, last, 0, count - 1)], last)
        inner = along_row_p.bind(blocks, how=reduction.combine.name)
        totals = reduction.combine.bind(shape.broadcast(before, inner.shape, range(x.ndim)), inner)
        totals = shape.slice_axis(shape.reshape(totals, padded.shape), last, 0, n)
    return shape.flip(shape.move_axis(ew.cast(totals, x.dtype), last, axis), flipped)


LEGALIZE: Rewrites = {
    cumulative_p: [_running_total],
    scatter_p: [_by_comparison, _scatter],
}
