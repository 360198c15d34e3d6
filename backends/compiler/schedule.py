"""The scheduler: it grows kernels one value at a time, wherever the cost model sees a gain.

Each value that is not inlined is an *item*. An item may join a kernel that computes or loads what
it reads: its axes are matched with the kernel's through those shared addresses, and it is lowered
again with the kernel's values in place of loads.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from genesis_fn.primitives.control import barrier_p
from genesis_fn.primitives.core import Atom, Equation, Program, Var
from genesis_fn.primitives.dot import dot_p
from genesis_fn.primitives.indexing import scatter_p
from genesis_fn.primitives.shape import concatenate_p, replaced, reshape_p

from . import build
from . import index as ix
from .chains import is_narrow_chain
from .dag import Dag
from .index import Index
from .inlining import LOOPS, UPDATES, inlined_equations, spread_back
from .kernel import Kernel, Opaque, Step, Target, finished
from .loop_kernels import count_uses, loop_statements, with_large_loops_as_steps
from .lower import (
    Lowering,
    Unfusable,
    folded_leading,
    offset_by,
    positions,
    target_of,
    unrolled_tail,
    window_starts,
)
from .matching import layout_of, match
from .nodes import FOLDS, TRUE, Node, axes_of, footprint, postorder

MOST_NODES = 1200  # in a kernel, which keeps scheduling linear and compiles quick
MOST_DOTS = 8
MOST_CANDIDATES = 3
DOUBT, SURE_SECONDS = 0.15, 30e-6
MATMUL_DOUBT = 0.35  # a prologue or another sum easily upsets a lone matmul's pipeline
APART = 2  # a dot that sums over this many times its result's size is not part of a chain
ON_CHIP = 128
SMALL, LARGE_TABLE = 4096, 1 << 24  # bytes


@dataclass(eq=False)
class _Item:
    """One buffer to write, or one part of it. `write(lowering, index, folded)` gives a store."""

    buffer: Var
    shape: tuple[int, ...]
    eq: Equation | None
    write: Callable[[Lowering, Index, Index], Node]
    whole: bool = True  # it writes the final value of every element
    folded: Sequence[int] = ()

    @property
    def sizes(self) -> list[int]:
        """The lengths of its result's axes that are not unrolled, then of those it folds."""
        return [*self.shape[: len(self.shape) - unrolled_tail(self.shape)], *self.folded]

    def stores(self, lowering: Lowering, axes: Index) -> list[Node]:
        kept = len(axes) - len(self.folded)
        return [self.write(lowering, i, axes[kept:]) for i in positions(axes[:kept], self.shape)]


