"""`vmap` over a few slices at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from genesis_fn.primitives.core import Array
from genesis_fn.primitives.shape import concatenate, reshape, slice_axis

from ..batching import flat_vmap
from .binding import run_scan


def in_chunks(
    fun: Callable[..., Sequence[Array]], args: Sequence[Array], size: int, chunk: int
) -> tuple[list[Array], list[bool]]:
    """What `flat_vmap` gives: a loop over the whole chunks, then the slices left over."""
    count, left = divmod(size, chunk)
    whole, everything = count * chunk, [True] * len(args)
    batched: list[bool] = []

    def step(_: None, rows: list[Array]) -> Any:
        results, batched[:] = flat_vmap(fun, rows, everything, chunk)
        return None, results

    chunks = [reshape(slice_axis(x, 0, 0, whole), (count, chunk, *x.shape[1:])) for x in args]
    stacked = run_scan(step, None, chunks, length=count, bounded=True)[1]
    results = [
        reshape(y, (whole, *y.shape[2:])) if has else reshape(slice_axis(y, 0, 0, 1), y.shape[1:])
        for y, has in zip(stacked, batched)
    ]
    if left:
        last = flat_vmap(fun, [slice_axis(x, 0, whole, left) for x in args], everything, left)[0]
        results = [
            concatenate([y, z], 0) if has else y for y, z, has in zip(results, last, batched)
        ]
    return results, batched
