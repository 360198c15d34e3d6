"""Norms of vectors and matrices."""

import math
from collections.abc import Callable
from typing import Any

import genesis_fn.numpy as jnp
from genesis_fn._compose import axes_of, expect_option, floating, integers, widened
from genesis_fn.primitives.core import Array, Shape, canonical_axis, dtypes, error
from genesis_fn.primitives.elementwise import cast
from genesis_fn.primitives.linalg import matrices as mx
from genesis_fn.primitives.reduce import reduce_max, reduce_min, reduce_sum
from genesis_fn.primitives.shape import reshape

from ._factorisations import svdvals
from ._operands import matrices
from ._solvers import inv

_MATRIX_ORDERS = (None, "f", "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _root(total: Array, root: Callable[[Array], Array]) -> Array:
    """`root(total)`, whose infinite slope at 0 becomes the subgradient 0."""
    return mx.where(total == 0, 0, root(mx.nonzero(total)))


def _vector_norm(x: Array, order: Any, axes: Shape) -> Array:
    if isinstance(order, str):
        raise error(ValueError, "norm", "a number as the order of a vector norm", repr(order))
    if order is None or order == 2:
        return _root(reduce_sum(mx.squared(x), axes), jnp.sqrt)
    sizes = abs(x)
    if order == math.inf:
        return jnp.maximum(reduce_max(sizes, axes), 0) if x.size == 0 else reduce_max(sizes, axes)
    if order == -math.inf:
        return reduce_min(sizes, axes)
    if order in (0, 1):
        return reduce_sum(sizes if order else cast(sizes != 0, sizes.dtype), axes)
    return _root(reduce_sum(sizes**order, axes), lambda total: total ** (1 / order))


def _matrix_norm(x: Array, order: Any, axes: Shape) -> Array:
    expect_option("norm", "the order of a matrix norm", order, _MATRIX_ORDERS)
    if order in (None, "f", "fro"):
        return _vector_norm(x, 2, axes)
    x = jnp.moveaxis(x, axes, (-2, -1))
    if order in ("nuc", 2, -2):
        values = svdvals(x)
    else:
        values = jnp.sum(abs(x), -2 if abs(order) == 1 else -1)
    over_values = 1 if order == "nuc" else math.copysign(math.inf, order)
    return _vector_norm(values, over_values, (values.ndim - 1,))


def _norm(of: Callable[..., Array], x: Array, order: Any, axes: Shape, keepdims: bool) -> Array:
    result = cast(of(widened(x), order, axes), dtypes.real_part(x.dtype))
    return reshape(
        result, [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    )


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """A vector norm over one axis, or a matrix norm over two. The 2-norm's gradient at 0 is 0."""
    x = floating("norm", x)
    axes = axes_of("norm", axis, x)
    if len(axes) == 1 or (axis is None and ord is None):
        return _norm(_vector_norm, x, ord, axes, keepdims)
    if len(axes) != 2:
        raise error(ValueError, "norm", "one or two axes", len(axes), x)
    if axis is not None:  # the order tells rows from columns
        axes = tuple(canonical_axis("norm", a, x.ndim) for a in integers(axis))
    return _norm(_matrix_norm, x, ord, axes, keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """The norm of the elements along `axis`, all of them by default, taken as one vector."""
    x = floating("vector_norm", x)
    return _norm(_vector_norm, x, ord, axes_of("vector_norm", axis, x), keepdims)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """The norm of each matrix in the last two axes."""
    return norm(matrices("matrix_norm", x), ord, (-2, -1), keepdims)


def cond(x: Any, p: Any = None) -> Array:
    """The condition number in the matrix norm `p`, by default the 2-norm; infinite if singular."""
    a = matrices("cond", x, square=p not in (None, 2, -2))
    if 0 in a.shape[-2:]:
        raise error(ValueError, "cond", "matrices that are not empty", a.type, a)
    if p in (None, 2, -2):
        values = svdvals(a)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        ratio = matrix_norm(a, ord=p) * matrix_norm(inv(a), ord=p)
    return mx.where(jnp.isnan(ratio) & ~jnp.any(jnp.isnan(a), (-2, -1)), math.inf, ratio)
