"""Choosing devices, moving arrays between them, and settings that apply to a block of code."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from genesis_fn.backends.devices import get_device
from genesis_fn.primitives import core
from genesis_fn.primitives.core import Array, Concrete, Device, error, settings, unwrap, wrap
from genesis_fn.transforms.pytrees import flatten

_PRECISIONS = {
    **dict.fromkeys(("float32", "highest"), "float32"),
    **dict.fromkeys(("tensorfloat32", "high", "default", "fastest"), "tensorfloat32"),
    "bfloat16": "bfloat16",
}


def devices(backend: str | None = None) -> list[Device]:
    """The devices of a platform ("cpu", "gpu" or "interpreter"), or of the default one."""
    if backend is None:
        return [Device.find_default()]
    return [get_device("gpu" if backend == "cuda" else backend)]


def device_count(backend: str | None = None) -> int:
    return len(devices(backend))


def default_backend() -> str:
    return Device.find_default().platform


def as_device(device: Device | str | None) -> Device:
    if device is None:
        return core.default_device()
    return device if isinstance(device, Device) else devices(device)[0]


def default_device(device: Device | str | None) -> AbstractContextManager[None]:
    """Within the block, new arrays are made on `device`."""
    return settings(device=None if device is None else as_device(device))


def as_precision(precision: Any) -> str | None:
    """The primitive's name for a precision, given by name or as `lax.Precision`."""
    if precision is None:
        return None
    name = str(getattr(precision, "name", precision)).lower()
    if name not in _PRECISIONS:
        raise error(ValueError, "precision", f"one of {sorted(_PRECISIONS)}", repr(precision))
    return _PRECISIONS[name]


def default_matmul_precision(precision: Any) -> AbstractContextManager[None]:
    """Within the block, float32 matmuls on a GPU may use "tensorfloat32" or "bfloat16"."""
    return settings(precision=as_precision(precision) or "float32")


def disable_jit(disable: bool = True) -> AbstractContextManager[None]:
    """Within the block, jitted functions run op by op, so that a debugger sees real values."""
    return settings(jit_disabled=disable)


def debug_nans(enable: bool = True) -> AbstractContextManager[None]:
    """Within the block, a result with a NaN raises FloatingPointError, naming what made it."""
    return settings(debug_nans=enable)


def device_put(tree: Any, device: Device | str | None = None) -> Any:
    """`tree` with its arrays on `device`. Without one, only host data moves, to the default."""
    target = as_device(device)

    def put(leaf: Any) -> Array:
        if isinstance(leaf, np.ndarray) and leaf.dtype in core.dtypes.KIND and leaf.ndim:
            return target.put(leaf)  # one copy, not two
        array, weak = unwrap(leaf, "device_put")
        if isinstance(array, Concrete) and (device is not None or array.home is None):
            array = target.adopt(array)
        return wrap(array, weak)

    leaves, structure = flatten(tree)
    return structure.unflatten(map(put, leaves))


def device_get(tree: Any) -> Any:
    """`tree` with its arrays as NumPy arrays."""
    leaves, structure = flatten(tree)
    return structure.unflatten(np.asarray(x) if isinstance(x, Array) else x for x in leaves)


def block_until_ready(tree: Any) -> Any:
    """Wait until every array in `tree` has been computed, and return `tree`."""
    waited = set()
    for leaf in flatten(tree)[0]:
        if isinstance(leaf, Array):
            # On a GPU, one wait serves all the arrays that can owe the same index errors.
            kind = (
                (leaf.device, getattr(leaf, "suspects", None))
                if getattr(leaf, "held", None)
                else id(leaf)
            )
            if kind not in waited:
                waited.add(kind)
                leaf.block_until_ready()
    return tree
