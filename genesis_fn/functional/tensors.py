"""Arithmetic, shapes and indexing under the Genesis framework's names."""

import math
from collections.abc import Sequence
from typing import Any

from genesis_fn import nn
from genesis_fn import numpy as jnp
from genesis_fn._compose import integers
from genesis_fn.primitives.core import Array, ShapeError, canonical_axis, error


def add_scalar(a: Any, scalar: Any) -> Array:
    """`a + scalar`."""
    return jnp.add(a, scalar)


def mul_scalar(a: Any, scalar: Any) -> Array:
    """`a * scalar`."""
    return jnp.multiply(a, scalar)


def divide_scalar(a: Any, scalar: Any, reverse: bool = False) -> Array:
    """`a / scalar`, or with `reverse`, `scalar / a`."""
    return jnp.divide(scalar, a) if reverse else jnp.divide(a, scalar)


def pow_scalar(a: Any, scalar: Any, reverse: bool = False) -> Array:
    """`a ** scalar`, or with `reverse`, `scalar ** a`."""
    return jnp.power(scalar, a) if reverse else jnp.power(a, scalar)


def transpose(a: Any, axis: Sequence[int] | None = None) -> Array:
    """Swap a pair of axes, by default the last two."""
    pair = (-2, -1) if axis is None else integers(axis)
    if len(pair) != 2:
        raise error(ValueError, "transpose", "a pair of axes", axis, a)
    return jnp.swapaxes(a, *pair)


def reshape(a: Any, shape: Sequence[int]) -> Array:
    """The same elements in another shape; one size may be -1."""
    return jnp.reshape(a, shape)


def broadcast_to(a: Any, shape: Sequence[int]) -> Array:
    """NumPy's broadcasting."""
    return jnp.broadcast_to(a, shape)


def expand(a: Any, shape: Sequence[int]) -> Array:
    """Broadcast, where -1 keeps a size. New axes lead, or trail where only that fits."""
    own, sizes = jnp.shape(a), integers(shape)
    new = len(sizes) - len(own)
    for start in (new, 0) if new >= 0 else ():
        kept = dict(enumerate(own, start))
        target = [kept.get(axis, -1) if n == -1 else n for axis, n in enumerate(sizes)]
        lined_up = [kept.get(axis, 1) for axis in range(len(sizes))]
        if all(n >= 0 and m in (1, n) for m, n in zip(lined_up, target)):
            return jnp.broadcast_to(jnp.reshape(a, lined_up), target)
    raise error(ShapeError, "expand", f"a shape that {own} broadcasts to", sizes, a)


def flatten(a: Any, start_dim: int = 0, end_dim: int | None = None) -> Array:
    """Merge the axes from `start_dim` to `end_dim`, both included."""
    shape = jnp.shape(a) or (1,)
    ends = start_dim, -1 if end_dim is None else end_dim
    first, last = (canonical_axis("flatten", axis, len(shape), a) for axis in ends)
    if first > last:
        raise error(ValueError, "flatten", "start_dim to be at or before end_dim", ends, a)
    return jnp.reshape(a, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def stack(tensors: Sequence[Any], dim: int = 0) -> Array:
    """Join along a new axis."""
    return jnp.stack(tensors, dim)


def cat(tensors: Sequence[Any], dim: int = 0) -> Array:
    """Join along an existing axis."""
    return jnp.concatenate(tensors, dim)


def squeeze(a: Any, dim: int) -> Array:
    """Remove the axis `dim` if its size is 1."""
    shape = jnp.shape(a)
    return jnp.squeeze(a, dim if shape[canonical_axis("squeeze", dim, len(shape), a)] == 1 else ())


def unsqueeze(a: Any, dim: int) -> Array:
    """Insert an axis of size 1."""
    return jnp.expand_dims(a, dim)


def sum(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    """The sum over some axes, by default all."""
    return jnp.sum(a, axis=axis, keepdims=keepdims)


def max(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    """The maximum over some axes, by default all."""
    return jnp.max(a, axis=axis, keepdims=keepdims)


def logsumexp(a: Any, axis: Any = None) -> Array:
    """`log(sum(exp(a)))` without overflow."""
    return nn.logsumexp(a, axis)  # type: ignore[no-any-return]


def softmax(x: Any, dim: int = -1) -> Array:
    """`exp(x)`, scaled to sum to 1 along `dim`."""
    return nn.softmax(x, dim)


def getitem(a: Any, index: Any) -> Array:
    """`a[index]`."""
    return jnp.asarray(a)[index]


def setitem(a: Any, index: Any, value: Any) -> Array:
    """A copy of `a` with `value` at `index`."""
    return jnp.asarray(a).at[index].set(value)  # type: ignore[no-any-return]


view = reshape
