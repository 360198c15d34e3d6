"""From JSON to a program, trusting nothing.

Each equation is traced again, so its op's type rule checks it. A string from the file only ever
chooses an entry in one of our tables.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from genesis_fn._storage.files import Invalid, field, require, shown
from genesis_fn.primitives.core import Array, ArrayType, Program, Source, error, scalar, state
from genesis_fn.primitives.core.dtypes import BOOL
from genesis_fn.primitives.dot import Spec
from genesis_fn.primitives.windows import Window
from genesis_fn.transforms.closures import Closure
from genesis_fn.transforms.custom_rules import CustomRule, custom_jvp_p, custom_vjp_p

from . import _format
from ._format import DTYPES, PARAMS, builtins
from ._sizes import evaluate

_SITE = Source("<exported program>", 0)
_CUSTOM = {"custom_jvp": custom_jvp_p, "custom_vjp": custom_vjp_p}


class _Entry(NamedTuple):
    closure: Closure
    inputs: list[ArrayType]
    equations: int  # with those of nested programs
    depth: int


def _bounded(type: ArrayType) -> ArrayType:
    require(type.ndim <= _format.MOST_AXES, f"it has an array of {type.ndim} axes")
    # An empty array counts as if it were not, since a sum over its empty axis would fill it.
    if all(isinstance(n, int) for n in type.shape):
        extent = math.prod(n or 1 for n in type.shape) * type.dtype.itemsize
        require(extent <= _format.MOST_BYTES, f"it has an array that is too large, {type}")
    return type


def _no_derivative(*_: Any) -> NoReturn:
    expected = (
        f"a custom derivative that the file holds, of order {_format.DERIVATIVE_ORDERS} at most"
    )
    raise error(NotImplementedError, "exported program", expected, "one that was not exported")


class Table:
    """A file's programs, built for one value of each symbolic size."""

    def __init__(
        self, records: Sequence[Any], constants: Mapping[str, Array], sizes: Mapping[str, int]
    ) -> None:
        self.constants, self.sizes = constants, sizes
        self.entries: list[_Entry] = []
        self._nested: list[_Entry] = []  # what the program being read has referred to
        before, state.source = state.source, _SITE
        try:
            for record in records:
                self.entries.append(self._program(record))
        finally:
            state.source = before

    def _program(self, record: Any) -> _Entry:
        names, equations = field(record, "constants", list), field(record, "equations", list)
        constants = [self.constants[self.read(self.constants.keys(), name)] for name in names]
        types = [self._type(x) for x in field(record, "inputs", list)]
        self._nested = []

        def replay(*args: Array) -> list[Array]:
            values = [*constants, *args]
            for equation in equations:
                values.extend(self._equation(equation, values))
            return [self._atom(x, values) for x in field(record, "outputs", list)]

        closure = Closure.of(replay, types, "export.load")
        count = len(equations) + sum(1 + entry.equations for entry in self._nested)
        depth = 1 + max((entry.depth for entry in self._nested), default=0)
        require(count <= _format.MOST_EQUATIONS, f"it has over {_format.MOST_EQUATIONS} equations")
        require(depth <= _format.DEEPEST, f"its programs nest over {_format.DEEPEST} deep")
        return _Entry(closure, types, count, depth)

    def _type(self, record: Any) -> ArrayType:
        shape = self.read(["size"], field(record, "shape", list))
        return _bounded(ArrayType(shape, self.read("dtype", record.get("dtype"))))

    def _atom(self, record: Any, values: Sequence[Array]) -> Array:
        if type(record) is int:
            require(0 <= record < len(values), f"it uses value {shown(record)} before it exists")
            return values[record]
        digits, dtype = field(record, "bytes", str), self.read("dtype", record.get("dtype"))
        pattern = "0[01]" if dtype == BOOL else f"[0-9a-f]{{{2 * dtype.itemsize}}}"
        require(re.fullmatch(pattern, digits), f"it has the malformed {dtype} {shown(digits)}")
        return scalar(np.frombuffer(bytes.fromhex(digits), dtype).reshape(()), dtype)

    def _equation(self, record: Any, values: Sequence[Array]) -> list[Array]:
        name, given = field(record, "op", str), field(record, "params", dict)
        args = [self._atom(x, values) for x in field(record, "inputs", list)]
        if name in _CUSTOM:
            params = self._custom(name, given)
        else:
            known = name in PARAMS or name == "size"
            require(known, f"it has the unknown op {shown(name)}; a newer genesis_fn may know it")
            kinds = PARAMS.get(name, {"size": "integer", "dtype": "dtype"})
            require(given.keys() == kinds.keys(), f"its {name} has the params {shown(list(given))}")
            params = {key: self.read(kind, given[key]) for key, kind in kinds.items()}
        try:
            if name == "size":
                return [scalar(params["size"], params["dtype"])]
            primitive = _CUSTOM.get(name) or builtins()[name]
            results = primitive.bind_all(*args, **params)
        except Exception as cause:  # a type rule given nonsense may fail in any way
            raise Invalid(f"its {name} does not type-check ({shown(cause)})") from None
        if "program" in params:
            fits = params["program"].input_types == [x.type for x in args]
            require(fits, f"the operands of its {name} do not fit the program")
        for result in results:
            _bounded(result.type)
        return results

    def read(self, kind: Any, record: Any) -> Any:
        """A param of one of the kinds in `_format.PARAMS`."""

        def expect(condition: object) -> None:
            if not condition:
                raise Invalid(f"it has {shown(record)} in place of {shown(kind)}")

        match kind:
            case [item]:
                expect(type(record) is list)
                return tuple(self.read(item, x) for x in record)
            case "integer" | "size":
                size = evaluate(record, self.sizes)
                expect(kind == "integer" or size >= 0)
                return size
            case "index":
                expect(type(record) is int and 0 <= record <= _format.MOST_EQUATIONS)
                return record
            case "flag":
                expect(type(record) is bool)
                return record
            case "dtype":
                return DTYPES[self.read(DTYPES.keys(), record)]
            case "site":
                return _SITE
            case "labels":
                labels = self.read([["index"]], record)
                expect(len(labels) == 3 and all(n < 3 * _format.MOST_AXES for n in sum(labels, ())))
                return Spec(*labels)
            case "window":
                expect(len(window := self.read(["size"], record)) == 4)
                return Window(*window)
            case "program":
                closure = self._entry(record).closure
                require(not closure.captured, "it has constants in a nested program")
                return closure.program
        expect(type(record) is str and record in kind)
        return record

    def _entry(self, number: Any) -> _Entry:
        earlier = type(number) is int and 0 <= number < len(self.entries)
        require(earlier, f"it uses program {shown(number)} before it exists")
        self._nested.append(self.entries[number])
        return self._nested[-1]

    def _rule_part(self, rule: Any, name: str, inputs: list[ArrayType]) -> Closure:
        entry = self._entry(field(rule, name, int))
        require(entry.inputs == inputs, f"a {name} rule takes other types than its function")
        return entry.closure

    def _custom(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        program, closed = (
            self.read("program", given.get("program")),
            self.read(["index"], given.get("closed")),
        )
        ordered = len(closed) == 2 and closed[0] <= closed[1] <= len(program.inputs)
        require(ordered, f"its {name} closes over {shown(closed)} operands")
        function: Any = _no_derivative
        if (rule := given.get("rule")) is not None:
            read = self._jvp_rule if name == "custom_jvp" else self._vjp_rule
            function = read(rule, program, program.input_types[closed[1] :])
        custom = CustomRule(f"an exported {name} function", function, function)
        return {"program": program, "rule": custom, "closed": closed}

    def _jvp_rule(self, rule: Any, program: Program, own: list[ArrayType]) -> Any:
        jvp = self._rule_part(rule, "jvp", program.input_types + own)
        require(
            jvp.program.output_types == program.output_types * 2, "a jvp rule gives other types"
        )
        return lambda args, tangents: jvp(*args, *tangents)

    def _vjp_rule(self, rule: Any, program: Program, own: list[ArrayType]) -> Any:
        count, forward = len(program.outputs), self._rule_part(rule, "forward", program.input_types)
        made, pulled = forward.program.output_types, self.read(["index"], rule.get("pulled"))
        require(made[:count] == program.output_types, "a forward rule gives other types")
        backward = self._rule_part(rule, "backward", made[count:] + made[:count])
        expected = [own[n] if n < len(own) else None for n in pulled]
        require(backward.program.output_types == expected, "a backward rule gives other types")

        def pull(residuals: Sequence[Array], gs: Sequence[Array]) -> list[Array | None]:
            cotangents = dict(zip(pulled, backward(*residuals, *gs)))
            return [cotangents.get(n) for n in range(len(own))]

        def function(args: Sequence[Array]) -> Any:
            both = forward(*args)
            return both[:count], both[count:], pull

        return function
