"""The LU factorisation with partial pivoting, and linear solves."""

from collections.abc import Sequence

import numpy as np

from .. import elementwise as ew
from ..complex import imag, real
from ..core import Array, ArrayType, NumpyArray, Primitive, expect, scalar
from ..core.dtypes import INT32, KIND
from ..reduce import argmax_p
from ..shape import broadcast_to, reshape, zeros
from . import matrices as mx
from .family import MatrixOp, batch_as_columns, expect_matrices, routine
from .matrices import UNROLLED, adjoint, matmul, pick, triangle, where
from .triangular import solve_from_right, system_type, triangular_solve


def _magnitude(x: Array) -> Array:
    """What LAPACK chooses pivots by."""
    return abs(real(x)) + abs(imag(x)) if KIND[x.dtype] == "c" else abs(x)


def _lu_unrolled(a: Array) -> list[Array]:
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    # Each row carries its original number as one more entry.
    rows = [[*row, scalar(i, INT32)] for i, row in enumerate(mx.entries(a))]
    pivots = []
    for j in range(min(m, n)):
        chosen: Array = scalar(j, INT32)
        top = best = rows[j]
        for i in range(j + 1, m):
            better = _magnitude(rows[i][j]) > _magnitude(best[j])
            chosen = where(better, i, chosen)
            best = [where(better, x, y) for x, y in zip(rows[i], best)]
        rows[j] = best
        pivots.append(chosen)
        for i in range(j + 1, m):
            row = [where(chosen == i, x, y) for x, y in zip(top, rows[i])]
            factor = row[j] / mx.nonzero(best[j])
            rest = [row[k] - factor * best[k] for k in range(j + 1, n)]
            rows[i] = [*row[:j], factor, *rest, row[n]]
    order = mx.vector_of([row.pop() for row in rows], batch)
    return [mx.matrix_of(rows, batch), mx.vector_of(pivots, batch), order]


def _lu(a: Array) -> list[Array]:
    *batch, m, n = a.shape
    if max(m, n) <= UNROLLED:
        return _lu_unrolled(a)
    rows, columns = mx.grid(a)

    def step(j: Array, a: Array, pivots: Array, order: Array) -> list[Array]:
        column = pick(a, columns == j, -1)
        candidates = where(rows >= j, _magnitude(column), -1)
        chosen = mx.as_row(argmax_p.bind(candidates, axis=a.ndim - 2, dtype=INT32))

        def exchanged(x: Array) -> tuple[Array, Array]:
            top, best = pick(x, rows == j, -2), pick(x, rows == chosen, -2)
            return where(rows == j, best, where(rows == chosen, top, x)), best

        (a, row), (column, pivot) = exchanged(a), exchanged(column)
        factors = column / mx.nonzero(pivot)
        below = where(columns > j, a - factors * row, where(columns == j, factors, a))
        return [where(rows > j, below, a), where(rows == j, chosen, pivots), exchanged(order)[0]]

    numbers = broadcast_to(rows, (*batch, m, 1))
    a, pivots, order = mx.loop(min(m, n), step, a, zeros(numbers.type), numbers)
    return [a, mx.part(reshape(pivots, (*batch, m)), -1, 0, min(m, n)), reshape(order, (*batch, m))]


def _lu_types(a: ArrayType) -> list[ArrayType]:
    expect_matrices(a)
    return [a, ArrayType((*a.shape[:-2], min(a.shape[-2:])), INT32), ArrayType(a.shape[:-1], INT32)]


def _getrf(a: NumpyArray) -> list[NumpyArray]:
    packed, pivots, _ = routine("getrf", a.dtype)(a)
    order = list(range(len(a)))
    for i, j in enumerate(pivots.tolist()):
        order[i], order[j] = order[j], order[i]
    return [packed, pivots, np.array(order, np.int32)]


def _lu_pullback(gs: Sequence[Array], results: Sequence[Array], a: Array) -> Array:
    (g, _, _), (packed, _, order), (m, n) = gs, results, a.shape[-2:]
    lower = adjoint(mx.with_diagonal(mx.resized(triangle(packed, True), m, m), 1))
    upper = adjoint(mx.extended(mx.resized(triangle(packed, False), min(m, n), n), n))
    strict = triangle(matmul(lower, g) - matmul(g, upper), lower=True, strict=True)
    # The result does not depend on the last pivot, which is 0 for a singular matrix.
    invertible = mx.with_diagonal(upper, mx.nonzero(mx.diagonal(upper)))
    inner = g + solve_from_right(strict, invertible, lower=True)
    return mx.permuted(triangular_solve(lower, inner, lower=False, unit=True), order, inverse=True)


# Results: L and U in one matrix, the row that each step swapped in, and the order of the rows.
lu_p = MatrixOp("lu", _lu_types, _getrf, _lu, _lu_pullback)


def lu_solve(packed: Array, order: Array, b: Array, transposed: bool = False) -> Array:
    """`x` with `a @ x == b`, or `a.T @ x == b`, from the factors of `a`."""
    if not transposed:
        halfway = triangular_solve(packed, mx.permuted(b, order), lower=True, unit=True)
        return triangular_solve(packed, halfway, lower=False)
    packed = mx.transposed(packed)
    x = triangular_solve(packed, triangular_solve(packed, b, lower=True), lower=False, unit=True)
    return mx.permuted(x, order, inverse=True)


def _solve_type(
    a: ArrayType, b: ArrayType, packed: ArrayType, order: ArrayType, *, transposed: bool
) -> ArrayType:
    expect([packed, order] == _lu_types(a)[::2], "the LU factors of the matrix")
    return system_type(a, b)[0]


def _solve_vjp(
    position: int, g: Array, x: Array, a: Array, b: Array, *factors: Array, transposed: bool
) -> Array | None:
    if position > 1:
        return None
    pulled = solve_p.bind(a, g, *factors, transposed=not transposed)
    if position == 1:
        return pulled
    left, right = (x, pulled) if transposed else (pulled, x)
    return -matmul(left, mx.transposed(right))


# An op of its own so that its derivative is one more solve, and not that of the factorisation.
solve_p: Primitive = Primitive(
    "solve",
    infer=_solve_type,
    expand=lambda a, b, packed, order, transposed: lu_solve(packed, order, b, transposed),
    vjp=_solve_vjp,
    batch=lambda *args, **params: batch_as_columns(solve_p, *args, **params),
)


def solve(a: Array, b: Array) -> Array:
    packed, _, order = lu_p.bind_all(ew.stop_gradient_p.bind(a))
    return solve_p.bind(a, b, packed, order, transposed=False)
