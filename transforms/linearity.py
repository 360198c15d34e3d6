"""Telling whether a function is linear, which it must be for its VJP to be its transpose."""

from collections.abc import Callable, Iterable, Sequence
from enum import Flag
from functools import partial, reduce
from itertools import repeat
from operator import or_
from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.control import barrier_p, scan_p, switch_p, while_p
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Concrete,
    Literal,
    Params,
    Primitive,
    Program,
    error,
    stage,
)
from genesis_fn.primitives.core.dtypes import INEXACT
from genesis_fn.primitives.indexing import scatter_p
from genesis_fn.primitives.lanes import borrow_p
from genesis_fn.primitives.shape import zeros

from .reverse import Pullback, Tape, flat_vjp


class Terms(Flag):
    """What a value may be a sum of, as a function of the inputs."""

    ZERO = 0
    CONSTANT = 1
    LINEAR = 2
    NONLINEAR = 4
    UNKNOWN = 8  # from an op that does not say whether it is linear


def _varies(terms: Terms) -> bool:
    return bool(terms & ~Terms.CONSTANT)


def _sum(terms: Sequence[Terms]) -> Terms:
    return reduce(or_, terms, Terms.ZERO)


def _of_constant(value: Array) -> Terms:
    is_zero = isinstance(value, Concrete) and not value.read().any()
    return Terms.ZERO if is_zero else Terms.CONSTANT


def _of_program(program: Program, inputs: Sequence[Terms]) -> list[Terms]:
    known: dict[Any, Terms] = dict(zip(program.inputs, inputs))

    def read(atoms: Sequence[Any]) -> list[Terms]:
        return [_of_constant(a.array) if isinstance(a, Literal) else known[a] for a in atoms]

    for eq in program.equations:
        known.update(zip(eq.outputs, _of_op(eq.primitive, eq.inputs, read(eq.inputs), eq.params)))
    return read(program.outputs)


def _of_loop(terms: list[Terms], body: Program, consts: int, **params: Any) -> list[Terms]:
    carries = params.get("carries", len(body.outputs))
    while True:
        results, carry = _of_program(body, terms), terms[consts : consts + carries]
        grown = list(map(or_, carry, results))
        if grown == carry:
            break
        terms = terms[:consts] + grown + terms[consts + carries :]
    if "test" in params and _varies(_of_program(params["test"], terms)[0]):
        return [Terms.NONLINEAR] * carries
    return carry + results[carries:]


def _of_op(
    primitive: Primitive, args: Sequence[Any], terms: list[Terms], params: Params
) -> Iterable[Terms]:
    if primitive in (scan_p, while_p):
        return _of_loop(terms, **params)
    if primitive is barrier_p:
        return terms
    if primitive is switch_p and not _varies(terms[0]):
        each = (_of_program(branch, terms[1:]) for branch in params["branches"])
        return list(map(_sum, zip(*each)))
    varying = [t for t in terms if _varies(t)]
    inexact = [t for t, x in zip(terms, args) if x.type.dtype in INEXACT]
    steered = len(varying) > sum(map(_varies, inexact))  # by an index or a condition
    adds = primitive is scatter_p and params["combine"] in ("add", "set")
    if promised := getattr(params.get("rule"), "linear", 0):
        result = (
            Terms.NONLINEAR if any(map(_varies, terms[:-promised])) else _sum(terms[-promised:])
        )
    elif steered:
        result = Terms.NONLINEAR
    elif primitive.linear is True or adds or primitive is borrow_p:
        result = _sum(inexact or terms)
    elif primitive.linear or primitive is ew.mul_p:
        factor = _sum(varying) or Terms.CONSTANT
        result = Terms.ZERO if not all(terms) else Terms.NONLINEAR if varying[1:] else factor
    elif primitive is ew.div_p:
        result = Terms.NONLINEAR if _varies(terms[1]) else terms[0]
    elif primitive.expand is not None and (varying or primitive.multiple):
        expand = partial(primitive.expand, **params)
        program, captured = stage(
            expand if primitive.multiple else lambda *xs: [expand(*xs)], [x.type for x in args]
        )
        return _of_program(program, [*map(_of_constant, captured), *terms])
    elif varying:
        result = Terms.NONLINEAR if primitive.pointwise else _sum(varying) | Terms.UNKNOWN
    else:
        result = Terms.CONSTANT
    return repeat(result)


class LinearTape(Tape):
    """A tape that works out each value's terms. Unless `strict`, it allows what may be linear."""

    def __init__(self, name: str, strict: bool = True) -> None:
        super().__init__(name)
        self.strict = strict
        self.known: dict[int, tuple[Terms, Array]] = {}  # holding a value keeps its id unique

    def terms(self, value: Array) -> Terms:
        if id(value) in self.known:
            return self.known[id(value)][0]
        if self.slot(value) is not None:
            return Terms.LINEAR
        return _of_constant(value) if self.strict else Terms.CONSTANT  # reading waits for a GPU

    def apply(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        result = super().apply(primitive, args, params)
        terms = _of_op(primitive, args, [self.terms(x) for x in args], params)
        for value, its in zip(result if primitive.multiple else [result], terms):
            self.known[id(value)] = its, value
        return result

    def transpose(
        self, what: str, fun: Callable[..., Sequence[Array]], types: Sequence[ArrayType]
    ) -> Pullback:
        """The transpose of `fun`, which `what` names if it turns out not to be linear."""
        faults = ~Terms.LINEAR if self.strict else Terms.NONLINEAR

        def checked(*args: Array) -> Sequence[Array]:
            results = fun(*args)
            found = _sum([self.terms(y) for y in results if y.dtype in INEXACT]) & faults
            if found:
                unsure = found == Terms.UNKNOWN
                got = "one with an op not declared linear" if unsure else "one that is not"
                raise error(TypeError, self.name, f"{what} to be linear", got)
            self.known.clear()
            return results

        return flat_vjp(checked, [zeros(type) for type in types], tape=self)[1]
