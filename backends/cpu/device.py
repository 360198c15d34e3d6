"""The CPU: eager ops go straight to NumPy."""

import contextvars
from collections.abc import Sequence
from typing import Any

import numpy as np

from genesis_fn.primitives.core import (
    Array,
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

# NumPy keeps its error state in a context variable; running in a copy of this context silences
# floating-point warnings for a tenth of the cost of `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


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
        return _Interpreted(program)


class _Interpreted:
    def __init__(self, program: Program) -> None:
        self.program = program

    def __call__(self, args: Sequence[Any]) -> list[Array]:
        with settings(device=CPU):
            return [HostArray(y.read(), y.type, CPU) for y in self.program(*args)]

    def explain(self) -> Any:
        return str(self.program)


CPU = HostArray.host = CpuDevice()
