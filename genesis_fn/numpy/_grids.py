"""Arrays written with slices: `mgrid`, `ogrid`, `r_` and `c_`."""

from collections.abc import Callable
from typing import Any

from genesis_fn.primitives.core import Array

from ._arguments import common
from ._creation import arange, asarray, linspace, meshgrid
from ._shapes import atleast_1d, broadcast_arrays, column_stack, concatenate, stack

__all__ = ["c_", "mgrid", "ogrid", "r_"]


def _vector(item: Any) -> Array:
    """A slice counts like `arange`, or with an imaginary step like `linspace`."""
    if not isinstance(item, slice):
        return asarray(item)
    start = 0 if item.start is None else item.start
    if isinstance(item.step, complex):
        return asarray(linspace(start, item.stop, int(abs(item.step))))
    return arange(start, item.stop, item.step)


class _BySlices:
    def __init__(self, join: Callable[[list[Array]], Any], alone: bool = False) -> None:
        self._join, self._alone = join, alone

    def __getitem__(self, key: Any) -> Any:
        if self._alone and isinstance(key, slice):
            return _vector(key)
        return self._join([_vector(item) for item in (key if isinstance(key, tuple) else (key,))])


def _open_grid(vectors: list[Array]) -> list[Array]:
    return list(meshgrid(*common("ogrid", vectors)[0], sparse=True, indexing="ij"))


ogrid = _BySlices(_open_grid, alone=True)
mgrid = _BySlices(lambda vectors: stack(broadcast_arrays(*_open_grid(vectors))), alone=True)
r_ = _BySlices(lambda parts: concatenate([atleast_1d(part) for part in parts]))
c_ = _BySlices(column_stack)
