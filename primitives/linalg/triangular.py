"""Triangular solves and the Cholesky factorisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import elementwise as ew
from ..complex import conj, real
from ..core import Array, ArrayType, NumpyArray, expect
from ..shape import flip, move_axis, reshape, zeros
from . import matrices as mx
from .family import MatrixOp, batch_as_columns, expect_matrices, routine
from .matrices import UNROLLED, adjoint, matmul, pick, transposed, triangle, where

BLOCK = 32  # the largest matrix handled a row at a time; larger ones go by blocks, with matmuls


def _whole_blocks(a: Array) -> tuple[int, Array]:
    count = -(-a.shape[-1] // BLOCK)
    return count, mx.extended(a, count * BLOCK)


def _substitute_unrolled(a: Array, b: Array) -> Array:
    solved: list[Array] = []
    for i, row in enumerate(mx.entries(a)):
        factors = [reshape(entry, (*entry.shape, 1, 1)) for entry in row]
        rest = mx.part(b, -2, i, 1)
        for factor, x in zip(factors, solved):
            rest = rest - factor * x
        solved.append(rest / factors[i])
    return mx.joined(solved, -2)


def _substitute_by_rows(a: Array, b: Array) -> Array:
    rows, columns = mx.grid(a)

    def step(j: Array, x: Array) -> list[Array]:
        column = pick(a, columns == j, -1)
        solved = pick(x, rows == j, -2) / pick(column, rows == j, -2)
        return [where(rows > j, x - column * solved, where(rows == j, solved, x))]

    return mx.loop(a.shape[-1], step, b)[0]


def _substitute_by_blocks(a: Array, b: Array) -> Array:
    count, a = _whole_blocks(triangle(a, lower=True))
    batch = a.shape[:-2]
    # Inverting the diagonal blocks side by side takes the row-by-row work out of the loop.
    tiles = reshape(a, (*batch, count, BLOCK, count, BLOCK))
    tiles = move_axis(move_axis(tiles, len(batch), a.ndim + 1), len(batch) + 1, a.ndim + 1)
    corners = move_axis(mx.diagonal(tiles), a.ndim, len(batch))
    inverses = _substitute_by_rows(corners, mx.identity(corners.shape, a.dtype))
    inverses = reshape(inverses, (*batch, count * BLOCK, BLOCK))
    padded = mx.resized(b, count * BLOCK, b.shape[-1])

    def step(k: Array, x: Array) -> list[Array]:
        start = k * BLOCK
        band, inverse, rest = (mx.block(m, -2, start, BLOCK) for m in (a, inverses, padded))
        rest = rest - matmul(band, x)
        solved = matmul(inverse, rest)
        # One refinement wins back the accuracy that an inverse loses.
        missed = rest - matmul(mx.block(band, -1, start, BLOCK), solved)
        return [mx.with_block(x, -2, start, solved + matmul(inverse, missed))]

    return mx.resized(mx.loop(count, step, zeros(padded.type), unroll=0)[0], *b.shape[-2:])


def _substitute(a: Array, b: Array, *, lower: bool, unit: bool) -> list[Array]:
    if not lower:
        rows, n = [b.ndim - 2], a.ndim
        (x,) = _substitute(flip(a, [n - 2, n - 1]), flip(b, rows), lower=True, unit=unit)
        return [flip(x, rows)]
    a = mx.with_diagonal(a, 1) if unit else a
    if a.shape[-1] <= UNROLLED:
        return [_substitute_unrolled(a, b)]
    return [(_substitute_by_rows if a.shape[-1] <= BLOCK else _substitute_by_blocks)(a, b)]


def system_type(a: ArrayType, b: ArrayType, **_: Any) -> list[ArrayType]:
    expect_matrices(a, square=True)
    expect(a.shape[:-1] == b.shape[:-1], "a right-hand side with a row for each of the matrix's")
    expect(a.dtype == b.dtype, "operands of one dtype", TypeError)
    return [b]


def _trsm(a: NumpyArray, b: NumpyArray, *, lower: bool, unit: bool) -> list[NumpyArray]:
    # To BLAS, a row-major array is its transpose; this form copies no matrix.
    if a.flags.f_contiguous:
        return [routine("trsm", a.dtype)(1, a, b, lower=lower, diag=unit)]
    return [routine("trsm", a.dtype)(1, a.T, b, lower=not lower, trans_a=1, diag=unit)]


def _solve_vjp(
    position: int, g: Array, x: Array, a: Array, b: Array, *, lower: bool, unit: bool
) -> Array:
    pulled = triangular_solve(transposed(a), g, not lower, unit)
    return pulled if position else -triangle(matmul(pulled, transposed(x)), lower, strict=unit)


triangular_solve_p: MatrixOp = MatrixOp(
    "triangular_solve",
    system_type,
    _trsm,
    _substitute,
    vjp=_solve_vjp,
    batch=lambda *args, **params: batch_as_columns(triangular_solve_p, *args, **params),
)


def triangular_solve(a: Array, b: Array, lower: bool, unit: bool = False) -> Array:
    """`x` with `a @ x == b`. It reads one triangle of `a`, and if `unit` not the diagonal."""
    return triangular_solve_p.bind(a, b, lower=lower, unit=unit)


def solve_from_right(b: Array, a: Array, lower: bool) -> Array:
    """`x` with `x @ a == b`."""
    return transposed(triangular_solve(transposed(a), transposed(b), not lower))


def _root(pivot: Array) -> Array:
    return ew.cast(ew.sqrt_p.bind(real(pivot)), pivot.dtype)


def _cholesky_unrolled(a: Array) -> Array:
    factor = mx.entries(a)
    for i, row in enumerate(factor):
        for j in range(i + 1):
            for k in range(j):
                row[j] = row[j] - row[k] * conj(factor[j][k])
            row[j] = _root(row[j]) if i == j else row[j] / factor[j][j]
    return mx.matrix_of(factor, a.shape[:-2])


def _cholesky_by_columns(a: Array) -> Array:
    rows, columns = mx.grid(a)

    def step(j: Array, a: Array) -> list[Array]:
        column = pick(a, columns == j, -1)
        root = _root(pick(column, rows == j, -2))
        column = where(rows == j, root, column / root)
        return [where(columns > j, a - column * adjoint(column), where(columns == j, column, a))]

    return mx.loop(a.shape[-1], step, a)[0]


def _cholesky_by_blocks(a: Array) -> Array:
    n = a.shape[-1]
    count, a = _whole_blocks(adjoint(triangle(a, lower=True)))

    def step(k: Array, upper: Array) -> list[Array]:
        start = k * BLOCK
        above = adjoint(mx.block(upper, -1, start, BLOCK))
        band = mx.block(a, -2, start, BLOCK) - matmul(above, upper)
        corner = _cholesky_by_columns(adjoint(mx.block(band, -1, start, BLOCK)))
        band = mx.with_block(_substitute_by_rows(corner, band), -1, start, adjoint(corner))
        rows, columns = mx.grid(band)
        return [mx.with_block(upper, -2, start, where(columns >= rows + start, band, 0))]

    return adjoint(mx.resized(mx.loop(count, step, zeros(a.type), unroll=0)[0], n, n))


def _cholesky(a: Array) -> list[Array]:
    if a.shape[-1] <= UNROLLED:
        factor = _cholesky_unrolled(a)
    else:
        factor = (_cholesky_by_columns if a.shape[-1] <= BLOCK else _cholesky_by_blocks)(a)
    # A pivot that is not positive makes every later one NaN, so the last tells.
    last = mx.part(mx.part(factor, -2, a.shape[-1] - 1, 1), -1, a.shape[-1] - 1, 1)
    return [triangle(where(real(last) > 0, factor, np.nan), lower=True)]


def _cholesky_type(a: ArrayType) -> list[ArrayType]:
    expect_matrices(a, square=True)
    return [a]


def _potrf(a: NumpyArray) -> list[NumpyArray]:
    upper, failed = routine("potrf", a.dtype)(a.T)
    if failed or np.isnan(upper[-1, -1]):
        return [np.tril(np.full_like(a, np.nan))]
    return [upper.T]


def _cholesky_pullback(gs: Sequence[Array], results: Sequence[Array], a: Array) -> Array:
    upper = adjoint(results[0])
    inner = triangle(matmul(upper, gs[0]), lower=True)
    inner = mx.with_diagonal(inner, mx.diagonal(inner) / 2)
    return solve_from_right(triangular_solve(upper, inner, lower=False), results[0], lower=True)


cholesky_p = MatrixOp("cholesky", _cholesky_type, _potrf, _cholesky, _cholesky_pullback)


def cholesky(a: Array) -> Array:
    """The lower factor, from the lower triangle. Its derivative takes `a` to stay Hermitian."""
    return cholesky_p.bind_all(a)[0]
