"""Move out of a `scan` what need not wait for the carry, and what only feeds a sum over steps.

Both then run once on all the steps together: a recurrent network's input projections before its
loop, and its weight gradients after it, each as one large matmul.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape
from genesis_fn.primitives.control import scan_p
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Atom,
    Equation,
    Program,
    Var,
    dtypes,
    stage,
    state,
)
from genesis_fn.primitives.dot import dot, dot_p
from genesis_fn.primitives.reduce import reduce_sum, reduce_sum_p

from .inlining import GROWTH, MANY_PAIRS, VIEWS
from .loop_kernels import count_uses
from .simplify import Rewrites, Simplifier

MEMORY_BUDGET = 2 << 30  # bytes of stacked values that one loop may add
FIXED, PER_STEP, CARRIED = range(3)
_LINEAR = (ew.add_p, ew.sub_p, ew.neg_p, shape.reshape_p, shape.transpose_p)


class _Values(dict[Atom, Array]):
    def __missing__(self, atom: Any) -> Array:
        return atom.array  # type: ignore[no-any-return]

    def run(self, eq: Equation, batched: Sequence[bool] = ()) -> None:
        args, before, state.source = [self[atom] for atom in eq.inputs], state.source, eq.source
        if any(batched):
            assert eq.primitive.batch is not None
            results = [eq.primitive.batch(args, batched, **eq.params)]
        else:
            results = eq.primitive.bind_all(*args, **eq.params)
        state.source = before
        self.update(zip(eq.outputs, results))


class _Loop:
    def __init__(
        self, body: Program, consts: int, carries: int, length: int, bounded: bool
    ) -> None:
        self.body, self.length = body, length
        self.carry = body.inputs[consts : consts + carries]
        self.budget = 0 if bounded else MEMORY_BUDGET
        self.producers = {var: eq for eq in body.equations for var in eq.outputs}
        self.uses = count_uses(body)
        self.level: Counter[Atom] = Counter(dict.fromkeys(body.inputs[consts:], PER_STEP))
        self.level.update(self.carry)
        for eq in body.equations:
            movable = not eq.primitive.multiple and (eq.primitive.batch or not eq.inputs)
            level = max((self.level[x] for x in eq.inputs), default=FIXED) if movable else CARRIED
            self.level.update(dict.fromkeys(eq.outputs, level))

    def affords(self, values: Any) -> bool:
        cost = self.length * sum(atom.type.nbytes for atom in values)
        if cost <= self.budget:
            self.budget -= cost
            return True
        return False

    def moved_before(self) -> set[Var]:
        """The values to compute ahead. Views and tables stay inside, where they take no memory."""
        per_step = [
            eq for eq in self.body.equations if eq.outputs and self.level[eq.outputs[0]] == PER_STEP
        ]
        worthwhile = any(eq.primitive is dot_p and eq.params["spec"].contracted for eq in per_step)
        highest = (
            PER_STEP
            if worthwhile
            and self.affords(
                eq.outputs[0]
                for eq in per_step
                if eq.primitive not in VIEWS and self.leaves_level(eq)
            )
            else FIXED
        )
        moved: set[Var] = set()
        tables = self.tables()
        for eq in reversed(self.body.equations):
            out = eq.outputs[0] if eq.outputs else None
            stays = eq.primitive in VIEWS or out in tables
            if out and self.level[out] <= highest and (not stays or out in moved):
                moved.update([out, *(atom for atom in eq.inputs if atom in self.producers)])  # type: ignore[list-item]
        return moved

    def tables(self) -> set[Atom]:
        """Large values made element by element from far smaller ones, like a mask over pairs."""
        found: set[Atom] = set()
        for eq in self.body.equations:
            if eq.primitive.pointwise or eq.primitive in VIEWS:
                size = eq.outputs[0].type.size
                thin = (x in found or GROWTH * x.type.size <= size for x in eq.inputs)
                if size >= MANY_PAIRS and all(thin):
                    found.add(eq.outputs[0])
        return found

    def leaves_level(self, eq: Equation) -> bool:
        """Whether the result is likely to be stored: a dot's is, as is one that the loop reads."""
        return eq.primitive is dot_p or self.uses[eq.outputs[0]] > 1

    def sum_terms(self, carry: Var, result: Atom) -> tuple[list[Equation], list[Atom]] | None:
        """For `carry + terms` with a sum or dot among them: its linear equations and leaves."""
        if (
            self.uses[carry] != 1
            or self.uses[result] != 1
            or carry.type.dtype not in dtypes.INEXACT
        ):
            return None
        linear: list[Equation] = []
        leaves: list[Atom] = []
        pending, added = [(result, True)], False
        while pending:
            atom, plain = pending.pop()
            eq = self.producers.get(atom) if isinstance(atom, Var) else None
            if atom is carry:
                added = plain
            elif eq is None or self.uses[atom] != 1 or eq.primitive not in _LINEAR:
                leaves.append(atom)
            else:
                linear.append(eq)
                for position, x in enumerate(eq.inputs):
                    adds = eq.primitive is ew.add_p or (eq.primitive is ew.sub_p and not position)
                    pending.append((x, plain and adds and x.type == atom.type))
        folds = [self.fold_of(leaf) for leaf in leaves]
        return (linear[::-1], leaves) if added and any(folds) else None

    def fold_of(self, leaf: Atom) -> Equation | None:
        eq = self.producers.get(leaf) if isinstance(leaf, Var) and self.uses[leaf] == 1 else None
        return eq if eq and eq.primitive in (dot_p, reduce_sum_p) else None


