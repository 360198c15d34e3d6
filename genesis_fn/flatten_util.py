"""A pytree as one vector, for code that wants its parameters flat."""

from collections.abc import Callable
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn import tree
from genesis_fn.primitives.core import Array, ShapeError, error, operand
from genesis_fn.primitives.elementwise import cast
from genesis_fn.primitives.shape import reshape, slice_axis

__all__ = ["ravel_pytree"]


def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[Any], Any]]:
    """All the leaves' elements in one vector, and a function from such a vector to such a tree."""
    leaves, structure = tree.flatten(pytree)
    arrays = [operand(leaf, "ravel_pytree") for leaf in leaves]
    types = [x.type for x in arrays]
    total, mixed = sum(x.size for x in arrays), len({x.dtype for x in arrays}) > 1

    def unravel(flat: Any) -> Any:
        vector, start, parts = operand(flat, "unravel"), 0, []
        if vector.shape != (total,):
            raise error(ShapeError, "unravel", f"a vector of {total} elements", vector.type, vector)
        for type in types:
            part = reshape(slice_axis(vector, 0, start, type.size), type.shape)
            parts.append(cast(part, type.dtype) if mixed else part)
            start += type.size
        return tree.unflatten(structure, parts)

    return jnp.concatenate([reshape(x, (x.size,)) for x in arrays] or [jnp.zeros(0)]), unravel
