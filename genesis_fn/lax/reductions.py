"""Reductions with any associative function, over whole axes or over sliding windows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import axes_of, fused, integers
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import reduce as builtin
from genesis_fn.primitives import shape as shapes
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Concrete,
    Shape,
    ShapeError,
    dtypes,
    error,
    operand,
    stage,
    unwrap,
)
from genesis_fn.primitives.core.values import settle
from genesis_fn.primitives.pooling import pool_max_p, pool_min_p
from genesis_fn.primitives.windows import Window, windows
from genesis_fn.transforms.batching import flat_vmap
from genesis_fn.transforms.pytrees import expect_structure, flatten

from .padding import dilated, one_each, padded, padtype_to_pads, pairs_of

_Widths = tuple[tuple[int, int, int], ...]
_REDUCTIONS = (
    builtin.reduce_sum_p,
    builtin.reduce_prod_p,
    builtin.reduce_max_p,
    builtin.reduce_min_p,
)
_POOLING = {builtin.reduce_max_p: pool_max_p, builtin.reduce_min_p: pool_min_p}


class _Fold:
    """A tree of operands, their initial values, and the user's function of two such trees."""

    def __init__(self, op: str, operands: Any, initial: Any, function: Callable[..., Any]) -> None:
        leaves, self.structure = flatten(operands)
        starts, structure = flatten(initial)
        expect_structure(op, "initial values", self.structure, structure)
        self.op, self.function = op, function
        self.arrays = [operand(leaf, op) for leaf in leaves]
        self.starts = [settle(unwrap(s, op)[0], x.dtype) for s, x in zip(starts, self.arrays)]
        if len({x.shape for x in self.arrays}) != 1 or any(s.shape for s in self.starts):
            got = [x.type for x in self.arrays + self.starts]
            raise error(ShapeError, op, "operands of one shape and scalar initial values", got)

    def combine(self, *scalars: Array) -> list[Array]:
        count = len(self.arrays)
        pair = map(self.structure.unflatten, (scalars[:count], scalars[count:]))
        results, structure = flatten(self.function(*pair))
        expect_structure(self.op, "a result", self.structure, structure)
        return [settle(unwrap(y, self.op)[0], x.dtype) for y, x in zip(results, self.arrays)]

    def known_reduction(self) -> builtin.Reduction | None:
        """The built-in reduction that the function amounts to, however it is spelled."""
        dtype = self.arrays[0].dtype
        if len(self.arrays) > 1:
            return None
        program, _ = stage(self.combine, [ArrayType((), dtype)] * 2, self.op)
        if len(program.equations) != 1:
            return None
        (equation,) = program.equations
        if set(equation.inputs) != set(program.inputs) or equation.outputs != program.outputs:
            return None
        logical: dict[Any, Any] = {ew.or_p: ew.maximum_p, ew.and_p: ew.minimum_p}
        step = logical.get(equation.primitive) if dtype == dtypes.BOOL else None
        return next((r for r in _REDUCTIONS if r.combine is (step or equation.primitive)), None)

    def start_unless_neutral(self, reduction: builtin.Reduction) -> Array | None:
        (start,) = self.starts
        neutral = isinstance(start, Concrete) and start.item() == reduction.identity(start.dtype)
        return None if neutral else start

    def by_halves(self, arrays: Sequence[Array], axes: Shape) -> Any:
        """Combine neighbours, the initial value first, until one element is left."""
        shape, kept = arrays[0].shape, builtin.other_axes(arrays[0].ndim, axes)
        result_shape = [shape[axis] for axis in kept]
        count, width = math.prod(shape[axis] for axis in axes), math.prod(result_shape)
        rows = [shapes.reshape(shapes.transpose(x, axes + kept), (count, width)) for x in arrays]
        rows = [padded(x, [(1, 0, 0), (0, 0, 0)], s) for x, s in zip(rows, self.starts)]
        while (count := rows[0].shape[0]) > 1:
            half = count // 2, width
            sides = [shapes.static_slice(x, (n, 0), half, (2, 1)) for n in (0, 1) for x in rows]
            lanes = [shapes.reshape(x, (math.prod(half),)) for x in sides]
            merged = flat_vmap(self.combine, lanes, [True] * len(lanes))[0]
            parts = [[shapes.reshape(shapes.broadcast(y, lanes[0].shape), half)] for y in merged]
            for part, x in zip(parts, rows if count % 2 else ()):
                part.append(shapes.slice_axis(x, 0, count - 1, 1))
            rows = [shapes.concatenate(part, 0) for part in parts]
        return self.structure.unflatten(shapes.reshape(x, result_shape) for x in rows)


