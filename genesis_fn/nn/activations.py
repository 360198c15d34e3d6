"""Activation functions. Those of 16-bit floats compute in float32 and round once."""

import math
from typing import Any

from genesis_fn._compose import formula, fused
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, ShapeError, canonical_axis, error, operand
from genesis_fn.primitives.promotion import apply
from genesis_fn.primitives.shape import slice_axis
from genesis_fn.primitives.special import erfc_p

_logistic = ew.logistic_p.bind


def identity(x: Any) -> Array:
    """`x` as an array."""
    return operand(x, "identity")


def relu(x: Any) -> Array:
    """`max(x, 0)`, with slope 0 at 0."""
    return apply(ew.relu_p, x)


def sigmoid(x: Any) -> Array:
    """`1 / (1 + exp(-x))`."""
    return apply(ew.logistic_p, x, inexact=True)


def tanh(x: Any) -> Array:
    """The hyperbolic tangent."""
    return apply(ew.tanh_p, x, inexact=True)


def _softplus(x: Array) -> Array:
    return ew.logaddexp_p.bind(x, ew.like(x, 0))


def _clipped(x: Array, low: float, high: float) -> Array:
    return ew.select(x <= low, ew.like(x, low), ew.select(x >= high, ew.like(x, high), x))


def _elu(x: Array, alpha: Any) -> Array:
    return ew.select(x > 0, x, alpha * ew.expm1_p.bind(ew.keep(~(x > 0), x)))


@formula
def softplus(x: Array) -> Array:
    """`log(1 + exp(x))`."""
    return _softplus(x)


@formula
def log_sigmoid(x: Array) -> Array:
    """`-log(1 + exp(-x))`."""
    return -_softplus(-x)


@formula
def log1mexp(x: Array) -> Array:
    """`log(1 - exp(-x))` for positive `x`."""
    near = ew.log(-ew.expm1_p.bind(-x))
    return ew.select(x < math.log(2), near, ew.log1p_p.bind(-ew.exp(-x)))


@formula
def silu(x: Array) -> Array:
    """`x * sigmoid(x)`."""
    return x * _logistic(x)


@formula
def mish(x: Array) -> Array:
    """`x * tanh(softplus(x))`."""
    return x * ew.tanh_p.bind(_softplus(x))


@formula
def _gelu(x: Array) -> Array:
    return x * (0.5 * erfc_p.bind(x * -math.sqrt(0.5)))


@formula
def _approximate_gelu(x: Array) -> Array:
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is logistic(2u)
    return x * _logistic(x * (x * x * (0.044715 * slope) + slope))


def gelu(x: Any, approximate: bool = True) -> Array:
    """`x` times the normal distribution function of `x`, by default in its tanh approximation."""
    return _approximate_gelu(x) if approximate else _gelu(x)


@formula
def elu(x: Array, alpha: Any = 1.0) -> Array:
    """`x` above 0, and `alpha * (exp(x) - 1)` elsewhere."""
    return _elu(x, alpha)


@formula
def celu(x: Array, alpha: Any = 1.0) -> Array:
    """`alpha * elu(x / alpha)`, whose slope is continuous."""
    return ew.select(x > 0, x, alpha * _elu(ew.keep(~(x > 0), x) / alpha, 1.0))


@formula
def selu(x: Array) -> Array:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return 1.0507009873554805 * _elu(x, 1.6732632423543772)


@formula
def leaky_relu(x: Array, negative_slope: Any = 0.01) -> Array:
    """`x` from 0 up, and `negative_slope * x` below."""
    return ew.select(x >= 0, x, negative_slope * x)


@formula
def relu6(x: Array) -> Array:
    """`x` clipped to [0, 6]."""
    return _clipped(x, 0, 6)


@formula
def hard_sigmoid(x: Array) -> Array:
    """`relu6(x + 3) / 6`."""
    return _clipped(x + 3, 0, 6) / 6


@formula
def hard_silu(x: Array) -> Array:
    """`x * hard_sigmoid(x)`."""
    return x * hard_sigmoid(x)


@formula
def hard_tanh(x: Array) -> Array:
    """`x` clipped to [-1, 1]."""
    return ew.select(x < -1, ew.like(x, -1), ew.select(x > 1, ew.like(x, 1), x))


@formula
def soft_sign(x: Array) -> Array:
    """`x / (1 + |x|)`."""
    return x / (1 + ew.abs_p.bind(x))


@formula
def squareplus(x: Array, b: Any = 4) -> Array:
    """`(x + sqrt(x * x + b)) / 2`."""
    return (x + ew.sqrt_p.bind(x * x + b)) / 2


@formula
def sparse_plus(x: Array) -> Array:
    """0 up to -1, `x` from 1, and a parabola between them."""
    return ew.select(x >= 1, x, ew.keep(~(x <= -1), (x + 1) * (x + 1) / 4))


@formula
def sparse_sigmoid(x: Array) -> Array:
    """The slope of `sparse_plus`."""
    return ew.minimum(ew.maximum(x + 1, ew.like(x, 0)), ew.like(x, 2)) / 2


@fused("axis")
def glu(x: Any, axis: int = -1) -> Array:
    """The first half of `axis`, gated by the sigmoid of the second."""
    array = operand(x, "glu")
    axis = canonical_axis("glu", axis, array.ndim, array)
    half = array.shape[axis] // 2
    if array.shape[axis] != 2 * half:
        raise error(ShapeError, "glu", f"an even size along axis {axis}", array.type, array)
    return slice_axis(array, axis, 0, half) * sigmoid(slice_axis(array, axis, half, half))


swish, hard_swish = silu, hard_silu
