"""From users' values to stacks of matrices of one inexact dtype."""

from collections.abc import Callable
from typing import Any

from genesis_fn._compose import floating
from genesis_fn.primitives.core import Array, ShapeError, error
from genesis_fn.primitives.linalg import matrices as mx
from genesis_fn.primitives.promotion import broadcast_shapes, promote
from genesis_fn.primitives.shape import broadcast_to, move_axis, reshape


def matrices(op: str, a: Any, square: bool = False) -> Array:
    x = floating(op, a)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        expected = f"an array of shape (..., {'n' if square else 'm'}, n)"
        raise error(ShapeError, op, expected, x.type, x)
    return x


def hermitian_part(a: Array) -> Array:
    return (a + mx.adjoint(a)) / 2


def from_triangle(a: Array, lower: bool) -> Array:
    """The Hermitian matrix that one triangle of `a` stands for."""
    beside = mx.triangle(a, lower, strict=True)
    return mx.with_diagonal(beside + mx.adjoint(beside), mx.diagonal(hermitian_part(a)))


def solved(
    op: str, solver: Callable[[Array, Array], Array], a: Any, b: Any, stacks_vectors: bool = False
) -> Array:
    """`solver(a, b)` with promotion and broadcasting, and for a `b` that is one vector.

    With `stacks_vectors`, a `b` of shape `a.shape[:-1]` is a vector for each matrix.
    """
    a, b = promote(op, [a, b], inexact=True)[0]
    a, b = matrices(op, a, square=True), floating(op, b)
    if b.ndim == 1 or (stacks_vectors and b.shape == a.shape[:-1]):
        x = solved(op, solver, a, mx.as_column(b))
        return reshape(x, x.shape[:-1])
    if b.shape[-2:-1] != a.shape[-1:]:
        expected = "a right-hand side of shape (n,) or (..., n, k); write b[..., None] for vectors"
        raise error(ShapeError, op, expected, f"{a.type} and {b.type}", a, b)
    if a.ndim == 2 and b.ndim > 2:  # one factorisation serves the whole stack
        moved = move_axis(b, b.ndim - 2, 0)
        x = solver(a, reshape(moved, (a.shape[0], b.size // max(a.shape[0], 1))))
        return move_axis(reshape(x, moved.shape), 0, b.ndim - 2)
    batch = broadcast_shapes(op, [a.shape[:-2], b.shape[:-2]], a, b)
    return solver(*(broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)))
