"""What the GPU backend needs from below: CUDA, or the interpreter that stands in for it."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from genesis_fn.primitives.core import NumpyArray

from .chip import Chip
from .commands import Command, Exchange, Launch, Source


class Replay(Protocol):
    """Commands that run with one call."""

    def __call__(self) -> None: ...

    def move(self, slots: Sequence[int]) -> None:
        """Point the commands at other addresses."""


class Driver(Protocol):
    """All work is in one queue, so memory can be reused as soon as its last use is queued."""

    chip: Chip
    name: str
    dlpack_device: tuple[int, int]
    dlpack_stream: int | None

    def enter(self) -> None:
        """Make the device usable from this thread."""

    def allocate(self, size: int) -> int:
        """An address, or MemoryError."""

    def free(self, address: int) -> None: ...

    def upload(self, address: int, data: NumpyArray) -> None:
        """Queue a copy of contiguous `data`, which may change once this returns."""

    def download(self, address: int, out: NumpyArray) -> None: ...

    def copy(self, target: int, source: int, size: int) -> None: ...

    def synchronize(self) -> None: ...

    def synchronize_all(self) -> None:
        """Wait for other libraries' work too."""

    def hand_over(self, stream: int | None) -> None:
        """Make another library's stream wait for the work queued so far."""

    def shared_words(self, count: int) -> NumpyArray:
        """int32 zeros that kernels and the host both see at one address."""

    def load(self, sources: Iterable[Source]) -> dict[Source, Any]:
        """Kernels ready to launch."""

    def launch(self, kernel: Any, launch: Launch, addresses: Sequence[int]) -> None: ...

    def exchange(self, command: Exchange, addresses: Sequence[int]) -> None: ...

    def record(
        self, commands: Sequence[Command], kernels: dict[Source, Any], slots: Sequence[int]
    ) -> Replay | None:
        """The commands as one unit, if the driver can do that."""

    def time_each(
        self, commands: Sequence[Command], kernels: dict[Source, Any], slots: Sequence[int]
    ) -> list[float] | None:
        """Run the commands in turn and give the device's seconds for each, if it has a clock."""
