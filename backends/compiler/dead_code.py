"""Removing what no result needs, inside loops and branches too."""

from collections.abc import Sequence
from itertools import compress

from genesis_fn.primitives.control import scan_p, switch_p, while_p
from genesis_fn.primitives.core import Atom, Equation, Program


def without_dead_code(program: Program, wanted: Sequence[bool] | None = None) -> Program:
    """`program` with only the `wanted` outputs, and the work that they and its effects need."""
    outputs = program.outputs if wanted is None else tuple(compress(program.outputs, wanted))
    live: set[Atom] = set(outputs)
    kept = []
    for eq in reversed(program.equations):
        used = [var in live for var in eq.outputs]
        if any(used) or eq.primitive.has_effects(eq.params):
            if eq.primitive in (scan_p, while_p):
                eq = _trimmed_loop(eq, used)
            elif eq.primitive is switch_p:
                eq = _trimmed_switch(eq, used)
            live.update(eq.inputs)
            kept.append(eq)
    return Program(program.inputs, tuple(reversed(kept)), outputs)


def _inputs_used(*programs: Program) -> list[bool]:
    """Which inputs any of `programs`, which all take the same ones, reads."""
    flags = []
    for program in programs:
        read = {atom for eq in program.equations for atom in eq.inputs}.union(program.outputs)
        flags.append([var in read for var in program.inputs])
    return [any(column) for column in zip(*flags)]


def _taking(program: Program, inputs: Sequence[bool]) -> Program:
    return Program(tuple(compress(program.inputs, inputs)), program.equations, program.outputs)


def _trimmed_switch(eq: Equation, used: list[bool]) -> Equation:
    branches = [without_dead_code(branch, used) for branch in eq.params["branches"]]
    inputs = _inputs_used(*branches)
    return eq._replace(
        inputs=tuple(compress(eq.inputs, [True, *inputs])),
        outputs=tuple(compress(eq.outputs, used)),
        params={"branches": tuple(_taking(branch, inputs) for branch in branches)},
    )


def _trimmed_loop(eq: Equation, used: list[bool]) -> Equation:
    params = dict(eq.params)
    consts, count = params["consts"], params.get("carries", len(used))
    tests = [params["test"]] if "test" in params else []
    carry = slice(consts, consts + count)
    while True:  # a carry is needed if a needed one reads it
        body = without_dead_code(params["body"], used)
        inputs = _inputs_used(body, *tests)
        grown = [a or b for a, b in zip(used, inputs[carry])]
        if grown == used[:count]:
            break
        used[:count] = grown
    inputs[carry] = grown
    params.update(body=_taking(body, inputs), consts=sum(inputs[:consts]))
    params.update({"test": _taking(tests[0], inputs)} if tests else {"carries": sum(grown)})
    return eq._replace(
        inputs=tuple(compress(eq.inputs, inputs)),
        outputs=tuple(compress(eq.outputs, used)),
        params=params,
    )
