"""Rewrites that do less arithmetic: they reorder and rescale sums, and nothing more."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape
from genesis_fn.primitives.core import Array, DType, Shape, dtypes, scalar
from genesis_fn.primitives.core.dtypes import FLOAT64, KIND
from genesis_fn.primitives.dot import Labels, Spec, dot, dot_p
from genesis_fn.primitives.reduce import other_axes, reduce_max_p, reduce_sum, reduce_sum_p

from .simplify import Rewrites, Simplifier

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


def _normalise_last(s: Simplifier, *args: Array, spec: Spec, precision: str, dtype: DType) -> Any:
    """`softmax(x) @ v` divides after the dot, which then need not wait for the sum of the weights."""
    for side, x in enumerate(args):
        op = s.op(normalised := _uncast(s, x))
        if op.primitive not in (ew.mul_p, ew.div_p) or not spec.contracted:
            continue
        weights, spread = op.args[0], s.op(op.args[1])
        if (
            s.op(weights).primitive not in (ew.exp_p, ew.exp2_p)
            or spread.primitive is not shape.broadcast_p
        ):
            continue
        labels = [spec[side][axis] for axis in spread.params["axes"]]
        if set(labels) & set(spec.contracted) or not _is_shifted(s, weights):
            continue
        wide = dtypes.accumulator(dtypes.promote_types(dtype, weights.dtype))
        operands = shape.replaced(args, side, ew.cast(weights, x.dtype))
        total = dot(operands[0], operands[1], spec, precision, wide)
        scale = arranged(ew.cast(spread.args[0], wide), labels, spec.out, total.shape)
        result = ew.cast(op.primitive.bind(total, scale), dtype)
        s.notes["average", id(normalised), id(args[1 - side])] = (
            spec[side],
            spec[1 - side],
            spec.out,
            result,
        )
        return result
    return None


def _is_shifted(s: Simplifier, weights: Array) -> bool:
    """Whether `weights` is `exp(x - max(x))`: at most 1, so that an unscaled sum cannot overflow."""
    op = s.op(s.op(weights).args[0])
    if op.primitive is ew.mul_p and (s.uniform(op.args[1]) or 0) > 0:
        op = s.op(op.args[0])
    if (
        op.primitive is not ew.sub_p
        or (spread := s.op(op.args[1])).primitive is not shape.broadcast_p
    ):
        return False
    peak = s.op(spread.args[0])
    return peak.primitive is reduce_max_p and peak.args[0] is op.args[0]


def _sum_through_average(s: Simplifier, x: Array, *, axes: Shape) -> Array | None:
    """`sum(p * (g @ v.T))` is `sum(g * (p @ v))`. Attention's backward pass has that product."""
    product = s.op(x)
    for first, second in (
        (product.args, product.args[::-1]) if product.primitive is ew.mul_p else ()
    ):
        op = s.op(_uncast(s, first))
        for side, v in enumerate(op.args if op.primitive is dot_p else ()):
            note = s.notes.get(("average", id(_uncast(s, second)), id(v)))
            if note is None:
                continue
            spec, (p_labels, v_labels, out_labels, average) = op.params["spec"], note
            pairs = {*zip(p_labels, spec.out), *zip(v_labels, spec[side])}
            now = dict(pairs)
            labels, kept = (
                [now[a] for a in out_labels],
                [spec.out[a] for a in other_axes(x.ndim, axes)],
            )
            g, g_labels = op.args[1 - side], spec[1 - side]
            consistent = len(pairs) == len(now) == len(set(now.values()))
            if (
                consistent
                and set(labels) == set(g_labels)
                and set(kept) == set(spec.out) & set(labels)
            ):
                wide = dtypes.accumulator(x.dtype)
                g = arranged(g, g_labels, labels, average.shape)
                total, left = _summed(ew.cast(g, wide) * ew.cast(average, wide), labels, kept)
                sizes = [x.shape[axis] for axis in other_axes(x.ndim, axes)]
                return ew.cast(arranged(total, left, kept, sizes), x.dtype)
    return None


class _Factor(NamedTuple):
    value: Array
    labels: Labels
    divides: bool = False


def _factors(s: Simplifier, x: Array) -> tuple[list[_Factor], str]:
    """`x` as a product of arrays with as few axes as can be, and the precision that it asks for."""
    pending, factors, precision = [_Factor(x, tuple(range(x.ndim)))], [], "float32"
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
    """A sum over an outer product is a product of sums, or a matmul: the product is never formed."""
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
        if divides and set(labels) <= set(kept) or not labels:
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
    reduce_sum_p: [lambda s, x, axes: None if axes else x, _sum_through_average, _factored_sum],
}
