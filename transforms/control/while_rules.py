"""The derivatives and the batching of `while_loop`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.control import while_p
from genesis_fn.primitives.core import Array, ArrayType, Program, scalar
from genesis_fn.primitives.core.dtypes import INT32
from genesis_fn.primitives.indexing import dynamic_slice, dynamic_update_slice
from genesis_fn.primitives.reduce import reduce_max
from genesis_fn.primitives.shape import reshape, zeros

from ..closures import as_variables
from ..forward import Tangent
from ..programs import inline, run_batched, run_jvp, silenced
from ..reverse import Cotangent
from . import dataflow as flow
from .binding import run_while
from .dataflow import Flags, split
from .lanes import (
    all_batched,
    any_lane,
    can_fail,
    checks_indices,
    chosen,
    ends_masks,
    lane_by_lane,
    on_active_lanes,
)

SLOTS = 32  # halving an int32 count of steps leaves one step after at most 31 rounds


def _jvp(
    args: Sequence[Array], tangents: Sequence[Tangent], *, test: Program, body: Program, consts: int
) -> Any:
    given, carries = flow.present(tangents), len(body.outputs)
    flags = flow.carried(partial(flow.pushed_outputs, body), given, consts, carries)
    fixed, init = split(as_variables(args), consts)
    d_fixed, d_init = split(flow.filled(as_variables(tangents), flags, args), consts)

    def step(carry: Any) -> Any:
        results, pushed = run_jvp(inline, body, fixed + carry[0], d_fixed + carry[1])
        return results, flow.filled(pushed, flags[consts:], init)

    return run_while(lambda carry: test(*fixed, *carry[0])[0], step, (init, d_init))


def _batch(args: Sequence[Array], batched: Flags, **params: Any) -> tuple[list[Array], Flags]:
    test, body, consts = params["test"], params["body"], params["consts"]
    size, carries = args[batched.index(True)].shape[0], len(body.outputs)
    flags = flow.carried(partial(flow.batched_outputs, body, size=size), batched, consts, carries)
    has_lanes = bool(test.output_types[0].shape)
    in_step = not has_lanes and not flow.batched_outputs(test, flags, size)[0]
    if not in_step:
        if test.has_effects or body.has_effects:
            return lane_by_lane(while_p, args, batched, params)
        flags = flags[:consts] + [True] * carries
    fixed, init = split(flow.spread(as_variables(args), batched, flags, size), consts)

    def running(carry: list[Array]) -> Array:
        if in_step:
            return run_batched(inline, test, fixed + carry, flags)[0][0]
        return all_batched(test, fixed + carry, flags, size)[0]

    def step(carry: list[Array]) -> list[Array]:
        if in_step:
            results, has = run_batched(inline, body, fixed + carry, flags)
            return flow.spread(results, has, flags[consts:], size)
        if has_lanes and not (can_fail(body) or checks_indices(body) or ends_masks(body)):
            return all_batched(body, fixed + carry, flags, size)  # it spares finished lanes already
        active = any_lane(running(carry), first_axis=1)
        moved = on_active_lanes(body, active, fixed + carry, flags, maybe_none=False)
        return chosen(active, moved, carry)

    return run_while(running, step, init), flags[consts:]


def _load(stack: Array, slot: Array) -> Array:
    return reshape(dynamic_slice(stack, [slot], [1]), stack.shape[1:])


def _store(stack: Array, slot: Array, value: Array) -> Array:
    return dynamic_update_slice(stack, reshape(value, (1, *value.shape)), [slot])


def _visit_backwards(
    advance: Callable[[list[Array]], list[Array]],
    visit: Callable[[Any, list[Array]], Any],
    init: list[Array],
    count: Array,
    state: Any,
) -> Any:
    """Fold `visit` over the carries before steps `count - 1` down to 0.

    A stack holds checkpoints, each a step's number and its carry. Until the top one is the carry
    wanted, run half of the way to it and push. That takes log2(count) slots, and repeats each step
    log2(count) / 2 times on average.
    """
    zero = scalar(0, INT32)

    def retreat(outer: Any) -> Any:
        end, top, stacks, state = outer

        def push(inner: Any) -> Any:
            top, stacks = inner
            position, *carry = (_load(stack, top) for stack in stacks)
            middle = position + (end - position) // 2
            reached = run_while(
                lambda at: at[0] < middle,
                lambda at: [at[0] + 1, *advance(at[1:])],
                [position, *carry],
            )
            return top + 1, [_store(stack, top + 1, x) for stack, x in zip(stacks, reached)]

        top, stacks = run_while(lambda s: _load(s[1][0], s[0]) < end - 1, push, (top, stacks))
        return end - 1, top - 1, stacks, visit(state, [_load(stack, top) for stack in stacks[1:]])

    stacks = [_store(zeros(ArrayType((SLOTS, *x.shape), x.dtype)), zero, x) for x in [zero, *init]]
    return run_while(lambda outer: outer[0] > 0, retreat, (count, zero, stacks, state))[-1]


def _reverse(
    args: Sequence[Array], active: Sequence[bool], *, test: Program, body: Program, consts: int
) -> Any:
    carries, lanes = len(body.outputs), test.output_types[0].shape
    flags = flow.carried(partial(flow.dependent_outputs, body), active, consts, carries)
    fixed, init = split(as_variables(args), consts)

    def counting(state: Any) -> Any:
        counts, carry = state
        moves = ew.cast(test(*fixed, *carry)[0], INT32) if lanes else 1
        return counts + moves, body(*fixed, *carry)

    start = zeros(ArrayType(lanes, INT32)), init
    counts, final = run_while(lambda state: test(*fixed, *state[1])[0], counting, start)

    def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
        step = flow.BackwardStep(body, flags, consts, carries, gs)
        totals, d_init = _visit_backwards(
            lambda carry: silenced(body)(*fixed, *carry),
            lambda state, carry: step(state, fixed + carry)[0],
            init,
            reduce_max(counts, range(len(lanes))),
            step.start,
        )
        return [*totals, *d_init]

    return final, pullback, flags[consts:]


while_p.jvp, while_p.batch, while_p.reverse = _jvp, _batch, _reverse
