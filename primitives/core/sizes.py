"""Sizes that stay unknown while a function is traced for export."""

import operator
from typing import Any

from .array import Array
from .dtypes import DType


class Symbolic:
    """Acts as an int in arithmetic and comparisons, but has no value to give `range` or `int`."""

    __slots__ = ()

    def as_array(self, dtype: DType) -> Array:
        """The size as a traced scalar."""
        raise NotImplementedError


def as_size(size: Any) -> int:
    """`operator.index`, except that a symbolic size passes through."""
    return size if isinstance(size, Symbolic) else operator.index(size)  # type: ignore[return-value]
