"""Initial values of weights. An initialiser is a function `(key, shape, dtype) -> array`."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from genesis_fn import numpy as jnp
from genesis_fn import random
from genesis_fn._compose import expect_option, integers
from genesis_fn.primitives.core import Array, Shape, ShapeError, canonical_axis, dtypes, error

__all__ = [
    "Initializer",
    "constant",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

Initializer: TypeAlias = Callable[..., Array]
_TRUNCATED_DEVIATION = 0.87962566103423978  # of a standard normal cut off at -2 and 2


def _initializer(draw: Callable[[Any, Shape, Any], Array], default: Any) -> Initializer:
    def init(key: Any, shape: Any, dtype: Any = default) -> Array:
        dtype = dtypes.as_dtype(float if dtype is None else dtype)
        return jnp.astype(draw(key, integers(shape), dtype), dtype)

    return init


def constant(value: Any, dtype: Any = None) -> Initializer:
    """`value` everywhere."""
    return _initializer(lambda key, shape, dtype: jnp.full(shape, value, dtype), dtype)


def zeros(key: Any, shape: Any, dtype: Any = None) -> Array:
    """The initialiser that gives zeros."""
    return constant(0)(key, shape, dtype)


def ones(key: Any, shape: Any, dtype: Any = None) -> Array:
    """The initialiser that gives ones."""
    return constant(1)(key, shape, dtype)


def uniform(scale: Any = 1e-2, dtype: Any = None) -> Initializer:
    """Uniform in [0, scale)."""
    return _initializer(lambda *args: random.uniform(*args) * scale, dtype)


def normal(stddev: Any = 1e-2, dtype: Any = None) -> Initializer:
    """Normal with mean 0."""
    return _initializer(lambda *args: random.normal(*args) * stddev, dtype)


def truncated_normal(
    stddev: Any = 1e-2, dtype: Any = None, lower: Any = -2.0, upper: Any = 2.0
) -> Initializer:
    """`stddev` times a standard normal that is cut off at `lower` and `upper`."""
    return _initializer(
        lambda key, *rest: random.truncated_normal(key, lower, upper, *rest) * stddev, dtype
    )


def _fans(shape: Shape, *axes: Any) -> tuple[float, float]:
    """How many inputs each output has and the reverse, given the in, out and batch axes."""
    inputs, outputs, batch = (
        math.prod(shape[canonical_axis("variance_scaling", a, len(shape))] for a in integers(group))
        for group in axes
    )
    field = math.prod(shape) / (inputs * outputs * batch)
    return inputs * field, outputs * field


def variance_scaling(
    scale: Any,
    mode: str,
    distribution: str,
    in_axis: Any = -2,
    out_axis: Any = -1,
    batch_axis: Any = (),
    dtype: Any = None,
) -> Initializer:
    """Real values with variance `scale / fan`; the other axes are a kernel's extent."""
    op = "variance_scaling"
    expect_option(op, "mode", mode, ("fan_in", "fan_out", "fan_avg", "fan_geo_avg"))
    expect_option(op, "distribution", distribution, ("truncated_normal", "normal", "uniform"))

    def draw(key: Any, shape: Shape, dtype: Any) -> Array:
        if len(shape) < 2 and in_axis == -2:
            raise error(ShapeError, op, "a shape with an input and an output axis", shape)
        if 0 in shape:
            return jnp.zeros(shape, dtype)
        a, b = _fans(shape, in_axis, out_axis, batch_axis)
        fans = {"fan_in": a, "fan_out": b, "fan_avg": (a + b) / 2, "fan_geo_avg": (a * b) ** 0.5}
        deviation: Array = (scale / fans[mode]) ** 0.5
        if distribution == "normal":
            return random.normal(key, shape, dtype) * deviation
        if distribution == "uniform":
            return random.uniform(key, shape, dtype, -1.0) * (deviation * math.sqrt(3))
        return random.truncated_normal(key, -2, 2, shape, dtype) * (
            deviation / _TRUNCATED_DEVIATION
        )

    return _initializer(draw, dtype)


def _named(scale: float, mode: str, distribution: str) -> Callable[..., Initializer]:
    def family(
        in_axis: Any = -2, out_axis: Any = -1, batch_axis: Any = (), dtype: Any = None
    ) -> Initializer:
        return variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    family.__doc__ = f"`variance_scaling({scale}, {mode!r}, {distribution!r})`."
    return family


lecun_normal = _named(1.0, "fan_in", "truncated_normal")
lecun_uniform = _named(1.0, "fan_in", "uniform")
glorot_normal = xavier_normal = _named(1.0, "fan_avg", "truncated_normal")
glorot_uniform = xavier_uniform = _named(1.0, "fan_avg", "uniform")
he_normal = kaiming_normal = _named(2.0, "fan_in", "truncated_normal")
he_uniform = kaiming_uniform = _named(2.0, "fan_in", "uniform")


def orthogonal(scale: Any = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """Orthonormal columns, or rows if those are fewer, times `scale`."""

    def draw(key: Any, shape: Shape, dtype: Any) -> Array:
        if len(shape) < 2:
            raise error(ShapeError, "orthogonal", "a shape with at least two axes", shape)
        axis = canonical_axis("orthogonal", column_axis, len(shape))
        rows = shape[:axis] + shape[axis + 1 :]
        matrix = random.orthogonal(key, math.prod(rows), (), dtypes.accumulator(dtype), shape[axis])
        return jnp.moveaxis(jnp.reshape(matrix, (*rows, shape[axis])), -1, axis) * scale  # type: ignore[no-any-return]

    return _initializer(draw, dtype)
