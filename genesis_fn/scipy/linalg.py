"""SciPy's linear algebra, on matrices or stacks of them.

Arrays are immutable, so the permission that an `overwrite_*` argument gives is never used. As in
JAX, `check_finite` raises nothing: a matrix that is not finite gives NaN.
"""

import math
from typing import Any

import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn._compose import expect_option, fused
from genesis_fn.numpy import linalg
from genesis_fn.numpy.linalg._operands import matrices, solved
from genesis_fn.primitives.complex import conj
from genesis_fn.primitives.core import Array, ShapeError, dtypes, error, operand
from genesis_fn.primitives.elementwise import cast, stop_gradient_p
from genesis_fn.primitives.linalg import lu as pivoted
from genesis_fn.primitives.linalg import matrices as mx
from genesis_fn.primitives.linalg import triangular
from genesis_fn.primitives.linalg.triangular import triangular_solve
from genesis_fn.primitives.promotion import promote
from genesis_fn.primitives.shape import broadcast_to, iota, pad

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "expm",
    "inv",
    "lu",
    "lu_factor",
    "lu_solve",
    "qr",
    "solve",
    "solve_triangular",
    "svd",
    "toeplitz",
]

_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _transposition(op: str, trans: int | str) -> str:
    expect_option(op, "trans", trans, _TRANSPOSITIONS)
    return _TRANSPOSITIONS[trans]


