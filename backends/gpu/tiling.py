"""The tilings worth trying for a kernel, and the cheapest of them."""

import itertools
import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .chip import Chip
from .cost import LARGEST_TILE, Costs
from .occupancy import SHORTEST_SIDE
from .rates import RATES
from .workload import Workload

COLD_START = 1.8  # what a launch adds in a program, where its code and operands are not at hand
SPLIT_MARGIN = 0.3  # a second kernel is a sure cost, and the gain from it an estimate
MOST_TILINGS, MOST_PARTS = 1500, 2048
UNROUNDED_TERMS = 32  # tensor cores truncate as they add, so float32 moves its total out this often
HEAVY = 32  # instructions for an element, beyond which many at once use up the registers
SPLITS = np.array([2, 4, 8, 16, 32, 64, 128, 256, 512, 1024])
WARPS = np.array([1, 2, 4, 8, 16])


class Tiling(NamedTuple):
    microseconds: float
    blocks: tuple[int, ...]  # for each group
    split: tuple[tuple[int, int], ...]  # groups, and into how many parts
    warps: int
    stages: int
    spills: bool = False  # it is expected to need more registers than there are


def power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _block_sizes(load: Workload, g: int) -> list[int]:
    group, dots = load.groups[g], [dot for dot, _ in load.dots if g in dot.extent.groups]
    full = power_of_two(group.size)
    if group.whole:
        return [max(full, 16) if load.dots else full]
    if not dots:
        return [1 << n for n in range(min(full, 16384).bit_length())]
    sides = [side for dot in dots for side in (dot.rows, dot.columns, dot.inner) if g in side]
    # A longer step along a contraction only costs stages.
    longest = 128 if all(g in dot.inner for dot in dots) and group.size > 256 else 256
    sizes = [n for n in (16, 32, 64, 128, 256) if n <= min(max(full, 16), longest)] if sides else []
    if longest == 128:
        sizes = sizes[1:]  # 16 measures a fifth slower than 32
    if all(g in dot.inner and dot.unit == "float32" for dot in dots):
        sizes = [n for n in sizes if n <= UNROUNDED_TERMS]
    # A tile that straddles two groups of weights would load a scale for each element.
    sizes = [n for n in sizes if group.run % n == 0] or sizes
    if sides and not group.folded and (load.sequential or full <= 8):
        sizes.insert(0, SHORTEST_SIDE)
    # A dot takes one lane from each side, and none from its batch.
    return [1] * (len(sides) < len(dots) or any(len(side) > 1 for side in sides)) + sizes


def _blocks(load: Workload) -> Any:
    options = [_block_sizes(load, g) for g in range(len(load.groups))]
    while math.prod(map(len, options)) > MOST_TILINGS:
        open_groups = (g for g, sizes in enumerate(options) if len(sizes) > 1)
        g = min(open_groups, key=lambda g: (len(options[g]) <= 2, load.groups[g].size))
        sizes = options[g]
        options[g] = sizes[1:] if len(sizes) == 2 else [sizes[0], *sizes[:1:-2][::-1]]
    return np.array(list(itertools.product(*options)), float)


def _most_each(load: Workload) -> int:
    """How many elements a thread may have, in a kernel without dots."""
    if load.folds or load.networks:
        return 32
    if load.atomic:  # only then does a warp's instruction touch adjacent elements
        return 1
    return 8 if sum(count for _, count in load.work) > HEAVY else 16


