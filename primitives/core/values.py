"""How users' numbers and NumPy arrays become `Array`s."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from .array import Array, NumpyArray
from .concrete import Device, HostArray
from .dtypes import COMPLEX128, FLOAT64, INT64, KIND, UINT64, DType, narrowed
from .errors import error
from .sizes import Symbolic
from .types import ArrayType


class Weak(Array):
    """A value made of Python or NumPy scalars, which takes the dtype of an array that it meets.

    `value` may hold 64 bits while `dtype` says 32. Primitives never see a `Weak`.
    """

    __slots__ = ("value",)

    def __init__(self, value: Array) -> None:
        self.value = value
        self.type = ArrayType(value.type.shape, narrowed(value.type.dtype))

    @property
    def device(self) -> Device:
        return self.value.device

    @property
    def weak_type(self) -> bool:
        return True

    @property
    def origin(self) -> object:
        return getattr(self.value, "origin", None)

    def read(self, purpose: str = "np.asarray") -> NumpyArray:
        return converted(self.value.read(purpose), self.dtype)

    def block_until_ready(self) -> Array:
        self.value.block_until_ready()
        return self

    def delete(self) -> None:
        self.value.delete()

    def is_deleted(self) -> bool:
        return self.value.is_deleted()

    @property
    def _is_concrete(self) -> bool:
        return self.value._is_concrete

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Weak, (self.value,)

    def __dlpack__(self, **options: Any) -> Any:
        return operand(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return operand(self).__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> Any:
        if self.value.dtype != self.dtype:  # a narrowed copy would not outlive this call
            raise AttributeError("__cuda_array_interface__")
        return self.value.__cuda_array_interface__  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return super().__repr__() if self._is_concrete else repr(self.value)

    def __str__(self) -> str:
        return super().__str__() if self._is_concrete else repr(self.value)


def converted(data: NumpyArray, dtype: DType) -> NumpyArray:
    """A weak value in `dtype`. An integer that does not fit is an error, as in NumPy."""
    if data.dtype == dtype:
        return data
    with np.errstate(all="ignore"):
        result = data.astype(dtype)
    if KIND[dtype] in "iu" and KIND[data.dtype] in "iu" and (result != data).any():
        raise error(OverflowError, "integer", f"a value that fits in {dtype}", data)
    return result


@lru_cache(maxsize=4096)
def _interned(bits: bytes, dtype: DType) -> HostArray:
    return HostArray(np.frombuffer(bits, dtype).reshape(()), ArrayType((), dtype), None)


@lru_cache(maxsize=4096, typed=True)
def _number(value: float, dtype: DType) -> HostArray:
    return scalar(np.asarray(value), dtype)


def scalar(value: Any, dtype: DType) -> HostArray:
    """A constant. Equal bits give the same object, so that expressions using it merge."""
    if type(value) is int or (type(value) is float and value):  # 0.0 would be taken for -0.0
        return _number(value, dtype)
    if isinstance(value, Symbolic):
        return value.as_array(dtype)  # type: ignore[return-value]
    return _interned(converted(np.asarray(value), dtype).tobytes(), dtype)


def constant(data: NumpyArray) -> HostArray:
    """A copy of `data`, which later writes to `data` do not reach."""
    dtype = data.dtype.newbyteorder("=")
    if dtype not in KIND:
        raise error(TypeError, "array", "a bool, integer, floating or complex dtype", data.dtype)
    if not data.ndim:
        return scalar(data, dtype)
    return HostArray(np.array(data, dtype, order="C"), ArrayType(data.shape, dtype), None)


def unwrap(value: Any, op: object = "array") -> tuple[Array, bool]:
    """`value` as an array with all its bits, and whether it is weak."""
    if isinstance(value, Array):
        return (value.value, True) if type(value) is Weak else (value, False)
    if isinstance(value, float):
        return scalar(value, FLOAT64), True
    if isinstance(value, bool | np.bool_):
        return constant(np.asarray(value)), False
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise error(OverflowError, str(op), "an integer that fits in 64 bits", value)
        return scalar(value, INT64 if value < 2**63 else UINT64), True
    if isinstance(value, complex):
        return scalar(value, COMPLEX128), True
    if isinstance(value, np.ndarray | np.generic):
        return constant(np.asarray(value)), isinstance(value, np.generic)
    if isinstance(value, Symbolic):
        return value.as_array(INT64), True
    hint = " (convert it with numpy.array)" if isinstance(value, list | tuple) else ""
    raise error(TypeError, str(op), "an array or a number", type(value).__name__ + hint)


def wrap(value: Array, weak: bool) -> Array:
    return Weak(value) if weak else value


def operand(value: Any, op: object = "array") -> Array:
    """`value` as an array that primitives accept; weak values settle on their 32-bit dtype."""
    if isinstance(value, Array) and type(value) is not Weak:
        return value
    array, weak = unwrap(value, op)
    return settle(array, narrowed(array.dtype)) if weak else array


def settle(weak_value: Array, dtype: DType) -> Array:
    """The content of a weak value, in the dtype that was decided for it."""
    if weak_value.type.dtype == dtype:
        return weak_value
    if isinstance(weak_value, HostArray) and weak_value.home is None and not weak_value.type.shape:
        return scalar(weak_value.data, dtype)
    from .primitive import REGISTRY

    return REGISTRY["cast"].bind(weak_value, dtype=dtype)
