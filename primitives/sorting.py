"""Sorting, and the positions that sort."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import elementwise as ew
from .core import Array, ArrayType, NumpyArray, Primitive, dtypes, expect
from .core.dtypes import FLOAT32, INT32, KIND
from .indexing import gather, scatter
from .shape import flip, iota, move_axis, slice_axis, zeros

LONG_ROW = 64  # from here on, packing pays for itself


def _ordered_bits(x: NumpyArray) -> NumpyArray:
    """int32 values that compare as the elements of `x`, which has at most 32 bits, are sorted."""
    if KIND[x.dtype] != "f":
        return (x ^ np.uint32(2**31)).view(INT32) if x.dtype == dtypes.UINT32 else x.astype(INT32)
    bits = np.add(x, np.float32(0), dtype=FLOAT32).view(INT32)  # adding 0 turns -0.0 into 0.0
    bits ^= (bits >> 31) & (2**31 - 1)
    np.copyto(bits, 2**31 - 1, where=x != x)
    return bits


def sort_keys(x: NumpyArray) -> NumpyArray:
    """Each element's order in the high 32 bits, and its position in the low ones.

    All keys are distinct, so NumPy's vectorised sort, which is many times faster than its stable
    one, gives the stable order.
    """
    keys = _ordered_bits(x).astype(np.int64, order="C")
    keys <<= 32
    keys |= np.arange(x.shape[-1])
    return keys


def _argsort(x: NumpyArray) -> Any:
    x = x.astype(FLOAT32) if x.dtype in dtypes.HALVES else x
    if x.itemsize > 4 or x.shape[-1] < LONG_ROW:
        return np.argsort(x, kind="stable").astype(INT32)
    keys = sort_keys(x)
    keys.sort()
    return keys.astype(INT32)


def _argsort_type(x: ArrayType) -> ArrayType:
    expect(x.ndim > 0, "an array with at least one axis")
    expect(KIND[x.dtype] != "c", "a real operand", TypeError)
    return ArrayType(x.shape, INT32)


# The positions that sort each row along the last axis: ascending and stable, with NaN last and
# -0.0 equal to 0.0.
argsort_p: Primitive = Primitive(
    "argsort",
    forward=_argsort,
    infer=_argsort_type,
    vjp=[None],
    batch=lambda args, _: argsort_p.bind(args[0]),
)


def argsort(x: Array, axis: int, descending: bool = False) -> Array:
    """The stable order along `axis`, in which NaN is the largest value."""
    if descending:  # sorting backwards keeps equal elements in their first order
        order = flip(argsort(flip(x, (axis,)), axis), (axis,))
        return ew.sub(ew.like(order, x.shape[axis] - 1), order)
    return move_axis(argsort_p.bind(move_axis(x, axis, x.ndim - 1)), x.ndim - 1, axis)


def along(index: Array, axis: int) -> list[Array]:
    """Indices for every axis: `index` for `axis`, and each element's own for the others."""
    return [index if n == axis else iota(index.shape, n) for n in range(index.ndim)]


def take_along(x: Array, index: Array, axis: int) -> Array:
    """From each line of `x` along `axis`, the elements at that line's `index`."""
    return gather(x, along(index, axis))


def _sort(x: NumpyArray) -> Any:
    ordered = np.sort(x.astype(FLOAT32) if x.dtype in dtypes.HALVES else x)
    if KIND[x.dtype] == "f":  # the order of zeros' signs is all that shows a sort to be unstable
        ordered[ordered == 0] = x[x == 0]
    return ordered.astype(x.dtype, copy=False)


def _unsorted(g: Array, out: Array, x: Array) -> Array:
    return scatter(zeros(g.type), along(argsort_p.bind(x), x.ndim - 1), g, "set", unique=True)


# Each row in the order of `argsort`. Values alone are half as much to move as with positions.
sort_p: Primitive = Primitive(
    "sort",
    forward=_sort,
    infer=lambda x: ArrayType(_argsort_type(x).shape, x.dtype),
    expand=lambda x: take_along(x, argsort_p.bind(x), x.ndim - 1),
    vjp=[_unsorted],
    batch=lambda args, _: sort_p.bind(args[0]),
)


def sort(x: Array, axis: int, descending: bool = False) -> Array:
    if descending:
        return flip(sort(flip(x, (axis,)), axis), (axis,))
    return move_axis(sort_p.bind(move_axis(x, axis, x.ndim - 1)), x.ndim - 1, axis)


def lexsort(keys: Sequence[Array], axis: int, descending: bool = False) -> Array:
    """The stable order by the last of `keys`, then by the one before it, and so on."""
    order = argsort(keys[0], axis, descending)
    for key in keys[1:]:
        order = take_along(order, argsort(take_along(key, order, axis), axis, descending), axis)
    return order


def top_k(x: Array, k: int) -> tuple[Array, Array]:
    """The `k` largest values along the last axis, largest first, and their positions."""
    last = x.ndim - 1
    # As in a descending `argsort`, but cut straight after the sort, where a compiler can see it.
    highest = slice_axis(argsort_p.bind(flip(x, (last,))), last, x.shape[last] - k, k)
    positions = ew.sub(ew.like(highest, x.shape[last] - 1), flip(highest, (last,)))
    return take_along(x, positions, last), positions
