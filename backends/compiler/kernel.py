"""A kernel before its tile sizes are chosen, and the steps that a program runs as."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Equation, Program, Var
from genesis_fn.primitives.core.dtypes import FLOAT32, FLOAT64

from . import build
from .nodes import FOLDS, Node, axes_of, make, number, ordered, postorder, renaming, transform


@dataclass(eq=False)
class Kernel:
    """`statements` are stores and loops. Every combination of their axes is computed."""

    statements: Sequence[Node]
    equations: Sequence[Equation] = ()  # what it computes, for people to read
    why_separate: str = ""
    updates: Sequence[Var] = ()  # buffers that it changes in place
    on_chip: frozenset[Node] = frozenset()  # axes that a block must hold all of at once
    background: bool = False  # off the longest chain, so other kernels can run beside it

    @cached_property
    def nodes(self) -> list[Node]:
        return postorder(self.statements)

    @cached_property
    def reads(self) -> list[Var]:
        loaded = [node.attr for node in self.nodes if node.op == "load"]
        return list(dict.fromkeys([*loaded, *self.updates]))

    @cached_property
    def writes(self) -> list[Var]:
        return list(dict.fromkeys(node.attr[0] for node in self.nodes if node.op == "store"))

    @property
    def copied(self) -> Var | None:
        """The buffer that this kernel copies, if that is all it does."""
        values = [store.args[1] if store.op == "store" else store for store in self.statements]
        same = all(
            v.op == "load" and v.args == (s.args[0], s.args[2])
            for v, s in zip(values, self.statements)
        )
        if same and not self.updates and len(self.reads) == len(self.writes) == 1:
            return (
                self.reads[0] if self.reads[0].type.nbytes == self.writes[0].type.nbytes else None
            )
        return None


@dataclass(eq=False)
class Opaque:
    """An equation that the backend runs by its own means, on whole buffers."""

    equation: Equation
    reads: Sequence[Var]  # one for each operand
    writes: Sequence[Var]
    why_separate: str = ""
    updates: Sequence[Var] = field(default_factory=tuple)


Step = Kernel | Opaque


class Target(Protocol):
    """What the scheduler needs to know about a backend."""

    hidden_seconds: float  # of a kernel's time, when other kernels run beside it

    def is_opaque(self, eq: Equation) -> bool: ...

    def seconds(self, kernel: Kernel) -> float:
        """An estimate of the kernel's time with its launch; infinite if it cannot be run."""

    def loop_seconds(self, eq: Equation) -> float:
        """An estimate of a loop's time if it is not one kernel."""

    def as_steps(self, eq: Equation) -> Program:
        """What a loop becomes if it is not one kernel."""

    def updated_operands(self, eq: Equation) -> int:
        """How many of an opaque op's last operands it turns into its results, in place."""


def _weights_under(node: Node, depends: dict[Node, bool], peak: Node) -> Node | None:
    """The `exp(x - peak)` that `node` is a multiple of, where `peak` is the maximum of `x`."""
    if node.applies(ew.exp_p, ew.exp2_p):
        gap = node.args[0]
        if gap.applies(ew.mul_p) and (number(gap.args[1]) or 0) > 0:
            gap = gap.args[0]
        return node if gap.applies(ew.sub_p) and gap.args == (peak.args[0], peak) else None
    varying = [arg for arg in node.args if depends[arg]]
    linear = (
        node.op in FOLDS
        or node.applies(ew.mul_p)
        or (node.applies(ew.cast_p) and node.dtype.kind in "fV")
    )
    if node.applies(ew.select_p):
        linear = not depends[node.args[0]] and 0 in map(number, node.args[1:])
    if linear and len(varying) == 1 and varying[0].op not in FOLDS:
        return _weights_under(varying[0], depends, peak)
    return None


def with_running_maxima(statements: Sequence[Node]) -> Sequence[Node]:
    """Let sums of `exp(x - max(x))` share the maximum's pass, rescaling as the maximum grows."""
    nodes = postorder(statements)
    replaced: dict[Node, Any] = {}
    for peak in nodes:
        if peak.op != "reduce" or peak.attr.combine is not ew.maximum_p:
            continue
        depends: dict[Node, bool] = {}
        for node in nodes:
            depends[node] = node is peak or any(depends[arg] for arg in node.args)
            sums = node.op in FOLDS and node.attr[:2] == (peak.attr.axes, ew.add_p)
            if sums and depends[node] and peak.dtype in (FLOAT32, FLOAT64):
                weights = _weights_under(node, depends, peak)
                if weights is not None and node.dtype == peak.dtype:
                    replaced.setdefault(node, (peak, weights))
    if not replaced:
        return statements
    new: dict[Node, Node] = {}

    def rebuild(node: Node, args: list[Node]) -> Node:
        if node in replaced:
            peak, weights = (new[old] for old in replaced[node])
            domain = ordered(peak.attr.axes)
            before, now = (
                make("running", (peak, *domain), new, peak.dtype) for new in (False, True)
            )
            (decay,) = build.substitute([weights], {peak.args[0]: before, peak: now})
            total = make(
                node.op, (*build.substitute(args, {peak: now}), decay), node.attr, node.dtype
            )
            # The formula gives NaN for a row of -inf, which the running form steps around.
            new[node] = build.binary(ew.add_p, total, build.binary(ew.sub_p, peak, peak))
        else:
            new[node] = build.rebuild(node, args)
        return new[node]

    return transform(statements, rebuild, {})


def _as_term(node: Node) -> Node | None:
    """`node` as a plain sum over some axes, with any new names for axes moved to its operands."""
    fold = node.args[0] if node.op == "rename" else node
    if fold.op not in FOLDS or fold.attr.combine is not ew.add_p or fold.attr.recomputed:
        return None
    if len(fold.args) > 1 + (fold.op == "dot"):
        return None
    if fold is node:
        return node
    old, new = renaming(node.args)
    if axes_of([*old, *new]) & fold.attr.axes:
        return None
    return build.rebuild(fold, [build.renamed(arg, old, new) for arg in fold.args])


def with_shared_totals(statements: Sequence[Node]) -> Sequence[Node]:
    """Let sums that are only added together, like the parts of a weight's gradient, be one."""
    nodes = postorder(statements)
    if sum(node.op in FOLDS for node in nodes) < 2:
        return statements
    uses = Counter(arg for node in nodes for arg in node.args)

    def terms(old: Node, new: Node) -> Sequence[Node]:
        if uses[old] > 1 or (old.op == "rename" and uses[old.args[0]] > 1):
            return ()
        return new.args if new.op == "terms" else [term] if (term := _as_term(new)) else ()

    def rebuild(node: Node, args: list[Node]) -> Node:
        if node.applies(ew.add_p) and all(sides := list(map(terms, node.args, args))):
            first, *rest = both = [*sides[0], *sides[1]]
            alike = all((t.axes, t.attr.axes) == (first.axes, first.attr.axes) for t in rest)
            if alike and len(set(both)) == len(both):
                return make("terms", both, first.attr, node.dtype)
        return build.rebuild(node, args)

    return transform(statements, rebuild, {})


def finished(statements: Sequence[Node]) -> Sequence[Node]:
    """`statements` with the rewrites that need to see a whole kernel."""
    return with_shared_totals(with_running_maxima(statements))
