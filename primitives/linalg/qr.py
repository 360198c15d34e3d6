"""The QR factorisation, by Householder reflections with LAPACK's signs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import elementwise as ew
from ..complex import conj, real
from ..core import Array, ArrayType, NumpyArray, error
from ..reduce import reduce_sum
from ..shape import zeros
from . import matrices as mx
from .family import MatrixOp, expect_matrices, scipy_if_faster
from .matrices import adjoint, along, matmul, pick, triangle, where
from .triangular import solve_from_right


def _reflected(x: Array, v: Array, weight: Array) -> Array:
    return x - (weight * v) * along(reduce_sum, conj(v) * x, -2)


def householder(a: Array, *, full: bool) -> list[Array]:
    *batch, m, n = a.shape
    k, (rows, columns) = min(m, n), mx.grid(a)

    # As in LAPACK, each reflection's vector is kept below the diagonal, with an implied leading 1.
    def eliminate(j: Array, a: Array, weights: Array) -> list[Array]:
        column = pick(a, columns == j, -1)
        scale = mx.largest(where(rows >= j, column, 0), -2)
        head, tail = pick(column, rows == j, -2) / scale, where(rows > j, column / scale, 0)
        rest = along(reduce_sum, mx.squared(tail), -2)
        norm = ew.cast(ew.sqrt_p.bind(mx.squared(head) + rest), a.dtype)
        done = (rest == 0) & (head == conj(head))
        pivot = where(done, head, where(real(head) < 0, norm, -norm))
        weight = (pivot - head) / mx.nonzero(pivot)
        v = where(rows == j, 1, tail / mx.nonzero(head - pivot))
        stored = where(rows > j, v, where(rows == j, pivot * scale, column))
        a = where(columns > j, _reflected(a, v, conj(weight)), where(columns == j, stored, a))
        return [a, where(columns == j, weight, weights)]

    packed, weights = mx.loop(k, eliminate, a, zeros(ArrayType((*batch, 1, n), a.dtype)))

    def accumulate(i: Array, q: Array) -> list[Array]:
        j = k - 1 - i
        v = where(rows == j, 1, where(rows > j, pick(packed, columns == j, -1), 0))
        return [_reflected(q, v, pick(weights, columns == j, -1))]

    width = m if full else k
    (q,) = mx.loop(k, accumulate, mx.identity((*batch, m, width), a.dtype))
    return [q, triangle(mx.resized(packed, width, n), lower=False)]


def _qr_types(a: ArrayType, *, full: bool) -> list[ArrayType]:
    expect_matrices(a)
    *batch, m, n = a.shape
    k = m if full else min(m, n)
    return [ArrayType((*batch, m, k), a.dtype), ArrayType((*batch, k, n), a.dtype)]


def _geqrf(a: NumpyArray, *, full: bool) -> Any:
    if scipy := scipy_if_faster(a):
        return scipy.qr(a, mode="full" if full else "economic", check_finite=False)
    return np.linalg.qr(a, "complete" if full else "reduced")


def _tall_pullback(gq: Array, gr: Array, q: Array, r: Array) -> Array:
    inner = triangle(matmul(gr, adjoint(r)) - matmul(adjoint(q), gq), lower=False)
    hermitian = mx.with_diagonal(inner + adjoint(inner), ew.cast(real(mx.diagonal(inner)), q.dtype))
    return solve_from_right(gq + matmul(q, hermitian), adjoint(r), lower=True)


def _qr_pullback(
    gs: Sequence[Array | None], results: Sequence[Array], a: Array, *, full: bool
) -> Array:
    (q, r), (m, n) = results, a.shape[-2:]
    gq, gr = (zeros(y.type) if g is None else g for g, y in zip(gs, results))
    if full and m > n:
        got = 'mode="complete", whose extra columns are not unique'
        raise error(NotImplementedError, "qr", 'mode="reduced" to differentiate', got)
    if m >= n:
        return _tall_pullback(gq, gr, q, r)
    # The square part decides Q; the rest of R is Q's adjoint times the rest of the matrix.
    extra = mx.part(gr, -1, m, n - m)
    gq = gq + matmul(mx.part(a, -1, m, n - m), adjoint(extra))
    square = _tall_pullback(gq, mx.resized(gr, m, m), q, mx.resized(r, m, m))
    return mx.joined([square, matmul(q, extra)], -1)


qr_p = MatrixOp("qr", _qr_types, _geqrf, householder, _qr_pullback, stacked=True)
