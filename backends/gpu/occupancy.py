"""What one block holds and how often it repeats, under each of many tilings at once."""

import math
from collections.abc import Iterable
from functools import cache, reduce
from typing import Any

import numpy as np

from .chip import Chip
from .rates import Rates
from .workload import Dot, Extent, Groups, Workload

SHORTEST_SIDE = 8  # of a matrix on the tensor cores


def _most(arrays: Iterable[Any]) -> Any:
    return reduce(np.maximum, arrays, 0.0)


class Occupancy:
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
        self.times, self.each = cache(self._times), cache(self._each)
        self.dot_count = sum(count for _, count in load.dots)
        tiles = (self.tile(extent.groups) for extent, count in load.work if count)
        self.largest = np.maximum(_most(tiles), np.ones(len(blocks)))
        self.spread = self._spread()
        self.shared, self.stages = self._shared_memory(stages)

    def _times(self, extent: Extent) -> Any:
        """How often one block computes a tile of this extent."""
        count = self.trips[:, list(extent.groups)].prod(1) * extent.steps
        for g, passes in extent.passes:
            count = count * np.where(self.trips[:, g] > 1, passes, 1)
        if masked := list(self.load.masked):
            # A triangle, and the tiles along its edge.
            sizes = np.array([self.load.groups[g].size for g in masked])
            share = np.minimum(0.5 + (self.blocks[:, masked] / sizes).max(1) / 2, 1)
            count = count * np.where(self.loops(tuple(set(masked) & set(extent.groups))), share, 1)
        return count / self.parts[:, list(extent.deferred)].prod(1)

    def _spread(self) -> Any:
        """How many threads lie along each group. Triton deals them out from the innermost."""
        narrow = {extent for extent, _ in self.load.narrow}
        extents = (access.extent for access, _ in self.load.accesses)
        vector = 4 if any(len(e.groups) > 1 and e not in narrow for e in extents) else 1
        spread, left = np.ones_like(self.blocks), self.threads
        for g in reversed(range(len(self.load.groups))):
            spread[:, g] = np.clip(self.blocks[:, g] / vector, 1, left)
            left, vector = left / spread[:, g], 1
        return spread

    def _each(self, groups: Groups) -> Any:
        """The elements of such a tile that one thread has. Threads along other axes repeat them."""
        if self.dot_count > 1 and len(groups) == 1 and self.load.groups[groups[0]].folded:
            return np.maximum(self.tile(groups) / np.where(self.loops(groups), 4, self.threads), 1)
        if self.load.dots or self.load.sequential:
            return np.maximum(self.tile(groups) / self.threads, 1)
        return self.tile(groups) / self.spread[:, list(groups)].prod(1)

    def here(self, extent: Extent) -> Any:
        """Whether this kernel computes it, and not the one that finishes a split sum."""
        return self.parts[:, list(extent.deferred)].prod(1) == 1

    def sides(self, dot: Dot) -> tuple[Any, Any]:
        """The rows and columns of its tile, in the order that `blocking` will give them."""
        first, second = sorted((dot.rows, dot.columns), key=lambda side: side or (math.inf,))
        m, n = (self.tile(side) if side else SHORTEST_SIDE for side in (first, second))
        swapped = (m < 64) | (self.dot_count > 1)
        return np.where(swapped, np.maximum(m, n), m), np.where(swapped, np.minimum(m, n), n)

    def fits_tensor_cores(self, dot: Dot) -> Any:
        lanes = self.blocks > 1
        sides = [side for side in (dot.rows, dot.columns, dot.inner) if side]
        counts = [lanes[:, list(side)].sum(1) == 1 for side in sides]
        return np.all(counts, 0) & (lanes[:, list(dot.extent.groups)].sum(1) == len(sides))

    def _shared_memory(self, wanted: Any) -> tuple[Any, Any]:
        """Bytes for one block, and how many stages its loads are ahead of its dots."""
        load = self.load
        staged = fixed = scratch = 0 * self.grid
        has_loop = self.loops(tuple(range(len(load.groups)))) | load.sequential
        for access, count in load.accesses:
            size = count * access.itemsize * self.tile(access.extent.groups)
            streams = self.loops(access.extent.groups) | (access.extent.steps > 1)
            if access.staged or (access.is_load and not load.dots and not load.sequential):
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
        return fixed + scratch + stages * staged, stages

    def registers(self, r: Rates) -> Any:
        """For one thread."""
        load, each = self.load, self.each
        words = _most(sum(n * each(groups) for groups, n in live) for live in load.live)
        words = words * (r.live_words_with_dots if load.dots else r.live_words)
        for (extent, inner, is_dot), count in load.folds:
            if not load.dots:  # totals stay as whole tiles until their loop ends
                words = words + r.total_words * count * each(extent.groups) * self.loops(inner)
            elif is_dot and self.dot_count > 1:
                kept = tuple(g for g in extent.groups if g not in inner)
                words = words + r.dot_words * count**0.5 * each(kept)
        for access, count in load.accesses:
            if access.is_load:
                share = r.epilogue_words if load.dots else r.loaded_words
                share = r.staged_words if access.staged else share
                held = each(access.extent.groups) * self.here(access.extent)
                size = max(access.itemsize, 2) / 4 if access.staged or not load.dots else 1
                at_once = count**r.words_growth if load.dots else min(count, 6)
                words = words + share * at_once * held * size
        for extent, count in load.narrow:
            words = words + r.narrow_words * min(count, 6) * each(extent.groups)
        for dot, _ in load.dots:
            words = words + ~self.fits_tensor_cores(dot) * each(dot.extent.groups)
            if dot.unit == "float32":  # each operand is split in two, beside a second total
                parts = each(dot.rows + dot.columns) + each(dot.rows + dot.inner)
                words = words + r.split_words * parts
                words = words + r.split_column_words * each(dot.columns + dot.inner)
            if self.dot_count == 1:  # a long epilogue works on a copy of the result
                out = tuple(sorted(dot.rows + dot.columns))
                work = sum(n * self.here(e) for e, n in load.work if e.groups == out)
                words = words + r.busy_epilogue_words * each(out) * np.minimum(work / 16, 1)
        return (
            words + 0 * self.grid + (r.base_registers_with_dots if load.dots else r.base_registers)
        )
