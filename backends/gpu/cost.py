"""The cost model: how long a kernel takes under each of many tilings, all priced at once."""

from collections.abc import Iterable
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from .chip import Chip
from .workload import Dot, Extent, Workload

LARGEST_TILE = 1 << 16


class Rates(NamedTuple):
    """Fitted to kernels timed on an H100. Times are microseconds; rates are for one processor."""

    launch: float = 0.509
    second_launch: float = 1.07
    per_block: float = 0.00116
    dram_bytes: float = 3.03e6  # for the whole chip
    l2_bytes: float = 8.83e4
    exposed_bytes: float = 9.11e4  # outside a pipelined loop
    partial_bytes: float = 2.00e6
    instructions: float = 1.94e5
    issue: float = 0.000574  # of one instruction in one thread
    idle_warps: float = 1.51  # each scheduler needs this many warps to issue on every cycle
    half_flops: float = 9.16e6
    tensorfloat32_flops: float = 3.48e6
    float32_flops: float = 1.00e6
    small_tile: float = 63.5
    warp_level: float = 1.91  # how much slower the tensor cores are without warpgroup instructions
    computed_operand: float = 1.19  # instructions for each element
    short_run: float = 21.4
    first_load: float = 0.411
    plain_load: float = 0.298
    pipelined_load: float = 0.962
    dot_latency: float = 0.0255
    reduce_latency: float = 0.183
    shuffle_latency: float = 0.0597
    reduce_threads: float = 351.0
    reduce_results: float = 68.4
    quad_latency: float = (
        0.0899  # of a reduction in the tensor cores' layout, where a row is in 4 threads
    )
    quad_threads: float = 14.4
    interrupted: float = 0.85  # a matmul's loop that also reduces or stores
    spill: float = 1.19
    base_registers: float = 19.2
    live_words: float = 1.16
    loaded_words: float = 0.442
    staged_words: float = 0.503
    tile_words: float = 0.0168
    dot_words: float = 0.343


RATES = Rates()
COLD_START = 1.8  # what a launch adds in a program, where its code and operands are not at hand


def _most(arrays: Iterable[Any]) -> Any:
    return reduce(np.maximum, arrays, 0.0)


