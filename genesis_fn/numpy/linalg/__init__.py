"""Linear algebra on matrices, or stacks of them in the last two axes. See docs/linalg.md."""

from genesis_fn.numpy import matmul, matrix_transpose, tensordot, vecdot

from ._factorisations import cholesky, det, eig, eigh, eigvals, eigvalsh, qr, slogdet, svd, svdvals
from ._norms import cond, matrix_norm, norm, vector_norm
from ._products import cross, diagonal, multi_dot, outer, trace
from ._solvers import inv, lstsq, matrix_power, matrix_rank, pinv, solve, tensorinv, tensorsolve

__all__ = [
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
