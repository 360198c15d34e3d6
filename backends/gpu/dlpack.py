"""Sharing device memory with other libraries, through DLPack and the CUDA array interface."""

from __future__ import annotations

import ctypes
import weakref
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import EAGER, Array, ArrayType, DType, Shape, error, stage_closed
from genesis_fn.primitives.core.dtypes import BFLOAT16, INT64, KIND
from genesis_fn.primitives.core.types import row_major_strides
from genesis_fn.primitives.indexing import gather
from genesis_fn.primitives.shape import iota

from .array import NO_SUSPECTS, DeviceArray
from .pool import Block

if TYPE_CHECKING:
    from .device import GpuDevice

HOST = 1, 0
ALIGNMENT = 16  # kernels are compiled for pointers that are multiples of this
MOST_PARTING = 8  # shared buffers that may await a wait for the device, before one is forced
_KIND_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}


class _Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> _Tensor:
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address)
    if name == b"dltensor_versioned" and ctypes.c_uint32.from_address(address).value == 1:
        return _Tensor.from_address(address + 32)  # after the version, owner, deleter and flags
    raise error(BufferError, "from_dlpack", "an unused capsule of DLPack 0 or 1", name)


def _encoded(dtype: DType) -> tuple[int, int, int]:
    return 4 if dtype == BFLOAT16 else _KIND_CODES[KIND[dtype]], 8 * dtype.itemsize, 1


_DTYPES = {_encoded(dtype): dtype for dtype in KIND}


def _limit_parting(device: GpuDevice) -> None:
    if len(device.pool.parting) >= MOST_PARTING:
        device.wait()


class _Loan:
    """While this lives, the array's memory is neither overwritten by a donation nor reused."""

    def __init__(self, array: DeviceArray) -> None:
        _limit_parting(array.home)
        share = array.viewed(array.type)
        weakref.finalize(self, array.home.pool.parting.append, share).atexit = False
        self.__array_interface__ = {
            "shape": array.shape,
            "typestr": (np.dtype(np.uint16) if array.dtype == BFLOAT16 else array.dtype).str,
            "data": (share.block.address, False),
            "version": 3,
        }


_interface_loans: dict[int, _Loan] = {}


def cuda_array_interface(array: DeviceArray) -> dict[str, Any]:
    if array.home.driver.dlpack_device == HOST or array.dtype == BFLOAT16:
        raise AttributeError("__cuda_array_interface__")
    array.block_until_ready()  # PyTorch would not wait for a stream that the interface named
    if id(array) not in _interface_loans:  # a consumer keeps the array itself alive
        _interface_loans[id(array)] = _Loan(array)
        weakref.finalize(array, _interface_loans.pop, id(array), None).atexit = False
    return {**_interface_loans[id(array)].__array_interface__, "strides": None, "stream": None}


def to_capsule(
    array: DeviceArray,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    device, here = array.home, array.home.driver.dlpack_device
    if dl_device is not None and tuple(dl_device) != here:
        if tuple(dl_device) != HOST or copy is False:
            raise error(BufferError, "DLPack export", f"device {here}, or a host copy", dl_device)
        return array.read().__dlpack__(max_version=max_version)
    if array.suspects:
        array.block_until_ready()  # an index error must not escape with the value
    with device.lock:
        device.driver.enter()
        loan = _Loan(device.duplicate(array) if copy else array)
        if stream != -1:  # which asks for no synchronisation
            device.driver.hand_over(stream)
    # NumPy builds the capsule, without reading the memory. Its deleter is C, and so, unlike a
    # ctypes callback, may be called while an exception is pending or Python is shutting down.
    capsule = np.asarray(loan).__dlpack__(max_version=max_version)
    tensor = _tensor_in(capsule)
    tensor.device[:], tensor.code = here, _encoded(array.dtype)[0]
    return capsule


def from_producer(device: GpuDevice, producer: Any, may_copy: bool) -> Array:
    driver = device.driver
    if (place := tuple(map(int, producer.__dlpack_device__()))) != driver.dlpack_device:
        raise error(BufferError, "from_dlpack", f"DLPack device {driver.dlpack_device}", place)
    _limit_parting(device)
    with device.lock:
        driver.enter()
    # The producer makes our stream wait for its own. The capsule is kept as it is, unconsumed,
    # so dropping it runs the producer's deleter.
    try:
        capsule = producer.__dlpack__(stream=driver.dlpack_stream, max_version=(1, 0))
    except TypeError:
        capsule = producer.__dlpack__(stream=driver.dlpack_stream)
    tensor = _tensor_in(capsule)
    if (dtype := _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))) is None:
        got = f"type code {tensor.code} with {tensor.bits} bits"
        raise error(TypeError, "from_dlpack", "a bool, integer, floating or complex dtype", got)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    type, dense = ArrayType(shape, dtype), row_major_strides(shape)
    if not type.size:
        return device.empty(type)
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense
    contiguous = all(n == 1 or a == b for n, a, b in zip(shape, strides, dense))
    before = sum((n - 1) * -min(stride, 0) for n, stride in zip(shape, strides))
    span = 1 + sum((n - 1) * abs(stride) for n, stride in zip(shape, strides))
    address = tensor.data + tensor.byte_offset - before * dtype.itemsize
    block = Block(address, 0, device.pool.parting, capsule)
    array = DeviceArray(
        type if contiguous else ArrayType((span,), dtype), device, block, NO_SUSPECTS
    )
    if not may_copy and (address % ALIGNMENT or not contiguous):
        expected = f"contiguous memory at a multiple of {ALIGNMENT} bytes, as copy is False"
        raise error(BufferError, "from_dlpack", expected, f"strides {strides} at {address:#x}")
    if address % ALIGNMENT:
        array = device.duplicate(array)
    return array if contiguous else _gathered(array, before, shape, strides)


def _gathered(span: DeviceArray, first: int, shape: Shape, strides: Shape) -> Array:
    """A contiguous copy of the elements that lie `strides` apart in `span`."""

    def pick(x: Array) -> list[Array]:
        axes = (iota(shape, axis, INT64) for axis in range(len(shape)))
        offsets = [ew.mul(axis, ew.like(axis, stride)) for axis, stride in zip(axes, strides)]
        return [gather(x, [reduce(ew.add, offsets, ew.like(offsets[0], first))])]

    with EAGER.resumed(span.home):
        return span.home.compile(stage_closed(pick, [span.type]))([span])[0]
