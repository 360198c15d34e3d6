"""Reductions. On bools, a sum or a maximum is `any` and a product or a minimum is `all`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import elementwise as ew
from .core import Array, ArrayType, DType, NumpyArray, Primitive, Rule, Shape, dtypes, expect, state
from .shape import (
    broadcast,
    concatenate,
    expect_axes,
    full,
    iota,
    reshape,
    shifted,
    slice_axis,
    static_slice,
    transpose,
)


def other_axes(ndim: int, axes: Sequence[int]) -> Shape:
    return tuple([axis for axis in range(ndim) if axis not in axes])


def unreduce(reduced: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """Repeat the result of a reduction over the axes that it removed."""
    return broadcast(reduced, shape, other_axes(len(shape), axes))


def identity_of(combine: Primitive, dtype: DType) -> Any:
    """The value that changes nothing when it is combined with another."""
    if combine in (ew.add_p, ew.mul_p):
        return int(combine is ew.mul_p)
    return dtypes.extreme(dtype, highest=combine is ew.minimum_p)


_RUN = 512  # the most terms that are added one after another


def float_sum(x: NumpyArray, axes: Shape) -> Any:
    """A sum whose error grows with the logarithm of its length, in the accumulator's dtype.

    NumPy's does so only along contiguous memory; elsewhere a float32 count stops at 2**24.
    """
    wide = dtypes.accumulator(x.dtype)
    shape = [x.shape[axis] for axis in other_axes(x.ndim, axes)]
    for axis in axes:
        rest = [own for own in axes if own >= axis]
        contiguous = x.flags.c_contiguous and x.dtype == wide and len(rest) == x.ndim - axis
        if contiguous or math.prod(x.shape[own] for own in rest) <= _RUN:
            break
        rows = np.moveaxis(x, axis, 0)
        while len(rows) > _RUN:
            whole = len(rows) // _RUN * _RUN
            partial = np.add.reduce(
                rows[:whole].reshape(_RUN, whole // _RUN, *rows.shape[1:]), 0, wide
            )
            partial[0] += np.add.reduce(rows[whole:], 0, wide)
            rows = partial
        x = np.expand_dims(np.add.reduce(rows, 0, wide), axis)
    return np.add.reduce(x, axes, wide).reshape(shape)


class Reduction(Primitive):
    """Folds `axes` with the elementwise op `combine`; 16-bit floats accumulate in float32."""

    def __init__(self, name: str, combine: ew.Elementwise, vjp: Rule, **rules: Any) -> None:
        self.combine = combine
        super().__init__(
            name,
            forward=self._forward,
            infer=self._infer,
            vjp=[vjp],
            batch=lambda args, _, axes: self.bind(args[0], axes=shifted(axes)),
            pull_mask=lambda _, mask, out, x, axes: unreduce(mask, x.shape, axes),
            **rules,
        )

    def identity(self, dtype: DType) -> Any:
        return identity_of(self.combine, dtype)

    def _forward(self, x: NumpyArray, *, axes: Shape) -> Any:
        dtype, size = x.dtype, x.size
        if size > _RUN and self.combine is ew.add_p and dtype in dtypes.INEXACT:
            return float_sum(x, axes).astype(dtype, copy=False)
        ufunc: Any = self.combine.forward
        if size and dtype not in dtypes.HALVES:
            return ufunc.reduce(x, axes, dtype)
        wide = dtypes.accumulator(dtype)
        return ufunc.reduce(x, axes, wide, initial=self.identity(wide)).astype(x.dtype, copy=False)

    def _infer(self, x: ArrayType, *, axes: Shape) -> ArrayType:
        expect_axes(axes, x.ndim)
        expect(dtypes.KIND[x.dtype] in self.combine.kinds, "a real operand", TypeError)
        return ArrayType(tuple(x.shape[axis] for axis in other_axes(x.ndim, axes)), x.dtype)

    def over(self, x: Array, axes: Sequence[int]) -> Array:
        return state.trace.process(self, (x,), {"axes": tuple(sorted(axes))}) if axes else x


def _extremum_vjp(g: Array, out: Array, x: Array, *, axes: Shape) -> Array:
    chosen = ew.cast(x == unreduce(out, x.shape, axes), x.dtype)
    return chosen * unreduce(g / reduce_sum(chosen, axes), x.shape, axes)


def _products_of_others(x: Array) -> Array:
    """For each element, the product of the rest of its row. Dividing would fail on zeros."""
    *rows, n = x.shape
    last = len(rows)
    if n <= 1:
        return full(x.type, 1)
    if n % 2:
        even = concatenate([x, full(ArrayType((*rows, 1), x.dtype), 1)], last)
        return slice_axis(_products_of_others(even), last, 0, n)
    left, right = (
        static_slice(x, (0,) * last + (start,), (*rows, n // 2)) for start in (0, n // 2)
    )
    outside = _products_of_others(left * right)
    return concatenate([outside * right, outside * left], last)


def _prod_vjp(g: Array, out: Array, x: Array, *, axes: Shape) -> Array:
    order = (*other_axes(x.ndim, axes), *axes)
    moved = transpose(x, order)
    rows = reshape(moved, (*out.shape, math.prod(x.shape[axis] for axis in axes)))
    others = reshape(_products_of_others(rows), moved.shape)
    return unreduce(g, x.shape, axes) * transpose(others, np.argsort(order).tolist())


reduce_sum_p = Reduction(
    "reduce_sum", ew.add_p, lambda g, out, x, axes: unreduce(g, x.shape, axes), linear=True
)
reduce_prod_p = Reduction("reduce_prod", ew.mul_p, _prod_vjp)
reduce_max_p = Reduction("reduce_max", ew.maximum_p, _extremum_vjp)
reduce_min_p = Reduction("reduce_min", ew.minimum_p, _extremum_vjp)
reduce_sum, reduce_prod = reduce_sum_p.over, reduce_prod_p.over
reduce_max, reduce_min = reduce_max_p.over, reduce_min_p.over


def _position_of(name: str, forward: Rule, reduction: Reduction) -> Primitive:
    """The first position of an axis's extremum, or of its first NaN."""

    def infer(x: ArrayType, *, axis: int, dtype: DType) -> ArrayType:
        shape = reduction.infer(x, axes=(axis,)).shape
        expect(x.shape[axis] != 0 and dtype.kind in "iu", "an axis that is not empty")
        return ArrayType(shape, dtype)

    def expand(x: Array, *, axis: int, dtype: DType) -> Array:
        found = (x == unreduce(reduction.over(x, (axis,)), x.shape, (axis,))) | (x != x)
        position = iota(x.shape, axis, dtype)
        last = ew.like(position, x.shape[axis] - 1)
        return reduce_min(ew.select(found, position, last), (axis,))

    primitive: Primitive = Primitive(
        name,
        forward=lambda x, axis, dtype: forward(x, axis).astype(dtype),
        infer=infer,
        expand=expand,
        vjp=[None],
        batch=lambda args, _, axis, dtype: primitive.bind(args[0], axis=axis + 1, dtype=dtype),
    )
    return primitive


argmax_p = _position_of("argmax", np.argmax, reduce_max_p)
argmin_p = _position_of("argmin", np.argmin, reduce_min_p)
