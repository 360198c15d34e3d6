"""Python source as it is written: its lines, its names, and the arena that its arrays lie in.

Only numbers and names made here reach the source. All else is passed in its globals.
"""

import bisect
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from genesis_fn.primitives.core import ArrayType, DType, NumpyArray

from .runtime import ALIGNMENT
from .views import LONG_AXIS, TINY_AXIS, Anchor, Buffer, View, coalesced

INDENT = "    "
STRIP, WORTH_STRIPS = 32, 1 << 17  # elements
CACHE_WAY, STRIP_IN_ONE_SET = 4096, 8  # lines this many bytes apart compete for few places
MANY_STEPS = 4
WORTH_A_CALL = 128  # runs of an inner loop


@cache
def _dtype_name(dtype: DType) -> str:
    return dtype.name  # which NumPy works out anew each time


class Arena:
    """Hands out ranges of one array of bytes. The lowest gap is taken, as it is likely in cache."""

    def __init__(self, root: Anchor) -> None:
        self.root, self.size = root, 0
        self.gaps = [(0, sys.maxsize)]  # in order; there are few even when many values are live

    def allocate(self, nbytes: int) -> Buffer:
        size = -(-max(nbytes, 1) // ALIGNMENT) * ALIGNMENT
        position = next(n for n, (start, end) in enumerate(self.gaps) if end - start >= size)
        start, end = self.gaps[position]
        self.gaps[position : position + 1] = [(start + size, end)] * (start + size < end)
        self.size = max(self.size, start + size)
        return Buffer(self.root, start, start + size)

    def free(self, buffer: Buffer) -> None:
        start, end, gaps = buffer.start, buffer.end, self.gaps
        position = bisect.bisect_left(gaps, (start, end))
        if gaps[position][0] == end:
            end = gaps.pop(position)[1]
        if position and gaps[position - 1][1] == start:
            start = gaps.pop(position := position - 1)[0]
        gaps.insert(position, (start, end))


class Writer:
    def __init__(self, threads: int) -> None:
        self.threads = threads  # that may run tiles here
        self.in_tile = False
        self.globals: dict[str, Any] = {"ndarray": np.ndarray}
        self.lines: list[str | Anchor] = []
        self.definitions: list[str] = []  # of every view and constant, in order of first use
        self.indent = ""
        self._serials = itertools.count()
        self._names: dict[int, str] = {}
        self._constants: dict[Any, View] = {}
        self.top = self.anchor("arena")
        self.arena = Arena(self.top)

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._serials)}"

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    @contextmanager
    def suite(self, header: str) -> Iterator[None]:
        self.line(header + ":")
        before, self.indent, count = self.indent, self.indent + INDENT, len(self.lines)
        yield
        if all(isinstance(line, Anchor) for line in self.lines[count:]):
            self.line("pass")
        self.indent = before

    def anchor(self, name: str, steps: int = 0) -> Anchor:
        """Note that `name` has just been defined. With `steps`, it takes each value below that."""
        self.lines.append(anchor := Anchor(name, next(self._serials), self.indent, steps=steps))
        return anchor

    def integer(self, expression: str) -> Anchor:
        self.line(f"{(name := self.fresh('i'))} = {expression}")
        return self.anchor(name)

    def whole(self, root: Anchor, type: ArrayType) -> View:
        """The row-major array that `root` names."""
        view = View.packed(Buffer(root), type)
        root.views[view.dtype, view.shape, view.strides, 0, ()] = root.name
        return view

    def constant(self, value: NumpyArray) -> View:
        key = value.dtype, value.shape, value.tobytes()
        if key not in self._constants:
            name = self.refer(np.array(value, order="C"), "c")
            root = Anchor(name, self.top.serial, "", self.top.lines)
            self._constants[key] = self.whole(root, type := ArrayType(value.shape, value.dtype))
            shown = ", ".join(map(str, value.flat[:3])) + ", ..." * (value.size > 3)
            self.definitions.append(f"# {name}: {type} = {shown}")
        return self._constants[key]

    def number(self, value: NumpyArray) -> str:
        """A name for the NumPy scalar that `value` holds."""
        array = self.constant(value).buffer.root.name
        if f"{array}_" not in self.globals:
            self.definitions.append(f"# {array}_ = {array}[()]")
        return self.named(f"{array}_", value[()])

    def refer(self, value: Any, prefix: str = "f") -> str:
        """A global that holds `value`."""
        if id(value) not in self._names:
            name = getattr(value, "__name__", "")
            from_numpy = isinstance(name, str) and vars(np).get(name) is value
            self._names[id(value)] = name = name if from_numpy else self.fresh(prefix)
            self.globals[name] = value
        return self._names[id(value)]

    def named(self, name: str, value: Any) -> str:
        self.globals[name] = value
        return name

    def name(self, view: View) -> str:
        """A name for `view`. It is made once, outside every loop that does not move it."""
        if 0 in view.shape:
            return self.constant(np.empty(view.shape, view.dtype)).buffer.root.name
        root = view.buffer.root
        key = view.dtype, view.shape, view.strides, view.offset, view.moves
        if key not in root.views:
            latest = max([root, *(anchor for anchor, _ in view.moves)], key=lambda a: a.serial)
            made = (
                self._row(view, latest) if latest.steps >= MANY_STEPS else self._from_memory(view)
            )
            name = root.views[key] = self.fresh("v")
            text = f"{name} = {made}"
            latest.lines.append(latest.indent + text)
            if len(latest.indent) <= len(INDENT):
                self.definitions.append(text)
        return root.views[key]

    def _from_memory(self, view: View) -> str:
        dtype, root = self.named(_dtype_name(view.dtype), view.dtype), view.buffer.root
        terms = [f"{anchor.name} * {stride}" for anchor, stride in view.moves]
        offset = " + ".join([str(view.offset)] * bool(view.offset or not terms) + terms)
        return f"ndarray({view.shape}, {dtype}, {root.name}, {offset}, {view.strides})"

    def _row(self, view: View, step: Anchor) -> str:
        """Indexing a view of all the steps takes a third of the time of making a new one."""
        stride = sum(stride for anchor, stride in view.moves if anchor is step)
        still = replace(view, moves=tuple(move for move in view.moves if move[0] is not step))
        stack = still.restrided((step.steps, *view.shape), (stride, *view.strides))
        return f"{self.name(stack)}[{step.name}{'' if view.shape else ', ...'}]"

    def call(self, function: Any, *args: View | str) -> None:
        self.line(self.expression(function, *args))

    def expression(self, function: Any, *args: View | str) -> str:
        names = (arg if isinstance(arg, str) else self.name(arg) for arg in args)
        callee = function if isinstance(function, str) else self.refer(function)
        return f"{callee}({', '.join(names)})"

    def _flat_names(self, out: View, operands: Sequence[View]) -> Iterator[list[str]]:
        """The arguments of each call that an elementwise op takes, usually one. `out` is last.

        They have as few axes as can be, which puts NumPy on its fastest path.
        """
        views = [out, *operands]
        if len(out.shape) > 1 or out.shape == (1,):
            order = out.order
            views = coalesced([x.transposed(order) for x in views])
        sizes = views[0].shape
        outer = range(len(sizes) - 1)
        # NumPy pays for each run of its inner loop, so a tiny inner axis is written out.
        unrolled = outer and sizes[-1] <= TINY_AXIS and sizes[-2] >= LONG_AXIS
        if unrolled and math.prod(sizes[:-1]) >= WORTH_A_CALL:
            for n in range(sizes[-1]):
                first, *rest = (x.transposed([len(outer), *outer]).at([n]) for x in views)
                yield from self._flat_names(first, rest)
        else:
            operands = [x if any(x.strides) else x.transposed(()) for x in views[1:]]
            yield [self.name(x) for x in (*operands, views[0])]

    def apply(self, ufunc: Any, out: View, *operands: View) -> None:
        keyword = "out=" if ufunc in (np.maximum, np.minimum) else ""
        for *names, result in self._flat_names(out, operands):
            self.call(ufunc, *names, keyword + result)

    def copy(self, out: View, source: View) -> None:
        """Also converts, as `astype` does."""
        if out == source or not out.size:
            return
        axis = out.order[-1] if out.size >= WORTH_STRIPS else None
        if axis is None or out.shape[axis] <= STRIP or abs(source.strides[axis]) < 4 * STRIP:
            return self._assign(out, source)
        # A transposition. In strips, the lines of the source stay in cache until they are used up.
        width = STRIP if source.strides[axis] % (CACHE_WAY // 2) else STRIP_IN_ONE_SET
        count, rest = divmod(out.shape[axis], width)
        with self.suite(f"for {(name := self.fresh('strip'))} in range({count})"):
            strip = self.anchor(name, count)
            parts = [x.part(axis, 0, width) for x in (out, source)]
            self._assign(*(x.moved(strip, width * x.strides[axis]) for x in parts))
        self.copy(*(x.part(axis, count * width, rest) for x in (out, source)))

    def _assign(self, out: View, source: View) -> None:
        for name, result in self._flat_names(out, [source]):
            self.line(f"{result}[...] = {name}")

    def fill(self, out: View, value: Any) -> None:
        self.copy(out, self.constant(np.array(value, out.dtype)).broadcast(out.shape))

    def text(self, part: slice) -> list[str]:
        lines = self.lines[part]
        return [
            text for line in lines for text in ([line] if isinstance(line, str) else line.lines)
        ]
