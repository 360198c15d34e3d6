"""Ordinary differential equations, by the adaptive 5(4) pair of Dormand and Prince (1980)."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from genesis_fn import lax, tree
from genesis_fn import numpy as jnp
from genesis_fn._compose import floating
from genesis_fn.flatten_util import ravel_pytree
from genesis_fn.primitives.core import Array, ShapeError, error
from genesis_fn.transforms.batching import vmap

__all__ = ["odeint"]

# Each stage's weights for the slopes before it. The last stage is the step's result.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


def _mixed(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    first, *rest = (weight * slope for weight, slope in zip(weights, slopes) if weight)
    return sum(rest, first)


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """The solution of `dy/dt = func(y, t, *args)` at each time of `t`, starting from `y0`.

    `y0` is a pytree, and `t` must not decrease. Each step's error is within `atol + rtol * abs(y)`
    and its length within `hmax`. Results are NaN from the first time that is not reached: within
    `mxstep` steps of the one before it, or at all. Derivatives are those of the steps taken.
    """
    y0 = tree.map(lambda leaf: floating("odeint", leaf), y0)
    (start, unravel), times = ravel_pytree(y0), floating("odeint", t)
    if times.ndim != 1 or not times.size:
        raise error(ShapeError, "odeint", "a vector of times", times.type, times)

    def field(y: Array, now: Array) -> Array:
        slope = func(unravel(y), now, *args)
        got, wanted = (tree.leaves(tree.map(jnp.size, z)) for z in (slope, y0))
        if got != wanted:
            raise error(ShapeError, "odeint", f"a slope like y0, with the sizes {wanted}", got)
        return ravel_pytree(slope)[0].astype(y.dtype)

    def relative(x: Array, size: Array) -> Array:
        return jnp.sqrt(jnp.mean((jnp.abs(x) / (atol + rtol * size)) ** 2)).astype(times.dtype)

    def reach(carry: Any, end: Array) -> tuple[Any, Array]:
        def unfinished(carry: Any) -> Array:
            count, now, _, _, wish = carry
            return (now < end) & (now + wish > now) & (count < min(mxstep, 2**31 - 1))  # type: ignore[no-any-return]

        def attempt(carry: Any) -> Any:
            count, now, y, slope, wish = carry
            lands = wish >= end - now
            then = jnp.where(lands, end, now + wish)
            h, slopes = (then - now).astype(y.real.dtype), [slope]
            for weights in _STAGES:
                new = y + h * _mixed(weights, slopes)
                slopes.append(field(new, now + sum(weights) * (then - now)))
            excess = relative(h * _mixed(_ERROR, slopes), jnp.maximum(abs(y), abs(new)))
            good = excess <= 1
            factor = jnp.where(excess < jnp.inf, jnp.clip(0.9 * excess**-0.2, 0.2, 10), 0.2)
            # A step that was cut short to land on a time says nothing against the longer one.
            length = jnp.minimum(wish, end - now) * factor
            wish = jnp.minimum(jnp.where(good & lands, jnp.maximum(wish, length), length), hmax)
            moved = tree.map(
                lambda a, b: jnp.where(good, a, b), (then, new, slopes[-1]), (now, y, slope)
            )
            return count + 1, *moved, lax.stop_gradient(wish)

        _, now, y, *rest = lax.while_loop(unfinished, attempt, (jnp.int32(0), *carry))
        y = jnp.where(now == end, y, jnp.nan)
        return (now, y, *rest), y

    slope = field(start, times[0])
    size, rate = (relative(x, abs(start)) for x in (start, slope))
    guess = jnp.where((size > 1e-5) & (rate > 1e-5), size / rate / 100, 1e-6)
    visible = 16 * jnp.finfo(times.dtype).eps * abs(times[0])  # a shorter step would round away
    wish = lax.stop_gradient(jnp.minimum(jnp.maximum(guess, visible), hmax))
    later = lax.scan(reach, (times[0], start, slope, wish), times[1:])[1]
    return vmap(unravel)(jnp.concatenate([start[None], later]))
