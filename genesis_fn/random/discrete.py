"""Discrete distributions, and choosing among the elements of an array."""

import math
from typing import Any

import numpy as np

from genesis_fn import lax
from genesis_fn import numpy as jnp
from genesis_fn._compose import expect_option, fused
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, Shape, ShapeError, canonical_axis, dtypes, error
from genesis_fn.primitives.core.dtypes import FLOAT32, INT32, INT64, UINT32
from genesis_fn.primitives.shape import broadcast_to, iota, move_axis, reshape

from .continuous import gumbel, uniform, unsigned
from .keys import one_key, random_bits, sample_shape, split
from .sampler import parameter, parameters, result_shape, sampler


def _probabilities(op: str, values: Any) -> Array:
    """Floats of at most 32 bits, so that a NumPy array draws what the same numbers in a list do."""
    x = parameter(values)
    if dtypes.KIND[x.dtype] == "c":
        raise error(TypeError, op, "real numbers", x.type, x)
    return ew.cast(x, x.dtype if x.dtype in dtypes.HALVES else FLOAT32)


@sampler(kinds="u")
def bits(key: Any, shape: Any = (), dtype: Any = None) -> Array:
    """Uniform unsigned integers."""
    return random_bits(key, shape, dtype)


def _saturated(bound: Array, dtype: Any) -> tuple[Array, Array]:
    """An integer bound clipped to `dtype`, and whether it was above the largest value."""
    bound = bound if bound.dtype.kind in "iu" else ew.cast(bound, INT64)
    own, limits = np.iinfo(bound.dtype), np.iinfo(dtype)
    top = min(own.max, limits.max)
    return ew.cast(jnp.clip(bound, max(own.min, limits.min), top), dtype), bound > top


@sampler(kinds="iu")
def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = None) -> Array:
    """Uniform integers in [minval, maxval); `minval` where that is empty."""
    low, high = parameter(minval), parameter(maxval)
    result_shape("randint", shape, low.shape, high.shape)
    (low, _), (high, beyond) = _saturated(low, dtype), _saturated(high, dtype)
    if dtype.itemsize < 4:  # drawing more bits than the result has keeps the bias negligible
        wide = ew.cast(high, INT32) + ew.cast(beyond, INT32)
        return ew.cast(randint(key, shape, ew.cast(low, INT32), wide, INT32), dtype)
    word = unsigned(dtype)
    span = jnp.where(high <= low, 1, ew.cast(high - low, word) + ew.cast(beyond, word))
    whole = span == 0  # it wrapped around: every value of the dtype is allowed
    span = jnp.where(whole, 1, span)
    upper, lower = (random_bits(k, shape, word) for k in split(key))
    # The remainder of the two words as one number, to the extent that products fit in a word.
    root = 2 ** (4 * word.itemsize) % span
    offset = (upper % span * (root * root % span) + lower % span) % span
    return low + ew.cast(jnp.where(whole, lower, offset), dtype)


@sampler("mode")
def bernoulli(key: Any, p: Any = 0.5, shape: Any = None, mode: str = "low") -> Array:
    """True with probability `p`. `mode="high"` resolves probabilities below 1e-7."""
    expect_option("bernoulli", "mode", mode, ("low", "high"))
    chance = _probabilities("bernoulli", p)
    shape = result_shape("bernoulli", shape, chance.shape)
    if mode == "low":
        return uniform(key, shape, chance.dtype) < chance
    coarse, fine = uniform(key, (2, *shape), chance.dtype)
    return fine * float(jnp.finfo(chance.dtype).eps) < chance - coarse


@sampler(kinds="if")
def rademacher(key: Any, shape: Any = (), dtype: Any = None) -> Array:
    """-1 or 1, with equal chance."""
    return 2 * ew.cast(bernoulli(key, shape=shape), dtype) - 1


@sampler(kinds="iu")
def geometric(key: Any, p: Any, shape: Any = None, dtype: Any = None) -> Array:
    """The number of trials up to the first success."""
    (chance,) = parameters("geometric", shape, None, _probabilities("geometric", p))
    u = uniform(key, chance.shape, chance.dtype)
    return ew.cast(jnp.floor(ew.log(u) / jnp.log1p(-chance)) + 1, dtype)