def _hoisted_scan(
    s: Simplifier, *args: Array, body: Program, consts: int, carries: int, **params: Any
) -> Any:
    length = params["length"]
    if not length:
        return None
    loop = _Loop(body := s.nested(body), consts, carries, length, params["bounded"])
    outside = _Values(zip(body.inputs, args))
    moved = loop.moved_before()
    for eq in body.equations:
        if eq.outputs and eq.outputs[0] in moved:
            outside.run(eq, [loop.level[atom] == PER_STEP for atom in eq.inputs])
    rows = [v for v in outside if loop.level[v] == PER_STEP]
    sums = {
        carry: found
        for carry, result in zip(loop.carry, body.outputs)
        if (found := loop.sum_terms(carry, result))
    }

    # A dot's operands are stacked; any other term is added up in the loop, before its reduction.
    stacked = dict.fromkeys(body.outputs[carries:])
    leaves = [leaf for _, leaves in sums.values() for leaf in leaves]
    folds = [(leaf, fold) for leaf in leaves if (fold := loop.fold_of(leaf))]
    dots = {}
    for leaf, eq in folds:
        varies = eq.primitive is dot_p and all(loop.level[x] for x in eq.inputs)
        if varies and loop.affords(x for x in eq.inputs if x not in stacked and x not in rows):
            stacked.update(dict.fromkeys(eq.inputs))
            dots[leaf] = eq
    reductions = {leaf: eq for leaf, eq in folds if eq.primitive is not dot_p}
    terms = {
        leaf: reductions[leaf].inputs[0] if leaf in reductions else leaf
        for leaf in leaves
        if leaf not in dots
    }
    totalled = [x for x in dict.fromkeys(terms.values()) if x not in stacked]
    stacked_inside = [x for x in stacked if x not in rows]
    kept = [(var, result) for var, result in zip(loop.carry, body.outputs) if var not in sums]
    totals = [
        shape.zeros(ArrayType(x.type.shape, dtypes.accumulator(x.type.dtype))) for x in totalled
    ]

    def step(*values: Array) -> list[Array]:
        inside = _Values(outside)
        inside.update(zip([var for var, _ in kept], values))
        inside.update(zip(rows, values[len(kept) + len(totals) :]))
        inside.update((carry, shape.zeros(carry.type)) for carry in sums)
        for eq in body.equations:
            if not (eq.outputs and eq.outputs[0] in moved):
                inside.run(eq)
        grown = [t + ew.cast(inside[x], t.dtype) for x, t in zip(totalled, values[len(kept) :])]
        return [*(inside[y] for _, y in kept), *grown, *(inside[x] for x in stacked_inside)]

    initial = [*(outside[var] for var, _ in kept), *totals]
    program, captured = stage(step, [*(x.type for x in initial), *(row.type for row in rows)])
    operands = *captured, *initial, *(outside[row] for row in rows)
    counts = {"consts": len(captured), "carries": len(initial)}
    results = s.emit(scan_p, *operands, body=s.nested(program), **counts, **params)

    final = dict(zip([var for var, _ in kept], results))
    total = dict(zip(totalled, results[len(kept) :]))
    stack = _Values(
        {row: outside[row] for row in rows} | dict(zip(stacked_inside, results[len(initial) :]))
    )
    after = _Values({carry: outside[carry] for carry in sums})
    for leaf, eq in dots.items():
        (x, y), spec = (stack[atom] for atom in eq.inputs), eq.params["spec"]
        labels = (-1, *spec.left), (-1, *spec.right), spec.out
        after[leaf] = dot(x, y, labels, eq.params["precision"], eq.params["dtype"])
    for leaf, term in terms.items():
        axes = reductions[leaf].params["axes"] if leaf in reductions else ()
        if term in total:
            after[leaf] = ew.cast(reduce_sum(total[term], axes), leaf.type.dtype)
        else:
            after[leaf] = reduce_sum(stack[term], (0, *shape.shifted(axes)))
    for carry, result in zip(loop.carry, body.outputs):
        if carry in sums:
            for eq in sums[carry][0]:
                after.run(eq)
            final[carry] = after[result]
    return [*(final[var] for var in loop.carry), *(stack[y] for y in body.outputs[carries:])]


HOISTING: Rewrites = {scan_p: [_hoisted_scan]}
