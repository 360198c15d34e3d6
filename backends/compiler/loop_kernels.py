"""A whole `scan` or `while` as one node, with its carries on chip."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.control import scan_p, switch_p, while_p
from genesis_fn.primitives.core import ArrayType, Atom, Equation, Program, Shape, Var
from genesis_fn.primitives.core.dtypes import BOOL, INT32, INT64, KIND
from genesis_fn.primitives.dot import dot_p
from genesis_fn.primitives.indexing import checked_index_p
from genesis_fn.primitives.shape import concatenate_p, replaced, slice_p

from . import build
from . import index as ix
from .index import Index
from .kernel import Kernel, Target, finished
from .lower import (
    MOST_UNROLLED,
    Lowering,
    Steps,
    Unfusable,
    lowers,
    offset_by,
    positions,
    unrolled_tail,
)
from .nodes import (
    FALSE,
    FOLDS,
    TRUE,
    Fold,
    Node,
    all_of,
    axes_of,
    constant,
    make,
    new_axis,
    postorder,
)

Reader = Callable[[Index], Node]
MOST_EQUATIONS = 4000
LONGEST_SHUFFLE = 64


def count_uses(program: Program) -> Counter[Atom]:
    return Counter([*(atom for eq in program.equations for atom in eq.inputs), *program.outputs])


class _Held:
    """An array in registers: a node over `axes` for each position along its unrolled tail."""

    def __init__(self, axes: Index, shape: Shape, nodes: Sequence[Node]) -> None:
        self.axes, self.nodes = axes, dict(zip(positions(axes, shape), nodes))

    def __call__(self, index: Index) -> Node:
        count, result = len(self.axes), None
        for place, node in self.nodes.items():
            here = all_of(*map(build.equal, place[count:], index[count:]))
            if here is not FALSE:
                moved = self._moved(node, index[:count])  # first, as `here` may use the same axes
                result = moved if result is None else build.select(here, moved, result)
        return result or self._moved(node, index[:count])

    def _moved(self, node: Node, index: Index) -> Node:
        names: list[Node] = []
        for axis, i in zip(self.axes, index):
            plain = axis is ix.ZERO or (i.op == "axis" and i.size == axis.size and not i.sequential)
            names.append(i if plain and i not in names else ix.fresh(axis.size))
        node = build.renamed(node, self.axes, names)
        for name, i in zip(names, index):
            if name is not i and name in node.axes:
                if name.size > LONGEST_SHUFFLE:
                    raise Unfusable(f"a step moves values along an axis of {name.size}")
                # Any other index is a sum in which one term is not zero.
                dtype = node.dtype
                node = build.cast(node, INT32) if dtype == BOOL else node
                nothing = constant(-0.0 if KIND[dtype] == "f" else 0, node.dtype)
                picked = build.select(build.equal(name, i), node, nothing)
                node = make("reduce", (picked,), Fold(name.axes, ew.add_p), node.dtype)
                node = build.cast(node, dtype)
        return node


class _Body(Lowering):
    """Lowers a program inside a kernel, where nothing can be stored for later."""

    def __init__(self, outer: Lowering, program: Program, inputs: Sequence[Reader]) -> None:
        simple = [eq for eq in program.equations if lowers(eq.primitive)]
        super().__init__({eq.outputs[0]: eq for eq in simple}, count_uses(program))
        self.axes, self.tiny, self.recomputes = outer.axes, outer.tiny, False
        self.readers: dict[Var, Reader] = dict(zip(program.inputs, inputs))
        self.nested = {
            v: eq for eq in program.equations for v in eq.outputs if v not in self.inlined
        }
        self.by_pattern: dict[Any, tuple[Index, Node]] = {}

    def read(self, var: Var, index: Index) -> Node:
        if var not in self.readers:
            eq = self.nested[var]
            if eq.primitive is switch_p:
                self.readers.update(zip(eq.outputs, _switch(self, eq)))
            elif eq.primitive in (scan_p, while_p):
                if len(eq.outputs) > eq.params.get("carries", len(eq.outputs)):
                    raise Unfusable("an inner scan stacks results")
                self.readers.update(zip(eq.outputs, _loop(self, eq)[0]))
            else:
                raise Unfusable(f"its body has a {eq.primitive}")
        return self.readers[var](index)

    def define(self, eq: Equation, index: Index, folded: Index | None = None) -> Steps:
        for side, atom in enumerate(eq.inputs if eq.primitive is dot_p else ()):
            joined = self.inlined.get(atom) if isinstance(atom, Var) else None
            if joined is not None and joined.primitive is concatenate_p:
                label = eq.params["spec"][side][joined.params["axis"]]
                if label in eq.params["spec"].contracted:
                    return self._dot_by_parts(eq, side, joined.inputs, label, index)
        return super().define(eq, index, folded)

    def _dot_by_parts(
        self, eq: Equation, side: int, parts: Sequence[Atom], label: int, index: Index
    ) -> Steps:
        """Tiles cannot be joined on chip, so a dot with a concatenation is a sum of dots."""
        spec, other = eq.params["spec"], eq.inputs[1 - side]
        axis, whole, start, total = spec[1 - side].index(label), other.type.shape, 0, None
        for part in parts:
            sizes = replaced(whole, axis, part.type.shape[spec[side].index(label)])
            piece = Var(ArrayType(sizes, other.type.dtype))
            params = {
                "starts": replaced((0,) * len(whole), axis, start),
                "steps": (1,) * len(whole),
            }
            self.inlined[piece] = Equation(slice_p, (other,), (piece,), params, eq.source)
            operands = (piece, part) if side else (part, piece)
            term = yield from self.define(eq._replace(inputs=operands), index)
            total = term if total is None else build.binary(ew.add_p, total, term)
            start += sizes[axis]
        assert total is not None
        return total

    @staticmethod
    def _pattern(var: Atom, index: Index) -> Any:
        plain = [i for i in index if i.op == "axis" and not i.sequential]
        if len(set(plain)) < len(plain) or axes_of(i for i in index if i not in plain) & set(plain):
            return var, index
        return var, tuple(i.size if i in plain else i for i in index)

    def remember(self, var: Var, index: Index, node: Node) -> None:
        super().remember(var, index, node)
        if node.op != "load" and any(axis.sequential for axis in node.axes):
            self.by_pattern.setdefault(self._pattern(var, index), (index, node))

    def recall(self, atom: Atom, index: Index) -> Node | None:
        node = super().recall(atom, index)
        if node is None and (known := self.by_pattern.get(self._pattern(atom, index))):
            return build.renamed(known[1], known[0], index)
        return node


def _reader(lowering: Lowering, atom: Atom, *leading: Node) -> Reader:
    return lambda index: lowering.at(atom, (*leading, *index))


def _every_equation(program: Program) -> Iterator[Equation]:
    for eq in program.equations:
        yield eq
        for inner in Program.within(eq.params):
            yield from _every_equation(inner)


def _switch(outer: Lowering, eq: Equation) -> list[Reader]:
    """Every branch is computed, and one is selected."""
    branches = eq.params["branches"]
    inner = {e.primitive for branch in branches for e in _every_equation(branch)}
    if inner & {while_p, checked_index_p}:
        raise Unfusable("a branch that is not taken could fail or never end")
    bodies = [_Body(outer, b, [_reader(outer, x) for x in eq.inputs[1:]]) for b in branches]
    chosen = outer.at(eq.inputs[0], ())

    def result(position: int) -> Reader:
        def read(index: Index) -> Node:
            node, *rest = (body.at(b.outputs[position], index) for body, b in zip(bodies, branches))
            for number, later in enumerate(rest):
                reached = build.apply(ew.less_p, [constant(number, INT32), chosen], BOOL)
                node = build.select(reached, later, node)
            return node

        return read

    return [result(position) for position in range(len(eq.outputs))]


def _cover(lowering: Lowering, shape: Shape) -> tuple[Index, list[Index]]:
    axes = lowering.pick_axes(shape[: len(shape) - unrolled_tail(shape, lowering.tiny)])
    return axes, positions(axes, shape)


def _row_stores(body: _Body, row: Atom, buffer: Var, corner: Index) -> Iterator[Node]:
    """Store a stacked result's row, piece by piece if it is a concatenation."""
    eq = body.inlined.get(row) if isinstance(row, Var) else None
    if eq is not None and eq.primitive is concatenate_p:
        axis, start = eq.params["axis"] + 1, 0
        for part in eq.inputs:
            moved = (*corner[:axis], ix.shift(corner[axis], start), *corner[axis + 1 :])
            yield from _row_stores(body, part, buffer, moved)
            start += part.type.shape[axis - 1]
    elif row.type.size:
        for index in _cover(body, row.type.shape)[1]:
            address = ix.flatten(offset_by((ix.ZERO, *index), corner), buffer.type.shape)
            yield build.store(buffer, address, body.at(row, index), index)


