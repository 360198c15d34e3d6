"""`custom_jvp` and `custom_vjp`: functions that bring their own derivatives.

Under an eager `grad` or `jvp` the rule simply runs, so it may use Python control flow. Anywhere
else the function and its rule are staged, and what they close over becomes operands.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial, reduce, update_wrapper, wraps
from inspect import Signature, signature
from types import MethodType
from typing import Any, NamedTuple

from genesis_fn.primitives.core import Array, Primitive, Program, Tracer, Var, error, state
from genesis_fn.primitives.core.errors import LeakedTracerError
from genesis_fn.primitives.core.values import settle

from .closures import Closure, interned, structure_key
from .custom_rules import CLOSURE_HINT, CustomRule, custom_jvp_p, custom_vjp_p
from .forward import DualTrace, Tangent, may_differentiate
from .jit import static_key
from .linear_map import directions
from .programs import placeholders
from .pytrees import (
    Flat,
    FlatFunction,
    argument_positions,
    flatten,
    positional_names,
    spread_prefix,
    take_apart,
    with_arguments,
)
from .reverse import Cotangent, Tape, accumulate, dense


class _Staging(threading.local):
    # While a rule is being staged: the tracers that it is known to close over.
    closed_over: list[Array] | None = None


_staging = _Staging()
_reviving = threading.RLock()


@contextmanager
def _staging_rule(closed_over: Sequence[Array]) -> Iterator[None]:
    """A rule may be staged after the tracers that it closes over have finished."""
    tracers = [x for x in closed_over if isinstance(x, Tracer)]
    with _reviving:
        finished = {x.owner for x in tracers if x.owner.finished}
        before, _staging.closed_over = _staging.closed_over, list(tracers)
        for trace in finished:
            trace.finished = False
        try:
            yield
        finally:
            _staging.closed_over = before
            for trace in finished:
                trace.finished = True


class _Call:
    """One call's trees. Under an eager derivative, the rule's result is the call's."""

    result: Flat | None = None

    def __init__(self, name: str, static: Sequence[Any], inputs: Flat) -> None:
        self.name, self.static = name, static
        self.inputs = inputs._replace(arrays=placeholders([x.type for x in inputs.arrays]))

    def arguments(self, arrays: Sequence[Array]) -> tuple[Any, ...]:
        return tuple(self.inputs.as_arguments(arrays)[0])

    def pair(self, rule: str, expected: str, value: Any) -> Sequence[Any]:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise error(TypeError, self.name, f"{rule} to return {expected}", repr(value))
        return value

    def results(self, value: Any) -> list[Array]:
        """The result as a rule computed it, which must be like the function's own."""
        given = take_apart(self.name, value, "result")
        if self.result is None:
            self.returned(given)
            return given.arrays
        directions(self.name, "rule's result", value, self.result)
        return [settle(y, own.dtype) for y, own in zip(given.arrays, self.result.arrays)]

    def returned(self, result: Flat) -> None:
        self.result = result._replace(arrays=placeholders([y.type for y in result.arrays]))


class _StagedRule(NamedTuple):
    closure: Closure
    key: Hashable
    finish: Callable[[list[Array]], Any]  # from the closure's outputs to what the rule gives


def _identity(value: Any) -> Hashable:
    try:
        hash(value)
    except TypeError:
        return id(value)
    return static_key(value)  # type: ignore[no-any-return]


def _positions(values: Sequence[Array]) -> dict[int, int]:
    return {id(value): position for position, value in enumerate(values)}


def _on_operands(rule: _StagedRule, closed_over: Sequence[Array]) -> Callable[..., Any]:
    """The staged rule, taking what it captured from among the op's operands."""
    where, count = _positions(closed_over), len(closed_over)
    sources = [where.get(id(value), value) for value in rule.closure.captured]
    program, finish = rule.closure.program, rule.finish

    def function(operands: Sequence[Array], tangents: Sequence[Array] = ()) -> Any:
        captured = [operands[x] if isinstance(x, int) else x for x in sources]
        return finish(program(*captured, *operands[count:], *tangents))

    return function


