"""Element types, and questions about them."""

import builtins
from importlib import import_module
from typing import Any

import numpy as np

from genesis_fn.primitives.core import Array, DType, dtypes, error, unwrap
from genesis_fn.primitives.promotion import common_dtype
from genesis_fn.typing import ArrayLike, DTypeLike

from ._creation import asarray

__all__ = [
    "bfloat16", "bool", "bool_", "can_cast", "cdouble", "complex64", "complex128", "complex_",
    "complexfloating", "csingle", "double", "finfo", "float16", "float32", "float64",
    "float_", "floating", "generic", "iinfo", "inexact", "int8", "int16", "int32", "int64", "int_",
    "integer", "iscomplexobj", "isdtype", "isrealobj", "isscalar", "issubdtype", "number",
    "promote_types", "result_type", "signedinteger", "single", "uint", "uint8", "uint16", "uint32",
    "uint64", "unsignedinteger",
]  # fmt: skip


class _ScalarType(type):
    """`float32` and its kin name a dtype, and convert to it when called."""

    @property
    def dtype(cls) -> DType:
        return dtypes.numpy_dtype(cls.__name__)

    def __call__(cls, value: Any = 0) -> Array:
        return asarray(value, cls.dtype)

    def __eq__(cls, other: object) -> builtins.bool:
        return (
            cls is other
            or cls.dtype.type is other
            or (isinstance(other, np.dtype) and cls.dtype == other)
        )

    def __ne__(cls, other: object) -> builtins.bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: object) -> builtins.bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(name: str) -> _ScalarType:
    return _ScalarType(name, (), {"__module__": "genesis_fn.numpy"})


bool = bool_ = _scalar_type("bool")
int8, int16, int32, int64 = map(_scalar_type, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(_scalar_type, ("uint8", "uint16", "uint32", "uint64"))
bfloat16, float16 = map(_scalar_type, ("bfloat16", "float16"))
float32, float64 = map(_scalar_type, ("float32", "float64"))
complex64, complex128 = map(_scalar_type, ("complex64", "complex128"))
int_, uint, float_, complex_ = int32, uint32, float32, complex64
single, double, csingle, cdouble = float32, float64, complex64, complex128

generic, number = np.generic, np.number
integer, signedinteger, unsignedinteger = np.integer, np.signedinteger, np.unsignedinteger
inexact, floating, complexfloating = np.inexact, np.floating, np.complexfloating

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype_and_weakness(value: Any) -> tuple[DType, builtins.bool]:
    if isinstance(value, Array | np.generic | int | float | complex):
        x, weak = unwrap(value)
        return x.dtype, weak
    if value is int or value is float or value is complex:
        return np.dtype(value), True
    return dtypes.as_dtype(
        value if isinstance(value, type) else getattr(value, "dtype", value)
    ), False


def result_type(*args: ArrayLike | DTypeLike) -> DType:
    """The dtype of an arithmetic op on these arrays, numbers and dtypes."""
    if not args:
        raise error(ValueError, "result_type", "at least one array or dtype", "none")
    result, weak = common_dtype(tuple(map(_dtype_and_weakness, args)))
    return dtypes.narrowed(result) if weak else result


def promote_types(a: DTypeLike, b: DTypeLike) -> DType:
    """The dtype of an arithmetic op on arrays of the two dtypes."""
    return result_type(a, b)


def can_cast(from_: Any, to: DTypeLike, casting: Any = "safe") -> builtins.bool:
    """Whether NumPy's `casting` rule allows the conversion."""
    return np.can_cast(result_type(from_), dtypes.as_dtype(to), casting)


def issubdtype(arg1: Any, arg2: Any) -> builtins.bool:
    """Whether `arg1` is `arg2` or lies below it in NumPy's hierarchy, where bfloat16 is a float."""
    low, high = (
        arg if isinstance(arg, type) and issubclass(arg, np.generic) else _scalar_class(arg)
        for arg in (arg1, arg2)
    )
    return issubclass(low, high) or (low.__name__ == "bfloat16" and issubclass(np.floating, high))


def _scalar_class(spec: Any) -> type:
    # A random key's dtype is no NumPy dtype, but has a `type` as they do.
    found: type = getattr(spec, "type", None) or dtypes.numpy_dtype(spec).type
    return found


def isdtype(dtype: DTypeLike, kind: Any) -> builtins.bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "integral", or a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return dtypes.as_dtype(dtype) == dtypes.as_dtype(kind)
    if kind not in _KINDS:
        raise error(ValueError, "isdtype", f"a dtype or one of {list(_KINDS)}", repr(kind))
    return dtypes.KIND[dtypes.as_dtype(dtype)] in _KINDS[kind]


def finfo(dtype: ArrayLike | DTypeLike) -> Any:
    """The limits of a floating dtype."""
    found = result_type(dtype)
    return (import_module("ml_dtypes") if found.name == "bfloat16" else np).finfo(found)


def iinfo(dtype: ArrayLike | DTypeLike) -> Any:
    """The limits of an integer dtype."""
    return np.iinfo(result_type(dtype))


def iscomplexobj(x: Any) -> builtins.bool:
    """Whether `x` has a complex dtype."""
    return x is not None and np.iscomplexobj(x)


def isrealobj(x: Any) -> builtins.bool:
    """Whether `x` has a dtype that is not complex."""
    return not iscomplexobj(x)


def isscalar(element: Any) -> builtins.bool:
    """Whether `element` is a number or an array without axes."""
    return np.isscalar(element) or (isinstance(element, Array | np.ndarray) and not element.ndim)
