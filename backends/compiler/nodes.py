"""The expressions that kernels are made of.

A node is a function of axes. Equal nodes are one object, so sharing needs no pass of its own.

    op          args                              attr
    axis                                          (size, whether it counts a loop's steps)
    affine      atoms                             (their coefficients, a constant)
    quotient    index                             divisor
    modulo      index                             divisor
    bounded     an integer value in [0, n)        n
    nonnegative index
    all         bools
    value       index                             (the index as a value of the node's dtype)
    constant                                      its bytes
    load        address, guard                    buffer; 0 where the guard is false
    store       address, value, guard, *domain    (buffer, None or how it combines atomically)
    apply       operands                          (elementwise primitive, params)
    fma         three operands
    checked     integer value, guard              (axis size, user's line)
    reduce      operand, [decay]                  `Fold`
    dot         two operands, [decay]             `Fold`
    terms       sums over the same axes           the first one's `Fold`; they are added up
    along       value, the axis of its rows       see `along_row_p`
    running     a max `reduce`, *its axes         whether the current block is included
    rename      value, *old axes, *new axes
    carry       step axis, *its axes              position among the loop's carries
    loop        see `LoopParts`                   (step axis, number of carries)
    result      loop, carry
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from genesis_fn.primitives.core import DType, Primitive
from genesis_fn.primitives.core.dtypes import BOOL, INT64

INDEX_OPS = frozenset({"axis", "affine", "quotient", "modulo", "bounded"})
FOLDS = ("reduce", "dot")
_serials = itertools.count()
_interned: WeakValueDictionary[Any, Node] = WeakValueDictionary()


class Node:
    __slots__ = ("__weakref__", "args", "attr", "axes", "dtype", "high", "low", "op", "serial")

    op: str
    args: tuple[Node, ...]
    attr: Any
    dtype: DType
    axes: frozenset[Node]  # those that it varies along
    low: int  # bounds of an index
    high: int
    serial: int

    @property
    def size(self) -> int:
        """An axis's length."""
        return self.high + 1

    @property
    def sequential(self) -> bool:
        return bool(self.attr[1])

    def applies(self, *primitives: Primitive) -> bool:
        return self.op == "apply" and self.attr[0] in primitives

    def __repr__(self) -> str:
        return f"{self.op}#{self.serial}"


class Fold(NamedTuple):
    """What a `reduce` or a `dot` does. With a decay, the total is scaled by it at each block."""

    axes: frozenset[Node]
    combine: Primitive
    precision: str | None = None
    recomputed: bool = False  # other kernels compute this dot too, and must get the same bits


class LoopParts(NamedTuple):
    carries: Sequence[Node]
    initial: Sequence[Node]
    following: Sequence[Node]
    test: Node  # the loop also ends when this is false in every lane
    stores: Sequence[Node]

    @staticmethod
    def of(loop: Node) -> LoopParts:
        n, args = loop.attr[1], loop.args
        return LoopParts(
            args[:n], args[n : 2 * n], args[2 * n : 3 * n], args[3 * n], args[3 * n + 1 :]
        )


def axes_of(nodes: Iterable[Node]) -> frozenset[Node]:
    return frozenset[Node]().union(*[node.axes for node in nodes])


def _free_axes(op: str, args: tuple[Node, ...], attr: Any) -> frozenset[Node]:
    if len(args) == 1 and op not in FOLDS:
        return args[0].axes
    if op == "rename":
        old, new = renaming(args)
        return args[0].axes - axes_of(old) | axes_of(new)
    if op == "running" and args[0].op == "accumulate":
        return axes_of([args[0].attr, *args[1:]])
    if op == "result":
        outer_steps = frozenset(axis for axis in args[0].axes if axis.sequential)
        return axes_of(args[1].args[1:]) | outer_steps
    axes = axes_of(args)
    return axes - attr.axes if op in FOLDS else axes - {attr[0]} if op == "loop" else axes


def renaming(args: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
    count = len(args) // 2
    return args[1 : 1 + count], args[1 + count :]


def make(
    op: str, args: Iterable[Node], attr: Any, dtype: DType, low: int = 0, high: int = 0
) -> Node:
    args = tuple(args)
    key = op, args, attr, dtype
    node = _interned.get(key)
    if node is None:
        node = Node()
        node.op, node.args, node.attr, node.dtype = key
        node.low, node.high, node.serial = low, high, next(_serials)
        node.axes = _free_axes(op, args, attr)
        _interned[key] = node
    return node


def new_axis(size: int, sequential: bool = False) -> Node:
    axis = Node()
    axis.op, axis.args, axis.attr, axis.dtype = "axis", (), (size, sequential), INT64
    axis.low, axis.high, axis.serial = 0, size - 1, next(_serials)
    axis.axes = frozenset({axis})
    return axis


def ordered(nodes: Iterable[Node]) -> list[Node]:
    """`nodes` by age: an order that is the same in every run, unlike a set's."""
    return sorted(nodes, key=lambda node: node.serial)


def constant(value: Any, dtype: DType) -> Node:
    return make("constant", (), np.asarray(value).astype(dtype).tobytes(), dtype)


def number(node: Node) -> Any:
    """The value of a constant node, or None for any other."""
    return np.frombuffer(node.attr, node.dtype)[0].item() if node.op == "constant" else None


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


def all_of(*conditions: Node) -> Node:
    parts = dict.fromkeys(part for c in conditions for part in (c.args if c.op == "all" else (c,)))
    parts.pop(TRUE, None)
    if FALSE in parts:
        return FALSE
    return make("all", ordered(parts), None, BOOL) if len(parts) > 1 else next(iter(parts), TRUE)


@lru_cache(maxsize=1024)
def footprint(access: Node) -> int:
    """The bytes that a load or a store touches, at most."""
    buffer = access.attr if access.op == "load" else access.attr[0]
    elements = math.prod(axis.size for axis in access.args[0].axes)
    return min(elements, buffer.type.size) * access.dtype.itemsize


def postorder(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Every node under `roots` that is not `known`, each after its arguments."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Any, Any]] = [(None, iter(roots))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen and child not in known:
                seen.add(child)
                stack.append((child, iter(child.args)))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def earliest_first(roots: Sequence[Node]) -> list[Node]:
    """`roots` by how many dots they wait for in a row. In this order values die soonest."""
    depth: dict[Node, int] = {}
    for node in postorder(roots):
        depth[node] = max([depth[arg] for arg in node.args], default=0) + (node.op == "dot")
    return sorted(roots, key=lambda root: depth[root] - (root.op == "dot"))


def transform(
    roots: Sequence[Node],
    build: Callable[[Node, list[Node]], Node],
    replacements: Mapping[Node, Node],
) -> list[Node]:
    """`roots` with `replacements` made, and each other node passed to `build` with its new args."""
    new = dict(replacements)
    for node in postorder(roots, replacements):
        new[node] = build(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]
