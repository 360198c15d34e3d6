"""The CPU: eager ops go straight to NumPy."""

from collections.abc import Sequence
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
_result_types: dict[Any, ArrayType] = {}  # checking operands takes longer than a small op


class CpuDevice(Device):
    platform = "cpu"

    def put(self, data: NumpyArray) -> HostArray:
        return HostArray(np.array(data, order="C"), ArrayType(data.shape, data.dtype), self)

    def run(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive.multiple or primitive.forward is None:
            return self._run_general(primitive, args, params)
        key, arrays = [primitive, *params.items()], []
        for arg in args:
            key.append(arg.type)
            arrays.append(arg.data)
        try:
            type = _result_types[tuple(key)]
        except KeyError:
            if len(_result_types) >= MOST_SIGNATURES:
                _result_types.clear()
            type = primitive.result_types(args, params)[0]
            refuse_absurd(type, MOST_HOST_BYTES)  # NumPy would make a view of any size
            _result_types[tuple(key)] = type
        except TypeError:  # a param that cannot be hashed
            return self._run_general(primitive, args, params)
        quietly = QUIET.copy().run
        result = quietly(primitive.forward, *arrays, **params)
        if result.__class__ is not np.ndarray or result.dtype is not type.dtype:
            result = quietly(np.asarray, result, type.dtype)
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
