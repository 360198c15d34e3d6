"""Which of a loop's values have a tangent, a cotangent or a batch axis.

A carry that has one on any step has one on all of them; the rest never get one.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from genesis_fn.primitives.core import Array, ArrayType, Program
from genesis_fn.primitives.core.dtypes import INEXACT
from genesis_fn.primitives.elementwise import add, stop_gradient_p
from genesis_fn.primitives.shape import add_batch

from ..forward import Tangent
from ..programs import (
    Placeholder,
    dry_run,
    inline,
    placeholders,
    run_batched,
    run_jvp,
    run_pullback,
)
from ..reverse import Cotangent, dense, unmasked

Flags = list[bool]
_T = TypeVar("_T")


def split(values: Sequence[_T], *counts: int) -> list[list[_T]]:
    """A group of each count, then the rest."""
    groups, start = [], 0
    for count in counts:
        groups.append(list(values[start : start + count]))
        start += count
    return [*groups, list(values[start:])]


def present(values: Sequence[Any]) -> Flags:
    return [value is not None for value in values]


def either(*flags: Sequence[bool]) -> Flags:
    return [any(column) for column in zip(*flags, strict=True)]


def filled(values: Sequence[Cotangent], flags: Flags, like: Sequence[Any]) -> list[Tangent]:
    """An ordinary array for each of `values` that is flagged, and None for the others."""
    return [dense(x, y.type) if on else None for x, on, y in zip(values, flags, like)]


def spread(values: Sequence[Array], has: Flags, wanted: Flags, size: int) -> list[Array]:
    """`values`, with a batch axis added where it is wanted and absent."""
    return [add_batch(x, size) if on and not was else x for x, was, on in zip(values, has, wanted)]


def _where(flags: Sequence[bool], types: Sequence[ArrayType]) -> list[Tangent]:
    return [Placeholder(type) if on else None for on, type in zip(flags, types, strict=True)]


def dependent_outputs(program: Program, active: Flags) -> Flags:
    """The outputs that a tape would follow."""
    followed: set[Any] = {var for var, on in zip(program.inputs, active, strict=True) if on}
    for eq in program.equations:
        if eq.primitive is not stop_gradient_p and not followed.isdisjoint(eq.inputs):
            followed.update(var for var in eq.outputs if var.type.dtype in INEXACT)
    return [atom in followed for atom in program.outputs]


def pushed_outputs(program: Program, given: Flags) -> Flags:
    types = program.input_types
    return present(run_jvp(dry_run, program, placeholders(types), _where(given, types))[1])


def pulled_inputs(program: Program, active: Flags, given: Flags, run: Any = dry_run) -> Flags:
    args, cotangents = placeholders(program.input_types), _where(given, program.output_types)
    return present(run_pullback(run, program, args, active, cotangents))


def batched_outputs(program: Program, batched: Flags, size: int) -> Flags:
    types = zip(program.input_types, batched, strict=True)
    args = placeholders([ArrayType((size, *t.shape), t.dtype) if on else t for t, on in types])
    return run_batched(dry_run, program, args, batched)[1]


def fixed_point(flags: Flags, step: Callable[[Flags], Flags]) -> Flags:
    while (grown := either(flags, step(flags))) != flags:
        flags = grown
    return flags


def carried(
    outputs: Callable[[Flags], Flags], flags: Sequence[bool], consts: int, carries: int
) -> Flags:
    """The flags of a body's inputs, once what `outputs` gives for the carry has come round."""
    fixed, start, rest = split(flags, consts, carries)
    carry = fixed_point(start, lambda carry: outputs(fixed + carry + rest)[:carries])
    return fixed + carry + rest


class BackwardStep:
    """One step of a loop's backward pass: run the body again and pull cotangents through it.

    Its state is the cotangents of the carry, and the running totals of those of the constants.
    """

    def __init__(
        self, body: Program, active: Flags, consts: int, carries: int, gs: Sequence[Cotangent]
    ) -> None:
        self.body, self.active, self.counts = body, active, (consts, carries)
        start, rows = split(present(gs), carries)

        def pulled(carry: Flags) -> list[Flags]:
            return split(pulled_inputs(body, active, carry + rows), consts, carries)

        self.carry_flags = fixed_point(start, lambda carry: pulled(carry)[1])
        totals = filled([None] * consts, pulled(self.carry_flags)[0], body.inputs)
        self.start = totals, filled(gs, self.carry_flags, body.outputs)

    def __call__(
        self, state: Any, args: Sequence[Array], row_gs: Sequence[Cotangent] = ()
    ) -> tuple[Any, list[Tangent]]:
        """The state before the step that took `args`, and the cotangents of that step's rows."""
        totals, gs = state
        pulled = run_pullback(inline, self.body, args, self.active, [*gs, *row_gs])
        parts, gs, rows = split(pulled, *self.counts)
        totals = [None if g is None else add(t, unmasked(g)) for t, g in zip(totals, parts)]
        state = totals, filled(gs, self.carry_flags, self.body.outputs)
        return state, [None if g is None else unmasked(g) for g in rows]
