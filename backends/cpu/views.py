"""Where a value lies in memory. It is all known when compiling, so a view costs no time."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from genesis_fn.primitives.core import ArrayType, DType, Shape

TINY_AXIS, SHORT_AXIS, LONG_AXIS = 4, 12, 32


@dataclass(eq=False)
class Anchor:
    """A name in the source. A view that depends on it is made right after it is defined."""

    name: str
    serial: int
    indent: str
    lines: list[str] = field(default_factory=list)
    views: dict[Any, str] = field(default_factory=dict)
    steps: int = 0  # if it counts those of a loop


@dataclass(eq=False)
class Buffer:
    """A range of bytes in the array that `root` names."""

    root: Anchor
    start: int = 0
    end: int = 0


@dataclass(frozen=True, slots=True)
class View:
    """Strides and offsets count bytes. An axis of size 1 has stride 0."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0
    moves: tuple[tuple[Anchor, int], ...] = ()  # run-time integers, each with its stride

    @classmethod
    def packed(cls, buffer: Buffer, type: ArrayType, order: Sequence[int] | None = None) -> Self:
        """All of `buffer`, with the axes in `order` from the outermost in."""
        strides, step = [0] * type.ndim, type.dtype.itemsize
        for axis in reversed(range(type.ndim) if order is None else order):
            strides[axis] = step * (type.shape[axis] != 1)
            step *= type.shape[axis]
        return cls(buffer, type.dtype, type.shape, tuple(strides), buffer.start)

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost; repeated ones come first."""
        return sorted(range(len(self.shape)), key=lambda a: -abs(self.strides[a] or math.inf))

    @property
    def repeats(self) -> bool:
        return any(n > 1 and not step for n, step in zip(self.shape, self.strides))

    @property
    def is_dense(self) -> bool:
        """Whether its elements are distinct and have no gaps between them."""
        expected = self.dtype.itemsize
        for step, n in sorted(zip(self.strides, self.shape)):
            if n != 1 and step != expected:
                return False
            expected *= n
        return True

    def restrided(self, shape: Iterable[int], strides: Iterable[int], shift: int = 0) -> "View":
        shape = tuple(shape)
        strides = tuple([step * (n != 1) for step, n in zip(strides, shape)])
        return View(self.buffer, self.dtype, shape, strides, self.offset + shift, self.moves)

    def moved(self, by: Anchor, stride: int) -> "View":
        return replace(self, moves=(*self.moves, (by, stride))) if stride else self

    def transposed(self, axes: Sequence[int]) -> "View":
        """An axis that is left out stays at its first position."""
        return self.restrided([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def broadcast(self, shape: Sequence[int], axes: Iterable[int] = ()) -> "View":
        strides = dict(zip(axes, self.strides))
        return self.restrided(shape, [strides.get(axis, 0) for axis in range(len(shape))])

    def unrepeated(self) -> "View":
        return self.restrided(
            [n if s else 1 for n, s in zip(self.shape, self.strides)], self.strides
        )

    def sliced(self, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int]) -> "View":
        shift = sum(start * stride for start, stride in zip(starts, self.strides))
        return self.restrided(sizes, [a * b for a, b in zip(self.strides, steps)], shift)

    def part(self, axis: int, start: int, size: int) -> "View":
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return self.restrided(shape, self.strides, start * self.strides[axis])

    def blocks(self, axis: int, size: int) -> "View":
        """The whole blocks of `size` along `axis`, stacked along a new first axis."""
        first = self.part(axis, 0, size)
        count, stride = self.shape[axis] // size, self.strides[axis] * size
        return self.restrided((count, *first.shape), (stride, *first.strides))

    def at(self, index: Sequence[int]) -> "View":
        """What an index into the leading axes picks."""
        shift = sum(i * stride for i, stride in zip(index, self.strides))
        return self.restrided(self.shape[len(index) :], self.strides[len(index) :], shift)

    def row(self, position: Anchor) -> "View":
        return self.transposed(range(1, len(self.shape))).moved(position, self.strides[0])

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """None if the elements would have to move."""
        (flat,) = coalesced([self])
        runs, strides = list(zip(flat.shape, flat.strides)), []
        for size in reversed(shape):
            length, step = runs.pop() if runs else (1, 0)
            if not size or length % size:
                return None
            strides.append(step)
            if length > size:
                runs.append((length // size, step * size))
        return self.restrided(shape, strides[::-1])


def coalesced(views: Sequence[View]) -> list[View]:
    """Views of one shape, with neighbouring axes merged wherever all of them allow it."""
    shape: list[int] = []
    columns: list[Shape] = []
    for size, steps in zip(views[0].shape, zip(*[view.strides for view in views])):
        if size == 1:
            continue
        if columns and all(outer == step * size for outer, step in zip(columns[-1], steps)):
            shape[-1] *= size
            columns[-1] = steps
        else:
            shape.append(size)
            columns.append(steps)
    return [view.restrided(shape, [c[n] for c in columns]) for n, view in enumerate(views)]


def long_axis_innermost(shape: Shape, order: Iterable[int] | None = None) -> list[int]:
    """`order`, with very short inner axes moved out: NumPy pays for each run of its inner loop."""
    axes = list(range(len(shape)) if order is None else order)
    count = len(axes)
    while count and shape[axes[count - 1]] <= TINY_AXIS:
        count -= 1
    if count == len(axes) > 1 and shape[axes[-1]] <= SHORT_AXIS and shape[axes[-2]] >= LONG_AXIS:
        count -= 1
    worthwhile = math.prod(shape[axis] for axis in axes[:count]) >= LONG_AXIS
    return axes[count:] + axes[:count] if worthwhile else axes


def order_like(shape: Shape, operands: Sequence[View]) -> list[int]:
    """The order of axes for an elementwise result that reads `operands` most quickly."""
    varying = [x for x in operands if any(x.strides)]
    whole = [x for x in varying if not x.repeats]
    if not whole:
        return long_axis_innermost(shape)
    if all(x.is_dense and x.strides == whole[0].strides for x in varying):
        return whole[0].order
    return long_axis_innermost(shape, whole[0].order)
