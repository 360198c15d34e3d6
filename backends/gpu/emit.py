"""Write a blocked kernel as a Triton function.

A tile has a dimension for each lane that its node varies along. Each node is computed once, in the
outermost loop that it can be; folds and stores that run over the same axis share a loop.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from genesis_fn.backends.compiler import build
from genesis_fn.backends.compiler import index as ix
from genesis_fn.backends.compiler.nodes import (
    FOLDS,
    TRUE,
    Fold,
    LoopParts,
    Node,
    all_of,
    constant,
    earliest_first,
    make,
    ordered,
    postorder,
    renaming,
)
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import ArrayType, Var
from genesis_fn.primitives.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from genesis_fn.primitives.reduce import identity_of

from . import expressions as text
from .blocking import Blocked
from .masks import Ranges, masked_ranges, ragged_end
from .tiling import power_of_two

ERRORS = Var(ArrayType((1,), INT32))  # where a kernel writes the number of a failed index check
_ATOMICS = {"add": "atomic_add", "min": "atomic_min", "max": "atomic_max"}


class Function(NamedTuple):
    body: list[str]  # it reads `block`, and the pointers p0, p1, ...
    buffers: list[Var]


class _Emitter:
    def __init__(self, kernel: Blocked, late: Collection[Var], check: Callable[[Any], int]) -> None:
        self.kernel, self.late, self.check = kernel, late, check
        self.lanes, self.loops = list(kernel.lanes), list(kernel.loops)
        self.lines: list[str] = []
        self.names: dict[Node, str] = {}
        self.buffers: dict[Var, str] = {}
        self.open: list[Node] = []  # the loops around the current line
        self.depth = 0
        self.counter = itertools.count()
        self.totals: dict[Node, tuple[str, list[Node]]] = {}  # each fold's variable and its lanes
        self.dot_count = sum(node.op == "dot" for node in kernel.nodes)
        self.has_dots = self.dot_count > 0
        # Triton pipelines the loads that feed dots by itself, and others only if it is told to.
        self.ahead = (
            ""
            if self.has_dots or kernel.tiling.stages < 2
            else f", num_stages={kernel.tiling.stages}"
        )
        self.peaks = {node.args[0] for node in kernel.nodes if node.op == "running"}
        self.sum_of = {term: n for n in kernel.nodes if n.op == "terms" for term in n.args}
        self.heavy_first: dict[Node, bool] = {}

    def line(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def assign(self, value: str, prefix: str = "v") -> str:
        self.line(f"{(name := f'{prefix}{next(self.counter)}')} = {value}")
        return name

    @contextmanager
    def inside(self, axis: Node | None, header: str) -> Iterator[None]:
        self.line(header)
        outside = self.names, self.open, self.depth
        self.names, self.depth = dict(self.names), self.depth + 1
        self.open = [*self.open, axis] if axis else self.open
        yield
        self.names, self.open, self.depth = outside

    def lanes_of(self, *nodes: Node) -> list[Node]:
        return [lane for lane in self.lanes if any(lane in node.axes for node in nodes)]

    def spread(
        self, name: str, own: Sequence[Node], lanes: Sequence[Node], full: bool = False
    ) -> str:
        """A tile with a dimension for each of `lanes`, of size 1 where it does not vary."""
        if len(own) == len(lanes):
            return name
        if own:
            name += f"[{', '.join(':' if lane in own else 'None' for lane in lanes)}]"
        return f"tl.broadcast_to({name}, {tuple(lane.size for lane in lanes)})" if full else name

    def use(self, node: Node, lanes: Sequence[Node], full: bool = False) -> str:
        return self.spread(self.names[node], self.lanes_of(node), lanes, full)

    def is_available(self, node: Node) -> bool:
        # The stores of a sequential loop open their own tile loops, inside it.
        tiles = () if node.op == "loop" else self.loops
        return all(a in self.open for a in node.axes if a.sequential or a in tiles)

    def next_loop(self, node: Node) -> Node | None:
        """The loop to open for a statement, or for a fold, if it needs one."""
        axes = node.attr.axes if node.op in FOLDS else node.axes
        if node.op in FOLDS or node.op in ("store", "accumulate"):
            return next((a for a in self.loops if a in axes and a not in self.open), None)
        return None

    def emit(self, statements: Sequence[Node]) -> None:
        """Everything that `statements` need, loops first, and then the statements."""
        while ready := self.ready_loops(statements):
            axis = self.next_loop(ready[0])
            tasks = [task for task in ready if self.next_loop(task) is axis] if axis else ready[:1]
            self.invariants(tasks)
            for statement in statements:  # stored early, their values need not outlive the loop
                if (
                    statement.op == "store"
                    and statement.args[1] in self.names
                    and not self.is_late(statement)
                ):
                    self.invariants([statement], roots=True)
            if axis is None:
                self.sequential_loop(tasks[0])
            else:
                self.tile_loop(axis, tasks)
        last = [
            statement
            for statement in statements
            if self.is_late(statement) and statement not in self.names
        ]
        self.invariants(earliest_first([s for s in statements if s not in last]), roots=True)
        if last:  # the block overwrites its input, so each thread must have read it first
            self.invariants(last)
            self.line("tl.debug_barrier()")
            self.invariants(last, roots=True)

    def is_late(self, statement: Node) -> bool:
        return statement.op == "store" and statement.attr[0] in self.late

    def ready_loops(self, statements: Sequence[Node]) -> list[Node]:
        """What needs a loop of its own here, and waits for no other loop."""
        ready: list[Node] = []
        waiting: set[Node] = set()
        for node in postorder(statements, self.names):
            if not waiting.isdisjoint(node.args) and node.op != "running":
                waiting.add(node)
            elif node.op == "running":
                if node.args[0] in waiting and node.args[0] not in ready:
                    waiting.add(node)
            elif (
                node in statements and node.op != "loop" and node.op not in FOLDS
            ) or self.is_available(node):
                if node.op != "loop" and not self.next_loop(node):
                    continue
                ready.append(node)
                waiting.add(node)
        return ready

    def invariants(self, nodes: Sequence[Node], roots: bool = False) -> None:
        """Compute what is under `nodes` and can be computed here; with `roots`, those too."""
        order = postorder(
            nodes if roots else [arg for node in nodes for arg in node.args], self.names
        )
        for node in order:
            if (
                self.is_available(node)
                and (roots or node not in nodes)
                and all(arg in self.names for arg in node.args)
            ):
                self.names[node] = self.statement(node)

    def statement(self, node: Node) -> str:
        lanes = self.lanes_of(node)
        match node.op:
            case "axis":
                return self.assign(f"tl.arange(0, {node.size})", "lane")
            case "affine" | "nonnegative":
                return self.index(node, lanes)
            case "load" | "store":
                return self.access(node, lanes)
            case "checked":
                x, guard = (self.use(arg, lanes, full=True) for arg in node.args)
                errors, site = self.pointer(ERRORS), self.check(node.attr)
                return self.assign(f"ops.checked({x}, {guard}, {node.attr[0]}, {errors}, {site})")
            case "reduce" | "dot":
                return self.assign(self.fold(node, node.args, None))
            case "accumulate":
                return self.accumulate(node)
            case "running":
                source = node.args[0]
                updated = node.attr and source.op == "accumulate"
                peak = self.totals[source.attr][0] if updated else self.names[source]
                return self.assign(f"ops.maximum({peak}, {text.lowest(node.dtype)})")
            case "terms":
                return self.assign(" + ".join(dict.fromkeys(self.use(x, lanes) for x in node.args)))
            case "along":
                tile = self.use(node.args[0], lanes, full=True)
                return self.assign(
                    text.along(tile, node.attr, lanes.index(node.args[1]), len(lanes))
                )
            case "rename":
                own = self.lanes_of(node.args[0], *renaming(node.args)[0])
                tile = self.use(node.args[0], own, full=True)
                now = [dict(zip(*renaming(node.args))).get(lane, lane) for lane in own]
                if now != lanes:
                    tile = f"tl.permute({tile}, {tuple(now.index(lane) for lane in lanes)})"
                return tile if tile.isidentifier() else self.assign(tile)
        return self.assign(text.expression(node, [self.use(arg, lanes) for arg in node.args]))

    def terms(self, index: Node, lanes: Sequence[Node]) -> list[tuple[Node, str, int]]:
        """An index's terms; the ones that change least come first, so their sums leave loops."""
        wide = ".to(tl.int64)" if text.is_wide(index) else ""
        found = ix.terms(index)[0]
        order = sorted(
            found,
            key=lambda a: (
                max((self.open.index(x) for x in a.axes if x in self.open), default=-1),
                len(self.lanes_of(a)),
            ),
        )
        return [(atom, self.use(atom, lanes) + wide, found[atom]) for atom in order]

    def index(self, node: Node, lanes: Sequence[Node]) -> str:
        index = node.args[0] if node.op == "nonnegative" else node
        terms, offset = [term[1:] for term in self.terms(index, lanes)], ix.terms(index)[1]
        if node.op == "affine":
            return self.assign(text.linear(terms, offset), "i") if terms else str(offset)
        # Triton sees that a mask is constant across a vector only in these two forms.
        rising, falling = [t for t in terms if t[1] > 0], [(name, -c) for name, c in terms if c < 0]
        if not falling:
            return self.assign(f"{text.linear(rising)} >= {-offset}", "m")
        return self.assign(f"{text.linear(falling)} < {text.linear(rising, offset + 1)}", "m")

    def pointer(self, buffer: Var) -> str:
        return self.buffers.setdefault(buffer, f"p{len(self.buffers)}")

    def access(self, node: Node, lanes: Sequence[Node]) -> str:
        address, guard = node.args[0], node.args[1 if node.op == "load" else 2]
        buffer, combine = (node.attr, None) if node.op == "load" else node.attr
        terms = self.terms(address, lanes)
        moving = [t[1:] for t in terms if self.open and self.open[-1] in t[0].axes]
        still = text.linear(
            [t[1:] for t in terms[: len(terms) - len(moving)]], ix.terms(address)[1]
        )
        pointer = f"{self.pointer(buffer)} + ({still})" + f" + ({text.linear(moving)})" * bool(
            moving
        )
        if self.lanes_of(address) != lanes:
            pointer = f"tl.broadcast_to({pointer}, {tuple(lane.size for lane in lanes)})"
        mask = "" if guard is TRUE else f", mask={self.use(guard, lanes, full=True)}"
        if node.op == "load" and (copies := self.copies_to_load(node, lanes)) > 1:
            rows = f"tl.broadcast_to(({pointer})[None, :], ({copies}, {lanes[0].size}))"
            loaded = f"tl.load({rows}{mask and mask + '[None, :], other=0'})"
            return self.assign(f"ops.first_row({loaded})", "x")
        if node.op == "load":
            loaded = f"tl.load({pointer}{mask}{', other=0' if mask else ''})"
            return self.assign(f"{loaded} != 0" if node.dtype == BOOL else loaded, "x")
        value = self.use(node.args[1], lanes, full=True) + ".to(tl.uint8)" * (node.dtype == BOOL)
        call = (
            f'{_ATOMICS[combine]}({pointer}, {value}{mask}, sem="relaxed")'
            if combine
            else f"store({pointer}, {value}{mask})"
        )
        self.line(f"tl.{call}")
        return ""

    def copies_to_load(self, load: Node, lanes: Sequence[Node]) -> int:
        """Between dots, Triton has every thread fetch all of a vector with fewer elements than
        there are threads. Loading it twice over takes a fifth of the loop's instructions away."""
        streamed = self.open and self.open[-1] in self.loops and self.open[-1] in load.axes
        if self.dot_count < 2 or not streamed or len(lanes) != 1 or load.dtype != FLOAT32:
            return 1
        copies = 32 * self.kernel.tiling.warps // lanes[0].size
        return copies if copies <= 4 else 1

    def reduced(self, tile: str, own: Sequence[Node], fold: Fold, kept: Sequence[Node]) -> str:
        for position, lane in reversed(list(enumerate(own))):
            if lane not in kept:
                tile = f"tl.reduce({tile}, {position}, ops.{fold.combine.name})"
        return tile

    def fold(self, node: Node, args: Sequence[Node], total: str | None) -> str:
        """This block's part of a fold, combined with `total`."""
        lanes = self.totals[node][1] if total else self.lanes_of(node)
        inner = [lane for lane in self.lanes if lane in node.attr.axes]
        if node.op == "reduce":
            own = self.lanes_of(*lanes, *inner)
            product = args[0].applies(ew.mul_p) and node.dtype in (FLOAT32, FLOAT64)
            if total and product and own == lanes and node.attr.combine is ew.add_p:
                return f"ops.fma({', '.join(self.use(x, own) for x in args[0].args)}, {total})"
            tile = self.use(args[0], own, full=True)
            if self.open and args[0].op == "load" and node.dtype in (FLOAT32, FLOAT64):
                tile = f"ops.unchanged({tile})"
            part = self.reduced(tile, own, node.attr, lanes)
            return f"ops.{node.attr.combine.name}({total}, {part})" if total else part
        # In the three-part float32 product, swapping the operands could change the last bit.
        swapped = lanes[0] not in node.args[0].axes
        turned = (
            swapped
            and node.attr.recomputed
            and node.attr.precision == "float32"
            and node.args[0].dtype == node.dtype
        )
        rows, columns = lanes[::-1] if turned else lanes
        operands = []
        for arg, wanted in zip(
            args[:2][:: -1 if swapped and not turned else 1], ([rows, *inner], [*inner, columns])
        ):
            own = self.lanes_of(*wanted)
            tile = self.use(arg, own, full=True)
            operands.append(tile if own == wanted else f"tl.trans({tile})")
        call = text.dot(operands[0], operands[1], total or "None", node)
        return f"tl.trans({call})" if turned else call

    def accumulate(self, statement: Node) -> str:
        """Add to a fold's total, and give the total as it was before."""
        fold, count = statement.attr, 1 + (statement.attr.op == "dot")
        name, lanes = self.totals[fold]
        before = self.assign(name) if fold in self.peaks else name
        decayed = (
            f"{name} * {self.use(statement.args[count], lanes)}" if len(fold.args) > count else name
        )
        self.line(f"{name} = {self.fold(fold, statement.args, decayed)}")
        return before

    def tile_loop(self, axis: Node, tasks: Sequence[Node]) -> None:
        folds, statements = [task for task in tasks if task.op in FOLDS], []
        started: dict[Any, str] = {}  # the terms of one sum share a total
        for task in tasks:
            if task.op in FOLDS:
                # Adding whole tiles puts off the exchange between threads until the loop ends.
                eager = self.has_dots or task in self.peaks or len(task.args) > 1
                lanes = self.lanes_of(task) if eager else self.lanes_of(task, *task.attr.axes)
                start = identity_of(task.attr.combine, task.dtype)
                start = text.literal(start, task.dtype, [lane.size for lane in lanes])
                key = self.sum_of.get(task, task), task.op
                if key not in started:
                    started[key] = self.assign(start, "total")
                self.totals[task] = started[key], lanes
                task = make("accumulate", (*task.args, *ordered(task.attr.axes)), task, task.dtype)
            statements.append(task)
        # A running maximum is read from the statement that updates it.
        if updates := {
            s.attr: s for s in statements if s.op == "accumulate" and s.attr in self.peaks
        }:
            statements = self.substituted(statements, updates)
        ranges = None
        if self.has_dots and axis.size > 2:
            ranges = masked_ranges(statements, axis, [*self.kernel.grid, *self.open])
        if ranges is None:
            self.iterate(axis, statements, f"{axis.size}")
        else:
            self.masked_loops(axis, statements, ranges)
        for task in tasks:
            self.names[task] = ""
        results: dict[str, str] = {}
        for fold in folds:
            name, lanes = self.totals[fold]
            if name not in results:
                result = self.reduced(name, lanes, fold.attr, self.lanes_of(fold))
                results[name] = name if result == name else self.assign(result)
            self.names[fold] = results[name]

    def substituted(self, nodes: Sequence[Node], new: Mapping[Node, Node]) -> list[Node]:
        """What is computed already stays, such as the totals of an earlier loop over an axis."""
        return build.substitute(nodes, {**{node: node for node in self.names}, **new})

    def iterate(self, axis: Node, statements: Sequence[Node], bounds: str, jump: str = "") -> None:
        self.invariants(statements)
        name = f"k{next(self.counter)}"
        with self.inside(axis, f"for {name} in tl.range({bounds}{self.ahead}):"):
            self.names[axis] = self.assign(jump.format(name), "k") if jump else name
            self.emit(statements)

    def two_ranges(self, axis: Node, statements: Sequence[Node], *ends: Node) -> None:
        """One loop over `[a, b)` and then `[c, d)`."""
        if ends[0] is ends[1] and ends[2] is ends[3]:
            return None
        self.emit(ends)
        a, b, c, d = (self.names[end] for end in ends)
        if ends[0] is ends[1] or ends[2] is ends[3]:
            return self.iterate(
                axis, statements, f"{c}, {d}" if ends[0] is ends[1] else f"{a}, {b}"
            )
        jump = f"tl.where({{0}} < {b}, {{0}}, {{0}} - {b} + {c})"
        return self.iterate(axis, statements, f"{a}, {b} + {d} - {c}", jump)

    def masked_loops(self, axis: Node, statements: Sequence[Node], ranges: Ranges) -> None:
        start, first, last, stop, unmasked, guards = ranges
        self.heavy_first.update(
            {a: a in stop.axes for a in (start.axes | stop.axes).intersection(self.kernel.grid)}
        )
        running = [s.attr for s in statements if s.attr in guards]

        def unless_guarded() -> tuple[Node, Node]:
            safe = all_of(*(self.stays_above(peak, bound, axis) for peak, bound in guards.items()))
            zero, end = constant(0, INT32), constant(axis.size, INT32)
            ends = build.select(safe, start, zero), build.select(safe, stop, end)
            self.emit(ends)
            return ends

        # Maxima from an earlier kernel or pass say at once whether the rest must run too.
        low, high = (start, stop) if running else unless_guarded()
        self.two_ranges(axis, self.substituted(statements, unmasked), first, last, last, last)
        self.two_ranges(axis, statements, low, first, last, high)
        if running:
            self.names.update((peak, self.totals[peak][0]) for peak in running)
            low, high = unless_guarded()
            for peak in running:
                del self.names[peak]
            self.two_ranges(axis, statements, low, start, stop, high)

    def stays_above(self, peak: Node, bound: float, axis: Node) -> Node:
        """Whether `peak` is above `bound` in every lane, all through the loops to come."""
        inner = {*self.lanes_of(peak), *peak.axes.intersection(self.loops)} - {axis, *self.open}
        if axis in peak.axes:  # many iterations at a time
            lane = ix.fresh(min(power_of_two(axis.size), 32))
            loop = ix.fresh(-(-axis.size // lane.size))
            self.lanes.insert(0, lane)
            self.loops += loop.axes
            step = build.value(ix.affine([(loop, lane.size), (lane, 1)]), INT32)
            step = build.binary(ew.minimum_p, step, constant(axis.high, INT32))
            (peak,) = self.substituted([peak], {axis: build.bounded(step, axis.size)})
            inner |= lane.axes | loop.axes
        least = make("reduce", (peak,), Fold(frozenset(inner), ew.minimum_p), peak.dtype)
        return build.apply(ew.less_p, [constant(bound, peak.dtype), least], BOOL)

    def sequential_loop(self, loop: Node) -> None:
        step, parts = loop.attr[0], LoopParts.of(loop)

        def shaped(values: Sequence[Node]) -> list[str]:
            return [self.use(x, self.lanes_of(c), full=True) for x, c in zip(values, parts.carries)]

        variables = [self.assign(value, "carry") for value in shaped(parts.initial)]

        def test() -> str:
            outside, self.names = self.names, before | dict(zip(parts.carries, variables))
            self.names[step] = ""
            self.open.append(step)
            self.emit([parts.test])
            self.open.pop()
            flag, self.names = self.names[parts.test], outside
            return flag

        before, name = dict(self.names), f"step{next(self.counter)}"
        if parts.test is TRUE:
            ahead = ", num_stages=3" if not self.has_dots else ""
            header = f"for {name} in tl.range({step.size}{ahead}):"
        else:
            header = f"while {(going := self.assign(test(), 'going'))}:"
        with self.inside(step, header):
            self.names.update({step: name, **dict(zip(parts.carries, variables))})
            self.emit([*parts.following, *parts.stores])
            for variable, value in zip(
                variables, [self.assign(v) for v in shaped(parts.following)]
            ):
                self.line(f"{variable} = {value}")
            if parts.test is not TRUE:
                self.line(f"{going} = {test()}")
        self.names[loop] = ""
        self.names.update(
            (make("result", (loop, c), None, c.dtype), v) for c, v in zip(parts.carries, variables)
        )

    def function(self) -> Function:
        self.names.update((axis, f"g{n}") for n, axis in enumerate(self.kernel.grid))
        if ragged := ragged_end(self.kernel):
            axis, inside = ragged
            with self.inside(None, f"if {self.names[axis]} < {axis.high}:"):
                self.emit(self.substituted(self.kernel.statements, {inside: TRUE}))
            self.line("else:")
            self.depth += 1
        self.emit(self.kernel.statements)
        assert all(s in self.names for s in self.kernel.statements), "a statement was left out"
        # Where a mask makes the work uneven, the longest blocks start first.
        order = sorted(self.kernel.grid, key=lambda axis: axis not in self.heavy_first)
        header, below = [], 1
        for axis in reversed(order):
            position = (
                "block" + f" // {below}" * (below > 1) + f" % {axis.size}" * (axis is not order[0])
            )
            backwards = f"{axis.high} - " * self.heavy_first.get(axis, False)
            header.append(f"{self.names[axis]} = {backwards}{position}")
            below *= axis.size
        return Function(_without_unused(header + self.lines), list(self.buffers))


def _without_unused(lines: list[str]) -> list[str]:
    """Indices are named before it is known whether an address spells them out again."""
    used: set[str] = set()
    kept = []
    for line in reversed(lines):
        target, assigns, value = line.strip().partition(" = ")
        if not (assigns and re.fullmatch(r"(i|v|lane|g)\d+", target) and target not in used):
            used.update(re.findall(r"[a-z]+\d+", value if assigns else line))
            kept.append(line)
    return kept[::-1]


def emit(kernel: Blocked, overwritten: Collection[Var], check: Callable[[Any], int]) -> Function:
    """`overwritten` are the results that share memory with an operand; `check` numbers a site."""
    return _Emitter(kernel, overwritten, check).function()
