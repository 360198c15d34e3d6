"""The derivatives and the batching of `scan`: each is another scan."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from genesis_fn.primitives.control import scan_p
from genesis_fn.primitives.core import Array, Program
from genesis_fn.primitives.shape import move_axis, zeros

from ..closures import as_variables
from ..forward import Tangent
from ..programs import dry_run, inline, run_batched, run_jvp
from ..reverse import Cotangent
from . import dataflow as flow
from .binding import run_scan
from .dataflow import Flags, split


def _jvp(
    args: Sequence[Array],
    tangents: Sequence[Tangent],
    *,
    body: Program,
    consts: int,
    carries: int,
    **loop: Any,
) -> tuple[list[Array], list[Tangent]]:
    flags = flow.carried(
        partial(flow.pushed_outputs, body), flow.present(tangents), consts, carries
    )
    fixed, init, xs = split(as_variables(args), consts, carries)
    d_fixed, d_init, d_xs = split(flow.filled(as_variables(tangents), flags, args), consts, carries)

    def step(carry: Any, row: Any) -> Any:
        results, pushed = run_jvp(
            inline, body, fixed + carry[0] + row[0], d_fixed + carry[1] + row[1]
        )
        d_carry = flow.filled(pushed, flow.present(d_init), init)
        return (results[:carries], d_carry), (results[carries:], pushed[carries:])

    (final, d_final), (ys, d_ys) = run_scan(step, (init, d_init), (xs, d_xs), **loop)
    return final + ys, d_final + d_ys


def _batch(
    args: Sequence[Array],
    batched: Sequence[bool],
    *,
    body: Program,
    consts: int,
    carries: int,
    **loop: Any,
) -> tuple[list[Array], Flags]:
    size = args[list(batched).index(True)].shape[0]
    flags = flow.carried(partial(flow.batched_outputs, body, size=size), batched, consts, carries)
    fixed, init, xs = split(
        flow.spread(as_variables(args), list(batched), flags, size), consts, carries
    )
    _, carry_flags, xs_flags = split(flags, consts, carries)
    ys_flags = flow.batched_outputs(body, flags, size)[carries:]

    def step(carry: list[Array], row: list[Array]) -> Any:
        results, has = run_batched(inline, body, fixed + carry + row, flags)
        return flow.spread(results, has, carry_flags, size), results[carries:]

    def swapped(arrays: list[Array], has: Flags) -> list[Array]:
        return [move_axis(x, 0, 1) if on else x for x, on in zip(arrays, has)]

    final, ys = run_scan(step, init, swapped(xs, xs_flags), **loop)
    return final + swapped(ys, ys_flags), carry_flags + ys_flags


def _needed_backwards(body: Program, active: Flags) -> Flags:
    """The inputs whose values the body's pullback reads. A sum's or a buffer's are not needed."""
    needed: Flags = []

    def inspect(pullback: Program, args: Sequence[Array]) -> list[Array]:
        read = {atom for eq in pullback.equations for atom in eq.inputs}.union(pullback.outputs)
        end = len(args) - sum(given)
        needed.extend(var in read for var in pullback.inputs[end - len(active) : end])
        return dry_run(pullback, args)

    given = flow.dependent_outputs(body, active)
    try:
        flow.pulled_inputs(body, active, given, inspect)
    except NotImplementedError:  # an error only if a cotangent really reaches that op
        return [True] * len(active)
    return needed


def _reverse(
    args: Sequence[Array],
    active: Sequence[bool],
    *,
    body: Program,
    consts: int,
    carries: int,
    reverse: bool,
    **loop: Any,
) -> Any:
    flags = flow.carried(partial(flow.dependent_outputs, body), active, consts, carries)
    fixed, init, xs = split(as_variables(args), consts, carries)
    varies = flow.dependent_outputs(body, flags)
    needed = _needed_backwards(body, flags)[consts : consts + carries]

    def forward(carry: list[Array], row: list[Array]) -> Any:
        results = body(*fixed, *carry, *row)
        saved = [x if on else None for x, on in zip(carry, needed)]
        return results[:carries], (results[carries:], saved)

    final, (ys, saved) = run_scan(forward, init, xs, reverse=reverse, **loop)

    def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
        step = flow.BackwardStep(body, flags, consts, carries, gs)

        def backward(state: Any, row: Any) -> Any:
            kept, x, row_gs = row
            carry = [zeros(y.type) if value is None else value for value, y in zip(kept, init)]
            return step(state, fixed + carry + x, row_gs)

        rows = saved, xs, gs[carries:]
        (totals, d_init), d_xs = run_scan(backward, step.start, rows, reverse=not reverse, **loop)
        return [*totals, *d_init, *d_xs]

    return final + ys, pullback, flags[consts:][:carries] + varies[carries:]


scan_p.jvp, scan_p.batch, scan_p.reverse = _jvp, _batch, _reverse
