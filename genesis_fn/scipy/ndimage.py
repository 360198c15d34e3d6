"""Reading an array between its elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from genesis_fn import lax
from genesis_fn import numpy as jnp
from genesis_fn._compose import expect_option, fused
from genesis_fn.primitives.core import Array, ShapeError, dtypes, error, operand

__all__ = ["map_coordinates"]


def _inside(index: Array, size: int, mode: str) -> Array:
    """The element that stands in for `index`, which may lie beyond an edge."""
    if mode == "wrap":
        return index % size
    if mode == "reflect":
        return jnp.minimum(index % (2 * size), (-1 - index) % (2 * size))
    if mode == "mirror" and size > 1:
        return jnp.minimum(index % (2 * size - 2), -index % (2 * size - 2))
    return jnp.clip(index, 0, size - 1)


def _neighbours(position: Array, order: int) -> list[tuple[Array, Any]]:
    """Indices along one axis, each with its weight."""
    if order == 0 or position.dtype not in dtypes.INEXACT:
        return [(jnp.astype(lax.round(position), int), 1)]
    below = jnp.floor(position)
    index, fraction = jnp.astype(below, int), position - below
    return [(index, 1 - fraction), (index + 1, fraction)]


@fused("order", "mode")
def map_coordinates(
    input: Any, coordinates: Sequence[Any], order: int, mode: str = "constant", cval: Any = 0.0
) -> Array:
    """`input` at `coordinates`, one array for each axis: the nearest element, or (order 1) linear.

    `mode` extends `input` before it is interpolated, as SciPy's "grid-constant" and "grid-wrap" do.
    """
    op = "map_coordinates"
    expect_option(op, "order", order, (0, 1))
    expect_option(op, "mode", mode, ("constant", "mirror", "nearest", "reflect", "wrap"))
    x, positions = operand(input, op), [jnp.asarray(position) for position in coordinates]
    if len(positions) != x.ndim or not x.size:
        expected = f"elements, and coordinates for each axis of {x.type}"
        raise error(ShapeError, op, expected, f"{len(positions)} arrays of coordinates", x)
    total: Any = 0
    for corner in itertools.product(*(_neighbours(position, order) for position in positions)):
        indices, weights = zip(*corner)
        within = tuple(_inside(index, size, mode) for index, size in zip(indices, x.shape))
        value = x.at[within].get(mode="clip")
        if mode == "constant":
            for index, kept in zip(indices, within):
                value = jnp.where(index == kept, value, jnp.asarray(cval, x.dtype))
        total = total + math.prod(weights) * value
    return jnp.astype(total if x.dtype in dtypes.INEXACT else lax.round(total), x.dtype)
