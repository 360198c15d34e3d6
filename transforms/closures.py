"""Staging the functions that loops, branches and rules hold, with the values they close over."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from genesis_fn.primitives.core import Array, ArrayType, Atom, HostArray, Program, Var, state
from genesis_fn.primitives.core.staging import StagedTracer, StagingTrace

from .jit import static_key

MOST_PROGRAMS = 512  # interned at one time; the least recently used go first


class _Variable(HostArray):
    """A scalar that is a constant now, but may well differ on the next call."""

    __slots__ = ()


def as_variables(values: Sequence[Any]) -> list[Any]:
    """An eager rule's operands, marked so that the closures over them do not compile them in."""

    def marked(x: Any) -> Any:
        constant = type(x) is HostArray and x.home is None and not x.shape
        return _Variable(x.data, x.type, None) if constant else x

    return list(values if state.trace.stages else map(marked, values))


class _Capturing(StagingTrace):
    """Makes operands of computed scalars. As literals, each new value would be compiled anew."""

    def atom(self, value: Array) -> Atom:
        if isinstance(value, HostArray) and (value.home or type(value) is _Variable):
            return self.captured.setdefault(id(value), (Var(value.type), value))[0]
        return super().atom(value)


class Closure(NamedTuple):
    """A staged function. The values that it captured are its program's first inputs."""

    program: Program
    captured: list[Array]

    @staticmethod
    def of(fun: Callable[..., Sequence[Array]], types: Sequence[ArrayType], name: str) -> "Closure":
        with _Capturing(name) as trace:
            args = [StagedTracer(trace, Var(type)) for type in types]
            return Closure(*trace.program(args, fun(*args)))

    def __call__(self, *args: Array) -> list[Array]:
        return self.program(*self.captured, *args)


def _param_key(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_param_key, value))
    return value if isinstance(value, Program) else static_key(value)


def structure_key(program: Program) -> Hashable:
    """Equal for two programs that do the same ops, from the same lines, on the same types."""
    numbers: dict[Atom, int] = {var: n for n, var in enumerate(program.inputs)}
    parts: list[Any] = [tuple(program.input_types)]
    for eq in program.equations:
        operands = tuple([numbers.get(atom, atom) for atom in eq.inputs])
        parts.append((eq.primitive, operands, _param_key(tuple(eq.params.items())), eq.source))
        for var in eq.outputs:
            numbers[var] = len(numbers)
    return *parts, tuple([numbers.get(atom, atom) for atom in program.outputs])


@lru_cache(maxsize=MOST_PROGRAMS)
def _programs_like(key: Hashable) -> list[Program]:
    return []


def interned(program: Program) -> Program:
    """The first program seen with this structure, which has kept what was compiled from it.

    Functions are traced on every call and compared afterwards, because a function that looks the
    same as before may close over something that has changed.
    """
    known = _programs_like(structure_key(program))
    if not known:
        known.append(program)
    return known[0]


def forget_programs() -> None:
    _programs_like.cache_clear()


def with_same_captured(closures: Sequence[Closure]) -> tuple[list[Program], list[Array]]:
    """Programs that all begin with the same captured values, and those values."""
    shared = {id(value): value for closure in closures for value in closure.captured}
    programs = []
    for program, captured in closures:
        own = dict(zip(map(id, captured), program.inputs))
        first = (own.get(key) or Var(value.type) for key, value in shared.items())
        inputs = (*first, *program.inputs[len(captured) :])
        programs.append(interned(Program(inputs, program.equations, program.outputs)))
    return programs, list(shared.values())
