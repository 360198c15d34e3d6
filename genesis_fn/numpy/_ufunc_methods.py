"""`add.reduce`, `maximum.accumulate`, `subtract.outer` and their kin."""

from collections.abc import Callable
from typing import Any

from genesis_fn.primitives.core import Array, canonical_axis, operand
from genesis_fn.primitives.core.dtypes import BOOL
from genesis_fn.primitives.cumulative import cumulative
from genesis_fn.typing import ArrayLike, DTypeLike

from . import _reductions as reductions
from . import _ufuncs as ufuncs
from ._arguments import Axes
from ._creation import asarray
from ._shapes import expand_dims, ndim


def _add_outer(ufunc: Any) -> None:
    def outer(a: ArrayLike, b: ArrayLike, /) -> Any:
        return ufunc(expand_dims(a, range(-ndim(b), 0)), b)

    ufunc.outer = outer


def _add_folds(ufunc: Any, reduction: Callable[..., Array], combine: str, own: Any = None) -> None:
    def reduce(
        a: ArrayLike, axis: Axes = 0, dtype: DTypeLike | None = own, **options: Any
    ) -> Array:
        return reduction(asarray(a, dtype), axis, **options)

    def accumulate(a: ArrayLike, axis: int = 0, dtype: DTypeLike | None = own) -> Array:
        x = operand(asarray(a, dtype))
        x = x.astype(int) if x.dtype == BOOL and dtype is None and combine in ("add", "mul") else x
        return cumulative(x, canonical_axis("accumulate", axis, x.ndim, x), combine)

    ufunc.reduce, ufunc.accumulate = reduce, accumulate
    _add_outer(ufunc)


_add_folds(ufuncs.add, reductions.sum, "add")
_add_folds(ufuncs.multiply, reductions.prod, "mul")
_add_folds(ufuncs.maximum, reductions.max, "max")
_add_folds(ufuncs.minimum, reductions.min, "min")
_add_folds(ufuncs.logical_or, reductions.any, "max", BOOL)
_add_folds(ufuncs.logical_and, reductions.all, "min", BOOL)
_add_outer(ufuncs.subtract)
