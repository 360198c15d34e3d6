"""Which devices there are, and which is the default."""

import os
from functools import cache

from genesis_fn.primitives.core import Device, error

from .cpu.device import CPU

PLATFORMS = ("cpu", "gpu", "interpreter")


@cache
def get_device(platform: str) -> Device:
    """The device of a platform. For "gpu" it raises RuntimeError, with the cause, if none works."""
    if platform == "cpu":
        return CPU
    if platform not in PLATFORMS:
        raise error(ValueError, "device", f"one of {PLATFORMS}", repr(platform))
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
        return get_device(platform)
    try:
        return get_device("gpu")
    except RuntimeError:
        return CPU


Device.find_default = find_default
