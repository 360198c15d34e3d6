"""What the matrix ops have in common."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ..complex import conj
from ..core import (
    EAGER,
    Array,
    ArrayType,
    DType,
    HostArray,
    NumpyArray,
    Primitive,
    Rule,
    dtypes,
    expect,
)
from ..shape import iota, move_axis, reshape, with_batch, zeros
from .matrices import UNROLLED, identity

LAPACK_DTYPES = dtypes.INEXACT - dtypes.HALVES


def expect_matrices(a: ArrayType, square: bool = False) -> None:
    expect(a.ndim >= 2, "an array with at least two axes")
    expect(not square or a.shape[-1] == a.shape[-2], "square matrices")
    expect(a.dtype in LAPACK_DTYPES, "a floating or complex dtype of 32 bits or more", TypeError)


@cache
def routine(name: str, dtype: DType) -> Any:
    """A LAPACK or BLAS routine. SciPy is slow to import, so it waits for the first."""
    linalg = import_module("scipy.linalg")
    find = linalg.get_blas_funcs if name == "trsm" else linalg.get_lapack_funcs
    return find(name, dtype=dtype)


def scipy_if_faster(a: NumpyArray) -> Any:
    """`scipy.linalg` for one large matrix, else None. NumPy always computes in double precision."""
    return import_module("scipy.linalg") if a.ndim == 2 and min(a.shape) >= 64 else None


def nan_unless_finite(function: Callable[[NumpyArray], Any], a: NumpyArray) -> Any:
    """NumPy raises for the whole stack if one matrix has a NaN; here only that one fails."""
    finite = np.asarray(np.isfinite(a).all((-2, -1)))
    if finite.all():
        return function(a)
    results = function(np.where(finite[..., None, None], a, 0))
    for result in results:
        result[~finite] = np.nan
    return results


def batch_as_columns(
    primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], **params: Any
) -> Array:
    """The batching rule of a solve. Many right-hand sides, the second operand, share a matrix."""
    a, b, *rest = args
    if sum(batched) > batched[1]:
        return primitive.bind(*with_batch(args, batched), **params)
    b = move_axis(b, 0, b.ndim - 1)
    columns = reshape(b, (*b.shape[:-2], math.prod(b.shape[-2:])))
    return move_axis(reshape(primitive.bind(a, columns, *rest, **params), b.shape), b.ndim - 1, 0)


class MatrixOp(Primitive):
    """An op on stacks of matrices. Its rules all give lists, whether or not it has `multiple`.

    `generated` is the algorithm in primitives, and `lapack` does the same for NumPy arrays: for one
    matrix, or a whole stack if it is `stacked`. `pullback(cotangents, results, a)` is the VJP of
    a factorisation as papers give it, in which complex cotangents are the conjugates of ours.
    """

    def __init__(
        self,
        name: str,
        infer: Rule,
        lapack: Rule,
        generated: Rule,
        pullback: Rule | None = None,
        stacked: bool = False,
        **rules: Any,
    ) -> None:
        self.types, self.lapack, self.generated = infer, lapack, generated
        self.pullback, self.stacked = pullback, stacked
        if pullback is not None:
            rules.update(multiple=True, reverse=self._reverse, batch=self._batch)
        super().__init__(
            name,
            infer=self._unlisted(infer),
            forward=self._unlisted(self._forward),
            expand=self._unlisted(self._expand),
            **rules,
        )

    def _unlisted(self, rule: Rule) -> Rule:
        return rule if self.pullback else lambda *args, **params: rule(*args, **params)[0]

    def _expand(self, *args: Array, **params: Any) -> list[Array]:
        if args[-1].size:
            return list(self.generated(*args, **params))
        # All that an empty matrix has is a full basis, or a permutation, of its other axis.
        return [
            (identity(*t) if t.dtype in LAPACK_DTYPES else iota(t.shape, t.ndim - 1))
            if t.size
            else zeros(t)
            for t in self.types(*(x.type for x in args), **params)
        ]

    def _forward(self, *args: NumpyArray, **params: Any) -> Sequence[NumpyArray]:
        batch, n = args[0].shape[:-2], max(args[0].shape[-2:])
        # For many small matrices, NumPy ops over the whole stack beat a call for each.
        many = not self.stacked and n <= UNROLLED and math.prod(batch) > 50 * n
        if many or not args[-1].size:
            arrays = [HostArray(x, ArrayType(x.shape, x.dtype), HostArray.host) for x in args]
            with EAGER.resumed(HostArray.host):
                return [y.read() for y in self._expand(*arrays, **params)]
        if self.stacked or not batch:
            return list(self.lapack(*args, **params))
        each = [self.lapack(*(x[i] for x in args), **params) for i in np.ndindex(batch)]
        return [np.stack(ys).reshape(batch + ys[0].shape) for ys in zip(*each)]

    def _batch(self, args: Sequence[Array], batched: Sequence[bool], **params: Any) -> Any:
        results = self.bind_all(*args, **params)
        return results, [True] * len(results)

    def _reverse(self, args: Sequence[Array], active: Sequence[bool], **params: Any) -> Any:
        results = self.bind_all(*args, **params)

        def pullback(cotangents: Sequence[Array | None]) -> list[Array]:
            assert self.pullback is not None
            conjugates = [None if g is None else conj(g) for g in cotangents]
            return [conj(self.pullback(conjugates, results, *args, **params))]

        return results, pullback
