"""The element types and how they combine."""

from collections.abc import Iterator
from functools import cache
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
UINT32, UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)
FLOAT16 = np.dtype(np.float16)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)


@cache
def bfloat16() -> DType:
    """Loaded on first use: importing ml_dtypes takes longer than importing all the rest."""
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    INEXACT.add(dtype)
    HALVES.add(dtype)
    KIND[dtype] = "f"
    return dtype


class _Kinds(dict[DType, str]):
    """Every array's dtype is looked up here first, so a miss is where bfloat16 gets loaded."""

    def __missing__(self, dtype: DType) -> str:
        if getattr(dtype, "name", "") == "bfloat16" and dtype == bfloat16():
            return "f"
        raise KeyError(dtype)

    def get(self, dtype: Any, default: Any = None) -> Any:
        try:
            return self[dtype]
        except KeyError:
            return default

    def __contains__(self, dtype: object) -> bool:
        return self.get(dtype) is not None

    def __iter__(self) -> Iterator[DType]:
        bfloat16()
        return super().__iter__()


# NumPy's kind letters, except that bfloat16 is a float like any other.
KIND = _Kinds({np.dtype(code): np.dtype(code).kind for code in "?bhiqBHIQefdFD"})
KIND_NAMES = {"b": "bool", "i": "signed", "u": "unsigned", "f": "floating", "c": "complex"}
RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
INEXACT = {dtype for dtype, kind in KIND.items() if kind in "fc"}
HALVES = {FLOAT16}
BFLOAT16: DType

_PYTHON_DEFAULTS: dict[Any, DType] = {int: INT32, float: FLOAT32, complex: COMPLEX64}
_PYTHON_DEFAULTS |= {kind.__name__: dtype for kind, dtype in _PYTHON_DEFAULTS.items()}
_PYTHON_DEFAULTS[None] = FLOAT32
_NARROWED: dict[DType, DType] = {INT64: INT32, FLOAT64: FLOAT32, COMPLEX128: COMPLEX64}


def __getattr__(name: str) -> DType:
    if name == "BFLOAT16":
        return bfloat16()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def numpy_dtype(spec: Any) -> DType:
    """`np.dtype`, which knows the name "bfloat16" only once that is loaded."""
    return bfloat16() if isinstance(spec, str) and spec == "bfloat16" else np.dtype(spec)


def as_dtype(spec: Any) -> DType:
    """The supported dtype that `spec` names; Python's number types mean 32 bits, None float32."""
    if (spec is None or isinstance(spec, (type, str))) and spec in _PYTHON_DEFAULTS:
        return _PYTHON_DEFAULTS[spec]
    dtype = numpy_dtype(spec)
    if dtype not in KIND:
        raise TypeError(f"expected a bool, integer, floating or complex dtype, got {dtype}")
    return dtype


def narrowed(dtype: DType) -> DType:
    """The dtype that a scalar held in `dtype` takes when no array decides for it."""
    return _NARROWED.get(dtype, dtype)


def accumulator(dtype: DType) -> DType:
    """The dtype in which sums and transcendental functions of `dtype` are computed."""
    return FLOAT32 if dtype in HALVES else dtype


def inexact(dtype: DType) -> DType:
    """The dtype of `sin(x)` or `x / y` for operands of `dtype`."""
    if dtype in INEXACT:
        return dtype
    return FLOAT64 if dtype.itemsize == 8 else FLOAT32


def real_part(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if KIND[dtype] == "c" else dtype


def with_imaginary_part(dtype: DType) -> DType:
    return COMPLEX128 if dtype in (FLOAT64, COMPLEX128) else COMPLEX64


@cache
def promote_types(a: DType, b: DType) -> DType:
    """The dtype of an op on arrays of `a` and `b`. An integer never widens a float."""
    low, high = sorted((a, b), key=lambda dtype: RANK[KIND[dtype]])
    if low == high or (low not in INEXACT and RANK[KIND[low]] < RANK[KIND[high]]):
        return high
    return np.promote_types(*(accumulator(dtype) for dtype in (a, b)))


def extreme(dtype: DType, highest: bool) -> Any:
    """The value that no other value of `dtype` is above, or below."""
    if dtype == BOOL:
        return highest
    if dtype in INEXACT:
        return np.inf if highest else -np.inf
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