def _loop(outer: Lowering, eq: Equation) -> tuple[list[_Held], Node]:
    params, is_scan = eq.params, eq.primitive is scan_p
    program, consts = params["body"], params["consts"]
    count = params["carries"] if is_scan else len(eq.outputs)
    step = new_axis(params["length"] if is_scan else 2**31 - 1, sequential=True)
    time = ix.shift(step, step.high, -1) if params.get("reverse") else step

    carries: list[Node] = []
    initial: list[Node] = []
    layouts = []
    for atom in eq.inputs[consts : consts + count]:
        axes, places = _cover(outer, atom.type.shape)
        first, dtype = len(carries), atom.type.dtype
        carries += [make("carry", (step, *axes), first + n, dtype) for n in range(len(places))]
        initial += [outer.at(atom, place) for place in places]
        layouts.append((axes, atom.type.shape, slice(first, len(carries))))

    readers = [_reader(outer, atom) for atom in eq.inputs[:consts]]
    readers += [_Held(axes, shape, carries[part]) for axes, shape, part in layouts]
    readers += [_reader(outer, atom, time) for atom in eq.inputs[consts + count :]]
    body = _Body(outer, program, readers)
    following = [
        body.at(atom, place)
        for atom, (axes, shape, _) in zip(program.outputs, layouts)
        for place in positions(axes, shape)
    ]
    stores = [
        store
        for row, buffer in zip(program.outputs[count:], eq.outputs[count:])
        for store in _row_stores(body, row, buffer, (time, *[ix.ZERO] * row.type.ndim))
    ]
    test = TRUE
    if not is_scan:
        (flag,), tester = params["test"].outputs, _Body(outer, params["test"], readers)
        test = FALSE
        for place in _cover(outer, flag.type.shape)[1]:
            test = build.binary(ew.or_p, test, tester.at(flag, place))
    args = *carries, *initial, *following, test, *stores
    loop = make("loop", args, (step, len(carries)), INT64)
    results = [make("result", (loop, carry), None, carry.dtype) for carry in carries]
    return [_Held(axes, shape, results[part]) for axes, shape, part in layouts], loop


