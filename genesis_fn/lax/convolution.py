"""Convolution: a dot product of the kernel with the windows of the padded input."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from genesis_fn import numpy as jnp
from genesis_fn._compose import fused, integers
from genesis_fn.primitives.core import Array, DType, Shape, ShapeError, error, operand
from genesis_fn.primitives.dot import dot
from genesis_fn.primitives.shape import flip, replaced, reshape
from genesis_fn.primitives.windows import Window, windows

from .contraction import factors, precision_name
from .padding import Pairs, dilated, one_each, padded, padtype_to_pads, pairs_of

_OP = "conv_general_dilated"


class ConvDimensionNumbers(NamedTuple):
    """Where each array has its axes: (batch, feature, *spatial); the kernel (out, in, *spatial)."""

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: Any
) -> ConvDimensionNumbers:
    """The axes that layouts such as `("NHWC", "HWIO", "NHWC")` name; None means NCHW and OIHW."""
    ndim = len(lhs_shape)
    specs = (range(ndim),) * 3 if dimension_numbers is None else tuple(dimension_numbers)
    if len(specs) == 3 and all(isinstance(layout, str) for layout in specs):
        spatial = [letter for letter in str(specs[1]) if letter not in "OI"]
        specs = tuple(
            [str(layout).find(c) for c in (*first, *spatial)] if len(layout) == ndim else []
            for layout, first in zip(specs, ("NC", "OI", "NC"))
        )
    orders = [integers(spec) for spec in specs]
    every = list(range(max(ndim, 2)))
    if len(rhs_shape) != ndim or [sorted(order) for order in orders] != [every] * 3:
        expected = "operands of one rank, and three layouts that name each of their axes once"
        raise error(ShapeError, _OP, expected, f"{lhs_shape}, {rhs_shape}, {dimension_numbers}")
    return ConvDimensionNumbers(*orders)


class _Geometry(NamedTuple):
    layout: ConvDimensionNumbers
    strides: Shape
    padding: Pairs
    input_dilation: Shape
    kernel_dilation: Shape
    groups: int
    grouped: str  # which of the input's axes the groups divide: "batch" or "in"


def _labels(spec: Sequence[int], names: Sequence[Any]) -> list[Any]:
    return [name for _, name in sorted(zip(spec, names))]


def _split(x: Array, labels: list[Any], name: str, groups: int) -> Array:
    """`x` with a group axis split off the axis `name`; `labels` is brought up to date."""
    axis = labels.index(name)
    labels.insert(axis, "group")
    return reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


@fused("geometry", "precision", "dtype")
def _convolve(x: Array, w: Array, geometry: _Geometry, precision: Any, dtype: DType) -> Array:
    x_spec, w_spec, out_spec = geometry.layout
    spatial = range(x.ndim - 2)
    positions, offsets = [("position", n) for n in spatial], [("offset", n) for n in spatial]
    widths = [(0, 0, 0)] * x.ndim
    for axis, pair, dilation in zip(x_spec[2:], geometry.padding, geometry.input_dilation):
        widths[axis] = (*pair, dilation - 1)
    sizes = [w.shape[axis] for axis in w_spec[2:]]
    spec = sorted(map(Window, x_spec[2:], sizes, geometry.strides, geometry.kernel_dilation))
    x = windows(padded(x, widths), tuple(spec)) if spec else x
    x_labels = _labels(x_spec, ["batch", "in", *positions]) + _labels(x_spec[2:], offsets)
    w_labels = _labels(w_spec, ["out", "in", *offsets])
    out_labels = _labels(out_spec, ["batch", "out", *positions])
    if geometry.groups == 1:
        return dot(x, w, (x_labels, w_labels, out_labels), precision, dtype)
    x = _split(x, x_labels, geometry.grouped, geometry.groups)
    features, axis = w.shape[w_spec[0]], out_spec[1]
    w = _split(w, w_labels, "out", geometry.groups)
    out_labels.insert(axis, "group")
    y = dot(x, w, (x_labels, w_labels, out_labels), precision, dtype)
    return reshape(y, replaced(y.shape[:axis] + y.shape[axis + 1 :], axis, features))


def conv_general_dilated(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Any,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Slide the kernel `rhs`, unflipped, over `lhs`, along any number of spatial axes.

    `padding` is "SAME", "SAME_LOWER", "VALID" or a (before, after) pair for each spatial axis.
    """
    x, w, dtype = factors(_OP, lhs, rhs, preferred_element_type)
    layout = conv_dimension_numbers(x.shape, w.shape, dimension_numbers)
    batch, features, *lengths = (x.shape[axis] for axis in layout.lhs_spec)
    outputs, inputs, *sizes = (w.shape[axis] for axis in layout.rhs_spec)
    strides = one_each(_OP, "strides", window_strides, len(sizes))
    x_dilation = one_each(_OP, "input dilations", lhs_dilation, len(sizes))
    w_dilation = one_each(_OP, "kernel dilations", rhs_dilation, len(sizes))
    if isinstance(padding, str):
        if any(n != 1 for n in x_dilation):
            expected = "padding as pairs when the input is dilated (or use conv_transpose)"
            raise error(ValueError, _OP, expected, repr(padding))
        padding = padtype_to_pads(lengths, list(map(dilated, sizes, w_dilation)), strides, padding)
    counts = integers([feature_group_count, batch_group_count])
    if min(counts) != 1:
        raise error(ValueError, _OP, "positive group counts, at most one above 1", counts)
    groups = max(counts)
    if features != inputs * counts[0] or outputs % groups or batch % counts[1] != 0:
        expected = (
            f"{inputs} x {counts[0]} input features, and output features (and with batch groups "
            f"a batch) that {groups} groups divide"
        )
        raise error(ShapeError, _OP, expected, f"{x.type} and {w.type}", x, w)
    pairs, grouped = pairs_of(_OP, padding, len(sizes)), "batch" if counts[1] > 1 else "in"
    geometry = _Geometry(layout, strides, pairs, x_dilation, w_dilation, groups, grouped)
    return _convolve(x, w, geometry, precision_name(precision), dtype)


