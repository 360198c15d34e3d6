"""Matmuls of float32 operands.

Hopper's warpgroup instructions take 32-bit operands only along the contraction, and reading them
across it is three to six times slower. So a large matmul first copies its operands into that
layout, and any other uses the warp-level instructions, which take every layout.
"""

import math

from genesis_fn.backends.compiler.simplify import Rewrites, Simplifier
from genesis_fn.primitives import shape
from genesis_fn.primitives.core import Array, DType
from genesis_fn.primitives.core.dtypes import FLOAT32
from genesis_fn.primitives.dot import Spec, dot, dot_p
from genesis_fn.primitives.elementwise import Elementwise

LARGE_SIDE, LARGE_INNER = 1024, 256  # from here on, the copies cost less than they save

_ROUNDED = Elementwise("round_tf32", lambda x: x, "ops.round_tf32({0})", None, registered=False)
_COPIED = Elementwise("lay_out", lambda x: x, "{0}", None, registered=False)


class LaidOut(str):
    """A dot's precision, once its operands are in that layout and rounded as it asks."""


def _lay_out(s: Simplifier, *args: Array, spec: Spec, precision: str, dtype: DType) -> Array | None:
    sizes = spec.sizes(args[0].shape, args[1].shape)
    m, n, k = (
        math.prod(sizes[a] for a in side) for side in (spec.rows, spec.columns, spec.contracted)
    )
    wanted = (
        args[0].dtype == FLOAT32 and precision != "bfloat16" and not isinstance(precision, LaidOut)
    )
    if not wanted or min(m, n) < LARGE_SIDE or k < LARGE_INNER:
        return None
    operands, labels = [], []
    for x, own in zip(args, spec):
        labels.append([a for a in own if a not in spec.contracted] + list(spec.contracted))
        moved = shape.transpose(x, [own.index(label) for label in labels[-1]])
        copy = _ROUNDED if precision == "tensorfloat32" else _COPIED if moved is not x else None
        operands.append(copy.bind(moved) if copy else x)
    return dot(operands[0], operands[1], (*labels, spec.out), LaidOut(precision), dtype)


WIDE_DOTS: Rewrites = {dot_p: [_lay_out]}