@fused("lower")
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper or `lower` Cholesky factor, from that triangle of `a`; NaN if there is none."""
    a = matrices("cholesky", a, square=True)
    return triangular.cholesky(a) if lower else mx.adjoint(triangular.cholesky(mx.adjoint(a)))


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """What `cho_solve` takes: the Cholesky factor, and `lower`."""
    return cholesky(a, lower), lower


@fused("lower")
def _cho_solve(factor: Any, b: Any, lower: bool) -> Array:
    def solver(c: Array, b: Array) -> Array:
        c = c if lower else mx.adjoint(c)
        return triangular_solve(mx.adjoint(c), triangular_solve(c, b, lower=True), lower=False)

    return solved("cho_solve", solver, factor, b, stacks_vectors=True)


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """`x` with `a @ x == b`, from `cho_factor(a)`."""
    factor, lower = c_and_lower
    return _cho_solve(factor, b, bool(lower))


@fused("trans", "lower", "unit_diagonal")
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """`x` with `a @ x == b` for one triangle of `a`, or its transpose ("T") or adjoint ("C")."""
    trans = _transposition("solve_triangular", trans)

    def solver(a: Array, b: Array) -> Array:
        a = a if trans == "N" else mx.transposed(a) if trans == "T" else mx.adjoint(a)
        return triangular_solve(a, b, bool(lower) == (trans == "N"), bool(unit_diagonal))

    return solved("solve_triangular", solver, a, b, stacks_vectors=True)


@fused("lower", "assume_a")
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """`x` with `a @ x == b`. With `assume_a="pos"` it goes by Cholesky, from one triangle."""
    expect_option("solve", "assume_a", assume_a, ("gen", "sym", "her", "pos"))

    def by_cholesky(a: Array, b: Array) -> Array:
        # Rescaled, a Cholesky factor and its adjoint are LU factors that need no pivoting.
        factor = cholesky(stop_gradient_p.bind(a if lower else mx.adjoint(a)), lower=True)
        roots = mx.as_row(mx.diagonal(factor))
        packed = mx.triangle(factor / roots, lower=True, strict=True) + mx.adjoint(factor * roots)
        order = iota(a.shape[:-1], a.ndim - 2)
        return pivoted.solve_p.bind(a, b, packed, order, transposed=False)

    return solved("solve", by_cholesky if assume_a == "pos" else pivoted.solve, a, b)


def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """See `numpy.linalg.inv`."""
    return linalg.inv(a)


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """See `numpy.linalg.det`."""
    return linalg.det(a)


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """What `lu_solve` takes: L and U in one matrix, and the row that each step swapped in."""
    packed, pivots, _ = pivoted.lu_p.bind_all(matrices("lu_factor", a))
    return packed, pivots


def _row_order(pivots: Array) -> Array:
    positions = jnp.arange(pivots.shape[-1])

    def exchange(i: Array, order: Array) -> list[Array]:
        here, there = positions == i, positions == mx.pick(pivots, positions == i, -1)
        first, second = mx.pick(order, here, -1), mx.pick(order, there, -1)
        return [mx.where(here, second, mx.where(there, first, order))]

    return mx.loop(pivots.shape[-1], exchange, broadcast_to(positions, pivots.shape))[0]


@fused("trans")
def lu_solve(
    lu_and_piv: tuple[Any, Any],
    b: Any,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """`x` with `a @ x == b` from `lu_factor(a)`, or with its transpose (1) or adjoint (2)."""
    (factors, pivots), how = lu_and_piv, _transposition("lu_solve", trans)
    order = _row_order(operand(pivots, "lu_solve"))

    def solver(packed: Array, b: Array) -> Array:
        packed = conj(packed) if how == "C" else packed
        return pivoted.lu_solve(packed, broadcast_to(order, packed.shape[:-1]), b, how != "N")

    return solved("lu_solve", solver, factors, b, stacks_vectors=True)


@fused("permute_l")
def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """`P`, `L` and `U` with `P @ L @ U == a`, or `P @ L` and `U` with `permute_l`."""
    packed, _, order = pivoted.lu_p.bind_all(matrices("lu", a))
    m, n = packed.shape[-2:]
    lower = mx.with_diagonal(mx.triangle(mx.resized(packed, m, min(m, n)), lower=True), 1)
    upper = mx.triangle(mx.resized(packed, min(m, n), n), lower=False)
    if permute_l:
        return mx.permuted(lower, order, inverse=True), upper
    return cast(mx.grid(packed)[0] == mx.as_row(order), packed.dtype), lower, upper


def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """`(Q, R)`, square or "economic", or `(R,)` in mode "r"."""
    expect_option("qr", "mode", mode, ("full", "economic", "r"))
    expect_option("qr", "pivoting", pivoting, [False])
    q, r = linalg.qr(a, "complete" if mode == "full" else "reduced")
    return (mx.resized(r, *a.shape[-2:]),) if mode == "r" else (q, r)


def eigh(
    a: Any,
    b: Any = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: Any = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """Eigenvalues and eigenvectors of a Hermitian `a`; with `b`, those of `a @ v == w * b @ v`."""
    expect_option("eigh", "type", type, [1])
    expect_option("eigh", "eigvals", eigvals, [None])
    if b is not None:
        factor = linalg.cholesky(b)
        halfway = solve_triangular(factor, matrices("eigh", a, square=True), lower=True)
        a = solve_triangular(factor, mx.adjoint(halfway), lower=True)
    values, vectors = linalg.eigh(a, "L" if lower else "U")
    if eigvals_only:
        return values
    return values, vectors if b is None else solve_triangular(factor, vectors, "C", lower=True)


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """See `numpy.linalg.svd`."""
    expect_option("svd", "lapack_driver", lapack_driver, ["gesdd"])
    result = linalg.svd(a, full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


# For each width: the degree of a Padé approximant, and the norm up to which it is exact (Higham).
_PADE = {dtypes.FLOAT32: (7, 3.9), dtypes.FLOAT64: (13, 5.37)}


def _pade(a: Array, degree: int) -> Array:
    powers = [mx.identity(a.shape, a.dtype), mx.matmul(a, a)]
    while len(powers) <= degree // 2:
        powers.append(mx.matmul(powers[-1], powers[1]))
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    even: Any = sum(weight * power for weight, power in zip(weights[::2], powers))
    odd: Any = sum(weight * power for weight, power in zip(weights[1::2], powers))
    odd = mx.matmul(a, odd)
    return pivoted.solve(even - odd, even + odd)


@fused("upper_triangular", "max_squarings")
def expm(A: Any, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential; NaN where the norm is too large for `max_squarings` halvings."""
    a = matrices("expm", A, square=True)
    a = mx.triangle(a, lower=False) if upper_triangular else a
    degree, reach = _PADE.get(dtypes.real_part(a.dtype), _PADE[dtypes.FLOAT32])
    size = linalg.matrix_norm(stop_gradient_p.bind(a), ord=1, keepdims=True)
    halvings = jnp.maximum(jnp.ceil(jnp.log2(size / reach)), 0)

    def square(i: Array, x: Array) -> Any:
        due = i < halvings
        return lax.cond(jnp.any(due), lambda: mx.where(due, mx.matmul(x, x), x), lambda: x)

    result = lax.fori_loop(0, max_squarings, square, _pade(a * jnp.exp2(-halvings), degree))
    return mx.where(halvings <= max_squarings, result, math.nan)


def block_diag(*arrs: Any) -> Array:
    """A matrix with the given ones along its diagonal."""
    blocks = [jnp.atleast_2d(x) for x in promote("block_diag", arrs or [jnp.zeros((1, 0))])[0]]
    if any(x.ndim > 2 for x in blocks):
        raise error(ShapeError, "block_diag", "at most two axes", [x.shape for x in blocks])
    widths = [x.shape[1] for x in blocks]
    margins = [(sum(widths[:n]), sum(widths[n + 1 :]), 0) for n in range(len(blocks))]
    return jnp.concatenate([pad(x, [(0, 0, 0), margin]) for x, margin in zip(blocks, margins)])


def toeplitz(c: Any, r: Any = None) -> Array:
    """The matrix with constant diagonals, first column `c` and first row `r` (or `c.conj()`)."""
    column = jnp.atleast_1d(c)
    row = jnp.conj(column) if r is None else jnp.atleast_1d(r)
    offsets = jnp.arange(column.shape[-1])[:, None] - jnp.arange(row.shape[-1])
    below, above = column[..., jnp.maximum(offsets, 0)], row[..., jnp.maximum(-offsets, 0)]
    return jnp.where(offsets >= 0, below, above)  # type: ignore[no-any-return]
