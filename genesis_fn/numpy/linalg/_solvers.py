"""Linear systems, inverses and least squares."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import genesis_fn.numpy as jnp
from genesis_fn._compose import floating, fused
from genesis_fn.primitives.core import Array, ShapeError, error, operand
from genesis_fn.primitives.linalg import lu
from genesis_fn.primitives.linalg import matrices as mx
from genesis_fn.primitives.linalg.matrices import adjoint, matmul
from genesis_fn.primitives.promotion import promote
from genesis_fn.transforms.public import custom_jvp

from ._factorisations import svd, svdvals
from ._operands import hermitian_part, matrices, solved


@fused()
def solve(a: Any, b: Any) -> Array:
    """`x` with `a @ x == b`. A singular `a` gives infinities or NaN."""
    return solved("solve", lu.solve, a, b)


@fused()
def inv(a: Any) -> Array:
    """The inverse. A singular `a` gives infinities or NaN."""
    a = matrices("inv", a, square=True)
    return lu.solve(a, mx.identity(a.shape, a.dtype))


def _rounding(a: Array) -> float:
    """The share of the largest singular value below which one is noise."""
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


def _truncated(a: Array, rtol: Array) -> tuple[Array, Array, Array]:
    """The pseudo-inverse, the singular values, and which of those count."""
    u, values, vh = svd(a, full_matrices=False)
    kept = values > mx.as_column(rtol) * values[..., :1]
    inverse = mx.where(kept, 1 / mx.nonzero(values), 0)
    return matmul(adjoint(vh) * mx.as_row(inverse), adjoint(u)), values, kept


@custom_jvp
def _pseudo_inverse(a: Array, rtol: Array) -> Array:
    return _truncated(a, rtol)[0]


@_pseudo_inverse.defjvp
def _pseudo_inverse_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    # Golub and Pereyra's formula. The SVD's own derivative fails where singular values repeat.
    a, p, change = primals[0], _pseudo_inverse(*primals), tangents[0]
    rows = matmul(matmul(p, adjoint(p)), adjoint(change))
    columns = matmul(adjoint(change), matmul(adjoint(p), p))
    outside = rows - matmul(matmul(rows, a), p) + columns - matmul(matmul(p, a), columns)
    return p, outside - matmul(matmul(p, change), p)


@fused("hermitian")
def pinv(a: Any, rtol: Any = None, hermitian: bool = False, *, rcond: Any = None) -> Array:
    """The pseudo-inverse. Singular values up to `rtol` (or `rcond`) of the largest count as 0."""
    a = matrices("pinv", a, square=hermitian)
    if rtol is not None and rcond is not None:
        raise error(ValueError, "pinv", "rtol or rcond", "both")
    rtol = next(x for x in (rtol, rcond, 10 * _rounding(a)) if x is not None)
    return _pseudo_inverse(hermitian_part(a) if hermitian else a, floating("pinv", rtol))  # type: ignore[no-any-return]


@fused()
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    """The shortest `x` that minimises `|a @ x - b|`, the squared residuals, the rank and `S`."""
    a, b = (floating("lstsq", x) for x in promote("lstsq", [a, b], inexact=True)[0])
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        expected = "shapes (m, n) and (m,) or (m, k)"
        raise error(ShapeError, "lstsq", expected, f"{a.type} and {b.type}", a, b)
    rcond = floating("lstsq", _rounding(a) if rcond is None else rcond)
    rcond = mx.where(rcond < 0, np.finfo(a.dtype).eps, rcond)
    columns = mx.as_column(b) if b.ndim == 1 else b
    x = matmul(_pseudo_inverse(a, rcond), columns)
    residuals = jnp.sum(mx.squared(columns - matmul(a, x)), 0)
    _, values, kept = _truncated(a, rcond)
    return x[:, 0] if b.ndim == 1 else x, residuals, jnp.sum(kept), values


@fused("hermitian")
def matrix_rank(M: Any, rtol: Any = None, *, hermitian: bool = False, tol: Any = None) -> Array:
    """How many singular values exceed `rtol` of the largest, or the absolute `tol`."""
    a = floating("matrix_rank", M)
    if rtol is not None and tol is not None:
        raise error(ValueError, "matrix_rank", "rtol or tol", "both")
    if a.ndim < 2:
        return jnp.astype(jnp.any(a != 0), jnp.int32)
    values = svdvals(hermitian_part(a) if hermitian else a)
    limit = operand(next(x for x in (tol, rtol, _rounding(a)) if x is not None))[..., None]
    return jnp.sum(values > (limit * values[..., :1] if tol is None else limit), -1)


@fused("n")
def matrix_power(a: Any, n: int) -> Array:
    """`a` multiplied by itself `n` times, by repeated squaring; a negative `n` inverts it first."""
    matrices("matrix_power", a, square=True)
    n = operator.index(n)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n <= 1:
        return operand(a) if n else mx.identity(a.shape, a.dtype)
    root = matrix_power(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


def tensorinv(a: Any, ind: int = 2) -> Array:
    """The inverse of `a` as a matrix whose rows are its first `ind` axes."""
    x = floating("tensorinv", a)
    if ind <= 0:
        raise error(ValueError, "tensorinv", "a positive ind", ind)
    rows, columns = x.shape[:ind], x.shape[ind:]
    return jnp.reshape(inv(jnp.reshape(x, (math.prod(rows), math.prod(columns)))), columns + rows)


def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Array:
    """`x` with `tensordot(a, x, x.ndim) == b`, once `axes` of `a` have moved to the end."""
    x, y = operand(a, "tensorsolve"), operand(b, "tensorsolve")
    if axes is not None:
        x = jnp.moveaxis(x, tuple(axes), tuple(range(-len(axes), 0)))
    if x.shape[: y.ndim] != y.shape:
        got = f"{x.type} and {y.type}"
        raise error(ShapeError, "tensorsolve", "a to lead with the axes of b", got, x, y)
    shape = x.shape[y.ndim :]
    return jnp.reshape(solve(jnp.reshape(x, (y.size, math.prod(shape))), jnp.ravel(y)), shape)
