"""Ops that move elements without computing: index arithmetic to the compiler."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .core import (
    REGISTRY,
    Array,
    ArrayType,
    DType,
    NumpyArray,
    Primitive,
    Rule,
    Shape,
    expect,
    scalar,
)

Padding = tuple[tuple[int, int, int], ...]  # before, after and between the elements of each axis


def movement(name: str, transpose: Rule, **rules: Any) -> Primitive:
    """A linear op of one operand, whose VJP `transpose(cotangent, x)` moves masks as well."""

    def vjp(position: int, g: Array, out: Array, x: Array, **params: Any) -> Any:
        return transpose(g, x, **params)

    return Primitive(name, vjp=vjp, pull_mask=vjp, linear=True, **rules)


def shifted(axes: Sequence[int]) -> tuple[int, ...]:
    """`axes` once a batch axis stands before them."""
    return tuple(axis + 1 for axis in axes)


def expect_axes(axes: Sequence[int], ndim: int) -> None:
    ascending = all(a < b for a, b in itertools.pairwise((-1, *axes, ndim)))
    expect(ascending, f"distinct, ascending axes below {ndim}")


def _reshape_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    expect(math.prod(shape) == x.size and all(n >= 0 for n in shape), "a shape of the same size")
    return ArrayType(shape, x.dtype)


reshape_p = movement(
    "reshape",
    lambda g, x, shape: reshape(g, x.shape),
    forward=lambda x, shape: x.reshape(shape),
    infer=_reshape_type,
    batch=lambda args, _, shape: reshape(args[0], (args[0].shape[0], *shape)),
)


def reshape(x: Array, shape: Sequence[int]) -> Array:
    return x if x.type.shape == tuple(shape) else reshape_p.bind(x, shape=tuple(shape))


def _transpose_type(x: ArrayType, *, order: Shape) -> ArrayType:
    expect(sorted(order) == list(range(x.ndim)), "a permutation of the axes")
    return ArrayType(tuple(x.shape[axis] for axis in order), x.dtype)


transpose_p = movement(
    "transpose",
    lambda g, x, order: transpose(g, [order.index(axis) for axis in range(x.ndim)]),
    forward=lambda x, order: x.transpose(order),
    infer=_transpose_type,
    batch=lambda args, _, order: transpose(args[0], (0, *shifted(order))),
)


def transpose(x: Array, order: Sequence[int]) -> Array:
    return x if list(order) == list(range(x.ndim)) else transpose_p.bind(x, order=tuple(order))


def move_axis(x: Array, source: int, destination: int) -> Array:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def _broadcast_type(x: ArrayType, *, shape: Shape, axes: Shape) -> ArrayType:
    expect_axes(axes, len(shape))
    expect(all(n >= 0 for n in shape), "sizes that are not negative")
    expect(tuple(shape[axis] for axis in axes) == x.shape, "the operand's sizes at `axes`")
    return ArrayType(shape, x.dtype)


def _broadcast(x: NumpyArray, *, shape: Shape, axes: Shape) -> NumpyArray:
    if not x.flags.c_contiguous or not x.size:
        spaced = x.reshape([n if axis in axes else 1 for axis, n in enumerate(shape)])
        return np.broadcast_to(spaced, shape)
    strides = [0] * len(shape)  # the same, in a fifth of the time
    for axis, stride in zip(axes, x.strides):
        strides[axis] = stride
    return np.ndarray(shape, x.dtype, x, 0, strides)


def _unbroadcast(g: Array, x: Array, *, shape: Shape, axes: Shape) -> Array:
    new_axes = tuple([axis for axis in range(len(shape)) if axis not in axes])
    return REGISTRY["reduce_sum"].bind(g, axes=new_axes)


broadcast_p = movement(
    "broadcast",
    _unbroadcast,
    forward=_broadcast,
    infer=_broadcast_type,
    batch=lambda args, _, shape, axes: broadcast(
        args[0], (args[0].shape[0], *shape), (0, *shifted(axes))
    ),
)


def broadcast(x: Array, shape: Sequence[int], axes: Sequence[int] = ()) -> Array:
    """Repeat `x` along new axes; its own become `axes` of the result."""
    if x.shape == tuple(shape):
        return x
    return broadcast_p.bind(x, shape=tuple(shape), axes=tuple(axes))


def broadcast_to(x: Array, shape: Shape) -> Array:
    """NumPy's broadcasting: axes line up from the right, and those of size 1 stretch."""
    own = x.type.shape
    if own == shape:
        return x
    offset = len(shape) - len(own)
    if offset > 0 and own == shape[offset:]:
        return broadcast_p.bind(x, shape=shape, axes=tuple(range(offset, len(shape))))
    kept = [a for a, n in enumerate(own) if offset < 0 or n != 1 or shape[a + offset] == 1]
    squeezed = reshape(x, [x.shape[axis] for axis in kept])
    return broadcast_p.bind(squeezed, shape=shape, axes=tuple(axis + offset for axis in kept))


def full(type: ArrayType, value: Any) -> Array:
    return broadcast(scalar(value, type.dtype), type.shape)


def zeros(type: ArrayType) -> Array:
    return full(type, 0)


