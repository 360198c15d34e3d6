"""Between complex numbers and their parts.

A cotangent `g` stands for the map `dz -> real(g * dz)`, as in JAX. A holomorphic op then has the
same rule as its real counterpart, and only the ops here see a change of sign.
"""

from typing import Any

import numpy as np

from . import elementwise as ew
from .core import Array, DType, NumpyArray, dtypes, expect
from .core.dtypes import KIND
from .shape import zeros


def _complex(x: NumpyArray, y: NumpyArray) -> Any:
    # `x + 1j * y` would turn an infinite part into a NaN in the other.
    out = np.empty(x.shape or y.shape, dtypes.with_imaginary_part(x.dtype))
    out.real, out.imag = x, y
    return out


def _complex_dtype(part: DType, _: DType) -> DType:
    expect(part not in dtypes.HALVES, "float32 or float64 operands", TypeError)
    return dtypes.with_imaginary_part(part)


complex_p: ew.Elementwise = ew.Elementwise(
    "complex",
    _complex,
    None,
    lambda g, *_: real(g),
    lambda g, *_: ew.neg(imag(g)),
    kinds="f",
    result=_complex_dtype,
    linear=True,
)
real_p = ew.Elementwise(
    "real",
    lambda z: z.real.copy(),
    None,
    lambda g, *_: complex_p.bind(g, ew.like(g, 0)),
    kinds="c",
    result=dtypes.real_part,
    linear=True,
)
imag_p = ew.Elementwise(
    "imag",
    lambda z: z.imag.copy(),
    None,
    lambda g, *_: complex_p.bind(ew.like(g, 0), ew.neg(g)),
    kinds="c",
    result=dtypes.real_part,
    linear=True,
)
conj_p = ew.Elementwise("conj", np.conjugate, None, lambda g, *_: conj(g), kinds="c", linear=True)


def is_complex(x: Array) -> bool:
    return KIND[x.dtype] == "c"


def real(z: Array) -> Array:
    return real_p.bind(z) if is_complex(z) else z


def imag(z: Array) -> Array:
    return imag_p.bind(z) if is_complex(z) else zeros(z.type)


def conj(z: Array) -> Array:
    return conj_p.bind(z) if is_complex(z) else z


def scaled_hypot(x: Array, y: Array) -> Array:
    x, y = ew.abs_p.bind(x), ew.abs_p.bind(y)
    large, small = ew.maximum(x, y), ew.minimum(x, y)
    ratio = small / ew.select(large == 0, ew.like(x, 1), large)
    infinite = (x == np.inf) | (y == np.inf)
    return ew.select(infinite, ew.like(x, np.inf), large * ew.sqrt_p.bind(1 + ratio * ratio))


def _hypot_vjp(g: Array, out: Array, x: Array, y: Array) -> Array:
    return g * (x / ew.select(out == 0, ew.like(out, 1), out))  # the subgradient 0 at the origin


# The modulus of `x + iy`, without overflow in the squares.
hypot_p = ew.Elementwise(
    "hypot",
    np.hypot,
    None,
    _hypot_vjp,
    lambda g, out, x, y: _hypot_vjp(g, out, y, x),
    kinds="f",
    expand=scaled_hypot,
)
