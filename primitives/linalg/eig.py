"""Eigenvalues of a general matrix: the one factorisation that only the CPU has."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .. import elementwise as ew
from ..complex import conj, real
from ..core import Array, ArrayType, NumpyArray, dtypes, error
from ..reduce import reduce_sum
from ..shape import zeros
from .family import MatrixOp, expect_matrices, nan_unless_finite
from .lu import solve
from .matrices import adjoint, along, as_column, matmul, over_gaps


def _eig_types(a: ArrayType, *, vectors: bool) -> list[ArrayType]:
    expect_matrices(a, square=True)
    dtype = dtypes.with_imaginary_part(a.dtype)
    return [ArrayType(a.shape[:-1], dtype), ArrayType(a.shape, dtype)][: 1 + vectors]


def _cpu_only(a: Array, *, vectors: bool) -> NoReturn:
    got = 'one on a GPU; use eigh for a Hermitian matrix, or device_put(a, "cpu")'
    raise error(NotImplementedError, "eig", "an array on the CPU", got)


def _eig_pullback(
    gs: Sequence[Array | None], results: Sequence[Array], a: Array, *, vectors: bool
) -> Array:
    if not vectors:
        gs, results = [gs[0], None], eig_p.bind_all(a, vectors=True)
    (gw, gv), (values, v) = gs, results
    rows = adjoint(v)
    inner = zeros(v.type) if gw is None else as_column(gw) * rows
    if gv is not None:
        # The vectors keep their unit length, so what would stretch one does not count.
        across = gv - v * real(along(reduce_sum, conj(v) * gv, -2))
        inner = inner + matmul(over_gaps(matmul(rows, across), conj(values)), rows)
    return ew.cast(solve(rows, inner), a.dtype)


def _geev(a: NumpyArray, *, vectors: bool) -> Any:
    return nan_unless_finite(np.linalg.eig if vectors else lambda x: [np.linalg.eigvals(x)], a)


eig_p: MatrixOp = MatrixOp("eig", _eig_types, _geev, _cpu_only, _eig_pullback, stacked=True)
