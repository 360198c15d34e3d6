"""The trace that writes ops down as a `Program`."""

from collections.abc import Callable, Sequence
from typing import Any

from .array import Array
from .concrete import HostArray
from .errors import error, user_source
from .primitive import Params, Primitive
from .program import Atom, Equation, Literal, Program, Var
from .state import state
from .trace import Trace, Tracer
from .types import ArrayType
from .values import Weak


class StagedTracer(Tracer):
    __slots__ = ("variable",)

    def __init__(self, trace: Trace, var: Var, origin: object = None) -> None:
        self.owner, self.variable, self.type, self.origin = trace, var, var.type, origin


class StagingTrace(Trace):
    stages = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.equations: list[Equation] = []
        self.captured: dict[int, tuple[Var, Array]] = {}

    def atom(self, value: Array) -> Atom:
        if isinstance(value, Tracer):
            if isinstance(value, StagedTracer) and value.owner is self:
                return value.variable
            if value.owner.finished:
                raise value.leak(self.name)
        elif isinstance(value, HostArray) and not value.type.shape:
            return Literal(HostArray(value.data, value.type, None) if value.home else value)
        elif not isinstance(value, Array) or isinstance(value, Weak):
            raise error(TypeError, self.name, "an array from `operand`", type(value).__name__)
        if id(value) not in self.captured:
            self.captured[id(value)] = Var(value.type), value
        return self.captured[id(value)][0]

    def apply(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        inputs = tuple(map(self.atom, args))
        outputs = tuple(map(Var, primitive.result_types(args, params)))
        source = state.source or user_source()
        self.equations.append(Equation(primitive, inputs, outputs, params, source))
        results = [StagedTracer(self, var) for var in outputs]
        return results if primitive.multiple else results[0]

    def program(
        self, args: Sequence[StagedTracer], results: Sequence[Array]
    ) -> tuple[Program, list[Array]]:
        outputs = tuple(map(self.atom, results))
        body = Program((), tuple(self.equations), outputs).pruned()
        used = {atom for eq in body.equations for atom in eq.inputs}.union(outputs)
        captured = [pair for pair in self.captured.values() if pair[0] in used]
        inputs = (*(var for var, _ in captured), *(arg.variable for arg in args))
        return Program(inputs, body.equations, outputs), [value for _, value in captured]


def stage(
    fun: Callable[..., Sequence[Array]], types: Sequence[ArrayType], name: str = "jit"
) -> tuple[Program, list[Array]]:
    """Trace a flat function. The values that it captured are the program's first inputs."""
    with StagingTrace(name) as trace:
        args = [StagedTracer(trace, Var(type)) for type in types]
        return trace.program(args, fun(*args))


def stage_closed(fun: Callable[..., Sequence[Array]], types: Sequence[ArrayType]) -> Program:
    """Trace a flat function that captures nothing but scalar constants."""
    program, captured = stage(fun, types)
    assert not captured, f"{fun} captured {captured}"
    return program
