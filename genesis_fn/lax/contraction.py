"""General dot products."""

import enum
from collections.abc import Sequence
from typing import Any, TypeAlias

from genesis_fn._compose import integers
from genesis_fn.numpy._widening import warn_if_widened
from genesis_fn.placement import as_precision
from genesis_fn.primitives import dot as dots
from genesis_fn.primitives.core import Array, DType, ShapeError, dtypes, error, operand
from genesis_fn.primitives.promotion import promote


class Precision(enum.Enum):
    """How a GPU multiplies float32: `HIGHEST` accurately, the others in TF32."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> Any:
        return cls.__members__.get(str(value).upper())


PrecisionLike: TypeAlias = str | Precision | tuple[str | Precision, str | Precision] | None


def precision_name(precision: Any) -> str | None:
    """The dot primitive's precision; of a pair, one for each operand, the more accurate."""
    pair = precision if isinstance(precision, tuple | list) else [precision]
    names = [name for entry in pair if (name := as_precision(entry)) is not None]
    return min(names, key=dots.PRECISIONS.index, default=None)


def factors(op: str, lhs: Any, rhs: Any, result: Any) -> tuple[Array, Array, DType]:
    """Two strong operands of one dtype, and the dtype of their product."""
    (x, y), weak = promote(op, [lhs, rhs])
    if weak:
        (x, y), _ = promote(op, [operand(lhs), operand(rhs)])
    warn_if_widened(op, [lhs, rhs], [x, y])
    return x, y, x.dtype if result is None else dtypes.as_dtype(result)


def dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: Sequence[Sequence[Sequence[int]]],
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Contract `((lhs_axes, rhs_axes), (lhs_batch, rhs_batch))`.

    The result has the batch axes, then the other axes of `lhs`, then those of `rhs`.
    """
    x, y, dtype = factors("dot_general", lhs, rhs, preferred_element_type)
    (x_inner, y_inner), (x_batch, y_batch) = (map(integers, pair) for pair in dimension_numbers)
    x_paired, y_paired = x_batch + x_inner, y_batch + y_inner
    valid = len(x_inner) == len(y_inner) and len(x_batch) == len(y_batch)
    for axes, array in ((x_paired, x), (y_paired, y)):
        valid = valid and len(set(axes) & set(range(array.ndim))) == len(axes)
    if not valid:
        got = f"{dimension_numbers} for {x.type} and {y.type}"
        raise error(ShapeError, "dot_general", "pairs of distinct axes", got, x, y)
    partner = dict(zip(y_paired, x_paired))
    right = [partner.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    free = [label for label in (*range(x.ndim), *right) if label not in x_paired]
    labels = range(x.ndim), right, (*x_batch, *free)
    return dots.dot(x, y, labels, precision_name(precision), dtype)


def dot(
    lhs: Any,
    rhs: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    dimension_numbers: Any = None,
) -> Array:
    """The product of two vectors or matrices, or `dot_general` if `dimension_numbers` is given."""
    if dimension_numbers is None:
        x, y = operand(lhs, "dot"), operand(rhs, "dot")
        if x.ndim not in (1, 2) or y.ndim not in (1, 2):
            raise error(ShapeError, "dot", "vectors or matrices", f"{x.type} and {y.type}", x, y)
        dimension_numbers = ((x.ndim - 1,), (0,)), ((), ())
    return dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)


def batch_matmul(lhs: Any, rhs: Any, precision: Any = None) -> Array:
    """Matrix products over equal leading axes."""
    last = operand(lhs, "batch_matmul").ndim - 1
    batch = range(last - 1)
    return dot_general(lhs, rhs, (((last,), (last - 1,)), (batch, batch)), precision)
