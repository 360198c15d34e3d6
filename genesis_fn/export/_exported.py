"""A program from a file, as a function."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from genesis_fn._storage.files import Invalid, Path, blamed_on, field, require, shown
from genesis_fn._storage.trees import Node, difference, label
from genesis_fn.primitives.core import Array, DType, Program, ShapeError, dtypes, error, wrap
from genesis_fn.primitives.core.dtypes import KIND, RANK
from genesis_fn.primitives.core.values import settle
from genesis_fn.transforms.call import call
from genesis_fn.transforms.closures import Closure
from genesis_fn.transforms.pytrees import take_apart

from ._reader import Table
from ._sizes import RELATIONS, as_text, evaluate, solve, symbols_in

MOST_SIZES = 256  # programs kept for one file; the least recently used go first
MOST_SYMBOLS = 64
_OP = "exported program"


def _built(records: Sequence[Any], constants: Mapping[str, Array], *sizes: Any) -> Closure:
    return Table(records, constants, dict(sizes)).entries[-1].closure


def _tree(description: Any, name: str, leaves: int) -> tuple[Node, list[bool]]:
    """The tree of the arguments or of the results, and which of its leaves are weak."""
    record = field(description, name, dict)
    node, weak = Node.from_json(record.get("tree")), field(record, "weak", list)
    fits = len(weak) == len(node.paths()) == leaves and all(type(flag) is bool for flag in weak)
    require(fits, f"its {name} do not fit its program")
    return node, weak


class Exported:
    """What `export.load` returns. Call it, or transform it, like the function that was saved."""

    def __init__(self, path: Path, description: Any, constants: Mapping[str, Array]) -> None:
        self._path = path
        records, examples = field(description, "programs", list), field(description, "sizes", dict)
        valid = all(k.isidentifier() and type(n) is int and n > 0 for k, n in examples.items())
        require(valid and len(examples) <= MOST_SYMBOLS, "it has malformed symbolic sizes")
        require(records, "it has no program")
        self._examples: dict[str, int] = dict(sorted(examples.items()))
        self._build = lru_cache(MOST_SIZES)(partial(_built, records, constants))
        program, captured = self._build(*self._examples.items())
        self._types = program.input_types[len(captured) :]
        self._shapes = [x["shape"] for x in records[-1]["inputs"]]

        self._arguments, self._weak_arguments = _tree(description, "arguments", len(self._types))
        self._results, self._weak_results = _tree(description, "results", len(program.outputs))
        kinds = [node.kind for node in (self._arguments, *self._arguments.children)]
        require(kinds == ["tuple", "tuple", "dict"], "its arguments are not (args, kwargs)")
        self._paths = self._arguments.paths()

        self._conditions = field(description, "conditions", list)
        for condition in self._conditions:
            require(field(condition, "is", str) in RELATIONS, "it has a malformed condition")
            require(self._holds(condition, examples), "its own sizes break one of its conditions")
        axes = [n for shape in self._shapes for n in shape]
        found = solve(axes, [n for type in self._types for n in type.shape])
        require(found == examples, f"its arguments' shapes do not decide {shown(list(examples))}")

    @property
    def program(self) -> Program:
        """The program at the sizes that it was saved with. Its constants are its first inputs."""
        return self._build(*self._examples.items()).program

    @property
    def conditions(self) -> list[str]:
        """What the symbolic sizes must satisfy, besides being at least 1."""
        return [f"{as_text(c['size'])} {c['is']} 0" for c in self._conditions]

    @staticmethod
    def _holds(condition: Any, sizes: Mapping[str, int]) -> bool:
        return bool(RELATIONS[condition["is"]](evaluate(condition.get("size"), sizes), 0))

    def _signature(self, leaf: int) -> str:
        return f"{self._seen_dtype(leaf)}[{','.join(map(as_text, self._shapes[leaf]))}]"

    def _seen_dtype(self, leaf: int) -> DType:
        dtype = self._types[leaf].dtype
        return dtypes.narrowed(dtype) if self._weak_arguments[leaf] else dtype

    def _mismatch(self, kind: type[Exception], leaf: int, got: object) -> Exception:
        return error(kind, _OP, f"{self._signature(leaf)} as {self._name(leaf)}", got)

    def _name(self, leaf: int) -> str:
        by_keyword, *path = self._paths[leaf]
        return ("kwargs" if by_keyword else "args") + label(tuple(path))

    def _operands(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Array]:
        given = take_apart(_OP, (args, kwargs), self)
        paths = Node.of(given.structure).paths()
        if differing := difference(self._paths, paths, "the call"):
            expected = "the (args, kwargs) that it was saved with"
            raise error(TypeError, _OP, expected, f"others: {differing}")
        by_path, operands = dict(zip(paths, zip(given.arrays, given.weak))), []
        for leaf, (path, (shape, dtype)) in enumerate(zip(self._paths, self._types)):
            x, weak = by_path[path]
            adapts = weak and RANK[KIND[x.dtype]] <= RANK[KIND[dtype]]
            if not adapts and x.dtype not in (dtype, self._seen_dtype(leaf)):
                raise self._mismatch(TypeError, leaf, wrap(x, weak).type)
            if x.ndim != len(shape):
                raise self._mismatch(ShapeError, leaf, x.type)
            operands.append(settle(x, dtype))
        return operands

    def _sizes(self, operands: Sequence[Array]) -> dict[str, int]:
        axes = [n for shape in self._shapes for n in shape]
        sizes = solve(axes, [n for x in operands for n in x.shape])
        where = ", ".join(f"{name} = {n}" for name, n in sizes.items())
        if any(n < 1 for n in sizes.values()):
            raise error(ShapeError, _OP, "symbolic sizes of at least 1", where)
        for leaf, (x, shape) in enumerate(zip(operands, self._shapes)):
            if x.shape != tuple(evaluate(n, sizes) for n in shape):
                symbolic = any(map(symbols_in, shape))
                raise self._mismatch(ShapeError, leaf, f"{x.type}" + f", with {where}" * symbolic)
        for position, condition in enumerate(self._conditions):
            if not self._holds(condition, sizes):
                expected = f"{self.conditions[position]}, which tracing relied on"
                raise error(ShapeError, _OP, expected, f"{where}; save it again with such sizes")
        return sizes

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        operands = self._operands(args, kwargs)
        with blamed_on(self._path):
            sizes = self._sizes(operands)
            try:
                program, constants = self._build(*sorted(sizes.items()))
            except Invalid as cause:
                raise error(
                    ShapeError, _OP, "sizes that it works for", f"{sizes}: {cause}"
                ) from None
        results = call(program, [*constants, *operands])
        with blamed_on(self._path):
            return self._results.build(map(wrap, results, self._weak_results))

    def replay(self, leaves: Sequence[Array]) -> list[Array]:
        """The flat results for the flat arguments that the file recorded."""
        require([x.type for x in leaves] == self._types, "its recorded arguments have other types")
        program, constants = self._build(*self._examples.items())
        return call(program, [*constants, *leaves])

    def __repr__(self) -> str:
        leaves = (f"{self._name(n)}: {self._signature(n)}" for n in range(len(self._paths)))
        conditions = " where " + ", ".join(self.conditions) if self._conditions else ""
        return f"Exported({', '.join(leaves)}){conditions}"
