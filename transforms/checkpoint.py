"""`checkpoint`: keep a function's inputs for the backward pass, and compute the rest again."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

from genesis_fn.primitives.control import barrier_p, scan_p
from genesis_fn.primitives.core import Array, Equation, Primitive, Program, Tracer, error, state
from genesis_fn.primitives.core.errors import user_facing

from .closures import Closure, interned
from .forward import Tangent, may_differentiate
from .policies import Policy, keeping
from .programs import derived, inline, map_programs, run_batched, run_jvp, run_pullback
from .pytrees import FlatFunction, argument_positions, flatten, take_apart, with_arguments


def _behind_barrier(tree: Any) -> Any:
    """The same values, with which no earlier computation can be merged."""
    leaves, structure = flatten(tree)
    held = [isinstance(x, Tracer) or (isinstance(x, Array) and x.ndim > 0) for x in leaves]
    passed = iter(barrier_p.bind_all(*(x for x, on in zip(leaves, held) if on)))
    return structure.unflatten(next(passed) if on else x for x, on in zip(leaves, held))


barrier_p.batch = lambda args, batched: (barrier_p.bind_all(*args), batched)
barrier_p.jvp = lambda args, tangents: _behind_barrier((args, tangents))
barrier_p.reverse = lambda args, active: (barrier_p.bind_all(*args), list, active)
barrier_p.takes_masks = True


def _bounded(program: Program) -> Program:
    """`program` with loops that the compiler may not trade for memory."""

    def changed(eq: Equation) -> Equation:
        params = map_programs(eq.params, _bounded)
        return eq._replace(params={**params, "bounded": True} if eq.primitive is scan_p else params)

    def make() -> Program:
        equations = tuple(changed(eq) if eq.primitive.multiple else eq for eq in program.equations)
        return Program(program.inputs, equations, program.outputs)

    return derived(program, "bounded", make)


def _run(program: Program, args: Sequence[Array], *, barrier: bool) -> list[Array]:
    return checkpoint_p.bind_all(*args, program=program, barrier=barrier)


def _jvp(args: list[Array], tangents: list[Tangent], *, program: Program, barrier: bool) -> Any:
    return run_jvp(partial(_run, barrier=barrier), program, args, tangents)


def _batch(args: list[Array], batched: list[bool], *, program: Program, barrier: bool) -> Any:
    return run_batched(partial(_run, barrier=barrier), program, args, batched)


def _reverse(args: list[Array], active: list[bool], *, program: Program, barrier: bool) -> Any:
    def recompute(pullback: Program, operands: Sequence[Array]) -> list[Array]:
        merges = barrier and state.trace.stages
        return inline(pullback, _behind_barrier(operands) if merges else operands)

    return _run(program, args, barrier=barrier), partial(
        run_pullback, recompute, program, args, active
    )


checkpoint_p = Primitive(
    "checkpoint",
    multiple=True,
    infer=lambda *types, program, barrier: program.output_types,
    expand=lambda *args, program, barrier: program(*args),
    jvp=_jvp,
    batch=_batch,
    reverse=_reverse,
    takes_masks=True,
)


def checkpoint(
    fun: Callable[..., Any],
    *,
    prevent_cse: bool = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = (),
) -> Callable[..., Any]:
    """`fun`, with its intermediate values computed again in the backward pass and not stored.

    `policy` picks values to store after all, among those outside `fun`'s loops and branches.
    Without `prevent_cse` the compiler may merge the two computations again.
    """
    if policy is not None and not callable(policy):
        raise error(TypeError, "checkpoint", "a policy from checkpoint_policies", repr(policy))

    @user_facing
    @wraps(fun, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not may_differentiate():
            return fun(*args, **kwargs)
        static = argument_positions("checkpoint", static_argnums, len(args))
        positions = [n for n in range(len(args)) if n not in static]
        inputs = take_apart("checkpoint", ([args[n] for n in positions], kwargs), fun, positions)
        flat = FlatFunction("checkpoint", with_arguments(fun, positions, args, {}), inputs)
        program, captured = Closure.of(flat, [x.type for x in inputs.arrays], "checkpoint")
        operands = captured + inputs.arrays
        if policy is not None:
            program, operands = keeping(policy, program, operands)
        results = _run(_bounded(interned(program)), operands, barrier=prevent_cse)
        return flat.result.rebuild(results)

    return checkpointed
