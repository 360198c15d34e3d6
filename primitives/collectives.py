"""Collectives: ops across the members of a named axis, which are `vmap`'s lanes or MPI's ranks.

Over lanes, an op takes the lane's number as a second operand. Only the `vmap` that named the axis
batches that number, so the batching rule can tell it from any other `vmap`, and loops, branches
and custom rules carry it along like every other value that they close over.
"""

from collections.abc import Callable, Sequence
from typing import Any

from . import elementwise as ew
from .complex import complex_p, imag_p, real_p
from .core import Array, ArrayType, NumpyArray, Params, Primitive, error, expect
from .core.axes import Axis
from .core.dtypes import BOOL, INT32, KIND
from .reduce import reduce_max, reduce_min, reduce_sum
from .shape import add_batch, move_axis, reshape


def unresolved(op: str, axis: Axis) -> NotImplementedError:
    got = "a callback or debug.print in the same branch or loop, whose lanes then run one by one"
    return error(NotImplementedError, op, f"all lanes of {axis.name!r} to run together", got)


class Collective(Primitive):
    """`across` is the op on all the members' operands, stacked.

    One that `gathers` puts the members' axis first in its result, and one that `scatters` takes it
    from the front of its operand. The derivative of a linear one is its `transpose`.
    """

    transpose: "Collective"

    def __init__(
        self,
        name: str,
        across: Callable[[Array], Array],
        *,
        linear: bool = False,
        gathers: bool = False,
        scatters: bool = False,
    ) -> None:
        super().__init__(
            name,
            forward=self._forward,
            infer=self._infer,
            batch=self._batch,
            jvp=self._jvp,
            reverse=self._reverse,
            linear=linear,
            multiple=True,  # which lets the batching rule give a result that all lanes share
        )
        self.across, self.gathers, self.scatters = across, gathers, scatters
        self.in_place = not (gathers or scatters)

    def has_effects(self, params: Params) -> bool:
        """Other ranks wait for this one, whether or not it needs the result."""
        return params["axis"].world is not None

    def over(self, x: Array, *lane: Array, axis: Axis) -> Array:
        """The op on any dtype. Between ranks it travels as one that MPI and NCCL both have."""

        def bind(x: Array) -> Array:
            return self.bind_all(x, *lane, axis=axis)[0]

        if lane:
            return bind(x)
        if axis.world is None or 0 in x.shape:
            result = self.across(add_batch(x, axis.size))
            return reshape(result, x.shape[1:]) if self.scatters else result  # one row, or empty
        kind = KIND[x.dtype]
        if kind == "c":
            return complex_p.bind(bind(real_p.bind(x)), bind(imag_p.bind(x)))
        if x.dtype == BOOL or (kind in "iu" and x.dtype.itemsize == 2):
            return ew.cast(bind(ew.cast(x, INT32)), x.dtype)
        if kind == "f" and not self.linear:  # neither library promises that a NaN wins
            is_nan = ew.cast(ew.not_equal_p.bind(x, x), INT32)
            result, any_nan = bind(x), psum_p.over(is_nan, axis=axis) > 0
            return ew.select(any_nan, ew.like(x, float("nan")), result)
        return bind(x)

    def _forward(self, x: NumpyArray, *lane: NumpyArray, axis: Axis) -> list[NumpyArray]:
        if axis.world is None:
            raise unresolved(self.name, axis)
        return [axis.world.exchange(self, x)]

    def _infer(self, x: ArrayType, *lane: ArrayType, axis: Axis) -> list[ArrayType]:
        expect(not self.scatters or x.shape[:1] == (axis.size,), f"{axis.size} rows to scatter")
        return [ArrayType((axis.size,) * self.gathers + x.shape[self.scatters :], x.dtype)]

    def _batch(self, args: Sequence[Array], batched: Sequence[bool], *, axis: Axis) -> Any:
        x, *lane = args
        if any(batched[1:]):
            return [self.across(x if batched[0] else add_batch(x, axis.size))], [self.scatters]
        (y,) = self.bind_all(move_axis(x, 0, int(self.scatters)), *lane, axis=axis)
        return [move_axis(y, int(self.gathers), 0)], [True]

    def _share(self, x: Array, out: Array, *lane: Array, axis: Axis) -> Array:
        """How much of an extremum is this member's. Ties share it equally, as in `max`."""
        wins = ew.cast(ew.equal_p.bind(x, out), x.dtype)
        return ew.div(wins, psum_p.over(wins, *lane, axis=axis))

    def _jvp(self, args: Sequence[Array], tangents: Sequence[Array], *, axis: Axis) -> Any:
        (x, *lane), (out,) = args, self.bind_all(*args, axis=axis)
        if self.linear:
            return [out], [self.over(tangents[0], *lane, axis=axis)]
        share = self._share(x, out, *lane, axis=axis)
        return [out], [psum_p.over(ew.mul(share, tangents[0]), *lane, axis=axis)]

    def _reverse(self, args: Sequence[Array], active: Sequence[bool], *, axis: Axis) -> Any:
        (x, *lane), (out,) = args, self.bind_all(*args, axis=axis)

        def pullback(gs: Sequence[Array]) -> list[Array | None]:
            g = self.transpose.over(gs[0], *lane, axis=axis)
            if not self.linear:
                g = ew.mul(self._share(x, out, *lane, axis=axis), g)
            return [g, *[None] * len(lane)]

        return [out], pullback


psum_p = Collective("psum", lambda x: reduce_sum(x, (0,)), linear=True)
pmax_p = Collective("pmax", lambda x: reduce_max(x, (0,)))
pmin_p = Collective("pmin", lambda x: reduce_min(x, (0,)))
all_gather_p = Collective("all_gather", lambda x: x, linear=True, gathers=True)
psum_scatter_p = Collective("psum_scatter", psum_p.across, linear=True, scatters=True)
psum_p.transpose = pmax_p.transpose = pmin_p.transpose = psum_p
all_gather_p.transpose, psum_scatter_p.transpose = psum_scatter_p, all_gather_p
