"""Python source as it is written: its lines, its names, and the arena that its arrays lie in.

Only numbers and names made here reach the source. All else is passed in its globals.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from genesis_fn.primitives.core import ArrayType, NumpyArray

from .runtime import ALIGNMENT
from .views import Anchor, Buffer, View, coalesced

INDENT = "    "
STRIP, WORTH_STRIPS = 32, 1 << 17  # elements


class Arena:
    """Hands out ranges of one array of bytes. The lowest gap is taken, as it is likely in cache."""

    def __init__(self, root: Anchor) -> None:
        self.root, self.size = root, 0
        self.taken: list[tuple[int, int]] = []

    def allocate(self, nbytes: int) -> Buffer:
        size, start = -(-max(nbytes, 1) // ALIGNMENT) * ALIGNMENT, 0
        for first, end in self.taken:
            if first - start >= size:
                break
            start = end
        bisect.insort(self.taken, (start, start + size))
        self.size = max(self.size, start + size)
        return Buffer(self.root, start, start + size)

    def free(self, buffer: Buffer) -> None:
        del self.taken[bisect.bisect_left(self.taken, (buffer.start, buffer.end))]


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

    def anchor(self, name: str) -> Anchor:
        """Note that `name` has just been defined."""
        self.lines.append(anchor := Anchor(name, next(self._serials), self.indent))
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
            shown = np.array2string(value, threshold=4, edgeitems=2).replace("\n", "")
            self.definitions.append(f"# {name}: {type} = {shown}")
        return self._constants[key]

    def refer(self, value: Any, prefix: str = "f") -> str:
        """A global that holds `value`."""
        if id(value) not in self._names:
            name = value.__name__ if isinstance(value, np.ufunc) or value is np.where else ""
            from_numpy = vars(np).get(name) is value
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
            dtype = self.named(view.dtype.name, view.dtype)
            terms = [f"{anchor.name} * {stride}" for anchor, stride in view.moves]
            offset = " + ".join([str(view.offset)] * bool(view.offset or not terms) + terms)
            name = root.views[key] = self.fresh("v")
            text = f"{name} = ndarray({view.shape}, {dtype}, {root.name}, {offset}, {view.strides})"
            latest = max([root, *(anchor for anchor, _ in view.moves)], key=lambda a: a.serial)
            latest.lines.append(latest.indent + text)
            if len(latest.indent) <= len(INDENT):
                self.definitions.append(text)
        return root.views[key]

    def call(self, function: Any, *args: View | str) -> None:
        self.line(self.expression(function, *args))

    def expression(self, function: Any, *args: View | str) -> str:
        names = (arg if isinstance(arg, str) else self.name(arg) for arg in args)
        callee = function if isinstance(function, str) else self.refer(function)
        return f"{callee}({', '.join(names)})"

    def _flat_names(self, out: View, operands: Sequence[View]) -> list[str]:
        """Names with as few axes as can be, which puts NumPy on its fastest path."""
        order = out.order
        out, *operands = coalesced([x.transposed(order) for x in (out, *operands)])
        operands = [x if any(x.strides) else x.transposed(()) for x in operands]
        return [self.name(x) for x in (*operands, out)]

    def apply(self, ufunc: Any, out: View, *operands: View) -> None:
        *names, result = self._flat_names(out, operands)
        self.call(ufunc, *names, f"out={result}" if ufunc in (np.maximum, np.minimum) else result)

    def copy(self, out: View, source: View) -> None:
        """Also converts, as `astype` does."""
        if out == source or not out.size:
            return
        axis = out.order[-1] if out.size >= WORTH_STRIPS else None
        if axis is None or out.shape[axis] <= STRIP or abs(source.strides[axis]) < 4 * STRIP:
            return self._assign(out, source)
        # A transposition. In strips, the lines of the source stay in cache until they are used up.
        count, rest = divmod(out.shape[axis], STRIP)
        with self.suite(f"for {(name := self.fresh('strip'))} in range({count})"):
            strip = self.anchor(name)
            parts = [x.part(axis, 0, STRIP) for x in (out, source)]
            self._assign(*(x.moved(strip, STRIP * x.strides[axis]) for x in parts))
        self.copy(*(x.part(axis, count * STRIP, rest) for x in (out, source)))

    def _assign(self, out: View, source: View) -> None:
        name, result = self._flat_names(out, [source])
        self.line(f"{result}[...] = {name}")

    def fill(self, out: View, value: Any) -> None:
        self.copy(out, self.constant(np.array(value, out.dtype)).broadcast(out.shape))

    def text(self, part: slice) -> list[str]:
        lines = self.lines[part]
        return [
            text for line in lines for text in ([line] if isinstance(line, str) else line.lines)
        ]
