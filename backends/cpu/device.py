"""The CPU: eager ops go straight to NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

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


class CpuDevice(Device):
    platform = "cpu"

    def put(self, data: NumpyArray) -> HostArray:
        return HostArray(np.array(data, order="C"), ArrayType(data.shape, data.dtype), self)

    def run(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        types = primitive.result_types(args, params)
        if primitive.forward is None:
            assert primitive.expand is not None
            with settings(device=self):
                return primitive.expand(*args, **params)
        result = QUIET.copy().run(primitive.forward, *[arg.data for arg in args], **params)
        if primitive.multiple:
            return [HostArray(np.asarray(y, t.dtype), t, self) for y, t in zip(result, types)]
        return HostArray(np.asarray(result, types[0].dtype), types[0], self)

    def compile(self, program: Program, donated: frozenset[int] = frozenset()) -> Executable:
        from .executable import CpuExecutable  # the compiler is imported on first use

        return CpuExecutable(program, donated)


CPU = HostArray.host = CpuDevice()
