"""Which iterations of a loop a mask on positions rules out, as a causal mask does in attention."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from genesis_fn.backends.compiler import build
from genesis_fn.backends.compiler import index as ix
from genesis_fn.backends.compiler.nodes import FALSE, FOLDS, TRUE, Node, constant, number, postorder
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core.dtypes import INT32, KIND

from .blocking import Blocked

MANY_BLOCKS = 512
UNDERFLOWS = -1e3  # the exponential of anything lower is exactly 0
ABSORBS = -1e29  # adding a score to anything lower leaves it as low


class Ranges(NamedTuple):
    """A loop's iterations `[start, stop)` count; in `[first, last)` of them the masks are true."""

    start: Node
    first: Node
    last: Node
    stop: Node
    unmasked: dict[Node, Node]
    # The rest add nothing only if each of these is above its bound: a row's maximum is not the
    # mask's filler. Otherwise they run too, so that a wholly masked row keeps the formula's value.
    guards: dict[Node, float]


def _opposite(condition: Node) -> Node:
    return ix.nonnegative(ix.shift(condition.args[0], -1, -1))


def _known(node: Node, facts: Sequence[Any], guards: dict[Node, float], loop: Node) -> Any:
    """What follows from `node`'s arguments: a bool, 0.0, a bound far below 0, or None."""
    low = next((fact for fact in facts if isinstance(fact, float) and fact < 0), None)
    zero = [isinstance(fact, float) and fact == 0 for fact in facts]
    if node.op == "constant" and KIND[node.dtype] == "f":
        return number(node) if number(node) == 0 or number(node) < 4 * UNDERFLOWS else None
    if node.op == "all":
        return False if any(fact is False for fact in facts) else None
    if node.op == "fma":
        return 0.0 if any(zero[:2]) and zero[2] else facts[2] if (facts[2] or 0) < ABSORBS else None
    if node.op != "apply":
        return None
    match node.attr[0]:
        case ew.or_p:
            return True if any(fact is True for fact in facts) else None
        case ew.not_p if isinstance(facts[0], bool):
            return not facts[0]
        case ew.select_p if isinstance(facts[0], bool):
            return facts[1] if facts[0] else facts[2]
        case ew.select_p if None not in facts[1:] and zero[1] == zero[2]:
            return max(facts[1:])
        case ew.cast_p if KIND[node.dtype] == "f":
            return 0.0 if facts[0] is False else None if facts[0] is True else facts[0]
        case ew.mul_p if any(zero):
            return 0.0
        case ew.mul_p if low and (factor := number(node.args[1]) or 0) > 0:
            return low * factor
        case ew.div_p | ew.neg_p if zero[0]:
            return 0.0
        case ew.add_p | ew.sub_p if all(zero):
            return 0.0
        case ew.sub_p if low and facts[0] is low:
            peak = node.args[1].args[0] if node.args[1].op == "running" else node.args[1]
            peak = peak.attr if peak.op == "accumulate" else peak
            if any(
                n.op in FOLDS and loop in n.axes
                for n in postorder([peak], [peak] * (peak.op in FOLDS))
            ):
                return low if low < ABSORBS else None
            guards[peak] = max(low / 2, guards.get(peak, low))
            return low / 2
        case ew.add_p if low and low < ABSORBS:
            return low
        case ew.exp_p | ew.exp2_p if low and low < UNDERFLOWS:
            return 0.0
    return None


def _idle_without(
    condition: Node, statements: Sequence[Node], loop: Node
) -> dict[Node, float] | None:
    """The guards under which `statements` change nothing where `condition` is false, if any do."""
    facts: dict[Node, Any] = {condition: False, _opposite(condition): True}
    guards: dict[Node, float] = {}
    for node in postorder(statements, facts):
        facts[node] = _known(node, [facts[arg] for arg in node.args], guards, loop)
    for statement in statements:
        if statement.op != "accumulate":
            return None
        fold = statement.attr
        terms = [facts[arg] for arg in statement.args[: 1 + (fold.op == "dot")]]
        if fold.attr.combine is ew.maximum_p and isinstance(terms[0], float) and terms[0] < 0:
            guards[fold] = max(terms[0] / 2, guards.get(fold, terms[0]))
        elif fold.attr.combine is not ew.add_p or not any(
            isinstance(t, float) and t == 0 for t in terms
        ):
            return None
    return guards


