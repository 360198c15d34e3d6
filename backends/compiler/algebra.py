"""Rewrites that do less arithmetic: they reorder and rescale sums, and nothing more."""

import math
from collections.abc import Sequence
from itertools import permutations
from typing import Any, NamedTuple

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape
from genesis_fn.primitives.core import Array, DType, Shape, dtypes, scalar
from genesis_fn.primitives.core.dtypes import FLOAT64, KIND
from genesis_fn.primitives.dot import Labels, Spec, dot, dot_p
from genesis_fn.primitives.reduce import other_axes, reduce_max_p, reduce_sum, reduce_sum_p

from .simplify import Op, Rewrites, Simplifier

MOST_FACTORS = 12


def arranged(x: Array, labels: Sequence[int], target: Sequence[int], sizes: Sequence[int]) -> Array:
    """`x`, whose axes are `labels`, transposed and broadcast to have the axes `target`."""
    present = [label for label in target if label in labels]
    x = shape.transpose(x, [labels.index(label) for label in present])
    return shape.broadcast(x, sizes, [target.index(label) for label in present])


def _summed(x: Array, labels: Sequence[int], kept: Any) -> tuple[Array, Labels]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return reduce_sum(x, axes), tuple(label for label in labels if label in kept)


def _dot_of_views(s: Simplifier, *args: Array, spec: Spec, precision: str, dtype: DType) -> Any:
    """A transposed operand only needs other labels, and a broadcast one makes the dot smaller."""
    for side, x in enumerate(args):
        op, labels = s.op(x), spec[side]
        if op.primitive is shape.transpose_p:
            inner = tuple(labels[op.params["order"].index(axis)] for axis in range(x.ndim))
        elif op.primitive is shape.broadcast_p:
            inner = tuple(labels[axis] for axis in op.params["axes"])
            if x.dtype != dtype and not set(spec.contracted) <= set(inner):
                continue  # summing first would round to the operands' dtype
        else:
            continue
        other, theirs = _summed(args[1 - side], spec[1 - side], {*inner, *spec.out})
        out = [label for label in spec.out if label in inner or label in theirs]
        pair = (op.args[0], inner), (other, theirs)
        (left, a), (right, b) = pair[::-1] if side else pair
        sizes = spec.sizes(args[0].shape, args[1].shape)
        result = dot(left, right, (a, b, out), precision, dtype)
        return arranged(result, out, spec.out, [sizes[label] for label in spec.out])
    return None


def _uncast(s: Simplifier, x: Array) -> Array:
    while (op := s.op(x)).primitive is ew.cast_p and KIND[op.args[0].dtype] == "f":
        x = op.args[0]
    return x


def _is_shifted(s: Simplifier, exponent: Array) -> bool:
    """Whether `exponent` is `x - max(x)`, so that a sum of its exponentials cannot overflow."""
    op = s.op(exponent)
    if op.primitive is ew.mul_p and (s.uniform(op.args[1]) or 0) > 0:
        op = s.op(op.args[0])
    if op.primitive is not ew.sub_p or s.op(op.args[1]).primitive is not shape.broadcast_p:
        return False
    peak = s.op(s.op(op.args[1]).args[0])
    return peak.primitive is reduce_max_p and peak.args[0] is op.args[0]


def _softmax_in(s: Simplifier, x: Array) -> Op | None:
    """The op that scales `exp(y - max(y))` by a broadcast value to give `x`, if one does."""
    op = s.op(_uncast(s, x))
    if op.primitive not in (ew.mul_p, ew.div_p):
        return None
    weights, scale = map(s.op, op.args)
    fits = weights.primitive in (ew.exp_p, ew.exp2_p) and scale.primitive is shape.broadcast_p
    return op if fits and _is_shifted(s, weights.args[0]) else None


