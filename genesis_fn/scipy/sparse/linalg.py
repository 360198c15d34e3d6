"""Krylov solvers for `A @ x == b`, where `A` may be a function and `b` a pytree."""

from collections.abc import Callable
from functools import partial
from typing import Any

from genesis_fn import lax, tree
from genesis_fn import numpy as jnp
from genesis_fn._compose import floating
from genesis_fn.flatten_util import ravel_pytree
from genesis_fn.primitives.core import Array, ShapeError, error

__all__ = ["bicgstab", "cg"]

Operator = Callable[[Array], Array]
_inner = partial(jnp.vdot, precision="highest")


def _size_squared(x: Array) -> Array:
    return _inner(x, x).real  # type: ignore[no-any-return]


def _on_vectors(op: str, matrix: Any, unravel: Callable[[Array], Any]) -> Operator:
    def apply(vector: Array) -> Array:
        x = unravel(vector)
        y = matrix(x) if callable(matrix) else jnp.matmul(matrix, x, precision="highest")
        got, wanted = (tree.map(jnp.shape, z) for z in (y, x))
        if got != wanted:
            raise error(ShapeError, op, f"a square matrix, whose product is {wanted}", got)
        return ravel_pytree(y)[0]

    return apply


def _iterate(step: Any, start: tuple[Array, ...], goal: Array, limit: Any) -> Array:
    """Apply `step` to `(x, residual, ...)` until the residual's squared size is within `goal`."""
    final = lax.while_loop(
        lambda carry: (_size_squared(carry[1][1]) > goal) & (carry[0] < limit),
        lambda carry: (carry[0] + 1, step(*carry[1])),
        (jnp.int32(0), start),
    )[1]
    # A NaN ends the loop at once, and must not pass the starting point off as a solution.
    finite = jnp.isfinite(_size_squared(final[1]))
    return jnp.where(finite, final[0], jnp.nan)  # type: ignore[no-any-return]


def _conjugate_gradients(A: Operator, M: Operator, x: Array, b: Array, *until: Any) -> Array:
    def step(x: Array, residual: Array, heading: Array, energy: Array) -> tuple[Array, ...]:
        image = A(heading)
        length = energy / _inner(heading, image).real
        residual = residual - length * image
        improved = M(residual)
        left = _inner(residual, improved).real
        return x + length * heading, residual, improved + left / energy * heading, left

    residual = b - A(x)
    heading = M(residual)
    return _iterate(step, (x, residual, heading, _inner(residual, heading).real), *until)


def _ratio(x: Array, y: Array) -> Array:
    """0 for 0 / 0, which is what a half step that lands on the solution leaves."""
    return jnp.where(x == 0, 0, x / y)  # type: ignore[no-any-return]


def _stabilised_biconjugate(A: Operator, M: Operator, x: Array, b: Array, *until: Any) -> Array:
    shadow = b - A(x)

    def step(x: Array, residual: Array, heading: Array, overlap: Array) -> tuple[Array, ...]:
        first = M(heading)
        image = A(first)
        length = overlap / _inner(shadow, image)
        halfway = residual - length * image
        second = M(halfway)
        turned = A(second)
        weight = _ratio(_inner(turned, halfway), _inner(turned, turned))
        residual = halfway - weight * turned
        left = _inner(shadow, residual)
        heading = residual + _ratio(left * length, overlap * weight) * (heading - weight * image)
        return x + length * first + weight * second, residual, heading, left

    return _iterate(step, (x, shadow, shadow, _inner(shadow, shadow)), *until)


def _solved(
    op: str, method: Any, A: Any, b: Any, x0: Any, tol: Any, atol: Any, maxiter: Any, M: Any
) -> tuple[Any, None]:
    b = tree.map(partial(floating, op), b)
    if x0 is not None and tree.map(jnp.shape, x0) != tree.map(jnp.shape, b):
        shapes = [tree.map(jnp.shape, x) for x in (b, x0)]
        raise error(ShapeError, op, f"an x0 like b, which is {shapes[0]}", shapes[1])
    vector, unravel = ravel_pytree(b)
    start = jnp.zeros_like(vector) if x0 is None else ravel_pytree(x0)[0].astype(vector.dtype)
    precondition = (lambda x: x) if M is None else _on_vectors(op, M, unravel)
    limit = 10 * vector.size if maxiter is None else maxiter

    def solve(matvec: Operator, b: Array) -> Array:
        goal = jnp.maximum(tol**2 * _size_squared(b), atol**2)
        x = jnp.where(jnp.any(b != 0), start, 0)  # from elsewhere, a goal of 0 is never met
        return method(matvec, precondition, x, b, goal, limit)  # type: ignore[no-any-return]

    symmetric = method is _conjugate_gradients and vector.dtype.kind != "c"
    matvec = _on_vectors(op, A, unravel)
    return unravel(lax.custom_linear_solve(matvec, vector, solve, solve, symmetric)), None


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: Any = 1e-5,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
) -> tuple[Any, None]:
    """`(x, None)` by conjugate gradients, for a Hermitian, positive definite `A`.

    It stops when `norm(b - A @ x) <= max(tol * norm(b), atol)`, or after `maxiter` steps: by
    default ten for each element. `M` approximates the inverse of `A`. A derivative is one more
    solve, and is only as accurate as the two solves are.
    """
    return _solved("cg", _conjugate_gradients, A, b, x0, tol, atol, maxiter, M)


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: Any = 1e-5,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
) -> tuple[Any, None]:
    """As `cg`, for any square `A`, by van der Vorst's method. If that breaks down, `x` is NaN."""
    return _solved("bicgstab", _stabilised_biconjugate, A, b, x0, tol, atol, maxiter, M)