def _edges(
    condition: Node, loop: Node, scalars: Collection[Node]
) -> tuple[bool, Node, Node] | None:
    """Whether `condition` turns true as the loop goes on, and when it does so for some lanes and
    for all of them; or else when it has turned false for all lanes and for some."""
    coefficients, offset = ix.terms(condition.args[0])
    step = coefficients.pop(loop, 0)
    if not step or any(loop in atom.axes or atom.op == "bounded" for atom in coefficients):
        return None
    fixed = [(atom, c) for atom, c in coefficients.items() if atom.axes.issubset(scalars)]
    spread = ix.affine([item for item in coefficients.items() if item not in fixed], offset)
    quotients = (
        ix.divide(ix.affine(fixed, end), abs(step))[0] for end in (spread.high, spread.low)
    )
    some, every = (ix.shift(q, 0, -1) if step > 0 else ix.shift(q, 1) for q in quotients)
    return step > 0, build.value(some, INT32), build.value(every, INT32)


def ragged_end(kernel: Blocked) -> tuple[Node, Node] | None:
    """A long axis of the grid, and the mask of an odd length that only its last block needs.

    Such a mask would keep Triton from moving several elements at once in all the other blocks.
    """
    if len(kernel.grid) != 1 or len(kernel.lanes) != 1 or kernel.blocks < MANY_BLOCKS:
        return None
    (axis,), (lane,) = kernel.grid, kernel.lanes
    size = max(group.size for group in kernel.workload.groups)
    inside = ix.inside([ix.affine([(axis, lane.size), (lane, 1)])], [size])
    plain = not kernel.loops and not kernel.workload.sequential
    return (axis, inside) if plain and size % 8 and inside in kernel.nodes else None


def masked_ranges(
    statements: Sequence[Node], loop: Node, scalars: Collection[Node]
) -> Ranges | None:
    """The ranges of `loop` if a mask rules some of it out. `scalars` are fixed around it."""
    conditions = [n for n in postorder(statements) if n.op == "nonnegative" and loop in n.axes]
    start = first = constant(0, INT32)
    stop = last = constant(loop.size, INT32)
    unmasked: dict[Node, Node] = {}
    guards: dict[Node, float] = {}
    skips = False
    for condition in [c for plain in conditions[:8] for c in (plain, _opposite(plain))]:
        edges = None if condition in unmasked else _edges(condition, loop, scalars)
        needs = None if edges is None else _idle_without(condition, statements, loop)
        if edges is None or needs is None:
            continue
        rises, some, every = edges
        if rises:
            start, first = (
                build.binary(ew.maximum_p, *pair) for pair in ((start, some), (first, every))
            )
        else:
            stop, last = (
                build.binary(ew.minimum_p, *pair) for pair in ((stop, some), (last, every))
            )
        unmasked.update({condition: TRUE, _opposite(condition): FALSE})
        guards.update({peak: max(bound, guards.get(peak, bound)) for peak, bound in needs.items()})
        skips = True
    if not skips:
        return None

    def clamp(x: Node, low: Node, high: Node) -> Node:
        return (
            high
            if x is high
            else low
            if x is low
            else build.binary(ew.minimum_p, build.binary(ew.maximum_p, x, low), high)
        )

    zero, end = constant(0, INT32), constant(loop.size, INT32)
    start = clamp(start, zero, end)
    stop = clamp(stop, start, end)
    first = clamp(first, start, stop)
    return Ranges(start, first, clamp(last, first, stop), stop, unmasked, guards)
