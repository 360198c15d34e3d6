"""Which arrays are alive, found on request so that making one costs nothing."""

import gc
import os
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from genesis_fn.primitives.core import ArrayType, Concrete, Device, HostArray, Program, error

_RAM = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else 1 << 40
MOST_HOST_BYTES = 2 * _RAM + (128 << 30)  # with room for swap
MOST_STORED_BYTES = 1 << 46
MOST_STREAMED_BYTES = 1 << 56  # a fused value need never be stored


class Buffer(NamedTuple):
    """A piece of memory, and the types of the arrays that share it."""

    nbytes: int
    arrays: tuple[ArrayType, ...]

    def __str__(self) -> str:
        return f"{self.nbytes:,} bytes: {', '.join(map(str, dict.fromkeys(self.arrays)))}"


def _storage(array: Any) -> tuple[object, int]:
    if not isinstance(array, HostArray):
        return array.block, array.block.size
    data = array.data
    owner: object = data
    while (owner := getattr(owner, "base", None)) is not None:  # a view keeps all of its base
        if isinstance(owner, np.ndarray):
            data = owner
    return data, data.nbytes


def live_buffers(device: Device) -> list[Buffer]:
    """The memory that arrays hold on `device`, largest first."""
    found: dict[tuple[int, int], list[ArrayType]] = defaultdict(list)
    for x in gc.get_objects():
        if issubclass(type(x), Concrete):
            try:
                storage, size = _storage(x)
                if (x.home or HostArray.host) is device:
                    found[id(storage), size].append(x.type)
            except (RuntimeError, AttributeError):  # deleted, or still being made
                continue
    buffers = (Buffer(size, tuple(types)) for (_, size), types in found.items())
    return sorted(buffers, key=lambda buffer: -buffer.nbytes)


def refuse_absurd(type: ArrayType, most_bytes: int) -> None:
    if type.nbytes > most_bytes:
        got = f"{type}, which takes {type.nbytes:,} bytes"
        raise error(MemoryError, "array", "a shape that can fit in memory", got)


def check_sizes(program: Program) -> None:
    """Refuse, before compiling, a result that no device holds or a value that none could visit."""
    for type in program.output_types:
        refuse_absurd(type, MOST_STORED_BYTES)
    for eq in program.equations:
        for var in eq.outputs:
            refuse_absurd(var.type, MOST_STREAMED_BYTES)
