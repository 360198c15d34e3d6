"""How a profiler sees what the backends do."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from genesis_fn.primitives.core import (
    HostArray,
    Params,
    Primitive,
    Program,
    Source,
    state,
    user_source,
)
from genesis_fn.primitives.dot import dot_p

from . import progress
from .report import KernelReport


class Event(NamedTuple):
    phase: str  # "trace", "compile" or "run"
    name: str
    start: float  # on the clock of `time.perf_counter`
    seconds: float
    device: str = ""
    kernel: KernelReport | None = None
    thread: int = 0


# One list for each profiler that is running. While there is any, backends time every kernel.
recordings: list[list[Event]] = []
_lock = threading.Lock()

CALLER = Source("<eager>", 0)  # the line of an eager op's kernel, which many lines share


def record(event: Event) -> None:
    event = event._replace(thread=threading.get_ident())
    for events in recordings:
        events.append(event)


def record_kernel(kernel: KernelReport, device: object, start: float, seconds: float) -> None:
    if CALLER in kernel.lines:
        kernel = replace(kernel, lines=[state.source or user_source()])
    record(Event("run", kernel.ops, start, seconds, str(device), kernel))


def _timed_host_op(primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
    host, start = HostArray.host, time.perf_counter()
    result = type(host).run(host, primitive, args, params)
    seconds = time.perf_counter() - start
    if primitive.forward is not None and not any(Program.within(params)):  # else its parts report
        results = result if primitive.multiple else [result]
        read, written = (sum(x.type.nbytes for x in arrays) for arrays in (args, results))
        if all(y.data.base is not None for y in results) and primitive.linear is True:
            read = written = 0  # a view
        sizes = params["spec"].sizes(*(x.shape for x in args)) if primitive is dot_p else {0: 0}
        flops = 2 * math.prod(sizes.values())
        kernel = KernelReport(primitive.name, [CALLER], "", read, written, flops)
        record_kernel(kernel, host, start, seconds)
    return result


@contextmanager
def recording(events: list[Event]) -> Iterator[None]:
    """Add what happens within the block to `events`."""
    # The CPU's `run` is shadowed meanwhile, so that eager ops pay nothing at other times.
    host = vars(HostArray.host)
    with _lock:
        recordings.append(events)
        host["run"] = _timed_host_op
    try:
        yield
    finally:
        with _lock:
            recordings[:] = [other for other in recordings if other is not events]
            if not recordings:
                del host["run"]


@contextmanager
def timed(phase: str, name: str) -> Iterator[None]:
    start = time.perf_counter()
    with progress.compiling(name) if phase == "compile" else nullcontext():
        yield
    record(Event(phase, name, start, time.perf_counter() - start))
