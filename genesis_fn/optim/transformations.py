"""The steps that optimisers are chained from. Each turns gradients into updates."""

from collections.abc import Callable
from typing import Any, NamedTuple

from genesis_fn import numpy as jnp
from genesis_fn import tree
from genesis_fn._compose import floating, widened
from genesis_fn.primitives.core import Array, error


class GradientTransformation(NamedTuple):
    """`init(params) -> state` and `update(gradients, state, params=None) -> (updates, state)`."""

    init: Callable[[Any], Any]
    update: Callable[..., tuple[Any, Any]]


class EmptyState(NamedTuple):
    """The state of a step that needs none."""


class TraceState(NamedTuple):
    """The state of `trace`."""

    trace: Any


class ScaleByAdamState(NamedTuple):
    """The number of steps, and the running means of the gradients and of their squares."""

    count: Array  # type: ignore[assignment]
    mu: Any
    nu: Any


class ScaleByScheduleState(NamedTuple):
    """The number of steps."""

    count: Array  # type: ignore[assignment]


def _zeros(params: Any, dtype: Any = None) -> Any:
    return tree.map(lambda p: jnp.zeros(jnp.shape(p), dtype or jnp.result_type(p)), params)


def _cast_like(new: Any, old: Any) -> Any:
    return tree.map(lambda x, like: jnp.astype(x, jnp.result_type(like)), new, old)


def _next(count: Array) -> Array:
    return count + (count < 2**31 - 1)


def _squared(x: Array) -> Array:
    return jnp.real(x * jnp.conj(x)) if jnp.iscomplexobj(x) else x * x


def apply_updates(params: Any, updates: Any) -> Any:
    """`params + updates`, leaf by leaf, in the parameters' dtypes."""
    return _cast_like(tree.map(jnp.add, params, updates), params)


def global_norm(updates: Any) -> Array:
    """The Euclidean norm of all the leaves together, summed in at least 32 bits."""
    leaves = [widened(floating("global_norm", x)) for x in tree.leaves(updates)]
    return jnp.sqrt(sum(jnp.sum(_squared(x)) for x in leaves))


def chain(*steps: GradientTransformation) -> GradientTransformation:
    """Each step in turn. The state is a tuple of theirs."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        if len(state) != len(steps):
            raise error(ValueError, "chain", f"the {len(steps)} states that init gave", len(state))
        states = []
        for step, own in zip(steps, state):
            updates, own = step.update(updates, own, params)
            states.append(own)
        return updates, tuple(states)

    return GradientTransformation(lambda params: tuple(s.init(params) for s in steps), update)


def stateless(f: Callable[[Any, Any], Any]) -> GradientTransformation:
    """A step from a function `f(updates, params) -> updates`."""
    return GradientTransformation(
        lambda params: EmptyState(), lambda updates, state, params=None: (f(updates, params), state)
    )


def identity() -> GradientTransformation:
    """Leave the updates as they are."""
    return stateless(lambda updates, _: updates)


def scale(step_size: Any) -> GradientTransformation:
    """Multiply by a constant."""
    return stateless(lambda updates, _: tree.map(lambda g: jnp.multiply(step_size, g), updates))


def clip(max_delta: Any) -> GradientTransformation:
    """Clip each element to [-max_delta, max_delta]."""
    return stateless(lambda gs, _: tree.map(lambda g: jnp.clip(g, -max_delta, max_delta), gs))


def clip_by_global_norm(max_norm: Any) -> GradientTransformation:
    """Shrink all the updates by one factor, so that their `global_norm` is at most `max_norm`."""

    def clipped(updates: Any, _: Any) -> Any:
        norm = global_norm(updates)
        factor = jnp.where(norm <= max_norm, 1, max_norm / norm)
        return _cast_like(tree.map(lambda g: g * factor, updates), updates)

    return stateless(clipped)


def add_decayed_weights(weight_decay: Any = 0.0, mask: Any = None) -> GradientTransformation:
    """Add `weight_decay * params` where `mask`, a tree of bools or a function giving one, holds."""

    def decayed(updates: Any, params: Any) -> Any:
        if params is None:
            raise error(ValueError, "weight decay", "update(gradients, state, params)", "no params")
        chosen = True if mask is None else mask(params) if callable(mask) else mask
        flags = tree.broadcast(chosen, params)
        return tree.map(lambda g, p, on: g + weight_decay * p if on else g, updates, params, flags)

    return stateless(decayed)


def scale_by_schedule(step_size_fn: Callable[[Array], Any]) -> GradientTransformation:
    """Multiply by a function of the number of steps taken before."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        size = step_size_fn(state.count)
        scaled = _cast_like(tree.map(lambda g: jnp.multiply(size, g), updates), updates)
        return scaled, ScaleByScheduleState(_next(state.count))

    return GradientTransformation(lambda _: ScaleByScheduleState(jnp.zeros((), int)), update)


def scale_by_learning_rate(learning_rate: Any) -> GradientTransformation:
    """Multiply by minus a number or a schedule, so that the updates descend."""
    if callable(learning_rate):
        return scale_by_schedule(lambda count: -learning_rate(count))
    return scale(-learning_rate)


def trace(
    decay: Any, nesterov: bool = False, accumulator_dtype: Any = None
) -> GradientTransformation:
    """Momentum: a sum of the past updates, each `decay` times as heavy as the next."""

    def accumulate(updates: Any, total: Any) -> Any:
        return tree.map(lambda g, t: g + decay * t, updates, total)

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        total = accumulate(updates, state.trace)
        result = accumulate(updates, total) if nesterov else total
        return result, TraceState(_cast_like(total, state.trace))

    return GradientTransformation(lambda p: TraceState(_zeros(p, accumulator_dtype)), update)


def _weight_so_far(decay: Any, steps: Array) -> Array:
    """`1 - decay**steps`, which written so would lose three digits in the first steps."""
    return -jnp.expm1(steps * jnp.log(decay))


def scale_by_adam(
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-8,
    eps_root: Any = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """The running mean of the gradients over the root of that of their squares, both unbiased."""

    def init(params: Any) -> ScaleByAdamState:
        return ScaleByAdamState(jnp.zeros((), int), _zeros(params, mu_dtype), _zeros(params))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count = _next(state.count)
        # 16-bit floats would round `b2` to 1 and `eps` to 0.
        wide = tree.map(lambda g: widened(floating("adam", g)), updates)
        mu = tree.map(lambda g, m: (1 - b1) * g + b1 * widened(m), wide, state.mu)
        nu = tree.map(lambda g, v: (1 - b2) * _squared(g) + b2 * widened(v), wide, state.nu)

        def direction(g: Array, m: Array, v: Array) -> Array:
            steps = jnp.astype(count, jnp.real(v).dtype)
            mean = m / _weight_so_far(b1, steps)
            if nesterov:
                mean = b1 * m / _weight_so_far(b1, steps + 1)
                mean = mean + (1 - b1) * g / _weight_so_far(b1, steps)
            return mean / (jnp.sqrt(v / _weight_so_far(b2, steps) + eps_root) + eps)  # type: ignore[no-any-return]

        result = _cast_like(tree.map(direction, wide, mu, nu), updates)
        return result, ScaleByAdamState(count, _cast_like(mu, state.mu), _cast_like(nu, state.nu))

    return GradientTransformation(init, update)
