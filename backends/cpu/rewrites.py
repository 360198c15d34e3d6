"""Rewrites into the ops that NumPy is quick at."""

import math
from functools import partial
from typing import Any

import numpy as np

from genesis_fn.backends.compiler.algebra import ALGEBRA
from genesis_fn.backends.compiler.hoisting import HOISTING
from genesis_fn.backends.compiler.simplify import (
    BASIC,
    Rewrites,
    Simplifier,
    combined,
    known,
    simplify,
)
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import reduce
from genesis_fn.primitives.core import Array, DType, Primitive, Program, Shape, dtypes
from genesis_fn.primitives.core.dtypes import BOOL, FLOAT32, FLOAT64, HALVES
from genesis_fn.primitives.dot import dot, dot_p
from genesis_fn.primitives.softmax import log_softmax_p, softmax_p
from genesis_fn.primitives.windows import overlap_add_p

SMALL = 512  # elements: below this, the number of calls counts for more than their work


def _widened(primitive: Primitive, s: Simplifier, x: Array, **params: Any) -> Array | None:
    if x.dtype not in HALVES:
        return None
    return ew.cast(primitive.bind(ew.cast(x, FLOAT32), **params), x.dtype)


def _dot_in_one_dtype(s: Simplifier, x: Array, y: Array, *, dtype: DType, **params: Any) -> Any:
    wide = dtypes.accumulator(dtypes.promote_types(x.dtype, dtype))
    if wide == x.dtype == dtype:
        return None
    return ew.cast(dot_p.bind(ew.cast(x, wide), ew.cast(y, wide), dtype=wide, **params), dtype)


def _sum_of_product(s: Simplifier, x: Array, *, axes: Shape) -> Array | None:
    """As a dot, it is one pass and not two."""
    op, labels = s.op(x), range(x.ndim)
    if op.primitive is not ew.mul_p or x.dtype not in (FLOAT32, FLOAT64) or x.size < SMALL:
        return None
    kept = reduce.other_axes(x.ndim, axes)
    if any(not arg.shape for arg in op.args) or (x.ndim - 1 not in axes and x.shape[-1] > 4):
        return None
    return dot(op.args[0], op.args[1], (labels, labels, kept))


def _select_by_bits(s: Simplifier, condition: Array, x: Array, y: Array) -> Array | None:
    """`np.where` branches on each element, and takes ten times as long as this."""
    if condition.size < SMALL or x.dtype.kind == "c":
        return None
    if x.dtype == BOOL:
        return (condition & x) | (~condition & y)
    integer = np.dtype(f"i{x.dtype.itemsize}")
    a, b = (ew.bitcast(value, integer) for value in (x, y))
    if s.uniform(a) == 0:
        return ew.bitcast(b * ew.cast(~condition, integer), x.dtype)
    chosen = ew.cast(condition, integer)
    return ew.bitcast(a * chosen if s.uniform(b) == 0 else (a ^ b) * chosen ^ b, x.dtype)


def _natural_exp(s: Simplifier, x: Array) -> Array | None:
    """NumPy's `exp` uses vector instructions on more CPUs than its `exp2` does."""
    op = s.op(x)
    scaled = op.primitive is ew.mul_p and known(op.args[1]) == x.dtype.type(math.log2(math.e))
    return ew.exp(op.args[0]) if scaled else None


_REDUCTIONS = (reduce.reduce_sum_p, reduce.reduce_prod_p, reduce.reduce_max_p, reduce.reduce_min_p)
FOR_NUMPY: Rewrites = combined(
    {p: [partial(_widened, p)] for p in (*_REDUCTIONS, overlap_add_p)},
    {
        dot_p: [_dot_in_one_dtype],
        reduce.reduce_sum_p: [_sum_of_product],
        ew.select_p: [_select_by_bits],
        ew.exp2_p: [_natural_exp],
        ew.rsqrt_p: [lambda s, x: 1 / ew.sqrt_p.bind(x)],
        ew.logistic_p: [lambda s, x: 1 / (ew.exp(-x) + 1)],
    },
)
_REWRITES = combined(ALGEBRA, HOISTING, BASIC, FOR_NUMPY)
_BETTER_EXPANDED = {ew.relu_p, softmax_p, log_softmax_p}


def _runs(primitive: Primitive) -> bool:
    expanded = primitive in _BETTER_EXPANDED or isinstance(primitive, reduce.Reduction)
    return primitive.forward is not None and not expanded


def simplified(program: Program) -> Program:
    return simplify(program, _REWRITES, _runs)
