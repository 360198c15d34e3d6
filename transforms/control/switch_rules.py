"""The derivatives and the batching of `switch`, and so of `cond`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.control import switch_p
from genesis_fn.primitives.core import Array, Masked, Program, scalar
from genesis_fn.primitives.core.dtypes import BOOL
from genesis_fn.primitives.shape import broadcast, zeros

from ..closures import as_variables
from ..forward import Tangent
from ..programs import dry_run, inline, run_batched, run_jvp, run_pullback
from ..reverse import Cotangent
from . import dataflow as flow
from .binding import run_switch
from .dataflow import Flags
from .lanes import chosen, lane_by_lane, on_active_lanes

Branches = tuple[Program, ...]


def _jvp(args: Sequence[Array], tangents: Sequence[Tangent], *, branches: Branches) -> Any:
    args, tangents = as_variables(args), as_variables(tangents)
    given = flow.present(tangents[1:])
    flags = flow.either(*(flow.pushed_outputs(branch, given) for branch in branches))

    def push(branch: Program) -> Any:
        results, pushed = run_jvp(inline, branch, args[1:], tangents[1:])
        return results, flow.filled(pushed, flags, results)

    return run_switch(args[0], [partial(push, branch) for branch in branches])


def _in_common_form(g: Cotangent, every: Sequence[Cotangent], x: Array) -> Any:
    """One branch's cotangent of `x` as a value and a mask, each present if any branch needs it."""
    if all(other is None for other in every):
        return None
    value = zeros(x.type) if g is None else g.value if isinstance(g, Masked) else g
    if all(isinstance(other, Array) for other in every):
        return value
    mask = g.mask if isinstance(g, Masked) else scalar(g is not None, BOOL)
    elementwise = any(isinstance(other, Masked) and other.mask.shape for other in every)
    return value, broadcast(mask, x.shape) if elementwise else mask


def _reverse(args: Sequence[Array], active: Sequence[bool], *, branches: Branches) -> Any:
    index, *operands = as_variables(args)

    def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
        gs = as_variables(gs)

        def pull(run: Any, branch: Program) -> list[Cotangent]:
            return run_pullback(run, branch, operands, active[1:], gs)

        forms = list(zip(*(pull(dry_run, branch) for branch in branches)))

        def backward(branch: Program) -> list[Any]:
            return list(map(_in_common_form, pull(inline, branch), forms, operands))

        pulled = run_switch(index, [partial(backward, branch) for branch in branches])
        zeroed = [all(g.zeroed for g in form if isinstance(g, Masked)) for form in forms]
        pairs = zip(pulled, zeroed)
        return [None, *(Masked(g[0], g[1], z) if isinstance(g, tuple) else g for g, z in pairs)]

    varies = flow.either(*(flow.dependent_outputs(b, list(active[1:])) for b in branches))
    return switch_p.bind_all(*args, branches=branches), pullback, varies


def _batch(args: Sequence[Array], batched: Flags, *, branches: Branches) -> tuple[Any, Flags]:
    index, *operands = as_variables(args)
    size, has_lanes = args[batched.index(True)].shape[0], batched[1:]
    if not batched[0]:
        flags = flow.either(*(flow.batched_outputs(b, has_lanes, size) for b in branches))

        def run(branch: Program) -> list[Array]:
            return flow.spread(*run_batched(inline, branch, operands, has_lanes), flags, size)

        return run_switch(index, [partial(run, branch) for branch in branches]), flags
    if any(branch.has_effects for branch in branches):
        return lane_by_lane(switch_p, args, batched, {"branches": branches})
    index = ew.minimum(ew.maximum(index, ew.like(index, 0)), ew.like(index, len(branches) - 1))
    results: list[Array] = []
    for number, branch in enumerate(branches):
        active = ew.equal_p.bind(index, ew.like(index, number))
        taken = on_active_lanes(branch, active, operands, has_lanes, maybe_none=True)
        results = chosen(active, taken, results) if number else taken
    return results, [True] * len(results)


switch_p.jvp, switch_p.batch, switch_p.reverse = _jvp, _batch, _reverse
switch_p.takes_masks = True
