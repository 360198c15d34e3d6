"""The factorisations of `numpy.linalg` with `lax`'s arguments and order of results."""

from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn.primitives.core import Array
from genesis_fn.scipy.linalg import solve_triangular

__all__ = ["cholesky", "eigh", "qr", "svd", "triangular_solve"]


def cholesky(x: Any, *, symmetrize_input: bool = True) -> Array:
    """The lower Cholesky factor."""
    return jnp.linalg.cholesky(x, symmetrize_input=symmetrize_input)


def eigh(x: Any, *, lower: bool = True, symmetrize_input: bool = True) -> tuple[Array, Array]:
    """The eigenvectors of a Hermitian matrix, and then its eigenvalues in ascending order."""
    values, vectors = jnp.linalg.eigh(x, "L" if lower else "U", symmetrize_input)
    return vectors, values


def qr(x: Any, *, full_matrices: bool = True) -> tuple[Array, ...]:
    """`(Q, R)`."""
    return tuple(jnp.linalg.qr(x, "complete" if full_matrices else "reduced"))


def svd(x: Any, *, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """`(U, S, Vh)`, or only `S`."""
    result = jnp.linalg.svd(x, full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


def triangular_solve(
    a: Any,
    b: Any,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """`x` with `x @ a == b`, or with `a @ x == b` if `left_side`, for one triangle of `a`."""
    a = jnp.conj(a) if conjugate_a else a
    turned = not left_side and jnp.ndim(b) == jnp.ndim(a)  # a vector needs no transpose
    trans = int(transpose_a == left_side)
    x = solve_triangular(a, jnp.matrix_transpose(b) if turned else b, trans, lower, unit_diagonal)
    return jnp.matrix_transpose(x) if turned else x
