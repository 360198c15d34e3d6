"""Convolution and correlation of arrays with the same number of axes."""

from typing import Any

from genesis_fn import lax
from genesis_fn import numpy as jnp
from genesis_fn._compose import expect_option, fused
from genesis_fn.primitives.core import Array, ShapeError, error
from genesis_fn.primitives.promotion import promote

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve"]


def _by_fft(x: Array, y: Array) -> Array:
    sizes = [m + n - 1 for m, n in zip(x.shape, y.shape)]
    full = jnp.fft.ifftn(jnp.fft.fftn(x, sizes) * jnp.fft.fftn(y, sizes))
    return full if jnp.iscomplexobj(x) else jnp.astype(full.real, x.dtype)


@fused("op", "mode", "method", "precision", "late")
def _convolved(
    op: str, in1: Any, in2: Any, mode: str, method: str, precision: Any, late: bool = False
) -> Array:
    """With `late`, mode "same" leaves out more at the start than the end, where it must choose."""
    expect_option(op, "mode", mode, ("full", "same", "valid"))
    expect_option(op, "method", method, ("auto", "direct", "fft"))
    (x, y), _ = promote(op, [in1, in2], inexact=True)
    if x.ndim != y.ndim or not x.ndim or not x.size or not y.size:
        expected = "arrays that have elements, and the same number of axes"
        raise error(ShapeError, op, expected, f"{x.type} and {y.type}", x, y)
    pairs = list(zip(x.shape, y.shape))
    if mode == "valid" and any(m < n for m, n in pairs) and any(m > n for m, n in pairs):
        expected = 'one array at least as large as the other along every axis, in mode "valid"'
        raise error(ShapeError, op, expected, f"{x.type} and {y.type}", x, y)
    # What each mode cuts from the two ends of the full result.
    if mode == "same":
        cuts = [((n - 1 + late) // 2, (n - late) // 2) for _, n in pairs]
    else:
        cuts = [((min(pair) - 1) * (mode == "valid"),) * 2 for pair in pairs]
    if method == "fft":
        full = _by_fft(x, y)
        return full[tuple(slice(a, n - b) for (a, b), n in zip(cuts, full.shape))]
    x, y = (y, x) if y.size > x.size else (x, y)
    padding = [(n - 1 - a, n - 1 - b) for (a, b), n in zip(cuts, y.shape)]
    operands = x[None, None], jnp.flip(y)[None, None]
    return lax.conv_general_dilated(*operands, (1,) * x.ndim, padding, precision=precision)[0, 0]


def convolve(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """The convolution, with zeros outside. `method="auto"` is the direct sum."""
    return _convolved("convolve", in1, in2, mode, method, precision)


def fftconvolve(in1: Any, in2: Any, mode: str = "full") -> Array:
    """`convolve` through Fourier transforms, which suits two large arrays."""
    return _convolved("fftconvolve", in1, in2, mode, "fft", None)


def correlate(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """`convolve`, with `in2` reversed and conjugated."""
    return _convolved("correlate", in1, jnp.conj(jnp.flip(in2)), mode, method, precision)


def _expect_images(op: str, in1: Any, boundary: str, fillvalue: float) -> None:
    expect_option(op, "boundary", boundary, ["fill"])
    expect_option(op, "fillvalue", fillvalue, [0])
    if jnp.ndim(in1) != 2:
        raise error(ShapeError, op, "matrices", jnp.shape(in1), in1)


def convolve2d(
    in1: Any,
    in2: Any,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    """`convolve` for matrices."""
    _expect_images("convolve2d", in1, boundary, fillvalue)
    return _convolved("convolve2d", in1, in2, mode, "direct", precision)


def correlate2d(
    in1: Any,
    in2: Any,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    """`correlate` for matrices. As in SciPy, "same" is one element later along an even axis."""
    _expect_images("correlate2d", in1, boundary, fillvalue)
    kernel = jnp.conj(jnp.flip(in2))
    return _convolved("correlate2d", in1, kernel, mode, "direct", precision, late=True)
