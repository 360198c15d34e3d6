"""One program on many processes, started with `mpiexec -n N python train.py` or `srun`."""

import os
from collections.abc import Callable, Hashable
from functools import cache, wraps
from typing import Any

import numpy as np

from genesis_fn.backends.collectives.world import MismatchError, world
from genesis_fn.primitives.core import Array, constant, error, state
from genesis_fn.primitives.core.axes import Axis, bound, check_name
from genesis_fn.primitives.core.errors import user_facing

__all__ = ["MismatchError", "rank", "spmd", "world_size"]


def rank() -> int:
    """This process's number, from 0."""
    return world().rank


def world_size() -> int:
    """The number of processes: 1 without a launcher."""
    return world().size


@cache
def _index() -> Array:
    """Not a scalar, which would be compiled in: all ranks must optimise a program alike."""
    return constant(np.array([rank()], np.int32))


def spmd(fun: Callable[..., Any], axis_name: Hashable) -> Callable[..., Any]:
    """`fun`, with collectives over `axis_name` running across the ranks.

    Each rank passes its own arguments and gets its own results. All ranks must run the same
    collectives in the same order; if they do not, each gets a `MismatchError`.
    """
    if not callable(fun):
        raise error(TypeError, "spmd", "a function", type(fun).__name__)
    check_name("spmd", axis_name)
    exchanges = world_size() > 1 or os.environ.get("GENESIS_FN_EXCHANGE_ALONE", "0") != "0"
    axis = Axis(axis_name, world_size(), world() if exchanges else None)

    @user_facing
    @wraps(fun, updated=())
    def on_each_rank(*args: Any, **kwargs: Any) -> Any:
        for other in state.settings.axes:
            if other.world is not None and other.name != axis_name:
                expected = f"the ranks to have one name, which is {other} here"
                raise error(ValueError, "spmd", expected, f"{axis} too")
        with bound(axis, _index()):
            return fun(*args, **kwargs)

    return on_each_rank
