"""Dynamic loss scaling, which keeps small float16 gradients from rounding to zero."""

from typing import Any, NamedTuple

from genesis_fn import numpy as jnp
from genesis_fn import tree
from genesis_fn.primitives.core import Array, error

from .transformations import GradientTransformation


class LossScaleState(NamedTuple):
    """What to multiply the loss by, the finite steps since it changed, and the inner state."""

    scale: Array
    good_steps: Array
    inner: Any


def dynamic_loss_scaling(
    inner: GradientTransformation,
    init_scale: float = 2.0**15,
    growth_interval: int = 2000,
    factor: float = 2.0,
    min_scale: float = 1.0,
) -> GradientTransformation:
    """`inner`, for the gradients of `state.scale * loss`.

    A step whose gradients are not all finite gives updates of zero, leaves the inner state as it
    was, and divides the scale by `factor`. `growth_interval` finite steps in a row multiply it.
    """
    if not (0 < min_scale <= init_scale and factor > 1 and growth_interval > 0):
        expected = "0 < min_scale <= init_scale, factor > 1 and growth_interval > 0"
        got = min_scale, init_scale, factor, growth_interval
        raise error(ValueError, "dynamic_loss_scaling", expected, got)

    def init(params: Any) -> LossScaleState:
        scale = jnp.asarray(init_scale, jnp.float32)
        return LossScaleState(scale, jnp.zeros((), int), inner.init(params))

    def update(gradients: Any, state: LossScaleState, params: Any = None) -> tuple[Any, Any]:
        gradients = tree.map(lambda g: g / state.scale, gradients)
        finite = jnp.asarray(True)
        for g in tree.leaves(gradients):
            finite &= jnp.all(jnp.isfinite(g))
        updates, stepped = inner.update(gradients, state.inner, params)
        updates = tree.map(lambda u: jnp.where(finite, u, 0), updates)
        kept = tree.map(lambda new, old: jnp.where(finite, new, old), stepped, state.inner)
        due = state.good_steps + 1 >= growth_interval
        larger = state.scale * factor
        grown = jnp.where(due & jnp.isfinite(larger), larger, state.scale)
        scale = jnp.where(finite, grown, jnp.maximum(state.scale / factor, min_scale))
        return updates, LossScaleState(
            scale, jnp.where(finite & ~due, state.good_steps + 1, 0), kept
        )

    return GradientTransformation(init, update)
