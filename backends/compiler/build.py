"""Constructors for value nodes, which fold what is known at compile time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import DType, Primitive, Var
from genesis_fn.primitives.core.dtypes import BOOL, INT64, KIND

from . import index as ix
from .nodes import FALSE, TRUE, Node, all_of, constant, make, number, transform

_WEIGHTS = {
    **dict.fromkeys(("div", "sqrt", "logistic", "exp"), 8),
    **dict.fromkeys(("exp2", "rsqrt"), 4),
    **dict.fromkeys(("floor_divide", "remainder"), 20),
    "pow": 60,
}


def weight(primitive: Primitive) -> int:
    """About how many instructions an elementwise op takes."""
    return _WEIGHTS.get(primitive.name, 20 if "libdevice" in str(primitive.triton) else 1)


def value(index: Node, dtype: DType) -> Node:
    return (
        constant(index.low, dtype) if ix.is_fixed(index) else make("value", (index,), None, dtype)
    )


def as_index(node: Node) -> Node | None:
    """An integer value as index arithmetic, if it is made of axes and constants."""
    if node.op == "value":
        return node.args[0]
    return ix.fixed(number(node)) if node.op == "constant" and KIND[node.dtype] in "iu" else None


def fits(index: Node, dtype: DType) -> bool:
    limits = np.iinfo(dtype)
    return bool(limits.min <= index.low and index.high <= limits.max)


def _on_indices(primitive: Primitive, dtype: DType, *args: Node) -> Node | None:
    """Integer ops on positions stay index arithmetic, where masks and addresses can be analysed."""
    first, last = args[0], args[-1]
    if primitive in (ew.less_p, ew.less_equal_p):
        return ix.nonnegative(ix.affine([(last, 1), (first, -1)], -(primitive is ew.less_p)))
    result = None
    if primitive in (ew.add_p, ew.sub_p):
        result = ix.affine([(first, 1), (last, 1 if primitive is ew.add_p else -1)])
    elif primitive is ew.neg_p:
        result = ix.shift(first, 0, -1)
    elif primitive is ew.mul_p and any(map(ix.is_fixed, args)):
        result = ix.shift(first, 0, last.low) if ix.is_fixed(last) else ix.shift(last, 0, first.low)
    elif primitive in (ew.floor_divide_p, ew.remainder_p) and ix.is_fixed(last) and last.low > 0:
        result = ix.divide(first, last.low)[primitive is ew.remainder_p]
    elif primitive is ew.cast_p and KIND[dtype] in "iu":
        result = first
    elif primitive in (ew.maximum_p, ew.minimum_p):
        low, high = sorted(args, key=lambda index: index.low)
        if low.high <= high.low:
            result = high if primitive is ew.maximum_p else low
    return value(result, dtype) if result is not None and fits(result, dtype) else None


def apply(primitive: Primitive, args: Sequence[Node], dtype: DType, /, **params: Any) -> Node:
    if primitive is ew.select_p and (args[0] in (TRUE, FALSE) or args[1] is args[2]):
        return args[2] if args[0] is FALSE else args[1]
    if primitive is ew.and_p and dtype == BOOL:
        return all_of(*args)
    if primitive is ew.not_p and args[0].op == "nonnegative":
        return ix.nonnegative(ix.shift(args[0].args[0], -1, -1))
    if primitive is ew.cast_p:
        if args[0].dtype == dtype:
            return args[0]
        params = {"dtype": dtype}
    if all(arg.op == "constant" for arg in args) and primitive.forward is not None:
        with np.errstate(all="ignore"):
            operands = [np.frombuffer(arg.attr, arg.dtype).reshape(()) for arg in args]
            return constant(primitive.forward(*operands, **params), dtype)
    indices: list[Any] = [as_index(arg) for arg in args]
    if None not in indices and (folded := _on_indices(primitive, dtype, *indices)):
        return folded
    return make("apply", args, (primitive, tuple(params.items())), dtype)


def cast(x: Node, dtype: DType) -> Node:
    return apply(ew.cast_p, [x], dtype)


def binary(primitive: Primitive, x: Node, y: Node) -> Node:
    return apply(primitive, [x, y], x.dtype)


def select(condition: Node, x: Node, y: Node) -> Node:
    return apply(ew.select_p, [condition, x, y], x.dtype)


def equal(x: Node, y: Node) -> Node:
    """Whether two indices are equal."""
    return ix.inside([ix.affine([(x, 1), (y, -1)])], [1])


def load(buffer: Var, address: Node, guard: Node = TRUE) -> Node:
    dtype = buffer.type.dtype
    return constant(0, dtype) if guard is FALSE else make("load", (address, guard), buffer, dtype)


def store(
    buffer: Var,
    address: Node,
    x: Node,
    domain: Sequence[Node],
    guard: Node = TRUE,
    combine: str | None = None,
) -> Node:
    return make("store", (address, x, guard, *domain), (buffer, combine), x.dtype)


def zero_unless(condition: Node, x: Node) -> Node:
    """A guarded load can still be copied asynchronously, which a select after it would prevent."""
    if x.op == "load":
        return load(x.attr, x.args[0], all_of(x.args[1], condition))
    return select(condition, x, constant(0, x.dtype))


def position(x: Node, size: int) -> tuple[Node, Node]:
    """An integer value as an index into `size` elements, and whether it is in range."""
    if (index := as_index(x)) is not None:
        return index, ix.inside([index], [size])
    valid = TRUE
    if x.op != "checked" or x.attr[0] > size:
        last = constant(min(size - 1, np.iinfo(x.dtype).max), x.dtype)
        ends = (constant(0, x.dtype), x), (x, last)
        valid = all_of(*(apply(ew.less_equal_p, pair, BOOL) for pair in ends))
    return bounded(select(valid, x, constant(0, x.dtype)), size), valid


def bounded(x: Node, size: int) -> Node:
    return as_index(x) or make("bounded", (x,), size, INT64, 0, size - 1)


def renamed(node: Node, old: Sequence[Node], new: Sequence[Node]) -> Node:
    """`node` with other names for some axes, which is free if they are whole on chip."""
    pairs = [(a, b) for a, b in zip(old, new) if a is not b and a in node.axes]
    if not pairs:
        return node
    return make("rename", (node, *(a for a, _ in pairs), *(b for _, b in pairs)), None, node.dtype)


def rebuild(node: Node, args: list[Node]) -> Node:
    """`node` with other arguments, simplified anew."""
    if node.args == tuple(args):
        return node
    match node.op:
        case "affine":
            return ix.affine(zip(args, node.attr[0]), node.attr[1])
        case "quotient" | "modulo":
            return ix.divide(args[0], node.attr)[node.op == "modulo"]
        case "nonnegative":
            return ix.nonnegative(args[0])
        case "all":
            return all_of(*args)
        case "value":
            return value(args[0], node.dtype)
        case "load":
            return load(node.attr, *args)
        case "apply":
            return apply(node.attr[0], args, node.dtype, **dict(node.attr[1]))
    return make(node.op, args, node.attr, node.dtype, node.low, node.high)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    return transform(roots, rebuild, replacements)
