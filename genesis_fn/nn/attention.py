"""Attention, as its plain formula. The compiler sees to it that the scores are never stored."""

import functools
import math
from typing import Any

import numpy as np

from genesis_fn._compose import expect_option, floating, fused, integers
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, Shape, ShapeError, dtypes, error, operand
from genesis_fn.primitives.dot import dot
from genesis_fn.primitives.promotion import promote
from genesis_fn.primitives.shape import broadcast, broadcast_to, iota, reshape, transpose
from genesis_fn.primitives.softmax import softmax_p

from .normalization import logsumexp

_OP = "dot_product_attention"


def _like_scores(name: str, value: Any, heads: int, shape: Shape) -> Array:
    """A bias or a mask for (batch, heads, queries, keys), in the scores' shape."""
    x, plain = operand(value, _OP), (shape[0], heads, *shape[-2:])
    if x.ndim > 4 or any(n not in (1, m) for n, m in zip(x.shape[::-1], plain[::-1])):
        raise error(ShapeError, _OP, f"a {name} that broadcasts to {plain}", x.type, x)
    *_, batch, own_heads, queries, keys = (1, 1, 1, 1, *x.shape)
    middle = shape[1:-2] if own_heads == heads else (1,) * (len(shape) - 3)
    return broadcast_to(reshape(x, (batch, *middle, queries, keys)), shape)


def _within(lengths: Any, shape: Shape, axis: int) -> Array:
    x = operand(lengths, _OP)
    if x.shape != shape[:1] or x.dtype.kind not in "iu":
        raise error(ShapeError, _OP, f"{shape[0]} integer sequence lengths", x.type, x)
    return iota(shape, axis) < broadcast(x, shape, (0,))


@fused("scale", "is_causal", "window", "with_residual")
def _attend(
    q: Array,
    k: Array,
    v: Array,
    bias: Any,
    mask: Any,
    lengths: tuple[Any, Any],
    scale: float,
    is_causal: bool,
    window: Shape | None,
    with_residual: bool,
) -> list[Array]:
    batch, queries, heads, width = q.shape
    shared = k.shape[2]
    head = "n" if heads == shared else "ng"  # a group of query heads shares each key head
    q = reshape(q, (batch, queries, *(shared, heads // shared)[: len(head)], width))
    wide = dtypes.accumulator(q.dtype)
    scores = dot(q, k, (f"bt{head}h", "bsnh", f"b{head}ts"), dtype=wide) * scale
    shape, last = scores.shape, scores.ndim - 1
    if bias is not None:
        scores = scores + ew.cast(_like_scores("bias", bias, heads, shape), wide)
    row, column = iota(shape, last - 1), iota(shape, last)
    allowed = [] if mask is None else [_like_scores("mask", mask, heads, shape)]
    if is_causal:
        allowed.append(column <= row)
    if window is not None:
        allowed += [row - window[0] <= column, column <= row + window[1]]
    allowed += [_within(n, shape, a) for n, a in zip(lengths, (last - 1, last)) if n is not None]
    if allowed:
        fill = ew.like(scores, -0.7 * float(np.finfo(wide).max))
        scores = ew.select(functools.reduce(ew.and_p.bind, allowed), scores, fill)
    weights = ew.cast(softmax_p.bind(scores, axes=(last,)), v.dtype)
    out = dot(weights, v, (f"b{head}ts", "bsnh", f"bt{head}h"))
    out = reshape(out, (batch, queries, heads, v.shape[-1]))
    if lengths[0] is not None:
        out = ew.keep(_within(lengths[0], out.shape, 1), out)
    if not with_residual:
        return [out]
    residual = reshape(ew.cast(logsumexp(scores, last), v.dtype), (batch, heads, queries))
    return [out, ew.stop_gradient_p.bind(transpose(residual, (0, 2, 1)))]


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    scale: Any = None,
    is_causal: bool = False,
    query_seq_lengths: Any = None,
    key_value_seq_lengths: Any = None,
    local_window_size: Any = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """`softmax(query @ key.T * scale + bias) @ value` on ([batch,] length, heads, width) arrays.

    Keys and values may have fewer heads. `bias` and the bool `mask` (true: attend) broadcast to
    (batch, heads, queries, keys). `local_window_size` is how far a query sees, or (back, ahead).
    Each `implementation` is the same. `return_residual` adds each row's `logsumexp`.
    """
    expect_option(_OP, "implementation", implementation, (None, "xla", "cudnn"))
    arrays, _ = promote(_OP, [floating(_OP, x) for x in (query, key, value)])
    q, k, v = (reshape(x, (1, *x.shape)) if x.ndim == 3 else x for x in arrays)
    fits = q.ndim == k.ndim == v.ndim == 4 and k.shape[:3] == v.shape[:3] and k.shape[2] != 0
    if not fits or q.shape[::3] != k.shape[::3] or q.shape[2] % k.shape[2]:
        expected = "([batch,] length, heads, width) arrays, with key heads that divide the query's"
        raise error(ShapeError, _OP, expected, [x.type for x in arrays], *arrays)
    if mask is not None and operand(mask, _OP).dtype != dtypes.BOOL:
        raise error(TypeError, _OP, "a bool mask (pass numbers as bias)", operand(mask).type)
    window = None if local_window_size is None else integers(local_window_size, 2)
    if window is not None and len(window) != 2:
        raise error(ValueError, _OP, "one window size or two", window)
    if isinstance(scale, Array):  # it may be traced
        q, scale = ew.cast(q * scale, q.dtype), 1.0
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else float(scale)
    lengths = query_seq_lengths, key_value_seq_lengths
    results = _attend(q, k, v, bias, mask, lengths, scale, is_causal, window, return_residual)
    results = [reshape(y, y.shape[4 - arrays[0].ndim :]) for y in results]
    return tuple(results) if return_residual else results[0]
