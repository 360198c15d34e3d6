"""Gradients through windows, as sums that each element of the result gathers for itself."""

from typing import Any

from genesis_fn.backends.compiler.simplify import Rewrites, Simplifier
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import reduce, shape
from genesis_fn.primitives.core import Array, Shape
from genesis_fn.primitives.dot import dot, dot_p
from genesis_fn.primitives.indexing import gather
from genesis_fn.primitives.windows import Window, Windows, overlap_add_p, windows


def _framed(x: Array, axis: int, low: int, length: int, gap: int = 0) -> Array:
    """`length` elements along `axis`, of `x` after `low` zeros and with `gap` between its own."""
    high = length - low - (x.shape[axis] - 1) * (gap + 1) - 1
    widths = shape.replaced(((0, 0, 0),) * x.ndim, axis, (max(low, 0), max(high, 0), gap))
    padded = shape.pad(x, widths) if any(widths[axis]) else x
    return shape.slice_axis(padded, axis, max(-low, 0), length)


def _as_convolution(
    s: Simplifier, g: Array, spec: Windows, starts: Shape, sizes: Shape
) -> Array | None:
    """A part of a convolution's input gradient, which is itself a convolution.

    With a stride, each position within the stride has weights of its own, and becomes a channel.
    """
    op = s.op(g)
    if op.primitive is not dot_p:
        return None
    labels = op.params["spec"]
    out, offsets = labels.out[: len(sizes)], labels.out[len(sizes) :]
    side = int(offsets[0] in labels.left)
    (x, weights), (own, theirs) = op.args[:: 1 - 2 * side], labels[:2][:: 1 - 2 * side]
    if set(offsets) & set(own) or any(out[window.axis] in theirs for window in spec):
        return None
    theirs, phased, moved, covered = list(theirs), list(out), [], list(sizes)
    for number, ((axis, size, stride, dilation), offset) in enumerate(zip(spec, offsets)):
        gap, dilation = (dilation - 1, 1) if stride > 1 else (0, dilation)
        skipped, low = -(-starts[axis] // stride), -starts[axis] % stride
        taps = -(-((size - 1) * (gap + 1) + 1 + low) // stride)
        count, reach = -(-sizes[axis] // stride), (taps - 1) * dilation
        x = _framed(x, own.index(out[axis]), reach - skipped, count + reach)
        moved.append((Window(own.index(out[axis]), taps, 1, dilation), offset))
        at = theirs.index(offset)
        weights = _framed(weights, at, low, taps * stride, gap)
        if stride > 1:
            weights = shape.reshape(
                weights, (*weights.shape[:at], taps, stride, *weights.shape[at + 1 :])
            )
            theirs.insert(at + 1, -1 - number)
            phased.insert(phased.index(out[axis]) + 1, -1 - number)
        weights, covered[axis] = shape.flip(weights, [at]), count * stride
    in_order, offsets = zip(*sorted(moved))
    names = (*own, *offsets), theirs, phased
    y = shape.reshape(
        dot(windows(x, in_order), weights, names, op.params["precision"], g.dtype), covered
    )
    return shape.static_slice(y, [0] * y.ndim, sizes, [1] * y.ndim)


def _transposed_convolution(s: Simplifier, g: Array, *, spec: Windows, shape: Shape) -> Any:
    if (result := _as_convolution(s, g, spec, (0,) * len(shape), shape)) is not None:
        s.notes["convolution", id(result)] = g, spec
    return result


def _cropped_convolution(
    s: Simplifier, y: Array, *, starts: Shape, sizes: Shape, steps: Shape
) -> Array | None:
    """Only the part of that gradient that is not padding is computed."""
    g, spec = s.notes.get(("convolution", id(y)), (None, ()))
    cropped = {axis for axis, size in enumerate(sizes) if size != y.shape[axis]}
    if g is None or set(steps) != {1} or not cropped <= {window.axis for window in spec}:
        return None
    return _as_convolution(s, g, spec, starts, sizes)


def _gathered_overlaps(s: Simplifier, g: Array, **params: Any) -> Array:
    """Each element sums the windows that cover it, one axis at a time."""
    for window in reversed(params["spec"]):
        grid = params["shape"][window.axis], window.size
        offsets = shape.iota(grid, 1)
        start = shape.iota(grid, 0) - offsets * window.dilation
        position = start // window.stride
        if window.stride > 1:
            position = ew.select(start % window.stride <= 0, position, ew.like(start, -1))
        leading = shape.move_axis(shape.move_axis(g, g.ndim - 1, 0), window.axis + 1, 0)
        total = reduce.reduce_sum(gather(leading, [position, offsets]), (1,))
        g = shape.move_axis(total, 0, window.axis)
    return g


CONVOLUTIONS: Rewrites = {
    overlap_add_p: [_transposed_convolution, _gathered_overlaps],
    shape.slice_p: [_cropped_convolution],
}