def _shuffles_short_axes(loop: Node) -> bool:
    """Whether the steps pass values between threads only along axes that could be unrolled."""
    nodes = postorder([loop])
    folded = {axis for node in nodes if node.op in FOLDS for axis in node.attr.axes}
    short = all(axis.size <= MOST_UNROLLED for axis in folded)
    return (
        bool(folded)
        and short
        and len(nodes) <= MOST_EQUATIONS // 2
        and all(n.op != "dot" for n in nodes)
    )


def loop_statements(lowering: Lowering, eq: Equation) -> list[Node]:
    """The kernel that runs a loop and stores its results."""
    if eq.primitive.has_effects(eq.params):
        raise Unfusable("its body has an effect")
    if sum(1 for _ in _every_equation(eq.params["body"])) > MOST_EQUATIONS:
        raise Unfusable(f"its body has more than {MOST_EQUATIONS} ops")
    results, loop = _loop(lowering, eq)
    if _shuffles_short_axes(loop):
        lowering = Lowering(lowering.inlined, lowering.uses)
        lowering.tiny = MOST_UNROLLED
        results, loop = _loop(lowering, eq)
    return [loop] + [
        build.store(var, ix.flatten(place, var.type.shape), node, place)
        for var, held in zip(eq.outputs, results)
        if var.type.size
        for place, node in held.nodes.items()
    ]


def _why_not_one_kernel(eq: Equation, target: Target) -> str:
    try:
        statements = loop_statements(Lowering({}, Counter()), eq)
    except Unfusable as reason:
        return str(reason)
    seconds = target.seconds(Kernel(finished(statements)))
    if math.isinf(seconds):
        return "what it carries does not fit on chip"
    return "its steps have work for more blocks" if seconds > target.loop_seconds(eq) else ""


def with_large_loops_as_steps(program: Program, target: Target) -> Program:
    """`program` with only those loops left that are best run as one kernel."""
    equations: list[Equation] = []
    for eq in program.equations:
        if eq.primitive not in (scan_p, while_p) or not (why := _why_not_one_kernel(eq, target)):
            equations.append(eq)
            continue
        steps = target.as_steps(eq)
        names: dict[Any, Any] = dict(
            zip((*steps.inputs, *steps.outputs), (*eq.inputs, *eq.outputs))
        )
        for inner in steps.equations:
            inputs, outputs = (tuple(names.get(a, a) for a in side) for side in inner[1:3])
            note = (
                {"why": f"the loop is not one kernel: {why}"}
                if inner is steps.equations[-1]
                else {}
            )
            equations.append(
                Equation(inner.primitive, inputs, outputs, inner.params | note, eq.source)
            )
    return Program(program.inputs, tuple(equations), program.outputs)
