"""What `vjp` and `linearize` return: a function that is also a pytree."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import optree

from genesis_fn.primitives.core import Array, ArrayType, Program, ShapeError, error, operand, stage
from genesis_fn.primitives.core.dtypes import INEXACT, KIND
from genesis_fn.primitives.core.values import settle

from .closures import interned
from .forward import Tangent
from .programs import placeholders
from .pytrees import NAMESPACE, Flat, Structure, expect_structure, take_apart
from .reverse import Cotangent, dense


def directions(op: str, what: str, tree: Any, primals: Flat) -> list[Tangent]:
    """Tangents or cotangents from the user, checked against `primals` and in their dtypes."""
    given = take_apart(op, tree, what)
    expect_structure(op, what + "s", primals.structure, given.structure)
    result: list[Tangent] = []
    for leaf, (x, direction) in enumerate(zip(primals.arrays, given.arrays)):
        if x.dtype not in INEXACT:
            result.append(None)
        elif x.shape != direction.shape or (KIND[direction.dtype], KIND[x.dtype]) == ("c", "f"):
            expected = f"a {what} like {primals.label(leaf)}, which is {x.type}"
            raise error(ShapeError, op, expected, direction.type)
        else:
            result.append(settle(direction, x.dtype))
    return result


def all_dense(values: Sequence[Any], like: Sequence[Array]) -> list[Array]:
    return [dense(value, x.type) for value, x in zip(values, like)]


class _Side(NamedTuple):
    """A `Flat` without its values."""

    types: tuple[ArrayType, ...]
    weak: tuple[bool, ...]
    structure: Structure

    @staticmethod
    def of(tree: Flat) -> "_Side":
        return _Side(tuple(x.type for x in tree.arrays), tree.weak, tree.structure)

    def flat(self) -> Flat:
        return Flat(placeholders(self.types), self.weak, self.structure, "the original")


class LinearMap:
    """A pullback or a derivative. Its leaves are the values that it saved, so it can go into and
    out of `jit`, `vmap` and loops. It is staged only if it does."""

    def __init__(
        self, op: str, fun: Callable[[Any], Sequence[Cotangent]], source: Flat, target: Flat
    ) -> None:
        self._op, self._fun, self._source, self._target = op, fun, source, target

    def __call__(self, *args: Any) -> Any:
        if self._op == "linearize":
            given = directions(self._op, "tangent", (args, {}), self._source)
            return self._target.rebuild(self._dense(*given))
        if len(args) != 1:
            raise error(TypeError, self._op, "one cotangent, like the result", f"{len(args)}")
        given = directions(self._op, "cotangent", args[0], self._source)
        return self._target.rebuild(self._dense(*given))[0]

    def _dense(self, *given: Any) -> list[Array]:
        return all_dense(self._fun(given), self._target.arrays)

    @cached_property
    def _parts(self) -> tuple[list[Array], Any]:
        program, saved = stage(self._dense, [x.type for x in self._source.arrays], self._op)
        return saved, (self._op, interned(program), _Side.of(self._source), _Side.of(self._target))


def _from_parts(static: tuple[str, Program, _Side, _Side], saved: Sequence[Any]) -> LinearMap:
    op, program, source, target = static
    like = source.flat()
    rebuilt = LinearMap(
        op,
        lambda given: program(*map(operand, saved), *all_dense(given, like.arrays)),
        like,
        target.flat(),
    )
    rebuilt._parts = list(saved), static
    return rebuilt


_register: Any = optree.register_pytree_node  # its stubs take only collections
_register(LinearMap, lambda f: f._parts, _from_parts, namespace=NAMESPACE)
