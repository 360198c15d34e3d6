"""What each thread is doing now."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .array import Array
    from .axes import Axis
    from .concrete import Device
    from .errors import Source
    from .trace import Trace

DEBUG = os.environ.get("GENESIS_FN_DEBUG", "0") not in ("", "0")


class Settings(NamedTuple):
    """What changes the meaning of a traced function, and so is part of `jit`'s cache key."""

    device: Device | None = None
    precision: str = "float32"
    jit_disabled: bool = False
    debug_nans: bool = DEBUG
    axes: tuple[Axis, ...] = ()


class _State(threading.local):
    trace: Trace  # the class holds the eager trace, so every thread starts there
    settings = Settings()
    axis_indices: tuple[Array, ...] = ()  # this member's number along each of `settings.axes`
    source: Source | None = None  # set while ops are replayed on behalf of an earlier line


state = _State()


@contextmanager
def settings(**changes: Any) -> Iterator[None]:
    before = state.settings
    state.settings = before._replace(**changes)
    try:
        yield
    finally:
        state.settings = before
