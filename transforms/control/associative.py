"""Prefix combinations in logarithmic depth."""

from collections.abc import Callable
from typing import Any

from genesis_fn.primitives.core import Array, ShapeError, canonical_axis, error, operand
from genesis_fn.primitives.promotion import promote
from genesis_fn.primitives.shape import (
    concatenate,
    flip,
    replaced,
    reshape,
    slice_axis,
    static_slice,
)

from ..pytrees import expect_structure, flatten, take_apart

_OP = "associative_scan"


def _every_other(x: Array, axis: int, start: int, count: int) -> Array:
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, 2)
    return static_slice(x, starts, replaced(x.shape, axis, count), steps)


def _interleaved(first: Array, later: Array, odd: Array, axis: int) -> Array:
    """`first`, then `odd` and `later` in turn; `odd` may have one more."""
    first, later, odd = promote(_OP, [first, later, odd])[0]
    count = later.shape[axis]
    column = (*later.shape[: axis + 1], 1, *later.shape[axis + 1 :])
    pairs = [reshape(x, column) for x in (slice_axis(odd, axis, 0, count), later)]
    middle = reshape(concatenate(pairs, axis + 1), replaced(later.shape, axis, 2 * count))
    parts = first, middle, slice_axis(odd, axis, count, odd.shape[axis] - count)
    return concatenate([x for x in parts if x.shape[axis]], axis)


def associative_scan(
    fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """`a, fn(a, b), fn(fn(a, b), c), ...` along `axis`. `fn` gets many elements at once."""
    inputs = take_apart(_OP, elems, "elems")
    arrays = [operand(x) for x in flatten(elems)[0]]
    if not arrays:
        return elems
    axis = canonical_axis(_OP, axis, arrays[0].ndim)
    for leaf, x in enumerate(arrays):
        if x.shape[axis : axis + 1] != arrays[0].shape[axis : axis + 1]:
            got = f"{arrays[0].type} for {inputs.label(0)} and {x.type} for {inputs.label(leaf)}"
            raise error(ShapeError, _OP, f"one size along axis {axis}", got)

    def combine(left: list[Array], right: list[Array]) -> list[Array]:
        leaves, structure = flatten(fn(*map(inputs.structure.unflatten, (left, right))))
        expect_structure(_OP, "a result", inputs.structure, structure)
        return [operand(x, _OP) for x in leaves]

    def prefixes(xs: list[Array]) -> list[Array]:
        n = xs[0].shape[axis]
        if n < 2:
            return xs

        def every_other(start: int, count: int) -> list[Array]:
            return [_every_other(x, axis, start, count) for x in xs]

        odd = prefixes(combine(every_other(0, n // 2), every_other(1, n // 2)))
        count = (n - 1) // 2
        later = [slice_axis(y, axis, 0, count) for y in odd]
        if count:
            later = combine(later, every_other(2, count))
        firsts = [slice_axis(x, axis, 0, 1) for x in xs]
        return [_interleaved(x, y, z, axis) for x, y, z in zip(firsts, later, odd)]

    flipped = [axis] if reverse else []
    results = prefixes([flip(x, flipped) for x in arrays])
    return inputs.structure.unflatten(flip(y, flipped) for y in results)
