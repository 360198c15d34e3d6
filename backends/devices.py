"""Which devices there are, and which is the default."""

import logging
import os
import threading
from functools import cache

from genesis_fn.primitives.core import Device, error

from .cpu.device import CPU

log = logging.getLogger(__name__)
PLATFORMS = ("cpu", "gpu", "interpreter")
_devices: dict[str, Device] = {"cpu": CPU}
_lock = threading.Lock()  # threads that start together must get the same device


def get_device(platform: str) -> Device:
    """The device of a platform. For "gpu" it raises RuntimeError, with the cause, if none works."""
    if platform not in PLATFORMS:
        raise error(ValueError, "device", f"one of {PLATFORMS}", repr(platform))
    if platform not in _devices:
        with _lock:
            if platform not in _devices:
                _devices[platform] = _open(platform)
    return _devices[platform]


def _open(platform: str) -> Device:
    if platform == "interpreter":
        from .gpu.interpreter import Interpreter as Driver
    else:
        from .gpu.cuda import Cuda as Driver  # type: ignore[assignment]
    driver = Driver()
    from .gpu.device import GpuDevice

    return GpuDevice(platform, driver)


@cache
def find_default() -> Device:
    if platform := os.environ.get("GENESIS_FN_DEVICE"):
        if platform not in PLATFORMS:
            raise error(ValueError, "GENESIS_FN_DEVICE", f"one of {PLATFORMS}", repr(platform))
        return get_device(platform)
    try:
        return get_device("gpu")
    except RuntimeError as reason:
        log.info("using the CPU, as %s", reason)
        return CPU


Device.find_default = find_default
