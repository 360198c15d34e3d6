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
from genesis_fn.primitives import reduce, shape
from genesis_fn.primitives.core import Array, DType, Primitive, Program, Shape, dtypes
from genesis_fn.primitives.core.dtypes import BOOL, FLOAT32, FLOAT64, HALVES
from genesis_fn.primitives.dot import dot, dot_p
from genesis_fn.primitives.linalg.family import MatrixOp
from genesis_fn.primitives.linalg.lu import lu_p
from genesis_fn.primitives.linalg.matrices import UNROLLED
from genesis_fn.primitives.linalg.triangular import cholesky_p, triangular_solve_p
from genesis_fn.primitives.random import threefry_p
from genesis_fn.primitives.softmax import log_softmax_p, softmax_p
from genesis_fn.primitives.windows import overlap_add_p

from .shortcuts import SHORTCUTS
from .views import TINY_AXIS

LARGE = 1 << 18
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
    if any(not arg.shape for arg in op.args) or (
        x.ndim - 1 not in axes and x.shape[-1] > TINY_AXIS
    ):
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
    for flags, wanted, other in ((condition, a, b), (~condition, b, a)):
        if s.uniform(other) == 0:
            return ew.bitcast(wanted * ew.cast(flags, integer), x.dtype)
    taken = ew.cast(condition, integer)
    if s.op(condition).primitive is shape.broadcast_p and s.uniform(b) is not None:
        return ew.bitcast(a * taken | b * (1 - taken), x.dtype)  # the second term is small
    return ew.bitcast((a ^ b) * taken ^ b, x.dtype)


def _negated(s: Simplifier, x: Array) -> Array | None:
    return s.op(x).args[0] if s.op(x).primitive is ew.neg_p else None


def _add_negated(s: Simplifier, x: Array, y: Array) -> Array | None:
    """Each op is a pass over memory, so these rules let another op absorb a negation."""
    if (subtracted := _negated(s, y)) is not None:
        return ew.sub(x, subtracted)
    return None if (subtracted := _negated(s, x)) is None else ew.sub(y, subtracted)


def _neg_of_scaled(s: Simplifier, x: Array) -> Array | None:
    op = s.op(x)
    if op.primitive is not ew.mul_p or not x.shape or all(arg.shape for arg in op.args):
        return None
    return ew.mul(*(arg if arg.shape else ew.neg(arg) for arg in op.args))


def _sum_of_negated(s: Simplifier, x: Array, *, axes: Shape) -> Array | None:
    return None if (terms := _negated(s, x)) is None else 0 - reduce.reduce_sum(terms, axes)


def _natural_exp(s: Simplifier, x: Array) -> Array | None:
    """NumPy's `exp` uses vector instructions on more CPUs than its `exp2` does."""
    op = s.op(x)
    scaled = op.primitive is ew.mul_p and known(op.args[1]) == x.dtype.type(math.log2(math.e))
    return ew.exp(op.args[0]) if scaled else None


def _remainder(s: Simplifier, x: Array, y: Array) -> Array | None:
    """NumPy divides integers by a constant with vector instructions, but not for a remainder."""
    quick = x.dtype.kind in "iu" and x.size >= SMALL and (known(y) or 0) > 0
    return x - x // y * y if quick else None


def _threefry(s: Simplifier, *args: Array) -> Any:
    """Written out, a large one can be cut into tiles along with what uses it."""
    assert threefry_p.expand is not None
    return threefry_p.expand(*args) if args[-1].size >= LARGE else None


def _across_the_stack(op: MatrixOp, s: Simplifier, *args: Array, **params: Any) -> Any:
    """For small matrices, NumPy ops over the whole stack beat a call of LAPACK for each."""
    count, n = math.prod(args[0].shape[:-2]), max(args[0].shape[-2:])
    many = count >= 2 * n if n <= UNROLLED else n <= 2 * UNROLLED and count >= 32 * n
    assert op.expand is not None
    return op.expand(*args, **params) if many else None


_REDUCTIONS = (reduce.reduce_sum_p, reduce.reduce_prod_p, reduce.reduce_max_p, reduce.reduce_min_p)
FOR_NUMPY: Rewrites = combined(
    {p: [partial(_widened, p)] for p in (*_REDUCTIONS, overlap_add_p)},
    {op: [partial(_across_the_stack, op)] for op in (lu_p, cholesky_p, triangular_solve_p)},
    {
        dot_p: [_dot_in_one_dtype],
        reduce.reduce_sum_p: [_sum_of_negated, _sum_of_product],
        ew.add_p: [_add_negated],
        ew.sub_p: [lambda s, x, y: None if (z := _negated(s, y)) is None else ew.add(x, z)],
        ew.neg_p: [_neg_of_scaled],
        ew.select_p: [_select_by_bits],
        ew.remainder_p: [_remainder],
        threefry_p: [_threefry],
        ew.exp2_p: [_natural_exp],
        ew.rsqrt_p: [lambda s, x: 1 / ew.sqrt_p.bind(x)],
        ew.logistic_p: [lambda s, x: 1 / (ew.exp(-x) + 1)],
    },
)
_REWRITES = combined(ALGEBRA, HOISTING, BASIC, FOR_NUMPY, SHORTCUTS)
_BETTER_EXPANDED = {ew.relu_p, softmax_p, log_softmax_p}


def _runs(primitive: Primitive) -> bool:
    expanded = primitive in _BETTER_EXPANDED or isinstance(primitive, reduce.Reduction)
    return primitive.forward is not None and not expanded


def simplified(program: Program) -> Program:
    return simplify(program, _REWRITES, _runs)
