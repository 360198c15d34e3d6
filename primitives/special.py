"""Special functions of float32 and float64: SciPy's on a CPU, libdevice's or a series on a GPU."""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from . import elementwise as ew
from .core import Array, NumpyArray, Rule
from .core.dtypes import FLOAT64

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
ROOT_TWO_PI = math.sqrt(2 * math.pi)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4...
# Where CUDA's library differs from SciPy: at -0.0, and at -inf.
_AS_SCIPY = {"erfinv": "{call} + 0.0", "gammaln": 'tl.where({0} == float("-inf"), {0}, {call})'}


def from_scipy(name: str) -> Rule:
    """A forward rule that imports SciPy only when it runs."""
    return lambda *args: getattr(import_module("scipy.special"), name)(*args)


def _special(name: str, libdevice: str, vjp: Rule) -> ew.Elementwise:
    triton = _AS_SCIPY.get(name, "{call}").replace("{call}", f"libdevice.{libdevice}({{0}})")
    return ew.Elementwise(name, from_scipy(name), triton, vjp, kinds="f")


erf_p = _special("erf", "erf", lambda g, out, x: g * _TWO_OVER_ROOT_PI * ew.exp(-x * x))
erfc_p = _special("erfc", "erfc", lambda g, out, x: g * -_TWO_OVER_ROOT_PI * ew.exp(-x * x))
erfcx_p = _special("erfcx", "erfcx", lambda g, out, x: g * (2 * x * out - _TWO_OVER_ROOT_PI))
erfinv_p = _special("erfinv", "erfinv", lambda g, out, x: g * ew.exp(out * out) / _TWO_OVER_ROOT_PI)
ndtri_p = _special("ndtri", "normcdfinv", lambda g, out, x: g * ROOT_TWO_PI * ew.exp(out * out / 2))
gammaln_p = _special("gammaln", "lgamma", lambda g, out, x: g * polygamma_p.bind(x, order=0))


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The sum of `coefficients[n] * x ** n`."""
    total: Array = ew.like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _polygamma_of_positive(x: Array, order: int) -> Array:
    """The recurrence moves `x` to where the asymptotic series is accurate."""
    steps = (10 if x.dtype == FLOAT64 else 6) + order
    far = x + steps
    inverse = 1 / far
    series = [
        b * math.factorial(2 * k + order - 1) / math.factorial(2 * k)
        for k, b in enumerate(_BERNOULLI, 1)
    ]
    total = inverse * (math.factorial(order) / 2 + inverse * polynomial(series, inverse * inverse))
    total = (total + math.factorial(order - 1)) * inverse**order if order else total - ew.log(far)
    for step in reversed(range(steps)):
        total = total + float(math.factorial(order)) / (x + step) ** (order + 1)
    return total if order % 2 else -total


def _cotangent_derivative(cotangent: Array, order: int) -> Array:
    """The derivatives of cot are polynomials in cot, as cot' = -(1 + cot^2)."""
    coefficients = [0.0, 1.0]
    for _ in range(order):
        slope = [n * c for n, c in enumerate(coefficients)][1:]
        coefficients = [-(a + b) for a, b in zip([*slope, 0, 0], [0, 0, *slope])]
    return polynomial(coefficients, cotangent)


def _polygamma_series(x: Array, *, order: int) -> Array:
    reflected, offset = x <= 0, x - ew.round_p.bind(x)
    value = _polygamma_of_positive(ew.select(reflected, 1 - x, x), order)
    pole = _cotangent_derivative(1 / ew.tan_p.bind(math.pi * offset), order)
    mirrored = (-value if order % 2 else value) - math.pi ** (order + 1) * pole
    if order == 0:
        mirrored = ew.select((offset == 0) & (x != 0), ew.like(x, math.nan), mirrored)
    return ew.select(reflected, mirrored, value)


def _polygamma(x: NumpyArray, *, order: int) -> Any:
    if order == 0:
        return from_scipy("digamma")(x)
    return from_scipy("polygamma")(order, x.astype(FLOAT64)).astype(x.dtype)


polygamma_p: ew.Elementwise = ew.Elementwise(
    "polygamma",
    _polygamma,
    None,
    lambda g, out, x, order: g * polygamma_p.bind(x, order=order + 1),
    kinds="f",
    expand=_polygamma_series,
)
