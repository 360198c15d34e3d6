"""Making arrays and rearranging their axes."""

import math
from collections.abc import Sequence
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import integers
from genesis_fn.numpy._arguments import overridable
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as moves
from genesis_fn.primitives.core import Array, ShapeError, canonical_axis, dtypes, error


@overridable
def broadcast(operand: Any, sizes: Sequence[int]) -> Array:
    """Repeat along new leading axes."""
    return jnp.broadcast_to(operand, integers(sizes) + jnp.shape(operand))


def broadcast_in_dim(
    operand: Any, shape: Sequence[int], broadcast_dimensions: Sequence[int]
) -> Array:
    """Broadcast to `shape`, with the operand's axes at `broadcast_dimensions`."""
    shape, axes, own = integers(shape), integers(broadcast_dimensions), jnp.shape(operand)
    if len(axes) != len(own) or list(axes) != sorted(set(axes) & set(range(len(shape)))):
        expected = f"{len(own)} ascending axes of {shape}"
        raise error(ShapeError, "broadcast_in_dim", expected, axes, operand)
    sizes = dict(zip(axes, own))
    lined_up = jnp.reshape(operand, [sizes.get(axis, 1) for axis in range(len(shape))])
    return jnp.broadcast_to(lined_up, shape)


def broadcasted_iota(dtype: Any, shape: Sequence[int], dimension: int) -> Array:
    """An array that counts along one axis."""
    shape = integers(shape)
    axis = canonical_axis("broadcasted_iota", dimension, len(shape))
    return ew.cast(moves.iota(shape, axis), dtypes.as_dtype(dtype))


def iota(dtype: Any, size: int) -> Array:
    """`arange(size)`."""
    return broadcasted_iota(dtype, (size,), 0)


def full_like(x: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Array:
    """One value, in the shape and dtype of `x` unless others are given."""
    return jnp.full_like(x, fill_value, dtype, shape)


def reshape(
    operand: Any, new_sizes: Sequence[int], dimensions: Sequence[int] | None = None
) -> Array:
    """Reshape, after transposing by `dimensions` if they are given."""
    return jnp.reshape(operand if dimensions is None else transpose(operand, dimensions), new_sizes)


def collapse(operand: Any, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge the axes from `start_dimension` up to `stop_dimension` into one."""
    shape = jnp.shape(operand)
    start, stop, _ = slice(start_dimension, stop_dimension).indices(len(shape))
    if stop < start:
        raise error(ShapeError, "collapse", "a start that is not after the stop", (start, stop))
    return jnp.reshape(operand, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def transpose(operand: Any, permutation: Sequence[int]) -> Array:
    """Reorder the axes."""
    return jnp.transpose(operand, integers(permutation))


def rev(operand: Any, dimensions: Sequence[int]) -> Array:
    """Reverse along some axes."""
    return jnp.flip(operand, integers(dimensions))


def squeeze(array: Any, dimensions: Sequence[int]) -> Array:
    """Remove axes of size 1."""
    return jnp.squeeze(array, integers(dimensions))


def expand_dims(array: Any, dimensions: Sequence[int]) -> Array:
    """Insert axes of size 1."""
    return jnp.expand_dims(array, integers(dimensions))


def concatenate(operands: Sequence[Any], dimension: int) -> Array:
    """Join along an axis."""
    return jnp.concatenate(operands, dimension)


def split(operand: Any, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Cut an axis into pieces of these sizes."""
    x, sizes = jnp.asarray(operand), integers(sizes)
    axis = canonical_axis("split", axis, x.ndim, x)
    if sum(sizes) != x.shape[axis] or any(n < 0 for n in sizes):
        raise error(ShapeError, "split", f"sizes that add up to {x.shape[axis]}", sizes, x)
    return list(jnp.split(x, [sum(sizes[:n]) for n in range(1, len(sizes))], axis))
