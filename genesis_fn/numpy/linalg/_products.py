"""Products, and the array API standard's stricter forms of NumPy's."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import genesis_fn.numpy as jnp
from genesis_fn.primitives.core import Array, ShapeError, error, operand


def multi_dot(arrays: Sequence[Any], *, precision: Any = None) -> Array:
    """The product of a chain of matrices, in the cheapest order. The ends may be vectors."""
    chain = [operand(x, "multi_dot") for x in arrays]
    ends_fit = len(chain) >= 2 and {chain[0].ndim, chain[-1].ndim} <= {1, 2}
    if not ends_fit or any(x.ndim != 2 for x in chain[1:-1]):
        got = ", ".join(str(x.type) for x in chain)
        raise error(ShapeError, "multi_dot", "two or more matrices", got, *chain)
    first, last = (1, *chain[0].shape)[-2], (*chain[-1].shape, 1)[1]
    sizes = [first, *(x.shape[0] for x in chain[1:]), last]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications that `chain[start:stop]` needs, and where to split it."""
        costs = [
            (
                cheapest(start, k)[0]
                + cheapest(k, stop)[0]
                + sizes[start] * sizes[k] * sizes[stop],
                k,
            )
            for k in range(start + 1, stop)
        ]
        return min(costs, default=(0, stop))

    def product(start: int, stop: int) -> Array:
        if stop - start == 1:
            return chain[start]
        k = cheapest(start, stop)[1]
        return jnp.matmul(product(start, k), product(k, stop), precision=precision)

    return product(0, len(chain))


def outer(x1: Any, x2: Any, /) -> Array:
    """The outer product of two vectors."""
    if jnp.ndim(x1) != 1 or jnp.ndim(x2) != 1:
        raise error(ShapeError, "outer", "two vectors", f"{jnp.shape(x1)} and {jnp.shape(x2)}")
    return jnp.outer(x1, x2)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The cross product of vectors with three elements along `axis`."""
    if jnp.shape(x1)[axis] != 3 or jnp.shape(x2)[axis] != 3:
        got = f"{jnp.shape(x1)} and {jnp.shape(x2)}"
        raise error(ShapeError, "cross", f"three elements along axis {axis}", got)
    return jnp.cross(x1, x2, axis=axis)


def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    """A diagonal of each matrix in the last two axes."""
    return jnp.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of a diagonal of each matrix in the last two axes."""
    return jnp.trace(x, offset, -2, -1, dtype)
