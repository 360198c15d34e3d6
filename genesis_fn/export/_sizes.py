"""Symbolic sizes: polynomials that act as ints while a function is traced, and their JSON form.

Every symbol is at least 1. A comparison that this does not settle is answered as the example sizes
would answer it, and becomes a condition that each call of the exported program checks.
"""

from __future__ import annotations

import ast
import math
import operator
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from genesis_fn._storage.files import require, shown
from genesis_fn.primitives.core import Array, ArrayType, DType, Primitive, Weak, error, scalar
from genesis_fn.primitives.core.dtypes import INT64
from genesis_fn.primitives.core.sizes import Symbolic

RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}  # each against 0
_OPERATIONS: dict[str, Any] = {"+": operator.add, "*": operator.mul, "//": operator.floordiv}
_LIBRARIES = ("genesis_fn", "optree", "opt_einsum", "numpy")


class SymbolicSizeError(TypeError):
    """A symbolic size was used where its value is needed."""


class Scope:
    """One export. It has symbols of its own, so no cached trace can hide its conditions."""

    def __init__(self, examples: Mapping[str, int] | None = None) -> None:
        self.examples = examples
        self.conditions: dict[tuple[Size, str], None] = {}

    def symbol(self, name: str) -> Size:
        return Size({(name,): 1}, self)


_UNBOUND = Scope()


class _Quotient(NamedTuple):
    top: Any
    bottom: Any


_Product: TypeAlias = tuple[str | _Quotient, ...]
_Terms: TypeAlias = Mapping[_Product, int]

size_p = Primitive(
    "size",
    expand=lambda size, dtype: scalar(size, dtype),
    infer=lambda size, dtype: ArrayType((), dtype),
)


def _arithmetic(name: str, exact: Callable[[Size, Any], Any] | None = None) -> Any:
    """An operator: `exact` where both sides are sizes, and else that of a weak array."""

    def method(self: Size, other: Any) -> Any:
        if exact is not None and isinstance(other, int | np.integer | Size):
            return exact(self, other if isinstance(other, Size) else int(other))
        if not isinstance(other, int | float | complex | Size | Array | np.ndarray | np.generic):
            return NotImplemented
        other = Weak(other.as_array(INT64)) if isinstance(other, Size) else other
        return getattr(Weak(self.as_array(INT64)), f"__{name}__")(other)

    return method


