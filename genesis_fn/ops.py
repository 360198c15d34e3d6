"""Reductions over the rows that share a segment number."""

from collections.abc import Callable
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import expect_option, fused
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import reduce
from genesis_fn.primitives.core import Array, ArrayType, ShapeError, dtypes, error, operand
from genesis_fn.primitives.core.sizes import as_size
from genesis_fn.primitives.indexing import scatter
from genesis_fn.primitives.shape import full

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]

_MODES = (None, "drop", "fill", "clip", "promise_in_bounds")
_REDUCTIONS = {
    "add": reduce.reduce_sum_p,
    "mul": reduce.reduce_prod_p,
    "max": reduce.reduce_max_p,
    "min": reduce.reduce_min_p,
}


@fused("count", "combine", "unique", "clip")
def _combined(x: Array, ids: Array, count: int, combine: str, unique: bool, clip: bool) -> Array:
    ids = ew.cast(ids, ids.dtype if ids.dtype.kind == "i" else dtypes.INT64)
    if clip:
        ids = jnp.clip(ew.cast(ids, dtypes.promote_types(ids.dtype, dtypes.INT32)), 0, count - 1)
    result = ArrayType((count, *x.shape[ids.ndim :]), x.dtype)
    start = full(result, _REDUCTIONS[combine].identity(x.dtype))
    return scatter(start, [ids], x, combine, unique and not clip)


def _segment(what: str, combine: str) -> Callable[..., Array]:
    op = f"segment_{what}"

    def function(
        data: Any,
        segment_ids: Any,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: str | None = None,
    ) -> Array:
        expect_option(op, "mode", mode, _MODES)
        expect_option(op, "bucket_size", bucket_size, (None,))
        x, ids = operand(data, op), operand(jnp.asarray(segment_ids), op)
        if ids.dtype.kind not in "iu" or x.shape[: ids.ndim] != ids.shape:
            expected = f"an integer segment for each row of {x.type}"
            raise error(ShapeError, op, expected, ids.type, x, ids)
        if num_segments is None:
            num_segments = int(ids.read(f"{op} without num_segments").max(initial=0)) + (
                ids.size > 0
            )
        if as_size(num_segments) < 0:
            raise error(ValueError, op, "a number of segments from 0 up", num_segments)
        return _combined(x, ids, as_size(num_segments), combine, unique_indices, mode == "clip")

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"""The {what} of the rows of `data` in each segment.

    Rows whose segment is negative or too large are left out. Under `jit`, give `num_segments`.
    """
    return function


segment_sum, segment_prod = _segment("sum", "add"), _segment("prod", "mul")
segment_max, segment_min = _segment("max", "max"), _segment("min", "min")