@sampler("axis", "replace", "mode")
def categorical(
    key: Any,
    logits: Any,
    axis: int = -1,
    shape: Any = None,
    replace: bool = True,
    mode: str | None = None,
) -> Array:
    """Indices along `axis`, drawn with the probabilities `softmax(logits, axis)`."""
    x = _probabilities("categorical", logits)
    axis = canonical_axis("categorical", axis, x.ndim, x)
    batch = x.shape[:axis] + x.shape[axis + 1 :]
    shape = result_shape("categorical", shape, batch)
    extra = len(shape) - len(batch)
    if replace:
        place = extra + axis
        noise = gumbel(key, (*shape[:place], x.shape[axis], *shape[place:]), x.dtype, mode)
        return jnp.argmax(noise + x, axis=place)
    count = math.prod(shape[:extra])
    if count > x.shape[axis]:
        expected = f"at most {x.shape[axis]} draws without replacement"
        raise error(ValueError, "categorical", expected, count)
    best = lax.top_k(move_axis(x + gumbel(key, x.shape, x.dtype, mode), axis, x.ndim - 1), count)[1]
    return broadcast_to(reshape(move_axis(best, x.ndim - 1, 0), shape[:extra] + batch), shape)


@fused("axis")
def _shuffled(key: Array, x: Array, axis: int) -> Array:
    # Each sort by 32 random bits leaves few ties; this many make any tie unlikely.
    for _ in range(math.ceil(3 * math.log(max(1, x.size)) / math.log(2**32 - 1))):
        key, draw = split(key)
        x = lax.sort_key_val(random_bits(draw, x.shape, UINT32), x, axis)[1]
    return x


def _population(op: str, x: Any) -> Array:
    """An array, or `arange(x)` for an integer."""
    array = jnp.asarray(x)
    if array.shape:
        return array
    if array.dtype.kind not in "iu" or int(array) < 0:
        raise error(TypeError, op, "an array, or a count as an integer from 0 up", x)
    return iota((int(array),), 0)


def permutation(key: Any, x: Any, axis: int = 0, independent: bool = False) -> Array:
    """`x`, or `arange(x)`, shuffled along `axis`; with `independent`, each line on its own."""
    key, array = one_key("permutation", key), _population("permutation", x)
    axis = canonical_axis("permutation", axis, array.ndim, array)
    if independent or array.ndim == 1:
        return _shuffled(key, array, axis)
    return jnp.take(
        array, _shuffled(key, iota(array.shape[axis : axis + 1], 0), 0), axis, mode="clip"
    )


@fused("count", "shape", "replace", "mode")
def _chosen(key: Array, count: int, shape: Shape, replace: bool, p: Any, mode: Any) -> Array:
    if p is None and replace:
        return randint(key, shape, 0, count)
    if p is None:
        return reshape(permutation(key, count)[: math.prod(shape)], shape)
    p = _probabilities("choice", p)
    if p.shape != (count,):
        raise error(ShapeError, "choice", f"{count} probabilities", p.type, p)
    if replace:
        edges = jnp.cumsum(p)
        return jnp.searchsorted(edges, edges[-1] * (1 - uniform(key, shape, p.dtype)))
    scores = gumbel(key, p.shape, p.dtype, mode) + ew.log(p)
    return reshape(lax.top_k(scores, math.prod(shape))[1], shape)


def choice(
    key: Any,
    a: Any,
    shape: Any = (),
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Elements of `a` along `axis`, or of `arange(a)`, drawn uniformly or with weights `p`."""
    op = "choice"
    key, shape, array = one_key(op, key), sample_shape(op, shape), jnp.asarray(a)
    expect_option(op, "mode", mode, (None, "low", "high"))
    count = array.shape[canonical_axis(op, axis, array.ndim)] if array.shape else array.__index__()
    draws = math.prod(shape)
    if draws and (count < 1 or (draws > count and not replace)):
        expected = f"at least {1 if replace else draws} elements to choose from"
        raise error(ValueError, op, expected, count)
    positions = _chosen(key, count, shape, replace, p, mode)
    return jnp.take(array, positions, axis, mode="clip") if array.shape else positions
