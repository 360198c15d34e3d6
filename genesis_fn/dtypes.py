"""Questions about dtypes, including those of random keys."""

from typing import Any

import numpy as np

from genesis_fn.numpy import finfo, iinfo, issubdtype, result_type
from genesis_fn.primitives.core.dtypes import DType, as_dtype, numpy_dtype

__all__ = [
    "canonicalize_dtype", "extended", "finfo", "iinfo", "issubdtype", "prng_key",
    "result_type", "scalar_type_of",
]  # fmt: skip


def __getattr__(name: str) -> type:
    if name == "bfloat16":  # slow to load, and `random` needs only the rest of this module
        return numpy_dtype(name).type
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class extended(np.generic):
    """For `issubdtype`: the dtypes that NumPy does not have."""


class prng_key(extended):
    """For `issubdtype`: the dtype of `random.key`."""


def canonicalize_dtype(dtype: Any) -> DType:
    """The dtype of an array made with `dtype=dtype`. 64-bit types stay as they are."""
    return as_dtype(dtype)


def scalar_type_of(x: Any) -> type:
    """`bool`, `int`, `float` or `complex`: the type of one element of `x` as a Python number."""
    return type(np.zeros((), result_type(x)).item())
