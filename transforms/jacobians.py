"""Whole Jacobians and Hessians: `jvp` or `vjp` mapped over a basis."""

import itertools
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, error, wrap
from genesis_fn.primitives.core.dtypes import INEXACT, KIND
from genesis_fn.primitives.core.errors import user_facing
from genesis_fn.primitives.shape import iota, move_axis, reshape, slice_axis

from .autodiff import Differentiated, released
from .batching import vmap
from .forward import DualTrace, Tangent, flat_jvp
from .pytrees import Flat, flatten
from .reverse import Tape, dense, flat_vjp


def _starts(arrays: Sequence[Array]) -> list[int]:
    return list(itertools.accumulate((x.size for x in arrays), initial=0))


def _basis_vector(number: Array, like: Sequence[Array]) -> list[Tangent]:
    """Arrays that are 0, except for a 1 in the element `number` of them all."""
    return [
        ew.cast(reshape(iota((x.size,), 0) + start == number, x.shape), x.dtype)
        if x.dtype in INEXACT
        else None
        for x, start in zip(like, _starts(like))
    ]


def _pieces(rows: Array, like: Sequence[Array]) -> list[Array]:
    """One row for each basis vector, split up into the arrays that the basis spans."""
    return [slice_axis(rows, 0, start, x.size) for x, start in zip(like, _starts(like))]


def _expect_kinds(op: str, tree: Flat, kinds: str, wanted: str) -> None:
    for leaf, x in enumerate(tree.arrays):
        if KIND[x.dtype] not in kinds:
            raise error(TypeError, op, f"a {wanted} {tree.label(leaf)}", tree.types[leaf])


def _expect_holomorphic(op: str, call: Differentiated, holomorphic: bool, real: Flat) -> None:
    """One side is spanned by a real basis, which is enough only for holomorphic functions."""
    for tree in (call.inputs, call.flat.result) if holomorphic else ():
        _expect_kinds(op, tree, "c", "complex")
    if not holomorphic:
        _expect_kinds(op, real, "f", "real floating (or, with holomorphic=True, complex)")


def _nested(call: Differentiated, blocks: Sequence[Sequence[Array]]) -> Any:
    """The result's tree with the arguments' tree at each leaf."""
    return call.flat.result.structure.unflatten(map(call.by_argument, blocks))


def jacfwd(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that gives `fun`'s Jacobian column by column: best with few inputs.

    Each block has the result's axes, then the argument's. `chunk_size` columns are made at a time.
    """

    @user_facing
    @wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = Differentiated("jacfwd", fun, argnums, args, kwargs, has_aux)
        xs = call.inputs.arrays
        aux: list[Any] = []

        def column(number: Array) -> Any:
            trace = DualTrace("jacfwd")
            results, pushed = flat_jvp(call.flat, xs, _basis_vector(number, xs), trace)
            aux[:] = flatten(released(call.flat.aux, trace))
            arrays = [x for x in aux[0] if isinstance(x, Array)]
            return [dense(t, y.type) for t, y in zip(pushed, results)], arrays

        mapped = vmap(column, out_axes=(0, None), chunk_size=chunk_size)
        columns, arrays = mapped(iota((_starts(xs)[-1],), 0))
        _expect_holomorphic("jacfwd", call, holomorphic, call.inputs)
        blocks = [
            [
                reshape(move_axis(piece, 0, y.ndim), (*y.shape, *x.shape))
                for piece, x in zip(_pieces(stacked, xs), xs)
            ]
            for stacked, y in zip(columns, call.flat.result.arrays)
        ]
        rest = iter(arrays)
        extra = aux[1].unflatten(next(rest) if isinstance(x, Array) else x for x in aux[0])
        result = _nested(
            call, [[wrap(b, weak) for b in row] for row, weak in zip(blocks, call.flat.result.weak)]
        )
        return (result, extra) if has_aux else result

    return jacobian


def jacrev(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that gives `fun`'s Jacobian row by row: best with few outputs.

    Each block has the result's axes, then the argument's. `chunk_size` rows are made at a time.
    """

    @user_facing
    @wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = Differentiated("jacrev", fun, argnums, args, kwargs, has_aux, allow_int)
        xs, tape = call.inputs.arrays, Tape("jacrev")
        ys, pullback = flat_vjp(call.flat, xs, tape=tape)
        _expect_holomorphic("jacrev", call, holomorphic, call.flat.result)

        def row(number: Array) -> list[Array]:
            return [dense(g, x.type) for g, x in zip(pullback(_basis_vector(number, ys)), xs)]

        rows = vmap(row, chunk_size=chunk_size)(iota((_starts(ys)[-1],), 0))
        pieces = [_pieces(stacked, ys) for stacked in rows]
        blocks = [
            [reshape(parts[n], (*y.shape, *x.shape)) for parts, x in zip(pieces, xs)]
            for n, y in enumerate(ys)
        ]
        result = _nested(call, [list(map(wrap, row, call.inputs.weak)) for row in blocks])
        return (result, released(call.flat.aux, tape)) if has_aux else result

    return jacobian


def hessian(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that gives `fun`'s second derivatives, `chunk_size` columns at a time."""
    first = jacrev(fun, argnums, has_aux, holomorphic, chunk_size=chunk_size)
    return jacfwd(first, argnums, has_aux, holomorphic, chunk_size=chunk_size)
