"""How a profiler, or a check for NaNs, sees what the backends do."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .report import KernelReport


class Event(NamedTuple):
    phase: str  # "trace", "compile" or "run"
    name: str
    start: float  # on the clock of `time.perf_counter`
    seconds: float
    device: str = ""
    kernel: KernelReport | None = None


# One list for each profiler that is running. While there is any, backends time every kernel.
recordings: list[list[Event]] = []


def record(event: Event) -> None:
    for events in recordings:
        events.append(event)


def record_kernel(kernel: KernelReport, device: object, start: float, seconds: float) -> None:
    record(Event("run", kernel.ops, start, seconds, str(device), kernel))


@contextmanager
def timed(phase: str, name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    record(Event(phase, name, start, time.perf_counter() - start))
