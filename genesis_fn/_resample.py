"""Resampling along one axis, with positions and weights worked out on the host."""

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, NumpyArray, constant, dtypes
from genesis_fn.primitives.dot import dot
from genesis_fn.primitives.indexing import gather
from genesis_fn.primitives.shape import move_axis, replaced


def cubic(distance: NumpyArray, a: float) -> NumpyArray:
    """Keys' cubic kernel, whose slope at distance 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def triangle(distance: NumpyArray) -> NumpyArray:
    return np.maximum(1 - distance, 0)  # type: ignore[no-any-return]


def centres(count: int, step: float) -> NumpyArray:
    """The middles of new pixels that are `step` old ones wide, with the first old middle at 0."""
    return (np.arange(count) + 0.5) * step - 0.5


def averaging(weights: NumpyArray) -> NumpyArray:
    """`weights`, scaled so that each row sums to 1."""
    return weights / weights.sum(1, keepdims=True)  # type: ignore[no-any-return]


def picked(x: Array, axis: int, positions: NumpyArray) -> Array:
    rows = gather(move_axis(x, axis, 0), [constant(positions.astype(np.int32))])
    return move_axis(rows, 0, axis)


def blended(x: Array, axis: int, weights: NumpyArray, precision: str | None = "float32") -> Array:
    """`weights[new, old]` applied along `axis`."""
    matrix = ew.cast(constant(weights.astype(dtypes.accumulator(x.dtype))), x.dtype)
    labels = range(x.ndim)
    return dot(x, matrix, (labels, ("new", axis), replaced(labels, axis, "new")), precision)
