"""The normal distribution of vectors."""

import math
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import floating, fused
from genesis_fn.primitives.core import Array, ShapeError, error

from . import norm

__all__ = ["logpdf", "pdf"]


@fused()
def logpdf(x: Any, mean: Any, cov: Any) -> Array:
    """The logarithm of the density. `cov` is a matrix, or a scalar variance for every element."""
    from genesis_fn.scipy.linalg import solve_triangular

    op = "multivariate_normal.logpdf"
    centre, covariance = floating(op, mean), floating(op, cov)
    if not covariance.shape:
        each = norm.logpdf(x, centre, jnp.sqrt(covariance))
        return jnp.sum(each, axis=-1) if centre.shape else each
    if not centre.shape or covariance.shape[-2:] != centre.shape[-1:] * 2:
        got = f"{centre.type} and {covariance.type}"
        raise error(ShapeError, op, "a (..., n) mean and a (..., n, n) covariance", got)
    n, factor, gap = centre.shape[-1], jnp.linalg.cholesky(covariance), floating(op, x) - centre
    batch = jnp.broadcast_shapes(gap.shape[:-1], factor.shape[:-2])
    if factor.ndim == 2:  # one solve for all the points
        z = solve_triangular(factor, jnp.reshape(gap, (-1, n)).T, lower=True).T
    else:
        columns = jnp.broadcast_to(gap, (*batch, n))[..., None]
        z = solve_triangular(jnp.broadcast_to(factor, (*batch, n, n)), columns, lower=True)
    distance = jnp.sum(jnp.reshape(z * z, (*batch, n)), axis=-1)
    half_log_det = jnp.sum(jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1)), axis=-1)
    return -0.5 * (distance + n * math.log(2 * math.pi)) - half_log_det


def pdf(x: Any, mean: Any, cov: Any) -> Array:
    """The density."""
    return jnp.exp(logpdf(x, mean, cov))
