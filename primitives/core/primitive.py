"""`Primitive`: an op and its rules, declared in one place."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .array import Array
from .errors import ShapeError, error
from .program import Program
from .state import state
from .types import ArrayType
from .values import operand

Params: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Any]

REGISTRY: dict[str, Primitive] = {}


class Masked(NamedTuple):
    """A cotangent that counts as exactly 0 where `mask` is false, whatever `value` holds."""

    value: Array
    mask: Array
    zeroed: bool = False  # `value` is already 0 there


class Mismatch(Exception):
    """Raised by a type rule as `Mismatch(expected)`; the caller adds the op and the operands."""

    def __init__(self, expected: str, kind: type[Exception] = ShapeError) -> None:
        self.expected, self.kind = expected, kind


def expect(condition: object, expected: str, kind: type[Exception] = ShapeError) -> None:
    if not condition:
        raise Mismatch(expected, kind)


def _like_operands(first: ArrayType, *rest: ArrayType, **params: Any) -> ArrayType:
    expect(all(other == first for other in rest), "operands of one shape and dtype")
    return first


class Primitive:
    """An op. Rules get its operands by position and its static, hashable `params` by keyword.

    forward   `(*numpy_arrays) -> numpy array`; it must not write to its operands.
    infer     `(*types) -> ArrayType`. By default the result is like the operands.
    vjp       One `(cotangent, result, *args) -> cotangent` for each operand, None where the
              derivative is zero; or a single rule that takes the operand's position first.
    batch     `(args, batched) -> result`. Batched operands and the result have the batch first.
    triton    An elementwise expression such as `"tl.exp({0})"`, or one for each group of dtype
              kinds: `{"f": ..., "iu": ...}`.
    expand    `(*args) -> result` in other primitives, used where `forward` or `triton` is absent.
    linear    The op is linear in its inexact operands together, or ("each") in each alone.

    An op with `multiple` results returns lists from its rules, `(results, batched)` from `batch`,
    and has these in place of `vjp`; a cotangent or tangent of None is zero:

    reverse   `(args, active) -> (results, pullback)`, with `pullback(cotangents) -> cotangents`.
    jvp       `(args, tangents) -> (results, tangents)`. Derived from the VJP if absent.
    """

    pointwise = False  # each result element depends on the same element of each operand

    def __init__(
        self,
        name: str,
        *,
        forward: Rule | None = None,
        infer: Rule = _like_operands,
        vjp: Sequence[Rule | None] | Rule | None = None,
        batch: Rule | None = None,
        triton: str | Mapping[str, str] | None = None,
        expand: Rule | None = None,
        linear: bool | str = False,
        multiple: bool = False,
        reverse: Rule | None = None,
        jvp: Rule | None = None,
        pull_mask: Rule | None = None,
        takes_masks: bool = False,
        effectful: bool = False,
        mergeable: bool = True,
        registered: bool = True,
    ) -> None:
        if forward is None and expand is None and not multiple:
            raise error(TypeError, f"Primitive({name!r})", "a forward or an expand rule", "neither")
        self.name, self.forward, self.infer, self.vjp, self.batch = name, forward, infer, vjp, batch
        self.triton, self.expand, self.linear = triton, expand, linear
        self.multiple, self.reverse, self.jvp = multiple, reverse, jvp
        # Like a single `vjp` rule, but for the mask of a cotangent. Without it masks end here.
        self.pull_mask = pull_mask
        self.takes_masks = takes_masks  # the pullback of `reverse` accepts `Masked` cotangents
        self.effectful, self.mergeable = effectful, mergeable
        if registered:  # a backend's own ops are not
            REGISTRY[name] = self

    def bind(self, *args: Array, **params: Any) -> Array:
        """Apply the op to arrays under the current trace."""
        return state.trace.process(self, args, params)  # type: ignore[no-any-return]

    def bind_all(self, *args: Array, **params: Any) -> list[Array]:
        """`bind`, with the results as a list however many there are."""
        result = state.trace.process(self, args, params)
        return list(result) if self.multiple else [result]

    def __call__(self, *args: Any, **params: Any) -> Any:
        """`bind` for users' values: NumPy arrays and Python numbers are converted first."""
        return state.trace.process(self, [operand(arg, self.name) for arg in args], params)

    def result_types(self, args: Sequence[Any], params: Params) -> list[ArrayType]:
        """Check `args`, which are anything with a `type`, and give the types of the results."""
        try:
            result = self.infer(*[arg.type for arg in args], **params)
        except Mismatch as mismatch:
            got = ", ".join(str(arg.type) for arg in args)
            got += "".join(f", {k}={v}" for k, v in params.items() if not isinstance(v, Program))
            raise error(mismatch.kind, self.name, mismatch.expected, got, *args) from None
        return list(result) if self.multiple else [result]

    def pull(self, position: int, *args: Any, **params: Any) -> Any:
        """The cotangent of operand `position`, given the cotangent, the result and the operands."""
        if self.vjp is None:
            raise error(NotImplementedError, self.name, "a VJP rule to differentiate it", "none")
        if callable(self.vjp):
            return self.vjp(position, *args, **params)
        rule = self.vjp[position]
        return None if rule is None else rule(*args, **params)

    def has_effects(self, params: Params) -> bool:
        return self.effectful or (
            self.multiple and any(program.has_effects for program in Program.within(params))
        )

    def merges(self, params: Params) -> bool:
        """Whether two applications to the same operands may become one."""
        return self.mergeable and not self.has_effects(params)

    def __repr__(self) -> str:
        return self.name
