"""Discrete Fourier transforms, with NumPy's arguments."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import genesis_fn.numpy as jnp
from genesis_fn._compose import axes_of, expect_option, floating, fused, integers
from genesis_fn.primitives.complex import conj, real
from genesis_fn.primitives.core import Array, canonical_axis, dtypes, error, operand
from genesis_fn.primitives.core.sizes import as_size
from genesis_fn.primitives.elementwise import cast
from genesis_fn.primitives.fft import fft_p, with_mirror_image
from genesis_fn.primitives.linalg.matrices import part
from genesis_fn.primitives.shape import move_axis, pad

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Sizes: TypeAlias = Sequence[int] | None
_Kernel: TypeAlias = Callable[[Array, int], Array]  # `n` points along the last axis, unscaled


def _fitted(x: Array, n: int) -> Array:
    """`x` cut, or padded with zeros, to `n` elements along the last axis."""
    length = x.shape[-1]
    if n <= length:
        return part(x, -1, 0, n)
    return pad(x, [(0, 0, 0)] * (x.ndim - 1) + [(0, n - length, 0)])


def _forward(x: Array, n: int) -> Array:
    return fft_p.bind(cast(_fitted(x, n), dtypes.with_imaginary_part(x.dtype)))


def _backward(x: Array, n: int) -> Array:
    return conj(_forward(conj(x), n))


def _from_real(x: Array, n: int) -> Array:
    return part(_forward(x, n), -1, 0, n // 2 + 1)


def _from_half(x: Array, n: int) -> Array:
    """The transform of the Hermitian signal whose first half is `x`."""
    return real(_forward(with_mirror_image(_fitted(x, n // 2 + 1), n), n))


def _to_real(x: Array, n: int) -> Array:
    return _from_half(conj(x), n)


def _to_half(x: Array, n: int) -> Array:
    return conj(_from_real(x, n))


@fused("last", "sizes", "axes", "norm")
def _transformed(x: Array, last: _Kernel, sizes: Any, axes: Any, norm: Any) -> Array:
    inverse = last in (_backward, _to_real, _to_half)
    others: list[_Kernel] = [_backward if inverse else _forward] * (len(axes) - 1)
    steps = list(zip([*others, last], sizes, axes))
    # Real data comes first on the way in, and last on the way out.
    for kernel, n, axis in steps if last is _to_real else reversed(steps):
        x = move_axis(kernel(move_axis(x, axis, x.ndim - 1), n), x.ndim - 1, axis)
        if norm == "ortho":
            x = x / jnp.sqrt(n)
        elif inverse != (norm == "forward"):
            x = x / n
    return x


def _transform(op: str, last: _Kernel, a: Any, s: Any, axes: Sizes, norm: str | None) -> Array:
    """A complex transform along each of `axes`, except that the last of them takes `last`."""
    expect_option(op, "norm", norm, (None, "backward", "ortho", "forward"))
    x = floating(op, a)
    if last in (_from_real, _to_half) and dtypes.KIND[x.dtype] == "c":
        raise error(ValueError, op, "a real array", x.type, x)
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    axes_of(op, axes, x)
    axes = tuple(canonical_axis(op, axis, x.ndim, x) for axis in integers(axes))
    s = [None] * len(axes) if s is None else s
    if len(s) != len(axes):
        raise error(ValueError, op, f"one size for each of the axes {axes}", tuple(s))
    if not axes:
        return x
    natural = [x.shape[axis] for axis in axes]
    if last in (_to_real, _from_half):
        natural[-1] = 2 * (natural[-1] - 1)
    sizes = tuple(default if n is None else as_size(n) for n, default in zip(s, natural))
    if any(n < 1 for n in sizes):
        raise error(ValueError, op, "at least one point along each axis", sizes, x)
    return _transformed(x, last, sizes, axes, norm)


def _along_one(name: str, kernel: _Kernel, doc: str) -> Callable[..., Array]:
    def transform(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        return _transform(name, kernel, a, [n], [axis], norm)

    return _named(transform, name, f"{doc}, of `n` points along `axis`.")


def _along_several(name: str, kernel: _Kernel, doc: str) -> Callable[..., Array]:
    default = (-2, -1) if name.endswith("2") else None

    def transform(a: Any, s: Sizes = None, axes: Sizes = default, norm: str | None = None) -> Array:
        return _transform(name, kernel, a, s, axes, norm)

    return _named(transform, name, f"{doc}, of `s` points along `axes`.")


def _named(function: Callable[..., Array], name: str, doc: str) -> Callable[..., Array]:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def _family(name: str, kernel: _Kernel, doc: str) -> list[Callable[..., Array]]:
    return [_along_one(name, kernel, doc), *(_along_several(name + n, kernel, doc) for n in "2n")]


fft, fft2, fftn = _family("fft", _forward, "The discrete Fourier transform")
ifft, ifft2, ifftn = _family("ifft", _backward, "The inverse discrete Fourier transform")
rfft, rfft2, rfftn = _family("rfft", _from_real, "The first half of a real signal's transform")
irfft, irfft2, irfftn = _family("irfft", _to_real, "The real signal with this half of a spectrum")
hfft = _along_one("hfft", _from_half, "The real spectrum of this half of a Hermitian signal")
ihfft = _along_one("ihfft", _to_half, "The half of a Hermitian signal with this real spectrum")


def _frequencies(op: str, cycles: Array, n: int, d: Any, dtype: Any) -> Array:
    if n < 1:
        raise error(ValueError, op, "at least one point", n)
    return cast(cycles, dtypes.as_dtype(float if dtype is None else dtype)) / (d * n)  # type: ignore[no-any-return]


def fftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each element of `fft`'s result, for `n` samples that are `d` apart."""
    steps = jnp.arange(as_size(n), device=device)
    return _frequencies("fftfreq", jnp.where(2 * steps < n, steps, steps - n), n, d, dtype)


def rfftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each element of `rfft`'s result, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", jnp.arange(as_size(n) // 2 + 1, device=device), n, d, dtype)


def _shifted(op: str, a: Any, axes: Any, direction: int) -> Array:
    x = operand(a, op)
    for axis in axes_of(op, axes, x):
        x = jnp.roll(x, direction * (x.shape[axis] // 2), axis)
    return x


def fftshift(x: Any, axes: int | Sizes = None) -> Array:
    """A spectrum with its zero frequency moved to the centre."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: Any, axes: int | Sizes = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1)
