"""cuSOLVER, cuBLAS and cuFFT, through the bindings in nvmath-python."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from nvmath.bindings import cublas, cufft, cusolverDn

from genesis_fn.primitives.core import DType

if TYPE_CHECKING:
    from .cuda import Cuda

BLAS_WORKSPACE = 32 << 20
MOST_PLANS = 64
_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_TRANSFORMS = {"fft": ("c2c", "z2z"), "rfft": ("r2c", "d2z"), "irfft": ("c2r", "z2d")}
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd"}
# For each of a routine's first arguments, LAPACK's letters in the order of NVIDIA's enum.
_ENUMS = {"potrf": ["LU"], "syevd": ["NV", "LU"], "trsm": ["LR", "LU", "NTC", "NU"]}


@cache
def handle(driver: "Cuda", library: str) -> Any:
    """Loads a library. With one stream and their default modes, its results repeat bit for bit."""
    bindings = {"cublas": cublas, "cufft": cufft, "cusolver": cusolverDn}[library]
    try:
        if bindings is cufft:
            return cufft.get_version()
        made = bindings.create()
    except RuntimeError as failure:  # the bindings are there, and the library is not
        raise ImportError(str(failure).partition("\n")[0]) from None
    bindings.set_stream(made, int(driver.stream))
    return made


class _Plan:
    def __init__(self, driver: "Cuda", kind: str, n: int, count: int) -> None:
        self.handle = cufft.create()
        driver.dispose_with(self, lambda plan: [cufft.destroy(plan)], self.handle)
        cufft.set_auto_allocation(self.handle, 0)
        half = n if kind[0] == kind[2] else n // 2 + 1
        given, made = (half if letter in "cz" else n for letter in kind[::2])
        layouts = [given], 1, given, [made], 1, made, cufft.Type[kind.upper()]
        self.workspace = cufft.make_plan_many64(self.handle, 1, [n], *layouts, count)
        cufft.set_stream(self.handle, int(driver.stream))


_plan = lru_cache(MOST_PLANS)(_Plan)


def enqueue(
    driver: "Cuda", name: str, dtype: DType, args: Sequence[Any], workspace: Callable[[int], int]
) -> None:
    prefix = _PREFIXES[dtype.name]
    if name in _TRANSFORMS:
        kind = _TRANSFORMS[name][prefix in "dz"]
        plan = _plan(driver, kind, *args[:2])
        cufft.set_work_area(plan.handle, workspace(plan.workspace))
        getattr(cufft, f"exec_{kind}")(plan.handle, *args[2:], *[-1] * (name == "fft"))
        return
    enums = [letters.index(x) for letters, x in zip(_ENUMS.get(name, ()), args)]
    args = [*enums, *(ord(x) if isinstance(x, str) else x for x in args[len(enums) :])]
    if name == "trsm":
        blas, one = handle(driver, "cublas"), np.ones(1, dtype)
        cublas.set_workspace(blas, workspace(BLAS_WORKSPACE), BLAS_WORKSPACE)
        getattr(cublas, f"{prefix}trsm")(blas, *args[:6], one.ctypes.data, *args[6:])
        return
    solver, (*args, info) = handle(driver, "cusolver"), args
    routine = prefix + (_COMPLEX_NAMES.get(name, name) if dtype.kind == "c" else name)
    sizes = {"getrf": args[:4], "geqrf": args[:4], "gesvd": args[2:4]}.get(name, args)
    length = getattr(cusolverDn, f"{routine}_buffer_size")(solver, *sizes)
    work = workspace(length * dtype.itemsize)
    if name == "getrf":
        args.insert(4, work)
    else:
        args += [work, length, 0] if name == "gesvd" else [work, length]
    getattr(cusolverDn, routine)(solver, *args, info)
