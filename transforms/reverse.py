"""Reverse-mode differentiation of flat functions: record a tape, then walk it backwards."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Masked,
    Params,
    Primitive,
    Source,
    Trace,
    Tracer,
    error,
    state,
    user_source,
)
from genesis_fn.primitives.core.dtypes import INEXACT
from genesis_fn.primitives.core.errors import Backward
from genesis_fn.primitives.shape import broadcast, broadcast_p, zeros

Cotangent: TypeAlias = Array | Masked | None  # None is zero
Pullback: TypeAlias = Callable[[Sequence[Cotangent]], list[Cotangent]]


def unmasked(cotangent: Array | Masked) -> Array:
    if not isinstance(cotangent, Masked):
        return cotangent
    return cotangent.value if cotangent.zeroed else ew.keep(cotangent.mask, cotangent.value)


def dense(cotangent: Cotangent, type: ArrayType) -> Array:
    """A cotangent or a tangent as an ordinary array."""
    return zeros(type) if cotangent is None else unmasked(cotangent)


def accumulate(total: Cotangent, more: Array | Masked) -> Array | Masked:
    if total is None:
        return more
    if isinstance(total, Masked) and isinstance(more, Masked):
        if total.mask is more.mask:
            return Masked(ew.add(total.value, more.value), total.mask, total.zeroed and more.zeroed)
        value = ew.add(unmasked(total), unmasked(more))
        return Masked(value, ew.or_p.bind(total.mask, more.mask), zeroed=True)
    return ew.add(unmasked(total), unmasked(more))


def _pull_masked(
    primitive: Primitive, position: int, g: Masked, values: Sequence[Array], params: Params
) -> Any:
    """One VJP rule applied to a masked cotangent, with the mask carried as far as it can go."""
    if primitive.pointwise:
        pulled = primitive.pull(position, g.value, *values, **params)
        if isinstance(pulled, Masked):
            return Masked(pulled.value, ew.and_p.bind(pulled.mask, g.mask))
        return (
            None
            if pulled is None
            else Masked(pulled, g.mask, g.zeroed and primitive.linear is True)
        )
    value = unmasked(g)
    pulled = primitive.pull(position, value, *values, **params)
    if pulled is None or primitive.pull_mask is None:
        return pulled
    mask = primitive.pull_mask(position, broadcast(g.mask, value.shape), *values, **params)
    return Masked(pulled, mask, zeroed=primitive.linear is True)


class TapeTracer(Tracer):
    __slots__ = ("primal", "slot")

    def __init__(self, trace: Trace, primal: Array, slot: int) -> None:
        self.owner, self.primal, self.slot = trace, primal, slot
        self.type, self.origin = primal.type, None

    def known_value(self) -> Array:
        return self.primal


# The op, its params, its line, its operands' slots, and either its results' slots and a pullback,
# or its result's slot and the result and operands that its VJP rules take.
_Entry: TypeAlias = tuple[Primitive, Params, Source | None, list[int | None], Any, Any]


class Tape(Trace):
    """Values that depend on the inputs each get a slot, in which their cotangent gathers."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.entries: list[_Entry] = []
        self.slots = 0

    def follow(self, primal: Array) -> Array:
        if primal.type.dtype not in INEXACT:
            return primal
        self.slots += 1
        return TapeTracer(self, primal, self.slots - 1)

    def slot(self, value: Array) -> int | None:
        return value.slot if type(value) is TapeTracer and value.owner is self else None

    def primal(self, value: Any) -> Any:
        return value.primal if type(value) is TapeTracer and value.owner is self else value

    def apply(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        slots: list[int | None] = []
        primals = []
        for x in args:
            followed = type(x) is TapeTracer and x.owner is self
            slots.append(x.slot if followed else None)  # type: ignore[attr-defined]
            primals.append(x.primal if followed else x)  # type: ignore[attr-defined]
        if slots.count(None) == len(slots) or primitive is ew.stop_gradient_p:
            return state.trace.process(primitive, primals, params)
        wanted = self.stages or state.settings.debug_nans
        source = Backward(*(state.source or user_source())) if wanted else None
        if primitive.multiple:
            if primitive.reverse is None:
                raise error(NotImplementedError, primitive.name, "a rule for " + self.name, "none")
            active = [slot is not None for slot in slots]
            results, pullback, *known = primitive.reverse(primals, active, **params)
            varies = known[0] if known else [True] * len(results)  # a rule may say which results do
            results = [self.follow(y) if on else y for y, on in zip(results, varies, strict=True)]
            outputs = [self.slot(result) for result in results]
            self.entries.append((primitive, params, source, slots, outputs, pullback))
            return results
        primal = state.trace.process(primitive, primals, params)
        if primal.type.dtype not in INEXACT:
            return primal
        if primitive.pointwise and (shape := primal.type.shape):
            for position, x in enumerate(primals):
                if slots[position] is not None and not x.type.shape:
                    # Recorded as a broadcast, whose VJP does the sum that a scalar needs.
                    spread = self.apply(broadcast_p, [args[position]], {"shape": shape, "axes": ()})
                    slots[position] = spread.slot
        slot, self.slots = self.slots, self.slots + 1
        self.entries.append((primitive, params, source, slots, slot, (primal, *primals)))
        return TapeTracer(self, primal, slot)

    def backward(self, seeds: Sequence[tuple[int | None, Cotangent]]) -> list[Cotangent]:
        totals: list[Cotangent] = [None] * self.slots

        def give(slot: int | None, cotangent: Cotangent) -> None:
            if slot is not None and cotangent is not None:
                totals[slot] = accumulate(totals[slot], cotangent)

        def take(slot: int | None) -> Cotangent:
            if slot is None:
                return None
            cotangent, totals[slot] = totals[slot], None
            return cotangent

        for seed in seeds:
            give(*seed)
        before = state.source
        try:
            for primitive, params, source, slots, outputs, saved in reversed(self.entries):
                if source is not None:
                    state.source = source
                if primitive.multiple:
                    gs = [take(slot) for slot in outputs]
                    if not primitive.takes_masks:
                        gs = [None if g is None else unmasked(g) for g in gs]
                    if any(g is not None for g in gs):
                        for slot, pulled in zip(slots, saved(gs), strict=True):
                            give(slot, pulled)
                elif (g := totals[outputs]) is not None:
                    totals[outputs] = None
                    for position, slot in enumerate(slots):
                        if slot is None:
                            continue
                        if type(g) is Masked:
                            more = _pull_masked(primitive, position, g, saved, params)
                        else:
                            more = primitive.pull(position, g, *saved, **params)
                        if more is not None:
                            total = totals[slot]
                            totals[slot] = more if total is None else accumulate(total, more)
        finally:
            state.source = before
        return totals


def flat_vjp(
    fun: Callable[..., Sequence[Array]],
    args: Sequence[Array],
    active: Sequence[bool] | None = None,
    tape: Tape | None = None,
) -> tuple[list[Array], Pullback]:
    """`fun(*args)`, and the map from its results' cotangents to those of the `active` arguments."""
    with tape or Tape("vjp") as tape:
        active = [True] * len(args) if active is None else active
        followed = [tape.follow(x) if on else x for x, on in zip(args, active, strict=True)]
        results = fun(*followed)
    inputs, outputs = [tape.slot(x) for x in followed], [tape.slot(y) for y in results]

    def pullback(cotangents: Sequence[Cotangent]) -> list[Cotangent]:
        totals = tape.backward(list(zip(outputs, cotangents, strict=True)))
        return [None if slot is None else totals[slot] for slot in inputs]

    return [tape.primal(y) for y in results], pullback
