"""Rules for loops and branches: Python's own, around bodies that allocate nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from genesis_fn.primitives.control import scan_p, switch_p, while_p
from genesis_fn.primitives.core import Equation, Program

from .block import Block, rule
from .views import LONG_AXIS, View, long_axis_innermost


def _carries(block: Block, eq: Equation, first: int, count: int) -> list[View]:
    """Every step reads them, so they get the order of axes that is quickest to compute in."""
    carries = []
    for atom, var in zip(eq.inputs[first : first + count], eq.outputs):
        place, order = block.updatable(eq, atom, var), long_axis_innermost(var.type.shape)
        if order != sorted(order) and place.shape[place.order[-1]] < LONG_AXIS:
            place = block.bind(var, block.copied(place, order))
        carries.append(place)
    return carries


@rule(scan_p)
def _scan(
    block: Block, eq: Equation, /, *, body: Program, consts: int, carries: int, **params: Any
) -> None:
    writer, length = block.writer, params["length"]
    carry = _carries(block, eq, consts, carries)
    stacks = [
        block.new(var, [0, *(axis + 1 for axis in long_axis_innermost(var.type.shape[1:]))])
        for var in eq.outputs[carries:]
    ]
    name = writer.fresh("step")
    steps = f"range({length - 1}, -1, -1)" if params["reverse"] else f"range({length})"
    with writer.suite(f"for {name} in {steps}"):
        step = writer.anchor(name, length)
        rows = [block[atom].row(step) for atom in eq.inputs[consts + carries :]]
        inputs = [*(block[atom] for atom in eq.inputs[:consts]), *carry, *rows]
        Block(writer, body, inputs, [*carry, *(stack.row(step) for stack in stacks)]).write()


@rule(while_p)
def _while(block: Block, eq: Equation, /, *, test: Program, body: Program, consts: int) -> None:
    writer, carry = block.writer, _carries(block, eq, consts, len(eq.outputs))
    inputs = [*(block[atom] for atom in eq.inputs[:consts]), *carry]
    flags = block.temporary(test.output_types[0])
    with writer.suite("while True"):
        Block(writer, test, inputs, [flags]).write()
        goes_on = writer.expression(np.count_nonzero, flags) if flags.shape else writer.name(flags)
        with writer.suite(f"if not {goes_on}"):
            writer.line("break")
        Block(writer, body, inputs, carry).write()


@rule(switch_p)
def _switch(block: Block, eq: Equation, /, *, branches: Sequence[Program]) -> None:
    writer, (index, *operands) = block.writer, eq.inputs
    # Results take the places of dead operands, so that a branch can update one in place.
    spares = [view for atom in operands if (view := block.spare(eq, atom)) and view.is_dense]
    targets = []
    for var in eq.outputs:
        fitting = [view for view in spares if view.type == var.type]
        if place := min(fitting, key=lambda view: view != block.wishes.get(var), default=None):
            spares.remove(place)
        targets.append(block.bind(var, place) if place else block.new(var))
    chosen = writer.integer(f"int({writer.name(block[index])})").name
    for number, branch in enumerate(branches):
        with writer.suite(f"if {chosen} == {number}"):
            Block(writer, branch, [block[atom] for atom in operands], targets).write()
