"""The CUDA driver, through cuda-python."""

import ctypes
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from genesis_fn.backends.collectives.launcher import local_rank
from genesis_fn.primitives.core import NumpyArray

from .chip import Chip

if TYPE_CHECKING:
    from .commands import Command, Exchange, Launch, Source
    from .driver import Replay

try:
    ctypes.CDLL("libcuda.so.1")  # far quicker than finding out through the import
    from cuda.bindings import driver as cu
except (OSError, ImportError) as missing:
    raise RuntimeError(f"no GPU can be used: {missing}") from None

__all__ = ["Arguments", "Cuda", "Function", "cu", "ok"]

STAGING_BYTES = 32 << 20
_ATTRIBUTE = cu.CUdevice_attribute


def ok(result: Sequence[Any]) -> Any:
    """The value that a driver call returned beside its status."""
    if result[0]:
        out_of_memory = result[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        raise (MemoryError if out_of_memory else RuntimeError)(f"CUDA: {result[0].name}")
    return result[1] if len(result) > 1 else None


class Function:
    """A kernel on the device. Its module is unloaded with the last program that uses it."""

    def __init__(self, driver: "Cuda", image: bytes, shared_bytes: int = 0) -> None:
        module = ok(cu.cuModuleLoadData(image))
        self.handle, self.shared_bytes = ok(cu.cuModuleGetFunction(module, b"kernel")), shared_bytes
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        ok(cu.cuFuncSetAttribute(self.handle, limit, shared_bytes))
        driver.dispose_with(self, cu.cuModuleUnload, module)


class Arguments:
    """A kernel's pointers, and the table of their addresses that CUDA wants."""

    def __init__(self, count: int) -> None:
        self.values = (ctypes.c_uint64 * (count + 2))()  # Triton adds two scratch pointers
        first = ctypes.addressof(self.values)
        self._table = (ctypes.c_uint64 * (count + 2))(*range(first, first + 8 * (count + 2), 8))
        self.table = ctypes.addressof(self._table)


class Cuda:
    dlpack_stream: int | None = None

    def __init__(self) -> None:
        try:
            ok(cu.cuInit(0))
            ordinal = local_rank() % max(ok(cu.cuDeviceGetCount()), 1)  # a GPU for each rank
            device, self.dlpack_device = ok(cu.cuDeviceGet(ordinal)), (2, ordinal)
        except RuntimeError as failure:
            raise RuntimeError(f"no GPU can be used: {failure}") from None
        major, minor, processors, shared = (
            ok(cu.cuDeviceGetAttribute(getattr(_ATTRIBUTE, f"CU_DEVICE_ATTRIBUTE_{name}"), device))
            for name in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MULTIPROCESSOR_COUNT",
                "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
            )
        )
        self.name = ok(cu.cuDeviceGetName(128, device)).split(b"\0")[0].decode()
        if major < 8:
            raise RuntimeError(f"no GPU can be used: the {self.name} is older than Ampere")
        self.chip = Chip(10 * major + minor, processors, shared)
        self._device, self.context, self._process = device, None, os.getpid()
        self._threads = threading.local()
        self._functions: weakref.WeakValueDictionary[Source, Function] = (
            weakref.WeakValueDictionary()
        )
        self._garbage: list[tuple[Callable[..., Any], Any]] = []
        self._arguments = Arguments(1024)
        self._staged = 0
        os.register_at_fork(after_in_child=self._threads.__dict__.clear)

    def enter(self) -> None:
        if not self._threads.__dict__:
            if os.getpid() != self._process:
                raise RuntimeError(
                    "a forked process cannot use its parent's GPU; start it with 'spawn'"
                )
            if self.context is None:
                self.context = ok(cu.cuDevicePrimaryCtxRetain(self._device))
                ok(cu.cuCtxSetCurrent(self.context))
                self.stream = ok(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
                self.dlpack_stream = int(self.stream)
                self._staging = self.shared_words(STAGING_BYTES // 4).view(np.uint8)
                self._staging_address = self._staging.ctypes.data
            ok(cu.cuCtxSetCurrent(self.context))
            self._threads.entered = True

    def dispose_with(self, owner: object, destroy: Callable[..., Any], handle: Any) -> None:
        """Destroy `handle` at the first wait after `owner` is gone, when nothing queued uses it."""
        weakref.finalize(owner, self._garbage.append, (destroy, handle)).atexit = False

    def synchronize(self) -> None:
        garbage = len(self._garbage)
        ok(cu.cuStreamSynchronize(self.stream))
        self._staged = 0
        for _ in range(garbage):
            destroy, handle = self._garbage.pop(0)
            ok(destroy(handle))

    def synchronize_all(self) -> None:
        ok(cu.cuCtxSynchronize())

    def hand_over(self, stream: int | None) -> None:
        event = ok(cu.cuEventCreate(int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        ok(cu.cuEventRecord(event, self.stream))
        ok(cu.cuStreamWaitEvent(cu.CUstream(stream or 1), event, 0))  # 1 is the default stream
        ok(cu.cuEventDestroy(event))

    def allocate(self, size: int) -> int:
        if size >= 1 << 48:
            raise MemoryError
        return int(ok(cu.cuMemAlloc(size)))

    def free(self, address: int) -> None:
        ok(cu.cuMemFree(address))

    def shared_words(self, count: int) -> NumpyArray:
        address = int(ok(cu.cuMemHostAlloc(4 * count, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        words = np.ctypeslib.as_array((ctypes.c_int32 * count).from_address(address))
        words[: 1 << 16] = 0
        return words

    def upload(self, address: int, data: NumpyArray) -> None:
        size = data.nbytes
        if size > STAGING_BYTES // 2:
            data = np.ascontiguousarray(data)
            ok(cu.cuMemcpyHtoDAsync(address, data.ctypes.data, size, self.stream))
            return self.synchronize()
        # Through pinned memory, the copy is queued and the host runs ahead.
        if self._staged + size > STAGING_BYTES:
            self.synchronize()
        start, self._staged = self._staged, self._staged + size + -size % 256
        np.ndarray(data.shape, data.dtype, self._staging, start)[...] = data
        return ok(cu.cuMemcpyHtoDAsync(address, self._staging_address + start, size, self.stream))  # type: ignore[no-any-return]

    def download(self, address: int, out: NumpyArray) -> None:
        ok(cu.cuMemcpyDtoHAsync(out.ctypes.data, address, out.nbytes, self.stream))
        ok(cu.cuStreamSynchronize(self.stream))

    def copy(self, target: int, source: int, size: int) -> None:
        ok(cu.cuMemcpyDtoDAsync(target, source, size, self.stream))

    def load(self, sources: "Iterable[Source]") -> "dict[Source, Any]":
        from .binaries import binaries

        self.enter()
        loaded = {source: self._functions.get(source) for source in sources}
        missing = [source for source, function in loaded.items() if function is None]
        for source, binary in binaries(missing, self.chip).items():
            loaded[source] = self._functions[source] = Function(self, *binary)
        return loaded

    def launch(self, kernel: Function, launch: "Launch", addresses: Sequence[int]) -> None:
        arguments = self._arguments if len(addresses) <= 1024 else Arguments(len(addresses))
        arguments.values[: len(addresses)] = addresses  # type: ignore[call-overload]
        shape = launch.blocks, 1, 1, 32 * launch.source.warps, 1, 1
        ok(
            cu.cuLaunchKernel(
                kernel.handle, *shape, kernel.shared_bytes, self.stream, arguments.table, 0
            )
        )

    def exchange(self, command: "Exchange", addresses: Sequence[int]) -> None:
        from . import nccl

        nccl.enqueue(command, addresses, self.stream)

    def record(
        self, commands: "Sequence[Command]", kernels: "dict[Source, Any]", slots: Sequence[int]
    ) -> "Replay":
        from .graph import Graph

        return Graph(self, commands, kernels, slots)

    def time_each(
        self, commands: "Sequence[Command]", kernels: "dict[Source, Any]", slots: Sequence[int]
    ) -> list[float]:
        from .graph import Graph

        events = [ok(cu.cuEventCreate(0)) for _ in range(len(commands) + 1)]
        graph = Graph(self, commands, kernels, slots, events)
        for event in events:
            self.dispose_with(graph, cu.cuEventDestroy, event)
        graph()
        self.synchronize()
        return [ok(cu.cuEventElapsedTime(*pair)) / 1e3 for pair in itertools.pairwise(events)]
