"""Polynomials, as vectors of coefficients with the highest power first."""

from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import Array, operand
from genesis_fn.typing import ArrayLike

from ._arguments import as_shape, common, expect_ndim, inexact_operand, stretched
from ._creation import arange, asarray
from ._matrices import vander
from ._series import convolve
from ._shapes import append

__all__ = ["polyadd", "polyder", "polyfit", "polyint", "polymul", "polysub", "polyval"]


def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> Array:
    """The polynomial with coefficients `p`, highest power first, at `x`. It is always unrolled."""
    (coefficients, at), _ = common("polyval", (p, x), inexact=True)
    result = sh.zeros(at.type)
    for coefficient in coefficients:
        result = result * at + coefficient
    return result


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The coefficients of the sum of two polynomials."""
    longer, shorter = sorted(common("polyadd", (a1, a2))[0], key=lambda p: -len(p))
    total: Array = longer.at[len(longer) - len(shorter) :].add(shorter)
    return total


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The coefficients of the difference of two polynomials."""
    return polyadd(a1, -operand(a2, "polysub"))


def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The coefficients of the product of two polynomials."""
    return convolve(a1, a2)


def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The coefficients of the `m`th derivative of a polynomial."""
    coefficients = inexact_operand(p, "polyder")
    for _ in range(*as_shape("polyder", m)):
        coefficients = coefficients[:-1] * arange(len(coefficients) - 1, 0, -1)
    return coefficients


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The coefficients of the `m`th antiderivative, with the constants of integration `k`."""
    coefficients = inexact_operand(p, "polyint")
    constants = asarray(0 if k is None else k, coefficients.dtype)
    for constant in stretched("polyint", constants, as_shape("polyint", m)):
        coefficients = append(coefficients / arange(len(coefficients), 0, -1), constant)
    return coefficients


def polyfit(
    x: ArrayLike, y: ArrayLike, deg: int, rcond: float | None = None, *, w: ArrayLike | None = None
) -> Array:
    """The polynomial of degree `deg` that fits the points best; `w` scales the residuals."""
    from .linalg import lstsq

    (points, values), _ = common("polyfit", (x, y), inexact=True)
    expect_ndim("polyfit", values, 1, 2)
    powers = vander(points, deg + 1)
    if w is not None:
        powers, values = (powers.T * w).T, (values.T * w).T
    scale = (abs(powers) ** 2).sum(0) ** 0.5  # columns of one length keep the problem well posed
    solution: Array = lstsq(powers / scale, values, rcond)[0]
    return (solution.T / scale).T
