"""Functions along an axis: softmax and its relatives, standardisation and one-hot codes."""

import math
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import axes_of, expect_option, floating, fused, widened
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, Shape, canonical_axis, dtypes, error, operand
from genesis_fn.primitives.core.sizes import as_size
from genesis_fn.primitives.promotion import align, promote
from genesis_fn.primitives.reduce import reduce_max, reduce_sum, unreduce
from genesis_fn.primitives.shape import broadcast_to, iota, reshape
from genesis_fn.primitives.softmax import log_softmax_p, softmax_p


def _mask(op: str, where: Any, x: Array) -> Array:
    return broadcast_to(ew.cast(operand(where, op), dtypes.BOOL), x.shape)


def _only(mask: Array, x: Array) -> Array:
    return ew.select(mask, x, ew.like(x, -math.inf))


def softmax(x: Any, axis: Any = -1, where: Any = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`; 0 outside `where`."""
    x = floating("softmax", x)
    axes = axes_of("softmax", axis, x)
    if where is None:
        return softmax_p.bind(x, axes=axes)
    mask = _mask("softmax", where, x)
    return ew.keep(mask, softmax_p.bind(_only(mask, x), axes=axes))


def log_softmax(x: Any, axis: Any = -1, where: Any = None) -> Array:
    """The logarithm of `softmax`, without its underflow."""
    x = floating("log_softmax", x)
    axes = axes_of("log_softmax", axis, x)
    if where is None:
        return log_softmax_p.bind(x, axes=axes)
    mask = _mask("log_softmax", where, x)
    return _only(mask, log_softmax_p.bind(_only(mask, x), axes=axes))


def _with_axes(reduced: Array, shape: Shape, axes: Shape) -> Array:
    return reshape(reduced, [1 if axis in axes else n for axis, n in enumerate(shape)])


@fused("axes", "keepdims", "signed")
def _logsumexp(
    a: Array, b: Array | None, where: Any, axes: Shape, keepdims: bool, signed: bool
) -> Any:
    x = widened(a)
    if where is not None:
        x = _only(_mask("logsumexp", where, x), x)
    if b is not None:
        x = _only(b != 0, x)
    top = ew.stop_gradient_p.bind(reduce_max(x, axes))
    top = ew.keep(ew.abs_p.bind(top) < math.inf, top)
    terms = ew.exp(x - unreduce(top, x.shape, axes))
    total = reduce_sum(terms if b is None else terms * widened(b), axes)
    results = [ew.log(ew.abs_p.bind(total) if signed else total) + top, ew.sign_p.bind(total)]
    results = [ew.cast(_with_axes(y, x.shape, axes) if keepdims else y, a.dtype) for y in results]
    return tuple(results) if signed else results[0]


def logsumexp(
    a: Any,
    axis: Any = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: Any = None,
) -> Any:
    """`log(sum(b * exp(a)))` without overflow; with `return_sign`, `(log of |sum|, sign)`."""
    op = "logsumexp"
    if b is not None:
        a, b = align(op, promote(op, [floating(op, a), b])[0])
        a, b = broadcast_to(a, a.shape or b.shape), broadcast_to(b, a.shape or b.shape)
    a = floating(op, a)
    return _logsumexp(a, b, where, axes_of(op, axis, a), keepdims, return_sign)


def _count(op: str, x: Array, axes: Shape, where: Any) -> Any:
    if where is None:
        return math.prod(x.shape[axis] for axis in axes)
    return _with_axes(reduce_sum(ew.cast(_mask(op, where, x), x.dtype), axes), x.shape, axes)


def logmeanexp(x: Any, axis: Any = None, where: Any = None, keepdims: bool = False) -> Array:
    """`log(mean(exp(x)))` without overflow."""
    op = "logmeanexp"
    x = floating(op, x)
    axes, wide = axes_of(op, axis, x), widened(x)
    total = logsumexp(wide, axes, keepdims=True, where=where)
    result = total - ew.log(ew.like(wide, 0) + _count(op, wide, axes, where))
    shape = [n for axis, n in enumerate(result.shape) if keepdims or axis not in axes]
    return ew.cast(reshape(result, shape), x.dtype)


@fused("axes")
def _standardize(
    x: Array, axes: Shape, mean: Any, variance: Any, epsilon: Any, where: Any
) -> Array:
    wide = widened(x)

    def average(values: Array) -> Array:
        kept = values if where is None else ew.keep(_mask("standardize", where, x), values)
        total = _with_axes(reduce_sum(kept, axes), x.shape, axes)
        return total / _count("standardize", wide, axes, where)  # type: ignore[no-any-return]

    centred = wide - (average(wide) if mean is None else mean)
    if variance is None:
        variance = average(centred * centred)
    return ew.cast(centred * ew.rsqrt(ew.like(wide, 0) + variance + epsilon), x.dtype)


def standardize(
    x: Any,
    axis: Any = -1,
    mean: Any = None,
    variance: Any = None,
    epsilon: Any = 1e-5,
    where: Any = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)`; by default both are measured along `axis`.

    Either `algorithm` subtracts the mean before it squares, which avoids cancellation.
    """
    expect_option("standardize", "algorithm", algorithm, ("fast", "stable"))
    x = floating("standardize", x)
    return _standardize(x, axes_of("standardize", axis, x), mean, variance, epsilon, where)


@fused("num_classes", "dtype", "axis")
def _one_hot(x: Array, num_classes: int, dtype: Any, axis: int) -> Array:
    shape = (*x.shape[:axis], num_classes, *x.shape[axis:])
    return ew.cast(unreduce(x, shape, (axis,)) == iota(shape, axis), dtype)


def one_hot(x: Any, num_classes: int, *, dtype: Any = None, axis: int = -1) -> Array:
    """A new `axis` of `num_classes` zeros with a 1 at each index; all zeros if out of range."""
    x = jnp.asarray(x) if isinstance(x, list | tuple) else x
    x = operand(x, "one_hot")
    if as_size(num_classes) < 0:
        raise error(ValueError, "one_hot", "a number of classes that is not negative", num_classes)
    dtype = dtypes.as_dtype(float if dtype is None else dtype)
    return _one_hot(x, as_size(num_classes), dtype, canonical_axis("one_hot", axis, x.ndim + 1, x))
