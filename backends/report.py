"""What `jit(f).explain(*args)` returns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from genesis_fn.primitives.core import Equation, Source

_UNREMARKABLE = {"broadcast", "reshape", "transpose", "cast", "iota"}


def summarize(equations: Iterable[Equation]) -> tuple[str, list[Source]]:
    """The ops of a kernel in a few words, and the users' lines, with those of its folds first."""
    ranked = sorted(
        equations, key=lambda eq: (eq.primitive.pointwise, eq.primitive.name in _UNREMARKABLE)
    )
    counts = Counter(eq.primitive.name for eq in ranked)
    shown = [name for name in counts if name not in _UNREMARKABLE] or list(counts) or ["copy"]
    names = ", ".join(name + f" x{counts[name]}" * (counts[name] > 1) for name in shown)
    return names, list(dict.fromkeys(eq.source for eq in ranked))


def printable(text: object) -> str:
    """`text` with control characters escaped, as file and op names come from users."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


@dataclass(frozen=True)
class KernelReport:
    ops: str
    lines: Sequence[Source]
    why_separate: str = ""  # why it is not part of a kernel before it
    bytes_read: int = 0
    bytes_written: int = 0
    flops: int = 0  # of its matmuls
    tiling: str = ""
    source: str = ""


@dataclass(frozen=True)
class Explanation:
    """Printing it shows each kernel with its source; `rich.print` adds colour."""

    kernels: Sequence[KernelReport]
    peak_bytes: int  # of the results and the intermediate values

    @property
    def source(self) -> str:
        return "\n\n".join(dict.fromkeys(k.source for k in self.kernels if k.source))

    def _sections(self) -> Iterator[tuple[str, str]]:
        moved = sum(k.bytes_read + k.bytes_written for k in self.kernels)
        flops = sum(k.flops for k in self.kernels)
        work = f"{len(self.kernels)} kernels, {moved:,} bytes moved, {flops:,} FLOPs"
        yield f"{work}, peak memory {self.peak_bytes:,} bytes", ""
        for number, k in enumerate(self.kernels):
            facts = [
                f"[{number}] {k.ops}",
                "from " + ", ".join(map(str, k.lines[:3])) if k.lines else "",
                f"reads {k.bytes_read:,} bytes, writes {k.bytes_written:,}, {k.flops:,} FLOPs",
                k.tiling,
                k.why_separate and f"separate because {k.why_separate}",
            ]
            yield "\n    ".join(map(printable, filter(None, facts))), k.source

    def __str__(self) -> str:
        return "\n\n".join(part for section in self._sections() for part in section if part)

    def __rich_console__(self, *_: Any) -> Iterator[Any]:
        from rich.syntax import Syntax
        from rich.text import Text

        for facts, source in self._sections():
            yield Text(facts, style="bold")
            yield Syntax(source, "python", background_color="default")
