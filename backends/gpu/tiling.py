"""The cost model: it prices every sensible tiling of a kernel at once, and keeps the cheapest."""

import itertools
import math
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from . import chip as rates
from .chip import Chip
from .workload import Extent, Groups, Workload

MOST_TILINGS = 3000
LARGEST_TILE = 1 << 16
SPLITS = np.array([2, 4, 8, 16, 32, 64, 128, 256, 512, 1024])


class Tiling(NamedTuple):
    microseconds: float
    blocks: tuple[int, ...]  # for each group
    split: tuple[int, int] | None  # a group, and into how many parts
    warps: int
    stages: int


def power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _options(load: Workload) -> list[list[int]]:
    """The block sizes to try for each group."""
    sides = [side for dot, _ in load.dots for side in (dot.rows, dot.columns, dot.inner)]
    in_dots = {g for dot, _ in load.dots for g in dot.extent.groups}
    options = []
    for g, group in enumerate(load.groups):
        full = power_of_two(max(group.size, 16 if load.dots and group.whole else 1))
        own = [side for side in sides if g in side]
        if group.whole:
            sizes = [full]
        elif own:
            sizes = [n for n in (16, 32, 64, 128, 256, 512) if n <= max(full, 16)]
            sizes += [64] * (full <= 16 and any(any(dot.computed) for dot, _ in load.dots) and not group.folded)
            sizes += [1] * any(len(side) > 1 or g not in side for side in own)
        elif g in in_dots:
            sizes = [1]
        else:
            sizes = [1 << n for n in range(min(full, 16384).bit_length())]
        shared_as_batch = any(
            g in d.extent.groups and g not in d.rows + d.columns + d.inner for d, _ in load.dots
        )
        options.append(
            sorted({*sizes, 1}) if shared_as_batch and not group.whole else sorted(sizes)
        )
    while math.prod(map(len, options)) > MOST_TILINGS:
        g = min(
            (g for g, sizes in enumerate(options) if len(sizes) > 1),
            key=lambda g: (len(options[g]) <= 2, load.groups[g].size),
        )
        sizes = options[g]
        options[g] = (
            sizes[-1:]
            if len(sizes) == 2
            else sorted({sizes[0], *sizes[::-2]})
            if len(sizes) > 3
            else sizes[::2]
        )
    return options


def _conflicts(nesting: frozenset[tuple[int, int]]) -> list[tuple[int, int]]:
    """Pairs of groups that would each have to be looped over inside the other."""
    return [(a, b) for a, b in nesting if a < b and (b, a) in nesting]


