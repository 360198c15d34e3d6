"""Extrema whose gradient goes to the first of several tied elements, as pooling's does."""

from . import elementwise as ew
from .core import Array, Shape, scalar
from .core.dtypes import INT32
from .reduce import Reduction, reduce_max_p, reduce_min, reduce_min_p, unreduce
from .shape import iota


def _to_first(g: Array, out: Array, x: Array, *, axes: Shape) -> Array:
    position, count = iota(x.shape, axes[0], INT32), x.shape[axes[0]]
    for axis in axes[1:]:
        position = position * x.shape[axis] + iota(x.shape, axis, INT32)
        count *= x.shape[axis]
    found = (x == unreduce(out, x.shape, axes)) | (x != x)
    first = reduce_min(ew.select(found, position, scalar(count, INT32)), axes)
    return ew.keep(position == unreduce(first, x.shape, axes), unreduce(g, x.shape, axes))


pool_max_p = Reduction("pool_max", ew.maximum_p, _to_first, expand=reduce_max_p.bind)
pool_min_p = Reduction("pool_min", ew.minimum_p, _to_first, expand=reduce_min_p.bind)