def with_batch(args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """`args`, with the batch axis added to those that lack it."""
    size = args[list(batched).index(True)].shape[0]
    return [x if has else add_batch(x, size) for x, has in zip(args, batched)]


def add_batch(x: Array, size: int) -> Array:
    return broadcast(x, (size, *x.shape), range(1, x.ndim + 1))


def _extent(count: int, step: int) -> int:
    """The span of `count` elements that are `step` apart."""
    return 0 if count == 0 else (count - 1) * step + 1


def _slice_type(x: ArrayType, *, starts: Shape, sizes: Shape, steps: Shape) -> ArrayType:
    expect(len(starts) == len(sizes) == len(steps) == x.ndim, "one range for each axis")
    for n, start, size, step in zip(x.shape, starts, sizes, steps):
        inside = start >= 0 and size >= 0 and step > 0 and start + _extent(size, step) <= n
        expect(inside, "ranges inside the operand")
    return ArrayType(sizes, x.dtype)


@lru_cache(maxsize=1024)
def _slices(starts: Shape, sizes: Shape, steps: Shape) -> tuple[Any, ...]:
    return (*(slice(a, a + _extent(n, s), s) for a, n, s in zip(starts, sizes, steps)), ...)


def _unslice(g: Array, x: Array, *, starts: Shape, sizes: Shape, steps: Shape) -> Array:
    ranges = zip(x.shape, starts, sizes, steps)
    return pad(g, [(a, n - a - _extent(size, step), step - 1) for n, a, size, step in ranges])


slice_p = movement(
    "slice",
    _unslice,
    forward=lambda x, starts, sizes, steps: x[_slices(starts, sizes, steps)],
    infer=_slice_type,
    batch=lambda args, _, starts, sizes, steps: static_slice(
        args[0], (0, *starts), (args[0].shape[0], *sizes), (1, *steps)
    ),
)


def static_slice(
    x: Array, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int] | None = None
) -> Array:
    """Along each axis, `size` elements that are `step` apart, from `start`."""
    if tuple(sizes) == x.shape and not any(starts):
        return x
    steps = (1,) * x.ndim if steps is None else tuple(steps)
    return slice_p.bind(x, starts=tuple(starts), sizes=tuple(sizes), steps=steps)


def replaced(values: Sequence[Any], position: int, value: Any) -> tuple[Any, ...]:
    return (*values[:position], value, *values[position + 1 :])


def slice_axis(x: Array, axis: int, start: int, size: int) -> Array:
    return static_slice(x, replaced((0,) * x.ndim, axis, start), replaced(x.shape, axis, size))


def _pad_type(x: ArrayType, *, padding: Padding) -> ArrayType:
    valid = len(padding) == x.ndim and all(n >= 0 for widths in padding for n in widths)
    expect(valid, "three widths, none negative, for each axis")
    sizes = (lo + _extent(n, gap + 1) + hi for n, (lo, hi, gap) in zip(x.shape, padding))
    return ArrayType(tuple(sizes), x.dtype)


def _unpadded(shape: Shape, padding: Padding) -> tuple[Shape, Shape, Shape]:
    return tuple(lo for lo, _, _ in padding), shape, tuple(gap + 1 for _, _, gap in padding)


def _pad(x: NumpyArray, *, padding: Padding) -> NumpyArray:
    out = np.zeros(_pad_type(ArrayType(x.shape, x.dtype), padding=padding).shape, x.dtype)
    out[_slices(*_unpadded(x.shape, padding))] = x
    return out


pad_p = movement(
    "pad",
    lambda g, x, padding: static_slice(g, *_unpadded(x.shape, padding)),
    forward=_pad,
    infer=_pad_type,
    batch=lambda args, _, padding: pad(args[0], ((0, 0, 0), *padding)),
)


def pad(x: Array, padding: Sequence[tuple[int, int, int]]) -> Array:
    """Put zeros before, after and between the elements along each axis."""
    if all(widths == (0, 0, 0) for widths in padding):
        return x
    return pad_p.bind(x, padding=tuple(padding))


def _flip_type(x: ArrayType, *, axes: Shape) -> ArrayType:
    expect_axes(axes, x.ndim)
    return x


flip_p = movement(
    "flip",
    lambda g, x, axes: flip(g, axes),
    forward=lambda x, axes: np.flip(x, axes),
    infer=_flip_type,
    batch=lambda args, _, axes: flip(args[0], shifted(axes)),
)


def flip(x: Array, axes: Sequence[int]) -> Array:
    return flip_p.bind(x, axes=tuple(sorted(axes))) if axes else x


def _concatenate_type(*parts: ArrayType, axis: int) -> ArrayType:
    first = parts[0]
    expect_axes((axis,), first.ndim)
    others = {(replaced(part.shape, axis, 0), part.ndim, part.dtype) for part in parts}
    expect(len(others) == 1, "operands that differ only along the joined axis")
    total = sum(part.shape[axis] for part in parts)
    return ArrayType(replaced(first.shape, axis, total), first.dtype)


def _concatenate_vjp(position: int, g: Array, out: Array, *parts: Array, axis: int) -> Array:
    start = sum(part.shape[axis] for part in parts[:position])
    return slice_axis(g, axis, start, parts[position].shape[axis])


concatenate_p = Primitive(
    "concatenate",
    forward=lambda *parts, axis: np.concatenate(parts, axis),
    infer=_concatenate_type,
    vjp=_concatenate_vjp,
    pull_mask=_concatenate_vjp,
    linear=True,
    batch=lambda args, batched, axis: concatenate(with_batch(args, batched), axis + 1),
)


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else concatenate_p.bind(*parts, axis=axis)


def _iota_type(*, size: int, dtype: DType) -> ArrayType:
    expect(size >= 0 and dtype.kind in "iu", "a size that is not negative and an integer dtype")
    return ArrayType((size,), dtype)


iota_p = Primitive(
    "iota", forward=lambda size, dtype: np.arange(size).astype(dtype, copy=False), infer=_iota_type
)


def iota(shape: Sequence[int], axis: int, dtype: DType | None = None) -> Array:
    """An array of `shape` that counts along `axis`; int32 by default, where that is enough."""
    dtype = dtype or np.dtype(np.int32 if shape[axis] < 2**31 else np.int64)
    return broadcast(iota_p.bind(size=shape[axis], dtype=dtype), shape, (axis,))
