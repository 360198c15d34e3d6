"""Cuts chains of ops on large arrays into tiles, so that what passes between them stays in cache.

NumPy makes one pass for each op, so only memory is gained by computing a value twice. A region
needs only one thing: an axis that all its ops can be split along. Its body is again a program,
which may be cut once more, along another axis.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from genesis_fn.primitives import shape
from genesis_fn.primitives.control import scan_p, switch_p, while_p
from genesis_fn.primitives.core import ArrayType, Atom, Equation, Primitive, Program, Var

from . import costs
from .axes import Cut, cuts, with_lanes, with_result_shape
from .moves import VIEWS

TILE_BYTES = 1 << 18
MOST_PARTIALS = 32  # that wait to be added up, one from each tile
LONGEST_SMALL_CHAIN = 16
WORTH_REBUILDING, MOST_REBUILT = 1 << 24, 24  # bytes; ops
REACH = 100  # ops that a region looks past for its next member, which keeps this pass linear
OVERHEAD, OVERHEAD_OF_TWO = 0.06, 0.25  # the share of a region's time that tiles may add


@dataclass(eq=False)
class Tiles:
    """`body` run on one part after another of its operands, each cut along one axis or whole."""

    body: Program  # with the shapes of the whole arrays
    cuts: Sequence[Cut]  # for each of its equations
    axes: Sequence[int | None]  # for each operand
    units: int  # every cut axis is a multiple of this
    units_each: int

    @property
    def count(self) -> int:
        return -(-self.units // self.units_each)

    def results(self) -> list[tuple[Equation, int | None]]:
        """What computes each result, and its cut axis: None where tiles give partial totals."""
        made = {eq.outputs[0]: (eq, cut.result) for eq, cut in zip(self.body.equations, self.cuts)}
        return [made[var] for var in self.body.outputs]  # type: ignore[index]

    def resized(self, units: int) -> Program:
        """The body for a tile of `units`."""

        def smaller(var: Atom, axis: int | None) -> Var:
            sizes = var.type.shape
            if axis is not None:
                sizes = shape.replaced(sizes, axis, sizes[axis] // self.units * units)
            return Var(ArrayType(sizes, var.type.dtype))

        new: dict[Any, Any] = {
            var: smaller(var, axis) for var, axis in zip(self.body.inputs, self.axes)
        }
        equations = []
        for eq, cut in zip(self.body.equations, self.cuts):
            out = new[eq.outputs[0]] = smaller(eq.outputs[0], cut.result)
            inputs = tuple([new.get(atom, atom) for atom in eq.inputs])
            params = with_result_shape(eq, out.type.shape)
            equations.append(Equation(eq.primitive, inputs, (out,), params, eq.source))
        ends = (tuple(new[var] for var in side) for side in (self.body.inputs, self.body.outputs))
        return Program(next(ends), tuple(equations), next(ends))


TILES = Primitive("tiles", multiple=True, registered=False)


@dataclass(eq=False)
class _Op:
    eq: Equation
    cuts: Sequence[Cut]
    nbytes: int  # of the largest array that it touches
    seconds: float
    tried: bool = False

    @staticmethod
    def of(eq: Equation) -> "_Op":
        nbytes = max((atom.type.nbytes for atom in (*eq.inputs, *eq.outputs)), default=0)
        if eq.primitive in costs.LOOKUPS:
            nbytes = eq.outputs[0].type.nbytes
        return _Op(eq, cuts(eq), nbytes, costs.seconds(eq))

    @property
    def is_view(self) -> bool:
        return self.eq.primitive in VIEWS


@dataclass
class _Region:
    """Grows from one op: forwards to what uses its values, then backwards to what feeds it."""

    ops: list[_Op]
    begin: int  # the members lie in `ops[begin:end]`
    members: dict[_Op, Cut] = field(default_factory=dict)
    ancestors: set[_Op] = field(default_factory=set)  # not members, and they stay before it
    nbytes: int = 0
    units: int = 0
    end: int = 0

    def admit(self, op: _Op, cut: Cut, distance: int) -> int | None:
        """Take `op` if it fits, and give the number of small ops in a row that it ends."""
        units = math.gcd(self.units, cut.size)
        distance += not op.is_view
        if not op.is_view and 8 * op.nbytes >= self.nbytes:
            distance = 0
        if units < min(4, self.units) or distance > LONGEST_SMALL_CHAIN:
            return None
        self.members[op], self.units = cut, units
        self.nbytes = max(self.nbytes, 0 if op.is_view else op.nbytes)
        return distance

    def grow_forwards(self, first: Cut, uses: Counter[Atom]) -> None:
        inside: dict[Atom, tuple[int, int]] = {}  # each value's cut axis, and its distance
        later: set[Atom] = set()
        start, awaited = self.begin, 0
        for position in range(start, len(self.ops)):
            op = self.ops[position]
            eq, cut, distance = op.eq, None, None
            held = [(n, *inside[atom]) for n, atom in enumerate(eq.inputs) if atom in inside]
            awaited -= len(held)
            blocked = not later.isdisjoint(eq.inputs) or not eq.primitive.merges(eq.params)
            if position == start:
                cut = first
            elif held and not blocked:
                fitting = (c for c in op.cuts if all(c.operands[n] == a for n, a, _ in held))
                cut = next(fitting, None)
            if cut is not None and (cut.result is not None or _shrinks(eq)):
                distance = self.admit(op, cut, min((d for _, _, d in held), default=0))
            if cut is not None and distance is not None:
                self.end = position + 1
                if cut.result is not None:
                    inside[eq.outputs[0]] = cut.result, distance
                    awaited += uses[eq.outputs[0]]
            if (held or blocked or position == start) and not inside.keys() & eq.outputs:
                later.update(eq.outputs)
            if not awaited or position > self.end + REACH:
                break

    def grow_backwards(self) -> None:
        start = self.begin
        wanted: dict[Atom, set[int | None]] = defaultdict(set)  # None: whole, or before the region
        distances: dict[Atom, int] = {}
        for position in reversed(range(self.end)):
            if position < self.begin - REACH:
                break
            op = self.ops[position]
            eq, distance = op.eq, 0
            axes = {axis for var in eq.outputs for axis in wanted.pop(var, ())}
            if op not in self.members and len(axes) == 1 and None not in axes:
                cut = next((cut for cut in op.cuts if cut.result in axes), None)
                distance = (cut and self.admit(op, cut, distances[eq.outputs[0]])) or 0
            if op in self.members:
                self.begin = min(self.begin, position)
                for atom, axis in zip(eq.inputs, self.members[op].operands):
                    wanted[atom].add(axis)
                    distances[atom] = min(distance, distances.get(atom, distance))
            elif axes or position < start:
                self.ancestors.add(op)
                for atom in eq.inputs:
                    wanted[atom].add(None)

    def plan(self, parallel: bool) -> "_Plan":
        seconds = sum(op.seconds for op in self.members)
        each = sum(costs.tile_overhead(op.eq, cut) for op, cut in self.members.items())
        count = min(self.nbytes / TILE_BYTES, OVERHEAD * seconds / each, self.units)
        if not parallel:
            count *= self.nbytes >= 4 * TILE_BYTES
        elif seconds >= costs.WORTH_THREADS and each <= OVERHEAD_OF_TWO * seconds:
            has_totals = any(cut.result is None for cut in self.members.values())
            count = max(2, min(count, MOST_PARTIALS) if has_totals else count)
        else:
            count = 1
        count = 1 << int(math.log2(max(count, 1)))  # so that threads get equal shares
        covered = sum(
            op.seconds * costs.locality(op.eq, c, count) for op, c in self.members.items()
        )
        # Tiles of one size need only one body.
        nearby = range(count, min(self.units, count * 3 // 2) + 1, 2)
        count = next((n for n in nearby if self.units % n == 0), count)
        return _Plan(covered - max(count, 2) * each, -(-self.units // count), self)

    def replace(self, units_each: int, uses: Counter[Atom]) -> None:
        """Put one op in place of the members, and bring `uses` up to date."""
        span = self.ops[self.begin : self.end]
        members = [op for op in span if op in self.members]
        uses.subtract(atom for op in members for atom in op.eq.inputs)
        outside: list[_Op] = []  # views that are needed later are made again, and not stored
        needed: set[Atom] = set()
        for op in reversed(members):
            (out,) = op.eq.outputs
            if uses[out] and op.is_view:
                outside.insert(0, op)
                uses.update(op.eq.inputs)
            if out in needed or (uses[out] and not op.is_view):
                needed.update((out, *op.eq.inputs))
        members = [op for op in members if op.eq.outputs[0] in needed]
        rebuilt = self._rebuilt(members)
        self.members |= {op: Cut((None,) * len(op.eq.inputs), None, 1) for op in rebuilt}
        members = [*rebuilt, *members]
        made = {op.eq.outputs[0] for op in members}
        operands: dict[tuple[Var, int | None], Var] = {}
        equations = []
        for op in members:
            inputs = [
                operands.setdefault((x, axis), Var(x.type))
                if isinstance(x, Var) and x not in made
                else x
                for x, axis in zip(op.eq.inputs, self.members[op].operands)
            ]
            equations.append(op.eq._replace(inputs=tuple(inputs)))
        results = tuple(
            op.eq.outputs[0]
            for op in members[len(rebuilt) :]
            if uses[op.eq.outputs[0]] and not op.is_view
        )
        body = Program(tuple(operands.values()), tuple(equations), results)
        axes = [axis for _, axis in operands]
        tiles = Tiles(body, [self.members[op] for op in members], axes, self.units, units_each)
        inputs = [var for var, _ in operands]
        uses.update(inputs)
        eq = Equation(TILES, tuple(inputs), results, {"tiles": tiles}, equations[0].source)
        before = [op for op in span if op in self.ancestors]
        after = [op for op in span if op not in self.ancestors and op not in self.members]
        self.ops[self.begin : self.end] = [*before, _Op(eq, (), 0, 0.0), *outside, *after]
        for op in reversed(rebuilt):
            if not uses[op.eq.outputs[0]]:
                uses.subtract(op.eq.inputs)
                self.ops.remove(op)
                op.tried = True

    def _rebuilt(self, members: Sequence[_Op]) -> list[_Op]:
        """Ops for each tile to repeat: they make from small arrays a huge one that all tiles read.

        The mask that the heads of attention share is one. Cut again, it is never stored.
        """
        reads = [pair for op in members for pair in zip(op.eq.inputs, self.members[op].operands)]
        pending = [x for x, axis in reads if axis is None and x.type.nbytes >= WORTH_REBUILDING]
        if not pending:
            return []
        makers = {var: op for op in self.ops[: self.end] for var in op.eq.outputs}
        small, found = min(x.type.size for x in pending) // 64, set[_Op]()
        while pending:
            op = makers.get(pending.pop())  # type: ignore[arg-type]
            cheap = op and (op.is_view or op.eq.primitive.pointwise) and op not in self.members
            if not op or not cheap or len(found) > MOST_REBUILT:
                return []
            if op not in found:
                found.add(op)
                pending += [x for x in op.eq.inputs if x.type.size > small]
        outputs = {op.eq.outputs[0] for op in found}
        also_cut = any(axis is not None and x in outputs for x, axis in reads)
        return [] if also_cut else [op for op in self.ops[: self.end] if op in found]


class _Plan(NamedTuple):
    merit: float  # the time of the work that it covers, less what tiles add
    units_each: int
    region: _Region


def _shrinks(eq: Equation) -> bool:
    """Whether a total from each tile is small beside what it is a total of."""
    return 4 * eq.outputs[0].type.size <= sum(atom.type.size for atom in eq.inputs)


def _seeds(ops: Sequence[_Op]) -> Iterator[_Op]:
    """Ops on large arrays: the largest first, and otherwise in order."""
    large = (
        op
        for op in ops
        if op.cuts
        and not op.is_view
        and (op.nbytes >= TILE_BYTES or op.seconds > costs.WORTH_THREADS)
    )
    return (
        op for op in sorted(large, key=lambda op: -(op.nbytes.bit_length() // 2)) if not op.tried
    )


def _with_tiled_bodies(eq: Equation) -> Equation:
    if eq.primitive is switch_p:
        return eq._replace(params={"branches": tuple(map(tiled, eq.params["branches"]))})
    if eq.primitive in (scan_p, while_p):
        return eq._replace(params=eq.params | {"body": tiled(eq.params["body"])})
    return eq


def every_equation(equations: Iterable[Equation], times: int = 1) -> Iterator[tuple[Equation, int]]:
    """Those in bodies too, each with how often it runs. A `while` counts as one step."""
    for eq in equations:
        yield eq, times
        bodies = [eq.params["tiles"].body] if eq.primitive is TILES else Program.within(eq.params)
        for body in bodies:
            yield from every_equation(body.equations, times * eq.params.get("length", 1))


def tiled(program: Program, parallel: bool = True) -> Program:
    """`program` with `TILES` ops. With `parallel`, tiles are also made to give threads work."""
    equations = [_with_tiled_bodies(eq) for eq in program.equations]
    if all(4 * atom.type.nbytes < TILE_BYTES for eq in equations for atom in eq.inputs):
        return Program(program.inputs, tuple(equations), program.outputs)
    program = with_lanes(Program(program.inputs, tuple(equations), program.outputs))
    ops = [_Op.of(eq) for eq in program.equations]
    uses = Counter(itertools.chain(program.outputs, *(eq.inputs for eq in program.equations)))
    for seed in _seeds(ops):
        start, options = ops.index(seed), []
        for cut in seed.cuts:
            if cut.result is not None or _shrinks(seed.eq):
                region = _Region(ops, start)
                region.grow_forwards(cut, uses)
                region.grow_backwards()
                options.append(region.plan(parallel))
        if options:
            _, units_each, region = max(options, key=lambda option: option.merit)
            for op in region.members:
                op.tried = True
            if units_each < region.units:
                region.replace(units_each, uses)
    return Program(program.inputs, tuple(op.eq for op in ops), program.outputs)