def _with_warps(load: Workload, blocks: Any) -> tuple[Any, Any]:
    """Each row of `blocks` that has tiles of a sensible size, with each sensible count of warps."""
    tiles = [blocks[:, list(e.groups)].prod(1) for e, count in load.work if count]
    largest = np.max([np.ones(len(blocks)), *tiles], axis=0)[:, None]
    if load.dots:
        # Each four warps take 64 rows; only a lone matmul can also share out its columns.
        sides = [g for dot, _ in load.dots for g in dot.rows + dot.columns]
        free = [g for g in sides if not load.groups[g].folded]
        rows = blocks[:, free].max(1, initial=1)[:, None]
        rows = np.where(
            rows < 64,
            blocks[:, sides].max(1, initial=1)[:, None] * (load.sequential or not free),
            rows,
        )
        lone = sum(count for _, count in load.dots) == 1
        many = (rows >= 128) | (lone & (largest >= 8192))
        if lone and not load.sequential:  # eight warps have too little each of a thin result
            many &= blocks[:, sides].prod(1)[:, None] >= 4096
        allowed = (WARPS == 4) | ((WARPS == 8) & many)
    else:
        each = largest / (32 * WARPS)
        few = each <= _most_each(load)
        allowed = ((each >= 1) | (WARPS == 1)) & (few | (WARPS == 16))
        if not (load.folds or load.networks):
            allowed &= (each <= 2) | (WARPS >= 4)
            if (allowed & few).any() and not load.sequential:
                allowed &= few
    row, column = np.nonzero(allowed & (largest <= max(LARGEST_TILE // 2, largest.min())))
    return blocks[row], WARPS[column]


def _with_splits(load: Workload, chip: Chip, blocks: Any, warps: Any) -> tuple[Any, Any, Any]:
    sizes = np.array([group.size for group in load.groups], float)
    free = [not group.folded for group in load.groups]

    def split(g: int, blocks: Any, parts: Any, warps: Any) -> tuple[Any, Any, Any]:
        # Enough parts to fill the chip, or one for each tile, which leaves no loop.
        outer = np.ceil(sizes / blocks)
        tiles, grid = outer[:, g, None], np.where(free, outer, parts).prod(1)[:, None]
        room = chip.processors * np.maximum(32 // warps, 8)[:, None]
        counts = np.hstack([np.where((tiles > SPLITS) & (grid * SPLITS <= room), SPLITS, 0), tiles])
        row, column = np.nonzero((counts > 1) & (counts <= min(sizes[g] // 4, MOST_PARTS)))
        parts = parts[row]
        parts[:, g] = counts[row, column]
        return blocks[row], parts, warps[row]

    whole = blocks, np.ones_like(blocks), warps
    once = {g: split(g, *whole) for g, group in enumerate(load.groups) if group.splittable}
    found = [whole, *once.values()]
    if load.sums_both_ways:  # a block takes one tile of one side, and a part of the other
        for g, other in itertools.permutations(once, 2):
            rows = once[g][1][:, g] * once[g][0][:, g] >= sizes[g]
            found.append(split(other, *(x[rows] for x in once[g])))
    blocks, parts, warps = map(np.concatenate, zip(*found))
    return blocks, parts, warps


def _with_stages(load: Workload, blocks: Any, parts: Any, warps: Any) -> tuple[Any, Any, Any, Any]:
    """A loop may load some steps ahead, at a cost in shared memory."""
    folded = np.array([group.size * group.folded for group in load.groups])
    dots = sum(count for _, count in load.dots)
    few, *more = (1, 3) if not dots else (3, 5) if dots == 1 else (2, 3)
    long = np.nonzero((folded > 2 * blocks * parts).any(1) & (not load.sequential))[0]
    rows = np.concatenate([np.arange(len(blocks)), *[long] * len(more)])
    stages = np.repeat([few, *more], [len(blocks), *[len(long)] * len(more)])
    return blocks[rows], parts[rows], warps[rows], stages


@lru_cache(maxsize=4096)
def best_tilings(load: Workload, chip: Chip, count: int = 1) -> list[Tiling]:
    """The cheapest tilings, in order. Their time is infinite if none can run."""
    tiles = _with_splits(load, chip, *_with_warps(load, _blocks(load)))
    blocks, parts, warps, stages = _with_stages(load, *tiles)
    costs = Costs(load, chip, blocks, parts, warps, stages)
    split = (parts > 1).any(1)
    starts = (1 + split) * COLD_START * (0.4 if load.background else 1)
    times = costs.microseconds()
    times = times + starts + split * SPLIT_MARGIN * np.minimum(times, 14)
    spills = costs.registers(RATES) > 255

    def tiling(row: int) -> Tiling:
        parted = tuple((g, int(n)) for g, n in enumerate(costs.parts[row]) if n > 1)
        options = int(warps[row]), int(costs.stages[row]), bool(spills[row])
        return Tiling(float(times[row]), tuple(map(int, blocks[row])), parted, *options)

    return [tiling(row) for row in np.argsort(times, kind="stable")[:count]]
