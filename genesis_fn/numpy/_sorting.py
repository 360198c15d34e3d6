"""Sorting, searching and sets."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from genesis_fn.primitives import complex as cx
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives import sorting
from genesis_fn.primitives.core import Array, ArrayType, canonical_axis, error, operand
from genesis_fn.primitives.core.dtypes import INT32
from genesis_fn.primitives.cumulative import cumulative
from genesis_fn.primitives.indexing import gather
from genesis_fn.typing import ArrayLike

from ._arguments import along, as_shape, common, expect_among, expect_ndim, known, rearranges
from ._creation import asarray, zeros
from ._indexing import as_index, first_true
from ._shapes import concatenate, ravel
from ._taking import extract
from ._ufuncs import where

__all__ = [
    "argpartition", "argsort", "digitize", "intersect1d", "isin", "lexsort", "partition",
    "searchsorted", "setdiff1d", "setxor1d", "sort", "union1d", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip

_FEW = 32  # up to this many elements, comparing with each beats a search


def _order(keys: Sequence[Array], axis: int, descending: bool = False) -> Array:
    """By the last key first. Complex numbers go by their real part, then by their imaginary."""
    parts = [(cx.imag(key), cx.real(key)) if cx.is_complex(key) else (key,) for key in keys]
    return sorting.lexsort([part for own in parts for part in own], axis, descending)


def _expect_plain_order(kind: None, order: None) -> None:
    expect_among("sort", "kind", kind, None, "stable")
    expect_among("sort", "order", order, None)


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """The positions that sort `a` along `axis`. It is always stable, and NaN is the largest."""
    _expect_plain_order(kind, order)
    x, axis = along("sort", operand(a, "sort"), axis)
    return _order([x], axis, descending)


@rearranges
def sort(
    a: Array,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """`a` sorted along `axis`, with NaN as the largest value."""
    a, axis = along("sort", a, axis)
    _expect_plain_order(kind, order)
    if cx.is_complex(a):
        return sorting.take_along(a, _order([a], axis, descending), axis)
    return sorting.sort(a, axis, descending)


def lexsort(keys: Any, axis: int = -1) -> Array:
    """The positions that sort by the last of `keys`, then by the one before it, and so on."""
    arrays = [operand(key, "lexsort") for key in keys]
    if len(shapes := {key.shape for key in arrays}) != 1:
        raise error(ValueError, "lexsort", "some keys, all of one shape", sorted(shapes), *arrays)
    return _order(arrays, canonical_axis("lexsort", axis, arrays[0].ndim))


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """Positions with that of the `kth` smallest in place, and those of smaller values before it."""
    order = argsort(a, axis)
    if not -order.shape[axis] <= kth < order.shape[axis]:
        raise error(ValueError, "partition", f"kth within an axis of size {order.shape[axis]}", kth)
    return order


@rearranges
def partition(a: Array, kth: int, axis: int = -1) -> Array:
    """`a` with its `kth` smallest value in sorted position, and the smaller ones before it."""
    return sorting.take_along(a, argpartition(a, kth, axis), axis % a.ndim)


def _sorts_before(x: Array, y: Array) -> Array:
    return (x < y) | ((y != y) & (x == x))


def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    method: str = "scan",
) -> Array:
    """Where `v` would go into the sorted vector `a`: before equal elements, or "right" of them."""
    expect_among("searchsorted", "side", side, "left", "right")
    expect_among("searchsorted", "method", method, "scan", "scan_unrolled", "sort", "compare_all")
    (ordered, values), _ = common("searchsorted", (a, v))
    expect_ndim("searchsorted", ordered, 1, 1)
    ordered = ordered if sorter is None else ordered[as_index(sorter, "searchsorted")]
    size = ordered.size
    passed = sh.zeros(ArrayType(values.shape, INT32))
    for bit in reversed(range(size.bit_length())):
        further = passed + (1 << bit)
        last = gather(ordered, [further - 1])
        goes_on = _sorts_before(last, values) if side == "left" else ~_sorts_before(values, last)
        passed = ew.select(goes_on & (further <= size), further, passed)
    return passed


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    """The number of the bin that each value falls in; the edges `bins` rise or fall."""
    edges, side = operand(bins, "digitize"), "left" if right else "right"
    rising = searchsorted(edges, x, side)
    if edges.size < 2:
        return rising
    return ew.select(edges[-1] >= edges[0], rising, edges.size - searchsorted(edges[::-1], x, side))


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along `axis`, in order.

    On request also their first positions, the index that rebuilds `ar`, and their counts. Under
    `jit` give `size`: the result is cut to it, or padded with `fill_value` (default: the smallest).
    """
    whole = operand(ar, "unique")
    x, position = along("unique", whole, axis)
    x = sh.move_axis(x, position, 0)
    n, width = len(x), math.prod(x.shape[1:])
    rows = x.reshape(n, width)
    order = _order(list(rows.T)[::-1], 0) if width else sh.iota((n,), 0)
    rows = gather(rows, [order])
    earlier, later = rows[:-1], rows[1:]
    differ = earlier != later
    differ = differ & ((earlier == earlier) | (later == later)) if equal_nan else differ
    starts = concatenate([asarray([True]), differ.any(1)])[:n]
    if size is None:
        size = int(known("unique", starts.sum(), "Pass size=n with a static n"))
    places = first_true(starts, *as_shape("unique", size))
    first = gather(order, [ew.maximum(places, ew.like(places, 0))])
    values = gather(x, [first])
    if fill_value is not None:
        found = sh.broadcast(places >= 0, values.shape, (0,))
        values = where(found, values, asarray(fill_value, x.dtype))
    results = [sh.move_axis(values, 0, position)] + [first] * return_index
    group = cumulative(ew.cast(starts, INT32), 0, "add") - 1
    if return_inverse:
        inverse = zeros(n, INT32).at[order].set(group, unique_indices=True)
        results.append(inverse.reshape(whole.shape) if axis is None else inverse)
    if return_counts:
        results.append(zeros(size, INT32).at[group].add(1, mode="drop"))
    return tuple(results) if len(results) > 1 else results[0]


