"""Each matrix op as calls of routines with LAPACK's interface, for a device that has them.

Such a routine takes a matrix by columns, so it is given the transpose of ours.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import elementwise as ew
from ..complex import real
from ..control import scan_p
from ..core import Array, ArrayType, Primitive, dtypes, stage_closed
from ..core.dtypes import INT32
from ..shape import iota, move_axis, reshape
from . import matrices as mx
from .jacobi import scaled
from .matrices import as_column, transposed, triangle, where


class Buffer(NamedTuple):
    """An argument that is the address of an operand, or counting on from those, of a result."""

    position: int


# Calls `name(*arguments)` once for each of `count` equal parts of the buffers. With `in_place`, the
# first result starts as a copy of the last operand.
routine_p = Primitive(
    "routine", infer=lambda *_, results, **params: list(results), multiple=True, registered=False
)


def _call(
    name: str,
    operands: Sequence[Array],
    results: Sequence[ArrayType],
    *arguments: Any,
    in_place: bool = True,
) -> list[Array]:
    return routine_p.bind_all(
        *operands,
        name=name,
        dtype=operands[0].dtype,
        arguments=arguments,
        results=tuple(results),
        count=math.prod(operands[-1].shape[:-2]) if in_place else 1,
        in_place=in_place,
        why=f"NVIDIA's {name} is a call of its own",
    )


def _factor(
    name: str, a: Array, more: Sequence[ArrayType], *arguments: Any, given: Sequence[Array] = ()
) -> list[Array]:
    """What the routine leaves in `a`, `more` results, and whether it succeeded on each matrix."""
    finite = mx.largest(a, -2, -1) < np.inf  # a routine can lose a NaN, so it never sees one
    by_columns, status = transposed(where(finite, a, 0)), ArrayType(finite.shape, INT32)
    results = [by_columns.type, *more, status]
    last = Buffer(len(given) + len(results))
    a, *others, info = _call(name, [*given, by_columns], results, *arguments, last)
    return [where(finite, transposed(a), np.nan), *others, info == 0]


def cholesky(a: Array) -> list[Array]:
    n = a.shape[-1]
    factor, done = _factor("potrf", triangle(a, lower=True), [], "L", n, Buffer(1), n)
    last = mx.part(mx.part(factor, -2, n - 1, 1), -1, n - 1, 1)  # a NaN is not always reported
    return [triangle(where(done & (real(last) > 0), factor, np.nan), lower=True)]


def triangular_solve(a: Array, b: Array, *, lower: bool, unit: bool) -> Array:
    (n, k), by_columns = b.shape[-2:], transposed(b)
    options = "L", "U" if lower else "L", "T", "U" if unit else "N"  # `a` is seen transposed
    arguments = *options, n, k, Buffer(0), n, Buffer(2), n
    return transposed(_call("trsm", [a, by_columns], [by_columns.type], *arguments)[0])


def _row_order(pivots: Array, m: int) -> Array:
    """Follows each row back through the swaps, which needs nothing from the other rows."""
    *batch, k = pivots.shape

    def undo(rows: Array, j: Array, pivot: Array) -> list[Array]:
        return [where(rows == j, as_column(pivot), where(rows == as_column(pivot), j, rows))]

    rows = iota((*batch, m), len(batch))
    body = stage_closed(undo, [rows.type, ArrayType((), INT32), ArrayType(tuple(batch), INT32)])
    params = {"consts": 0, "carries": 1, "length": k, "reverse": True, "bounded": True}
    steps = iota((k,), 0), move_axis(pivots, len(batch), 0)
    return scan_p.bind_all(rows, *steps, body=body, **params)[0]


def lu(a: Array) -> list[Array]:
    *batch, m, n = a.shape
    swaps = ArrayType((*batch, min(m, n)), INT32)
    packed, pivots, _ = _factor("getrf", a, [swaps], m, n, Buffer(1), m, Buffer(2))
    # They count from 1, and a column that overflowed to NaN may have none.
    pivots = where((pivots > 0) & (pivots <= m), pivots - 1, iota(swaps.shape, len(batch)))
    return [packed, pivots, _row_order(pivots, m)]


def qr(a: Array, *, full: bool) -> list[Array]:
    *batch, m, n = a.shape
    k, width = min(m, n), m if full else min(m, n)
    more = [ArrayType((*batch, k), a.dtype)]
    packed, weights, _ = _factor("geqrf", a, more, m, n, Buffer(1), m, Buffer(2))
    arguments = m, width, k, Buffer(2), m, Buffer(0)
    q, _ = _factor("orgqr", mx.resized(packed, m, width), [], *arguments, given=[weights])
    return [q, triangle(mx.resized(packed, width, n), lower=False)]


def _values_type(a: Array) -> ArrayType:
    return ArrayType((*a.shape[:-2], 1, min(a.shape[-2:])), dtypes.real_part(a.dtype))


def eigh(a: Array) -> list[Array]:
    n, (rows, columns) = a.shape[-1], mx.grid(a)
    a = where(rows == columns, ew.cast(real(a), a.dtype), triangle(a, lower=True))
    a, scale, checked = scaled(a)
    arguments = "V", "L", n, Buffer(1), n, Buffer(2)
    vectors, values, done = _factor("syevd", a, [_values_type(a)], *arguments)
    values, vectors = (checked(where(done, x, np.nan)) for x in (values * scale, vectors))
    return [reshape(values, a.shape[:-1]), vectors]


def svd(a: Array, *, full: bool, vectors: bool) -> list[Array]:
    *batch, m, n = a.shape
    if m < n:
        results = svd(transposed(a), full=full, vectors=vectors)
        return [transposed(results[2]), results[1], transposed(results[0])] if vectors else results
    a, scale, checked = scaled(a)
    job = "N" if not vectors else "A" if full else "S"
    sides = [ArrayType((*batch, *sizes), a.dtype) for sizes in [(m if full else n, m), (n, n)]]
    u, vh = (Buffer(3), Buffer(4)) if vectors else (0, 0)
    arguments = job, job, m, n, Buffer(1), m, Buffer(2), u, m, vh, n
    _, values, *bases, done = _factor("gesvd", a, [_values_type(a), *sides * vectors], *arguments)
    values, *bases = (
        checked(where(done, x, np.nan)) for x in (values * scale, *map(transposed, bases))
    )
    return [*bases[:1], reshape(values, (*batch, n)), *bases[1:]]


def fft(x: Array) -> Array:
    n = x.shape[-1]
    return _call("fft", [x], [x.type], n, x.size // n, Buffer(0), Buffer(1), in_place=False)[0]


def rfft(x: Array) -> Array:
    """The first half of the transform of a real signal."""
    n = x.shape[-1]
    half = ArrayType((*x.shape[:-1], n // 2 + 1), dtypes.with_imaginary_part(x.dtype))
    return _call("rfft", [x], [half], n, x.size // n, Buffer(0), Buffer(1), in_place=False)[0]


def irfft(half: Array, n: int) -> Array:
    """The real signal of `n` points with this half of a spectrum, times `n`."""
    rows = reshape(half, (count := half.size // half.shape[-1], half.shape[-1]))
    results = rows.type, ArrayType((count, n), dtypes.real_part(half.dtype))  # it spoils the first
    signal = _call("irfft", [rows], results, n, count, Buffer(1), Buffer(2))[1]
    return reshape(signal, (*half.shape[:-1], n))
