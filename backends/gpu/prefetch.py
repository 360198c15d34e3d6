"""A loop with dots loads its next step's rows while it computes this one.

Triton pipelines through shared memory, which the weights of such a loop already fill. So the rows
become carries, and wait in registers.
"""

from genesis_fn.backends.compiler import build
from genesis_fn.backends.compiler import index as ix
from genesis_fn.backends.compiler.nodes import (
    INDEX_OPS,
    LoopParts,
    Node,
    all_of,
    make,
    ordered,
    postorder,
)

_ON_POSITIONS = (INDEX_OPS - {"bounded"}) | {"nonnegative", "all", "constant"}


def with_prefetched_rows(loop: Node, fixed: frozenset[Node]) -> Node:
    """`fixed` are the axes that do not move while the loop runs."""
    (step, count), parts = loop.attr, LoopParts.of(loop)
    nodes = postorder([*parts.following, *parts.stores])
    staged = {arg for node in nodes if node.op == "dot" for arg in node.args}
    rows = [
        node
        for node in nodes
        if node.op == "load"
        and node.axes - fixed == {step}
        and node not in staged
        and all(part.op in _ON_POSITIONS for part in postorder(node.args))
    ]
    if not staged or not rows:
        return loop
    carries = [
        make("carry", (step, *ordered(row.axes - {step})), count + n, row.dtype)
        for n, row in enumerate(rows)
    ]
    after = ix.shift(step, 1)
    following = [
        build.load(row.attr, address, all_of(guard, ix.inside([after], [step.size])))
        for row in rows
        for address, guard in [build.substitute(row.args, {step: after})]
    ]
    rest = build.substitute(loop.args[2 * count :], dict(zip(rows, carries)))
    initial = build.substitute(rows, {step: ix.ZERO})
    args = *carries, *parts.carries, *initial, *parts.initial, *following, *rest
    return make("loop", args, (step, count + len(rows)), loop.dtype)
