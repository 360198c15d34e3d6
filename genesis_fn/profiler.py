"""Where the time goes: in tracing, in compiling, and in each kernel."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from genesis_fn.backends import observe
from genesis_fn.backends.observe import Event
from genesis_fn.backends.report import KernelReport, printable
from genesis_fn.primitives.core import Source

__all__ = ["KernelStats", "Profile", "profile"]

_FLOPS_PER_BYTE = 10  # above this a kernel's rate is shown in FLOP/s


class KernelStats(NamedTuple):
    """Totals over every run of one kernel."""

    name: str
    device: str
    line: Source | None
    calls: int
    seconds: float
    bytes: int
    flops: int

    @property
    def rate(self) -> str:
        """The achieved FLOP/s of a matmul, or else the bandwidth."""
        if not (self.seconds and self.bytes):
            return ""
        if self.flops > _FLOPS_PER_BYTE * self.bytes:
            return _scaled(self.flops / self.seconds, "FLOP/s")
        return _scaled(self.bytes / self.seconds, "B/s")


def _scaled(value: float, unit: str) -> str:
    prefixes = {1e12: "T", 1e9: "G", 1e6: "M", 1e3: "k", 1: "", 1e-3: "m", 1e-6: "u"}
    size = next((size for size in prefixes if value >= size), 1e-6) if value else 1
    return f"{value / size:.1f} {prefixes[size]}{unit}"


def _line(kernel: KernelReport) -> Source | None:
    return kernel.lines[0] if kernel.lines else None


@dataclass(repr=False)
class Profile:
    """What `profile` recorded. `rich.print` shows it as a table."""

    start: float
    seconds: float = 0.0
    events: list[Event] = field(default_factory=list)

    @property
    def kernels(self) -> list[KernelStats]:
        """One row for each kernel, with the most time first."""
        runs: dict[Any, list[Event]] = defaultdict(list)
        for event in self.events:
            if (k := event.kernel) is not None:
                moved = k.bytes_read + k.bytes_written
                key = k.ops, event.device, _line(k), moved, k.flops, str(_line(k)), k.source
                runs[key].append(event)
        rows = (
            KernelStats(name, device, line, n, sum(e.seconds for e in events), moved * n, flops * n)
            for (name, device, line, moved, flops, *_), events in runs.items()
            for n in [len(events)]
        )
        return sorted(rows, key=lambda row: -row.seconds)

    @property
    def totals(self) -> dict[str, float]:
        """Seconds in each of the phases "trace", "compile" and "run"."""
        totals = dict.fromkeys(("trace", "compile", "run"), 0.0)
        around: dict[int, list[Event]] = defaultdict(list)
        for event in sorted(self.events, key=lambda event: (event.start, -event.seconds)):
            stack = around[event.thread]
            while stack and stack[-1].start + stack[-1].seconds <= event.start:
                stack.pop()
            totals[event.phase] += event.seconds
            if stack:  # a function traced within another counts once
                totals[stack[-1].phase] -= event.seconds
            if event.phase != "run":
                stack.append(event)
        return totals

    def _report(self, limit: int | None) -> Any:
        from rich import box
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        rows, totals = self.kernels, self.totals
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
        table.add_column("Kernel", overflow="fold")
        for title in ("Device", "Time", "Share", "Calls", "Each", "Rate"):
            table.add_column(title, justify="right", no_wrap=True)
        table.add_column("Line", overflow="fold")
        for row in rows[:limit]:
            times = _scaled(row.seconds, "s"), f"{row.seconds / (totals['run'] or 1):.0%}"
            each, line = (
                _scaled(row.seconds / row.calls, "s"),
                os.path.basename(str(row.line or "")),
            )
            cells = row.name, row.device, *times, row.calls, each, row.rate, line
            table.add_row(*(Text(printable(cell)) for cell in cells))
        phases = ", ".join(f"{phase} {_scaled(seconds, 's')}" for phase, seconds in totals.items())
        notes = [f"{_scaled(self.seconds, 's')} in all: {phases}"]
        if hidden := rows[len(rows[:limit]) :]:
            rest = _scaled(sum(row.seconds for row in hidden), "s")
            notes.insert(0, f"and {len(hidden)} more kernels, which took {rest}")
        return Group(table, *map(Text, notes))

    def __rich__(self) -> Any:
        return self._report(None)

    def print_stats(self, limit: int | None = 30, file: IO[str] | None = None) -> None:
        """Print the `limit` kernels that took the most time, then the time of each phase."""
        from rich.console import Console

        console = Console(file=file)
        if not console.is_terminal:
            console.width = max(console.width, 160)  # a log has no edge to fold at
        console.print(self._report(limit))

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as JSON that Perfetto and chrome://tracing open."""
        tracks: dict[tuple[str, int], int] = {}
        entries: list[dict[str, Any]] = []
        for event in self.events:
            entry: dict[str, Any] = {
                "name": event.name if event.kernel else f"{event.phase} {event.name}",
                "cat": event.phase,
                "ph": "X",
                "ts": 1e6 * (event.start - self.start),
                "dur": 1e6 * event.seconds,
                "pid": 1,
                "tid": tracks.setdefault((event.device or "host", event.thread), len(tracks) + 1),
            }
            if (k := event.kernel) is not None:
                moved = k.bytes_read + k.bytes_written
                entry["args"] = {"lines": list(map(str, k.lines)), "bytes": moved, "flops": k.flops}
            entries.append(entry)
        names = (
            {"name": "thread_name", "ph": "M", "pid": 1, "tid": track, "args": {"name": name}}
            for (name, _), track in tracks.items()
        )
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": [*names, *entries], "displayTimeUnit": "ns"}, file)


@contextmanager
def profile() -> Iterator[Profile]:
    """Record what every thread traces, compiles and runs within the block.

    Kernels run one at a time, so that each has a time of its own; the block is slower for it.
    """
    result = Profile(time.perf_counter())
    try:
        with observe.recording(result.events):
            yield result
    finally:
        result.seconds = time.perf_counter() - result.start
