"""Which `ptxas` turns PTX into machine code, and what it and LLVM are spared.

The one in Triton's wheel (CUDA 12.8 or 12.9) miscompiles some chains of Hopper's warpgroup matmuls,
so the package depends on NVIDIA's newer one.
"""

import importlib.metadata
import itertools
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

FIXED_IN = 13, 3
_WIDE_ADD = re.compile(r"add\.s64\s+(%rd\d+), (%rd\d+), (-?\d{17,});")
_SUM = re.compile(r"(%[\w.]+) = (?:add|sub|or|zext|sext|trunc) ")
_TRUNCATION = re.compile(r"%([\w.]+) = (trunc [a-z ]*i\d+ (%[\w.]+) to (i\d+))")


@cache
def _package() -> importlib.metadata.Distribution | None:
    """NVIDIA's compiler, unless genesis_fn was installed without its dependencies."""
    found = importlib.metadata.distributions(name="nvidia-cuda-nvcc")
    return next((p for p in found if tuple(map(int, p.version.split(".")[:2])) >= FIXED_IN), None)


def describe_assembler() -> str:
    """What a cached binary depends on."""
    package = _package()
    return f"{package and package.version} {Path(__file__).read_text()}"


def with_narrow_descriptors(ptx: str) -> str:
    """Build each matrix descriptor from 32-bit halves.

    From a run of 64-bit adds to one base, Triton's `ptxas` can read a sum before it has
    computed it. A descriptor's address is 14 bits, so its halves never carry.
    """
    lines = (line for line in ptx.splitlines() if "wgmma.mma_async" in line)
    descriptors = {name for line in lines for name in re.findall(r"%rd\d+", line)}

    def narrowed(add: re.Match[str]) -> str:
        high, low = divmod(int(add[3]) % 2**64, 2**32)
        steps = f"cvt.u32.u64 t, {add[2]}; add.s32 t, t, {low}; mov.b64 {add[1]}, {{t, {high}}};"
        return f"{{ .reg .b32 t; {steps} }}" if add[1] in descriptors else add[0]

    return _WIDE_ADD.sub(narrowed, ptx) if descriptors else ptx


def with_opaque_truncations(llvm_ir: str) -> str:
    """Freeze each truncated sum.

    LLVM moves constants out of addresses, and takes one through a truncation that it wraps in
    (llvm-project pull request 221381). A kernel then reads or writes 256 elements too far on.
    """
    sums = set(_SUM.findall(llvm_ir))

    def frozen(cut: re.Match[str]) -> str:
        steps = f"%cut.{cut[1]} = {cut[2]}\n  %{cut[1]} = freeze {cut[4]} %cut.{cut[1]}"
        return steps if cut[3] in sums else cut[0]

    return _TRUNCATION.sub(frozen, llvm_ir)


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def assembling() -> Iterator[None]:
    """Within the block, Triton assembles in this way, and keeps nothing in its own cache."""
    from triton import knobs
    from triton.backends.nvidia.compiler import CUDABackend
    from triton.compiler import compiler

    def mending(stage: str, mend: Callable[[str], str]) -> Any:
        run = getattr(CUDABackend, stage)
        return _replaced(CUDABackend, stage, lambda b, text, *rest: run(b, mend(text), *rest))

    keys = itertools.count()
    with ExitStack() as stack:
        stack.enter_context(mending("make_ptx", with_opaque_truncations))
        stack.enter_context(mending("make_cubin", with_narrow_descriptors))
        # That cache is unbounded, and its key takes a second: a hash of all of Triton's files.
        stack.enter_context(_replaced(compiler, "get_cache_key", lambda *_, **__: str(next(keys))))
        for group in (knobs.cache, knobs.compilation, knobs.nvidia):
            stack.enter_context(group.scope())
        knobs.cache.dir = stack.enter_context(tempfile.TemporaryDirectory())
        knobs.compilation.store_binary_only = knobs.compilation.disable_line_info = True
        if package := _package():
            knobs.nvidia.ptxas = str(package.locate_file("nvidia/cu13/bin/ptxas"))
        yield
