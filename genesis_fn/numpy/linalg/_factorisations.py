"""Cholesky, QR, eigenvalues, singular values and determinants."""

from typing import Any, NamedTuple

import genesis_fn.numpy as jnp
from genesis_fn._compose import expect_option, fused
from genesis_fn.primitives.core import Array
from genesis_fn.primitives.elementwise import cast, stop_gradient_p
from genesis_fn.primitives.linalg import matrices as mx
from genesis_fn.primitives.linalg import triangular
from genesis_fn.primitives.linalg.eig import eig_p
from genesis_fn.primitives.linalg.lu import lu_p
from genesis_fn.primitives.linalg.qr import qr_p
from genesis_fn.primitives.linalg.spectral import eigh_p, svd_p

from ._operands import from_triangle, hermitian_part, matrices


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


@fused("upper", "symmetrize_input")
def cholesky(a: Any, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The triangular `L` with `L @ L.conj().mT == a`; NaN unless `a` is positive definite."""
    a = matrices("cholesky", a, square=True)
    lower = triangular.cholesky(hermitian_part(a) if symmetrize_input else a)
    return mx.adjoint(lower) if upper else lower


@fused("mode")
def qr(a: Any, mode: str = "reduced") -> Any:
    """Orthonormal `Q` and upper triangular `R` with `Q @ R == a`; only `R` in mode "r"."""
    expect_option("qr", "mode", mode, ("reduced", "complete", "r"))
    q, r = qr_p.bind_all(matrices("qr", a), full=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


@fused("UPLO", "symmetrize_input")
def eigh(a: Any, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    expect_option("eigh", "UPLO", UPLO, (None, "L", "U"))
    a = matrices("eigh", a, square=True)
    a = hermitian_part(a) if symmetrize_input else from_triangle(a, lower=UPLO != "U")
    return EighResult(*eigh_p.bind_all(a))


def eigvalsh(a: Any, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The ascending eigenvalues of a Hermitian matrix."""
    return eigh(a, UPLO, symmetrize_input).eigenvalues


def eig(a: Any) -> EigResult:
    """The complex eigenvalues of any square matrix, and its eigenvectors. On the CPU only."""
    return EigResult(*eig_p.bind_all(matrices("eig", a, square=True), vectors=True))


def eigvals(a: Any) -> Array:
    """The complex eigenvalues of any square matrix. On the CPU only."""
    return eig_p.bind_all(matrices("eigvals", a, square=True), vectors=False)[0]


@fused("full_matrices", "compute_uv", "hermitian")
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """`U`, descending `S` and `Vh` with `(U * S) @ Vh == a`; only `S` without `compute_uv`."""
    a = matrices("svd", a, square=hermitian)
    a = hermitian_part(a) if hermitian else a
    results = svd_p.bind_all(a, full=bool(full_matrices and compute_uv), vectors=bool(compute_uv))
    return SVDResult(*results) if compute_uv else results[0]


def svdvals(x: Any, /) -> Array:
    """The singular values, in descending order."""
    return svd(x, compute_uv=False)  # type: ignore[no-any-return]


def _pivots_and_sign(a: Array) -> tuple[Array, Array]:
    """The diagonal of U, and the sign that the row exchanges give the determinant."""
    packed, pivots, _ = lu_p.bind_all(a)
    exchanges = jnp.sum(pivots != jnp.arange(a.shape[-1]), -1)
    return mx.diagonal(packed), cast(1 - 2 * (exchanges % 2), a.dtype)


def _by_minors(rows: mx.Entries) -> Array:
    if len(rows) == 1:
        return rows[0][0]
    minors = ([row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(len(rows)))
    first, second, *third = (x * _by_minors(minor) for x, minor in zip(rows[0], minors))
    return sum(third, first - second)


@fused()
def det(a: Any) -> Array:
    """The determinant. Its gradient is the cofactor matrix, also where `a` is singular."""
    a = matrices("det", a, square=True)
    n = a.shape[-1]
    if n == 0:
        return jnp.ones(a.shape[:-2], a.dtype)
    if n <= 3:
        return _by_minors(mx.entries(a))
    # LU is smooth while only its last pivot is 0, so the column with the least pivot goes last.
    least = jnp.argmin(abs(_pivots_and_sign(stop_gradient_p.bind(a))[0]), -1)
    chosen, columns = least[..., None, None] == jnp.arange(n), jnp.arange(n)
    moved = mx.where(columns == n - 1, mx.pick(a, chosen, -1), mx.where(chosen, a[..., -1:], a))
    diagonal, sign = _pivots_and_sign(moved)
    return mx.where(least == n - 1, sign, -sign) * jnp.prod(diagonal, -1)


@fused("method")
def slogdet(a: Any, *, method: str | None = None) -> SlogdetResult:
    """The determinant's sign and the log of its magnitude: 0 and -inf for a singular matrix."""
    expect_option("slogdet", "method", method, (None, "lu"))
    diagonal, sign = _pivots_and_sign(matrices("slogdet", a, square=True))
    return SlogdetResult(
        sign * jnp.prod(jnp.sign(diagonal), -1), jnp.sum(jnp.log(abs(diagonal)), -1)
    )
