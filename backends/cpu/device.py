"""The CPU: eager ops go straight to NumPy."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from genesis_fn.backends.buffers import MOST_HOST_BYTES, refuse_absurd
from genesis_fn.primitives.core import (
    ArrayType,
    Device,
    Executable,
    HostArray,
    NumpyArray,
    Params,
    Primitive,
    Program,
    settings,
)

from .runtime import QUIET

MOST_SIGNATURES = 4096
_NDARRAY, _TYPE, _DATA = np.ndarray, attrgetter("type"), attrgetter("data")
_result_types: dict[Any, ArrayType] = {}  # checking operands takes longer than a small op


def _remember(key: Any, type: ArrayType) -> ArrayType:
    refuse_absurd(type, MOST_HOST_BYTES)  # NumPy would make a view of any size
    if len(_result_types) >= MOST_SIGNATURES:
        _result_types.clear()
    _result_types[key] = type
    return type


class CpuDevice(Device):
    platform = "cpu"

    def put(self, data: NumpyArray) -> HostArray:
        return HostArray(np.array(data, order="C"), ArrayType(data.shape, data.dtype), self)

    def run(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        # One and two operands are written out: on a small array, a loop costs as much as the op.
        key: tuple[Any, ...]
        call: tuple[Any, ...]
        if len(args) == 2:
            x, y = args
            key, call = (primitive, x.type, y.type), (primitive.forward, x.data, y.data)
        elif len(args) == 1:
            key, call = (primitive, args[0].type), (primitive.forward, args[0].data)
        else:
            key, call = (primitive, *map(_TYPE, args)), (primitive.forward, *map(_DATA, args))
        if params:
            key += tuple(params.items())
        try:
            type = _result_types.get(key)
        except TypeError:  # a param that cannot be hashed
            return self._run_general(primitive, args, params)
        if type is None:
            if primitive.multiple or primitive.forward is None:
                return self._run_general(primitive, args, params)
            type = _remember(key, primitive.result_types(args, params)[0])
        result = QUIET.copy().run(*call, **params) if params else QUIET.copy().run(*call)
        if result.__class__ is not _NDARRAY or result.dtype is not type.dtype:
            result = QUIET.copy().run(np.asarray, result, type.dtype)
        return HostArray(result, type, self)

    def _run_general(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        types = primitive.result_types(args, params)
        if primitive.forward is None:
            assert primitive.expand is not None
            with settings(device=self):
                return primitive.expand(*args, **params)
        quietly = QUIET.copy().run
        result = quietly(primitive.forward, *[arg.data for arg in args], **params)
        pairs = zip(result if primitive.multiple else [result], types)
        results = [HostArray(quietly(np.asarray, y, t.dtype), t, self) for y, t in pairs]
        return results if primitive.multiple else results[0]

    def compile(self, program: Program, donated: frozenset[int] = frozenset()) -> Executable:
        from .executable import CpuExecutable  # the compiler is imported on first use

        return CpuExecutable(program, donated)


CPU = HostArray.host = CpuDevice()
