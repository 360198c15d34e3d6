"""Apply a tiling: each axis becomes a position in the grid or in a loop, plus a lane of a tile."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial, reduce
from graphlib import TopologicalSorter

from genesis_fn.backends.compiler import build
from genesis_fn.backends.compiler import index as ix
from genesis_fn.backends.compiler.kernel import Kernel
from genesis_fn.backends.compiler.nodes import (
    FOLDS,
    TRUE,
    Fold,
    LoopParts,
    Node,
    all_of,
    axes_of,
    constant,
    make,
    new_axis,
    postorder,
    transform,
)
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import ArrayType, Var
from genesis_fn.primitives.core.dtypes import BOOL, FLOAT32, INT32
from genesis_fn.primitives.reduce import identity_of

from .chip import Chip
from .expressions import reach
from .occupancy import SHORTEST_SIDE
from .prefetch import with_prefetched_rows
from .tiling import Tiling, best_tilings
from .workload import Workload, axis_groups, describe, first_half, pass_numbers


@dataclass(eq=False, kw_only=True)
class Blocked(Kernel):
    grid: Sequence[Node]  # from the slowest to the fastest
    loops: Sequence[Node]  # from the outermost
    lanes: Sequence[Node]  # in the order of every tile's dimensions
    tiling: Tiling
    workload: Workload

    @cached_property
    def blocks(self) -> int:
        return math.prod(axis.size for axis in self.grid)

    def may_overwrite(self, old: Var, new: Var, in_loops: bool) -> bool:
        """Whether each block reads only the elements of `old` that it then writes to `new`.

        With `in_loops`, each step of a block's only loop may do so, at the cost of a barrier.
        """
        once = in_loops and len(self.loops) == 1 and not self.workload.dots
        once = once and not any(
            level and self.loops[0] in node.axes
            for node, level in pass_numbers(self.nodes, self.loops[0]).items()
        )
        written = {s.args[0] for s in self.statements if s.op == "store" and s.attr[0] is new}
        return old.type.dtype.itemsize == new.type.dtype.itemsize and all(
            (address := node.args[0]) in written
            and address.axes.issuperset(self.grid)
            and (once or address.axes.isdisjoint(self.loops))
            and all(n.op != "bounded" for n in postorder([address]))
            for node in self.nodes
            if node.op == "load" and node.attr is old
        )


def _separated(
    kernel: Kernel, axes: Sequence[Node], parts: Mapping[Node, Node]
) -> tuple[list[Node], list[Kernel]]:
    """Statements that store the totals over each part of some axes, and kernels that go on."""
    halves = [first_half(kernel, axis) for axis in parts]
    early = [s for s in kernel.statements if all(s in statements for _, statements in halves)]
    stores, totals, counted = [], {}, cache(lambda own: new_axis(math.prod(p.size for p in own)))
    for fold in dict.fromkeys(fold for folds, _ in halves for fold in folds):
        kept = [axis for axis in axes if axis in fold.axes]
        own = tuple(part for axis, part in parts.items() if axis in fold.attr.axes)
        part, again = ix.flatten(own, tuple(p.size for p in own)), counted(own)
        partials = Var(ArrayType((again.size, *(axis.size for axis in kept)), fold.dtype))
        here, there = (ix.flatten([p, *kept], partials.type.shape) for p in (part, again))
        stores.append(build.store(partials, here, fold, [*own, *kept]))
        whole = Fold(again.axes, fold.attr.combine)
        totals[fold] = make("reduce", (build.load(partials, there),), whole, fold.dtype)
    late: dict[frozenset[Node], list[Node]] = defaultdict(list)
    for statement in build.substitute([s for s in kernel.statements if s not in early], totals):
        late[statement.axes].append(statement)
    why = "it adds up the partial sums of a kernel before it"
    equations = [
        eq
        for eq in kernel.equations
        if eq.outputs[0] in {s.attr[0] for s in kernel.statements if s not in early}
    ]
    rest = [
        Kernel(group, equations, why, kernel.updates, background=kernel.background)
        for group in late.values()
    ]
    return [*early, *stores], rest


def _masked(x: Node, valid: Node, fold: Fold) -> Node:
    if fold.combine is ew.add_p:
        return build.zero_unless(valid, x)
    return build.select(valid, x, constant(identity_of(fold.combine, x.dtype), x.dtype))


class _Blocker:
    def __init__(self, groups: Sequence[Sequence[Node]], load: Workload, tiling: Tiling) -> None:
        self.indices: dict[Node, Node] = {}
        self.valid: dict[Node, Node] = {}  # false in the lanes that pad an axis out to its tiles
        self.inner: dict[Node, frozenset[Node]] = {}  # what folding an axis runs over
        self.parts = {g: ix.fresh(count) for g, count in tiling.split}
        self.grid, self.fastest = list(self.parts.values()), []
        loops, lanes = {}, []
        free = [
            g
            for g, group in enumerate(load.groups)
            if not group.folded and group.size > tiling.blocks[g]
        ]
        sides = {g for dot, _ in load.dots for g in dot.rows + dot.columns}.intersection(free)
        for g, (axes, group, block) in enumerate(zip(groups, load.groups, tiling.blocks)):
            count, lane = -(-group.size // block), ix.fresh(block)
            if group.folded:
                part = self.parts.get(g, ix.ZERO)
                loop = loops[g] = ix.fresh(-(-count // part.size))
                outer, inner = ix.affine([(part, loop.size), (loop, 1)]), loop.axes | lane.axes
            else:
                # Blocks that run together take a square of a matmul's result, to share operands.
                near = math.gcd(count, 16) if len(sides) > 1 and g == min(sides) else 1
                slow, fast = ix.fresh(count // near), ix.fresh(near)
                outer, inner = ix.affine([(slow, near), (fast, 1)]), frozenset()
                self.grid.append(slow)
                self.fastest.append(fast)
            position = ix.affine([(outer, block), (lane, 1)])
            self.indices.update(zip(axes, ix.unflatten(position, [axis.size for axis in axes])))
            # Whole tiles are in or out together, so what one shares stays one value.
            edge = ([position], [group.size]) if group.size % block else ([outer], [count])
            self.valid.update(dict.fromkeys(axes, ix.inside(*edge)))
            self.inner.update(dict.fromkeys(axes, inner))
            # Tensor cores want a long first dimension, whose tiles then stay in registers.
            lanes.append(((block < 64, group.folded, count == 1) if load.dots else (), g, lane))
        self.grid = [axis for axis in self.grid + self.fastest if axis is not ix.ZERO]
        self.lanes = [
            lane for *_, lane in sorted(lanes, key=lambda e: e[:2]) if lane is not ix.ZERO
        ]
        dots = [dot for dot, count in load.dots for _ in range(count)]
        if len(dots) == 1:  # rows, inner, columns: neither operand is then transposed
            inner_lanes = [lane for _, g, lane in lanes if g in dots[0].inner]
            outer_lanes = [lane for lane in self.lanes if lane not in inner_lanes]
            self.lanes = (
                outer_lanes[:1] + [a for a in self.lanes if a in inner_lanes] + outer_lanes[1:]
            )
        looped = [g for g, loop in loops.items() if loop is not ix.ZERO]
        enclosing = {g: [f for f in looped if (f, g) in load.nesting] for g in looped}
        self.loops = [loops[g] for g in TopologicalSorter(enclosing).static_order()]

    def inside(self, axes: frozenset[Node]) -> Node:
        return all_of(*(self.valid.get(axis, TRUE) for axis in axes))

    def rebuild(self, node: Node, args: list[Node]) -> Node:
        if node.op in ("load", "checked"):
            args[1] = all_of(args[1], self.inside(node.axes))
        elif node.op == "store":
            repeats = [axis for axis in self.grid if axis not in axes_of(args)]
            first = (build.equal(axis, ix.ZERO) for axis in repeats)
            args[2] = all_of(args[2], self.inside(node.axes), *first)
        elif node.op == "running":  # it changes from block to block, not from lane to lane
            loops = [loop for loop in self.loops if loop in axes_of(args[1:])]
            return build.rebuild(node, [args[0], *loops]) if loops else args[0]
        elif node.applies(ew.cast_p) and node.dtype == FLOAT32 and args[0].op == "value":
            return self.as_float(args[0])
        elif node.op == "loop" and (test := LoopParts.of(node).test) is not TRUE:
            position = 3 * node.attr[1]
            flags = build.cast(all_of(args[position], self.inside(test.axes)), INT32)
            anywhere = Fold(flags.axes.intersection(self.lanes), ew.maximum_p)
            args[position] = build.cast(make("reduce", (flags,), anywhere, INT32), BOOL)
        elif node.op == "loop":
            return with_prefetched_rows(build.rebuild(node, args), axes_of(self.grid + self.lanes))
        elif node.op == "terms" and len(set(args)) < len(args):
            return reduce(partial(build.binary, ew.add_p), args)
        elif node.op in FOLDS:
            return self.fold(node, args)
        return build.rebuild(node, args)

    def as_float(self, value: Node) -> Node:
        """Small integers add exactly as floats, so rows and columns are converted apart."""
        (index,), lanes = value.args, [lane for lane in self.lanes if lane in value.axes]
        if len(lanes) < 2 or reach(index) >= 2**24:
            return build.cast(value, FLOAT32)
        first = ix.affine(term for term in ix.terms(index)[0].items() if lanes[0] in term[0].axes)
        parts = first, ix.affine([(index, 1), (first, -1)])
        return build.binary(ew.add_p, *(build.cast(build.value(p, INT32), FLOAT32) for p in parts))

    def fold(self, node: Node, args: list[Node]) -> Node:
        fold = node.attr._replace(axes=frozenset(a for b in node.attr.axes for a in self.inner[b]))
        count = 2 if node.op == "dot" else 1
        operands = [_masked(x, self.inside(node.attr.axes), fold) for x in args[:count]]
        decay = args[count:] if fold.axes.intersection(self.loops) else []
        if node.op == "dot":
            x, y = (operand.axes.intersection(self.lanes) for operand in operands)
            inner = fold.axes.intersection(self.lanes)
            if len(x) == len(y) == 2 and len(inner) == 1 and x & y == inner:
                return make("dot", (*operands, *decay), fold, FLOAT32)
            if sorted(map(len, (x, y))) == [1, 2] and len(inner) == 1 and x & y == inner:
                return self.dot_with_one_row(operands, len(y) == 1, decay, fold)
            operands = [build.binary(ew.mul_p, *(build.cast(x, FLOAT32) for x in operands))]
        return make("reduce", (*operands, *decay), fold, node.dtype) if fold.axes else operands[0]

    def dot_with_one_row(
        self, operands: list[Node], side: int, decay: Sequence[Node], fold: Fold
    ) -> Node:
        """The row is the first of a matrix, and the rest of the result is dropped."""
        self.lanes.append(lane := ix.fresh(SHORTEST_SIDE))
        first = build.equal(lane, ix.ZERO)
        operands[side] = build.zero_unless(first, operands[side])
        rows = build.zero_unless(first, make("dot", (*operands, *decay), fold, FLOAT32))
        return make("reduce", (rows,), Fold(lane.axes, ew.add_p), FLOAT32)


def blocked(kernel: Kernel, chip: Chip, tiling: Tiling | None = None) -> list[Blocked]:
    """`kernel` in its best tiling, or the one given; a split sum adds kernels that finish it."""
    groups = axis_groups(kernel.nodes)
    load = describe(kernel, groups)
    tiling = tiling or best_tilings(load, chip)[0]
    blocker, statements, rest = _Blocker(groups, load, tiling), kernel.statements, []
    if tiling.split:
        axes = [axis for group in groups for axis in group]
        parts = {groups[g][0]: part for g, part in blocker.parts.items()}
        statements, second = _separated(kernel, axes, parts)
        rest = [part for finishing in second for part in blocked(finishing, chip)]
    first = Blocked(
        transform(statements, blocker.rebuild, blocker.indices),
        kernel.equations,
        kernel.why_separate,
        () if rest else kernel.updates,
        grid=blocker.grid,
        loops=blocker.loops,
        lanes=blocker.lanes,
        tiling=tiling,
        workload=load,
    )
    return [first, *rest]
