"""Padding with any value and any widths, for `pad`, convolutions and pooling."""

from collections.abc import Sequence
from typing import Any

from genesis_fn._compose import expect_option, integers
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as shapes
from genesis_fn.primitives.core import Array, ArrayType, ShapeError, dtypes, error, wrap
from genesis_fn.primitives.promotion import promote

Pairs = tuple[tuple[int, int], ...]


def padded(x: Array, widths: Sequence[Sequence[int]], fill: Array | None = None) -> Array:
    """`x` with (before, after, between) elements of `fill`, or 0. A negative width crops."""
    growth = [(max(lo, 0), max(hi, 0), gap) for lo, hi, gap in widths]
    grown = shapes.pad(x, growth)
    if fill is not None and grown is not x:
        inside = shapes.pad(shapes.full(ArrayType(x.shape, dtypes.BOOL), True), growth)
        grown = ew.select(inside, grown, fill)
    sizes = [n + sum(want[:2]) - sum(got[:2]) for n, want, got in zip(grown.shape, widths, growth)]
    return shapes.static_slice(
        grown, [got[0] - want[0] for want, got in zip(widths, growth)], sizes
    )


def pad(operand: Any, padding_value: Any, padding_config: Sequence[Sequence[int]]) -> Array:
    """Add `(before, after, between)` copies of a value along each axis; negative widths crop."""
    (x, fill), weak = promote("pad", [operand, padding_value])
    widths = [integers(entry) for entry in padding_config]
    if fill.shape or [len(entry) for entry in widths] != [3] * x.ndim:
        got = f"{fill.type} and {widths} for {x.type}"
        raise error(ShapeError, "pad", "a scalar value and three widths for each axis", got, x)
    return wrap(padded(x, widths, fill), weak)


def dilated(size: int, dilation: int) -> int:
    return 0 if size == 0 else (size - 1) * dilation + 1


def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[int, int]]:
    """The (before, after) widths that "VALID", "SAME" or "SAME_LOWER" stands for."""
    mode = padding.upper()
    expect_option("padding", "a name", mode, ("VALID", "SAME", "SAME_LOWER"))
    pairs = []
    for n, size, stride in zip(in_shape, window_shape, window_strides, strict=True):
        total = 0 if mode == "VALID" else max((-(-n // stride) - 1) * stride + size - n, 0)
        before = total - total // 2 if mode == "SAME_LOWER" else total // 2
        pairs.append((before, total - before))
    return pairs


def one_each(op: str, name: str, values: Any, count: int) -> tuple[int, ...]:
    """`count` positive integers, all 1 by default."""
    result = (1,) * count if values is None else integers(values, count)
    if len(result) != count or any(n < 1 for n in result):
        raise error(ShapeError, op, f"{count} positive {name}", values)
    return result


def pairs_of(op: str, padding: Any, count: int) -> Pairs:
    pairs = [integers(pair) for pair in padding] if hasattr(padding, "__len__") else []
    if [len(pair) for pair in pairs] != [2] * count:
        expected = f'"SAME", "VALID" or {count} (before, after) pairs as padding'
        raise error(ShapeError, op, expected, padding)
    return tuple((lo, hi) for lo, hi in pairs)
