"""Sliding windows. A convolution is a dot with them, and pooling is a reduction over them."""

from typing import NamedTuple

import numpy as np

from .core import Array, ArrayType, NumpyArray, Primitive, Shape, dtypes, expect
from .shape import expect_axes, movement


class Window(NamedTuple):
    axis: int
    size: int
    stride: int = 1
    dilation: int = 1

    def positions(self, length: int) -> int:
        return max(0, (length - (self.size - 1) * self.dilation - 1) // self.stride + 1)


Windows = tuple[Window, ...]


def _batched(spec: Windows) -> Windows:
    return tuple(window._replace(axis=window.axis + 1) for window in spec)


def _windows_type(x: ArrayType, *, spec: Windows) -> ArrayType:
    expect_axes([window.axis for window in spec], x.ndim)
    expect(all(min(window[1:]) > 0 for window in spec), "positive sizes, strides and dilations")
    shape = list(x.shape)
    for window in spec:
        shape[window.axis] = window.positions(shape[window.axis])
    return ArrayType((*shape, *(window.size for window in spec)), x.dtype)


def _view(x: NumpyArray, spec: Windows, writeable: bool = False) -> NumpyArray:
    strides = list(x.strides)
    for window in spec:
        strides.append(strides[window.axis] * window.dilation)
        strides[window.axis] *= window.stride
    shape = _windows_type(ArrayType(x.shape, x.dtype), spec=spec).shape
    bits = x.view(f"V{x.itemsize}")  # as_strided cannot describe bfloat16
    return np.lib.stride_tricks.as_strided(bits, shape, strides, writeable=writeable).view(x.dtype)


windows_p = movement(
    "windows",
    lambda g, x, spec: overlap_add_p.bind(g, spec=spec, shape=x.shape),
    forward=_view,
    infer=_windows_type,
    batch=lambda args, _, spec: windows(args[0], _batched(spec)),
)


def windows(x: Array, spec: Windows) -> Array:
    """Each windowed axis now counts positions; the offsets within a window are new last axes."""
    return windows_p.bind(x, spec=spec)


def _overlap_add_type(x: ArrayType, *, spec: Windows, shape: Shape) -> ArrayType:
    result = ArrayType(shape, x.dtype)
    expect(_windows_type(result, spec=spec) == x, "the windows of an array of `shape`")
    return result


def _overlap_add(x: NumpyArray, *, spec: Windows, shape: Shape) -> NumpyArray:
    total = np.zeros(shape, dtypes.accumulator(x.dtype))
    view = _view(total, spec, writeable=True)
    for offset in np.ndindex(*(window.size for window in spec)):
        view[..., *offset] += x[..., *offset]
    return total.astype(x.dtype, copy=False)


overlap_add_p: Primitive = movement(
    "overlap_add",
    lambda g, x, spec, shape: windows(g, spec),
    forward=_overlap_add,
    infer=_overlap_add_type,
    batch=lambda args, _, spec, shape: overlap_add_p.bind(
        args[0], spec=_batched(spec), shape=(args[0].shape[0], *shape)
    ),
)