class Size(Symbolic):
    """A sum of products of symbols, and of quotients that do not divide exactly."""

    __slots__ = ("scope", "terms")
    __array_ufunc__ = None  # NumPy's scalars leave their operators to ours

    def __init__(self, terms: _Terms, scope: Scope) -> None:
        self.terms, self.scope = terms, scope

    def _terms_of(self, other: int | Size) -> _Terms:
        if isinstance(other, Size) and other.scope is not self.scope:
            got = f"{other} from outside it; take sizes from the arguments' shapes"
            raise error(SymbolicSizeError, "export", "symbols of the function being traced", got)
        return other.terms if isinstance(other, Size) else {(): other}

    def _made(self, terms: _Terms) -> Any:
        kept = {product: factor for product, factor in terms.items() if factor}
        return Size(kept, self.scope) if any(kept) else kept.get((), 0)

    def _plus(self, other: int | Size) -> Any:
        total = Counter(self.terms)
        total.update(self._terms_of(other))
        return self._made(total)

    def _times(self, other: int | Size) -> Any:
        total: Counter[_Product] = Counter()
        for right, b in self._terms_of(other).items():
            for left, a in self.terms.items():
                total[tuple(sorted(left + right, key=str))] += a * b
        return self._made(total)

    def _divided(self, top: int | Size, bottom: int | Size) -> Any:
        """Long division by the highest term, which is exact wherever the sizes of a reshape are."""
        divisor = self._terms_of(bottom)
        highest = max(divisor, key=_degree)
        whole, rest = 0, top
        for _ in range(100):
            divisible = [
                (product, factor)
                for product, factor in self._terms_of(rest).items()
                if factor and not factor % divisor[highest] and Counter(highest) <= Counter(product)
            ]
            if not divisible:
                break
            product, factor = max(divisible, key=lambda term: _degree(term[0]))
            left = tuple((Counter(product) - Counter(highest)).elements())
            step = self._made({left: factor // divisor[highest]})
            whole, rest = whole + step, rest - step * bottom
        if isinstance(rest, int) and (isinstance(bottom, int) or not rest):
            return whole + (rest and rest // bottom)
        return whole + self._made({(_Quotient(rest, bottom),): 1})

    def _power(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and exponent >= 0:
            return math.prod([self] * exponent)
        return (self / 1) ** exponent

    def _range(self) -> tuple[float, float]:
        """Bounds that hold for all values of the symbols."""
        low, high = 0.0, 0.0
        for product, factor in self.terms.items():
            least = math.prod(map(_least, product))
            if math.isnan(least):
                return -math.inf, math.inf
            ends = (factor * least, factor * math.inf if product else factor)
            low, high = low + min(ends), high + max(ends)
        return low, high

    def _example(self) -> int:
        if self.scope.examples is None:
            got = f"{self}, which has none outside export.save"
            raise error(SymbolicSizeError, "comparison", "a size with a value", got)
        return evaluate(to_json(self), self.scope.examples)

    def _is_zero(self, in_users_code: bool) -> bool:
        low, high = self._range()
        # The library tests equality only to take shortcuts, and its general path is always right.
        if low > 0 or high < 0 or not in_users_code or self.scope.examples is None:
            return False
        self.scope.conditions[self, "==" if self._example() == 0 else "!="] = None
        return self._example() == 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | np.integer | Size):
            return NotImplemented
        if isinstance(other, Size) and other.scope is not self.scope:
            return False
        gap = self - other
        return gap._is_zero(_called_by_user()) if isinstance(gap, Size) else bool(gap == 0)

    def __bool__(self) -> bool:
        return not self._is_zero(_called_by_user())

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __index__(self) -> int:
        got = f"the symbolic size {self}. Make that axis fixed, or use an op that takes the size"
        raise error(SymbolicSizeError, "export", "a size with a value", got)

    def __neg__(self) -> Any:
        return self._times(-1)

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def as_array(self, dtype: DType) -> Array:
        return size_p.bind(size=self, dtype=dtype)

    def __repr__(self) -> str:
        return as_text(to_json(self))

    __add__ = __radd__ = _arithmetic("add", _plus)
    __mul__ = __rmul__ = _arithmetic("mul", _times)
    __sub__ = _arithmetic("sub", lambda a, b: a + -b)
    __rsub__ = _arithmetic("rsub", lambda a, b: -a + b)
    __floordiv__ = _arithmetic("floordiv", lambda a, b: a._divided(a, b))
    __rfloordiv__ = _arithmetic("rfloordiv", lambda a, b: a._divided(b, a))
    __mod__ = _arithmetic("mod", lambda a, b: a - a // b * b)
    __rmod__ = _arithmetic("rmod", lambda a, b: b - b // a * a)
    __divmod__ = _arithmetic("divmod", lambda a, b: (a // b, a % b))
    __pow__, __rpow__ = _arithmetic("pow", _power), _arithmetic("rpow")
    __truediv__, __rtruediv__ = _arithmetic("truediv"), _arithmetic("rtruediv")
    __ge__ = _arithmetic("ge", lambda a, b: _not_negative(a - b))
    __le__ = _arithmetic("le", lambda a, b: _not_negative(b - a))
    __gt__ = _arithmetic("gt", lambda a, b: _not_negative(a - b - 1))
    __lt__ = _arithmetic("lt", lambda a, b: _not_negative(b - a - 1))


def _degree(product: _Product) -> tuple[int, list[str]]:
    return len(product), [str(atom) for atom in reversed(product)]


def _least(atom: str | _Quotient) -> float:
    """A bound below a factor, or NaN if it may be negative."""
    if isinstance(atom, str):
        return 1
    top, bottom = (n._range()[0] if isinstance(n, Size) else n for n in atom)
    if top < 0 or bottom <= 0:
        return math.nan
    return top // bottom if isinstance(atom.bottom, int) else 0


def _not_negative(size: int | Size) -> bool:
    if not isinstance(size, Size):
        return size >= 0
    low, high = size._range()
    if low >= 0 or high < 0:
        return low >= 0
    holds = size._example() >= 0
    size.scope.conditions[size if holds else -size - 1, ">="] = None
    return holds


def _called_by_user() -> bool:
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES


def to_json(size: Any) -> Any:
    """An int, a symbol's name, or `[operator, *operands]`."""
    if isinstance(size, _Quotient):
        return ["//", *map(to_json, size)]
    if not isinstance(size, Size):
        return size if isinstance(size, str) else operator.index(size)

    def applied(name: str, operands: list[Any]) -> Any:
        return [name, *operands] if len(operands) > 1 else operands[0]

    terms = sorted(size.terms.items(), key=lambda term: _degree(term[0]), reverse=True)
    factors = [[n] * (n != 1 or not atoms) + list(map(to_json, atoms)) for atoms, n in terms]
    return applied("+", [applied("*", product) for product in factors])


def evaluate(record: Any, sizes: Mapping[str, Any], depth: int = 0) -> int:
    """The value of what `to_json` wrote, or of anything else that a file has in its place."""
    if type(record) is str:
        require(record in sizes, f"it uses the unknown size {shown(record)}")
        return sizes[record]  # type: ignore[no-any-return]
    if type(record) is int:
        return _bounded(record)
    known = type(record) is list and len(record) > 2 and record[0] in list(_OPERATIONS)
    require(known and depth < 32, f"it has the malformed size {shown(record)}")
    first, *rest = (evaluate(operand, sizes, depth + 1) for operand in record[1:])
    require(record[0] != "//" or 0 not in rest, "it has a size that is divided by 0")
    return reduce(lambda a, b: _bounded(_OPERATIONS[record[0]](a, b)), rest, first)


def _bounded(size: int) -> int:
    require(isinstance(size, Size) or abs(size) < 2**63, "it has a size beyond 64 bits")
    return size


def symbols_in(record: Any) -> set[str]:
    if type(record) is list:
        return set().union(*map(symbols_in, record[1:]))
    return {record} if type(record) is str else set()


def as_text(record: Any, nested: bool = False) -> str:
    if type(record) is not list:
        return str(record)
    parts = (as_text(operand, record[0] != "+") for operand in record[1:])
    text = f" {record[0]} ".join(parts).replace("-1 * ", "-").replace("+ -", "- ")
    return f"({text})" if nested else text


def solve(records: Sequence[Any], actual: Sequence[int]) -> dict[str, int]:
    """Each symbol's value, from the first size that it decides. The caller checks the rest."""
    sizes: dict[str, int] = {}
    for _ in range(2):  # again, for a size that comes before those of its other symbols
        for record, n in zip(records, actual):
            if len(unknown := symbols_in(record) - sizes.keys()) == 1:
                name = unknown.pop()
                one, two = (evaluate(record, {**sizes, name: guess}) for guess in (1, 2))
                if one != two:
                    sizes[name] = 1 + (n - one) // (two - one)
    return sizes


def _parsed(node: ast.expr) -> Any:
    operations = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
    match node:
        case ast.Name(name) if name != "_":
            return _UNBOUND.symbol(name)
        case ast.Constant(int(value)):
            return value
        case ast.BinOp(left, op, right) if type(op) in operations:
            return operations[type(op)](_parsed(left), _parsed(right))
    raise SyntaxError


def symbolic_shape(shape_spec: str, *, like: Sequence[int] | None = None) -> tuple[Any, ...]:
    """A shape such as `"batch, 2 * half, 3"`, whose names stand for any size from 1 up.

    With `like`, a `_` keeps that shape's size on its axis, and a last `...` keeps all the rest.
    """
    try:
        tree = ast.parse(shape_spec.strip() or "()", mode="eval").body
        axes = tree.elts if isinstance(tree, ast.Tuple) else [tree]
        rest: Sequence[int] = ()
        if like is not None and axes and ast.unparse(axes[-1]) == "...":
            axes, rest = axes[:-1], like[len(axes) - 1 :]
        if like is not None and len(axes) + len(rest) != len(like):
            raise error(ValueError, "symbolic_shape", f"the axes of {like}", repr(shape_spec))
        kept = {n: like[n] for n, axis in enumerate(axes) if like and ast.unparse(axis) == "_"}
        return (*(kept[n] if n in kept else _parsed(axis) for n, axis in enumerate(axes)), *rest)
    except SyntaxError:
        expected = 'names, integers, +, - and *, as in "batch, 2 * half, 3"'
        raise error(ValueError, "symbolic_shape", expected, repr(shape_spec)) from None
