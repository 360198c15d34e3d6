"""Rules for the ops that move elements. Most only change a view, and write no code."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import indexing, shape
from genesis_fn.primitives.complex import imag_p, real_p
from genesis_fn.primitives.control import barrier_p, callback_p, effect_p
from genesis_fn.primitives.core import Atom, DType, Equation, Literal, Shape, Source
from genesis_fn.primitives.core.dtypes import real_part
from genesis_fn.primitives.windows import Windows, overlap_add_p, windows_p

from .block import Block, assign, call_forward, rule
from .views import View, long_axis_innermost

LONGEST_STORED_IOTA = 1 << 14
MOST_UNROLLED_OFFSETS = 64


def _windows(x: View, sizes: Shape, *, spec: Windows) -> View:
    strides = list(x.strides)
    for window in spec:
        strides.append(x.strides[window.axis] * window.dilation)
        strides[window.axis] *= window.stride
    return x.restrided(sizes, strides)


def _flip(x: View, sizes: Shape, *, axes: Shape) -> View:
    starts = [(n - 1) * (axis in axes) for axis, n in enumerate(sizes)]
    return x.sliced(starts, sizes, [-1 if axis in axes else 1 for axis in range(len(sizes))])


def _complex_part(x: View, which: int) -> View:
    dtype = real_part(x.dtype)
    return replace(x, dtype=dtype, offset=x.offset + which * dtype.itemsize)


VIEWS: dict[Any, Any] = {
    shape.reshape_p: lambda x, sizes, **_: x.reshaped(sizes),
    shape.transpose_p: lambda x, _, order: x.transposed(order),
    shape.broadcast_p: lambda x, _, shape, axes: x.broadcast(shape, axes),
    shape.slice_p: lambda x, _, starts, sizes, steps: x.sliced(starts, sizes, steps),
    shape.flip_p: _flip,
    windows_p: _windows,
    ew.bitcast_p: lambda x, _, dtype: replace(x, dtype=dtype),
    real_p: lambda x, _: _complex_part(x, 0),
    imag_p: lambda x, _: _complex_part(x, 1),
}


@rule(*VIEWS)
def _view(block: Block, eq: Equation, /, **params: Any) -> None:
    x, (out,), make = block[eq.inputs[0]], eq.outputs, VIEWS[eq.primitive]
    block.bind(out, make(x, out.type.shape, **params) or make(block.copied(x), out.type.shape))


@rule(barrier_p)
def _barrier(block: Block, eq: Equation, /) -> None:
    for atom, var in zip(eq.inputs, eq.outputs):
        block.bind(var, block[atom])


@rule(shape.iota_p)
def _iota(block: Block, eq: Equation, /, *, size: int, dtype: DType) -> None:
    if size > LONGEST_STORED_IOTA:
        return call_forward(block, eq, size=size, dtype=dtype)
    block.bind(eq.outputs[0], block.writer.constant(np.arange(size).astype(dtype)))
    return None


def _order_of(x: View, sizes: Shape) -> list[int]:
    return long_axis_innermost(sizes, x.order if all(x.strides) else None)


@rule(shape.concatenate_p)
def _concatenate(block: Block, eq: Equation, /, *, axis: int) -> None:
    parts, start = [block[atom] for atom in eq.inputs], 0
    out = block.new(eq.outputs[0], _order_of(parts[0], eq.outputs[0].type.shape))
    for part in parts:
        block.writer.copy(out.part(axis, start, part.shape[axis]), part)
        start += part.shape[axis]


@rule(shape.pad_p)
def _pad(block: Block, eq: Equation, /, *, padding: shape.Padding) -> None:
    x = block[eq.inputs[0]]
    out = block.new(eq.outputs[0], _order_of(x, eq.outputs[0].type.shape))
    block.writer.fill(out, 0)
    starts, steps = [low for low, _, _ in padding], [gap + 1 for _, _, gap in padding]
    block.writer.copy(out.sliced(starts, x.shape, steps), x)


@rule(overlap_add_p)
def _overlap_add(block: Block, eq: Equation, /, *, spec: Windows, shape: Shape) -> None:
    x, sizes = block[eq.inputs[0]], [window.size for window in spec]
    if np.prod(sizes) > MOST_UNROLLED_OFFSETS:
        return call_forward(block, eq, spec=spec, shape=shape)
    axes = range(len(shape))
    out = block.new(eq.outputs[0], [axis for axis in x.order if axis in axes])
    block.writer.fill(out, 0)
    offsets_first = [*range(len(shape), len(x.shape)), *axes]
    totals, terms = (v.transposed(offsets_first) for v in (_windows(out, x.shape, spec=spec), x))
    for offset in np.ndindex(*sizes):
        block.writer.apply(np.add, totals.at(offset), totals.at(offset), terms.at(offset))
    return None


@rule(indexing.checked_index_p)
def _checked_index(block: Block, eq: Equation, /, *, size: int, site: Source) -> None:
    """One index, as in a loop over an array, is checked much sooner by Python than by NumPy."""
    if eq.outputs[0].type.shape or not size:
        return call_forward(block, eq, size=size, site=site)
    writer = block.writer
    index = writer.integer(f"int({writer.name(block[eq.inputs[0]])})").name
    with writer.suite(f"if not {-size} <= {index} < {size}"):
        writer.line("raise " + writer.expression(partial(indexing.out_of_range, size, site), index))
    return assign(block, eq, f"{index} % {size}")


@rule(ew.select_p)
def _select(block: Block, eq: Equation, /) -> None:
    if eq.inputs[0].type.shape:
        return call_forward(block, eq)
    condition, x, y = (block.writer.name(block[atom]) for atom in eq.inputs)
    return assign(block, eq, f"{x} if {condition} else {y}")


def _window(block: Block, x: View, starts: Any, sizes: Shape) -> View:
    window = x.restrided(sizes, x.strides)
    for start, n, size, stride in zip(starts, x.shape, sizes, x.strides):
        last = n - size
        if isinstance(start, Literal):
            window = replace(window, offset=window.offset + stride * min(max(start.value, 0), last))
        elif last and stride:
            i = block.writer.integer(f"int({block.writer.name(block[start])})").name
            first = block.writer.integer(f"0 if {i} < 0 else {i} if {i} < {last} else {last}")
            window = window.moved(first, stride)
    return window


@rule(indexing.dynamic_slice_p)
def _dynamic_slice(block: Block, eq: Equation, /, **_: Any) -> None:
    (x, *starts), (out,) = eq.inputs, eq.outputs
    block.bind(out, _window(block, block[x], starts, out.type.shape))


@rule(indexing.dynamic_update_slice_p)
def _dynamic_update_slice(block: Block, eq: Equation, /) -> None:
    x, update, *starts = eq.inputs
    out = block.updatable(eq, x, eq.outputs[0])
    block.writer.copy(_window(block, out, starts, update.type.shape), block[update])


def _indices(block: Block, atoms: Sequence[Atom], lanes: int) -> list[View]:
    """See `with_lanes`."""
    grid = atoms[0].type.shape
    counts = (block.writer.constant(np.arange(size)) for size in grid[:lanes])
    return [
        *(x.broadcast(grid, [axis]) for axis, x in enumerate(counts)),
        *(block[x] for x in atoms),
    ]


@rule(indexing.gather_p)
def _gather(block: Block, eq: Equation, /, *, lanes: int = 0) -> None:
    x, indices, (var,) = block[eq.inputs[0]], _indices(block, eq.inputs[1:], lanes), eq.outputs
    writer, rank = block.writer, len(indices[0].shape)
    if len(indices) > 1 or not (rank and x.size and x.is_dense):
        out = block.new(var, range(var.type.ndim))
        return writer.call(writer.named("gather_into", indexing.gather_into), out, x, *indices)
    # The result lies as `x` does, so that picking columns transposes nothing.
    order = [new for old in x.order for new in ([old - 1 + rank] if old else range(rank))]
    views = block.new(var, order).transposed(order), x.transposed(x.order), indices[0]
    return writer.call(writer.named("take_into", indexing.take_into), *views, str(x.order.index(0)))


@rule(indexing.scatter_p)
def _scatter(block: Block, eq: Equation, /, *, lanes: int = 0, **params: Any) -> None:
    out, writer = block.updatable(eq, eq.inputs[0], eq.outputs[0]), block.writer
    operands = block[eq.inputs[1]], *_indices(block, eq.inputs[2:], lanes)
    call = writer.expression(partial(indexing.scatter_into, **params), out, *operands)
    writer.line(f"{writer.name(out)}[...] = {call}")


@rule(callback_p, effect_p)
def _callback(block: Block, eq: Equation, /, *, function: Any, **_: Any) -> None:
    """The function may keep what it is given, so it gets copies."""
    copies = (block.writer.name(block[atom]) + ".copy()" for atom in eq.inputs)
    assign(block, eq, block.writer.expression(function, *copies))
