"""From a program to JSON and tensors. Names and source lines are left out."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from genesis_fn.primitives.collectives import Collective
from genesis_fn.primitives.control import callback_p, effect_p
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Atom,
    Equation,
    Literal,
    NumpyArray,
    Program,
    Source,
    dtypes,
    error,
)
from genesis_fn.transforms.closures import Closure
from genesis_fn.transforms.control.lanes import twin_p
from genesis_fn.transforms.custom_rules import CustomRule, custom_jvp_p, custom_vjp_p
from genesis_fn.transforms.reverse import dense, flat_vjp

from ._format import DERIVATIVE_ORDERS, PARAMS, builtins
from ._sizes import Size, size_p, to_json

# How far results may differ between devices, as a share of the largest, for each kind of number.
_TOLERANCES = {"float16": 3e-2, "bfloat16": 5e-2, "tensorfloat32": 2e-2, "float32": 1e-3}
_FINEST_TOLERANCE = 1e-8


def _staged(fun: Any, types: Sequence[ArrayType]) -> Closure:
    return Closure.of(fun, types, "export")


def _as_custom_vjp(eq: Equation, expansion: Program) -> Equation:
    """A user's op as its expansion, with its own derivative."""
    apply = partial(eq.primitive.bind_all, **eq.params)

    def backward(args: Sequence[Array], gs: Sequence[Array]) -> list[Array]:
        pulled = flat_vjp(apply, args)[1]([g if g.dtype in dtypes.INEXACT else None for g in gs])
        return [dense(g, x.type) for g, x in zip(pulled, args)]

    rule = CustomRule(eq.primitive.name, apply, lambda xs: (apply(*xs), xs, backward))
    params = {"program": expansion, "rule": rule, "closed": (0, 0)}
    return eq._replace(primitive=custom_vjp_p, params=params)


class Writer:
    """A table of programs, in which each refers only to earlier ones."""

    def __init__(self) -> None:
        self.programs: list[dict[str, Any]] = []
        self.tensors: dict[str, NumpyArray] = {}
        self.tolerance = _FINEST_TOLERANCE
        self._constants: dict[int, tuple[str, Array]] = {}  # holding an array keeps its id unique
        self._written: dict[Any, Any] = {}
        self._order = 0  # how many rules deep the program being written is

    def program(self, program: Program, constants: Sequence[Array] = ()) -> int:
        """Its place in the table. `constants` are the values of its first inputs."""
        key = program, self._order
        if key not in self._written:
            body = _Body(self, len(program.inputs))
            outputs = body.inline(program, list(range(len(program.inputs))))
            types = program.input_types[len(constants) :]
            record = {
                "constants": [self._constant(value) for value in constants],
                "inputs": [{"dtype": t.dtype.name, "shape": self.value(t.shape)} for t in types],
                "equations": body.equations,
                "outputs": outputs,
            }
            self._written[key] = len(self.programs)
            self.programs.append(record)
        return self._written[key]  # type: ignore[no-any-return]

    def _constant(self, value: Array) -> str:
        if id(value) not in self._constants:
            name = f"constant.{len(self._constants)}"
            self.tensors[name] = value.read("export.save")
            self._constants[id(value)] = name, value
        return self._constants[id(value)][0]

    def value(self, value: Any) -> Any:
        """A param as JSON."""
        if isinstance(value, Program):
            return self.program(value)
        if isinstance(value, Source):
            return None
        if isinstance(value, tuple):
            return [self.value(item) for item in value]
        if isinstance(value, np.dtype):
            return value.name
        return to_json(value) if isinstance(value, Size | np.integer) else value

    def note_precision(self, eq: Equation) -> None:
        names = [dtypes.real_part(var.type.dtype).name for var in eq.outputs]
        found = [_TOLERANCES.get(name, 0) for name in (*names, eq.params.get("precision", ""))]
        self.tolerance = max(self.tolerance, *found)

    def rule(self, eq: Equation) -> dict[str, Any] | None:
        """A custom derivative as programs, or None for one that the file cannot hold."""
        key = eq.params["rule"], eq.params["program"], self._order
        if key in self._written or self._order == DERIVATIVE_ORDERS:
            return self._written.get(key)
        self._order += 1
        try:
            write = self._jvp_rule if eq.primitive is custom_jvp_p else self._vjp_rule
            self._written[key] = write(**eq.params)
        except Exception as cause:  # the rule is the user's code, and nothing may ever need it
            self._written[key] = None
            if self._order == 1:
                lost = (
                    f"the derivative of {key[0]} cannot be exported, and asking for it will raise"
                )
                warnings.warn(f"{lost}: {cause}", stacklevel=1)
        finally:
            self._order -= 1
        return self._written[key]  # type: ignore[no-any-return]

    def _jvp_rule(self, program: Program, rule: CustomRule, closed: Sequence[int]) -> Any:
        types, count = program.input_types, len(program.inputs)
        both = _staged(
            lambda *xs: rule.function(xs[:count], xs[count:]), types + types[closed[1] :]
        )
        return {"jvp": self.program(*both)}

    def _vjp_rule(self, program: Program, rule: CustomRule, closed: Sequence[int]) -> Any:
        found: dict[str, Any] = {}

        def forward(*args: Array) -> list[Array]:
            results, residuals, found["backward"] = rule.function(args)
            return [*results, *residuals]

        first = _staged(forward, program.input_types)
        residuals = first.program.output_types[len(program.outputs) :]

        def backward(*xs: Array) -> list[Array]:
            pulled = found["backward"](xs[: len(residuals)], xs[len(residuals) :])
            found["pulled"] = [n for n, g in enumerate(pulled) if g is not None]
            return [pulled[n] for n in found["pulled"]]

        second = _staged(backward, residuals + program.output_types)
        programs = {"forward": self.program(*first), "backward": self.program(*second)}
        return {**programs, "pulled": found["pulled"]}


