"""Running a branch, or a loop's body, on a batch in which only some lanes asked for it.

The others compute too, and their results are thrown away. That must not raise, hang or call back
on their behalf, nor let a NaN of theirs into a gradient.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.collectives import Collective
from genesis_fn.primitives.control import callback_p, while_p
from genesis_fn.primitives.core import Array, Equation, Params, Primitive, Program
from genesis_fn.primitives.core.dtypes import INEXACT, INT32
from genesis_fn.primitives.indexing import checked_index_p
from genesis_fn.primitives.lanes import borrow_p, over_lanes
from genesis_fn.primitives.reduce import reduce_max
from genesis_fn.primitives.shape import zeros

from ..batching import BatchTrace
from ..closures import Closure, with_same_captured
from ..forward import flat_jvp
from ..programs import derived, inline, run_batched
from ..reverse import flat_vjp
from .binding import run_scan, run_switch
from .dataflow import Flags, spread


def any_lane(flags: Array, first_axis: int = 0) -> Array:
    return reduce_max(flags, range(first_axis, flags.ndim))


def checks_indices(program: Program) -> bool:
    return any(eq.primitive is checked_index_p for eq in program.equations)


def can_fail(program: Program) -> bool:
    """Whether operands that the program was not meant for could make it raise or never end.

    Its own indices do not count, since `_with_safe_indices` takes care of them lane by lane.
    """

    def risky(eq: Equation) -> bool:
        if eq.primitive is checked_index_p:
            return bool(eq.params["size"] == 0)
        nested = Program.within(eq.params)
        return eq.primitive in (while_p, callback_p) or any(
            checks_indices(inner) or can_fail(inner) for inner in nested
        )

    return derived(program, "can_fail", lambda: any(map(risky, program.equations)))


def ends_masks(program: Program) -> bool:
    """Whether a cotangent's mask could be lost on its way back through the program."""
    return any(
        not eq.primitive.pointwise
        and eq.primitive.pull_mask is None
        and any(var.type.dtype in INEXACT for var in eq.outputs)
        for eq in program.equations
    )


def joins_members(program: Program) -> bool:
    """Whether it has a collective, through which an inactive lane's values reach active ones."""

    def joins(eq: Equation) -> bool:
        nested = Program.within(eq.params)
        return isinstance(eq.primitive, Collective) or any(map(joins_members, nested))

    return derived(program, "joins_members", lambda: any(map(joins, program.equations)))


def all_batched(program: Program, args: Sequence[Array], batched: Flags, size: int) -> list[Array]:
    """The program over a batch, with a batch axis on every result."""
    results, has = run_batched(inline, program, args, batched)
    return spread(results, has, [True] * len(has), size)


def chosen(active: Array, new: Sequence[Array], old: Sequence[Array]) -> list[Array]:
    return [ew.select(over_lanes(active, x), x, y) for x, y in zip(new, old, strict=True)]


def _with_safe_indices(
    program: Program, active: Array, args: Sequence[Array], batched: Flags, maybe_none: bool
) -> list[Array]:
    """`all_batched`, with each index that no active lane asked for replaced by 0."""
    size = active.shape[0]
    if not checks_indices(program):
        return all_batched(program, args, batched, size)
    wanted = any_lane(active) if maybe_none else None
    with BatchTrace(size) as trace:
        lane = trace.join(active, True)

        def apply(eq: Equation, operands: list[Array]) -> list[Array]:
            if eq.primitive is checked_index_p:
                asked = lane if trace.split(operands)[1][0] else wanted
                operands = operands if asked is None else [ew.keep(asked, operands[0])]
            return eq.primitive.bind_all(*operands, **eq.params)

        results, has = trace.split(program(*map(trace.join, args, batched), apply=apply))
    return spread(results, has, [True] * len(has), size)


def on_active_lanes(
    program: Program, active: Array, args: Sequence[Array], batched: Flags, maybe_none: bool
) -> list[Array]:
    """`all_batched`, with arbitrary results in the inactive lanes; `maybe_none` are active."""
    size = active.shape[0]

    def lend(x: Array, has_lanes: bool) -> Array:
        if has_lanes:
            return borrow_p.bind(active, x)
        if maybe_none and x.dtype in INEXACT:
            return ew.select(any_lane(active), x, ew.stop_gradient_p.bind(x))
        return x

    def plain() -> list[Array]:
        return _with_safe_indices(program, active, args, batched, maybe_none)

    def borrowing() -> list[Array]:
        lent = list(map(lend, args, batched))
        return _with_safe_indices(program, active, lent, batched, maybe_none)

    def skipped() -> list[Array]:
        return [zeros(t._replace(shape=(size, *t.shape))) for t in program.output_types]

    joins = joins_members(program)
    if joins or can_fail(program):
        run = plain if joins else borrowing  # in a collective, each lane gives its own operands
        if not maybe_none:
            return run()
        return run_switch(ew.cast(any_lane(active), INT32), [skipped, run])  # type: ignore[no-any-return]
    if not ends_masks(program):
        return plain()
    # Borrowing ties the lanes together, which is slow, and here only a gradient needs it.
    closures = [Closure.of(fun, [], "vmap") for fun in (plain, borrowing)]
    (fast, careful), captured = with_same_captured(closures)
    return twin_p.bind_all(*captured, program=fast, careful=careful)


def _twin_batch(args: Sequence[Array], batched: Flags, **programs: Program) -> Any:
    size = args[batched.index(True)].shape[0]
    closures = [
        Closure.of(partial(all_batched, program, args, batched, size), [], "vmap")
        for program in programs.values()
    ]
    both, captured = with_same_captured(closures)
    results = twin_p.bind_all(*captured, **dict(zip(programs, both)))
    return results, [True] * len(results)


# Computes `program`, and is differentiated as `careful`, which agrees with it in the active lanes.
twin_p = Primitive(
    "twin",
    multiple=True,
    infer=lambda *types, program, careful: program.output_types,
    expand=lambda *args, program, careful: program(*args),
    batch=_twin_batch,
    jvp=lambda args, tangents, program, careful: flat_jvp(careful, args, tangents),
    reverse=lambda args, active, program, careful: flat_vjp(careful, args, active),
    takes_masks=True,
)


def lane_by_lane(
    primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], params: Params
) -> tuple[list[Array], Flags]:
    """The batching rule that fits any op: a loop over the lanes."""
    mapped = [x if has else None for x, has in zip(args, batched)]

    def step(_: None, row: list[Array | None]) -> Any:
        operands = [x if lane is None else lane for x, lane in zip(args, row)]
        return None, primitive.bind_all(*operands, **params)

    size = args[list(batched).index(True)].shape[0]
    results = run_scan(step, None, mapped, length=size, bounded=True)[1]
    return results, [True] * len(results)
