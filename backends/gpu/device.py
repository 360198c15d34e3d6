"""The GPU as a `Device`. An eager op is a program of one equation."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from genesis_fn.backends import observe
from genesis_fn.backends.buffers import check_sizes, live_buffers
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Concrete,
    Device,
    NumpyArray,
    Params,
    Primitive,
    Program,
    scalar,
    stage_closed,
    state,
)
from genesis_fn.primitives.core.dtypes import INT32, INT64
from genesis_fn.primitives.indexing import dynamic_slice_p
from genesis_fn.primitives.shape import reshape_p, slice_p

from .array import NO_SUSPECTS, Check, DeviceArray
from .dlpack import from_producer
from .driver import Driver
from .executable import GpuExecutable
from .pool import Block, Pool, rounded

FLAGS_AT_ONCE = 1024
MOST_EAGER_OPS = 2048


class GpuDevice(Device):
    def __init__(self, platform: str, driver: Driver) -> None:
        self.platform, self.driver = platform, driver
        self.pool = Pool(driver, lambda: live_buffers(self)[:5])
        self.lock = threading.RLock()
        # A forked child has none of the threads that might hold the lock.
        os.register_at_fork(after_in_child=lambda: setattr(self, "lock", threading.RLock()))
        self.unsettled: list[Check] = []
        self._flags: list[NumpyArray] = []
        self._constants: dict[int, DeviceArray] = {}
        self._arena: DeviceArray | None = None
        self._eager = lru_cache(MOST_EAGER_OPS)(self._compile_op)

    def empty(self, type: ArrayType) -> DeviceArray:
        with self.lock:
            self.driver.enter()
            (block,) = self.pool.take([rounded(type.nbytes)])
            return DeviceArray(type, self, block, NO_SUSPECTS)

    def put(self, data: NumpyArray) -> DeviceArray:
        with self.lock:
            array = self.empty(ArrayType(data.shape, data.dtype))
            if data.size:
                self.driver.upload(array.block.address, data)
            return array

    def adopt(self, array: Concrete) -> Any:
        if array.home is not None:
            return super().adopt(array)
        if (known := self._constants.get(id(array))) is None:  # a constant is uploaded once
            known = self._constants[id(array)] = self.put(array.read())
            weakref.finalize(array, self._constants.pop, id(array), None).atexit = False
        array.read()  # raises if it was donated since
        return known.viewed(known.type)

    def duplicate(self, array: DeviceArray) -> DeviceArray:
        copy = self.empty(array.type)
        copy.suspects = array.suspects
        self.driver.copy(copy.block.address, array.block.address, array.type.nbytes)
        return copy

    def from_dlpack(self, producer: Any, may_copy: bool = True) -> Array:
        return from_producer(self, producer, may_copy)

    @property
    def arena_bytes(self) -> int:
        arena = self._arena
        return 0 if arena is None else arena.block.size

    def arena(self, size: int) -> Block:
        """Memory for intermediate values. Calls run one after another, so they all share it."""
        if self._arena is None or self._arena.block.size < size:
            self._arena = None
            self._arena = self.empty(ArrayType((size,), np.dtype(np.uint8)))
        return self._arena.block

    @contextmanager
    def arena_in_use(self) -> Iterator[None]:
        """Within the block, calls get another arena: a callback may itself use the device."""
        held, self._arena = self._arena, None
        try:
            yield
        finally:
            self._arena = held

    def release(self) -> None:
        with self.lock:
            self.driver.enter()
            self._arena = None
            self.pool.release()

    def take_flag(self, owner: object) -> NumpyArray:
        """A word in which kernels report a failed index check."""
        with self.lock:
            self.wait()  # a flag's last owner may still have work in the queue
            if not self._flags:
                self._flags.extend(self.driver.shared_words(4 * FLAGS_AT_ONCE).reshape(-1, 4))
            flag = self._flags.pop()
        weakref.finalize(owner, self._flags.append, flag).atexit = False
        return flag

    def wait(self) -> None:
        with self.lock:
            self.driver.enter()
            self.driver.synchronize()
            self.pool.finish_sharing()
            while self.unsettled:
                self.unsettled[-1].settle()  # first, so that an interrupt loses no check
                self.unsettled.pop()

    def _compile_op(
        self, primitive: Primitive, types: tuple[ArrayType, ...], params: tuple[Any, ...]
    ) -> GpuExecutable:
        before, state.source = state.source, observe.CALLER
        try:
            program = stage_closed(lambda *xs: primitive.bind_all(*xs, **dict(params)), types)
        finally:
            state.source = before
        check_sizes(program)
        with observe.timed("compile", primitive.name):
            return self.compile(program)

    def run(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive is slice_p and set(params["steps"]) == {1} and any(params["starts"]):
            # With its starts as operands, one kernel serves `x[0]`, `x[1]` and so on.
            primitive.result_types(args, params)
            dtype = INT32 if max(args[0].shape) < 2**31 else INT64
            count = 1 + max(
                n for n, (a, b) in enumerate(zip(params["sizes"], args[0].shape)) if a != b
            )
            starts = [scalar(start, dtype) for start in params["starts"][:count]]
            return self.run(dynamic_slice_p, [*args, *starts], {"sizes": params["sizes"][:count]})
        arrays = [x if x.home is self else self.adopt(x) for x in args]
        if primitive is reshape_p:
            return arrays[0].viewed(primitive.result_types(args, params)[0])
        results = self._eager(primitive, tuple([x.type for x in args]), tuple(params.items()))(
            arrays
        )
        return results if primitive.multiple else results[0]

    def compile(self, program: Program, donated: frozenset[int] = frozenset()) -> GpuExecutable:
        with self.lock:
            self.driver.enter()  # the first entry makes the context, which one thread must do
        return GpuExecutable(self, program, donated)
