"""The ops behind `custom_jvp` and `custom_vjp`: a program, with a rule that differentiates it.

Their operands are `closed[0]` values that the program closed over, more up to `closed[1]` that only
the rule did, then the function's arguments. A rule works on flat lists:

    JVP   `(operands, tangents of the arguments) -> results + their tangents`
    VJP   `(operands) -> (results, residuals, backward)`, with
          `backward(residuals, cotangents) -> cotangents of the arguments`
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from genesis_fn.primitives.core import Array, Primitive, Program, error
from genesis_fn.primitives.reduce import reduce_sum

from .batching import flat_vmap
from .closures import Closure, with_same_captured
from .control.dataflow import Flags, present, split, spread
from .control.lanes import all_batched
from .forward import Tangent, flat_jvp
from .linearity import LinearTape
from .reverse import Cotangent, dense, flat_vjp, unmasked

CLOSURE_HINT = "a value that the function closes over; pass it as an argument"


class CustomRule:
    """A rule as an op's param. Rules with equal keys compute the same.

    The op is promised to be linear in its last `linear` operands together, whatever its program is.
    """

    __slots__ = ("_hash", "function", "key", "linear", "name")

    def __init__(
        self, name: str, key: Hashable, function: Callable[..., Any], linear: int = 0
    ) -> None:
        self.name, self.key, self.function, self._hash = name, key, function, hash(key)
        self.linear = linear

    def changed(self, how: Hashable, function: Callable[..., Any]) -> "CustomRule":
        return CustomRule(self.name, (how, self), function, self.linear)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomRule) and self.key == other.key

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self.name


def _uses_rule(active: Sequence[bool], rule: CustomRule, closed: tuple[int, int]) -> bool:
    """The rule speaks for the arguments. With none of them active, the program is used."""
    if not any(active[closed[1] :]):
        return False
    if any(active[: closed[0]]):
        raise error(TypeError, rule.name, "a derivative with respect to arguments", CLOSURE_HINT)
    return True


def _declare(
    name: str, jvp: Callable[..., Any], reverse: Callable[..., Any], batch: Callable[..., Any]
) -> Primitive:
    def jvp_rule(
        args: list[Array], tangents: list[Tangent], program: Program, **custom: Any
    ) -> Any:
        if not _uses_rule(present(tangents), **custom):
            return flat_jvp(program, args, tangents)
        return jvp(custom["rule"], args, tangents[custom["closed"][1] :])

    def reverse_rule(args: list[Array], active: Flags, program: Program, **custom: Any) -> Any:
        if not _uses_rule(active, **custom):
            return flat_vjp(program, args, active)
        count = custom["closed"][1]
        results, pullback = reverse(custom["rule"], args, active[count:])
        return results, lambda gs: [None] * count + pullback(gs)

    def batch_rule(
        args: list[Array], batched: Flags, program: Program, rule: CustomRule, closed: Any
    ) -> Any:
        size = args[batched.index(True)].shape[0]
        whole = Closure.of(
            lambda *xs: all_batched(program, xs, batched, size), [x.type for x in args], "vmap"
        )
        (staged,), added = with_same_captured([whole])
        function = batch(rule.function, batched, batched[closed[1] :], size)
        count = len(added)  # constants that batching rules brought in
        rule = rule.changed((size, count, *batched), lambda xs, *ts: function(xs[count:], *ts))
        closed = closed[0] + count, closed[1] + count
        results = primitive.bind_all(*added, *args, program=staged, rule=rule, closed=closed)
        return results, [True] * len(results)

    primitive: Primitive = Primitive(
        name,
        multiple=True,
        infer=lambda *types, program, **_: program.output_types,
        expand=lambda *args, program, **_: program(*args),
        jvp=jvp_rule,
        reverse=reverse_rule,
        batch=batch_rule,
        takes_masks=True,
    )
    return primitive


def _jvp_forward(rule: CustomRule, args: list[Array], tangents: list[Tangent]) -> Any:
    own = args[len(args) - len(tangents) :]
    both = rule.function(args, [dense(t, x.type) for t, x in zip(tangents, own)])
    return split(both, len(both) // 2)


def _jvp_reverse(rule: CustomRule, args: list[Array], active: Flags) -> Any:
    own = args[len(args) - len(active) :]
    results: list[Array] = []

    def push(*given: Array) -> list[Array]:
        rest = iter(given)
        results[:], pushed = _jvp_forward(rule, args, [next(rest) if on else None for on in active])
        return pushed  # type: ignore[no-any-return]

    types = [x.type for x, on in zip(own, active) if on]
    tape = LinearTape(rule.name, strict=False)
    transpose = tape.transpose("the JVP rule", push, types)

    def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
        pulled = iter(transpose(gs))
        return [next(pulled) if on else None for on in active]

    return [tape.primal(y) for y in results], pullback


def _jvp_batch(function: Callable[..., Any], batched: Flags, own: Flags, size: int) -> Any:
    def push(args: list[Array], tangents: list[Array]) -> list[Array]:
        both, has = flat_vmap(
            lambda *xs: function(*split(xs, len(args))), [*args, *tangents], batched + own, size
        )
        return spread(both, has, [True] * len(has), size)

    return push


def _vjp_reverse(rule: CustomRule, args: list[Array], active: Flags) -> Any:
    results, residuals, backward = rule.function(args)
    types = [y.type for y in results]
    return results, lambda gs: backward(residuals, list(map(dense, gs, types)))


def _vjp_forward(rule: CustomRule, args: list[Array], tangents: list[Tangent]) -> Any:
    results, residuals, backward = rule.function(args)
    reached: list[Tangent] = []

    def pull(*gs: Array) -> list[Array]:
        pairs = [(g, t) for g, t in zip(backward(residuals, gs), tangents) if t is not None]
        reached.extend(t for g, t in pairs if g is not None)
        return [g for g, _ in pairs if g is not None]

    what = "the backward rule, for forward mode,"
    push = LinearTape(rule.name).transpose(what, pull, [y.type for y in results])
    return results, [None if t is None else unmasked(t) for t in push(reached)]


def _vjp_batch(function: Callable[..., Any], batched: Flags, own: Flags, size: int) -> Any:
    def forward(args: list[Array]) -> Any:
        found: list[Any] = []

        def flat(*xs: Array) -> list[Array]:
            results, residuals, backward = function(xs)
            found.extend([len(results), backward])
            return [*results, *residuals]

        both, has = flat_vmap(flat, args, batched, size)
        count, backward = found

        def batched_backward(residuals: list[Array], gs: Sequence[Array]) -> list[Cotangent]:
            pulled: list[Tangent] = []

            def pull(*xs: Array) -> list[Array]:
                pulled.extend(backward(*split(xs, len(residuals))))
                return [g for g in pulled if g is not None]

            each, varies = flat_vmap(pull, [*residuals, *gs], has[count:] + [True] * count, size)
            rest = iter(spread(each, varies, [True] * len(each), size))
            # An argument that the lanes share gets the sum of their cotangents.
            return [
                None if g is None else reduce_sum(next(rest), () if on else (0,))
                for g, on in zip(pulled, own)
            ]

        return spread(both, has, [True] * count, size), both[count:], batched_backward

    return forward


custom_jvp_p = _declare("custom_jvp", _jvp_forward, _jvp_reverse, _jvp_batch)
custom_vjp_p = _declare("custom_vjp", _vjp_forward, _vjp_reverse, _vjp_batch)
