"""The eigendecomposition of a Hermitian matrix, and the singular value decomposition."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import elementwise as ew
from ..core import Array, ArrayType, NumpyArray, dtypes, error
from ..shape import zeros
from . import jacobi
from . import matrices as mx
from .family import MatrixOp, expect_matrices, nan_unless_finite, scipy_if_faster
from .matrices import adjoint, as_column, as_row, matmul, over_gaps, where


def _eigh_types(a: ArrayType) -> list[ArrayType]:
    expect_matrices(a, square=True)
    return [ArrayType(a.shape[:-1], dtypes.real_part(a.dtype)), a]


def _syevd(a: NumpyArray) -> Any:
    scipy = scipy_if_faster(a)
    return nan_unless_finite(
        partial(scipy.eigh, driver="evd") if scipy else np.linalg.eigh, np.tril(a)
    )


def _eigh_pullback(gs: Sequence[Array | None], results: Sequence[Array], a: Array) -> Array:
    (gw, gv), (values, vectors) = gs, results
    left = zeros(a.type) if gw is None else vectors * as_row(gw)
    if gv is not None:
        left = left + matmul(vectors, over_gaps(matmul(adjoint(vectors), gv), values))
    return matmul(left, adjoint(vectors))


# Ascending eigenvalues and their vectors, from the lower triangle. The derivative takes the matrix
# to stay Hermitian.
eigh_p = MatrixOp(
    "eigh",
    _eigh_types,
    _syevd,
    jacobi.eigh,
    _eigh_pullback,
    stacked=True,
)


def _svd_types(a: ArrayType, *, full: bool, vectors: bool) -> list[ArrayType]:
    expect_matrices(a)
    *batch, m, n = a.shape
    k = min(m, n)
    values = ArrayType((*batch, k), dtypes.real_part(a.dtype))
    left, right = (*batch, m, m if full else k), (*batch, n if full else k, n)
    return [ArrayType(left, a.dtype), values, ArrayType(right, a.dtype)] if vectors else [values]


def _gesdd(a: NumpyArray, *, full: bool, vectors: bool) -> Any:
    linalg = scipy_if_faster(a) or np.linalg
    return nan_unless_finite(lambda x: linalg.svd(x, full) if vectors else [linalg.svdvals(x)], a)


def _skew(x: Array) -> Array:
    return x - adjoint(x)


def _svd_pullback(
    gs: Sequence[Array | None], results: Sequence[Array], a: Array, *, full: bool, vectors: bool
) -> Array:
    m, n = a.shape[-2:]
    if not vectors:
        gs, results = [None, gs[0], None], svd_p.bind_all(a, full=False, vectors=True)
    (gu, gvalues, gvh), (u, values, vh) = gs, results
    if full and m != n and (gu is not None or gvh is not None):
        got = "full_matrices=True, whose extra vectors are not unique"
        raise error(NotImplementedError, "svd", "full_matrices=False to differentiate", got)
    u, vh = mx.resized(u, m, min(m, n)), mx.resized(vh, min(m, n), n)
    inverse = where(values == 0, 0, 1 / mx.nonzero(values))
    left = zeros(u.type) if gvalues is None else u * as_row(gvalues)
    if gu is not None:
        turned = matmul(adjoint(u), gu)
        inner = over_gaps(_skew(turned) * as_row(values), values * values)
        # A complex pair of vectors has a free phase, all of which goes to the left one.
        inner = mx.with_diagonal(inner, mx.diagonal(_skew(turned)) * inverse / 2)
        left = left + matmul(u, inner)
        if m > n:
            left = left + (gu - matmul(u, turned)) * as_row(inverse)
    if gvh is None:
        return matmul(left, vh)
    turned = matmul(gvh, adjoint(vh))
    left = left - matmul(u, over_gaps(as_column(values) * _skew(turned), values * values))
    outside = matmul(u * as_row(inverse), gvh - matmul(turned, vh)) if m < n else None
    return matmul(left, vh) if outside is None else ew.add(matmul(left, vh), outside)


svd_p: MatrixOp = MatrixOp("svd", _svd_types, _gesdd, jacobi.svd, _svd_pullback, stacked=True)
