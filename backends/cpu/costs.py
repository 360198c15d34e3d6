"""Rough times on one core. They are constants, so that a program is cut alike on every machine."""

import math

from genesis_fn.backends.compiler.build import weight
from genesis_fn.backends.compiler.lower import folded_sizes
from genesis_fn.primitives import indexing
from genesis_fn.primitives.core import Equation
from genesis_fn.primitives.core.dtypes import HALVES
from genesis_fn.primitives.dot import dot_p
from genesis_fn.primitives.linalg.family import MatrixOp
from genesis_fn.primitives.reduce import reduce_sum_p

from .axes import ALONG_ROWS, Cut
from .moves import VIEWS

CALL = 1.2e-6
BYTE = 4e-11  # for one pass over an array in cache
FLOP = 1.2e-11  # in a float32 matmul
WORTH_THREADS = 2.5e-4
LONG_RUN = 4096  # bytes
BLAS_STAYS_SERIAL = 7e-6  # below this, it seldom wakes its threads
LOOKUPS = (indexing.gather_p, indexing.dynamic_slice_p)


def flops(eq: Equation) -> int:
    return 2 * eq.outputs[0].type.size * math.prod(folded_sizes(eq)) if eq.primitive is dot_p else 0


def seconds(eq: Equation) -> float:
    if eq.primitive in VIEWS or eq.primitive.multiple:
        return 0
    out = eq.outputs[0].type
    operands = eq.inputs[eq.primitive in LOOKUPS :]
    nbytes = max([out.nbytes, *(atom.type.nbytes for atom in operands)])
    passes = ALONG_ROWS.get(eq.primitive) or min(weight(eq.primitive), 12)
    if out.dtype in HALVES:
        passes += 20
    return nbytes * BYTE * passes + flops(eq) * FLOP * out.dtype.itemsize / 4


def blas_seconds(eq: Equation) -> float:
    """The part of an op's time that BLAS could spread over threads of its own."""
    if isinstance(eq.primitive, MatrixOp):
        return max(x.type.size for x in eq.inputs) * min(eq.inputs[0].type.shape[-2:]) * FLOP
    if eq.primitive is reduce_sum_p:  # often a product with ones
        return min(eq.inputs[0].type.nbytes * BYTE, WORTH_THREADS)
    return flops(eq) * FLOP


def tile_overhead(eq: Equation, cut: Cut) -> float:
    """What each tile adds: a call, a matrix for BLAS to pack again, a partial total to add."""
    if eq.primitive in VIEWS:
        return 0
    whole = [
        x for x, axis in zip(eq.inputs, cut.operands) if axis is None and eq.primitive is dot_p
    ]
    partial = 3 * eq.outputs[0].type.nbytes * (cut.result is None)
    return CALL + BYTE * (sum(x.type.nbytes for x in whole) * 1.5 + partial)


def locality(eq: Equation, cut: Cut, count: int) -> float:
    """Less than 1 if a tile is many short runs of elements, which slow NumPy's loops."""
    pairs = zip((*eq.outputs, *eq.inputs), (cut.result, *cut.operands))
    type, axis = max(((x.type, a) for x, a in pairs if a is not None), key=lambda p: p[0].size)
    runs = math.prod(type.shape[:axis])
    return 1 if runs == 1 else 0.97 if type.nbytes >= LONG_RUN * runs * count else 0.6