def conv(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: str,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`conv_general_dilated` on NCHW input and an OIHW kernel."""
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(lhs, rhs, window_strides, padding, **options)


def _transposed_pair(size: int, stride: int, padding: str) -> tuple[int, int]:
    """The padding that makes the output `stride` times as long ("SAME"), or all of its overlap."""
    if padding == "VALID":
        return size - 1, max(size, stride) - 1
    if padding != "SAME":
        raise error(ValueError, "conv_transpose", '"SAME", "VALID" or pairs', repr(padding))
    before = min(size - 1, (size + stride - 1) // 2)
    return before, size + stride - 2 - before


def conv_transpose(
    lhs: Any,
    rhs: Any,
    strides: Sequence[int],
    padding: Any,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    transpose_kernel: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Convolution of the input spread out by `strides`; by default NHWC and HWIO.

    With `transpose_kernel` it is the gradient of the convolution with this kernel.
    """
    op = "conv_transpose"
    x, w = operand(lhs, op), operand(rhs, op)
    count = x.ndim - 2
    if dimension_numbers is None:
        channels_last = (0, count + 1, *range(1, count + 1))
        dimension_numbers = channels_last, (count + 1, count, *range(count)), channels_last
    layout = conv_dimension_numbers(x.shape, w.shape, dimension_numbers)
    outputs, inputs, *spatial = layout.rhs_spec
    strides = one_each(op, "strides", strides, count)
    dilations = one_each(op, "kernel dilations", rhs_dilation, count)
    if isinstance(padding, str):
        sizes = [dilated(w.shape[axis], n) for axis, n in zip(spatial, dilations)]
        padding = [_transposed_pair(*pair, padding) for pair in zip(sizes, strides)]
    if transpose_kernel:
        w, layout = flip(w, spatial), layout._replace(rhs_spec=(inputs, outputs, *spatial))
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(x, w, (1,) * count, padding, strides, dilations, layout, **options)


def conv_general_dilated_patches(
    lhs: Any,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Any,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The windows that a convolution would see, as features: each input feature's, in turn."""
    x, sizes = operand(lhs, "conv_general_dilated_patches"), integers(filter_shape)
    specs = conv_dimension_numbers(x.shape, (1, 1, *sizes), dimension_numbers)
    features, count = x.shape[specs.lhs_spec[1]], math.prod(sizes)
    pickers = jnp.tile(jnp.eye(count, dtype=x.dtype), (features, 1)).reshape(-1, 1, *sizes)
    geometry = window_strides, padding, lhs_dilation, rhs_dilation
    specs = specs._replace(rhs_spec=range(x.ndim))
    return conv_general_dilated(
        x, pickers, *geometry, specs, features, 1, precision, preferred_element_type
    )
