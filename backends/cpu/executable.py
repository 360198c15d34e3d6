"""A program as generated NumPy source, ready to call."""

import gc
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from genesis_fn.backends import observe
from genesis_fn.backends.collectives.buckets import with_buckets
from genesis_fn.backends.report import Explanation
from genesis_fn.primitives.core import Array, ArrayType, Atom, HostArray, Program

from .listing import Listing
from .rewrites import simplified
from .runtime import Module
from .threads import ONE_BLAS_THREAD
from .tiles import has_mostly_short_blas_calls, threads_for
from .tiling import tiled


def _references(array: HostArray) -> int:
    return sys.getrefcount(array.data)


_UNSHARED = _references(HostArray(np.empty(1), ArrayType((1,), np.dtype(float)), None))


def _is_sole_owner(array: HostArray) -> bool:
    return _references(array) == _UNSHARED and array.data.base is None and array.data.flags.carray


def _pair_with_donated(program: Program, donated: Sequence[int]) -> dict[int, int]:
    """The input that each output overwrites, if any. A state comes back in the order it went in."""
    spare: dict[ArrayType, list[int]] = defaultdict(list)
    for position in reversed(donated):
        spare[program.inputs[position].type].append(position)
    return {n: spare[type].pop() for n, type in enumerate(program.output_types) if spare[type]}


@contextmanager
def _without_collections() -> Iterator[None]:
    """Compiling makes many objects that stay alive, which the collector would visit repeatedly."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class CpuExecutable:
    @_without_collections()
    def __init__(self, program: Program, donated: frozenset[int]) -> None:
        program, self.meet_ranks = with_buckets(simplified(program), simplified)
        program = tiled(program)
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
        self.threads = threads_for(self.program)
        self.limits_blas = self.threads > 1 or has_mostly_short_blas_calls(self.program)
        self.module = self._listing().module()

    def _listing(self, timed: bool = False) -> Listing:
        return Listing(self.program, self.fresh, self.targets, self.threads, timed)

    @cached_property
    def timed_module(self) -> Module:
        return self._listing(timed=True).module()

    def __call__(self, args: Sequence[Any]) -> list[Array]:
        if self.meet_ranks:
            self.meet_ranks()
        shared = self._shared(args) if self.overwritten else ()
        arrays = [np.asarray(x.data, None, "C") for x in args]
        for position in shared:
            arrays[position] = args[position].data.copy()
        for sizes, dtype in self.fresh:
            arrays.append(np.empty(sizes, dtype))
        module = self.timed_module if observe.recordings else self.module
        try:
            if self.limits_blas:
                with ONE_BLAS_THREAD:
                    module(*arrays)
            else:
                module(*arrays)
        except BaseException:
            for position in set(self.overwritten).difference(shared):
                args[position].delete()  # it may be half written
            raise
        host = HostArray.host
        return [HostArray(arrays[slot], type, host) for slot, type in self.results]

    def _shared(self, args: Sequence[HostArray]) -> list[int]:
        """The donated arguments whose memory something else can see."""
        repeats = len(args) > 1 and len(set(map(id, args))) < len(args)
        return [
            n
            for n in self.overwritten
            if not _is_sole_owner(args[n]) or (repeats and sum(x is args[n] for x in args) > 1)
        ]

    def explain(self) -> Explanation:
        peak = self.module.arena_bytes + sum(type.nbytes for type in self.fresh)
        return Explanation(self._listing().reports(), peak)