class Costs:
    """`blocks` and `parts` have a row for each tiling and a column for each group of axes."""

    def __init__(
        self, load: Workload, chip: Chip, blocks: Any, parts: Any, warps: Any, stages: Any
    ) -> None:
        self.load, self.chip, self.blocks, self.threads = load, chip, blocks, 32 * warps
        folded = np.array([group.folded for group in load.groups], bool)
        outer = np.ceil(np.array([group.size for group in load.groups], float) / blocks)
        self.trips = np.where(folded, np.ceil(outer / parts), 1)
        self.parts = np.where(folded, np.ceil(outer / self.trips), 1)
        self.grid = np.where(folded, self.parts, outer).prod(1)
        self.tile = cache(lambda groups: blocks[:, list(groups)].prod(1))
        self.loops = cache(lambda groups: (self.trips[:, list(groups)] > 1).any(1))
        self.times = cache(self._times)
        self.dot_count = sum(count for _, count in load.dots)
        tiles = (self.tile(extent.groups) for extent, count in load.work if count)
        self.largest = np.maximum(_most(tiles), np.ones(len(blocks)))
        self.shared, self.stages = self._shared_memory(stages)

    def _times(self, extent: Extent) -> Any:
        """How often one block computes a tile of this extent."""
        count = self.trips[:, list(extent.groups)].prod(1) * extent.steps
        for g, passes in extent.passes:
            count = count * np.where(self.trips[:, g] > 1, passes, 1)
        if self.load.masked and set(self.load.masked) & set(extent.groups):
            skips = self.trips[:, list(self.load.masked)].max(1) > 2
            count = count * np.where(skips & self.loops(extent.groups), 0.6, 1)
        return count / self.parts[:, list(extent.deferred)].prod(1)

    def here(self, extent: Extent) -> Any:
        """Whether this kernel computes it, and not the one that finishes a split sum."""
        return self.parts[:, list(extent.deferred)].prod(1) == 1

    def fits_tensor_cores(self, dot: Dot) -> Any:
        lanes = self.blocks > 1
        counts = [lanes[:, list(side)].sum(1) == 1 for side in (dot.rows, dot.columns, dot.inner)]
        return np.all(counts, 0) & (lanes[:, list(dot.extent.groups)].sum(1) == 3)

    def _shared_memory(self, wanted: Any) -> tuple[Any, Any]:
        """Bytes for one block, and how many stages its loads are ahead of its dots."""
        load, staged, fixed, scratch = self.load, 0.0, 0.0, 0.0
        has_loop = self.loops(tuple(range(len(load.groups)))) | load.sequential
        for access, count in load.accesses:
            if access.staged or (access.is_load and not load.dots and not load.sequential):
                size = count * access.itemsize * self.tile(access.extent.groups)
                streams = self.loops(access.extent.groups) | (access.extent.steps > 1)
                staged = staged + size * streams * (wanted > 1)
            if access.staged:
                fixed = fixed + size * ~streams * has_loop
                scratch = np.maximum(scratch, 2 * size / count * ~has_loop)
        for dot, count in load.dots:
            for side, computed in zip((dot.rows, dot.columns), dot.computed):
                size = (2 if dot.unit == "half" else 4) * self.tile(side + dot.inner)
                if dot.unit == "float32":
                    fixed = fixed + size * (count if dot.extent.steps > 1 else 1)
                elif computed:
                    scratch = np.maximum(scratch, size)
                    staged = staged + size / 2 * self.loops(dot.inner) * (self.dot_count == 1)
        room, step = self.chip.shared_bytes - 2048 - fixed - scratch, np.maximum(staged, 1)
        stages = np.minimum(wanted, np.maximum(room // step, 2))
        return fixed + scratch + stages * staged + 0 * self.grid, stages

    def registers(self, r: Rates) -> Any:
        """For one thread."""
        load = self.load
        words = r.live_words * _most(sum(n * self.tile(g) for g, n in live) for live in load.live)
        for (extent, inner, is_dot), count in load.folds:
            if not load.dots:  # totals stay as whole tiles until their loop ends
                words = words + count * self.tile(extent.groups) * self.loops(inner)
            elif is_dot and self.dot_count > 1:
                kept = tuple(g for g in extent.groups if g not in inner)
                words = words + r.dot_words * count * self.tile(kept)
        for access, count in load.accesses:
            if access.is_load:
                tile = self.tile(access.extent.groups) * self.here(access.extent)
                share = r.staged_words if access.staged else r.loaded_words
                words = words + share * min(count, 6) * tile * max(access.itemsize, 2) / 4
        for dot, _ in load.dots:
            words = words + ~self.fits_tensor_cores(dot) * self.tile(dot.extent.groups)
            if dot.unit == "float32":  # each operand is split in two, beside a second total
                words = words + self.tile(dot.rows + dot.columns) + self.tile(dot.rows + dot.inner)
        return (
            r.base_registers
            + (words + r.tile_words * self.largest * (not load.dots)) / self.threads
        )

    def memory(self, r: Rates) -> tuple[Any, Any, Any]:
        """A block's time moving bytes, the part of it outside any loop, and its waits for loads."""
        load, moved, exposed, waiting = self.load, 0.0, 0.0, 0.0
        for access, count in load.accesses:
            tile, times = self.tile(access.extent.groups), self.times(access.extent)
            run: Any = access.itemsize
            if access.innermost is not None:
                block = self.blocks[:, access.innermost]
                run = np.where(block >= load.groups[access.innermost].size, tile, block) * run
            size = count * access.itemsize * tile * times
            size = size * (np.maximum(32 / run, 1) + r.short_run / np.maximum(run, 32))
            moved, exposed = moved + size, exposed + size * (times <= 1)
            if access.is_load:
                wait = r.pipelined_load / np.maximum(self.stages - 1, 1)
                wait = np.where(self.stages > 1, wait, r.plain_load)
                waiting = np.maximum(waiting, (times - 1) * wait)
        return moved / r.l2_bytes, exposed / r.exposed_bytes, waiting

    def tensor_cores(self, r: Rates) -> tuple[Any, Any]:
        """A block's time on them, and the instructions that it spends feeding them."""
        busy, instructions = 0.0, 0.0
        for dot, count in self.load.dots:
            m, n, volume = map(self.tile, (dot.rows, dot.columns, dot.extent.groups))
            fits, times = self.fits_tensor_cores(dot), count * self.times(dot.extent)
            slowdown = (1 + r.small_tile / m + r.small_tile / n) * np.where(
                (np.maximum(m, n) < 64) | (not dot.warpgroups), r.warp_level, 1
            )
            busy = busy + fits * times * 2 * volume * slowdown / getattr(r, f"{dot.unit}_flops")
            moved = sum(
                c * self.tile(s + dot.inner) for s, c in zip((dot.rows, dot.columns), dot.computed)
            )
            instructions = instructions + times * np.where(
                fits, r.computed_operand * moved, 4 * volume + 1e5
            )
            others = [e for (e, _, is_dot), _ in self.load.folds if not is_dot]
            others += [a.extent for a, _ in self.load.accesses if not a.is_load]
            if self.dot_count == 1 and any(set(dot.inner) & set(e.groups) for e in others):
                busy = busy * (1 + r.interrupted * self.loops(dot.inner))
        return busy, instructions

    def microseconds(self, r: Rates = RATES) -> Any:
        load, chip, threads = self.load, self.chip, self.threads
        memory, exposed, waiting = self.memory(r)
        tensor, instructions = self.tensor_cores(r)
        for extent, count in load.work:
            if count:
                instructions = instructions + count * np.maximum(
                    self.tile(extent.groups), threads
                ) * self.times(extent)
        latency, partials = 0.0, 0.0
        for (extent, inner, is_dot), count in load.folds:
            kept = tuple(g for g in extent.groups if g not in inner)
            exchanges = count * self.times(extent) * (self.tile(inner) > 1)
            exchanges = exchanges / (1 if load.dots else self.trips[:, list(inner)].prod(1))
            if is_dot:
                latency = latency + exchanges * r.dot_latency
            elif load.dots and not any(
                set(inner) & set(dot.rows) for dot, _ in load.dots if self.dot_count == 1
            ):
                latency = latency + exchanges * r.quad_latency
                instructions = instructions + exchanges * r.quad_threads * threads
            else:
                latency = latency + exchanges * np.where(
                    threads > 32, r.reduce_latency, r.shuffle_latency
                )
                instructions = instructions + exchanges * (
                    r.reduce_threads * threads + r.reduce_results * self.tile(kept)
                )
            split = (self.parts[:, list(inner)] > 1).any(1)
            partials = partials + split * count * 4 * self.tile(kept) * self.trips[
                :, list(kept)
            ].prod(1)

        registers, most = self.registers(r), np.minimum(255, 65536 / threads)
        resident = np.minimum(
            65536 / (np.minimum(registers, most) * threads),
            chip.shared_bytes / (self.shared + 1024),
        )
        resident = np.clip(np.floor(np.minimum(resident, 2048 / threads)), 1, 32)
        busy = ((instructions / r.instructions + tensor) ** 4 + memory**4) ** 0.25
        # A few warps cannot fill the pipelines, and each wait shows unless other blocks run.
        issue = instructions / threads * np.maximum(threads / 128, r.idle_warps) * r.issue
        working = np.maximum(issue + tensor, memory) + latency
        alone = r.first_load + exposed + partials / r.exposed_bytes
        alone = alone + (np.maximum(working, waiting) if load.dots else working + waiting)
        rounds = np.ceil(self.grid / chip.processors)
        waves = np.ceil(self.grid / (chip.processors * resident))
        if load.background:  # other kernels use some of the processors that this one leaves idle
            rounds = (rounds + self.grid / chip.processors) / 2
            waves = (waves + self.grid / (chip.processors * resident)) / 2
        # What fits in the L2 cache is usually still there.
        traffic = load.traffic * min(1, 0.4 + load.traffic / 60e6) / r.dram_bytes
        bounds = traffic, rounds * busy, waves * alone, self.grid * r.per_block
        total = sum(bound**6 for bound in bounds) ** (1 / 6) * (
            1 + r.spill * np.maximum(registers / most - 1, 0)
        )
        total = (
            total
            + r.launch
            + (partials > 0) * r.second_launch
            + partials * self.grid / r.partial_bytes
        )

        impossible = (
            (self.shared > chip.shared_bytes)
            | (self.largest > LARGEST_TILE)
            | (registers > 4 * most)
        )
        impossible |= partials * self.grid > max(8 * load.traffic, 64e6)  # memory stays linear
        for a, b in load.nesting:
            if (b, a) in load.nesting:  # each loop would have to be inside the other
                impossible |= self.loops((a,)) & self.loops((b,))
        return np.where(impossible, np.inf, total)
