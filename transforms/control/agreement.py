"""The one type that a loop's carry, or the results of several branches, can all take."""

from collections.abc import Callable, Sequence
from typing import Any

from genesis_fn.primitives.core import Array, DType, ShapeError, error
from genesis_fn.primitives.core.dtypes import KIND
from genesis_fn.primitives.core.values import settle
from genesis_fn.primitives.promotion import common_dtype

from ..closures import Closure
from ..pytrees import Flat, expect_structure

Kinds = list[tuple[DType, bool]]  # each leaf's dtype, and whether it is weak


def kinds_of(tree: Flat) -> Kinds:
    return [(x.dtype, weak) for x, weak in zip(tree.arrays, tree.weak)]


def common_kinds(op: str, trees: Sequence[Flat], names: Sequence[str]) -> Kinds:
    """Narrow types widen and weak ones follow. Structures and shapes must be the same."""
    first = trees[0]
    for tree, name in zip(trees[1:], names[1:]):
        expect_structure(op, f"{name} to match {names[0]},", first.structure, tree.structure)
        for leaf, (x, y) in enumerate(zip(first.arrays, tree.arrays)):
            if x.shape != y.shape:
                raise _disagreement(ShapeError, op, trees, names, leaf)
    return [common_dtype(leaf) for leaf in zip(*map(kinds_of, trees))]


def expect_kinds(op: str, trees: Sequence[Flat], names: Sequence[str], kinds: Kinds) -> None:
    """An array may change its width, but an integer one may not become a float, and so on."""
    for tree in trees:
        for leaf, ((own, weak), (dtype, _)) in enumerate(zip(kinds_of(tree), kinds)):
            if not weak and KIND[own] != KIND[dtype]:
                raise _disagreement(TypeError, op, trees, names, leaf)


def _disagreement(
    kind: type[Exception], op: str, trees: Sequence[Flat], names: Sequence[str], leaf: int
) -> Exception:
    got = " and ".join(f"{tree.types[leaf]} from {name}" for tree, name in zip(trees, names))
    return error(kind, op, f"one type for {trees[0].label(leaf)}", got)


def converted(tree: Flat, kinds: Kinds) -> Flat:
    arrays = [settle(x, dtype) for x, (dtype, _) in zip(tree.arrays, kinds)]
    return tree._replace(arrays=arrays, weak=tuple(weak for _, weak in kinds))


def giving(fun: Closure, kinds: Kinds, op: str) -> Closure:
    """`fun` with its first results converted."""
    if all(t.dtype == dtype for t, (dtype, _) in zip(fun.program.output_types, kinds)):
        return fun

    def converting(*args: Array) -> list[Array]:
        results = fun(*args)
        return [settle(y, dtype) for y, (dtype, _) in zip(results, kinds)] + results[len(kinds) :]

    return Closure.of(converting, fun.program.input_types[len(fun.captured) :], op)


def stable_carry(
    op: str, init: Flat, trace: Callable[[Flat], tuple[Closure, Flat]]
) -> tuple[Any, Flat]:
    """Trace a loop's body until its carry keeps its types; give the body and the first carry.

    `trace(carry)` gives the staged body and the carry that it returned.
    """
    names, carry = ("the initial carry", "the body's result"), init
    tried: list[Kinds] = []
    while True:
        body, result = trace(carry)
        kinds = common_kinds(op, [init, result], names)
        tried.append(kinds_of(carry))
        if kinds in tried:
            break
        carry = converted(init, kinds)
    expect_kinds(op, [init, result], names, tried[-1])
    return giving(body, tried[-1], op), carry
