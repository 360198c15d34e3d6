"""Convolution, pooling and interpolation on ([batch,] channels, *spatial) arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from genesis_fn import lax
from genesis_fn import numpy as jnp
from genesis_fn._compose import expect_option, floating, fused, integers, widened
from genesis_fn._resample import averaging, blended, centres, cubic, picked, triangle
from genesis_fn.lax.padding import dilated, one_each
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, NumpyArray, Shape, ShapeError, dtypes, error, operand
from genesis_fn.primitives.shape import reshape


def _spatial(op: str, input: Any, rank: int) -> Array:
    x = operand(input, op)
    if x.ndim not in (rank + 1, rank + 2):
        raise error(ShapeError, op, f"([batch,] channels) and {rank} more axes", x.type, x)
    return x


def _each(op: str, name: str, value: Any, rank: int) -> Shape:
    values = integers(value)
    return one_each(op, name, values * rank if len(values) == 1 else values, rank)


def _widths(op: str, padding: Any, rank: int) -> Shape:
    values = integers(padding)
    if len(values) not in (1, rank) or min(values) < 0:
        raise error(ValueError, op, f"padding from 0 up for {rank} axes", padding)
    return values * (rank // len(values))


def _convolution(rank: int) -> Callable[..., Array]:
    op = f"conv{rank}d"

    def conv(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Array:
        x, strides = _spatial(op, input, rank), _each(op, "strides", stride, rank)
        if isinstance(padding, str):
            expect_option(op, "padding", padding, ("valid", "same")[: 1 + (max(strides) == 1)])
        else:
            padding = [(n, n) for n in _widths(op, padding, rank)]
        batched = reshape(x, (1, *x.shape)[-rank - 2 :])
        dilations = _each(op, "dilations", dilation, rank)
        y = lax.conv_general_dilated(
            batched, weight, strides, padding, None, dilations, None, groups
        )
        if bias is not None:
            if jnp.shape(bias) != y.shape[1:2]:
                raise error(ShapeError, op, f"a bias of {y.shape[1]} elements", jnp.shape(bias))
            y = y + jnp.reshape(bias, (-1, *(1,) * rank))
        return reshape(y, y.shape[-x.ndim :])

    conv.__name__ = conv.__qualname__ = op
    conv.__doc__ = """Slide `weight`, (out, channels / groups, *sizes), over the input.

    `padding` is a width on both sides of each axis, "valid", or (with a stride of 1) "same".
    """
    return conv


conv1d, conv2d, conv3d = _convolution(1), _convolution(2), _convolution(3)


class _Pooling:
    """The windows over the last two axes of `x`."""

    def __init__(
        self, op: str, x: Array, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
    ) -> None:
        self.sizes, self.widths = _each(op, "window sizes", size, 2), _widths(op, padding, 2)
        self.strides = self.sizes if stride is None else _each(op, "strides", stride, 2)
        self.dilations, self.padding = _each(op, "dilations", dilation, 2), []
        spans = map(dilated, self.sizes, self.dilations)
        for n, span, step, width in zip(x.shape[-2:], spans, self.strides, self.widths):
            room = n + 2 * width - span
            # Rounding up adds a window, unless it would start beyond the input.
            extra = -room % step if ceil and room + -room % step < n + width else 0
            if 2 * width > span or room + extra < 0:
                expected = "a window that fits, and padding of at most half a window"
                raise error(ShapeError, op, expected, f"{size} and {padding} for {x.type}", x)
            self.padding.append((width, width + extra))

    def reduce(self, x: Array, start: Any, combine: Any) -> Array:
        ones, padding = (1,) * (x.ndim - 2), [(0, 0)] * (x.ndim - 2) + self.padding
        sizes, strides, dilations = (ones + n for n in (self.sizes, self.strides, self.dilations))
        return lax.reduce_window(x, start, combine, sizes, strides, padding, None, dilations)  # type: ignore[no-any-return]

    def counts(self, axis: int, length: int, positions: int, with_padding: bool) -> NumpyArray:
        """How many elements each window along one axis covers."""
        width = self.widths[axis]
        starts, margin = np.arange(positions) * self.strides[axis] - width, width * with_padding
        return np.minimum(starts + self.sizes[axis], length + margin) - np.maximum(starts, -margin)


def max_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Array:
    """The maximum of each window. The stride is the window's size by default."""
    x = _spatial("max_pool2d", input, 2)
    pooling = _Pooling("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)
    return pooling.reduce(x, dtypes.extreme(x.dtype, highest=False), lax.max)


def avg_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window. The stride is the window's size by default."""
    x = floating("avg_pool2d", _spatial("avg_pool2d", input, 2))
    pooling = _Pooling("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override == 0:
        raise error(ValueError, "avg_pool2d", "a divisor that is not 0", 0)
    sums = pooling.reduce(widened(x), 0, lax.add)
    counts = np.outer(
        *(pooling.counts(a, x.shape[a], sums.shape[a], count_include_pad) for a in (-2, -1))
    )
    divisor = counts.item(0) if np.ptp(counts) == 0 else counts.astype(sums.dtype)
    return ew.cast(sums / (divisor_override or divisor), x.dtype)


_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def _weights(
    mode: str, old: int, new: int, step: float, corners: bool, antialias: bool
) -> NumpyArray:
    """The (new, old) matrix of one axis; new pixels are `step` old ones apart."""
    if mode == "area":
        rows, columns = np.arange(new)[:, None], np.arange(old)
        return averaging((columns >= rows * old // new) & (columns * new < (rows + 1) * old))  # type: ignore[no-any-return]
    if corners:
        step = (old - 1) / max(new - 1, 1) * (new > 1)
    places = np.arange(new) * step if corners and not antialias else centres(new, step)
    if antialias:
        distance = abs(places[:, None] - np.arange(old)) / max(step, 1)
        return averaging(cubic(distance, -0.5) if mode == "bicubic" else triangle(distance))  # type: ignore[no-any-return]
    taps = np.floor(places)[:, None].astype(int) + np.arange(-1, 3)
    distance, weights = abs(places[:, None] - taps), np.zeros((new, old))
    each = cubic(distance, -0.75) if mode == "bicubic" else triangle(distance)
    np.add.at(weights, (np.arange(new)[:, None], np.clip(taps, 0, old - 1)), each)
    return weights


@fused("sizes", "steps", "mode", "corners", "antialias")
def _interpolate(
    x: Array, sizes: Shape, steps: tuple[float, ...], mode: str, corners: bool, antialias: bool
) -> Array:
    for axis, (old, new, step) in enumerate(zip(x.shape[2:], sizes, steps), 2):
        if old == new:
            continue
        if mode.startswith("nearest"):  # in float32, which is how PyTorch breaks ties
            places = (np.arange(new, dtype=np.float32) + 0.5 * (mode != "nearest")) * step
            x = picked(x, axis, np.minimum(places, old - 1))
        else:
            x = blended(floating(mode, x), axis, _weights(mode, old, new, step, corners, antialias))
    return x


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """Resize the spatial axes of a (batch, channels, ...) array to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
    """
    op, x = "interpolate", operand(input, "interpolate")
    old, rank = x.shape[2:], x.ndim - 2
    expect_option(op, "mode", mode, ("nearest", "nearest-exact", "area", *_RANKS))
    if rank < 1 or rank != _RANKS.get(mode, rank):
        expected = f"batch, channels and {_RANKS.get(mode, 'some')} spatial axes for {mode!r}"
        raise error(ShapeError, op, expected, x.type, x)
    if (size is None) == (scale_factor is None):
        raise error(ValueError, op, "one of size and scale_factor", (size, scale_factor))
    if (align_corners is not None and mode not in _RANKS) or (antialias and _RANKS.get(mode) != 2):
        expected = "align_corners only with linear or cubic modes, antialias only with 2D ones"
        raise error(ValueError, op, expected, repr(mode))
    if size is None:
        factors = np.broadcast_to(scale_factor, rank).tolist()
        size = [math.floor(n * factor) for n, factor in zip(old, factors)]
    sizes = one_each(op, "sizes", size, rank)
    if scale_factor is None or recompute_scale_factor:
        steps = tuple(n / m for n, m in zip(old, sizes))
    else:
        steps = tuple(1 / factor for factor in factors)
    return _interpolate(x, sizes, steps, mode, bool(align_corners), antialias)
