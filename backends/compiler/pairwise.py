"""Rewrites for sums over pairs of points, whose terms are recomputed wherever they are needed."""

from functools import partial, reduce
from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape
from genesis_fn.primitives.core import Array, DType, Shape
from genesis_fn.primitives.core.dtypes import FLOAT32, FLOAT64
from genesis_fn.primitives.dot import Spec, dot_p
from genesis_fn.primitives.reduce import Reduction, reduce_max_p, reduce_min_p, reduce_sum_p

from .algebra import arranged
from .inlining import GROWTH, MANY_PAIRS
from .lower import unrolled_tail
from .simplify import Rewrites, Simplifier

TOO_MANY_PAIRS = 1 << 28
MOST_OPS, DEEPEST = 1024, 100
FEW_COORDINATES, MOST_COORDINATES = 8, 64


def _is_generated(s: Simplifier, x: Array) -> bool:
    """Whether `x` is large, and made element by element from far smaller arrays."""
    if x.size < MANY_PAIRS or x.dtype not in (FLOAT32, FLOAT64):
        return False
    pending, seen = [x], set()
    while pending:
        value = pending.pop()
        if GROWTH * value.size <= x.size or id(value) in seen:
            continue
        seen.add(id(value))
        primitive, args, _ = s.op(value)
        sums_tail = (
            isinstance(primitive, Reduction) and args[0].size <= MOST_COORDINATES * value.size
        )
        passes = primitive in (shape.broadcast_p, shape.reshape_p, shape.transpose_p) or sums_tail
        if primitive is None or not (primitive.pointwise or passes) or len(seen) > MOST_OPS:
            return False
        pending += args
    return True


def _coordinate(
    s: Simplifier, x: Array, axis: int, position: int, known: dict[int, Array], depth: int = 0
) -> Array:
    """`x` at one position of `axis`, computed from its operands at that position."""
    if id(x) not in known and x.shape:
        primitive, args, params = s.op(x)
        if primitive is not None and primitive.pointwise and depth < DEEPEST:
            parts = (_coordinate(s, arg, axis, position, known, depth + 1) for arg in args)
            known[id(x)] = primitive.bind(*parts, **params)
        else:
            column = shape.slice_axis(x, axis, position, 1)
            known[id(x)] = shape.reshape(column, x.shape[:axis] + x.shape[axis + 1 :])
    return known.get(id(x), x)


def _by_coordinates(fold: Reduction, s: Simplifier, x: Array, *, axes: Shape) -> Array | None:
    """Write out a short axis, so that the distances between pairs need not be stored."""
    tail = x.ndim - unrolled_tail(x.shape)
    short = [a for a in (*axes, x.ndim - 1) if 0 <= a < tail and 1 < x.shape[a] <= MOST_COORDINATES]
    if not short or not _is_generated(s, x):
        return None
    axis = short[0]
    if x.shape[axis] > FEW_COORDINATES and x.size < TOO_MANY_PAIRS * x.shape[axis]:
        return None  # so many terms spill registers, which only saving memory is worth
    parts = [_coordinate(s, x, axis, position, {}) for position in range(x.shape[axis])]
    rest = [a - (a > axis) for a in axes if a != axis]
    if axis in axes:
        return fold.over(reduce(fold.combine.bind, parts), rest)
    totals = [fold.over(part, rest) for part in parts]
    return shape.concatenate([shape.reshape(t, (*t.shape, 1)) for t in totals], totals[0].ndim)


def _sum_of_products(
    s: Simplifier, x: Array, y: Array, *, spec: Spec, dtype: DType, **_: Any
) -> Any:
    """A dot for each pair, as `vmap` makes of a squared distance, is such a sum too."""
    if (spec.rows and spec.columns) or not x.dtype == y.dtype == dtype:
        return None
    (full, labels), (other, own) = sorted(zip((x, y), spec), key=lambda pair: -pair[0].ndim)
    if not _is_generated(s, full):
        return None
    product = full * arranged(other, own, labels, full.shape)
    total = reduce_sum_p.over(product, [labels.index(label) for label in spec.contracted])
    kept = [label for label in labels if label in spec.out]
    return shape.transpose(total, [kept.index(label) for label in spec.out])


def _scaled_after(s: Simplifier, x: Array, *, axes: Shape) -> Array | None:
    """Negate or double the sum, not each of its terms."""
    primitive, args, _ = s.op(x)
    doubles = primitive is ew.add_p and args[0] is args[1]
    if not (doubles or primitive is ew.neg_p) or not _is_generated(s, x):
        return None
    total = reduce_sum_p.over(args[0], axes)
    return total + total if doubles else -total


PAIRWISE: Rewrites = {
    dot_p: [_sum_of_products],
    reduce_sum_p: [_scaled_after, partial(_by_coordinates, reduce_sum_p)],
    **{fold: [partial(_by_coordinates, fold)] for fold in (reduce_max_p, reduce_min_p)},
}
