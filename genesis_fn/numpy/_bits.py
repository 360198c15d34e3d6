"""Counting, packing and reinterpreting bits."""

import numpy as np

from genesis_fn.primitives import complex as cx
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import Array, dtypes, error, operand
from genesis_fn.primitives.core.dtypes import BOOL, INEXACT, KIND
from genesis_fn.typing import ArrayLike, DTypeLike

from ._arguments import along, expect_among
from ._creation import asarray
from ._shapes import moveaxis, stack

__all__ = ["bitwise_count", "packbits", "unpackbits"]


def bitwise_count(x: ArrayLike, /) -> Array:
    """The number of ones in the binary form of `abs(x)`, as uint8."""
    x = operand(x, "bitwise_count")
    if x.dtype in INEXACT:
        raise error(TypeError, "bitwise_count", "integers", x.type, x)
    bits = ew.cast(abs(x), np.dtype(f"u{x.itemsize}"))
    ones = 256**x.itemsize - 1
    for width in (1, 2, 4):  # add neighbouring fields, until each byte holds its own count
        fields = ones // (2**width + 1)
        bits = (bits & fields) + ((bits >> width) & fields)
    return ew.cast(bits * (ones // 255) >> 8 * (x.itemsize - 1), np.dtype(np.uint8))


def _bit_places(op: str, bitorder: str) -> Array:
    expect_among(op, "bitorder", bitorder, "big", "little")
    places = sh.iota((8,), 0, np.dtype(np.uint8))
    return 7 - places if bitorder == "big" else places


def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Each eight truth values along `axis` as one uint8."""
    x, axis = along("packbits", asarray(a, BOOL), axis)
    *rows, n = (x := moveaxis(x, axis, -1)).shape
    octets = sh.pad(x, [(0, 0, 0)] * len(rows) + [(0, -n % 8, 0)]).reshape(*rows, -(-n // 8), 8)
    return moveaxis((octets << _bit_places("packbits", bitorder)).sum(-1, np.uint8), -1, axis)


def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """The bits of uint8 values along `axis`, cut or padded to `count`."""
    x, axis = along("unpackbits", operand(a, "unpackbits"), axis)
    if x.dtype != np.uint8:
        raise error(TypeError, "unpackbits", "uint8", x.type, x)
    *rows, n = (x := moveaxis(x, axis, -1)).shape
    bits = ((x[..., None] >> _bit_places("unpackbits", bitorder)) & 1).reshape(*rows, 8 * n)
    bits = sh.pad(bits, [(0, 0, 0)] * len(rows) + [(0, max((count or 0) - 8 * n, 0), 0)])
    return moveaxis(bits[..., :count], -1, axis)


def _view(a: ArrayLike, dtype: DTypeLike) -> Array:
    """`Array.view`: the same bytes as another dtype, which scales the last axis."""
    x, target = operand(a, "view"), dtypes.as_dtype(dtype)
    if x.itemsize != target.itemsize and (not x.ndim or x.shape[-1] * x.itemsize % target.itemsize):
        raise error(ValueError, "view", f"a last axis of whole {target} values", x.type, x)
    if x.dtype == target:
        return x
    rows = (*x.shape[:-1], x.shape[-1] * x.itemsize // target.itemsize) if x.ndim else ()
    if cx.is_complex(x):
        return _view(
            stack([cx.real(x), cx.imag(x)], -1).reshape(*x.shape[:-1], -1), target
        ).reshape(rows)
    if KIND[target] == "c":
        parts = _view(x.reshape(x.shape or 1), dtypes.real_part(target)).reshape(*rows, 2)
        return cx.complex_p.bind(parts[..., 0], parts[..., 1])
    old, new = np.dtype(f"u{x.itemsize}"), np.dtype(f"u{target.itemsize}")
    bits = ew.cast(x, old) if x.dtype == BOOL else ew.bitcast(x, old)
    if old != new:
        narrow, wide = sorted((old, new), key=lambda dtype: dtype.itemsize)
        shifts = sh.iota((wide.itemsize // narrow.itemsize,), 0, wide) * (8 * narrow.itemsize)
        if new == narrow:
            bits = ew.cast(bits[..., None] >> shifts, new).reshape(rows)
        else:
            bits = (ew.cast(bits, new).reshape(*rows, shifts.size) << shifts).sum(-1, new)
    return ew.cast(bits, BOOL) if target == BOOL else ew.bitcast(bits, target)
