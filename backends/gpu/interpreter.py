"""The `interpreter` device: the text of generated Triton kernels, run on NumPy one block at a time.

It checks every access against its buffer. It knows nothing of races, registers or Triton's type
rules; with `GENESIS_FN_COMPILE_FOR=90` each kernel is also compiled, which covers the last.
"""

import ctypes
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from genesis_fn.backends.compiler.rows import COMBINERS
from genesis_fn.primitives.core import ArrayType, NumpyArray
from genesis_fn.primitives.core.dtypes import BOOL, KIND

from .binaries import DEVICE_OPS, binaries
from .chip import CHIPS
from .commands import Command, Exchange, Launch, Source


class Tile(np.ndarray[Any, Any]):
    """A Triton tensor. Its integer division truncates."""

    def to(self, dtype: Any, bitcast: bool = False) -> Any:
        return self.view(dtype) if bitcast else self.astype(dtype)

    def __mod__(self, other: Any) -> Any:
        return np.fmod(self, other)

    def __floordiv__(self, other: Any) -> Any:
        return np.floor_divide(self - self % other, other)

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return self + other


def _tile(value: Any, dtype: Any = None) -> Any:
    return np.asarray(value, dtype).view(Tile)


def _on_tiles(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **_: _tile(function(*args))


class Pointer:
    def __init__(self, memory: NumpyArray, offsets: Any = 0) -> None:
        self.memory, self.offsets = memory, np.asarray(offsets, np.int64)

    def __add__(self, more: Any) -> "Pointer":
        return Pointer(self.memory, self.offsets + np.asarray(more))

    def __getitem__(self, key: Any) -> "Pointer":
        return Pointer(self.memory, self.offsets[key])

    def selected(self, mask: Any) -> tuple[Any, Any]:
        """The offsets that `mask` lets through, and that mask at their shape."""
        mask = np.broadcast_to(np.asarray(mask), self.offsets.shape)
        offsets = self.offsets[mask]
        if offsets.size and (offsets.min() < 0 or offsets.max() >= self.memory.size):
            raise MemoryError(f"a kernel went outside a buffer of {self.memory.size} elements")
        return offsets, mask


def _load(pointer: Pointer, mask: Any = True, other: Any = 0) -> Any:
    offsets, mask = pointer.selected(mask)
    values = np.full(mask.shape, other, pointer.memory.dtype)
    values[mask] = pointer.memory[offsets]
    return _tile(values)


def _write(combine: Any) -> Callable[..., None]:
    def write(pointer: Pointer, values: Any, mask: Any = True, sem: str = "") -> None:
        offsets, mask = pointer.selected(mask)
        assert isinstance(values, int) or values.dtype == pointer.memory.dtype
        combine(pointer.memory, offsets, np.broadcast_to(np.asarray(values), mask.shape)[mask])

    return write


def _broadcast_to(x: Any, shape: Any) -> Any:
    if isinstance(x, Pointer):
        return Pointer(x.memory, np.broadcast_to(x.offsets, shape))
    return _tile(np.broadcast_to(x, shape))


def _dot(x: Any, y: Any, total: Any, input_precision: str = "") -> Any:
    x, y = x.astype(np.float32), y.astype(np.float32)
    if input_precision == "tf32":
        x, y = ((a.view(np.uint32) & 0xFFFFE000).view(np.float32) for a in (x, y))
    # Rounded once from float64, the result does not depend on the tile's shape, as on a GPU.
    product = (x.astype(np.float64) @ y.astype(np.float64)).astype(np.float32)
    return product if total is None else total + product


def _reduce(x: Any, axis: int, combine: Callable[..., Any]) -> Any:
    return _tile(COMBINERS[combine.__name__].reduce(np.asarray(x), axis, x.dtype))


def _scan(x: Any, axis: int, combine: Callable[..., Any]) -> Any:
    # Like a GPU's tree of sums, a wider total loses little along a long row.
    wide = np.float64 if x.dtype == np.float32 else x.dtype
    return _tile(COMBINERS[combine.__name__].accumulate(np.asarray(x), axis, wide), x.dtype)


def _bitonic_merge(x: Any) -> Any:
    """The network itself, which sorts only a row that rises and then falls."""
    merged, half = np.asarray(x), x.shape[-1] // 2
    while half:
        merged, half = np.sort(merged.reshape(-1, 2, half), 1), half // 2
    return _tile(merged.reshape(x.shape))


class _Libdevice:
    _OTHER_NAMES: ClassVar = {
        "pow": "float_power",  # `np.power` takes a square root if its one exponent is 0.5
        "lgamma": "gammaln",
        "normcdfinv": "ndtri",
        "normcdf": "ndtr",
        "fast_dividef": "divide",
    }

    rsqrt = staticmethod(lambda x: 1 / np.sqrt(x))
    fma = staticmethod(lambda x, y, z: (x.astype(np.longdouble) * y + z).astype(x.dtype))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        import scipy.special

        name = self._OTHER_NAMES.get(name, name)
        function = getattr(np, name, None) or getattr(scipy.special, name)
        return lambda *args: _tile(function(*args), args[0].dtype)


_INSTRUCTIONS = {"ex2": np.exp2, "rcp": np.reciprocal}
_SAME_IN_NUMPY = [
    "where",
    "maximum",
    "minimum",
    "abs",
    "floor",
    "ceil",
    "exp",
    "exp2",
    "log",
    "log2",
    "sin",
    "cos",
    "sqrt",
    "zeros_like",
]
_LANGUAGE: dict[str, Any] = {
    **{name: _on_tiles(getattr(np, name)) for name in _SAME_IN_NUMPY},
    **{"int1" if dtype == BOOL else dtype.name: dtype for dtype in KIND},
    "PropagateNan": SimpleNamespace(ALL=None),
    "constexpr": None,
    "full": lambda shape, value, dtype: _tile(np.full(shape, value, dtype)),
    "arange": lambda start, stop: _tile(np.arange(start, stop), np.int32),
    "range": lambda *ends, num_stages=0: (_tile(n, np.int32) for n in range(*map(int, ends))),
    "broadcast": lambda x, y: (x, y),
    "broadcast_to": _broadcast_to,
    "trans": np.transpose,
    "reshape": np.reshape,
    "split": lambda x: (x[..., 0], x[..., 1]),
    "permute": np.transpose,
    "div_rn": np.divide,
    "sqrt_rn": np.sqrt,
    "inline_asm_elementwise": lambda text, _, args, *rest: _INSTRUCTIONS[text[:3]](*args),
    "dot": _dot,
    "reduce": _reduce,
    "associative_scan": _scan,
    "sort": np.sort,
    "bitonic_merge": _bitonic_merge,
    "load": _load,
    "store": _write(np.ndarray.__setitem__),
    "atomic_add": _write(np.add.at),
    "atomic_min": _write(np.minimum.at),
    "atomic_max": _write(np.maximum.at),
    "debug_barrier": lambda: None,
}


def _functions(text: str, **more: Any) -> dict[str, Any]:
    """Define the functions in `text`, over NumPy in place of Triton."""
    module = re.sub(r"(?m)^(import|from) .*", "", text)
    names = {
        "triton": SimpleNamespace(jit=lambda function: function),
        "tl": SimpleNamespace(**_LANGUAGE),
        "libdevice": _Libdevice(),
        **more,
    }
    exec(compile(module, "<genesis_fn kernel>", "exec"), names)
    return names


@cache
def _device_ops() -> SimpleNamespace:
    gdc = SimpleNamespace(gdc_wait=lambda: None, gdc_launch_dependents=lambda: None)
    return SimpleNamespace(**_functions(DEVICE_OPS.read_text(), gdc=gdc))


def _memory(address: int, type: ArrayType) -> NumpyArray:
    dtype = np.dtype(np.uint8) if type.dtype == BOOL else type.dtype
    return np.frombuffer(memoryview((ctypes.c_char * type.nbytes).from_address(address)), dtype)


class Interpreter:
    name, dlpack_device = "NumPy", (1, 0)
    dlpack_stream: int | None = None

    def __init__(self) -> None:
        self.chip = CHIPS[90]
        self._allocations: dict[int, NumpyArray] = {}

    def enter(self) -> None:
        pass

    def synchronize(self) -> None:
        pass

    synchronize_all = synchronize

    def hand_over(self, stream: int | None) -> None:
        pass

    def allocate(self, size: int) -> int:
        if size >= 1 << 40:
            raise MemoryError
        memory = np.full(size, 0xFF, np.uint8)  # NaN, so that a read of unwritten memory shows
        self._allocations[memory.ctypes.data] = memory
        return memory.ctypes.data

    def free(self, address: int) -> None:
        del self._allocations[address]

    def shared_words(self, count: int) -> NumpyArray:
        return np.zeros(count, np.int32)

    def upload(self, address: int, data: NumpyArray) -> None:
        data = np.ascontiguousarray(data)
        ctypes.memmove(address, data.ctypes.data, data.nbytes)

    def download(self, address: int, out: NumpyArray) -> None:
        ctypes.memmove(out.ctypes.data, address, out.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def load(self, sources: Iterable[Source]) -> dict[Source, Any]:
        loaded = {
            source: _functions(source.text, ops=_device_ops()) for source in dict.fromkeys(sources)
        }
        if capability := os.environ.get("GENESIS_FN_COMPILE_FOR"):
            binaries(loaded, CHIPS[int(capability)])
        return loaded

    def launch(self, kernel: dict[str, Any], launch: Launch, addresses: Sequence[int]) -> None:
        pointers = [Pointer(_memory(*pair)) for pair in zip(addresses, launch.types)]
        with np.errstate(all="ignore"):
            # Blocks have no order on a GPU; going backwards shows code that counts on one.
            for block in reversed(range(launch.blocks)):
                kernel["tl"].program_id = lambda _, block=block: _tile(block, np.int32)
                kernel["kernel"](*pointers)

    def exchange(self, command: Exchange, addresses: Sequence[int]) -> None:
        x = _memory(addresses[0], command.types[0]).reshape(command.types[0].shape)
        self.upload(addresses[1], command.world.exchange(command.op, x))

    def record(
        self, commands: Sequence[Command], kernels: dict[Source, Any], slots: Sequence[int]
    ) -> None:
        return None

    time_each = record
