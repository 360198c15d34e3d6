"""`python -m genesis_fn` describes the installation; `validate FILE` checks an exported program."""

import argparse
import importlib.metadata
import os
import platform
import sys
from collections.abc import Iterator, Sequence

import genesis_fn
from genesis_fn.backends import disk_cache
from genesis_fn.backends.devices import find_default, get_device
from genesis_fn.backends.gpu.device import GpuDevice
from genesis_fn.backends.report import printable


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _gpu() -> str:
    try:
        device = get_device("gpu")
    except RuntimeError as reason:
        return str(reason)
    assert isinstance(device, GpuDevice)
    chip = device.driver.chip
    return f"{device.driver.name}, sm_{chip.capability}, {chip.processors} multiprocessors"


def _default_device() -> tuple[str, bool]:
    try:
        device = find_default()
    except (RuntimeError, ValueError) as reason:
        return f"none: {str(reason).splitlines()[0]}", False
    if os.environ.get("GENESIS_FN_DEVICE"):
        return f"{device}, as GENESIS_FN_DEVICE asks", True
    return f"{device}, as {'no' if device.platform == 'cpu' else 'a'} GPU can be used", True


def _facts(default_device: str) -> Iterator[tuple[str, object]]:
    yield "genesis_fn", genesis_fn.__version__
    yield "Python", f"{platform.python_version()} on {platform.platform()}"
    yield from ((name, _version(name)) for name in ("numpy", "scipy", "triton", "cuda-bindings"))
    yield "CPU", f"{platform.machine()}, {os.cpu_count()} cores"
    yield "GPU", _gpu()
    yield "Default device", default_device
    sizes = [status.st_size for _, status in disk_cache.entries()]
    used = f"{sum(sizes) / 2**20:.1f} of {disk_cache.MOST_BYTES >> 20} MiB"
    yield "Kernel cache", f"{disk_cache.folder()}: {len(sizes)} kernels, {used}"
    yield from sorted(item for item in os.environ.items() if item[0].startswith("GENESIS_FN_"))


def main(argv: Sequence[str]) -> int:
    if list(argv[:1]) == ["validate"]:
        from genesis_fn import export

        return export.main(argv[1:])
    parser = argparse.ArgumentParser(
        "python -m genesis_fn",
        usage="%(prog)s [validate FILE...]",
        description="Show versions, devices and the kernel cache, or check exported programs.",
    )
    parser.parse_args(argv)
    default_device, works = _default_device()
    for name, value in _facts(default_device):
        print(printable(f"{name:<19} {value}"))
    return 0 if works else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