class _UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class _UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class _UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None) -> _UniqueAll:
    """Everything that `unique` can give. Each NaN is distinct."""
    return _UniqueAll(
        *unique(x, True, True, True, equal_nan=False, size=size, fill_value=fill_value)
    )


def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None
) -> _UniqueCounts:
    """The distinct values and their counts."""
    found = unique_all(x, size=size, fill_value=fill_value)
    return _UniqueCounts(found.values, found.counts)


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None
) -> _UniqueInverse:
    """The distinct values and the index into them that rebuilds `x`."""
    found = unique_all(x, size=size, fill_value=fill_value)
    return _UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The distinct values. Each NaN is distinct."""
    values: Array = unique(x, equal_nan=False, size=size, fill_value=fill_value)
    return values


def isin(
    element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False
) -> Array:
    """Whether each element is among `test_elements`."""
    (x, members), _ = common("isin", (element, ravel(test_elements)))
    if members.size <= _FEW or cx.is_complex(x):
        found = (x[..., None] == members).any(-1)
    else:
        members = sort(members)
        found = members.take(searchsorted(members, x), mode="clip") == x
    return ~found if invert else found


def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: Any = None
) -> Array:
    """The distinct values of either array, in order."""
    values: Array = unique(concatenate([ar1, ar2], None), size=size, fill_value=fill_value)
    return values


def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The distinct values of both arrays, in order. It does not work under `jit`."""
    values = unique(ar1)
    return extract(isin(values, ar2), values)


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The distinct values of `ar1` that are not in `ar2`. It does not work under `jit`."""
    values = ravel(ar1) if assume_unique else unique(ar1)
    return extract(~isin(values, ar2), values)


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The distinct values of exactly one array, in order. It does not work under `jit`."""
    return union1d(setdiff1d(ar1, ar2), setdiff1d(ar2, ar1))
