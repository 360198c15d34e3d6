"""Programs: flat, typed lists of equations."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .array import Array
from .concrete import HostArray
from .errors import Source
from .state import state
from .types import ArrayType

if TYPE_CHECKING:
    from .primitive import Params, Primitive


class Var:
    __slots__ = ("type",)

    def __init__(self, type: ArrayType) -> None:
        self.type = type


class Literal:
    """A scalar known at compile time. Literals are equal if their dtypes and bits are."""

    __slots__ = ("_key", "array", "type")

    def __init__(self, array: HostArray) -> None:
        self.array, self.type = array, array.type
        self._key = array.type.dtype, array.data.tobytes()

    @property
    def value(self) -> Any:
        return self.array.data.item()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


Atom: TypeAlias = Var | Literal


class Equation(NamedTuple):
    primitive: Primitive
    inputs: tuple[Atom, ...]
    outputs: tuple[Var, ...]
    params: Params
    source: Source


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A closed function. Programs are compared by identity, so they can be params and keys."""

    inputs: tuple[Var, ...]
    equations: tuple[Equation, ...]
    outputs: tuple[Atom, ...]

    @staticmethod
    def within(params: Params) -> Iterator[Program]:
        """The programs among an equation's params, alone or in a tuple."""
        for value in params.values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, Program):
                    yield item

    @property
    def input_types(self) -> list[ArrayType]:
        return [var.type for var in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        return [atom.type for atom in self.outputs]

    @cached_property
    def has_effects(self) -> bool:
        return any(eq.primitive.has_effects(eq.params) for eq in self.equations)

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """A cache for what is made from this program, freed with it."""
        return {}

    @cached_property
    def last_uses(self) -> list[list[Var]]:
        """For each equation, the variables that nothing after it needs."""
        seen = set(self.outputs)
        dying = []
        for eq in reversed(self.equations):
            atoms = dict.fromkeys((*eq.inputs, *eq.outputs))
            dying.append([a for a in atoms if isinstance(a, Var) and a not in seen])
            seen.update(atoms)
        return dying[::-1]

    def pruned(self, keep_effects: bool = True) -> Program:
        """This program without the equations that no output needs."""
        live = set(self.outputs)
        kept = []
        for eq in reversed(self.equations):
            effect = keep_effects and eq.primitive.has_effects(eq.params)
            if effect or not live.isdisjoint(eq.outputs):
                live.update(eq.inputs)
                kept.append(eq)
        return Program(self.inputs, tuple(reversed(kept)), self.outputs)

    def __call__(
        self, *args: Array, apply: Callable[[Equation, list[Array]], Sequence[Array]] | None = None
    ) -> list[Array]:
        """Bind each equation under the current trace, or hand it to `apply`."""
        values: dict[Var, Array] = dict(zip(self.inputs, args, strict=True))

        def read(atoms: Sequence[Atom]) -> list[Array]:
            return [values[atom] if isinstance(atom, Var) else atom.array for atom in atoms]

        before = state.source
        try:
            for eq, dying in zip(self.equations, self.last_uses):
                state.source = eq.source
                operands = read(eq.inputs)
                results = (
                    apply(eq, operands) if apply else eq.primitive.bind_all(*operands, **eq.params)
                )
                values.update(zip(eq.outputs, results, strict=True))
                for var in dying:
                    del values[var]
        finally:
            state.source = before
        return read(self.outputs)

    def __repr__(self) -> str:
        return "\n".join(self._lines("program", itertools.count()))

    def __rich__(self) -> Any:
        from rich.syntax import Syntax

        return Syntax(repr(self), "python", background_color="default", word_wrap=True)

    def to_dot(self) -> str:
        """The program as a Graphviz graph, with each loop body and branch in a box of its own."""
        from .graphviz import to_dot

        return to_dot(self)

    def _lines(self, title: str, numbers: Iterator[int]) -> Iterator[str]:
        names: dict[Var, str] = {}

        def declare(variables: Sequence[Var]) -> str:
            names.update((var, f"v{next(numbers)}") for var in variables)
            return ", ".join(f"{names[var]}: {var.type}" for var in variables)

        def use(atoms: Sequence[Atom]) -> list[str]:
            return [names[a] if isinstance(a, Var) else str(a.array.data) for a in atoms]

        yield f"{title}({declare(self.inputs)}):"
        for eq in self.equations:
            nested = {k: list(Program.within({k: v})) for k, v in eq.params.items()}
            shown = use(eq.inputs) + plain_params(eq.params)
            yield f"  {declare(eq.outputs) or '_'} = {eq.primitive}({', '.join(shown)})"
            for name, programs in nested.items():
                for program in programs:
                    yield from ("    " + line for line in program._lines(name, numbers))
        yield f"  return {', '.join(use(self.outputs))}"


def plain_params(params: Params) -> list[str]:
    """The params that hold no program, as text."""
    return [f"{k}={v}" for k, v in params.items() if not any(Program.within({k: v}))]
