"""The static type of an array."""

import math
from typing import NamedTuple, TypeAlias

from .dtypes import DType

Shape: TypeAlias = tuple[int, ...]


class ArrayType(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"


def row_major_strides(shape: Shape) -> Shape:
    """How many elements apart the neighbours along each axis are stored."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
