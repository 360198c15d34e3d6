"""Rules for reductions and dots. Both go to BLAS wherever their operands' strides allow."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import reduce
from genesis_fn.primitives.core import ArrayType, Equation, Primitive
from genesis_fn.primitives.core.dtypes import FLOAT32, FLOAT64, INEXACT
from genesis_fn.primitives.dot import Spec, dot_p, exact_matmul

from .block import Block, rule
from .views import TINY_AXIS, View, coalesced, long_axis_innermost, order_like

LONGEST_BLAS_SUM = 4096  # beyond it, NumPy's pairwise sum is as fast and rounds less
SUM_BLOCK = 1024
BLAS_LANES = 16  # a dot of two vectors keeps at least this many running totals
MOST_UNROLLED = SHORTEST_VECDOT = 16
SHORT_RUN = 128
SMALLEST_MATMUL = 48  # multiplications; below it, a BLAS call for each of a batch is too dear


def fold(block: Block, combine: Primitive, out: View, x: View, axes: Sequence[int]) -> None:
    """Write the reduction of `x` over `axes` to `out`."""
    writer, ufunc, order = block.writer, combine.forward, x.order
    spread = out.broadcast(x.shape, reduce.other_axes(len(x.shape), axes))
    x, spread = coalesced([x.transposed(order), spread.transposed(order)])
    folded = [axis for axis, stride in enumerate(spread.strides) if not stride]
    kept = reduce.other_axes(len(x.shape), folded)
    out, sizes = spread.transposed(kept), [x.shape[axis] for axis in folded]
    count = math.prod(sizes)
    # NumPy's own reduction takes as long to start a run as to fold dozens of elements.
    short_runs = count <= MOST_UNROLLED and len(x.shape) - 1 in folded and out.size > 512
    by_blas = combine is ew.add_p and x.dtype in INEXACT and len(folded) == 1
    if count <= 2 or (count <= TINY_AXIS and out.size > 64) or (short_runs and not by_blas):
        moved = x.transposed([*folded, *kept])
        total, *terms = map(moved.at, np.ndindex(*sizes))
        for term in terms:
            writer.apply(ufunc, out, total, term)
            total = out
        return writer.copy(out, total)
    if combine is ew.add_p and x.dtype in INEXACT and len(x.shape) > 1:
        return _float_sum(block, out, x, folded)
    if len(folded) == 1 and 0 < folded[0] < len(x.shape) - 1 and x.shape[-1] < SHORT_RUN:
        halves = coalesced([x.part(folded[0], 0, count // 2)])[0]
        if out.size >= 512 and len(halves.shape) < len(x.shape):
            return _by_halves(block, combine, out, x, folded[0])
    dtype = writer.refer(x.dtype, "dtype") if x.dtype.kind in "biu" else "None"
    return writer.call(f"{writer.refer(ufunc)}.reduce", x, str(tuple(folded)), dtype, out)


def _by_halves(block: Block, combine: Primitive, out: View, x: View, axis: int) -> None:
    """Fold half of a middle axis onto the other half, which NumPy does in long runs."""
    half, odd = divmod(x.shape[axis], 2)
    low, high = x.part(axis, 0, half), x.part(axis, half, half)
    folded = block.temporary(low.type)
    block.writer.apply(combine.forward, folded, low, high)
    if odd:
        first = folded.part(axis, 0, 1)
        block.writer.apply(combine.forward, first, first, x.part(axis, 2 * half, 1))
    fold(block, combine, out, folded, [axis])


def _float_sum(block: Block, out: View, x: View, axes: Sequence[int]) -> None:
    """One axis at a time, as products with ones, and in blocks, which keeps rounding small."""
    axis = max(axes, key=lambda axis: x.shape[axis])
    others, length = reduce.other_axes(len(x.shape), [axis]), x.shape[axis]
    rows = x.transposed([*others, axis])
    if len(axes) > 1:
        part = block.temporary(ArrayType(rows.shape[:-1], x.dtype))
        fold(block, ew.add_p, part, x, [axis])
        return fold(block, ew.add_p, out, part, [others.index(a) for a in axes if a != axis])
    if length > LONGEST_BLAS_SUM and axis < len(others):  # NumPy would add these one by one

        def add_up(terms: View, total: View) -> None:
            fold(block, ew.add_p, total, terms, [len(terms.shape) - 1])

        return _in_blocks(block, add_up, [(rows, len(others))], out, SUM_BLOCK)
    if length <= LONGEST_BLAS_SUM and x.dtype.kind == "f" and _suits_blas(rows):
        ones = block.writer.constant(np.ones(length, x.dtype))
        # BLAS keeps more running totals for two vectors than for each row of a matrix.
        by_rows = length > SUM_BLOCK and rows.strides[-1] == x.dtype.itemsize
        return block.writer.call(np.vecdot if by_rows else np.matmul, rows, ones, out)
    return block.writer.call(f"{block.writer.refer(np.add)}.reduce", x, str(axis), "None", out)


def _in_blocks(
    block: Block,
    write: Callable[..., None],
    operands: Sequence[tuple[View, int]],
    out: View,
    size: int,
) -> None:
    """`write(*operands, out)` sums over an axis of each. Do it by blocks, then add those."""
    count, rest = divmod(operands[0][0].shape[operands[0][1]], size)
    parts = block.temporary(ArrayType((count + bool(rest), *out.shape), out.dtype))
    write(*(x.blocks(axis, size) for x, axis in operands), parts.part(0, 0, count))
    if rest:
        write(*(x.part(axis, count * size, rest) for x, axis in operands), parts.at([count]))
    fold(block, ew.add_p, out, parts, [0])


@rule(reduce.reduce_sum_p, reduce.reduce_prod_p, reduce.reduce_max_p, reduce.reduce_min_p)
def _reduction(block: Block, eq: Equation, /, *, axes: Sequence[int]) -> None:
    assert isinstance(eq.primitive, reduce.Reduction)
    x = block[eq.inputs[0]]
    kept = x.transposed(reduce.other_axes(len(x.shape), axes))
    out = block.new(eq.outputs[0], None if kept.repeats else kept.order)
    fold(block, eq.primitive.combine, out, x, axes)


def _suits_blas(matrices: View) -> bool:
    (m, n), (down, across) = matrices.shape[-2:], matrices.strides[-2:]
    item = matrices.dtype.itemsize
    if 1 in (m, n):
        return m == n or down + across > 0
    return (across == item and down >= n * item) or (down == item and across >= m * item)


def _ease_of_reading(x: View) -> tuple[float, int]:
    """Greater where neighbours in row-major order are nearer, then where their runs are longer."""
    (runs,) = coalesced([x])
    return (-abs(runs.strides[-1] or math.inf), runs.shape[-1]) if runs.shape else (0, 1)


class _Labelled:
    """An operand or the result of a dot, with a label for each axis."""

    def __init__(self, view: View, labels: Sequence[int]) -> None:
        self.view, self.labels = view, labels

    def sorted(self, labels: Sequence[int]) -> list[int]:
        """`labels` from the outermost in memory to the innermost."""
        return [self.labels[axis] for axis in self.view.order if self.labels[axis] in labels]

    def arranged(self, labels: Sequence[int], sizes: dict[int, int]) -> View:
        strides = dict(zip(self.labels, self.view.strides))
        return self.view.restrided([sizes[a] for a in labels], [strides.get(a, 0) for a in labels])

    def matrices(self, groups: Sequence[Sequence[int]], sizes: dict[int, int]) -> View | None:
        """A stack of matrices, if it is one already: `groups` are batch, rows and columns."""
        view = self.arranged(list(itertools.chain(*groups)), sizes)
        merged = [math.prod(sizes[label] for label in group) for group in groups[1:]]
        result = view.reshaped([*view.shape[: len(groups[0])], *merged])
        return result if result is not None and _suits_blas(result) else None

    def as_matrices(
        self, block: Block, groups: Sequence[Sequence[int]], sizes: dict[int, int]
    ) -> View:
        if (matrices := self.matrices(groups, sizes)) is not None:
            return matrices
        batch, rows, columns = groups
        layouts = [*batch, *rows, *columns], [*batch, *columns, *rows]
        orders = ([self.labels.index(a) for a in axes if a in self.labels] for axes in layouts)
        order = max(orders, key=lambda order: _ease_of_reading(self.view.transposed(order)))
        matrices = _Labelled(block.copied(self.view, order), self.labels).matrices(groups, sizes)
        assert matrices is not None
        return matrices


@rule(dot_p)
def _dot(block: Block, eq: Equation, /, *, spec: Spec, **_: Any) -> None:
    x, y = (_Labelled(block[atom], labels) for atom, labels in zip(eq.inputs, spec))
    sizes, (var,) = spec.sizes(x.view.shape, y.view.shape), eq.outputs
    batch, rows, columns = list(spec.batch), x.sorted(spec.rows), y.sorted(spec.columns)
    inner = max(x, y, key=lambda operand: operand.view.size).sorted(spec.contracted)
    count, m, k, n = (math.prod(sizes[a] for a in group) for group in (batch, rows, inner, columns))
    if k == 1:
        return block.elementwise(np.multiply, var, [a.arranged(spec.out, sizes) for a in (x, y)])
    if m == n == 1 or (count > 16 and m * n * k < SMALLEST_MATMUL):
        return _sum_of_products(block, eq, x, y, inner, sizes)
    last = long_axis_innermost(var.type.shape)[-1:]
    if spec.out[last[0]] in rows:
        x, y, rows, columns = y, x, columns, rows
    groups = batch, rows, columns
    wish = block.free_wish(var)
    if wish is None or _Labelled(wish, spec.out).matrices(groups, sizes) is None:
        wish = block.temporary(var.type, [spec.out.index(a) for a in itertools.chain(*groups)])
    out = _Labelled(block.bind(var, wish), spec.out).as_matrices(block, groups, sizes)
    left = x.as_matrices(block, (batch, rows, inner), sizes)
    right = y.as_matrices(block, (batch, inner, columns), sizes)

    def multiply(*matrices: View) -> None:
        *operands, result = map(_with_unit_strides, matrices)
        if result.dtype in INEXACT:
            return block.writer.call(np.matmul, *operands, result)
        product = block.writer.expression(
            block.writer.named("exact_matmul", exact_matmul), *operands
        )
        return block.writer.line(f"{block.writer.name(result)}[...] = {product}")

    # BLAS cuts a product of matrices into blocks itself, but not one with a vector.
    if 1 in (m, n) and k > 2 * LONGEST_BLAS_SUM and out.dtype in INEXACT:
        operands = [(left, len(batch) + 1), (right, len(batch))]
        return _in_blocks(block, multiply, operands, out, LONGEST_BLAS_SUM)
    return multiply(left, right, out)


def _with_unit_strides(matrices: View) -> View:
    """NumPy checks even the stride of an axis of size 1 before it trusts BLAS with a matrix."""
    *outer, down, across = matrices.strides
    across = across or matrices.dtype.itemsize
    return replace(matrices, strides=(*outer, down or matrices.shape[-1] * across, across))


def _sum_of_products(
    block: Block, eq: Equation, x: _Labelled, y: _Labelled, inner: list[int], sizes: dict[int, int]
) -> None:
    (var,), rank = eq.outputs, eq.outputs[0].type.ndim
    operands = [side.arranged([*eq.params["spec"].out, *inner], sizes) for side in (x, y)]
    length, dtype = math.prod(sizes[label] for label in inner), var.type.dtype
    rows: list[Any] = [view.reshaped([*var.type.shape, length]) for view in operands]
    adjacent = all(row and row.strides[-1] == dtype.itemsize for row in rows)
    if adjacent and dtype in (FLOAT32, FLOAT64) and (length >= SHORTEST_VECDOT or not rank):
        vecdot, out = partial(block.writer.call, np.vecdot), block.new(var)
        if length <= BLAS_LANES * LONGEST_BLAS_SUM:
            return vecdot(*rows, out)
        return _in_blocks(block, vecdot, [(row, rank) for row in rows], out, LONGEST_BLAS_SUM)
    full = operands[0].shape
    products = block.temporary(ArrayType(full, dtype), order_like(full, operands))
    block.writer.apply(np.multiply, products, *operands)
    out = block.new(var, products.transposed(range(rank)).order)
    return fold(block, ew.add_p, out, products, range(rank, len(full)))
