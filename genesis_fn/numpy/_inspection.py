"""What the array API standard lets a library ask about this one."""

from typing import Any

from genesis_fn.placement import devices
from genesis_fn.primitives.core import Device, DType, default_device, dtypes
from genesis_fn.primitives.core.array import API_VERSIONS

from ._types import isdtype

__array_api_version__ = API_VERSIONS[-1]


class __array_namespace_info__:
    """The capabilities, devices and dtypes of `genesis_fn.numpy`."""

    def capabilities(self) -> dict[str, Any]:
        # Shapes that depend on data work eagerly, but the standard asks about traced code too.
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> Device:
        return default_device()

    def devices(self) -> list[Device]:
        return list(dict.fromkeys([default_device(), *devices(), *devices("cpu")]))

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        return {
            "real floating": dtypes.FLOAT32,
            "complex floating": dtypes.COMPLEX64,
            "integral": dtypes.INT32,
            "indexing": dtypes.INT32,
        }

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, DType]:
        standard = [dtype for dtype in dtypes.KIND if dtype not in dtypes.HALVES]
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