def _normalise_last(s: Simplifier, *args: Array, spec: Spec, precision: str, dtype: DType) -> Any:
    """`softmax(x) @ v` divides after the dot, which then need not wait for the weights' sum."""
    for side, x in enumerate(args):
        if (op := _softmax_in(s, x)) is None or not spec.contracted:
            continue
        weights, spread = op.args[0], s.op(op.args[1])
        labels = [spec[side][axis] for axis in spread.params["axes"]]
        if set(labels) & set(spec.contracted):
            continue
        # The backward pass asks for the same product, perhaps with its axes in another order.
        names = list(dict.fromkeys(spec[side] + spec[1 - side]))
        left, right, out = (
            [names.index(a) for a in axes] for axes in (spec[side], spec[1 - side], spec.out)
        )
        key = "average", id(x), id(args[1 - side]), *right, frozenset(out), dtype
        if key not in s.notes:
            wide = dtypes.accumulator(dtypes.promote_types(dtype, weights.dtype))
            operands = ew.cast(weights, x.dtype), args[1 - side]
            total = dot(*operands, (left, right, out), precision, wide)
            scale = arranged(ew.cast(spread.args[0], wide), labels, spec.out, total.shape)
            s.notes[key] = out, ew.cast(op.primitive.bind(total, scale), dtype)  # type: ignore[union-attr]
        order, average = s.notes[key]
        return shape.transpose(average, [order.index(label) for label in out])
    return None


def _sum_of_no_axes(s: Simplifier, x: Array, *, axes: Shape) -> Array | None:
    return None if axes else x


def _sum_through_average(s: Simplifier, x: Array, *, axes: Shape) -> Array | None:
    """`sum(p * (g @ v.T))` is `sum(g * (p @ v))`, a product that attention has anyway."""
    product = s.op(x)
    for first, p in permutations(product.args) if product.primitive is ew.mul_p else ():
        op = s.op(_uncast(s, first))
        if op.primitive is not dot_p or _softmax_in(s, p) is None:
            continue
        spec = op.params["spec"]
        summed = {spec.out[axis] for axis in axes}
        if summed not in (set(spec.rows), set(spec.columns)) or not spec.contracted:
            continue
        side = int(summed == set(spec.columns))
        g, v, own = op.args[1 - side], op.args[side], spec[1 - side]
        if 2 * g.size > x.size:
            continue
        average = dot(ew.cast(p, v.dtype), v, (spec.out, spec[side], own), op.params["precision"])
        wide, kept = dtypes.accumulator(x.dtype), [a for a in spec.out if a not in summed]
        total, left = _summed(ew.cast(g, wide) * ew.cast(average, wide), own, kept)
        return ew.cast(shape.transpose(total, [left.index(label) for label in kept]), x.dtype)
    return None


def _sum_of_one_term(s: Simplifier, x: Array, *, axes: Shape) -> Array | None:
    """Summing a one-hot row, such as the gradient of a looked-up label, only picks its value."""
    op = s.op(x)
    if op.primitive is not ew.select_p or len(axes) != 1 or s.uniform(op.args[2]) != 0:
        return None
    test, sizes = s.op(op.args[0]), [x.shape[axis] for axis in other_axes(x.ndim, axes)]
    if test.primitive is not ew.equal_p or s.counted_axis(test.args[1]) != axes[0]:
        return None
    found = []
    for operand in (test.args[0], op.args[1]):
        spread = s.op(operand) if operand.shape else Op(shape.broadcast_p, [operand], {"axes": ()})
        if spread.primitive is not shape.broadcast_p or axes[0] in spread.params["axes"]:
            return None
        found.append(
            arranged(spread.args[0], spread.params["axes"], other_axes(x.ndim, axes), sizes)
        )
    return ew.keep((found[0] >= 0) & (found[0] < x.shape[axes[0]]), found[1])


class _Factor(NamedTuple):
    value: Array
    labels: Labels
    divides: bool = False


