"""The contraction of two arrays, written like an einsum."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .core import Array, ArrayType, DType, NumpyArray, Primitive, dtypes, expect, state
from .elementwise import cast
from .reduce import float_sum

Labels = tuple[int, ...]
PRECISIONS = ("float32", "tensorfloat32", "bfloat16")
_SHORT_SUM, _SUM_BLOCK, _WORTH_BLAS = 256, 4096, 1024


class Spec(NamedTuple):
    """A label for each axis. A label stands once in each of at least two of the three arrays."""

    left: Labels
    right: Labels
    out: Labels

    @property
    def contracted(self) -> Labels:
        return tuple(label for label in self.left if label not in self.out)

    @property
    def batch(self) -> Labels:
        return tuple(label for label in self.out if label in self.left and label in self.right)

    @property
    def rows(self) -> Labels:
        return tuple(label for label in self.out if label not in self.right)

    @property
    def columns(self) -> Labels:
        return tuple(label for label in self.out if label not in self.left)

    def sizes(self, left: Sequence[int], right: Sequence[int]) -> dict[int, int]:
        return dict(zip((*self.left, *self.right), (*left, *right)))

    def __repr__(self) -> str:
        left, right, out = ("".join(chr(97 + label) for label in labels) for labels in self)
        return f"{left},{right}->{out}"


def _dot_type(x: ArrayType, y: ArrayType, *, spec: Spec, precision: str, dtype: DType) -> ArrayType:
    every = [label for labels in spec for label in labels]
    distinct = all(len(set(labels)) == len(labels) for labels in spec)
    expect(distinct and all(every.count(label) > 1 for label in every), "labels that pair up")
    expect((x.ndim, y.ndim) == (len(spec.left), len(spec.right)), "one label for each axis")
    expect(x.dtype == y.dtype, "operands of one dtype", TypeError)
    expect(precision in PRECISIONS, f"a precision among {PRECISIONS}", ValueError)
    sizes = spec.sizes(x.shape, y.shape)
    expect(tuple(sizes[label] for label in spec.left) == x.shape, "equal sizes on paired axes")
    return ArrayType(tuple(sizes[label] for label in spec.out), dtype)


@lru_cache(maxsize=1024)
def _as_matmul(spec: Spec, left: Labels, right: Labels) -> tuple[Any, ...]:
    sizes = spec.sizes(left, right)
    batch, rows, inner, columns = spec.batch, spec.rows, spec.contracted, spec.columns
    outer = [sizes[label] for label in batch]
    m, k, n = (math.prod(sizes[label] for label in group) for group in (rows, inner, columns))
    produced = batch + rows + columns
    return (
        [spec.left.index(label) for label in batch + rows + inner],
        (*outer, m, k),
        [spec.right.index(label) for label in batch + inner + columns],
        (*outer, k, n),
        [sizes[label] for label in produced],
        [produced.index(label) for label in spec.out],
    )


@lru_cache(maxsize=1024)
def _as_plain_matmul(spec: Spec) -> tuple[bool, bool] | None:
    """For a product of two matrices, whether each must be transposed."""
    if any(len(labels) != 2 for labels in spec) or spec.rows + spec.columns != spec.out:
        return None
    return spec.left[0] != spec.out[0], spec.right[1] != spec.out[1]


def exact_matmul(x: NumpyArray, y: NumpyArray) -> Any:
    """Of integers or bools. BLAS is 20 times quicker, and exact while sums stay below 2**53."""
    if min(x.shape[-2:]) * y.shape[-1] < _WORTH_BLAS or not (x.size and y.size):
        return x @ y
    a, b = (max(int(z.max()), -int(z.min())) for z in (x, y))
    if a * b * x.shape[-1] > 2**53:
        return x @ y
    return (
        (x.astype(dtypes.FLOAT64) @ y.astype(dtypes.FLOAT64)).astype(dtypes.INT64).astype(x.dtype)
    )


def _matmul(x: NumpyArray, y: NumpyArray) -> Any:
    """With a vector, BLAS adds the terms one by one. Blocks keep the rounding of many small."""
    if x.dtype not in dtypes.INEXACT:
        return exact_matmul(x, y)
    length = x.shape[-1]
    if length > _SHORT_SUM and x.shape[-2] == y.shape[-1] == 1:  # else they are added one by one
        x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
    if length <= 2 * _SUM_BLOCK or 1 not in (x.shape[-2], y.shape[-1]):
        return x @ y
    count, whole = length // _SUM_BLOCK, length - length % _SUM_BLOCK
    left = x[..., :whole].reshape(*x.shape[:-1], count, _SUM_BLOCK).swapaxes(-2, -3)
    right = y[..., :whole, :].reshape(*y.shape[:-2], count, _SUM_BLOCK, y.shape[-1])
    return float_sum(left @ right, (x.ndim - 2,)) + x[..., whole:] @ y[..., whole:, :]


def _dot(x: NumpyArray, y: NumpyArray, *, spec: Spec, precision: str, dtype: DType) -> Any:
    if (flips := _as_plain_matmul(spec)) and x.dtype == dtype and dtype not in dtypes.HALVES:
        return _matmul(x.T if flips[0] else x, y.T if flips[1] else y)
    x_order, x_shape, y_order, y_shape, shape, order = _as_matmul(spec, x.shape, y.shape)
    wide = dtypes.accumulator(dtypes.promote_types(x.dtype, dtype))
    x = x.astype(wide, copy=False).transpose(x_order).reshape(x_shape)
    y = y.astype(wide, copy=False).transpose(y_order).reshape(y_shape)
    product = x * y if x_shape[-1] == 1 else _matmul(x, y)
    return product.reshape(shape).transpose(order).astype(dtype, copy=False)


def _dot_vjp(
    position: int, g: Array, out: Array, x: Array, y: Array, *, spec: Spec, precision: str, **_: Any
) -> Array:
    g = cast(g, x.type.dtype)
    if position == 0:
        return dot(g, y, (spec.out, spec.right, spec.left), precision)
    return dot(x, g, (spec.left, spec.out, spec.right), precision)


def _dot_batch(args: Sequence[Array], batched: Sequence[bool], *, spec: Spec, **rest: Any) -> Array:
    labels = [(-1, *old) if has else old for old, has in zip(spec, (*batched, True))]
    return dot(args[0], args[1], labels, **rest)


dot_p = Primitive(
    "dot", forward=_dot, infer=_dot_type, vjp=_dot_vjp, batch=_dot_batch, linear="each"
)


def dot(
    x: Array,
    y: Array,
    labels: Sequence[Sequence[Any]],
    precision: str | None = None,
    dtype: DType | None = None,
) -> Array:
    """`dot(x, y, ("ik", "kj", "ij"))` is a matmul; labels are anything hashable."""
    spec, precision = _spec(*map(tuple, labels)), precision or state.settings.precision
    params = {"spec": spec, "precision": precision, "dtype": dtype or x.type.dtype}
    return state.trace.process(dot_p, (x, y), params)  # type: ignore[no-any-return]


@lru_cache(maxsize=1024)
def _spec(*labels: tuple[Any, ...]) -> Spec:
    numbers: dict[Any, int] = {}
    return Spec(*(tuple(numbers.setdefault(a, len(numbers)) for a in axes) for axes in labels))
