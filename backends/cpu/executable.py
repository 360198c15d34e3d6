"""A program as generated NumPy source, ready to call."""

import sys
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from genesis_fn.backends.report import Explanation, KernelReport, summarize
from genesis_fn.primitives.core import Array, ArrayType, Atom, Equation, HostArray, Program

from . import control, folds, moves  # noqa: F401  (they register their rules)
from .block import Block
from .rewrites import simplified
from .runtime import Module
from .writer import Writer


def _references(array: HostArray) -> int:
    return sys.getrefcount(array.data)


_UNSHARED = _references(HostArray(np.empty(1), ArrayType((1,), np.dtype(float)), None))


def _pair_with_donated(program: Program, donated: Sequence[int]) -> dict[int, int]:
    """For some outputs, the input that each overwrites. A state comes back in the order it went in."""
    spare: dict[ArrayType, list[int]] = defaultdict(list)
    for position in reversed(donated):
        spare[program.inputs[position].type].append(position)
    return {n: spare[type].pop() for n, type in enumerate(program.output_types) if spare[type]}


class CpuExecutable:
    def __init__(self, program: Program, donated: frozenset[int]) -> None:
        program = simplified(program)
        # Arrays are immutable, so an input that is returned, or a repeated result, is shared.
        slots: dict[Atom, int] = {var: n for n, var in enumerate(program.inputs)}
        computed = tuple(atom for atom in dict.fromkeys(program.outputs) if atom not in slots)
        returned = set(program.outputs)
        spare = sorted(n for n in donated if program.inputs[n] not in returned)
        self.program = Program(program.inputs, program.equations, computed)
        reused = _pair_with_donated(self.program, spare)
        self.overwritten = list(reused.values())
        fresh = [atom for n, atom in enumerate(computed) if n not in reused]
        slots |= {computed[n]: position for n, position in reused.items()}
        slots |= {atom: len(program.inputs) + n for n, atom in enumerate(fresh)}
        self.fresh = [atom.type for atom in fresh]
        self.results = [(slots[atom], atom.type) for atom in program.outputs]
        self.targets = [slots[atom] for atom in computed]
        self.module = self._generate()[0]

    def _generate(self) -> tuple[Module, list[tuple[list[Equation], str]]]:
        """The code, and its kernels: the equations of each, and its source."""
        writer, program = Writer(1), self.program
        types = [*program.input_types, *self.fresh]
        names = [f"x{n}" for n in range(len(program.inputs))] + [
            f"y{n}" for n in range(len(self.fresh))
        ]
        marks: list[tuple[list[Equation], slice, slice]] = []
        with writer.suite(f"def run({', '.join(names)})"):
            arrays = [writer.whole(writer.anchor(name), type) for name, type in zip(names, types)]
            targets = [arrays[slot] for slot in self.targets]
            block = Block(writer, program, arrays[: len(program.inputs)], targets)
            equations: list[Equation] = []
            line, definition = len(writer.lines), 0
            for step in [*zip(program.equations, program.last_uses), None]:
                if step is None:
                    block.finish()
                else:
                    block.write_equation(*step)
                    equations.append(step[0])
                if len(writer.lines) > line:
                    ends = len(writer.lines), len(writer.definitions)
                    marks.append((equations, slice(line, ends[0]), slice(definition, ends[1])))
                    equations, (line, definition) = [], ends
        kernels = [
            (
                equations,
                "\n".join(
                    [
                        *writer.definitions[views],
                        textwrap.dedent("\n".join(writer.text(lines.start, lines.stop))),
                    ]
                ),
            )
            for equations, lines, views in marks
        ]
        return Module("\n".join(writer.text()), writer.globals, writer.arena.size), kernels

    def __call__(self, args: Sequence[Any]) -> list[Array]:
        shared = self._shared(args) if self.overwritten else ()
        arrays = [np.asarray(x.data, order="C") for x in args]
        for position in shared:
            arrays[position] = args[position].data.copy()
        arrays += [np.empty(*type) for type in self.fresh]
        try:
            self.module(*arrays)
        except BaseException:
            for position in set(self.overwritten).difference(shared):
                args[position].delete()  # it may be half written
            raise
        host = HostArray.host
        return [HostArray(arrays[slot], type, host) for slot, type in self.results]

    def _shared(self, args: Sequence[HostArray]) -> list[int]:
        """The donated arguments whose memory something else can see."""
        ids = list(map(id, args))
        repeats = len(set(ids)) < len(ids)
        return [
            n
            for n in self.overwritten
            if _references(args[n]) > _UNSHARED
            or args[n].data.base is not None
            or not args[n].data.flags.carray
            or (repeats and ids.count(ids[n]) > 1)
        ]

    def explain(self) -> Explanation:
        kernels = [
            KernelReport(*summarize(equations), source=source)
            for equations, source in self._generate()[1]
        ]
        return Explanation(
            kernels, self.module.arena_bytes + sum(type.nbytes for type in self.fresh)
        )
