"""Triton source to machine code, on a pool of threads and through the disk cache."""

import gc
import importlib.metadata
import itertools
import linecache
import logging
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from genesis_fn.backends import disk_cache, progress
from genesis_fn.primitives.core import DType
from genesis_fn.primitives.core.dtypes import BFLOAT16, KIND

from .assembler import assembling, describe_assembler
from .chip import Chip
from .commands import Source

log = logging.getLogger(__name__)
DEVICE_OPS = Path(__file__).with_name("device_ops.py")
_OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False, "sanitize_overflow": False}
_NO_WARPGROUPS = "DISABLE_MMA_V3"
_lock = threading.Lock()
_files = itertools.count()


class Binary(NamedTuple):
    cubin: bytes
    shared_bytes: int


class TooLarge(Exception):
    """A kernel needs more shared memory than the chip has."""


def _pointer_type(dtype: DType) -> str:
    prefix = "bf" if dtype == BFLOAT16 else {"f": "fp", "i": "i", "u": "u", "b": "u"}[KIND[dtype]]
    return f"*{prefix}{8 * dtype.itemsize}"


@cache
def _toolchain() -> str:
    """All that decides a binary, apart from its source and the chip."""
    ours = DEVICE_OPS.read_text() + Path(__file__).read_text()
    return f"{importlib.metadata.version('triton')} {describe_assembler()} {ours}"


def compile_with_triton(source: Source, capability: int) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from . import device_ops

    # Triton reads a kernel's text back through `inspect`, which looks in `linecache`.
    file = f"<genesis_fn kernel {next(_files)}>"
    linecache.cache[file] = len(source.text), None, source.text.splitlines(True), file
    names = {name: getattr(device_ops, name) for name in ("triton", "tl", "libdevice")}
    names |= {"ops": device_ops, "__name__": "generated"}
    try:
        exec(compile(source.text, file, "exec"), names)
        signature = {f"p{n}": _pointer_type(dtype) for n, dtype in enumerate(source.pointers)}
        aligned = {(n,): [["tt.divisibility", 16]] for n in range(len(signature))}
        options = {**_OPTIONS, "num_warps": source.warps, "num_stages": source.stages}
        if source.spills:  # left to choose, ptxas may give such a kernel only 32 registers
            options["maxnreg"] = min(255, 2048 // source.warps)
        target = GPUTarget("cuda", capability, 32)
        return triton.compile(ASTSource(names["kernel"], signature, {}, aligned), target, options)
    finally:
        del linecache.cache[file]


def _binary(source: Source, chip: Chip) -> Binary:
    for stages in range(source.stages, 0, -1):
        kernel = compile_with_triton(source._replace(stages=stages), chip.capability)
        if kernel.metadata.shared <= chip.shared_bytes:
            return Binary(kernel.asm["cubin"], kernel.metadata.shared)
        log.info("%d stages need %d bytes of shared memory", stages, kernel.metadata.shared)
    raise TooLarge(f"a kernel needs {kernel.metadata.shared} bytes of shared memory")


def _processors() -> int:
    if hasattr(os, "sched_getaffinity"):  # macOS lacks it
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def _warpgroup_instructions(allowed: bool) -> Iterator[None]:
    """Triton takes this choice only from the environment."""
    ours = not allowed and _NO_WARPGROUPS not in os.environ
    if ours:
        os.environ[_NO_WARPGROUPS] = "1"
    try:
        yield
    finally:
        if ours:
            del os.environ[_NO_WARPGROUPS]


@contextmanager
def _parsing_on_threads() -> Iterator[None]:
    """Before Python 3.11.8, `ast.parse` fails if a collection lets another thread parse too."""
    paused = sys.version_info < (3, 11, 8) and gc.isenabled()
    if paused:
        gc.disable()
    try:
        yield
    finally:
        if paused:
            gc.enable()


def binaries(sources: Iterable[Source], chip: Chip) -> dict[Source, Binary]:
    found, missing = {}, {}
    for source in dict.fromkeys(sources):
        if chip.capability < 90:  # only Hopper lets a kernel start before the last has ended
            portable = source._replace(text=source.text.replace("    ops.start()\n", ""))
        else:
            portable = source
        key = f"{_toolchain()} {chip.capability} {portable}"
        if (entry := disk_cache.read(key)) is not None:
            found[source] = Binary(entry[4:], int.from_bytes(entry[:4]))
        else:
            missing[source] = portable, key
    if missing:

        def build(source: Source) -> None:
            portable, key = missing[source]
            binary = found[source] = _binary(portable, chip)
            disk_cache.write(key, binary.shared_bytes.to_bytes(4) + binary.cubin)
            progress.kernels[0] += 1

        log.info("compiling %d kernels", len(missing))
        with _lock, assembling():
            progress.kernels[:] = 0, len(missing)
            pool = ThreadPoolExecutor(_processors())
            try:
                for warpgroups in (True, False):
                    batch = [source for source in missing if source.warpgroups == warpgroups]
                    with _warpgroup_instructions(warpgroups), _parsing_on_threads():
                        list(pool.map(build, sorted(batch, key=lambda source: -len(source.text))))
            finally:
                pool.shutdown(cancel_futures=True)
                progress.kernels[:] = 0, 0
    return found
