"""The discrete Fourier transform along the last axis."""

import math
from typing import Any

from . import elementwise as ew
from .complex import complex_p, conj
from .core import Array, ArrayType, DType, NumpyArray, Primitive, dtypes, expect
from .core.dtypes import INT32, INT64
from .dot import dot
from .shape import concatenate, flip, iota, move_axis, pad, reshape, slice_axis

RADIX = 64  # the longest transform that is one matmul, if its length has smaller factors
LONGEST_PRIME = 256  # beyond this, a convolution is cheaper than a matmul


def _roots(powers: Array, n: int, dtype: DType) -> Array:
    """`exp(-2j * pi * powers / n)`. Whole quarter turns come off in integers, which is exact."""
    eighths = (powers % n) * 8 + n
    quarters, real = eighths // (2 * n), dtypes.real_part(dtype)
    angle = ew.cast(eighths - quarters * (2 * n) - n, real) * (math.pi / (4 * n))
    cos, sin = ew.cos_p.bind(angle), ew.sin_p.bind(angle)
    odd, opposite = (quarters & 1) == 1, (quarters & 2) == 2
    x, y = ew.select(odd, -sin, cos), ew.select(odd, -cos, -sin)
    return complex_p.bind(ew.select(opposite, -x, x), ew.select(opposite, -y, y))


def _table(rows: int, columns: int, n: int, dtype: DType) -> Array:
    """The roots of unity of order `n`, each to the power of its row times its column."""
    counter = INT32 if 9 * n < 2**31 else INT64
    return _roots(iota((rows, 1), 0, counter) * iota((1, columns), 1, counter), n, dtype)


def _by_convolution(x: Array) -> Array:
    """Bluestein's algorithm: a transform of any length from three whose length is a power of 2."""
    n, last = x.shape[-1], x.ndim - 1
    size = 1 << (2 * n - 2).bit_length()
    steps = iota((n,), 0, INT64)
    chirp = _roots(steps * steps, 2 * n, x.dtype)
    tail = flip(slice_axis(chirp, 0, 1, n - 1), [0])
    kernel = conj(concatenate([pad(chirp, [(0, size - 2 * n + 1, 0)]), tail], 0))
    signal = pad(x * chirp, [(0, 0, 0)] * last + [(0, size - n, 0)])
    convolved = conj(_by_matmuls(conj(_by_matmuls(signal) * _by_matmuls(kernel))))
    return slice_axis(convolved, last, 0, n) * chirp * (1 / size)


def _first_factor(n: int) -> int:
    """The length of the first of the fewest, most even stages; `n` if it is short or prime."""
    if n <= RADIX:
        return n
    stages = math.ceil(math.log(n, RADIX) - 1e-9)
    factors = [f for f in range(2, math.isqrt(n) + 1) if n % f == 0]
    return min(factors, key=lambda f: abs(math.log(f**stages / n)), default=n)


def _by_matmuls(x: Array) -> Array:
    *batch, n = x.shape
    lead, first = range(len(batch)), _first_factor(n)
    if first == n:
        if n > LONGEST_PRIME:
            return _by_convolution(x)
        return dot(x, _table(n, n, n, x.dtype), ((*lead, "t"), "tk", (*lead, "k")), "float32")
    # Seen as a matrix: transform the columns, turn each entry, then transform the rows.
    last = len(batch)
    columns = _by_matmuls(move_axis(reshape(x, (*batch, first, n // first)), last, last + 1))
    rows = _by_matmuls(move_axis(columns, last, last + 1) * _table(first, n // first, n, x.dtype))
    return reshape(move_axis(rows, last, last + 1), x.shape)


def with_mirror_image(half: Array, n: int) -> Array:
    """The Hermitian signal of `n` points that starts with `half`."""
    last = half.ndim - 1
    mirrored = flip(conj(slice_axis(half, last, 1, (n - 1) // 2)), [last])
    return concatenate([half, mirrored], last) if n > 2 else half


def _fft(x: NumpyArray) -> Any:
    import scipy.fft

    return scipy.fft.fft(x)


def _fft_type(x: ArrayType) -> ArrayType:
    expect(dtypes.KIND[x.dtype] == "c", "a complex operand", TypeError)
    expect(x.ndim and x.shape[-1] != 0, "a last axis that is not empty")
    return x


# Its matrix is symmetric, so it is its own VJP. The inverse is the same op between conjugates.
fft_p: Primitive = Primitive(
    "fft",
    forward=_fft,
    infer=_fft_type,
    expand=_by_matmuls,
    vjp=[lambda g, out, x: fft_p.bind(g)],
    batch=lambda args, _: fft_p.bind(*args),
    linear=True,
)
