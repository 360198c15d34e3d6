"""Patterns of general ops for which NumPy or SciPy has something quicker."""

from typing import Any

import numpy as np

from genesis_fn.backends.compiler.simplify import Rewrites, Simplifier
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape, special
from genesis_fn.primitives.complex import hypot_p, imag_p, real_p
from genesis_fn.primitives.core import Array, ArrayType, NumpyArray, Primitive, Shape, dtypes
from genesis_fn.primitives.core.dtypes import FLOAT32, INT32
from genesis_fn.primitives.fft import fft_p
from genesis_fn.primitives.sorting import LONG_ROW, argsort_p, sort_keys

# A minimax fit of erfinv(x) / (x * t) in 1 / t - 5 / 16, where t * t = 5 - log(1 - x * x).
_ERFINV = (
    0.665839018, -2.17504762, -2.71244348, 23.9735316, 160.19083, -393.058165, -7901.55018,
    9028.14749, 341466.193, -455634.225, -11298000.0, 26032948.6, 198317052.0, -700761372.0,
)  # fmt: skip


def _rfft(x: NumpyArray) -> Any:
    import scipy.fft

    return scipy.fft.rfft(x)


def _ranks(x: NumpyArray, *, start: int, size: int) -> Any:
    keys = sort_keys(x)
    keys.partition(start or size)
    return np.sort(keys[..., start : start + size]).astype(INT32)


rfft_p = Primitive(
    "rfft",
    forward=_rfft,
    infer=lambda x: ArrayType(
        (*x.shape[:-1], x.shape[-1] // 2 + 1), dtypes.with_imaginary_part(x.dtype)
    ),
    registered=False,
)
# The first or the last part of what `argsort` gives.
ranks_p = Primitive(
    "ranks",
    forward=_ranks,
    infer=lambda x, start, size: ArrayType((*x.shape[:-1], size), INT32),
    registered=False,
)
modulus_p = ew.Elementwise(
    "modulus", np.abs, None, None, kinds="c", result=dtypes.real_part, registered=False
)


def _half_spectrum(s: Simplifier, x: Array, *, starts: Shape, sizes: Shape, steps: Shape) -> Any:
    if (
        s.op(x).primitive is not fft_p
        or starts[-1] + (sizes[-1] - 1) * steps[-1] > x.shape[-1] // 2
    ):
        return None
    op = s.op(s.op(x).args[0])
    if op.primitive is not ew.cast_p or op.args[0].dtype != dtypes.real_part(x.dtype):
        return None
    return shape.static_slice(rfft_p.bind(op.args[0]), starts, sizes, steps)


def _few_ranks(s: Simplifier, x: Array, *, starts: Shape, sizes: Shape, steps: Shape) -> Any:
    """`top_k` need not sort the rest."""
    op, n, size = s.op(x), x.shape[-1], sizes[-1]
    if op.primitive is not argsort_p or op.args[0].itemsize > 4 or n < max(LONG_ROW, 4 * size):
        return None
    fits = sizes[:-1] == x.shape[:-1] and steps[-1] == 1 and starts[-1] in (0, n - size)
    return ranks_p.bind(op.args[0], start=starts[-1], size=size) if fits else None


def _modulus(s: Simplifier, x: Array, y: Array) -> Array | None:
    real, imag = s.op(x), s.op(y)
    parts = real.primitive is real_p and imag.primitive is imag_p
    return modulus_p.bind(real.args[0]) if parts and real.args[0] is imag.args[0] else None


def _erfinv(s: Simplifier, x: Array) -> Array | None:
    """Normal random numbers need it. Its 35 passes take a third of the time of SciPy's one."""
    if x.dtype != FLOAT32:
        return None
    t = ew.sqrt_p.bind(5 - ew.log((1 - x) * (1 + x)))
    return special.polynomial(_ERFINV, 1 / t - 5 / 16) * t * x + 0.0  # SciPy's has no -0.0


def _log1p_of_fraction(s: Simplifier, x: Array) -> Array | None:
    """That of `softplus` and `logaddexp`, by `log`, which is vectorised on more CPUs."""
    inner = x
    for primitive in (ew.exp_p, ew.neg_p, ew.abs_p):
        if s.op(inner).primitive is not primitive or x.dtype != FLOAT32:
            return None
        inner = s.op(inner).args[0]
    rounded = 1 + x
    return ew.log(rounded) + (x - (rounded - 1)) / rounded


SHORTCUTS: Rewrites = {
    ew.log1p_p: [_log1p_of_fraction],
    shape.slice_p: [_half_spectrum, _few_ranks],
    hypot_p: [_modulus],
    special.erfinv_p: [_erfinv],
}
