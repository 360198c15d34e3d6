"""Eigenvalues of a general matrix: the one factorisation that only the CPU has."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .. import elementwise as ew
from ..core import Array, ArrayType, NumpyArray, dtypes, error
from .family import MatrixOp, expect_matrices, nan_unless_finite
from .lu import solve
from .matrices import adjoint, as_column


def _eig_types(a: ArrayType, *, vectors: bool) -> list[ArrayType]:
    expect_matrices(a, square=True)
    dtype = dtypes.with_imaginary_part(a.dtype)
    return [ArrayType(a.shape[:-1], dtype), ArrayType(a.shape, dtype)][: 1 + vectors]


def _cpu_only(a: Array, *, vectors: bool) -> NoReturn:
    got = 'one on a GPU; use eigh for a Hermitian matrix, or device_put(a, "cpu")'
    raise error(NotImplementedError, "eig", "an array on the CPU", got)


def _eig_pullback(
    gs: Sequence[Array], results: Sequence[Array], a: Array, *, vectors: bool
) -> Array:
    if vectors and gs[1] is not None:
        raise error(NotImplementedError, "eig", "eigvals to differentiate", "the eigenvectors")
    rows = adjoint((results if vectors else eig_p.bind_all(a, vectors=True))[1])
    return ew.cast(solve(rows, as_column(gs[0]) * rows), a.dtype)


def _geev(a: NumpyArray, *, vectors: bool) -> Any:
    return nan_unless_finite(np.linalg.eig if vectors else lambda x: [np.linalg.eigvals(x)], a)


eig_p: MatrixOp = MatrixOp("eig", _eig_types, _geev, _cpu_only, _eig_pullback, stacked=True)
