"""The whole source for a program, and its division into kernels for people to read."""

import textwrap
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from genesis_fn.backends import observe
from genesis_fn.backends.report import KernelReport, summarize
from genesis_fn.primitives.core import ArrayType, Atom, Equation, HostArray, Program

from . import control, costs, folds, moves, tiles  # noqa: F401  (they register their rules)
from .block import Block
from .runtime import Module
from .tiling import TILES, every_equation
from .writer import Writer


class _Kernel(NamedTuple):
    equations: Sequence[Equation]  # the last is the one that has code; the rest are views
    lines: slice
    definitions: slice


class Listing:
    """`run` takes the inputs, then `fresh` arrays. `targets` says which of them hold the results.

    With `timed`, it reports each kernel's time to `observe`.
    """

    def __init__(
        self,
        program: Program,
        fresh: Sequence[ArrayType],
        targets: Sequence[int],
        threads: int,
        timed: bool = False,
    ) -> None:
        self.writer = writer = Writer(threads)
        self.kernels: list[_Kernel] = []
        self.timed, count = timed, len(program.inputs)
        names = [*(f"x{n}" for n in range(count)), *(f"y{n}" for n in range(len(fresh)))]
        with writer.suite(f"def run({', '.join(names)})"):
            types = *program.input_types, *fresh
            arrays = [writer.whole(writer.anchor(name), type) for name, type in zip(names, types)]
            block = Block(writer, program, arrays[:count], [arrays[slot] for slot in targets])
            self._begin_kernel()
            for eq, dying in zip(program.equations, program.last_uses):
                block.write_equation(eq, dying)
                self.equations.append(eq)
                self._end_kernel()
            block.finish()
            self._end_kernel()

    def _begin_kernel(self) -> None:
        if self.timed:
            self.writer.line(f"start = {self.writer.refer(time.perf_counter)}()")
        self.equations: list[Equation] = []
        self.starts = len(self.writer.lines), len(self.writer.definitions)

    def _end_kernel(self) -> None:
        ends = len(self.writer.lines), len(self.writer.definitions)
        if ends[0] > self.starts[0]:
            self.kernels.append(_Kernel(self.equations, *map(slice, self.starts, ends)))
            if self.timed:
                report = self.writer.refer(self._report(self.kernels[-1]))
                self.writer.call(_record, report, "start")
            self._begin_kernel()

    def module(self) -> Module:
        writer = self.writer
        return Module("\n".join(writer.text(slice(None))), writer.globals, writer.arena.size)

    def reports(self) -> list[KernelReport]:
        return [self._report(kernel) for kernel in self.kernels]

    def _report(self, kernel: _Kernel) -> KernelReport:
        code = textwrap.dedent("\n".join(self.writer.text(kernel.lines)))
        inner = list(every_equation(kernel.equations))
        leaves = [eq for eq, _ in inner if eq.primitive is not TILES]
        last = kernel.equations[-1:]
        return KernelReport(
            *summarize(leaves),
            bytes_read=_bytes(atom for eq in last for atom in eq.inputs),
            bytes_written=_bytes(var for eq in last for var in eq.outputs),
            flops=sum(costs.flops(eq) * count for eq, count in inner),
            tiling="".join(self._tiling(eq) for eq in last if eq.primitive is TILES),
            source="\n".join([*self.writer.definitions[kernel.definitions], code]),
        )

    def _tiling(self, eq: Equation) -> str:
        count = eq.params["tiles"].count
        return f"{count} tiles, {min(count, self.writer.threads)} at a time"


def _bytes(atoms: Iterable[Atom]) -> int:
    return sum(atom.type.nbytes for atom in set(atoms))


def _record(report: KernelReport, start: float) -> None:
    observe.record_kernel(report, HostArray.host, start, time.perf_counter() - start)
