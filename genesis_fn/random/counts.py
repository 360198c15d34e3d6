"""The number of successes in repeated trials."""

from typing import Any

from genesis_fn import lax
from genesis_fn import numpy as jnp
from genesis_fn._compose import widened
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, ShapeError, dtypes, error
from genesis_fn.scipy.special import gammaln

from .continuous import uniform
from .keys import split
from .sampler import parameter, parameters, result_shape, sampler


def _count_gaps(key: Array, n: Array, p: Array) -> Array:
    """How many geometric gaps between successes fit in `n` trials."""

    def step(state: Any) -> Any:
        key, count, trials = state
        draw, key = split(key)
        gap = jnp.ceil(ew.log(uniform(draw, p.shape, p.dtype)) / jnp.log1p(-p))
        return key, count + (trials <= n), trials + gap

    start = key, jnp.full_like(p, -1), jnp.zeros_like(p)
    return lax.while_loop(lambda s: jnp.any(s[2] <= n), step, start)[1]  # type: ignore[no-any-return]


def _under_a_hat(key: Array, n: Array, p: Array) -> Array:
    """Hörmann's BTRS (1993), for means from 10 up and `p` up to a half."""
    deviation = jnp.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a, hat, sure = -0.0873 + 0.0248 * b + 0.01 * p, (2.83 + 5.1 / b) * deviation, 0.92 - 4.2 / b

    def log_mass(k: Array) -> Array:
        """Up to a constant. Its terms are far larger than the differences that matter."""
        k, trials, chance = (ew.cast(x, dtypes.FLOAT64) for x in (k, n, p))
        return k * ew.log(chance / (1 - chance)) - gammaln(k + 1) - gammaln(trials - k + 1)

    peak = log_mass(jnp.floor((n + 1) * p))

    def attempt(state: Any) -> Any:
        key, count, done = state
        key, first, second = split(key, 3)
        u, v = uniform(first, p.shape, p.dtype) - 0.5, uniform(second, p.shape, p.dtype)
        edge = 0.5 - abs(u)
        k = jnp.floor((2 * a / edge + b) * u + (n * p + 0.5))
        under = ew.log(v * hat / (a / (edge * edge) + b)) <= log_mass(k) - peak
        accepted = ((edge >= 0.07) & (v <= sure)) | (under & (k >= 0) & (k <= n))
        return key, ew.select(accepted, k, count), done | accepted

    start = key, n, jnp.zeros(p.shape, bool)
    return lax.while_loop(lambda s: ~jnp.all(s[2]), attempt, start)[1]  # type: ignore[no-any-return]


@sampler()
def binomial(key: Any, n: Any, p: Any, shape: Any = None, dtype: Any = None) -> Array:
    """The successes in `n` trials of chance `p`, as floats; NaN where either is out of range."""
    given = parameters("binomial", shape, dtypes.accumulator(dtype), n, p)
    n, p = map(ew.stop_gradient_p.bind, given)
    n, rarer = jnp.floor(n), jnp.minimum(p, 1 - p)
    valid = (n >= 0) & (rarer >= 0)
    drawn = valid & (rarer > 0) & jnp.isfinite(n)
    few, many = drawn & (n * rarer <= 10), drawn & (n * rarer > 10)
    count = jnp.where(
        many,
        _under_a_hat(key, jnp.where(many, n, 1e4), jnp.where(many, rarer, 0.5)),
        _count_gaps(key, jnp.where(few, n, 0), jnp.where(few, rarer, 0.5)),
    )
    count = jnp.where(drawn, jnp.where(p < 0.5, count, n - count), jnp.where(p > 0, n, 0))
    return ew.cast(jnp.where(valid, count, jnp.nan), dtype)


@sampler()
def multinomial(key: Any, n: Any, p: Any, *, shape: Any = None, dtype: Any = None) -> Array:
    """How often each class along the last axis of `p` comes up in `n` trials, as floats."""
    chances = widened(parameter(p, dtype))
    if not chances.shape:
        raise error(ShapeError, "multinomial", "p with at least one axis", chances.type)
    trials = parameter(n, chances.dtype)
    shape = result_shape("multinomial", shape, chances.shape, (*trials.shape, 1))
    chances = jnp.moveaxis(jnp.broadcast_to(chances, shape), -1, 0)
    later = lax.cumsum(chances, 0, reverse=True)
    shares = jnp.clip(chances / jnp.where(later == 0, 1, later), 0, 1)

    def draw(left: Array, row: Any) -> tuple[Array, Array]:
        count = binomial(row[0], left, row[1], dtype=left.dtype)
        return left - count, count

    counts = lax.scan(draw, jnp.broadcast_to(trials, shape[:-1]), (split(key, shape[-1]), shares))[
        1
    ]
    return ew.cast(jnp.moveaxis(counts, 0, -1), dtype)
