"""Devices, and the arrays that hold real values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from .array import Array, NumpyArray
from .errors import error
from .state import state
from .types import ArrayType

if TYPE_CHECKING:
    from .primitive import Params, Primitive
    from .program import Program


class Executable(Protocol):
    def __call__(self, args: Sequence[Any]) -> list[Array]:
        """Run on arrays that are on the device. The caller deletes the donated ones after."""

    def explain(self) -> Any: ...


class Device(ABC):
    """A place where arrays live and programs run. Each backend has one subclass."""

    platform: str
    id = 0
    find_default: Callable[[], Device]  # set by `backends`

    @abstractmethod
    def put(self, data: NumpyArray) -> Concrete:
        """A copy of `data` on this device."""

    @abstractmethod
    def run(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        """One eager op on concrete arrays, which may be elsewhere."""

    @abstractmethod
    def compile(self, program: Program, donated: frozenset[int] = frozenset()) -> Executable:
        """`donated` holds the positions of the inputs whose memory may be reused."""

    def adopt(self, array: Concrete) -> Concrete:
        """`array` on this device, copied only if it is elsewhere."""
        return array if array.home is self else self.put(array.read())

    def __repr__(self) -> str:
        return f"{self.platform}:{self.id}"


def default_device() -> Device:
    return state.settings.device or Device.find_default()


def placement(args: Sequence[Concrete]) -> Device:
    """Where an op on `args` runs: with its operands, and on the accelerator if any is."""
    device = None
    for arg in args:
        if (home := arg.home) is not None:
            if home.platform != "cpu":
                return home
            device = home
    return device or default_device()


class Concrete(Array):
    """An array with a value. Constants have no `home`, and go where they are used."""

    __slots__ = ("home",)
    home: Device | None

    @property
    def device(self) -> Device:
        return self.home or default_device()

    def delete(self) -> None:
        raise NotImplementedError

    def is_deleted(self) -> bool:
        raise NotImplementedError

    def use_after_donation(self) -> RuntimeError:
        got = f"a {self.type} that was donated or deleted; use the array that the call returned"
        return error(RuntimeError, "array", "a live array", got)


class HostArray(Concrete):
    """An array in host memory. It owns `data`: nothing else may write to it."""

    __slots__ = ("data",)
    host: ClassVar[Device]  # the CPU; set by `backends`
    data: NumpyArray

    def __init__(self, data: NumpyArray, type: ArrayType, home: Device | None) -> None:
        self.data = data
        self.type = type
        self.home = home

    def read(self, purpose: str = "np.asarray") -> NumpyArray:
        return self.data

    def delete(self) -> None:
        # A scalar constant is shared by everyone who wrote the same number.
        if self.home is not None or self.type.shape:
            del self.data
            self.__class__ = _Deleted  # so that live arrays pay nothing for the check

    def is_deleted(self) -> bool:
        return False


class _Deleted(HostArray):
    __slots__ = ()

    @property
    def data(self) -> NumpyArray:  # type: ignore[override]
        raise self.use_after_donation()

    def delete(self) -> None:
        pass

    def is_deleted(self) -> bool:
        return True
