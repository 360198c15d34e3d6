"""Reshaping, reordering, joining and splitting."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from genesis_fn.primitives import promotion
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import Array, Shape, ShapeError, canonical_axis, dtypes, error
from genesis_fn.typing import ArrayLike, DTypeLike

from ._arguments import (
    Axes,
    along,
    as_axes,
    as_shape,
    as_size,
    as_sizes,
    common,
    expect_among,
    expect_ndim,
    in_dtype,
    known,
    overridable,
    rearranges,
    refuse_out,
    stretched,
    weaken,
)
from ._creation import asarray
from ._creation import copy as _copy

__all__ = [
    "append", "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "block", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "column_stack", "concat", "concatenate", "dsplit", "dstack",
    "expand_dims", "flip", "fliplr", "flipud", "hsplit", "hstack", "matrix_transpose", "moveaxis",
    "ndim", "permute_dims", "ravel", "reshape", "resize", "rollaxis", "rot90", "shape", "size",
    "split", "squeeze", "stack", "swapaxes", "tile", "transpose", "unstack", "vsplit", "vstack",
]  # fmt: skip

_Arrays = Sequence[ArrayLike] | Array


def shape(a: Any) -> Shape:
    """The size of each axis."""
    return np.shape(a) if hasattr(a, "shape") else asarray(a).shape


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Axes = None) -> int:
    """The number of elements, in all or along `axis`."""
    sizes = shape(a)
    return math.prod(sizes[n] for n in as_axes("size", axis, len(sizes)))


@rearranges
def reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    """The elements of `a` in another shape, in which one size may be -1."""
    expect_among("reshape", "order", order, "C", "F")
    given = sizes = as_sizes("reshape", shape)
    if sizes.count(-1) == 1 and (rest := math.prod(n for n in sizes if n != -1)) != 0:
        sizes = tuple([a.size // rest if n == -1 else n for n in sizes])
    if math.prod(sizes) != a.size or any(n < 0 for n in sizes):
        raise error(ShapeError, "reshape", f"a shape that fits {a.type}", given, a)
    result = sh.reshape(a, sizes) if order == "C" else sh.reshape(a.T, sizes[::-1]).T
    return _copy(result) if copy else result


@rearranges
def ravel(a: Array, order: str = "C") -> Array:
    """The elements of `a` along one axis."""
    return reshape(a, a.size, order)


@rearranges
def transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    """`a` with its axes in the order `axes`, or reversed."""
    order = range(a.ndim)[::-1] if axes is None else as_axes("transpose", axes, a.ndim, a)
    if len(order) != a.ndim:
        raise error(ShapeError, "transpose", f"every axis of {a.type}", axes, a)
    return sh.transpose(a, order)


@rearranges
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    """`a` with two axes exchanged."""
    first, second = (canonical_axis("swapaxes", axis, a.ndim, a) for axis in (axis1, axis2))
    return sh.transpose(a, [{first: second, second: first}.get(n, n) for n in range(a.ndim)])


@rearranges
def matrix_transpose(x: Array) -> Array:
    """`x` with its last two axes exchanged."""
    expect_ndim("matrix_transpose", x, 2)
    return swapaxes(x, -1, -2)


@rearranges
def moveaxis(a: Array, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """`a` with the axes `source` at `destination`, and the others in their old order."""
    old, new = (as_axes("moveaxis", axes, a.ndim, a) for axes in (source, destination))
    if len(old) != len(new):
        raise error(ValueError, "moveaxis", "one destination for each source", (old, new))
    order = [axis for axis in range(a.ndim) if axis not in old]
    for position, axis in sorted(zip(new, old)):
        order.insert(position, axis)
    return sh.transpose(a, order)


@rearranges
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    """`a` with `axis` moved to just before the axis `start`."""
    axis, start = canonical_axis("rollaxis", axis, a.ndim, a), start + a.ndim * (start < 0)
    return moveaxis(a, axis, start - (start > axis))


@rearranges
def expand_dims(a: Array, axis: int | Sequence[int] = 0) -> Array:
    """`a` with axes of size 1 at the positions `axis` of the result."""
    count = a.ndim + len(as_sizes("expand_dims", axis))
    new, sizes = as_axes("expand_dims", axis, count, a), iter(a.shape)
    return sh.reshape(a, [1 if n in new else next(sizes) for n in range(count)])


@rearranges
def squeeze(a: Array, axis: Axes = None) -> Array:
    """`a` without the axes `axis`, or without all those of size 1."""
    gone = [n for n in as_axes("squeeze", axis, a.ndim, a) if axis is not None or a.shape[n] == 1]
    if any(a.shape[n] != 1 for n in gone):
        raise error(ShapeError, "squeeze", f"size 1 along axis {axis}", a.type, a)
    return sh.reshape(a, [size for n, size in enumerate(a.shape) if n not in gone])


def _at_least(count: int, x: ArrayLike) -> Array:
    sizes = shape(x)
    if len(sizes) < count:
        sizes = (*(1,) * (min(count, 2) - len(sizes)), *sizes, *(1,) * (count - 2))
    return reshape(x, sizes)


def _each_at_least(count: int, arrays: Sequence[ArrayLike]) -> Any:
    results = [_at_least(count, x) for x in arrays]
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each argument with at least one axis."""
    return _each_at_least(1, arys)


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each argument with at least two axes; a vector becomes a row."""
    return _each_at_least(2, arys)


def atleast_3d(*arys: ArrayLike) -> Any:
    """Each argument with at least three axes; a matrix gains a last one."""
    return _each_at_least(3, arys)


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that arrays of `shapes` broadcast to."""
    op = "broadcast_shapes"
    return promotion.broadcast_shapes(op, [as_shape(op, sizes) for sizes in shapes])


