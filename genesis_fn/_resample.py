"""Resampling along one axis.

Positions and weights are tables worked out on the host, or in the program if a size is symbolic.
"""

from typing import Any, TypeAlias

import numpy as np

import genesis_fn.numpy as jnp
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, dtypes, operand
from genesis_fn.primitives.core.sizes import Symbolic
from genesis_fn.primitives.dot import dot
from genesis_fn.primitives.indexing import gather
from genesis_fn.primitives.shape import move_axis, replaced

Table: TypeAlias = Any  # a NumPy array or a traced one


def counting(count: int, *others: int, dtype: Any = np.int64) -> Table:
    """`arange(count)`, as a table to combine with these other sizes."""
    symbolic = any(isinstance(n, Symbolic) for n in (count, *others))
    return (jnp if symbolic else np).arange(count, dtype=dtype)


def cubic(distance: Table, a: float) -> Table:
    """Keys' cubic kernel, whose slope at distance 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    where = distance.__array_namespace__().where
    return where(distance < 1, near, where(distance < 2, far, 0))


def triangle(distance: Table) -> Table:
    return (1 - distance).clip(0)


def centres(count: int, step: float) -> Table:
    """The middles of new pixels that are `step` old ones wide, with the first old middle at 0."""
    return (counting(count, dtype=np.float64) + 0.5) * step - 0.5


def averaging(weights: Table) -> Table:
    """`weights`, scaled so that each row sums to 1."""
    return weights / weights.sum(1, keepdims=True)


def picked(x: Array, axis: int, positions: Table) -> Array:
    rows = gather(move_axis(x, axis, 0), [operand(positions.astype(np.int32))])
    return move_axis(rows, 0, axis)


def blended(x: Array, axis: int, weights: Table, precision: str | None = "float32") -> Array:
    """`weights[new, old]` applied along `axis`."""
    matrix = ew.cast(operand(weights.astype(dtypes.accumulator(x.dtype))), x.dtype)
    labels = range(x.ndim)
    return dot(x, matrix, (labels, ("new", axis), replaced(labels, axis, "new")), precision)