def reduce(
    operands: Any, init_values: Any, computation: Callable[..., Any], dimensions: Sequence[int]
) -> Any:
    """Fold the axes `dimensions` of an array, or a tree of them, with an associative function."""
    fold = _Fold("reduce", operands, init_values, computation)
    axes = axes_of("reduce", dimensions, fold.arrays[0])
    if (reduction := fold.known_reduction()) is None:
        return fold.by_halves(fold.arrays, axes)
    result, start = reduction.over(fold.arrays[0], axes), fold.start_unless_neutral(reduction)
    return fold.structure.unflatten([_from_start(reduction, start, result)])


def _from_start(reduction: builtin.Reduction, start: Array | None, result: Array) -> Array:
    return result if start is None else reduction.combine.bind(start, result)


def _windows_of(x: Array, fill: Array | None, widths: _Widths, spec: tuple[Window, ...]) -> Array:
    x = padded(x, widths, fill)
    return windows(x, spec) if spec else x


@fused("reduction", "widths", "spec")
def _pool(
    x: Array,
    start: Array | None,
    reduction: builtin.Reduction,
    widths: _Widths,
    spec: tuple[Window, ...],
) -> Array:
    neutral = reduction.identity(x.dtype)
    every = _windows_of(x, ew.like(x, neutral) if neutral else None, widths, spec)
    return _from_start(reduction, start, reduction.over(every, range(x.ndim, every.ndim)))


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[..., Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Fold each window with an associative function: pooling, with `lax.max` or `lax.add`.

    Sizes are given for every axis. Of tied maxima in a window, the first gets the gradient.
    """
    op = "reduce_window"
    fold = _Fold(op, operand, init_value, computation)
    x = fold.arrays[0]
    sizes = one_each(op, "window sizes", integers(window_dimensions), x.ndim)
    strides = one_each(op, "strides", window_strides, x.ndim)
    spread = one_each(op, "base dilations", base_dilation, x.ndim)
    dilations = one_each(op, "window dilations", window_dilation, x.ndim)
    if isinstance(padding, str):
        padding = padtype_to_pads(x.shape, list(map(dilated, sizes, dilations)), strides, padding)
    widths = tuple((*pair, n - 1) for pair, n in zip(pairs_of(op, padding, x.ndim), spread))
    every = map(Window, range(x.ndim), sizes, strides, dilations)
    spec = tuple(window for window in every if window.size > 1 or window.stride > 1)
    if (reduction := fold.known_reduction()) is None:
        views = [_windows_of(*pair, widths, spec) for pair in zip(fold.arrays, fold.starts)]
        return fold.by_halves(views, tuple(range(x.ndim, views[0].ndim)))
    start = fold.start_unless_neutral(reduction)
    result = _pool(x, start, _POOLING.get(reduction, reduction), widths, spec)
    return fold.structure.unflatten([result])


def _over_axes(op: str, function: Callable[..., Array], what: str) -> Callable[..., Array]:
    def reduction(operand: Any, axes: Sequence[int]) -> Array:
        x = jnp.asarray(operand)
        return jnp.astype(function(x, axes_of(op, axes, x)), x.dtype)

    reduction.__name__ = reduction.__qualname__ = op
    reduction.__doc__ = f"The {what} over `axes`, in the operand's dtype."
    return reduction


reduce_sum = _over_axes("reduce_sum", jnp.sum, "sum")
reduce_prod = _over_axes("reduce_prod", jnp.prod, "product")
reduce_max = _over_axes("reduce_max", jnp.max, "maximum")
reduce_min = _over_axes("reduce_min", jnp.min, "minimum")