@rearranges
def broadcast_to(array: Array, shape: Any) -> Array:
    """`array` repeated along new leading axes and along those of size 1."""
    return stretched("broadcast_to", array, as_shape("broadcast_to", shape))


def broadcast_arrays(*args: ArrayLike) -> list[Array]:
    """The arguments, broadcast to one shape."""
    sizes = broadcast_shapes(*map(shape, args))
    return [broadcast_to(x, sizes) for x in args]


def _parts(op: str, arrays: _Arrays, dtype: DTypeLike | None) -> tuple[list[Array], bool]:
    if not (values := list(arrays)):
        raise error(ValueError, op, "at least one array", "none")
    if dtype is None:
        return common(op, values)
    return [in_dtype(x, dtypes.as_dtype(dtype), op) for x in values], False


@overridable
def concatenate(arrays: _Arrays, axis: int | None = 0, dtype: DTypeLike | None = None) -> Array:
    """`arrays` joined along an existing axis, or flattened and joined if `axis` is None."""
    parts, weak = _parts("concatenate", arrays, dtype)
    parts, axes = map(list, zip(*(along("concatenate", x, axis) for x in parts)))
    return weaken(sh.concatenate(parts, axes[0]), weak)


@overridable
def stack(
    arrays: _Arrays, axis: int = 0, out: None = None, dtype: DTypeLike | None = None
) -> Array:
    """`arrays`, all of one shape, joined along a new axis."""
    refuse_out("stack", out)
    parts, weak = _parts("stack", arrays, dtype)
    if len(shapes := {x.shape for x in parts}) > 1:
        raise error(ShapeError, "stack", "arrays of one shape", sorted(shapes), *parts)
    return weaken(concatenate([expand_dims(x, axis) for x in parts], axis), weak)


def vstack(tup: _Arrays, dtype: DTypeLike | None = None) -> Array:
    """The arrays joined as rows."""
    return concatenate([_at_least(2, x) for x in tup], 0, dtype)


def hstack(tup: _Arrays, dtype: DTypeLike | None = None) -> Array:
    """The arrays joined along their second axis, or end to end if they are vectors."""
    parts = [_at_least(1, x) for x in tup]
    return concatenate(parts, int(any(x.ndim > 1 for x in parts)), dtype)


def dstack(tup: _Arrays, dtype: DTypeLike | None = None) -> Array:
    """The arrays joined along their third axis."""
    return concatenate([_at_least(3, x) for x in tup], 2, dtype)


