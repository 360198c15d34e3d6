"""Diagonals and triangles."""

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import Array, ShapeError, error, operand
from genesis_fn.primitives.core.dtypes import BOOL
from genesis_fn.typing import ArrayLike, DTypeLike

from ._arguments import as_shape, as_size, expect_ndim, rearranges
from ._creation import arange, asarray, eye, tri
from ._reductions import sum
from ._shapes import moveaxis, ravel

__all__ = [
    "diag", "diag_indices", "diag_indices_from", "diagflat", "diagonal", "trace", "tril",
    "tril_indices", "tril_indices_from", "triu", "triu_indices", "triu_indices_from", "vander",
]  # fmt: skip


@rearranges
def tril(m: Array, k: int = 0) -> Array:
    """`m` with zeros above diagonal `k` of its last two axes."""
    expect_ndim("tril", m, 2)
    return ew.keep(sh.broadcast_to(tri(m.shape[-2], m.shape[-1], k, BOOL), m.shape), m)


@rearranges
def triu(m: Array, k: int = 0) -> Array:
    """`m` with zeros below diagonal `k` of its last two axes."""
    expect_ndim("triu", m, 2)
    below = sh.broadcast_to(tri(m.shape[-2], m.shape[-1], k - 1, BOOL), m.shape)
    return ew.select(below, ew.like(m, 0), m)


@rearranges
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """Diagonal `offset` of the matrices in two axes, as the last axis."""
    expect_ndim("diagonal", a, 2)
    a, offset = moveaxis(a, (axis1, axis2), (-2, -1)), as_size("diagonal", offset)
    *batch, rows, columns = a.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    start = row * columns + column if count else 0
    flat, lead = sh.reshape(a, (*batch, rows * columns)), len(batch)
    return sh.static_slice(
        flat, (0,) * lead + (start,), (*batch, count), (1,) * lead + (columns + 1,)
    )


@rearranges
def diag(v: Array, k: int = 0) -> Array:
    """Diagonal `k` of a matrix, or the matrix that has a vector there."""
    expect_ndim("diag", v, 1, 2)
    if v.ndim == 2:
        return diagonal(v, k)
    k = as_size("diag", k)
    by_column = sh.pad(v, [(max(k, 0), max(-k, 0), 0)])
    size = by_column.size
    return ew.keep(eye(size, size, k, BOOL), sh.broadcast_to(by_column, (size, size)))


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The matrix that has the elements of `v` on diagonal `k`."""
    return diag(ravel(v), k)


def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> Array:
    """The sum along a diagonal."""
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""
    n, ndim = as_shape("diag_indices", (n, ndim))
    return (arange(n),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The index of the main diagonal of `arr`."""
    x = operand(arr, "diag_indices_from")
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise error(ShapeError, "diag_indices_from", "two or more axes of one size", x.type, x)
    return diag_indices(x.shape[0], x.ndim)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and the columns of the elements on and below diagonal `k`."""
    return tuple(asarray(index, np.int32) for index in np.tril_indices(n, k, m))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and the columns of the elements on and above diagonal `k`."""
    return tuple(asarray(index, np.int32) for index in np.triu_indices(n, k, m))


def _matrix_shape(op: str, arr: ArrayLike) -> tuple[int, ...]:
    expect_ndim(op, x := operand(arr, op), 2, 2)
    return x.shape


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`tril_indices` for the shape of `arr`."""
    rows, columns = _matrix_shape("tril_indices_from", arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`triu_indices` for the shape of `arr`."""
    rows, columns = _matrix_shape("triu_indices_from", arr)
    return triu_indices(rows, k, columns)


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are the first `N` powers of `x`, the highest first."""
    expect_ndim("vander", vector := operand(x, "vander"), 1, 1)
    (count,) = as_shape("vander", vector.size if N is None else N)
    powers = vector[:, None] ** arange(count, dtype=vector.dtype)
    return powers if increasing else powers[:, ::-1]