def _factors(s: Simplifier, x: Array) -> tuple[list[_Factor], str]:
    """`x` as a product of arrays with as few axes as can be, and the precision that it asks for."""
    pending, precision = [_Factor(x, tuple(range(x.ndim)))], "float32"
    factors: list[_Factor] = []
    while pending:
        value, labels, divides = factor = pending.pop()
        op = s.op(value)
        parts = [_Factor(arg, labels if arg.shape else (), divides) for arg in op.args]
        if op.primitive is shape.broadcast_p:
            pending.append(parts[0]._replace(labels=tuple(labels[a] for a in op.params["axes"])))
        elif op.primitive is shape.transpose_p:
            order = op.params["order"]
            pending.append(
                parts[0]._replace(labels=tuple(labels[order.index(a)] for a in range(len(order))))
            )
        elif divides or len(pending) + len(factors) > MOST_FACTORS or 4 * value.size <= x.size:
            factors.append(factor)
        elif op.primitive is ew.mul_p:
            pending += parts
        elif op.primitive is ew.div_p:
            pending += [parts[0], parts[1]._replace(divides=True)]
        elif op.primitive is ew.neg_p:
            pending += [parts[0], _Factor(scalar(-1, value.dtype), ())]
        elif op.primitive is dot_p and not (spec := op.params["spec"]).contracted:
            precision, meaning = op.params["precision"], dict(zip(spec.out, labels))
            pending += [
                _Factor(arg, tuple(map(meaning.__getitem__, own)))
                for arg, own in zip(op.args, spec)
            ]
        else:
            factors.append(factor)
    return factors, precision


def _factored_sum(s: Simplifier, x: Array, *, axes: Shape) -> Array | None:
    """A sum over an outer product is a product of sums, or a matmul: it is never formed."""
    if KIND[x.dtype] != "f" or x.size < 256:
        return None
    factors, precision = _factors(s, x)
    if any(4 * factor.value.size > x.size for factor in factors):
        return None
    # Squaring the factors apart could overflow where squaring their product does not.
    repeats = len({id(factor.value) for factor in factors}) < len(factors)
    wide = FLOAT64 if repeats else dtypes.accumulator(x.dtype)
    kept = other_axes(x.ndim, axes)
    groups: list[tuple[Array, Labels]] = []
    outside = []
    for value, labels, divides in sorted(factors, key=lambda f: (f.divides, -len(f.labels))):
        value, combine = ew.cast(value, wide), ew.div if divides else ew.mul
        hosts = [n for n, group in enumerate(groups) if set(labels) <= set(group[1])]
        if (divides and set(labels) <= set(kept)) or not labels:
            outside.append((value, labels, combine))
        elif hosts:
            host, axes_of_host = groups[n := min(hosts, key=lambda n: groups[n][0].size)]
            groups[n] = (
                combine(host, arranged(value, labels, axes_of_host, host.shape)),
                axes_of_host,
            )
        elif divides:
            return None
        else:
            groups.append((value, labels))
    if len(groups) > 2:
        return None
    groups += [(scalar(1, wide), ())] * (2 - len(groups))
    (a, left), (b, right) = (_summed(*groups[n], {*kept, *groups[1 - n][1]}) for n in (0, 1))
    if wide == FLOAT64 != x.dtype and set(left) & set(right) - set(kept):
        return None  # it would be a float64 matmul
    out = [label for label in kept if label in left or label in right]
    sizes = [x.shape[axis] for axis in kept]
    total = arranged(dot(a, b, (left, right, out), precision), out, kept, sizes)
    for value, labels, combine in outside:
        total = combine(total, arranged(value, labels, kept, sizes))
    copies = math.prod(x.shape[axis] for axis in axes if all(axis not in g[1] for g in groups))
    return ew.cast(total * copies, x.dtype)


ALGEBRA: Rewrites = {
    dot_p: [_dot_of_views, _normalise_last],
    reduce_sum_p: [
        _sum_of_no_axes,
        _sum_through_average,
        _sum_of_one_term,
        _factored_sum,
    ],
}
