"""Sorting, and running totals along an axis."""

from collections.abc import Callable
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import floating, fused
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import sorting
from genesis_fn.primitives.core import Array, ShapeError, canonical_axis, error
from genesis_fn.primitives.core import operand as as_array
from genesis_fn.primitives.cumulative import cumulative
from genesis_fn.primitives.shape import move_axis
from genesis_fn.transforms.control import associative_scan


@fused("axis", "num_keys")
def _sorted(arrays: list[Array], axis: int, num_keys: int) -> tuple[Array, ...]:
    if len(arrays) == 1:
        return (sorting.sort(arrays[0], axis),)
    # Stable sorts, from the least significant key to the most.
    order = sorting.argsort(arrays[num_keys - 1], axis)
    for key in reversed(arrays[: num_keys - 1]):
        refinement = sorting.argsort(sorting.take_along(key, order, axis), axis)
        order = sorting.take_along(order, refinement, axis)
    return tuple(sorting.take_along(x, order, axis) for x in arrays)


def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """Sort an array, or several in the order of the first `num_keys`. It is always stable."""
    several = isinstance(operand, list | tuple)
    arrays = [as_array(x, "sort") for x in (operand if several else [operand])]
    if len({x.shape for x in arrays}) != 1 or not 1 <= num_keys <= len(arrays):
        expected = f"arrays of one shape, at least num_keys={num_keys} of them"
        raise error(ShapeError, "sort", expected, [x.type for x in arrays], *arrays)
    results = _sorted(arrays, canonical_axis("sort", dimension, arrays[0].ndim), num_keys)
    return results if several else results[0]


def sort_key_val(keys: Any, values: Any, dimension: int = -1, is_stable: bool = True) -> Any:
    """`(keys, values)`, both in the order of the keys."""
    return sort((keys, values), dimension, is_stable)


def top_k(operand: Any, k: int, *, axis: int = -1) -> tuple[Array, Array]:
    """The `k` largest elements along an axis, largest first, and their positions."""
    x = as_array(operand, "top_k")
    axis, last = canonical_axis("top_k", axis, x.ndim, x), x.ndim - 1
    if not 0 <= k <= x.shape[axis]:
        raise error(ValueError, "top_k", f"k from 0 to {x.shape[axis]}", k, x)
    values, positions = sorting.top_k(move_axis(x, axis, last), k)
    return move_axis(values, last, axis), move_axis(positions, last, axis)


def approx_max_k(
    operand: Any, k: int, reduction_dimension: int = -1, recall_target: float = 0.95
) -> tuple[Array, Array]:
    """`top_k`, which is exact and so meets any `recall_target`."""
    return top_k(operand, k, axis=reduction_dimension)


def approx_min_k(
    operand: Any, k: int, reduction_dimension: int = -1, recall_target: float = 0.95
) -> tuple[Array, Array]:
    """The `k` smallest floats along an axis, smallest first, and their positions. It is exact."""
    values, positions = top_k(-floating("approx_min_k", operand), k, axis=reduction_dimension)
    return -values, positions


def argmax(operand: Any, axis: int, index_dtype: Any) -> Array:
    """The position of the first largest element along an axis."""
    return jnp.astype(jnp.argmax(operand, axis), index_dtype)


def argmin(operand: Any, axis: int, index_dtype: Any) -> Array:
    """The position of the first smallest element along an axis."""
    return jnp.astype(jnp.argmin(operand, axis), index_dtype)


def _running(op: str, combine: str, what: str) -> Callable[..., Array]:
    def function(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
        x = as_array(operand, op)
        return cumulative(x, canonical_axis(op, axis, x.ndim, x), combine, reverse)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"The running {what} along an axis, with `reverse` from its end."
    return function


cumsum, cumprod = _running("cumsum", "add", "sum"), _running("cumprod", "mul", "product")
cummax, cummin = _running("cummax", "max", "maximum"), _running("cummin", "min", "minimum")


def cumlogsumexp(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """The running `logsumexp` along an axis."""
    return _running_logsumexp(floating("cumlogsumexp", operand), axis, reverse)


@fused("axis", "reverse")
def _running_logsumexp(x: Array, axis: int, reverse: bool) -> Array:
    return associative_scan(ew.logaddexp_p.bind, x, reverse, axis)  # type: ignore[no-any-return]
