"""Collectives over an axis named by `vmap` or by `distributed.spmd`.

Each takes a pytree, and one axis name or a tuple of them, of which the last varies fastest.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn.primitives import collectives, shape
from genesis_fn.primitives.core import (
    Array,
    ShapeError,
    Tracer,
    canonical_axis,
    error,
    operand,
    scalar,
)
from genesis_fn.primitives.core.axes import Axis, find_axis
from genesis_fn.primitives.core.dtypes import BOOL, INT32, KIND
from genesis_fn.primitives.elementwise import cast
from genesis_fn.transforms.pytrees import flatten

_Axes = list[tuple[Axis, Array]]


def _axes(op: str, axis_name: Any) -> _Axes:
    names = axis_name if isinstance(axis_name, tuple | list) else [axis_name]
    axes = [find_axis(op, name) for name in names]
    if len(set(names)) < len(names):
        raise error(ValueError, op, "each axis name once", axis_name)
    return axes


def _size(axes: _Axes) -> int:
    return math.prod(axis.size for axis, _ in axes)


def _each_leaf(fun: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.unflatten(map(fun, leaves))


def _over(collective: collectives.Collective, x: Array, axes: _Axes) -> Array:
    for axis, index in axes:
        x = collective.over(x, *[index] * isinstance(index, Tracer), axis=axis)
    return x


def _summand(op: str, value: Any) -> Array:
    x = operand(value, op)
    return cast(x, INT32) if x.dtype == BOOL else x


def _sum(op: str, value: Any, axes: _Axes) -> Any:
    return _over(collectives.psum_p, _summand(op, value), axes)


def axis_size(axis_name: Any) -> int:
    """The number of lanes or ranks."""
    return _size(_axes("axis_size", axis_name))


def axis_index(axis_name: Any) -> Array:
    """The number of this lane or rank, as an int32."""
    position: Array = scalar(0, INT32)
    for axis, index in _axes("axis_index", axis_name):
        position = position * axis.size + shape.reshape(index, ())
    return position


def psum(x: Any, axis_name: Any) -> Any:
    """The sum over the axis. Bools are counted, and `psum(1, name)` is the axis's size."""
    axes = _axes("psum", axis_name)

    def total(leaf: Any) -> Any:
        # Ranks may hold different Python numbers, so only the idiom for the size stays a number.
        shared = type(leaf) in (int, float) and (leaf == 1 or not any(a.world for a, _ in axes))
        return leaf * _size(axes) if shared else _sum("psum", leaf, axes)

    return _each_leaf(total, x)


def pmean(x: Any, axis_name: Any) -> Any:
    """The mean over the axis."""
    axes = _axes("pmean", axis_name)
    return _each_leaf(lambda leaf: _sum("pmean", leaf, axes) / _size(axes), x)


def _extremum(collective: collectives.Collective, tree: Any, axis_name: Any) -> Any:
    axes = _axes(collective.name, axis_name)

    def reduced(leaf: Any) -> Array:
        x = operand(leaf, collective.name)
        if KIND[x.dtype] == "c":
            raise error(TypeError, collective.name, "real numbers", x.type, x)
        return _over(collective, x, axes)

    return _each_leaf(reduced, tree)


def pmax(x: Any, axis_name: Any) -> Any:
    """The maximum over the axis. Members that tie share its gradient equally."""
    return _extremum(collectives.pmax_p, x, axis_name)


def pmin(x: Any, axis_name: Any) -> Any:
    """The minimum over the axis. Members that tie share its gradient equally."""
    return _extremum(collectives.pmin_p, x, axis_name)


def _parts(op: str, x: Array, at: int, count: int, tiled: bool) -> Array:
    """`x` cut along axis `at` into a slice, or if `tiled` a block, for each member, stacked."""
    if x.shape[at] % count if tiled else x.shape[at] != count:
        expected = f"a size of {'a multiple of ' * tiled}{count} along axis {at}"
        raise error(ShapeError, op, expected, x.type, x)
    if tiled:
        x = shape.reshape(x, (*x.shape[:at], count, x.shape[at] // count, *x.shape[at + 1 :]))
    return shape.move_axis(x, at, 0)


def _joined(parts: Array, at: int, tiled: bool) -> Array:
    """The inverse of `_parts`."""
    (count, *sizes), y = parts.shape, shape.move_axis(parts, 0, at)
    return shape.reshape(y, shape.replaced(tuple(sizes), at, count * sizes[at])) if tiled else y


def all_gather(x: Any, axis_name: Any, *, axis: int = 0, tiled: bool = False) -> Any:
    """Every member's `x`, stacked at `axis`; or if `tiled`, concatenated along it."""
    axes = _axes("all_gather", axis_name)

    def gathered(leaf: Any) -> Array:
        x = operand(leaf, "all_gather")
        at = canonical_axis("all_gather", axis, x.ndim + (not tiled), x)
        y = shape.reshape(_over(collectives.all_gather_p, x, axes[::-1]), (_size(axes), *x.shape))
        return _joined(y, at, tiled)

    return _each_leaf(gathered, x)


def psum_scatter(x: Any, axis_name: Any, *, scatter_dimension: int = 0, tiled: bool = False) -> Any:
    """This member's slice of `psum(x)` along `scatter_dimension`; or if `tiled`, its block."""
    axes = _axes("psum_scatter", axis_name)
    count = _size(axes)

    def scattered(leaf: Any) -> Array:
        x = _summand("psum_scatter", leaf)
        at = canonical_axis("psum_scatter", scatter_dimension, x.ndim, x)
        x = _parts("psum_scatter", x, at, count, tiled)
        x = shape.reshape(x, (*(axis.size for axis, _ in axes), *x.shape[1:]))
        return _over(collectives.psum_scatter_p, x, axes)

    return _each_leaf(scattered, x)


def ppermute(x: Any, axis_name: Any, perm: Sequence[tuple[int, int]]) -> Any:
    """`x` sent along each (source, destination) pair; zeros for a member that is sent nothing.

    It is an `all_gather`, and moves as many bytes.
    """
    count, sources = _size(_axes("ppermute", axis_name)), {to: source for source, to in perm}
    members = {*sources, *sources.values()}
    if not len(perm) == len(sources) == len(set(sources.values())) or members - set(range(count)):
        expected = f"sources and destinations below {count}, each at most once"
        raise error(ValueError, "ppermute", expected, perm)
    source = jnp.asarray([sources.get(to, count) for to in range(count)])[axis_index(axis_name)]
    return _each_leaf(
        lambda rows: rows.at[source].get(mode="fill", fill_value=0), all_gather(x, axis_name)
    )


def all_to_all(
    x: Any, axis_name: Any, split_axis: int, concat_axis: int, *, tiled: bool = False
) -> Any:
    """This member's slice of every member's `x` along `split_axis`, stacked at `concat_axis`.

    If `tiled`, blocks are concatenated instead. It is an `all_gather`, and moves as many bytes.
    """
    count, op = _size(_axes("all_to_all", axis_name)), "all_to_all"

    def exchanged(leaf: Any) -> Array:
        x = operand(leaf, op)
        at, to = (canonical_axis(op, axis, x.ndim, x) for axis in (split_axis, concat_axis))
        parts = _parts(op, x, at, count, tiled)
        mine = jnp.take(all_gather(parts, axis_name), axis_index(axis_name), 1, mode="clip")
        return _joined(mine, to, tiled)

    return _each_leaf(exchanged, x)