def _joined(first: Sequence[Array], second: Sequence[Array]) -> list[Array]:
    return list({id(value): value for value in (*first, *second)}.values())


class _Custom:
    _primitive: Primitive
    linear = 0  # see `CustomRule`

    def __init__(
        self,
        fun: Callable[..., Any],
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        update_wrapper(self, fun, updated=())
        self.fun = fun
        self._name = f"{self._primitive.name} function {getattr(fun, '__name__', fun)}"
        names = positional_names(fun) if nondiff_argnames else []
        if unknown := [name for name in nondiff_argnames if name not in names]:
            raise error(ValueError, self._name, f"nondiff_argnames among {names}", unknown)
        self.nondiff_argnums = (*nondiff_argnums, *map(names.index, nondiff_argnames))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _run_rule(self, call: _Call, args: Sequence[Array], *tangents: Any) -> Any:
        raise NotImplementedError

    def _stage_rule(self, call: _Call) -> _StagedRule:
        raise NotImplementedError

    @cached_property
    def _signature(self) -> Signature | None:
        with suppress(TypeError, ValueError):  # some built-in callables have none
            return signature(self.fun, follow_wrapped=False)
        return None

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Rules take every argument by position, those with defaults too."""
        if self._signature is not None:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {k: v for k, v in bound.kwargs.items() if k in kwargs}
        if kwargs:
            raise error(TypeError, self._name, "arguments that have positions", list(kwargs))
        return args

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not may_differentiate():
            return self.fun(*args, **kwargs)
        args = self._positional(args, kwargs)
        static = sorted(set(argument_positions(self._name, self.nondiff_argnums, len(args))))
        positions = [n for n in range(len(args)) if n not in static]
        inputs = take_apart(
            self._name, (tuple(args[n] for n in positions), {}), self.fun, positions
        )
        owners = {x.owner for x in inputs.arrays if isinstance(x, Tracer)}
        if not owners:
            return self.fun(*args)
        call = _Call(self._name, [args[n] for n in static], inputs)
        primal = FlatFunction(self._name, with_arguments(self.fun, positions, args, {}), inputs)
        trace = state.trace
        while isinstance(trace, Tape | DualTrace) and trace not in owners:
            trace = trace.parent
        if isinstance(trace, Tape | DualTrace) and not trace.stages and not state.trace.stages:
            results = self._bind_directly(trace, call, primal)
        else:
            results = self._bind_staged(call, primal)
        assert call.result is not None
        return call.result.rebuild(results)

    def _bind_directly(self, trace: Tape | DualTrace, call: _Call, primal: FlatFunction) -> Any:
        rule = CustomRule(self._name, call, partial(self._run_rule, call), self.linear)
        top = state.trace
        try:
            params = {"program": primal, "rule": rule, "closed": (0, 0)}
            return trace.process(self._primitive, primal.args.arrays, params)
        except LeakedTracerError as leak:
            leak.add_note(f"  {self._name} cannot be differentiated through {CLOSURE_HINT}")
            raise
        finally:
            state.trace = top

    def _bind_staged(self, call: _Call, primal: FlatFunction) -> list[Array]:
        args = primal.args.arrays
        program, own = Closure.of(primal, [x.type for x in args], self._primitive.name)
        call.returned(primal.result)
        rule, closed_over = self._rule(call, own)
        unused = (Var(x.type) for x in closed_over[len(own) :])
        inputs = *program.inputs[: len(own)], *unused, *program.inputs[len(own) :]
        return self._primitive.bind_all(
            *closed_over,
            *args,
            program=interned(Program(inputs, program.equations, program.outputs)),
            rule=rule,
            closed=(len(own), len(closed_over)),
        )

    def _rule(self, call: _Call, own: list[Array]) -> tuple[CustomRule, list[Array]]:
        """The rule, and all that it and the function close over."""

        def staged(closed_over: Sequence[Array]) -> _StagedRule:
            with _staging_rule(closed_over):
                return self._stage_rule(call)

        # A rule may call its own function, so one that is met inside another waits until it is
        # used. So does one that fails: nothing is wrong unless a derivative is asked for.
        if _staging.closed_over is None:
            with suppress(Exception):
                rule = staged(own)
                closed_over = _joined(own, rule.closure.captured)
                if any(isinstance(x, Tracer) for x in closed_over[len(own) :]):
                    rule = staged(closed_over)  # so that the calls inside it are handed these too
                    closed_over = _joined(closed_over, rule.closure.captured)
                where = _positions(closed_over)
                key: Hashable = rule.key, *(where[id(x)] for x in rule.closure.captured)
                function = _on_operands(rule, closed_over)
                return CustomRule(self._name, key, function, self.linear), closed_over
        closed_over = _joined(own, _staging.closed_over or [])
        later = cache(lambda: _on_operands(staged(closed_over), closed_over))
        tracers = (id(x) for x in closed_over if isinstance(x, Tracer))
        key = self, call.inputs.structure, call.inputs.weak, *map(_identity, call.static), *tracers
        return CustomRule(self._name, key, lambda *args: later()(*args), self.linear), closed_over


def _expect_dense_zeros(op: str, symbolic_zeros: bool) -> None:
    if symbolic_zeros:
        raise error(NotImplementedError, op, "a rule that takes zeros as arrays", "symbolic_zeros")


class custom_jvp(_Custom):
    """A function whose derivatives, in both modes, come from the rule given to `defjvp`.

    The arguments `nondiff_argnums` may be anything; the rule gets them first.
    """

    _primitive = custom_jvp_p
    jvp: Callable[..., Any] | None = None

    def defjvp(self, jvp: Callable[..., Any], symbolic_zeros: bool = False) -> Callable[..., Any]:
        """Set `jvp(primals, tangents) -> (result, its tangent)`, linear in the tangents."""
        _expect_dense_zeros("defjvp", symbolic_zeros)
        self.jvp = jvp
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Set one `(tangent, result, *primals) -> tangent` for each argument, or None for zero."""
        if self.nondiff_argnums:
            raise error(TypeError, "defjvps", "a function without nondiff_argnums", self._name)

        def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            if len(jvps) != len(primals):
                raise error(TypeError, self._name, f"{len(primals)} rules in defjvps", len(jvps))
            result = self(*primals)
            flat = take_apart(self._name, result, "result")
            parts = [rule(t, result, *primals) for rule, t in zip(jvps, tangents) if rule]
            terms = [directions(self._name, "tangent", part, flat) for part in parts]
            totals: list[Cotangent] = [
                reduce(accumulate, [term for t in terms if (term := t[n]) is not None], None)
                for n in range(len(flat.arrays))
            ]
            return result, flat.rebuild(dense(t, y.type) for t, y in zip(totals, flat.arrays))

        self.jvp = jvp

    def _run_rule(self, call: _Call, args: Sequence[Array], *tangents: Any) -> list[Array]:
        if self.jvp is None:
            raise error(AttributeError, self._name, "a rule from defjvp", "none")
        both = self.jvp(*call.static, call.arguments(args), call.arguments(*tangents))
        result, tangent = call.pair("the JVP rule", "a (result, tangent) pair", both)
        results = call.results(result)
        assert call.result is not None
        pushed = directions(self._name, "tangent", tangent, call.result)
        return results + [dense(t, y.type) for t, y in zip(pushed, results)]

    def _stage_rule(self, call: _Call) -> _StagedRule:
        types = [x.type for x in call.inputs.arrays]
        closure = Closure.of(
            lambda *xs: self._run_rule(call, xs[: len(types)], xs[len(types) :]),
            types * 2,
            "custom_jvp",
        )
        return _StagedRule(closure, structure_key(closure.program), list)


class custom_vjp(_Custom):
    """A function whose gradients come from the rules given to `defvjp`.

    Forward mode works too, if the backward rule is linear. The arguments `nondiff_argnums` may be
    anything; `fwd` gets them in their places and `bwd` gets them first.
    """

    _primitive = custom_vjp_p
    fwd: Callable[..., Any] | None = None
    bwd: Callable[..., Any] | None = None

    def defvjp(
        self, fwd: Callable[..., Any], bwd: Callable[..., Any], symbolic_zeros: bool = False
    ) -> None:
        """Set `fwd(*args) -> (result, residuals)` and `bwd(residuals, cotangent) -> cotangents`.

        `bwd` gives a tuple with one entry for each argument; None stands for zeros.
        """
        _expect_dense_zeros("defvjp", symbolic_zeros)
        self.fwd, self.bwd = fwd, bwd

    def _run_rule(self, call: _Call, args: Sequence[Array], *_: Any) -> Any:
        if self.fwd is None:
            raise error(AttributeError, self._name, "rules from defvjp", "none")
        given, static = iter(call.arguments(args)), iter(call.static)
        positions = call.inputs.positions or ()
        count = len(positions) + len(call.static)
        both = self.fwd(*(next(given if n in positions else static) for n in range(count)))
        result, residuals = call.pair("fwd", "a (result, residuals) pair", both)
        return call.results(result), residuals, partial(self._backward, call)

    def _backward(self, call: _Call, residuals: Any, gs: Sequence[Array]) -> list[Tangent]:
        assert self.bwd is not None and call.result is not None
        pulled = self.bwd(*call.static, residuals, call.result.rebuild(gs))
        like: Any = call.arguments(call.inputs.arrays)
        if not isinstance(pulled, tuple | list) or len(pulled) != len(like):
            expected = f"bwd to return a tuple of {len(like)} cotangents, one for each argument"
            raise error(TypeError, self._name, expected, repr(pulled))
        entries, outer = flatten(tuple(pulled), is_leaf=lambda node: node is None)
        with suppress(ValueError):  # a wrong structure, which `directions` explains
            subtrees: list[Any] = outer.flatten_up_to(like)
            entries = [tree if g is None else g for g, tree in zip(entries, subtrees)]
        checked = directions(self._name, "cotangent", (outer.unflatten(entries), {}), call.inputs)
        given = spread_prefix(self._name, "cotangents", (tuple(pulled), {}), call.inputs.structure)
        return [None if entry is None else g for entry, g in zip(given, checked)]

    def _stage_rule(self, call: _Call) -> _StagedRule:
        pulled: list[Tangent] = []
        programs = []

        # The residuals are whatever the backward rule captures, so they may be of any kind.
        def forward(*args: Array) -> list[Array]:
            results, residuals, backward = self._run_rule(call, args)

            def flat_backward(*gs: Array) -> list[Array]:
                pulled.extend(backward(residuals, gs))
                return [g for g in pulled if g is not None]

            program, captured = Closure.of(flat_backward, [y.type for y in results], "custom_vjp")
            programs.append((program, len(results)))
            return [*results, *captured]

        closure = Closure.of(forward, [x.type for x in call.inputs.arrays], "custom_vjp")
        (program, count), given = programs[0], tuple(g is not None for g in pulled)
        key = structure_key(closure.program), structure_key(program), given
        backward = partial(_run_backward, program, given)
        return _StagedRule(closure, key, partial(_with_backward, count, backward))


def custom_gradient(fun: Callable[..., Any]) -> custom_vjp:
    """A `custom_vjp` from one function that returns `(result, backward)`.

    `backward(cotangent)` gives a tuple of the arguments' cotangents, or just the one.
    """

    def forward(*args: Any) -> tuple[Any, Any]:
        result, backward = fun(*args)
        return result, (backward, len(args))

    def pull(saved: Any, cotangent: Any) -> Any:
        pulled = saved[0](cotangent)
        wrapped = isinstance(pulled, tuple) and len(pulled) == 1
        return pulled if saved[1] > 1 or wrapped else (pulled,)

    function = custom_vjp(wraps(fun, updated=())(lambda *args: fun(*args)[0]))
    function.defvjp(forward, pull)
    return function


def _run_backward(
    program: Program, given: Sequence[bool], residuals: Sequence[Array], gs: Sequence[Array]
) -> list[Tangent]:
    pulled = iter(program(*residuals, *gs))
    return [next(pulled) if on else None for on in given]


def _with_backward(count: int, backward: Callable[..., Any], outputs: list[Array]) -> Any:
    return outputs[:count], outputs[count:], backward