def column_stack(tup: _Arrays) -> Array:
    """The vectors and matrices joined as columns."""
    return concatenate([x if ndim(x) > 1 else _at_least(2, x).T for x in tup], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` followed by `values`."""
    return concatenate([arr, values], axis)


def block(arrays: Any) -> Array:
    """An array put together from nested lists of blocks; the innermost join the last axis."""

    def join(item: Any) -> tuple[Array, int]:
        if isinstance(item, tuple):
            raise error(TypeError, "block", "nested lists", "a tuple")
        if not isinstance(item, list):
            return asarray(item), 0
        joined = [join(part) for part in item]
        if len(depths := {depth for _, depth in joined}) != 1:
            raise error(ValueError, "block", "lists of one depth, none empty", sorted(depths))
        depth = depths.pop() + 1
        count = max(depth, *(x.ndim for x, _ in joined))
        return concatenate(
            [expand_dims(x, range(count - x.ndim)) for x, _ in joined], -depth
        ), depth

    return join(arrays)[0]


@rearranges
def unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along `axis`."""
    axis = canonical_axis("unstack", axis, x.ndim, x)
    return tuple(squeeze(sh.slice_axis(x, axis, n, 1), axis) for n in range(x.shape[axis]))


def _split(op: str, x: Array, places: Any, axis: int, even: bool) -> list[Array]:
    axis = canonical_axis(op, axis, x.ndim, x)
    length = x.shape[axis]
    if isinstance(places, Array):
        places = known(op, places, "Split at Python or NumPy integers")
    if np.iterable(places):
        cuts = itertools.pairwise([None, *as_sizes(op, places), None])
        return [x[(slice(None),) * axis + (slice(*cut),)] for cut in cuts]
    count = as_size(op, places)
    if count <= 0 or (even and length % count != 0):
        raise error(ShapeError, op, f"a number of sections that divides {length}", count, x)
    each, extra = length // count, length % count
    return [
        sh.slice_axis(x, axis, n * each + min(n, extra), each + (n < extra)) for n in range(count)
    ]


@rearranges
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """`ary` in a number of equal sections, or cut before each of the given positions."""
    return _split("split", ary, indices_or_sections, axis, even=True)


@rearranges
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Like `split`, but the first sections may be one longer than the rest."""
    return _split("array_split", ary, indices_or_sections, axis, even=False)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the first axis."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the second axis, or along a vector."""
    return split(ary, indices_or_sections, int(ndim(ary) > 1))


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


@rearranges
def flip(m: Array, axis: Axes = None) -> Array:
    """`m` reversed along `axis`, or along every axis."""
    return sh.flip(m, as_axes("flip", axis, m.ndim, m))


def flipud(m: ArrayLike) -> Array:
    """`m` with its rows reversed."""
    return flip(m, 0)


def fliplr(m: ArrayLike) -> Array:
    """`m` with its columns reversed."""
    return flip(m, 1)


@rearranges
def rot90(m: Array, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """`m` turned `k` quarter turns, from the first of `axes` towards the second."""
    first, second = as_axes("rot90", axes, m.ndim, m)
    flipped = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@rearranges
def tile(A: Array, reps: Any) -> Array:
    """`A` laid out `reps` times along each axis."""
    counts = as_shape("tile", reps)
    counts, sizes = (1,) * (A.ndim - len(counts)) + counts, (1,) * (len(counts) - A.ndim) + A.shape
    grid = [n for pair in zip(counts, sizes) for n in pair]
    copies = sh.broadcast(sh.reshape(A, sizes), grid, range(1, len(grid), 2))
    return sh.reshape(copies, [count * n for count, n in zip(counts, sizes)])


@rearranges
def resize(a: Array, new_shape: Any) -> Array:
    """An array of `new_shape`, filled by going through the elements of `a` again and again."""
    sizes = as_shape("resize", new_shape)
    count = math.prod(sizes)
    flat = tile(ravel(a), -(-count // a.size)) if a.size else sh.pad(ravel(a), [(0, count, 0)])
    return sh.reshape(sh.slice_axis(flat, 0, 0, count), sizes)


concat, permute_dims = concatenate, transpose
