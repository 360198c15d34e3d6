"""Lanes of a batch that a branch or a loop has switched off."""

from collections.abc import Sequence

from . import elementwise as ew
from .core import Array, ArrayType, Masked, Primitive, expect
from .core.dtypes import BOOL, INT32
from .indexing import gather
from .reduce import argmax_p, unreduce
from .shape import broadcast, iota, with_batch


def over_lanes(flags: Array, x: Array) -> Array:
    """One flag for each lane, repeated to the shape of `x`, which leads with the lanes."""
    return broadcast(flags, x.shape, range(flags.ndim))


def _borrow_type(active: ArrayType, x: ArrayType) -> ArrayType:
    expect(active.dtype == BOOL and active.ndim > 0, "a bool for each lane", TypeError)
    expect(x.shape[: active.ndim] == active.shape, "an operand that leads with the lanes")
    return x


def _borrow(active: Array, x: Array) -> Array:
    if x.size == 0:
        return x
    last = active.ndim - 1
    lender = argmax_p.bind(ew.cast(active, INT32), axis=last, dtype=INT32)
    lent = gather(x, [*(iota(lender.shape, axis) for axis in range(last)), lender])
    return ew.select(over_lanes(active, x), x, unreduce(lent, x.shape, (last,)))


def _borrow_batch(args: Sequence[Array], batched: Sequence[bool]) -> Array:
    return borrow_p.bind(*with_batch(args, batched))


# Gives each inactive lane the values of the first active one along `active`'s last axis. What is
# computed from a borrowed value is thrown away, so derivatives flow through active lanes only.
borrow_p = Primitive(
    "borrow",
    infer=_borrow_type,
    expand=_borrow,
    vjp=[None, lambda g, out, active, x: Masked(g, over_lanes(active, g))],
    batch=_borrow_batch,
)
