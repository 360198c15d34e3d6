"""Named axes, which `vmap` and `spmd` bind and collectives look up."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .array import Array
from .errors import error
from .state import settings, state


class Axis(NamedTuple):
    name: Hashable
    size: int
    world: Any = None  # the ranks to exchange with; None for `vmap`, and for a lone process

    def __str__(self) -> str:
        return repr(self.name)


@contextmanager
def bound(axis: Axis, index: Array) -> Iterator[None]:
    """Within the block `axis` has its name, and `index` holds this member's number."""
    before = state.axis_indices
    state.axis_indices = (*before, index)
    try:
        with settings(axes=(*state.settings.axes, axis)):
            yield
    finally:
        state.axis_indices = before


def check_name(op: str, name: Any) -> None:
    if not isinstance(name, Hashable) or isinstance(name, tuple) or name is None:
        raise error(TypeError, op, "one hashable axis_name, such as a string", repr(name))


def find_axis(op: str, name: Any) -> tuple[Axis, Array]:
    """The innermost axis of this name, and the index that it was bound with."""
    axes = state.settings.axes
    for axis, index in zip(reversed(axes), reversed(state.axis_indices)):
        if axis.name == name:
            return axis, index
    known = ", ".join(map(str, axes)) or "none is; bind one with vmap or distributed.spmd"
    raise error(NameError, op, f"a bound axis name ({known})", f"the unbound axis name {name!r}")
