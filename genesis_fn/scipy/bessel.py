"""Modified Bessel functions of orders 0 and 1: a power series, then an asymptotic one."""

import math
from collections.abc import Sequence
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import formula
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array

# For each width in bytes: where the series change over, and how many terms each needs there.
_PLANS = {4: (9.0, 16, 10), 8: (19.0, 36, 30)}


def _nested(x: Array, ratios: Sequence[float]) -> Any:
    """`1 + r0 x (1 + r1 x (...))`, whose coefficients could underflow if multiplied out."""
    total: Any = 1
    for ratio in reversed(ratios):
        total = 1 + ratio * x * total
    return total


def _bessel(order: int, x: Array, scaled: bool) -> Array:
    switch, near_terms, far_terms = _PLANS[x.itemsize]
    size = x * jnp.sign(x)  # unlike abs, this has slope 0 at 0, where i0e has a peak
    rising = [1 / (k * (k + order)) for k in range(1, near_terms)]
    near = _nested(x * x / 4, rising) * (x / 2 if order else 1)
    falling = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, far_terms)]
    far = _nested(1 / size, falling) / jnp.sqrt(2 * math.pi * size) * (jnp.sign(x) if order else 1)
    if scaled:
        return ew.select(size < switch, near * ew.exp(-size), far)
    half = ew.exp(size / 2)  # exp(size) overflows before the result does
    return ew.select(
        size < switch, near, ew.select(size == math.inf, x ** (2 - order), far * half * half)
    )


@formula
def i0(x: Array) -> Array:
    """The modified Bessel function of order 0."""
    return _bessel(0, x, scaled=False)


@formula
def i0e(x: Array) -> Array:
    """`exp(-abs(x)) * i0(x)`."""
    return _bessel(0, x, scaled=True)


@formula
def i1(x: Array) -> Array:
    """The modified Bessel function of order 1."""
    return _bessel(1, x, scaled=False)


@formula
def i1e(x: Array) -> Array:
    """`exp(-abs(x)) * i1(x)`."""
    return _bessel(1, x, scaled=True)
