"""A large matmul first copies its operands into the layout that it reads fastest.

Rows must start at multiples of 16 bytes to be loaded ahead. And Hopper's warpgroup instructions
take 32-bit operands only along the contraction: across it they are three to six times slower, so
a small float32 matmul uses the warp-level instructions, which take every layout.
"""

import math

from genesis_fn.backends.compiler.simplify import Rewrites, Simplifier
from genesis_fn.primitives import shape
from genesis_fn.primitives.control import barrier_p
from genesis_fn.primitives.core import Array, DType
from genesis_fn.primitives.core.dtypes import FLOAT32, HALVES
from genesis_fn.primitives.dot import Spec, dot, dot_p
from genesis_fn.primitives.elementwise import Elementwise

LARGE_SIDE, LARGE_INNER = 1024, 256  # from here on, transposing costs less than it saves
WORTH_PADDING, PADDED_TO = 257, 64

_ROUNDED = Elementwise("round_tf32", lambda x: x, "ops.round_tf32({0})", None, registered=False)


class LaidOut(str):
    """A dot's precision, once its operands are in that layout and rounded as it asks."""


def _stored(s: Simplifier, x: Array) -> Array:
    """`x` in memory as it is indexed, not computed inside the matmul that reads it."""
    if ("stored", id(x)) not in s.notes:
        (s.notes["stored", id(x)],) = barrier_p.bind_all(x)
    return s.notes["stored", id(x)]  # type: ignore[no-any-return]


def _lay_out(s: Simplifier, *args: Array, spec: Spec, precision: str, dtype: DType) -> Array | None:
    sizes, wide = spec.sizes(args[0].shape, args[1].shape), args[0].dtype == FLOAT32
    m, n, k = (
        math.prod(sizes[a] for a in side) for side in (spec.rows, spec.columns, spec.contracted)
    )
    if isinstance(precision, LaidOut) or not (wide or args[0].dtype in HALVES):
        return None
    turns = wide and precision != "bfloat16" and min(m, n) >= LARGE_SIDE and k >= LARGE_INNER
    orders = [
        sorted(own, key=lambda a: a in spec.contracted and spec.contracted.index(a) + 1)
        if turns
        else list(own)
        for own in spec[:2]
    ]
    aligned = orders if wide else (*orders, spec.out)
    ends = {labels[-1] for labels in aligned if labels and min(m, n, k) >= WORTH_PADDING}
    # Rows that are read many times are worth starting at whole sectors of the cache.
    steps = {a: 32 if a in spec.contracted and min(m, n) >= 2 * LARGE_SIDE else 16 for a in ends}
    odd = (a for a in ends if sizes[a] > PADDED_TO and sizes[a] * args[0].itemsize % steps[a])
    extra = {a: -sizes[a] % PADDED_TO for a in odd}
    if not turns and not extra:
        return None
    operands = []
    for x, own, order in zip(args, spec, orders):
        copy = shape.transpose(x, [own.index(label) for label in order])
        if extra.keys() & set(order):
            copy = shape.pad(copy, [(0, extra.get(label, 0), 0) for label in order])
        if turns and precision == "tensorfloat32":
            copy = _ROUNDED.bind(copy)
        operands.append(x if copy is x else _stored(s, copy))
    labels = orders[0], orders[1], spec.out
    y = dot(operands[0], operands[1], labels, LaidOut(precision) if turns else precision, dtype)
    return shape.static_slice(y, [0] * y.ndim, [sizes[a] for a in spec.out], [1] * y.ndim)


LAYOUTS: Rewrites = {dot_p: [_lay_out]}
