"""What the factorisations are written with. Matrices are the last two axes of an array."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import elementwise as ew
from ..complex import conj, real
from ..control import scan_p
from ..core import Array, ArrayType, DType, Shape, scalar, stage
from ..core.dtypes import INT32
from ..dot import dot
from ..indexing import dynamic_slice, dynamic_update_slice, gather, scatter
from ..promotion import align
from ..reduce import reduce_max, reduce_sum
from ..shape import (
    broadcast_to,
    concatenate,
    iota,
    move_axis,
    pad,
    replaced,
    reshape,
    slice_axis,
    static_slice,
    zeros,
)

UNROLLED = 4  # matrices up to this size become straight-line code
Entries = list[list[Array]]


def transposed(x: Array) -> Array:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def adjoint(x: Array) -> Array:
    return conj(transposed(x))


def matmul(x: Array, y: Array) -> Array:
    batch = range(x.ndim - 2)
    return dot(x, y, ((*batch, "i", "k"), (*batch, "k", "j"), (*batch, "i", "j")), "float32")


def where(condition: Array, x: Any, y: Any) -> Array:
    """`select` with broadcasting; one of `x` and `y` may be a number."""
    dtype = (x if isinstance(x, Array) else y).dtype
    values = [v if isinstance(v, Array) else scalar(v, dtype) for v in (x, y)]
    return ew.select(*align("where", [condition, *values]))


def nonzero(x: Array) -> Array:
    """`x` with 1 for 0, to divide by."""
    return where(x == 0, 1, x)


def squared(x: Array) -> Array:
    return real(x * conj(x))


def as_row(vector: Array) -> Array:
    return reshape(vector, (*vector.shape[:-1], 1, vector.shape[-1]))


def as_column(vector: Array) -> Array:
    return reshape(vector, (*vector.shape, 1))


def along(reduce: Callable[[Array, Sequence[int]], Array], x: Array, *axes: int) -> Array:
    """A reduction that keeps its axes, which count from the end."""
    kept = [1 if axis - x.ndim in axes else n for axis, n in enumerate(x.shape)]
    return reshape(reduce(x, [x.ndim + axis for axis in axes]), kept)


def largest(x: Array, *axes: int) -> Array:
    """A positive scale for `x`, under which its squares neither overflow nor all vanish."""
    return nonzero(along(reduce_max, abs(x), *axes))


def grid(x: Array) -> tuple[Array, Array]:
    """The row numbers as a column and the column numbers as a row."""
    return iota((x.shape[-2], 1), 0), iota((1, x.shape[-1]), 1)


def pick(x: Array, chosen: Array, axis: int) -> Array:
    """The one row or column of `x` where `chosen` holds. Unlike a gather, it can stay on chip."""
    return along(reduce_sum, where(chosen, x, 0), axis)


def triangle(x: Array, lower: bool, strict: bool = False) -> Array:
    rows, columns = grid(x)
    first, second = (columns, rows) if lower else (rows, columns)
    return where(first < second if strict else first <= second, x, 0)


def identity(shape: Shape, dtype: DType) -> Array:
    return broadcast_to(ew.cast(iota(shape[-2:], 0) == iota(shape[-2:], 1), dtype), shape)


def with_diagonal(x: Array, values: Any) -> Array:
    rows, columns = grid(x)
    return where(rows == columns, as_row(values) if isinstance(values, Array) else values, x)


def over_gaps(x: Array, values: Array) -> Array:
    """`x[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""
    return with_diagonal(x / with_diagonal(as_row(values) - as_column(values), 1), 0)


def diagonal(x: Array) -> Array:
    *batch, m, n = x.shape
    ones = (1,) * len(batch)
    flat = reshape(x, (*batch, m * n))
    return static_slice(flat, (0,) * flat.ndim, (*batch, min(m, n)), (*ones, n + 1))


def part(x: Array, axis: int, start: int, size: int) -> Array:
    return slice_axis(x, x.ndim + axis, start, size)


def joined(parts: Sequence[Array], axis: int) -> Array:
    return concatenate([x for x in parts if x.shape[axis]] or parts[:1], parts[0].ndim + axis)


def resized(x: Array, rows: int, columns: int) -> Array:
    """The top left of `x`, with zeros where it is too small."""
    m, n = min(rows, x.shape[-2]), min(columns, x.shape[-1])
    widths = [(0, 0, 0)] * (x.ndim - 2) + [(0, rows - m, 0), (0, columns - n, 0)]
    return pad(part(part(x, -2, 0, m), -1, 0, n), widths)


def extended(x: Array, n: int) -> Array:
    """`x` as the top left of an identity matrix of size `n`."""
    if x.shape[-2:] == (n, n):
        return x
    square = resized(x, n, n)
    rows, columns = grid(square)
    return where((rows == columns) & (rows >= min(x.shape[-2:])), 1, square)


def _starts(x: Array, axis: int, start: Array) -> tuple[Array, ...]:
    return replaced([scalar(0, INT32)] * x.ndim, x.ndim + axis, start)


def block(x: Array, axis: int, start: Array, size: int) -> Array:
    return dynamic_slice(x, _starts(x, axis, start), replaced(x.shape, x.ndim + axis, size))


def with_block(x: Array, axis: int, start: Array, update: Array) -> Array:
    return dynamic_update_slice(x, update, _starts(x, axis, start))


def entries(x: Array) -> Entries:
    """Each entry as an array over the batch."""
    *batch, m, n = x.shape
    rows = [part(x, -2, i, 1) for i in range(m)]
    return [[reshape(part(row, -1, j, 1), batch) for j in range(n)] for row in rows]


def vector_of(values: Sequence[Array], batch: Shape) -> Array:
    return joined([as_column(broadcast_to(value, batch)) for value in values], -1)


def matrix_of(rows: Entries, batch: Shape) -> Array:
    return joined([as_row(vector_of(row, batch)) for row in rows], -2)


def permuted(x: Array, order: Array, inverse: bool = False) -> Array:
    """Row `i` of the result is row `order[i]` of `x`, or the reverse."""
    m = order.shape[-1]
    if m <= UNROLLED:
        result, rows = x, grid(x)[0]
        for i in range(m):
            chosen = as_column(part(order, -1, i, 1)) == rows if inverse else as_column(order) == i
            result = where(chosen, part(x, -2, i, 1), result)
        return result
    indices = [*(iota(order.shape, axis) for axis in range(order.ndim - 1)), order]
    return scatter(zeros(x.type), indices, x, "set", True) if inverse else gather(x, indices)


def loop(
    count: int, step: Callable[..., Sequence[Array]], *carry: Array, unroll: int = UNROLLED
) -> list[Array]:
    """`carry = step(i, *carry)` for each `i`, in a program that does not grow with `count`."""
    if count <= unroll:
        for i in range(count):
            carry = tuple(step(scalar(i, INT32), *carry))
        return list(carry)
    types = [ArrayType((), INT32), *(x.type for x in carry)]
    body, captured = stage(lambda i, *values: [i + 1, *step(i, *values)], types)
    params = {"consts": len(captured), "carries": len(types), "reverse": False, "bounded": True}
    first = scalar(0, INT32)
    return scan_p.bind_all(*captured, first, *carry, body=body, length=count, **params)[1:]