class _Body:
    """One program's equations. Its values are numbered: inputs first, then each result."""

    def __init__(self, writer: Writer, count: int) -> None:
        self.writer, self.count = writer, count
        self.equations: list[dict[str, Any]] = []

    def inline(self, program: Program, inputs: Sequence[Any]) -> list[Any]:
        known: dict[Atom, Any] = dict(zip(program.inputs, inputs, strict=True))

        def read(atoms: Sequence[Atom]) -> list[Any]:
            return [_literal(atom) if isinstance(atom, Literal) else known[atom] for atom in atoms]

        for eq in program.equations:
            known.update(zip(eq.outputs, self._equation(eq, read(eq.inputs)), strict=True))
        return read(program.outputs)

    def _equation(self, eq: Equation, inputs: list[Any]) -> Sequence[Any]:
        primitive, name, writer = eq.primitive, eq.primitive.name, self.writer
        if primitive is twin_p:
            return self.inline(eq.params["careful"], inputs)
        if primitive in (custom_jvp_p, custom_vjp_p):
            params = {key: writer.value(eq.params[key]) for key in ("program", "closed")}
            params["rule"] = writer.rule(eq)
        elif primitive is size_p or (name in PARAMS and primitive is builtins()[name]):
            params = {key: writer.value(value) for key, value in eq.params.items()}
            writer.note_precision(eq)
        else:
            return self._expanded(eq, inputs)
        self.equations.append({"op": name, "inputs": inputs, "params": params})
        self.count += len(eq.outputs)
        return range(self.count - len(eq.outputs), self.count)

    def _expanded(self, eq: Equation, inputs: list[Any]) -> Sequence[Any]:
        primitive = eq.primitive
        if primitive.expand is None:
            got = f"the op {primitive.name!r} at {eq.source}; give it an expand rule"
            if primitive in (callback_p, effect_p):
                got = f"a callback or debug.print at {eq.source}, which is Python code"
            elif isinstance(primitive, Collective):
                got = f"{primitive.name} at {eq.source}, which needs the other ranks"
            raise error(TypeError, "export.save", "ops that a file can hold", got)
        expand = partial(primitive.expand, **eq.params)
        types = [atom.type for atom in eq.inputs]
        expansion = _staged(expand if primitive.multiple else lambda *xs: [expand(*xs)], types)
        if expansion.captured:
            expected = f"the expand rule of {primitive.name!r} to capture no arrays"
            raise error(TypeError, "export.save", expected, expansion.captured[0].type)
        if (primitive.vjp, primitive.reverse, primitive.jvp) == (None, None, None):
            return self.inline(expansion.program, inputs)
        return self._equation(_as_custom_vjp(eq, expansion.program), inputs)


def _literal(literal: Literal) -> dict[str, str]:
    return {"dtype": literal.type.dtype.name, "bytes": literal.array.data.tobytes().hex()}
