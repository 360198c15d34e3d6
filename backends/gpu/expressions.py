"""The Triton text of one node, given names for its arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from genesis_fn.backends.compiler import index as ix
from genesis_fn.backends.compiler.nodes import Node, number
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import DType, error
from genesis_fn.primitives.core.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, KIND

from .layouts import LaidOut

_IN_16_BITS = (ew.add_p, ew.sub_p, ew.mul_p, ew.select_p, ew.bitcast_p)


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{dtype.name}"


def literal(value: Any, dtype: DType, shape: Sequence[int] = ()) -> str:
    if KIND[dtype] == "f" and value == 0 and math.copysign(1, value) < 0:  # Triton drops the sign
        bits = np.dtype(f"u{dtype.itemsize}")
        sign = literal(1 << 8 * dtype.itemsize - 1, bits, shape)
        return f"{sign}.to({type_name(dtype)}, bitcast=True)"
    if dtype in HALVES:
        return f"{literal(value, FLOAT32, shape)}.to({type_name(dtype)})"
    text = repr(value) if math.isfinite(value) else f'float("{value}")'
    return f"tl.full({tuple(shape)}, {int(value) if dtype == BOOL else text}, {type_name(dtype)})"


def converted(text: str, source: DType, target: DType) -> str:
    if source == target:
        return text
    if source in HALVES and target != FLOAT32:
        return converted(f"{text}.to(tl.float32)", FLOAT32, target)
    if target == BOOL:
        return f"~({text} == 0)"
    if KIND[source] == "f" and KIND[target] in "iu":
        limits = np.iinfo(target)
        ends = (
            literal(end, dtype) for end in (limits.min, limits.max) for dtype in (source, target)
        )
        return f"ops.saturate({text}, {', '.join(ends)})"
    if target in HALVES and source not in (FLOAT32, np.int8):
        text += ".to(tl.float32)"
    return f"{text}.to({type_name(target)})"


def elementwise(node: Node, args: Sequence[str]) -> str:
    primitive, params = node.attr
    dtype = node.args[-1].dtype
    if primitive is ew.cast_p:
        return converted(args[0], dtype, node.dtype)
    template = primitive.triton
    if not isinstance(template, str):
        template = next((text for kinds, text in template.items() if KIND[dtype] in kinds), None)
    if template is None:
        raise error(NotImplementedError, primitive.name, f"a Triton expression for {dtype}", "none")
    widen = dtype in HALVES and primitive not in _IN_16_BITS
    if widen:
        args = [converted(text, arg.dtype, FLOAT32) for text, arg in zip(args, node.args)]
    # Only dtypes and numbers are written into the source; text stays out of it.
    fields = {k: type_name(v) for k, v in params if isinstance(v, np.dtype)}
    fields |= {k: f"({v!r})" for k, v in params if type(v) in (bool, int, float)}
    text: str = template.format(*args, **fields, kind=KIND[dtype], bits=8 * dtype.itemsize)
    return f"({text}).to({type_name(node.dtype)})" if widen and node.dtype != BOOL else text


def reach(index: Node) -> int:
    """The largest magnitude of an index, or of any step on the way to it."""
    coefficients, offset = ix.terms(index)
    return abs(offset) + sum(abs(c) * max(-a.low, a.high) for a, c in coefficients.items())


def is_wide(index: Node) -> bool:
    return reach(index) >= 2**31


def linear(terms: Sequence[tuple[str, int]], offset: int = 0) -> str:
    parts = [name if factor == 1 else f"{name} * {factor}" for name, factor in terms]
    return " + ".join(parts + [str(offset)] * bool(offset or not parts)).replace("+ -", "- ")


def expression(node: Node, args: Sequence[str]) -> str:
    match node.op:
        case "constant":
            return literal(number(node), node.dtype)
        case "apply":
            return elementwise(node, args)
        case "fma":
            return f"ops.fma({', '.join(args)})"
        case "all":
            return " & ".join(args)
        case "value":
            return f"{args[0]}.to({type_name(node.dtype)})"
        case "bounded":
            return f"{args[0]}.to(tl.int{64 if is_wide(node) else 32})"
        case "quotient" | "modulo":
            text = f"{args[0]} {'//' if node.op == 'quotient' else '%'} {node.attr}"
            return f"({text}).to(tl.int32)" if is_wide(node.args[0]) and not is_wide(node) else text
    raise AssertionError(node)


def dot(x: str, y: str, total: str, node: Node) -> str:
    precision = node.attr.precision
    if node.args[0].dtype in HALVES:
        return f"tl.dot({x}, {y}, {total})"
    if precision == "tensorfloat32" and not isinstance(precision, LaidOut):
        x, y = f"ops.round_tf32({x})", f"ops.round_tf32({y})"
    if precision == "bfloat16":
        return f"tl.dot({x}.to(tl.bfloat16), {y}.to(tl.bfloat16), {total})"
    mode = "tf32x3" if precision == "float32" else "tf32"
    return f'tl.dot({x}, {y}, {total}, input_precision="{mode}")'


def along(tile: str, how: str, dimension: int, rank: int) -> str:
    if how not in ("sort", "merge"):
        return f"tl.associative_scan({tile}, {dimension}, ops.{how})"
    call = "tl.sort" if how == "sort" else "tl.bitonic_merge"
    if dimension == rank - 1:
        return f"{call}({tile})"
    swap = tuple({dimension: rank - 1, rank - 1: dimension}.get(n, n) for n in range(rank))
    return f"tl.permute({call}(tl.permute({tile}, {swap})), {swap})"


def lowest(dtype: DType) -> str:
    return literal(float(np.finfo(FLOAT64 if dtype == FLOAT64 else FLOAT32).min), dtype)
