"""Replay a program through a table of rewrites, merging duplicates as it goes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import indexing, shape
from genesis_fn.primitives.control import scan_p, switch_p, while_p
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    HostArray,
    Params,
    Primitive,
    Program,
    Var,
    scalar,
)
from genesis_fn.primitives.core.dtypes import INEXACT
from genesis_fn.primitives.core.staging import StagedTracer, StagingTrace
from genesis_fn.primitives.reduce import Reduction

from .dead_code import without_dead_code

# `(simplifier, *args, **params)` gives a replacement, or None to leave the op to the next rule.
Rewrite: TypeAlias = Callable[..., Any]
Rewrites: TypeAlias = Mapping[Primitive, Sequence[Rewrite]]


class Op(NamedTuple):
    primitive: Primitive | None
    args: Sequence[Array] = ()
    params: Params = {}  # noqa: RUF012


def known(x: Array) -> Any:
    """The value of a scalar constant, or None."""
    return x.data.item() if isinstance(x, HostArray) and not x.shape else None


class Simplifier(StagingTrace):
    """`runs(primitive)` says whether the backend takes an op as it is, or needs it expanded."""

    def __init__(
        self, source: Program, rewrites: Rewrites, runs: Callable[[Primitive], bool]
    ) -> None:
        super().__init__("jit")
        self.source, self.rewrites, self.runs = source, rewrites, runs
        self.ops: dict[Var, Op] = {}
        self.notes: dict[Any, Any] = {}  # what one rewrite leaves for another

    def op(self, x: Array) -> Op:
        """What computed `x`."""
        return self.ops.get(x.variable, Op(None)) if isinstance(x, StagedTracer) else Op(None)

    def program_applies(self, primitive: Primitive, type: ArrayType) -> bool:
        """Whether the program has this op on an operand of this type, before or after here."""
        equations = self.source.equations
        return any(eq.primitive is primitive and eq.inputs[0].type == type for eq in equations)

    def uniform(self, x: Array) -> Any:
        """The value of every element of `x`, if that is one constant."""
        op = self.op(x)
        return known(op.args[0] if op.primitive is shape.broadcast_p else x)

    def counted_axis(self, x: Array) -> int | None:
        """The axis along which `x` counts from 0, if that is all it does."""
        op, axis = self.op(x), 0
        if op.primitive is shape.broadcast_p and len(op.params["axes"]) == 1:
            op, axis = self.op(op.args[0]), op.params["axes"][0]
        return axis if op.primitive is shape.iota_p else None

    def emit(self, primitive: Primitive, *args: Array, **params: Any) -> Any:
        """Record an op without rewriting it."""
        result = super().process(primitive, args, params)
        if primitive.multiple:
            return [y if y.size else shape.zeros(y.type) for y in result]
        self.ops.setdefault(result.variable, Op(primitive, args, params))
        return result

    def nested(self, program: Program) -> Program:
        return simplify(program, self.rewrites, self.runs)

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        general = (_empty, _elementwise) if primitive.pointwise else (_empty,)
        for rule in general:
            if (result := rule(self, primitive, args, params)) is not None:
                return result
        for rewrite in self.rewrites.get(primitive, ()):
            if (result := rewrite(self, *args, **params)) is not None:
                return result
        if primitive.expand is not None and not self.runs(primitive):
            return primitive.expand(*args, **params)
        return self.emit(primitive, *args, **params)


def simplify(program: Program, rewrites: Rewrites, runs: Callable[[Primitive], bool]) -> Program:
    with Simplifier(without_dead_code(program), rewrites, runs) as simplifier:
        args = [StagedTracer(simplifier, Var(type)) for type in program.input_types]
        result, captured = simplifier.program(args, simplifier.source(*args))
    if captured:
        raise TypeError(f"an `expand` rule may not use constant arrays, got a {captured[0].type}")
    return without_dead_code(result)


def _empty(s: Simplifier, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
    """Ops on no elements, which leaves every array that a kernel touches with at least one."""
    if primitive.multiple or (primitive is shape.broadcast_p and known(args[0]) is not None):
        return None
    operands_filled = all(0 not in x.type.shape for x in args)
    if operands_filled and primitive.pointwise:
        return None
    (type,) = primitive.result_types(args, params)
    if operands_filled and type.size:
        return None
    if type.size and isinstance(primitive, Reduction):
        return shape.full(type, primitive.identity(type.dtype))
    if type.size and primitive is shape.concatenate_p:
        return shape.concatenate([x for x in args if x.size], params["axis"])
    if primitive in (indexing.scatter_p, indexing.dynamic_update_slice_p):
        return args[0]
    return shape.zeros(type) if primitive.linear or not type.size else None


def _elementwise(s: Simplifier, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
    """Fold constants, and compute before a broadcast what does not vary along it."""
    if primitive.forward is not None and all(known(x) is not None for x in args):
        (type,) = primitive.result_types(args, params)
        try:
            with np.errstate(all="ignore"):
                value = primitive.forward(*[x.read() for x in args], **params)
        except IndexError:  # left for run time, as the branch that it is in may not be taken
            return None
        return scalar(np.asarray(value, type.dtype), type.dtype)
    ops = [s.op(x) for x in args]
    if all(op.primitive is not shape.broadcast_p for op in ops):
        return None
    full = max((x.shape for x in args), key=len)
    sources = [
        (op.args[0], op.params["axes"]) if op.primitive is shape.broadcast_p else (x, range(x.ndim))
        for x, op in zip(args, ops)
    ]
    axes = sorted({axis for _, own in sources for axis in own})
    small = [full[axis] for axis in axes]
    reduced = [
        shape.broadcast(x, small, [axes.index(a) for a in own]) if own else x for x, own in sources
    ]
    if all(new is old for new, old in zip(reduced, args)):
        return None
    return shape.broadcast(primitive.bind(*reduced, **params), full, axes)


def _neutral(value: int, commutes: bool = True) -> Rewrite:
    def rewrite(s: Simplifier, x: Array, y: Array) -> Array | None:
        # x + 0.0 turns -0.0 into 0.0, so only integers drop a zero.
        if value == 0 and x.dtype in INEXACT:
            return None
        return x if known(y) == value else y if commutes and known(x) == value else None

    return rewrite


def _exact_reciprocal(s: Simplifier, x: Array, y: Array) -> Array | None:
    divisor = known(y)
    exact = isinstance(divisor, float) and 1 <= divisor <= 2**14 and math.frexp(divisor)[0] == 0.5
    return x * ew.like(x, 1 / divisor) if exact else None


def _select(s: Simplifier, condition: Array, x: Array, y: Array) -> Array | None:
    if known(condition) is None and x is not y:
        return None
    chosen = x if known(condition) else y
    return shape.broadcast(chosen, max((a.shape for a in (condition, x, y)), key=len))


def _cast(s: Simplifier, x: Array, *, dtype: Any) -> Array | None:
    op = s.op(x)
    if op.primitive is ew.cast_p and op.args[0].dtype in INEXACT and x.dtype in INEXACT:
        exact = np.can_cast(op.args[0].dtype, x.dtype) and x.dtype.kind == "f"
        return ew.cast(op.args[0], dtype) if exact else None
    return None


def _twice(s: Simplifier, x: Array, primitive: Primitive) -> Array | None:
    return s.op(x).args[0] if s.op(x).primitive is primitive else None


def _reshape(s: Simplifier, x: Array, *, shape: tuple[int, ...]) -> Array | None:
    return _reshaped(s, x, shape)


def _reshaped(s: Simplifier, x: Array, sizes: tuple[int, ...]) -> Array | None:
    op = s.op(x)
    if op.primitive is shape.reshape_p:
        return shape.reshape(op.args[0], sizes)
    if op.primitive is shape.broadcast_p:
        if op.args[0].size == 1:
            return shape.broadcast(shape.reshape(op.args[0], ()), sizes)
        old, new = ([a for a, n in enumerate(dims) if n != 1] for dims in (x.shape, sizes))
        if [x.shape[a] for a in old] == [sizes[a] for a in new]:
            axes = [new[old.index(a)] for a in op.params["axes"] if a in old]
            return shape.broadcast(shape.reshape(op.args[0], [sizes[a] for a in axes]), sizes, axes)
    return None


def _transpose(s: Simplifier, x: Array, *, order: tuple[int, ...]) -> Array | None:
    op = s.op(x)
    if op.primitive is shape.transpose_p:
        return shape.transpose(op.args[0], [op.params["order"][axis] for axis in order])
    if op.primitive is shape.broadcast_p:
        moved = [order.index(axis) for axis in op.params["axes"]]
        inner = shape.transpose(op.args[0], np.argsort(moved).tolist())
        return shape.broadcast(inner, [x.shape[axis] for axis in order], sorted(moved))
    return None


def _broadcast(s: Simplifier, x: Array, **params: Any) -> Array | None:
    op, sizes, axes = s.op(x), params["shape"], params["axes"]
    if op.primitive is shape.broadcast_p:
        return shape.broadcast(op.args[0], sizes, [axes[axis] for axis in op.params["axes"]])
    return x if x.shape == sizes else None


def _slice(s: Simplifier, x: Array, **params: tuple[int, ...]) -> Array | None:
    op, starts, sizes, steps = s.op(x), params["starts"], params["sizes"], params["steps"]
    if op.primitive is shape.broadcast_p:
        axes = op.params["axes"]
        ranges = ([values[axis] for axis in axes] for values in (starts, sizes, steps))
        return shape.broadcast(shape.static_slice(op.args[0], *ranges), sizes, axes)
    if op.primitive is shape.concatenate_p:
        axis = op.params["axis"]
        first = starts[axis]
        for part in op.args:
            if first >= 0 and first + (sizes[axis] - 1) * steps[axis] < part.shape[axis]:
                return shape.static_slice(part, shape.replaced(starts, axis, first), sizes, steps)
            first -= part.shape[axis]
    return None


def _joined_pads(s: Simplifier, x: Array, y: Array) -> Array | None:
    """The gradients of adjacent slices are pieces of one array: no zeros need to be added."""
    ops = s.op(x), s.op(y)
    if any(op.primitive is not shape.pad_p for op in ops):
        return None
    first, second = sorted(ops, key=lambda op: op.params["padding"])
    before, after = first.params["padding"], second.params["padding"]
    differing = [axis for axis in range(x.ndim) if before[axis] != after[axis]]
    if len(differing) != 1:
        return None
    (axis,) = differing
    (low, _, gap), (start, high, other_gap) = before[axis], after[axis]
    if gap or other_gap or start != low + first.args[0].shape[axis]:
        return None
    joined = shape.concatenate([first.args[0], second.args[0]], axis)
    return shape.pad(joined, shape.replaced(before, axis, (low, high, 0)))


def _update_in_place(s: Simplifier, *args: Array) -> Array | None:
    """`total + scatter(zeros)` updates `total`, so the gradient of `x[i]` in a loop is not O(n)."""
    for total, sparse in (args, args[::-1]):
        op = s.op(sparse)
        if total.type != sparse.type or not op.args or s.uniform(op.args[0]) != 0:
            continue
        if op.primitive is indexing.scatter_p and op.params["combine"] == "add":
            return indexing.scatter_p.bind(total, *op.args[1:], **op.params)
        if op.primitive is indexing.dynamic_update_slice_p:
            update, *starts = op.args[1:]
            before = indexing.dynamic_slice(total, starts, update.shape[: len(starts)])
            return indexing.dynamic_update_slice(total, before + update, starts)
    return None


def _concatenate(s: Simplifier, *parts: Array, axis: int) -> Array | None:
    ops = [s.op(part) for part in parts]
    nested = [op.primitive is shape.concatenate_p and op.params["axis"] == axis for op in ops]
    flat = [
        x for part, op, inner in zip(parts, ops, nested) for x in (op.args if inner else [part])
    ]
    return shape.concatenate(flat, axis) if any(nested) and len(flat) <= 16 else None


def _switch(s: Simplifier, index: Array, *args: Array, branches: tuple[Program, ...]) -> Any:
    if (chosen := known(index)) is not None:
        return branches[min(max(chosen, 0), len(branches) - 1)](*args)
    index = ew.minimum(ew.maximum(index, ew.like(index, 0)), ew.like(index, len(branches) - 1))
    return s.emit(switch_p, index, *args, branches=tuple(map(s.nested, branches)))


def _while(s: Simplifier, *args: Array, test: Program, body: Program, consts: int) -> Any:
    return s.emit(while_p, *args, test=s.nested(test), body=s.nested(body), consts=consts)


def _scan(s: Simplifier, *args: Array, body: Program, **params: Any) -> Any:
    if params["length"]:
        return s.emit(scan_p, *args, body=s.nested(body), **params)
    types, first = scan_p.result_types(args, {"body": body, **params}), params["consts"]
    return [*args[first : first + params["carries"]], *map(shape.zeros, types[params["carries"] :])]


BASIC: Rewrites = {
    ew.add_p: [_neutral(0), _joined_pads, _update_in_place],
    ew.sub_p: [_neutral(0, commutes=False)],
    ew.mul_p: [_neutral(1)],
    ew.div_p: [_exact_reciprocal],
    ew.neg_p: [lambda s, x: _twice(s, x, ew.neg_p)],
    ew.not_p: [lambda s, x: _twice(s, x, ew.not_p)],
    ew.stop_gradient_p: [lambda s, x: x],
    ew.select_p: [_select],
    ew.cast_p: [_cast],
    shape.reshape_p: [_reshape],
    shape.transpose_p: [_transpose],
    shape.broadcast_p: [_broadcast],
    shape.slice_p: [_slice],
    shape.concatenate_p: [_concatenate],
    switch_p: [_switch],
    while_p: [_while],
    scan_p: [_scan],
}


def combined(*tables: Rewrites) -> Rewrites:
    """One table, in which the rules of earlier tables are tried first."""
    return {p: [rule for t in tables for rule in t.get(p, ())] for table in tables for p in table}
