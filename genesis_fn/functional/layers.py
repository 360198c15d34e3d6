"""Dropout, normalisation and attention, with PyTorch's arguments and layouts."""

import math
from typing import Any

from genesis_fn import nn, random
from genesis_fn import numpy as jnp
from genesis_fn._compose import expect_option, floating, fused, integers, widened
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, Shape, ShapeError, dtypes, error, operand
from genesis_fn.primitives.promotion import promote
from genesis_fn.primitives.shape import broadcast, broadcast_to, iota, reshape


def gelu(input: Any, approximate: str = "none") -> Array:
    """The exact GELU, or with "tanh" its approximation."""
    expect_option("gelu", "approximate", approximate, ("none", "tanh"))
    return nn.gelu(input, approximate == "tanh")


@fused()
def _dropped(x: Array, p: Any, key: Any) -> Array:
    kept = random.bernoulli(key, 1 - p, x.shape)
    return ew.cast(jnp.where(kept, widened(x) * (1 / (1 - p)), 0), x.dtype)


def dropout(x: Any, p: Any = 0.5, training: bool = True, *, key: Any = None) -> Array:
    """In training, zero each element with probability `p`, and scale the rest by 1 / (1 - p)."""
    static = not isinstance(p, Array)
    if static and not 0 <= p <= 1:
        raise error(ValueError, "dropout", "a probability from 0 to 1", p)
    if not training or (static and p == 0):
        return jnp.asarray(x)
    if key is None:
        raise error(TypeError, "dropout", "key=random.key(seed) in training", "no key")
    return _dropped(floating("dropout", x), p, key)


def _spread(op: str, name: str, value: Any, x: Array, axes: Shape) -> Array:
    """A parameter that has the sizes of `x` at `axes`, in the shape and dtype of `x`."""
    array, sizes = operand(value, op), tuple(x.shape[axis] for axis in axes)
    if array.shape != sizes:
        raise error(ShapeError, op, f"{name} of shape {sizes}", array.type, array)
    return broadcast(ew.cast(array, x.dtype), x.shape, axes)


def _affine(op: str, x: Array, weight: Any, bias: Any, axes: Shape) -> Array:
    x = x if weight is None else x * _spread(op, "weight", weight, x, axes)
    return x if bias is None else x + _spread(op, "bias", bias, x, axes)


@fused("axes")
def _layer_norm(x: Array, axes: Shape, weight: Any, bias: Any, eps: Any) -> Array:
    standard = nn.standardize(widened(x), axes, epsilon=eps)
    return ew.cast(_affine("layer_norm", standard, weight, bias, axes), x.dtype)


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Array:
    """Standardise over the last axes, which have `normalized_shape`, then scale and shift."""
    x, sizes = floating("layer_norm", input), integers(normalized_shape)
    if not sizes or x.shape[-len(sizes) :] != sizes:
        raise error(ShapeError, "layer_norm", f"a shape that ends in {sizes}", x.type, x)
    return _layer_norm(x, tuple(range(x.ndim - len(sizes), x.ndim)), weight, bias, eps)


@fused("training")
def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Any:
    """Standardise each channel of a (batch, channels, ...) array, then scale and shift it.

    In training it uses the batch's statistics and gives `(result, running_mean, running_var)`,
    with the last two brought up to date. Otherwise it uses the running ones and gives the result.
    """
    op = "batch_norm"
    given = floating(op, input)
    x, axes = widened(given), (0, *range(2, given.ndim))
    count = x.shape[0] * math.prod(x.shape[2:]) if x.ndim > 1 else None
    if count is None or (training and count == 1):
        expected = "a (batch, channels, ...) array, in training with several values a channel"
        raise error(ShapeError, op, expected, given.type, given)
    if not training and (running_mean is None or running_var is None):
        raise error(ValueError, op, "running statistics, as training is false", None)
    mean = jnp.mean(x, axes) if training else running_mean
    centred = x - _spread(op, "running_mean", mean, x, (1,))
    variance = jnp.mean(centred * centred, axes) if training else running_var
    scale = _spread(op, "running_var", ew.rsqrt(widened(floating(op, variance)) + eps), x, (1,))
    result = ew.cast(_affine(op, centred * scale, weight, bias, (1,)), given.dtype)
    if not training:
        return result

    def moved(name: str, running: Any, seen: Array) -> Array | None:
        if running is None:
            return None
        old = _spread(op, name, running, seen, (0,))
        return ew.cast(old + momentum * (ew.stop_gradient_p.bind(seen) - old), running.dtype)

    unbiased = variance * count / (count - 1)
    return (
        result,
        moved("running_mean", running_mean, mean),
        moved("running_var", running_var, unbiased),
    )


@fused("dropout_p", "is_causal", "enable_gqa")
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
    *,
    dropout_key: Any = None,
) -> Array:
    """Attention on (..., heads, length, width) arrays.

    A bool `attn_mask` is true where a query may attend; a floating one is added to the scores.
    A query that may attend to nothing gives zeros. Dropout needs `dropout_key`.
    """
    op = "scaled_dot_product_attention"
    (q, k, v), _ = promote(op, [floating(op, x) for x in (query, key, value)])
    ranked = min(q.ndim, k.ndim, v.ndim) >= 2 + enable_gqa
    if not ranked or (enable_gqa and (q.shape[-3] % k.shape[-3] or k.shape[-3] != v.shape[-3])):
        expected = "(..., length, width) arrays; with enable_gqa, key heads that divide the query's"
        raise error(ShapeError, op, expected, [q.type, k.type, v.type], q, k, v)
    if dropout_p and dropout_key is None:
        raise error(TypeError, op, "a dropout_key, as dropout_p is not 0", None)
    heads = q.shape[-3:-2]

    def grouped(x: Array) -> Array:
        """With its heads, if it has several, as (key heads, query heads for each)."""
        if not enable_gqa or x.ndim < 3:
            return x
        shared = 1 if x.shape[-3] == 1 else k.shape[-3]
        return reshape(x, (*x.shape[:-3], shared, x.shape[-3] // shared, *x.shape[-2:]))

    wide = dtypes.accumulator(q.dtype)
    scores = jnp.matmul(grouped(q), grouped(k).mT, preferred_element_type=wide)
    scores = scores * (q.shape[-1] ** -0.5 if scale is None else scale)
    shape, last, barred = scores.shape, scores.ndim - 1, ew.like(scores, -math.inf)
    if is_causal:
        scores = ew.select(iota(shape, last) <= iota(shape, last - 1), scores, barred)
    if attn_mask is not None:
        mask = broadcast_to(grouped(operand(attn_mask, op)), shape)
        is_bool = mask.dtype == dtypes.BOOL
        scores = ew.select(mask, scores, barred) if is_bool else scores + ew.cast(mask, wide)
        blind = jnp.max(scores, axis=-1, keepdims=True) == barred
        scores = jnp.maximum(scores, float(jnp.finfo(wide).min))  # so that no row is all -inf
    weights = ew.cast(dropout(nn.softmax(scores), dropout_p, key=dropout_key), v.dtype)
    out = jnp.matmul(weights, grouped(v))
    out = out if attn_mask is None else jnp.where(blind, 0, out)
    return reshape(out, (*out.shape[:-4], *heads, *out.shape[-2:])) if enable_gqa else out
