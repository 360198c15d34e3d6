"""Which values are computed once, and which are rebuilt wherever they are used."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from genesis_fn.primitives import indexing, shape
from genesis_fn.primitives.control import scan_p, while_p
from genesis_fn.primitives.core import Atom, Equation, Primitive, Program, Var
from genesis_fn.primitives.dot import dot_p
from genesis_fn.primitives.reduce import reduce_max_p
from genesis_fn.primitives.windows import windows_p

from .build import weight
from .lower import TINY, folded_sizes, is_unrolled, on_tensor_cores
from .rows import along_row_p

VIEWS = frozenset(
    {shape.reshape_p, shape.transpose_p, shape.broadcast_p, shape.slice_p, shape.flip_p}
    | {shape.pad_p, shape.iota_p, windows_p}
)
UPDATES = (indexing.scatter_p, indexing.dynamic_update_slice_p)
LOOPS = (scan_p, while_p)
_REPEATING = (shape.broadcast_p, windows_p)
_KEPT = (indexing.checked_index_p, along_row_p)
_LOOKUPS = (indexing.gather_p, indexing.dynamic_slice_p)

# Instructions an element may cost: if it is computed twice, and if it is not or is very large.
CHEAP, AFFORDABLE = 40, 400
SHORT_CONTRACTION = 256
LARGE = 1 << 16
# A table over pairs has this many elements, and this many times as many as what it is made from.
MANY_PAIRS, GROWTH = 1 << 22, 64


def _streamed(program: Program) -> set[Var]:
    """Values like attention's scores: products of thin matrices that are only ever summed again.

    They are found as connected sets of elementwise values of one size.
    """
    leader: dict[Atom, Atom] = {}

    def find(atom: Atom) -> Atom:
        while (above := leader.get(atom, atom)) is not atom:
            leader[atom] = atom = leader.get(above, above)
        return atom

    def joins(eq: Equation) -> bool:
        return eq.primitive.pointwise or eq.primitive in (shape.reshape_p, shape.transpose_p)

    for eq in filter(joins, program.equations):
        for atom in eq.inputs:
            if atom.type.size == eq.outputs[0].type.size > 1:
                leader[find(atom)] = find(eq.outputs[0])
    growth: dict[Atom, float] = {}
    users: dict[Atom, set[Primitive]] = defaultdict(set)
    for eq in program.equations:
        for atom in eq.inputs:
            users[find(atom)].add(eq.primitive)
        if on_tensor_cores(eq):
            out, short = eq.outputs[0], math.prod(folded_sizes(eq)) <= SHORT_CONTRACTION
            ratio = short * out.type.size / sum(atom.type.size for atom in eq.inputs)
            growth[find(out)] = min(ratio, growth.get(find(out), ratio))
    for atom in program.outputs:
        growth.pop(find(atom), None)
    chosen = {
        group
        for group, ratio in growth.items()
        if users[group].isdisjoint(LOOPS)
        and (
            (ratio >= 1 and users[group] >= {reduce_max_p, dot_p})
            or (ratio >= 32 and group.type.size >= 64 * LARGE)
        )
    }
    made = (eq.outputs[0] for eq in program.equations if joins(eq) or eq.primitive is dot_p)
    return {var for var in made if find(var) in chosen}


def spread_back(program: Program) -> set[Atom]:
    """The values that are broadcast, at once or after elementwise ops, like a row's mean."""
    found: set[Atom] = set()
    for eq in reversed(program.equations):
        passes_on = eq.primitive.pointwise or eq.primitive is shape.reshape_p
        if eq.primitive is shape.broadcast_p or (passes_on and eq.outputs[0] in found):
            found.update(eq.inputs)
    return found


class _Demand:
    """How a value is used, seen through any views of it."""

    def __init__(self) -> None:
        self.count = 0
        self.repeated = False  # some user reads each element many times
        self.by_dot = False
        self.updated = False

    def add(self, other: "_Demand") -> None:
        self.count += other.count
        self.repeated |= other.repeated
        self.by_dot |= other.by_dot


def _demands(program: Program, stored: set[Var]) -> dict[Atom, _Demand]:
    demands: dict[Atom, _Demand] = defaultdict(_Demand)
    for eq in reversed(program.equations):
        for position, atom in enumerate(eq.inputs):
            demand = demands[atom]
            if eq.primitive in VIEWS and eq.outputs[0] not in stored:
                demand.add(demands[eq.outputs[0]])
            else:
                demand.count += 1
            demand.by_dot |= on_tensor_cores(eq)
            demand.updated |= eq.primitive in UPDATES and position == 0
            demand.repeated |= eq.primitive in (*_REPEATING, *LOOPS, dot_p) or (
                eq.primitive.pointwise and atom.type.size < eq.outputs[0].type.size
            )
            demand.repeated |= eq.primitive in _LOOKUPS and atom.type.size < eq.outputs[0].type.size
    return demands


def inlined_equations(
    program: Program, stored: Iterable[Var], opaque: Callable[[Equation], bool]
) -> dict[Var, Equation]:
    """The definitions of the values that each user computes for itself. `stored` ones never are."""
    stored = set(stored)
    demands, streamed = _demands(program, stored), _streamed(program)
    inlined: dict[Var, Equation] = {}
    # For each inlined value: the work of every op under it, and the bytes of each value it reads.
    works: dict[Atom, dict[Var, int]] = {}
    reads: dict[Atom, dict[Atom, int]] = {}

    for eq in program.equations:
        if opaque(eq) or eq.primitive in (*LOOPS, *UPDATES) or eq.outputs[0] in stored:
            continue
        (out,), demand = eq.outputs, demands[eq.outputs[0]]
        terms = math.prod(folded_sizes(eq)) if is_unrolled(eq) else 1
        work, read = {out: weight(eq.primitive) * terms}, {}
        for atom in eq.inputs:
            work.update(works.get(atom, {}))
            for source, size in reads.get(atom, {atom: atom.type.nbytes}).items():
                if eq.primitive in (*_LOOKUPS, shape.slice_p):
                    size = min(size, out.type.size * source.type.dtype.itemsize)
                if source.type.shape:
                    read[source] = size
        cost, traffic = sum(work.values()), sum(read.values())

        huge = out.type.size > 1024 * LARGE and 256 * traffic <= out.type.nbytes
        if cost > AFFORDABLE * (16 if huge else 1) or eq.primitive in _KEPT:
            inline = False
        elif eq.primitive in VIEWS or out in streamed:
            inline = True
        elif not is_unrolled(eq) or (eq.primitive in _LOOKUPS and demands[eq.inputs[0]].updated):
            inline = False  # a read that is put off would keep the update from being in place
        elif eq.primitive is shape.concatenate_p and out.type.shape[eq.params["axis"]] > TINY:
            inline = len(eq.inputs) <= TINY and demand.count == 1 and not demand.repeated
        elif 8 * traffic <= out.type.nbytes and out.type.size >= LARGE:
            inline = cost <= CHEAP or (
                64 * traffic <= out.type.nbytes and out.type.size > 64 * LARGE
            )
            inline |= demand.count == 1 and not demand.repeated
        elif demand.by_dot:
            inline = False
        elif demand.count > 1 or demand.repeated:
            limit = CHEAP if not demand.repeated else CHEAP // (8 if out.type.shape else 4)
            inline = (
                cost <= limit and traffic <= (1.25 if demand.count > 1 else 2) * out.type.nbytes
            )
        else:
            inline = True
        if inline:
            inlined[out], works[out], reads[out] = eq, work, read
    return inlined
