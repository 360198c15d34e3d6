"""`grad`, `vmap` and `jit` over NumPy-style programs, compiled to Triton kernels or to NumPy."""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from typing import Any as _Any

from . import numpy as numpy
from .placement import block_until_ready as block_until_ready
from .placement import debug_nans as debug_nans
from .placement import default_backend as default_backend
from .placement import default_device as default_device
from .placement import default_matmul_precision as default_matmul_precision
from .placement import device_count as device_count
from .placement import device_get as device_get
from .placement import device_put as device_put
from .placement import devices as devices
from .placement import disable_jit as disable_jit
from .primitives.core import Array as Array
from .primitives.core import ArrayType as ArrayType
from .primitives.core import Device as Device
from .primitives.core import Primitive as Primitive
from .primitives.elementwise import Elementwise as Elementwise
from .transforms.public import *  # noqa: F403
from .transforms.recompiles import RecompileWarning as RecompileWarning

__version__ = "0.1.0"

local_devices, local_device_count = devices, device_count

_LOADED_LATER = {
    "save": "checkpoints.save",
    "load": "checkpoints.load",
    "process_index": "distributed.rank",
    "process_count": "distributed.world_size",
}
_INSTEAD = {
    **dict.fromkeys(
        ("pmap", "shard_map", "sharding", "make_mesh"),
        "run a process for each device, with distributed.spmd(f, axis_name)",
    ),
    "enable_x64": "give the inputs dtype=float64, which they keep",
}


def __getattr__(name: str) -> _Any:
    """Submodules load on first use, which keeps `import genesis_fn` quick."""
    if name in _LOADED_LATER:
        module, _, function = _LOADED_LATER[name].partition(".")
        return getattr(_import_module(f".{module}", __name__), function)
    if name.startswith("_") or _find_spec(f"{__name__}.{name}") is None:
        advice = f"; {_INSTEAD[name]}" if name in _INSTEAD else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")
    return _import_module(f".{name}", __name__)
