"""Forward-mode differentiation of flat functions. Each JVP is derived from the op's VJP."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import EAGER, Array, Params, Primitive, Trace, Tracer, error, state
from genesis_fn.primitives.core.dtypes import INEXACT
from genesis_fn.primitives.shape import broadcast, zeros

from .reverse import Cotangent, Pullback, Tape, accumulate, dense, flat_vjp, unmasked

Tangent: TypeAlias = Array | None  # None is zero


def transposed(
    pullback: Pullback, results: Sequence[Array], tangents: Sequence[Tangent]
) -> list[Tangent]:
    """The JVP that a pullback implies. A pullback is linear, so this is its own VJP."""
    given = [n for n, tangent in enumerate(tangents) if tangent is not None]
    reached: list[int] = []

    def pull(*cotangents: Array) -> list[Array]:
        pulled = pullback([g if g.dtype in INEXACT else None for g in cotangents])
        kept = {n: unmasked(g) for n in given if (g := pulled[n]) is not None}
        reached.extend(kept)
        return list(kept.values())

    _, push = flat_vjp(pull, [zeros(result.type) for result in results])
    return [None if t is None else unmasked(t) for t in push([tangents[n] for n in reached])]


def _tangent(
    primitive: Primitive,
    out: Array,
    args: Sequence[Array],
    tangents: Sequence[Tangent],
    params: Params,
) -> Tangent:
    given = [(n, tangent) for n, tangent in enumerate(tangents) if tangent is not None]
    total: Cotangent = None
    if primitive.linear == "each":
        for n, tangent in given:
            total = accumulate(total, primitive.bind(*args[:n], tangent, *args[n + 1 :], **params))
    elif primitive.linear and primitive not in (ew.add_p, ew.sub_p):
        filled = [dense(t, x.type) if x.dtype in INEXACT else x for x, t in zip(args, tangents)]
        total = primitive.bind(*filled, **params)
    elif primitive.pointwise and all(x.dtype == out.dtype for x in args):
        for n, tangent in given:  # a diagonal Jacobian is its own transpose
            if (term := primitive.pull(n, tangent, out, *args, **params)) is not None:
                total = accumulate(total, term)
    else:

        def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
            return [
                None if tangent is None else primitive.pull(n, gs[0], out, *args, **params)
                for n, tangent in enumerate(tangents)
            ]

        if primitive.pointwise:
            tangents = [None if t is None else broadcast(t, out.shape) for t in tangents]
        total = transposed(pullback, [out], tangents)[0]
    return None if total is None else broadcast(unmasked(total), out.shape)


class DualTracer(Tracer):
    __slots__ = ("primal", "tangent")

    def __init__(self, trace: Trace, primal: Array, tangent: Array) -> None:
        self.owner, self.primal, self.tangent = trace, primal, tangent
        self.type, self.origin = primal.type, None

    def known_value(self) -> Array:
        return self.primal


class DualTrace(Trace):
    def join(self, primal: Array, tangent: Tangent) -> Array:
        if tangent is None or primal.dtype not in INEXACT:
            return primal
        return DualTracer(self, primal, tangent)

    def primal(self, value: Any) -> Any:
        return value.primal if type(value) is DualTracer and value.owner is self else value

    def tangent(self, value: Array) -> Tangent:
        return value.tangent if type(value) is DualTracer and value.owner is self else None

    def apply(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        primals, tangents = [self.primal(x) for x in args], [self.tangent(x) for x in args]
        active = [tangent is not None for tangent in tangents]
        if not any(active) or primitive is ew.stop_gradient_p:
            return state.trace.process(primitive, primals, params)
        if primitive.jvp is not None:
            results, pushed = primitive.jvp(primals, tangents, **params)
        elif primitive.multiple:
            if primitive.reverse is None:
                raise error(NotImplementedError, primitive.name, "a rule for " + self.name, "none")
            results, pullback, *_ = primitive.reverse(primals, active, **params)
            pushed = transposed(pullback, results, tangents)
        else:
            results = primitive.bind(*primals, **params)
            if results.dtype not in INEXACT:
                return results
            pushed = _tangent(primitive, results, primals, tangents, params)
        if primitive.multiple:
            return [self.join(*pair) for pair in zip(results, pushed, strict=True)]
        return self.join(results, pushed)


def flat_jvp(
    fun: Callable[..., Sequence[Array]],
    args: Sequence[Array],
    tangents: Sequence[Tangent],
    trace: DualTrace | None = None,
) -> tuple[list[Array], list[Tangent]]:
    with trace or DualTrace("jvp") as trace:
        results = fun(*[trace.join(*pair) for pair in zip(args, tangents, strict=True)])
    return [trace.primal(y) for y in results], [trace.tangent(y) for y in results]


def may_differentiate() -> bool:
    """Whether what is computed now is being differentiated, or is being staged and so may be."""
    trace = state.trace
    while trace is not EAGER and not (trace.stages or isinstance(trace, Tape | DualTrace)):
        trace = trace.parent
    return trace is not EAGER
