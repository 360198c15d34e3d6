"""A compiled program, and what happens on each call of it."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from genesis_fn.backends import observe
from genesis_fn.backends.collectives.buckets import with_buckets
from genesis_fn.backends.report import Explanation
from genesis_fn.primitives.core import Array, Atom, Program
from genesis_fn.primitives.core.dtypes import KIND
from genesis_fn.primitives.shape import reshape_p

from .array import NO_SUSPECTS, Check, DeviceArray
from .binaries import TooLarge
from .commands import (
    Branch,
    Command,
    Exchange,
    HostCall,
    Launch,
    LibraryCall,
    Repeat,
    needs_host,
    walk,
)
from .driver import Replay
from .handover import handover
from .libraries import call_library, library_rewrites
from .pipeline import Pipeline
from .pool import rounded

if TYPE_CHECKING:
    from .device import GpuDevice

MOST_REPLAYS = 6  # address sets with a graph of their own; for another, the oldest is patched
_address, _suspects_of = attrgetter("address"), attrgetter("suspects")


def _has_complex(program: Program) -> bool:
    atoms = (atom for eq in program.equations for atom in (*eq.inputs, *eq.outputs))
    inner = (p for eq in program.equations for p in Program.within(eq.params))
    every = (*program.inputs, *program.outputs, *atoms)
    return any(KIND[atom.type.dtype] == "c" for atom in every) or any(map(_has_complex, inner))


class GpuExecutable:
    def __init__(self, device: GpuDevice, program: Program, donated: frozenset[int]) -> None:
        self.device, self.types = device, program.output_types
        chip = device.driver.chip
        while True:
            try:
                self._compile(Pipeline(chip, library_rewrites(device)), program, donated)
                break
            except TooLarge:  # the model of shared memory was too hopeful
                if chip.shared_bytes < 16384:
                    raise
                chip = chip._replace(shared_bytes=chip.shared_bytes * 2 // 3)
        self.flag = device.take_flag(self) if self.sites else None
        self.check = NO_SUSPECTS
        self.replays: dict[Any, Replay] = {}
        self.seen: deque[Any] = deque(maxlen=MOST_REPLAYS)
        self.on_host = needs_host(self.commands)
        self.stepwise = self.on_host or not self.commands

    def _compile(self, pipeline: Pipeline, program: Program, donated: frozenset[int]) -> None:
        program = pipeline.simplified(program)
        if _has_complex(program):
            from genesis_fn.backends.compiler.complex_pairs import to_pairs

            program = pipeline.simplified(to_pairs(program))
        program, self.meet_ranks = with_buckets(program, pipeline.simplified)
        # A result that is an argument, or another result, shares its memory.
        bases: dict[Atom, Atom] = {
            eq.outputs[0]: eq.inputs[0] for eq in program.equations if eq.primitive is reshape_p
        }
        slots: dict[Atom, int] = {var: n for n, var in enumerate(program.inputs)}
        result_slots = [slots.setdefault(bases.get(y, y), len(slots)) for y in program.outputs]
        computed = tuple(slots)[len(program.inputs) :]
        spare = sorted(donated.difference(result_slots))
        compiled = pipeline.compile(Program(program.inputs, program.equations, computed), spare)
        self.commands, self.sites = compiled.commands, pipeline.checks
        self.arena_bytes = compiled.arena_bytes
        fresh = [n for n in range(len(computed)) if n not in compiled.reused]
        self.sizes = [rounded(computed[n].type.nbytes) for n in fresh]
        repeated = (size for size, n in Counter(self.sizes).items() if n > 1)
        self.shelves = [self.device.pool.shelves[size] for size in repeated]
        self.peak_bytes = self.arena_bytes + sum(computed[n].type.nbytes for n in fresh)
        # A call's blocks are the arguments', then the fresh ones, then the arena.
        count = len(program.inputs)
        taken = compiled.reused | {n: count + rank for rank, n in enumerate(fresh)}
        self.block_of_slot = [*range(count), *(taken[n] for n in range(len(computed))), -1]
        self.overwritten, self.handed_over = tuple(spare), frozenset(compiled.reused.values())
        sources = tuple(self.block_of_slot[slot] for slot in result_slots)
        self.inspect, self.results = handover(count, self.overwritten, sources, self.handed_over)
        launches = (command for command in walk(self.commands) if isinstance(command, Launch))
        self.kernels = self.device.driver.load(launch.source for launch in launches)

    def explain(self) -> Explanation:
        return Explanation([command.report for command in walk(self.commands)], self.peak_bytes)

    def __call__(self, args: Sequence[DeviceArray]) -> list[Array]:
        device = self.device
        if self.meet_ranks:
            self.meet_ranks()
        with device.lock:
            device.driver.enter()
            blocks, shared, suspects = self.inspect(*args)
            maybe_shared = self.overwritten and (shared or len(set(blocks)) < len(blocks))
            if maybe_shared and (copies := self._copies_of_shared(args)):
                results = self([copies.get(n, x) for n, x in enumerate(args)])
                for n in self.handed_over:
                    args[n].delete()
                return results
            if suspects or self.flag is not None:
                suspects = self._suspects(set(map(_suspects_of, args)))
            arena = device.arena(self.arena_bytes) if self.arena_bytes else None
            for shelf in self.shelves:  # in any other order, a loop's addresses would not repeat
                shelf.sort(key=_address)
            blocks += device.pool.take(self.sizes)
            results = self.results(args, blocks, self.types, device, suspects or NO_SUSPECTS)
            replay = self.replays.get(key := (*blocks, arena))
            if replay is None or observe.recordings:
                try:
                    self._run_anew(key)
                except BaseException:
                    for n in self.overwritten:
                        args[n].delete()  # it may be half written
                    raise
            else:
                replay()
            return results

    def _copies_of_shared(self, args: Sequence[DeviceArray]) -> dict[int, DeviceArray]:
        """Copies of the donated arguments whose memory something else can see."""
        blocks = [x.block for x in args]
        shared = (n for n in self.overwritten if blocks[n].users > 1 or blocks.count(blocks[n]) > 1)
        return {n: self.device.duplicate(args[n]) for n in shared}

    def _suspects(self, inherited: set[frozenset[Check]]) -> frozenset[Check]:
        if self.flag is not None:
            if all(check.settled for check in self.check):
                self.check = frozenset({Check(self.flag, self.sites)})
                self.device.unsettled += self.check
            inherited.add(self.check)
        inherited.discard(NO_SUSPECTS)
        if len(inherited) < 2:
            return inherited.pop() if inherited else NO_SUSPECTS
        return frozenset(c for checks in inherited for c in checks if c.failed or not c.settled)

    def _run_anew(self, blocks: Sequence[Any]) -> None:
        slots = [blocks[n].address if blocks[n] else 0 for n in self.block_of_slot]
        slots.append(0 if self.flag is None else self.flag.ctypes.data)
        if observe.recordings:
            return self._profile(slots)
        # A lone kernel is launched as it is, unless its addresses come round again.
        if self.stepwise or (len(self.commands) < 2 and blocks not in self.seen):
            self.seen.append(blocks)
            return self._step_through(self.commands, slots)
        if len(self.replays) == MOST_REPLAYS and self.meet_ranks:
            del self.replays[next(iter(self.replays))]  # NCCL's nodes cannot be patched
        if len(self.replays) == MOST_REPLAYS:
            if len(self.commands) < 2:
                return self._step_through(self.commands, slots)
            replay = self.replays.pop(next(iter(self.replays)))
            replay.move(slots)
        elif recorded := self.device.driver.record(self.commands, self.kernels, slots):
            replay = recorded
        else:
            self.stepwise = True
            return self._step_through(self.commands, slots)
        self.replays[blocks] = replay
        return replay()

    def _profile(self, slots: Sequence[int]) -> None:
        """Run the commands one after another, and time each."""
        self.device.wait()
        start, times = time.perf_counter(), None
        if not self.on_host:
            times = self.device.driver.time_each(self.commands, self.kernels, slots)
        for number, command in enumerate(self.commands):
            if times is None:
                self._step_through([command], slots)
                self.device.driver.synchronize()
            seconds = time.perf_counter() - start if times is None else times[number]
            observe.record_kernel(command.report, self.device, start, seconds)
            start += seconds

    def _step_through(self, commands: Sequence[Command], slots: Sequence[int]) -> None:
        """Run commands one by one, with the host deciding loops and branches."""
        driver = self.device.driver

        def read(command: Command, position: int) -> Any:
            out, place = np.empty(*command.types[position]), command.places[position]
            if out.size:
                driver.download(slots[place.slot] + place.offset, out)
            return out

        for command in commands:
            addresses = [slots[slot] + offset for slot, offset in command.places]
            if isinstance(command, Launch):
                driver.launch(self.kernels[command.source], command, addresses)
            elif isinstance(command, Repeat):
                for _ in range(command.count or 0):
                    self._step_through(command.bodies[0], slots)
                while read(command, 0):
                    self._step_through(command.bodies[0], slots)
            elif isinstance(command, Branch):
                self._step_through(command.bodies[int(read(command, 0))], slots)
            elif isinstance(command, Exchange):
                if self.on_host:  # a loop or a branch can go different ways on different ranks
                    command.world.agree((f"{command.op} of {command.types[0]}",))
                driver.exchange(command, addresses)
            elif isinstance(command, LibraryCall):
                call_library(self.device, command, addresses)
            elif isinstance(command, HostCall):
                eq, count = command.equation, len(command.equation.inputs)
                operands = [read(command, n) for n in range(count)]
                with self.device.arena_in_use():
                    values = eq.primitive.forward(*operands, **eq.params)  # type: ignore[misc]
                for address, value, var in zip(addresses[count:], values, eq.outputs):
                    driver.upload(address, np.ascontiguousarray(value, var.type.dtype))
