"""Schedules: functions from the number of steps taken to a value, such as a learning rate."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from genesis_fn import numpy as jnp
from genesis_fn.primitives.core import error

Schedule: TypeAlias = Callable[[Any], Any]


def constant_schedule(value: Any) -> Schedule:
    """Always `value`."""
    return lambda count: value


def polynomial_schedule(
    init_value: Any, end_value: Any, power: Any, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """From `init_value` to `end_value`, with the gap shrinking as a power of the steps left."""
    if transition_steps <= 0:
        return constant_schedule(init_value)

    def schedule(count: Any) -> Any:
        done = jnp.clip(count - max(transition_begin, 0), 0, transition_steps) / transition_steps
        return (init_value - end_value) * (1 - done) ** power + end_value

    return schedule


def linear_schedule(
    init_value: Any, end_value: Any, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """From `init_value` to `end_value` in a straight line."""
    return polynomial_schedule(init_value, end_value, 1, transition_steps, transition_begin)


def exponential_decay(
    init_value: Any,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Any = None,
) -> Schedule:
    """Multiplied by `decay_rate` every `transition_steps`, but never past `end_value`."""
    if transition_steps <= 0 or decay_rate == 0:
        return constant_schedule(init_value)

    def schedule(count: Any) -> Any:
        periods = jnp.maximum(count - max(transition_begin, 0), 0) / transition_steps
        value = init_value * decay_rate ** (jnp.floor(periods) if staircase else periods)
        if end_value is None:
            return value
        return (jnp.maximum if decay_rate < 1 else jnp.minimum)(value, end_value)

    return schedule


def cosine_decay_schedule(
    init_value: Any, decay_steps: int, alpha: Any = 0.0, exponent: Any = 1.0
) -> Schedule:
    """Half a cosine wave, from `init_value` down to `alpha * init_value`."""
    if decay_steps <= 0:
        raise error(ValueError, "cosine decay", "a positive number of steps to decay", decay_steps)

    def schedule(count: Any) -> Any:
        wave = 0.5 * (1 + jnp.cos(math.pi * jnp.minimum(count, decay_steps) / decay_steps))
        return init_value * ((1 - alpha) * wave**exponent + alpha)

    return schedule


def piecewise_constant_schedule(
    init_value: Any, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """`init_value`, multiplied by each scale from its step on."""
    changes = sorted((boundaries_and_scales or {}).items())
    return lambda count: math.prod(
        (jnp.where(count < step, 1.0, factor) for step, factor in changes), start=init_value
    )


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """One schedule after another; each counts from the boundary where it takes over."""
    if len(schedules) != len(boundaries) + 1:
        expected = f"{len(schedules) - 1} boundaries between {len(schedules)} schedules"
        raise error(ValueError, "join_schedules", expected, len(boundaries))

    def schedule(count: Any) -> Any:
        value = schedules[0](count)
        for boundary, later in zip(boundaries, schedules[1:]):
            value = jnp.where(count < boundary, value, later(count - boundary))
        return value

    return schedule


def warmup_cosine_decay_schedule(
    init_value: Any,
    peak_value: float,
    warmup_steps: int,
    decay_steps: int,
    end_value: Any = 0.0,
    exponent: Any = 1.0,
) -> Schedule:
    """A straight rise to `peak_value`, then a cosine that reaches `end_value` at `decay_steps`."""
    floor = end_value / peak_value if peak_value else 0.0
    rise = linear_schedule(init_value, peak_value, warmup_steps)
    fall = cosine_decay_schedule(peak_value, decay_steps - warmup_steps, floor, exponent)
    return join_schedules([rise, fall], [warmup_steps])