class _Candidates:
    """One row for each tiling. Every method gives a NumPy array with an entry for each."""

    def __init__(self, load: Workload, chip: Chip) -> None:
        self.load, self.chip = load, chip
        options = _options(load)
        blocks = (
            np.array(list(itertools.product(*options)), float).reshape(-1, len(options) or 1)[
                :, : len(options)
            ]
            if options
            else np.zeros((1, 0))
        )
        largest = reduce(
            np.maximum,
            (blocks[:, list(e.groups)].prod(1) for e in self.tiles()),
            np.ones(len(blocks)),
        )
        blocks = blocks[largest <= max(LARGEST_TILE // 2, largest.min())]
        sizes = np.array([group.size for group in load.groups], float)
        folded = np.array([group.folded for group in load.groups], bool)
        rows, parts = [blocks], [np.ones_like(blocks)]
        for g, group in enumerate(load.groups):
            if group.splittable:
                outer = np.ceil(sizes / blocks)
                few = outer[:, ~folded].prod(1)[:, None] * SPLITS <= 8 * chip.processors
                row, split = np.nonzero((np.minimum(outer[:, g, None], group.size // 4) >= SPLITS) & few)
                rows.append(blocks[row])
                parts.append(np.ones_like(rows[-1]))
                parts[-1][:, g] = SPLITS[split]
        self.blocks, self.parts = np.concatenate(rows), np.concatenate(parts)
        outer = np.ceil(sizes / self.blocks)
        self.trips = np.where(folded, np.ceil(outer / self.parts), 1)
        self.parts = np.where(folded, np.ceil(outer / self.trips), 1)
        self.grid = np.where(folded, self.parts, outer).prod(1)
        self.zero = np.zeros(len(self.blocks))
        self.tile = lru_cache(None)(lambda groups: self.blocks[:, list(groups)].prod(1))
        self.times = lru_cache(None)(self._times)

    def tiles(self) -> list[Extent]:
        """The extents that exist as tensors; a dot's own three-way product does not."""
        return [extent for extent, instructions in self.load.work if instructions]

    def _times(self, extent: Extent) -> Any:
        """How often one block computes a tile of this extent."""
        count = self.trips[:, list(extent.groups)].prod(1) * extent.steps
        for g, passes in extent.passes:
            count = count * np.where(self.trips[:, g] > 1, passes, 1)
        return count / self.parts[:, list(extent.deferred)].prod(1)

    def loops(self, groups: Groups) -> Any:
        return (self.trips[:, list(groups)] > 1).any(1)

    def fits_tensor_cores(self, rows: Groups, columns: Groups, inner: Groups, every: Groups) -> Any:
        lanes = self.blocks > 1
        counts = [lanes[:, list(side)].sum(1) == 1 for side in (rows, columns, inner)]
        return np.all(counts, 0) & (lanes[:, list(every)].sum(1) == 3)

    def registers(self) -> tuple[Any, Any]:
        """32-bit words that a block holds at its fullest, and its largest tile."""
        load = self.load
        largest = reduce(np.maximum, (self.tile(e.groups) for e in self.tiles()), self.zero + 1)
        held = [sum((n * self.tile(groups) for groups, n in live), self.zero) for live in load.live]
        words = reduce(np.maximum, held, self.zero)
        for (extent, inner, is_dot), count in load.folds:
            if not load.dots:  # totals stay as whole tiles until their loop ends
                words = words + count * self.tile(extent.groups) * self.loops(inner)
            elif is_dot and len(load.folds) + count > 2:
                kept = tuple(g for g in extent.groups if g not in inner)
                words = words + (count - 0.5) * self.tile(kept) * self.loops(inner)
        for dot, _ in load.dots:
            generic = ~self.fits_tensor_cores(dot.rows, dot.columns, dot.inner, dot.extent.groups)
            words = words + generic * self.tile(dot.extent.groups)
            if dot.unit == "float32":  # each operand is split in two, beside a second total
                words = words + self.tile(dot.rows + dot.columns) + self.tile(dot.rows + dot.inner)
        return words + largest * (0.2 if load.dots else 1.5), largest

    def shared_memory(self) -> tuple[Any, Any]:
        """Bytes for one block, and how many stages its loads are ahead of its dots."""
        staged, fixed, scratch = self.zero, self.zero, self.zero
        for access, count in self.load.accesses:
            if access.staged:
                size = count * access.itemsize * self.tile(access.extent.groups)
                streams = self.loops(access.extent.groups) | (access.extent.steps > 1)
                staged = staged + size * streams
                resident = any(dot.extent.steps > 1 for dot, _ in self.load.dots) | self.loops(
                    tuple(range(len(self.load.groups)))
                )
                fixed = fixed + size * ~streams * resident
                scratch = np.maximum(scratch, 2 * size * ~streams * ~resident)
        for dot, count in self.load.dots:
            width = 2 if dot.unit == "half" else 4
            for side, computed in zip((dot.rows, dot.columns), dot.computed):
                size = width * self.tile(side + dot.inner)
                if dot.unit == "float32":
                    fixed = fixed + size * (count if dot.extent.steps > 1 else 1)
                elif computed:
                    scratch = np.maximum(scratch, size)
                    staged = staged + size / 2 * self.loops(dot.inner) * (len(self.load.dots) == 1)
        fixed = fixed + scratch
        room = self.chip.shared_bytes - 2048 - fixed
        wanted = np.clip((room - self.chip.shared_bytes / 2) // np.maximum(staged, 1), 3, 5)
        stages = np.minimum(wanted, np.maximum(room // np.maximum(staged, 1), 2))
        if sum(count for _, count in self.load.dots) > 1:
            stages = np.minimum(stages, 3)
        return fixed + stages * staged, stages

    def price(self) -> tuple[Any, Any, Any]:
        """Microseconds, warps and stages."""
        load, chip = self.load, self.chip
        words, largest = self.registers()
        shared, stages = self.shared_memory()
        if load.dots:
            warps = np.where(words > 128 * 140, 8, 4)
        else:
            sequential = any(extent.steps > 1 for extent, _ in load.work)
            wanted = np.clip(largest / (32 if sequential else 256), 1, 8)
            wanted = np.maximum(wanted, np.minimum(largest / 32, 4))
            warps = 2 ** np.ceil(np.log2(np.clip(np.maximum(wanted, words / (32 * 96)), 1, 16)))
        threads = 32 * warps
        registers = words / threads + 32
        spills = np.maximum(registers / np.minimum(255, 65536 / threads), 1)
        resident = np.minimum(
            65536 / (np.minimum(registers, 255) * threads), chip.shared_bytes / (shared + 1024)
        )
        resident = np.clip(np.floor(np.minimum(resident, 64 / warps)), 1, 32)

        instructions, tensor, cached, waiting, latency = (self.zero,) * 5
        for extent, count in load.work:
            if count:
                instructions = instructions + count * np.maximum(
                    self.tile(extent.groups), threads
                ) * self.times(extent)
        for access, count in load.accesses:
            tile, times = self.tile(access.extent.groups), self.times(access.extent)
            run: Any = access.itemsize
            if access.innermost is not None:
                block = self.blocks[:, access.innermost]
                run = np.where(block >= load.groups[access.innermost].size, tile, block) * run
            cached = cached + count * access.itemsize * tile * times * (
                np.maximum(32 / run, 1) + 8 / np.maximum(run, 32)
            )
            if access.is_load:
                ahead = bool(load.dots) or access.extent.steps > 1
                waiting = np.maximum(
                    waiting,
                    (times - 1) * (rates.PIPELINED_LATENCY if ahead else rates.LOAD_LATENCY),
                )
        for dot, count in load.dots:
            m, n, volume = self.tile(dot.rows), self.tile(dot.columns), self.tile(dot.extent.groups)
            fits = self.fits_tensor_cores(dot.rows, dot.columns, dot.inner, dot.extent.groups)
            efficiency = np.minimum(1.28 / (1 + 24 / m + 24 / n), 1) * np.where(
                np.maximum(m, n) < 64, 0.7, 1
            )
            times = count * self.times(dot.extent)
            tensor = tensor + fits * times * 2 * volume / (
                rates.TENSOR_FLOPS[dot.unit] * efficiency
            )
            moved = sum(
                c * self.tile(side + dot.inner)
                for side, c in zip((dot.rows, dot.columns), dot.computed)
            )
            instructions = instructions + times * np.where(fits, 2 * moved, 4 * volume + 1e5)
        finishing = self.zero
        for (extent, inner, is_dot), count in load.folds:
            kept = tuple(g for g in extent.groups if g not in inner)
            times = self.times(extent) / (1 if load.dots else self.trips[:, list(inner)].prod(1))
            crosses = self.tile(inner) > 1
            latency = latency + count * times * crosses * rates.FOLD_LATENCY * (
                1 if is_dot else 0.5
            )
            if not is_dot:
                instructions = instructions + count * times * crosses * (
                    30 * threads + 40 * self.tile(kept)
                )
            partial = count * 4 * self.tile(kept) * (self.parts[:, list(inner)] > 1).any(1)
            cached, finishing = (
                cached + partial,
                finishing + partial * self.grid * self.trips[:, list(kept)].prod(1),
            )

        compute, memory = instructions / rates.INSTRUCTIONS + tensor, cached / rates.L2_BYTES
        busy = (compute**4 + memory**4) ** 0.25
        # A few warps cannot fill the pipelines, and each wait is exposed unless other blocks run.
        issue = instructions / threads * np.maximum(warps / 4, 2) / rates.CLOCK
        alone = 2 * rates.LOAD_LATENCY + np.maximum(
            np.maximum(issue + tensor, memory) + latency, waiting + (issue if not load.dots else 0)
        )
        rounds = np.ceil(self.grid / chip.processors)
        waves = np.ceil(self.grid / (chip.processors * resident))
        if load.background:  # other kernels use some of the processors that this one leaves idle
            rounds = (rounds + self.grid / chip.processors) / 2
            waves = (waves + self.grid / (chip.processors * resident)) / 2
        bounds = self.zero + load.traffic / rates.DRAM_BYTES, rounds * busy, waves * alone
        total = sum(bound**4 for bound in bounds) ** 0.25 * spills**3 + self.grid * 1e-4
        total = total + rates.LAUNCH + (finishing > 0) * (rates.LAUNCH + 0.5) + finishing / 2e6
        impossible = (shared > chip.shared_bytes) | (largest > LARGEST_TILE) | (spills > 4)
        for a, b in _conflicts(load.nesting):
            impossible |= self.loops((a,)) & self.loops((b,))
        return np.where(impossible, np.inf, total), warps, stages


@lru_cache(maxsize=4096)
def best_tilings(load: Workload, chip: Chip, count: int = 1) -> list[Tiling]:
    """The cheapest tilings, in order. Their time is infinite if none can run."""
    candidates = _Candidates(load, chip)
    times, warps, stages = candidates.price()
    tilings = []
    for row in np.argsort(times, kind="stable")[:count] if count > 1 else [times.argmin()]:
        parts = candidates.parts[row]
        split = next(((g, int(n)) for g, n in enumerate(parts) if n > 1), None)
        blocks = tuple(map(int, candidates.blocks[row]))
        tilings.append(Tiling(float(times[row]), blocks, split, int(warps[row]), int(stages[row])))
    return tilings
