"""How much memory a device holds, in bytes. Without a device, each function uses the default."""

import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING, cast

from genesis_fn.backends.buffers import Buffer, live_buffers
from genesis_fn.backends.cpu import runtime
from genesis_fn.placement import as_device
from genesis_fn.primitives.core import Device

if TYPE_CHECKING:
    from genesis_fn.backends.gpu.device import GpuDevice

__all__ = ["Buffer", "allocated", "cached", "peak", "release", "reset_peak", "snapshot"]

_PROCESS = Path("/proc/self")


def _gpu(device: Device | str | None) -> "GpuDevice | None":
    device = as_device(device)
    return None if device.platform == "cpu" else cast("GpuDevice", device)


def snapshot(device: Device | str | None = None) -> list[Buffer]:
    """The buffers that arrays hold now, largest first."""
    return live_buffers(as_device(device))


def allocated(device: Device | str | None = None) -> int:
    """The memory that arrays hold now."""
    if gpu := _gpu(device):
        return gpu.pool.in_use - gpu.arena_bytes
    return sum(buffer.nbytes for buffer in snapshot(device))


def cached(device: Device | str | None = None) -> int:
    """The memory that is kept for later results and intermediate values."""
    if gpu := _gpu(device):
        return gpu.pool.cached + gpu.arena_bytes
    return sum(x.arena.nbytes for x in gc.get_objects() if type(x) is runtime._Workspace)


def release(device: Device | str | None = None) -> None:
    """Give the cached memory back, so that other libraries and processes can have it."""
    if gpu := _gpu(device):
        return gpu.release()
    for x in gc.get_objects():
        if type(x) is runtime._Workspace:
            x.forget(x.sized_for)


def peak(device: Device | str | None = None) -> int:
    """The most that arrays and intermediate values have held at once, since `reset_peak`.

    NumPy allocates for the CPU, so there this is the peak resident memory of the whole process.
    """
    if gpu := _gpu(device):
        return gpu.pool.peak
    if sys.platform == "linux":
        return int((_PROCESS / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def reset_peak(device: Device | str | None = None) -> None:
    """Release cached memory and start `peak` again from what is held now."""
    release(device)  # or a call that needs a small arena would be charged for an earlier large one
    if gpu := _gpu(device):
        gpu.pool.peak = gpu.pool.in_use
    elif sys.platform == "linux":
        (_PROCESS / "clear_refs").write_text("5")  # see proc(5)
    else:
        raise NotImplementedError("only Linux can reset the peak memory of a process")