class _Region(Lowering):
    """A kernel that is still growing."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.members: dict[_Item, list[Node]] = {}
        self.written: dict[Var, _Item] = {}
        self.accesses: dict[Var, dict[Node, None]] = defaultdict(dict)
        self.seconds, self.size, self.dots, self.why_separate = 0.0, 0, 0, ""
        self.background = True
        self.start = 0.0  # when what it reads is ready, if every step runs as early as it can
        self.on_chip: frozenset[Node] = frozenset()
        self.folded: set[Node] = set()

    def state(self) -> tuple[Any, list[Node], frozenset[Node]]:
        """A copy of what trying an item changes."""
        return dict(self.memo), list(self.axes), self.on_chip

    def read(self, var: Var, index: Index) -> Node:
        load = super().read(var, index)
        if var not in self.written or load.op != "load":
            return load
        if self.written[var].whole and load.args[1] is TRUE:
            wanted, offset = layout_of(load.args[0])
            for store in self.members[self.written[var]]:
                if store.args[0] is load.args[0]:
                    return store.args[1]
                held, start = layout_of(store.args[0])
                if wanted and start == offset and held.keys() == wanted.keys():
                    return build.renamed(
                        store.args[1], list(held.values()), [wanted[k] for k in held]
                    )
        raise Unfusable("it reads elements that another block computes")


@dataclass
class Schedule:
    steps: list[Step]  # each after those that it needs
    outputs: list[Var]  # a buffer of its own for each of the program's outputs


class _Scheduler:
    def __init__(self, program: Program, target: Target, greedy: bool = False) -> None:
        self.greedy = greedy  # join whatever can be joined, without asking what it costs
        self.program, self.target, self.uses = program, target, count_uses(program)
        self.producers = {var: eq for eq in program.equations for var in eq.outputs}
        self.outputs = {self.base(atom) for atom in program.outputs}
        opaque = list(filter(self.is_opaque, program.equations))
        # A loop's state is built in its own buffers; any other operand ends the kernel before it.
        state = (target.updated_operands(eq) * any(Program.within(eq.params)) for eq in opaque)
        operands = (x for eq, n in zip(opaque, state) for x in eq.inputs[: len(eq.inputs) - n])
        stored = [var for var in (*self.outputs, *map(self.base, operands)) if isinstance(var, Var)]
        self.inlined = inlined_equations(program, stored, self.is_opaque)
        self.dag: Dag[_Region | Step] = Dag()
        self.writers: dict[Var, list[_Region | Step]] = defaultdict(list)
        self.readers: dict[Var, list[_Region | Step]] = defaultdict(list)
        self.ends: dict[Step, float] = {}  # like a region's `start`
        self.sources = self.find_sources()
        self.unread: dict[Atom, set[int]] = defaultdict(set)  # by equations not yet placed
        for eq, sources in self.sources.values():
            for source in sources:
                self.unread[source].add(id(eq))
        self.spread_back = spread_back(program)
        self.has_slack = self.off_critical_path()

    def is_opaque(self, eq: Equation) -> bool:
        return eq.primitive is barrier_p or self.target.is_opaque(eq)

    def base(self, atom: Atom) -> Atom:
        """The value whose buffer `atom` shares: a reshape moves nothing."""
        while (
            isinstance(atom, Var) and (eq := self.producers.get(atom)) and eq.primitive is reshape_p
        ):
            atom = eq.inputs[0]
        return atom

    def find_sources(self) -> dict[int, tuple[Equation, set[Atom]]]:
        """Each equation that is not inlined, by its id, with the values that it reads."""
        under: dict[Atom, set[Atom]] = {}
        found = {}
        for eq in self.program.equations:
            reached = set[Atom]().union(*(under.get(atom, (atom,)) for atom in eq.inputs))
            if eq.outputs and eq.outputs[0] in self.inlined:
                under[eq.outputs[0]] = reached
            else:
                found[id(eq)] = eq, reached
        return found

    def off_critical_path(self) -> set[int]:
        """The equations that are on no longest chain of folds, like the gradients of weights."""
        depth: Counter[Atom] = Counter()
        height: Counter[Atom] = Counter()
        through = {}
        for eq, sources in self.sources.values():
            own = max((depth[x] for x in sources), default=0) + bool(folded_leading(eq))
            depth.update(dict.fromkeys(eq.outputs, own))
        for key, (eq, sources) in reversed(self.sources.items()):
            below = max((height[y] for y in eq.outputs), default=0)
            through[key] = below + max((depth[y] for y in eq.outputs), default=0)
            for x in sources:
                height[x] = max(height[x], below + bool(folded_leading(eq)))
        longest = max(through.values(), default=0)
        return {key for key, length in through.items() if length < longest}

    def run(self) -> Schedule:
        for eq in self.program.equations:
            if self.is_opaque(eq):
                self.add_opaque(eq)
            elif eq.outputs[0] not in self.inlined:
                self.add_equation(eq)
        outputs: list[Var] = []
        passed_on = (var for var, eq in self.producers.items() if eq.primitive is barrier_p)
        taken = {*self.program.inputs, *passed_on} | set[Atom]()
        for atom in map(self.base, self.program.outputs):
            outputs.append(atom if isinstance(atom, Var) and atom not in taken else self.copy(atom))
            taken.add(atom)
        steps = {s: self.finish(s) if isinstance(s, _Region) else s for s in self.dag.order()}
        return Schedule(
            [step for step in steps.values() if step.writes or isinstance(step, Opaque)], outputs
        )

    def add_equation(self, eq: Equation) -> None:
        out = eq.outputs[0]
        if eq.primitive in LOOPS:
            return self.add_loop(eq)
        if eq.primitive in UPDATES:
            return self.add_update(eq)
        if eq.primitive is concatenate_p and eq.params["axis"] < out.type.ndim - unrolled_tail(
            out.type.shape
        ):
            corner = (ix.ZERO,) * out.type.ndim
            axis = eq.params["axis"]
            for part in eq.inputs:
                self.place(_Item(out, part.type.shape, eq, _writer(out, part, corner), whole=False))
                corner = replaced(corner, axis, ix.shift(corner[axis], part.type.shape[axis]))
            return None

        def write(lowering: Lowering, index: Index, folded: Index) -> Node:
            node = lowering.run(lowering.define(eq, index, folded))
            return build.store(out, ix.flatten(index, out.type.shape), node, index)

        return self.place(_Item(out, out.type.shape, eq, write, folded=folded_leading(eq)))

    def copy(self, atom: Atom, buffer: Var | None = None) -> Var:
        """A buffer that holds `atom`. Planning memory drops the copy if the source is dead."""
        buffer = buffer or Var(atom.type)
        self.outputs.add(buffer)
        write = _writer(buffer, atom, (ix.ZERO,) * atom.type.ndim)
        item = _Item(buffer, atom.type.shape, self.producers.get(atom), write, whole=False)  # type: ignore[arg-type]
        self.place(item, alone=True)
        return buffer

    def add_step(self, step: Step) -> None:
        seconds = self.target.seconds(step) if isinstance(step, Kernel) else 0
        self.ends[step] = self.start_of(_Region({}, self.uses), step.reads) + seconds
        self.link(step, step.reads, step.writes)

    def link(self, step: _Region | Step, reads: Iterable[Var], writes: Iterable[Var]) -> None:
        reads = list(reads)
        self.dag.add(step, [writer for var in reads for writer in self.writers[var]])
        for table, variables in ((self.readers, reads), (self.writers, writes)):
            for var in variables:
                if step not in table[var]:
                    table[var].append(step)

    def add_opaque(self, eq: Equation) -> None:
        count = len(eq.inputs) - self.target.updated_operands(eq)
        operands = [self.buffer(atom) for atom in eq.inputs[:count]]
        updated = [self.copy(atom, out) for atom, out in zip(eq.inputs[count:], eq.outputs)]
        step = Opaque(eq, operands + updated, eq.outputs, eq.params.get("why", ""), updated)
        self.add_step(step)
        if eq.primitive.has_effects(eq.params):
            self.dag.add(step, self.writers[_EFFECTS][-1:])
            self.writers[_EFFECTS].append(step)

    def buffer(self, atom: Atom) -> Var:
        base = self.base(atom)
        return base if isinstance(base, Var) and base not in self.inlined else self.copy(atom)

    def add_loop(self, eq: Equation) -> None:
        statements = finished(loop_statements(Lowering(self.inlined, self.uses), eq))
        self.add_step(Kernel(statements, [eq], "a loop starts a kernel of its own"))

    def add_update(self, eq: Equation) -> None:
        (x, update, *indices), out = eq.inputs, eq.outputs[0]
        self.copy(x, out)
        shape, combine = out.type.shape, eq.params.get("combine", "set")

        def write(lowering: Lowering, index: Index, _: Index) -> Node:
            def steps() -> Generator[Any, Node, Node]:
                if eq.primitive is scatter_p:
                    place, valid = yield from target_of(indices, shape, index)
                else:
                    firsts = yield from window_starts(indices, shape, update.type.shape)
                    place, valid = offset_by(index, firsts), TRUE
                atomic = None if combine == "set" else combine
                return build.store(
                    out, ix.flatten(place, shape), (yield update, index), index, valid, atomic
                )

            return lowering.run(steps())

        item = _Item(out, update.type.shape, eq, write)
        stores = item.stores(Lowering(self.inlined, self.uses), tuple(map(ix.fresh, item.sizes)))
        self.add_step(Kernel(finished(stores), [eq], "it updates in place", [out]))

    def place(self, item: _Item, alone: bool = False) -> None:
        if not math.prod(item.shape):
            return
        best = _Region(self.inlined, self.uses)
        axes = tuple(map(ix.fresh, item.sizes))
        best.axes += [axis for axis in axes if axis is not ix.ZERO]
        stores = item.stores(best, axes)
        slack = id(item.eq) in self.has_slack
        seconds = self.seconds(Kernel(finished(stores), background=slack))
        nodes = postorder(stores)
        loads = [node for node in nodes if node.op == "load"]
        read = list(dict.fromkeys(load.attr for load in loads))
        own, gain, chosen = best, 0.0, best.state()
        own.seconds, own.background, own.dots = seconds, slack, _count_dots(nodes)
        for region in [] if alone else self.candidates(read):
            before = region.state()
            try:
                joined, total = self.try_join(region, item, axes, loads, read)
                saved = region.seconds + own.seconds - total
                saved -= self.price(region, own, item, read, len(region.axes) > len(before[1]))
                if saved <= gain:
                    raise Unfusable("one kernel would be slower than two")
                if self.is_awaited(region, item) and not (self.greedy and region.dots):
                    saved -= self.start_of(region, read) - region.start
                if saved <= gain:
                    raise Unfusable("it would hold up the kernel before it")
                gain, best, stores, seconds, chosen = saved, region, joined, total, region.state()
            except Unfusable as reason:
                own.why_separate = own.why_separate or str(reason)
            region.memo, region.axes, region.on_chip = before
        best.memo, best.axes, best.on_chip = chosen
        best.start = self.start_of(best, read)
        best.background &= slack or (not item.folded and best is not own)
        best.members[item], best.written[item.buffer], best.seconds = stores, item, seconds
        nodes = postorder(s for member in best.members.values() for s in member)
        best.size = len(nodes)
        best.dots = _count_dots(nodes)
        for node in nodes:
            if node.op in FOLDS:
                best.folded |= node.attr.axes
            if node.op in ("load", "store"):
                best.accesses[node.attr if node.op == "load" else node.attr[0]][node.args[0]] = None
        self.link(best, read, [item.buffer])
        for var in read:
            self.unread[var].discard(id(item.eq))

    def seconds(self, kernel: Kernel) -> float:
        return 1.0 if self.greedy else self.target.seconds(kernel)

    def price(
        self, region: _Region, own: _Region, item: _Item, read: Sequence[Var], widens: bool
    ) -> float:
        """What a join must save, beyond what the estimates of the two kernels show."""
        if self.greedy:
            return 0
        # Estimates of long kernels are off by more than a launch. And a new axis, which the rest of
        # the kernel does not vary along, can make it all repeat.
        at_stake = region.seconds if widens else min(region.seconds, own.seconds)
        if not region.dots and any(self.is_table(region, var) for var in read):
            at_stake = 0  # memory that grows with the square of the operands is the greater risk
        # A short kernel costs next to nothing beside the longest chain, or beside a matmul.
        has_dot = region.dots or (item.eq is not None and item.eq.primitive is dot_p)
        beside = has_dot and item.folded and region.written.keys().isdisjoint(read)
        hidden = bool(beside or (own.background and not region.background))
        doubt = MATMUL_DOUBT if item.folded and region.dots + own.dots == 1 else DOUBT
        return doubt * max(at_stake - SURE_SECONDS, 0) + hidden * self.target.hidden_seconds

    def is_table(self, region: _Region, var: Var) -> bool:
        """Whether the region makes `var`, a large value, from far smaller ones."""
        if var not in region.written or var.type.nbytes < LARGE_TABLE:
            return False
        others = sum(x.type.nbytes for x in region.accesses if x not in region.written)
        return var.type.nbytes >= 8 * others

    def start_of(self, region: _Region, read: Sequence[Var]) -> float:
        """When `region` could start if it also read these."""
        writers = (step for var in read for step in self.writers[var] if step is not region)
        ends = (s.start + s.seconds if isinstance(s, _Region) else self.ends[s] for s in writers)
        return max([region.start, *ends])

    def is_awaited(self, region: _Region, joining: _Item) -> bool:
        """Whether anything but `joining` needs what the region computes."""
        unread = (self.unread[item.buffer] - {id(joining.eq)} for item in region.members)
        return not self.dag.is_last(region) or any(unread)

    def candidates(self, read: Sequence[Var]) -> list[_Region]:
        """Kernels that compute what an item reads, then those that load it too; largest first."""
        by_size = sorted(read, key=lambda var: -var.type.nbytes)
        writers = [step for var in by_size for step in self.writers[var]]
        # Joining a kernel that one of the item's sources waits for would make a cycle.
        related = dict.fromkeys(writers + [s for v in by_size for s in self.readers[v][:-3:-1]])
        usable = [
            step
            for step in related
            if isinstance(step, _Region)
            and any(
                member.eq is not None and member.buffer in member.eq.outputs
                for member in step.members
            )
            and not any(self.dag.precedes(step, writer) for writer in writers)
        ]
        return usable[:MOST_CANDIDATES]

    def try_join(
        self, region: _Region, item: _Item, axes: Index, loads: Sequence[Node], read: Sequence[Var]
    ) -> tuple[list[Node], float]:
        is_dot = item.eq is not None and item.eq.primitive is dot_p
        if region.size > MOST_NODES or (is_dot and region.dots >= MOST_DOTS and not self.greedy):
            raise Unfusable("the kernel before it is full")
        over_rows = math.prod(item.folded) >= APART * math.prod(item.shape)
        if is_dot and region.dots and over_rows and not self.greedy:
            raise Unfusable("it sums over the rows that the kernel before it shares out")
        if item.buffer in region.written and region.written[item.buffer].eq is not item.eq:
            raise Unfusable("it replaces a value that the kernel writes")
        found: dict[Node, Node] = {}
        shared = 0
        own = axes_of(axes)
        for load in sorted(loads, key=lambda n: (n.attr not in region.written, -len(n.axes))):
            for address in region.accesses.get(load.attr, ()):
                trial = dict(found)
                if (matched := match(load.args[0], address, trial)) or load.attr in region.written:
                    found = {axis: index for axis, index in trial.items() if axis in own}
                    if matched:
                        break
            else:
                matched = False
            if matched or load.attr in region.written:
                shared += footprint(load)
        largest = max(item.buffer.type.nbytes, *map(footprint, loads))
        if largest > SMALL and 8 * shared < largest and not (is_dot and shared > 8):
            raise Unfusable("it shares too little with the kernel before it")
        # Reusing an axis that is on chip anyway keeps a chain of matmuls down to two of them.
        idle = [
            a
            for a in region.axes
            if a in region.folded and a.size <= ON_CHIP and a not in axes_of(found.values())
        ]
        for axis in axes:
            if axis not in found and (same := [a for a in idle if a.size == axis.size]):
                idle.remove(found.setdefault(axis, same[0]))
        mapped = tuple(found.get(axis) or ix.fresh(axis.size) for axis in axes)
        kept = len(axes) - len(item.folded)
        if axes_of(mapped[:kept]) & axes_of(mapped[kept:]):
            raise Unfusable("it sums over a part of one of the kernel's axes")
        region.axes += [
            m for axis, m in zip(axes, mapped) if axis not in found and m is not ix.ZERO
        ]
        stores = item.stores(region, mapped)
        statements = finished([*self.needed(region, item, read), *stores])
        background = region.background and (id(item.eq) in self.has_slack or not item.folded)
        # A row's sum that is spread back over the row gains from a matmul's kernel only if that
        # holds whole rows; else the next kernel reads them again anyway.
        if region.dots and item.buffer in self.spread_back and not is_dot:
            region.on_chip |= axes_of(mapped[kept:]) - region.folded
        kernel = Kernel(statements, on_chip=region.on_chip, background=background)
        return stores, self.seconds(kernel)

    def needed(
        self, region: _Region, joining: _Item | None = None, read: Sequence[Var] = ()
    ) -> list[Node]:
        """The region's stores that something outside it reads."""
        inside = {id(joining.eq)} if joining else set()
        return [
            store
            for item, stores in region.members.items()
            if item.buffer in self.outputs
            or any(reader is not region for reader in self.readers[item.buffer])
            or self.unread[item.buffer] - (inside if item.buffer in read else set())
            for store in stores
        ]

    def finish(self, region: _Region) -> Kernel:
        for item in region.members:
            self.unread[item.buffer].clear()
        lowered = (self.inlined[var] for var, _ in region.memo if var in self.inlined)  # type: ignore[index]
        equations = [*lowered, *(item.eq for item in region.members if item.eq is not None)]
        distinct = list({id(eq): eq for eq in equations}.values())
        statements = finished(self.needed(region))
        return Kernel(
            statements,
            distinct,
            region.why_separate,
            on_chip=region.on_chip,
            background=region.background,
        )


_EFFECTS: Any = object()  # stands for the buffer that every op with an effect writes


def _count_dots(nodes: Iterable[Node]) -> int:
    return sum(node.op == "dot" for node in nodes)


def _writer(buffer: Var, atom: Atom, corner: Index) -> Callable[[Lowering, Index, Index], Node]:
    def write(lowering: Lowering, index: Index, _: Index) -> Node:
        address = ix.flatten(offset_by(index, corner), buffer.type.shape)
        return build.store(buffer, address, lowering.at(atom, index), index)

    return write


def schedule(program: Program, target: Target) -> Schedule:
    program = with_large_loops_as_steps(program, target)
    plans = [_Scheduler(program, target).run()]
    if is_narrow_chain(program):
        plans.append(_Scheduler(program, target, greedy=True).run())

    def seconds(plan: Schedule) -> float:
        return sum(target.seconds(step) for step in plan.steps if isinstance(step, Kernel))

    return min(plans, key=seconds) if len(plans) > 1 else plans[0]
