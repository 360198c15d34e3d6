"""Softmax and its logarithm: ops of their own so that their derivatives skip the maximum."""

import math
from typing import Any

from . import elementwise as ew
from .core import Array, ArrayType, Primitive, Rule, Shape, dtypes, expect
from .reduce import reduce_max, reduce_sum, unreduce
from .shape import expect_axes, shifted


def _infer(x: ArrayType, *, axes: Shape) -> ArrayType:
    expect_axes(axes, x.ndim)
    expect(dtypes.KIND[x.dtype] == "f", "a floating operand", TypeError)
    return x


def _widened(x: Array) -> Array:
    return ew.cast(x, dtypes.accumulator(x.dtype))


def _row_sums(x: Array, axes: Shape) -> Array:
    return unreduce(reduce_sum(x, axes), x.shape, axes)


def _below_maximum(x: Array, axes: Shape) -> Array:
    x = _widened(x)
    return x - unreduce(reduce_max(x, axes), x.shape, axes)


def _weight(gap: Array) -> Array:
    # One instruction on a GPU. Its error grows with the gap, where the weight no longer counts.
    return ew.exp2_p.bind(gap * math.log2(math.e))


def _softmax(x: Array, *, axes: Shape) -> Array:
    weights = _weight(_below_maximum(x, axes))
    return ew.cast(weights * unreduce(1 / reduce_sum(weights, axes), x.shape, axes), x.dtype)


def _softmax_vjp(g: Array, out: Array, x: Array, *, axes: Shape) -> Array:
    g, out = _widened(g), _widened(out)
    return ew.cast(out * (g - _row_sums(g * out, axes)), x.dtype)


def _log_softmax(x: Array, *, axes: Shape) -> Array:
    gap = _below_maximum(x, axes)
    return ew.cast(gap - unreduce(ew.log(reduce_sum(_weight(gap), axes)), x.shape, axes), x.dtype)


def _log_softmax_vjp(g: Array, out: Array, x: Array, *, axes: Shape) -> Array:
    g = _widened(g)
    return ew.cast(g - _weight(_widened(out)) * _row_sums(g, axes), x.dtype)


def _pull_mask(_: int, mask: Array, *values: Any, axes: Shape) -> Array:
    return _row_sums(mask, axes)


def _declare(name: str, expand: Rule, vjp: Rule) -> Primitive:
    primitive: Primitive = Primitive(
        name,
        expand=expand,
        infer=_infer,
        vjp=[vjp],
        pull_mask=_pull_mask,
        batch=lambda args, _, axes: primitive.bind(args[0], axes=shifted(axes)),
    )
    return primitive


softmax_p = _declare("softmax", _softmax, _softmax_vjp)
log_softmax_p = _declare("log_softmax", _log_softmax, _log_softmax_vjp)
