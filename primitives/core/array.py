"""`Array`, the base of concrete and traced values, and the methods that users call on it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .dtypes import DType
from .errors import error
from .types import ArrayType, Shape

if TYPE_CHECKING:
    from .concrete import Device

NumpyArray: TypeAlias = npt.NDArray[Any]
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")  # of the array API standard

# `genesis_fn.numpy` fills this in, so that methods reach it without an upward import.
numpy_api: Any = SimpleNamespace()


def _method(name: str) -> Callable[..., Array]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Array:
        return getattr(numpy_api, name)(self, *args, **kwargs)  # type: ignore[no-any-return]

    method.__name__ = name
    method.__doc__ = f"See `genesis_fn.numpy.{name}`."
    return method


def _property(name: str) -> Any:
    return property(_method(name))


_reshape, _transpose = _method("reshape"), _method("transpose")
_asarray, _round = _method("asarray"), _method("round")

# Lists and tuples are here to be refused: `x == [1, 2]` would otherwise be False.
_OPERANDS = (int, float, complex, np.ndarray, np.generic, list, tuple)


def _operator(name: str, reflected: bool = False) -> Callable[[Array, Any], Array]:
    def method(self: Array, other: Any) -> Any:
        # A symbolic size, which has `as_array`, is a number too.
        if not (isinstance(other, (Array, _OPERANDS)) or hasattr(other, "as_array")):
            return NotImplemented
        function = getattr(numpy_api, name)
        return function(other, self) if reflected else function(self, other)

    return method


class Array:
    """An immutable array: on a device, or standing for one inside a transformation."""

    __slots__ = ("__weakref__", "type")
    __array_priority__ = 100
    type: ArrayType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> Device:
        raise NotImplementedError

    @property
    def weak_type(self) -> bool:
        """Whether the array came from Python numbers, and takes the dtype of one that it meets."""
        return False

    @property
    def T(self) -> Array:
        return self.transpose()

    mT = _property("matrix_transpose")
    real, imag = _property("real"), _property("imag")

    @property
    def at(self) -> Any:
        """Indexed reads and updated copies: `x.at[i].set(y)`, `.add`, `.get` and so on."""
        return numpy_api.At(self)

    def reshape(self, *shape: Any, order: str = "C") -> Array:
        """See `genesis_fn.numpy.reshape`. The sizes may be separate arguments."""
        return _reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Array:
        """See `genesis_fn.numpy.transpose`. The axes may be separate arguments."""
        return _transpose(self, axes[0] if len(axes) == 1 else axes or None)

    all, any = _method("all"), _method("any")
    argmax, argmin = _method("argmax"), _method("argmin")
    argpartition, argsort = _method("argpartition"), _method("argsort")
    astype, copy = _method("astype"), _method("copy")
    choose, compress = _method("choose"), _method("compress")
    clip, round = _method("clip"), _method("round")
    conj, conjugate = _method("conj"), _method("conjugate")
    cumprod, cumsum = _method("cumprod"), _method("cumsum")
    diagonal, trace = _method("diagonal"), _method("trace")
    dot, take = _method("dot"), _method("take")
    flatten, ravel = _method("ravel"), _method("ravel")
    max, min, ptp = _method("max"), _method("min"), _method("ptp")
    mean, std, var = _method("mean"), _method("std"), _method("var")
    nonzero, repeat = _method("nonzero"), _method("repeat")
    prod, sum = _method("prod"), _method("sum")
    searchsorted, sort = _method("searchsorted"), _method("sort")
    squeeze, swapaxes = _method("squeeze"), _method("swapaxes")
    view = _method("view")

    def read(self, purpose: str = "np.asarray") -> NumpyArray:
        """The value on the host, not to be written to. `purpose` is for a tracer's error."""
        raise NotImplementedError

    def block_until_ready(self) -> Array:
        return self

    def delete(self) -> None:
        """Free the array's memory now. Using the array afterwards raises."""
        raise error(TypeError, "delete", "an array with a value", repr(self), self)

    def is_deleted(self) -> bool:
        return False

    def devices(self) -> set[Device]:
        return {self.device}

    def to_device(self, device: Device | str, /, *, stream: None = None) -> Array:
        if stream is not None:
            raise error(ValueError, "to_device", "no stream", stream)
        return _asarray(self, device=device)

    def tobytes(self, order: Any = "C") -> bytes:
        return self.read("tobytes()").tobytes(order)

    @property
    def _is_concrete(self) -> bool:
        return hasattr(self, "home")

    def __copy__(self) -> Array:
        return self.copy() if self._is_concrete else self

    def __deepcopy__(self, memo: Any) -> Array:
        return self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle holds the value alone, which loads onto the default device."""
        if self._is_concrete or hasattr(self, "origin"):  # reading a tracer explains the mistake
            return numpy_api.asarray, (np.asarray(self.read("pickle"), order="C"),)
        return super().__reduce_ex__(protocol)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Share host memory with another library. A device's arrays override this."""
        data = self.read("DLPack export")
        # Some consumers refuse gaps, repeats and reversals, and old ones read-only memory.
        strided = not data.transpose(np.argsort(data.strides)).flags.f_contiguous
        if strided or not (data.flags.writeable or (data.ndim and max_version and max_version[0])):
            if copy is False:
                raise error(BufferError, "DLPack export", "memory that can be shared", "a view")
            data, copy = data.copy(), None
        return data.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.read("DLPack export").__dlpack_device__()

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise error(ValueError, "api_version", f"one of {API_VERSIONS}", repr(api_version))
        return numpy_api.namespace

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumpyArray:
        view = self.read().view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def _scalar(self, purpose: str) -> Any:
        value = self.read(purpose)
        if value.size != 1:
            kind = ValueError if purpose.startswith("bool") else TypeError
            raise error(kind, purpose, "an array of one element", self.type, self)
        return value.item()

    def item(self, *position: Any) -> Any:
        return self.read("item()").item(*position) if position else self._scalar("item()")

    def tolist(self) -> Any:
        return self.read("tolist()").tolist()

    def __bool__(self) -> bool:
        return bool(self._scalar("bool() (a Python if, while, and, or)"))

    def __int__(self) -> int:
        return int(self._scalar("int()"))

    def __float__(self) -> float:
        return float(self._scalar("float()"))

    def __complex__(self) -> complex:
        return complex(self._scalar("complex()"))

    def __index__(self) -> int:
        return operator.index(self.read("use as a size or a Python index"))

    def __round__(self, ndigits: int | None = None) -> Array:
        return _round(self).astype(int) if ndigits is None else _round(self, ndigits)

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __len__(self) -> int:
        if not self.shape:
            raise error(TypeError, "len", "an array with at least one axis", self.type, self)
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        body = np.array2string(self.read(), separator=", ", prefix="Array(")
        hidden = self.size > np.get_printoptions()["threshold"] or (self.ndim > 1 and not self.size)
        shape, weak = f", shape={self.shape}" * hidden, ", weak_type=True" * self.weak_type
        return f"Array({body}{shape}, dtype={self.dtype.name}{weak})"

    def __str__(self) -> str:
        return str(self.read())

    def __format__(self, spec: str) -> str:
        return format(self._scalar("format()"), spec) if spec else str(self)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise error(TypeError, "x[i] = y", "x = x.at[i].set(y)", "a write to an immutable array")

    __hash__ = None  # type: ignore[assignment]
    __getitem__ = _method("getitem")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("abs"), _method("invert")
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __divmod__, __rdivmod__ = _operator("divmod"), _operator("divmod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
