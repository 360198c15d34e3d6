"""Running sums, products and extrema along an axis."""

import itertools
import math
from typing import Any

import numpy as np

from . import elementwise as ew
from .core import Array, ArrayType, NumpyArray, Primitive, dtypes, expect
from .indexing import COMBINERS, scatter
from .reduce import Reduction, reduce_max_p, reduce_min_p, reduce_prod_p, reduce_sum_p
from .shape import (
    broadcast,
    concatenate,
    expect_axes,
    flip,
    full,
    iota,
    move_axis,
    replaced,
    reshape,
    slice_axis,
    zeros,
)

REDUCTIONS = {"add": reduce_sum_p, "mul": reduce_prod_p, "min": reduce_min_p, "max": reduce_max_p}
_BLOCK, _LONG_ROW, _LONG_SUM = 16, 128, 4096


def _infer(x: ArrayType, *, axis: int, reverse: bool, combine: str) -> ArrayType:
    expect_axes((axis,), x.ndim)
    expect(combine in COMBINERS, "add, mul, min or max", ValueError)
    expect(dtypes.KIND[x.dtype] in COMBINERS[combine].kinds, "a real operand", TypeError)
    return x


def _forward(x: NumpyArray, *, axis: int, reverse: bool, combine: str) -> Any:
    ufunc: Any = COMBINERS[combine].forward
    axes = (axis,) if reverse else ()
    terms, wide = np.flip(x, axes), dtypes.accumulator(x.dtype)
    if combine == "add" and x.shape[axis] > _LONG_SUM and wide in dtypes.INEXACT:
        wide = dtypes.promote_types(wide, dtypes.FLOAT64)  # in float32 a count stops at 2**24
    if math.prod(x.shape[axis + 1 :]) < _LONG_ROW:
        totals = ufunc.accumulate(terms, axis, wide)
    else:  # NumPy would go down one column at a time
        totals = terms.astype(wide, order="C")
        for before, row in itertools.pairwise(np.moveaxis(totals, axis, 0)):
            ufunc(before, row, out=row)
    return np.flip(totals, axes).astype(x.dtype, copy=False)


def _shifted(x: Array, axis: int, steps: int, reverse: bool, fill: Any) -> Array:
    """`x` moved `steps` along `axis`, or back along it, with `fill` coming in."""
    new = full(ArrayType(replaced(x.shape, axis, steps), x.dtype), fill)
    old = slice_axis(x, axis, steps if reverse else 0, x.shape[axis] - steps)
    return concatenate([old, new] if reverse else [new, old], axis)


def _by_blocks(x: Array, reduction: Reduction) -> Array:
    """Running totals along the last axis: a masked reduction in each block, after those before."""
    *rows, n = x.shape
    last, identity = len(rows), reduction.identity(x.dtype)
    if n <= _BLOCK:
        square = (*rows, n, n)
        earlier = iota(square, last + 1) <= iota(square, last)
        terms = broadcast(x, square, (*range(last), last + 1))
        return reduction.over(ew.select(earlier, terms, ew.like(x, identity)), (last + 1,))
    count = -(-n // _BLOCK)
    if extra := count * _BLOCK - n:
        x = concatenate([x, full(ArrayType((*rows, extra), x.dtype), identity)], last)
    blocks = reshape(x, (*rows, count, _BLOCK))
    totals = _by_blocks(reduction.over(blocks, (last + 1,)), reduction)
    before = broadcast(_shifted(totals, last, 1, False, identity), blocks.shape, range(last + 1))
    result = reduction.combine.bind(before, _by_blocks(blocks, reduction))
    return slice_axis(reshape(result, x.shape), last, 0, n)


def _expand(x: Array, *, axis: int, reverse: bool, combine: str) -> Array:
    axes, last = (axis,) if reverse else (), x.ndim - 1
    rows = ew.cast(move_axis(flip(x, axes), axis, last), dtypes.accumulator(x.dtype))
    totals = ew.cast(_by_blocks(rows, REDUCTIONS[combine]), x.dtype)
    return flip(move_axis(totals, last, axis), axes)


def _product_vjp(g: Array, out: Array, x: Array, axis: int, reverse: bool) -> Array:
    """Solves `later[i] = g[i] + x[i + 1] * later[i + 1]` by doubling. Dividing would fail on 0."""
    later, factor, steps = g, _shifted(x, axis, 1, not reverse, 0), 1
    while steps < x.shape[axis]:
        later = later + factor * _shifted(later, axis, steps, not reverse, 0)
        factor = factor * _shifted(factor, axis, steps, not reverse, 0)
        steps *= 2
    return later * _shifted(out, axis, 1, reverse, 1)


def _vjp(g: Array, out: Array, x: Array, *, axis: int, reverse: bool, combine: str) -> Array:
    if combine == "add" or x.shape[axis] == 0:
        return cumulative(g, axis, "add", not reverse)
    if combine == "mul":
        return _product_vjp(g, out, x, axis, reverse)
    place = iota(x.shape, axis)
    records = ew.select(x == out, place, ew.like(place, x.shape[axis] if reverse else -1))
    source = cumulative(records, axis, "min" if reverse else "max", reverse)
    indices = [source if n == axis else iota(x.shape, n) for n in range(x.ndim)]
    return scatter(zeros(x.type), indices, g, "add")


# Element `i` of the result combines the elements up to `i`, or with `reverse` those from `i` on.
# 16-bit floats accumulate in float32.
cumulative_p: Primitive = Primitive(
    "cumulative",
    forward=_forward,
    infer=_infer,
    expand=_expand,
    vjp=[_vjp],
    pull_mask=lambda _, mask, out, x, axis, reverse, combine: cumulative(
        mask, axis, "max", not reverse
    ),
    batch=lambda args, _, axis, **rest: cumulative(args[0], axis + 1, **rest),
)


def cumulative(x: Array, axis: int, combine: str, reverse: bool = False) -> Array:
    return cumulative_p.bind(x, axis=axis, reverse=reverse, combine=combine)
