"""Eigenvalues and singular values by Jacobi rotations.

A round rotates column `i` of the left half with column `i` of the right, for every `i` at once.
The columns then move on as in a round-robin tournament, so that in a sweep each meets every other
once and ends where it began.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .. import elementwise as ew
from ..complex import conj, hypot_p, real
from ..control import while_p
from ..core import Array, ArrayType, scalar, stage_closed
from ..core.dtypes import BOOL, INT32
from ..reduce import reduce_max, reduce_sum
from ..shape import iota, reshape
from . import matrices as mx
from .matrices import UNROLLED, adjoint, along, joined, matmul, part, where
from .qr import householder

MOST_SWEEPS = 60  # convergence is quadratic, and takes about 10
SMALL_SWEEPS = 8  # tiny matrices skip the test for convergence, which would join the whole batch
sqrt = ew.sqrt_p.bind


def _halves(x: Array) -> tuple[Array, Array]:
    half = x.shape[-1] // 2
    return part(x, -1, 0, half), part(x, -1, half, half)


def _rotation(
    first: Array, second: Array, cross: Array, *, tolerance: float
) -> tuple[Callable[[Array], Array], Array]:
    """The map that makes each `[[first, cross], [., second]]` diagonal, and which need it."""
    size, gap = abs(cross), (second - first) / 2
    floor = float(np.finfo(cross.dtype).eps) ** 2  # the matrix is scaled to about 1
    needed = size > tolerance * (sqrt(abs(first)) * sqrt(abs(second)) + floor)
    slope = gap / size
    tangent = where(needed, 1 / (slope + where(gap < 0, -1, ew.like(gap, 1)) * _hypot(slope)), 0)
    secant = _hypot(tangent)
    sine = tangent / secant * (cross / mx.nonzero(size))
    # Written as a change, since a cosine that rounds to 1 would make the columns grow.
    shrink = tangent * tangent / (secant * (1 + secant))

    def rotate(matrix: Array) -> Array:
        x, y = _halves(matrix)
        return joined([x - (conj(sine) * y + shrink * x), y + (sine * x - shrink * y)], -1)

    return rotate, needed


def _hypot(x: Array) -> Array:
    return hypot_p.bind(ew.like(x, 1), x)


def _next_round(x: Array) -> Array:
    half = x.shape[-1] // 2
    runs = [(0, 1), (half, 1), (1, half - 2), (half + 1, half - 1), (half - 1, 1)]
    return joined([part(x, -1, *run) for run in runs], -1) if half > 1 else x


def _converged(round: Callable[..., Sequence[Array]], *matrices: Array) -> list[Array]:
    """Repeat `*matrices, needed = round(*matrices)` until a whole sweep needs no rotation."""
    n = matrices[0].shape[-1]
    if n <= UNROLLED:
        rounds = 2 if n == 2 else SMALL_SWEEPS * (n - 1)
        return mx.loop(rounds, lambda _, *values: round(*values)[:-1], *matrices)

    def step(_: Array, moved: Array, *values: Array) -> list[Array]:
        *results, needed = round(*values)
        return [moved | reduce_max(needed, range(needed.ndim)), *results]

    def sweep(count: Array, _: Array, *values: Array) -> list[Array]:
        return [count + 1, *mx.loop(n - 1, step, scalar(False, BOOL), *values)]

    types = [ArrayType((), INT32), ArrayType((), BOOL), *(x.type for x in matrices)]
    test = stage_closed(lambda count, moved, *_: [moved & (count < MOST_SWEEPS)], types)
    start = scalar(0, INT32), scalar(True, BOOL), *matrices
    return while_p.bind_all(*start, test=test, body=stage_closed(sweep, types), consts=0)[2:]


def _sorted(keys: Array, *matrices: Array) -> list[Array]:
    """The columns of `matrices` by ascending `keys`, a row. Counting is cheap beside the sweeps."""
    mine, n = mx.transposed(keys), keys.shape[-1]
    before = (keys < mine) | ((keys == mine) & (iota((1, n), 1) < iota((n, 1), 0)))
    ranks = reduce_sum(ew.cast(before, INT32), [before.ndim - 1])
    return [mx.transposed(mx.permuted(mx.transposed(x), ranks, inverse=True)) for x in matrices]


def _column_norms(x: Array) -> Array:
    return sqrt(along(reduce_sum, mx.squared(x), -2))


def scaled(a: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    """`a` scaled to about 1, the scale, and a map to NaN for matrices that are not finite."""
    scale = mx.largest(a, -2, -1)
    finite = scale < np.inf
    return where(finite, a / scale, 0), scale, lambda x: where(finite, x, np.nan)


def _as_vector(row: Array) -> Array:
    return reshape(row, (*row.shape[:-2], row.shape[-1]))


def eigh(a: Array) -> list[Array]:
    n = a.shape[-1]
    below = mx.triangle(a, lower=True, strict=True)
    a = mx.with_diagonal(below + adjoint(below), ew.cast(real(mx.diagonal(a)), a.dtype))
    a, scale, checked = scaled(a)
    a = mx.resized(a, n + n % 2, n + n % 2)  # a zero column never rotates
    half = a.shape[-1] // 2

    def round(a: Array, vectors: Array) -> list[Array]:
        cross = mx.as_row(mx.diagonal(part(_halves(a)[1], -2, 0, half)))
        first, second = _halves(mx.as_row(real(mx.diagonal(a))))
        rotate, needed = _rotation(first, second, cross, tolerance=float(np.finfo(a.dtype).eps))
        rows, columns = mx.grid(a)
        a = where(abs(rows - columns) == half, 0, rotate(adjoint(rotate(a))))
        return [_next_round(adjoint(_next_round(a))), _next_round(rotate(vectors)), needed]

    a, vectors = (mx.resized(x, n, n) for x in _converged(round, a, mx.identity(a.shape, a.dtype)))
    values = mx.as_row(real(mx.diagonal(a)))
    values, vectors = _sorted(values, values, vectors / _column_norms(vectors))
    return [_as_vector(checked(values * scale)), checked(vectors)]


def svd(a: Array, *, full: bool, vectors: bool) -> list[Array]:
    m, n = a.shape[-2:]
    if m < n:
        results = svd(adjoint(a), full=full, vectors=vectors)
        return [adjoint(results[2]), results[1], adjoint(results[0])] if vectors else results
    a, scale, checked = scaled(a)
    basis, a = householder(a, full=full and vectors) if m > n else (None, a)
    a = mx.resized(a, n, n + n % 2)

    def round(a: Array, *right: Array) -> list[Array]:
        x, y = _halves(a)
        sums = [along(reduce_sum, z, -2) for z in (mx.squared(x), mx.squared(y), conj(x) * y)]
        rotate, needed = _rotation(*sums, tolerance=float(np.finfo(a.dtype).eps) * n**0.5)
        return [*(_next_round(rotate(z)) for z in (a, *right)), needed]

    rotated = _converged(round, a, *[mx.identity(a.shape, a.dtype)] * vectors)
    rotated = [mx.resized(x, n, n) for x in rotated]
    values = _column_norms(rotated[0])
    values, *rotated = _sorted(-values, values, *rotated)
    values = _as_vector(checked(values * scale))
    if not vectors:
        return [values]
    # Dividing the columns by their norms would fail where the rank runs out.
    left, r = householder(rotated[0], full=False)
    left = where(mx.as_row(real(mx.diagonal(r))) < 0, -left, left)
    if basis is not None:
        extra = part(basis, -1, n, basis.shape[-1] - n)
        left = joined([matmul(part(basis, -1, 0, n), left), extra], -1)
    return [checked(left), values, checked(adjoint(rotated[1] / _column_norms(rotated[1])))]
