"""The cost model: how long a kernel takes under each of many tilings, all priced at once."""

import math
from typing import Any

import numpy as np

from .occupancy import Occupancy
from .rates import RATES, Rates
from .workload import Access

LARGEST_TILE = 1 << 16
LONGEST_SUM = 4096
BANK_CONFLICTS = 120  # instructions
CACHE_LINE = 128
L2_BYTES = 25e6  # what one processor can count on finding there again
PARTIALS_BYTES = 64e6  # a split sum may store this much, or else about what it reads


def _soft_maximum(sharpness: float, *times: Any) -> Any:
    """How long things take that overlap, but not perfectly."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)


class Costs(Occupancy):
    def run(self, access: Access) -> Any:
        """The bytes of a tile that are next to each other in memory."""
        if access.innermost is None:
            return access.itemsize
        block = self.blocks[:, access.innermost]
        whole = block >= self.load.groups[access.innermost].size
        return np.where(whole, self.tile(access.extent.groups), block) * access.itemsize

    def memory(self, r: Rates) -> tuple[Any, Any, Any]:
        """A block's bytes, those that it moves outside any loop, and its waits for loads."""
        load, moved, exposed, waiting = self.load, 0.0, 0.0, 0.0
        narrow = {extent for extent, _ in load.narrow}
        for access, count in load.accesses:
            tile = self.tile(access.extent.groups)
            times = self.times(access.extent)
            run, size = self.run(access), count * access.itemsize * tile * times
            size = size * (np.maximum(32 / run, 1) + r.short_run / np.maximum(run, 32))
            moved, exposed = moved + size, exposed + size * (times <= 1)
            if access.is_load:
                ahead = (self.stages > 1) & (access.itemsize >= 4 or access.extent not in narrow)
                wait = np.where(ahead, r.pipelined_load / np.maximum(self.stages - 1, 1), 0)
                waiting = np.maximum(waiting, (times - 1) * (wait + ~ahead * r.plain_load))
        return moved, exposed, waiting

    def tensor_cores(self, r: Rates) -> tuple[Any, Any]:
        """A block's time on them, and the instructions that each thread spends feeding them."""
        load, busy, instructions = self.load, 0.0, 0.0
        others = [extent for (extent, _, is_dot), _ in load.folds if not is_dot]
        others += [access.extent for access, _ in load.accesses if not access.is_load]
        for dot, count in load.dots:
            (m, n), k = self.sides(dot), self.tile(dot.inner)
            fits, times = self.fits_tensor_cores(dot), count * self.times(dot.extent)
            # Each four warps take 64 rows. Only a lone matmul can also share out its columns.
            warpgroups, split = (m >= 64) & dot.warpgroups, dot.unit == "float32"
            idle = np.maximum(self.threads / 2 / m, 1) if split or self.dot_count > 1 else 1
            together = (1 + split * r.few_split_rows / m + r.few_columns / n) * idle
            apart = (1 + r.small_warp_tile * (1 / m + 1 / n)) * r.warp_level
            if split:
                apart = (1 + r.small_split_tile * (1 / m + 1 / n)) * r.split_warp_level
            slowdown = np.where(warpgroups, together, apart)
            if self.dot_count == 1:
                interrupted = any(set(dot.inner) & set(extent.groups) for extent in others)
                stalls = r.interrupted * interrupted + r.two_stages * (self.stages == 2)
                stalls = stalls + r.nested * self.loops(dot.rows + dot.columns)
                slowdown = slowdown * (1 + stalls * self.loops(dot.inner))
            busy = busy + fits * times * 2 * m * n * k * slowdown / getattr(r, f"{dot.unit}_flops")
            sides = zip((dot.rows, dot.columns), dot.computed)
            fed = r.computed_operand * sum(c * self.each(side + dot.inner) for side, c in sides)
            instructions = instructions + times * np.where(
                fits, fed, 4 * self.each(dot.extent.groups) + 800
            )
        return busy, instructions

    def exchanges(self, r: Rates) -> tuple[Any, Any, Any]:
        """What folds add to a block: waits, instructions in each thread, bytes of partial sums."""
        load, latency, instructions, partials = self.load, 0.0, 0.0, 0.0
        for extent, count in load.apart:
            latency = latency + count * self.times(extent) * r.apart_latency
        for extent, g, merges in load.networks:
            # Steps between warps go through shared memory, all in one bank.
            steps = np.log2(np.maximum(self.spread[:, g] / 32, 1)) * (1 if merges else 4.5)
            elements = self.each(extent.groups) * self.times(extent)
            instructions = instructions + BANK_CONFLICTS * steps * elements
        for dot, count in load.dots:
            # A computed operand stays in its threads only if each warp has rows of its own.
            rows = self.sides(dot)[0] * dot.warpgroups
            moved = sum(dot.computed) - (rows >= self.threads / 2) * any(dot.computed)
            latency = latency + count * self.times(dot.extent) * moved * r.operand_latency
        for (extent, inner, is_dot), count in load.folds:
            kept = tuple(g for g in extent.groups if g not in inner)
            times = count * self.times(extent) * (self.tile(inner) > 1)
            if is_dot:
                latency = latency + times * r.dot_latency
            elif load.dots:
                by_rows = self.dot_count == 1 and set(inner) & set(load.dots[0][0].rows)
                latency = latency + times * (r.reduce_latency if by_rows else r.quad_latency)
                columns = r.shuffle * self.tile(kept) / 4 if by_rows else 0
                instructions = instructions + times * (r.quad_exchange + columns)
            else:
                times = times / self.trips[:, list(inner)].prod(1)
                threads = self.spread[:, list(inner)].prod(1)
                crosses = (threads > 1) & (self.spread[:, min(inner, default=0) :].prod(1) > 32)
                latency = latency + times * np.where(crosses, r.reduce_latency, r.shuffle_latency)
                steps = r.shuffle * np.log2(np.minimum(threads, 32)) + r.across_warps * crosses
                instructions = instructions + times * steps * self.each(kept)
            split = (self.parts[:, list(inner)] > 1).any(1)
            stored = 4 * self.tile(kept) * self.trips[:, list(kept)].prod(1)
            partials = partials + split * count * stored
        return latency, instructions, partials

    def instructions(self, r: Rates) -> Any:
        """For one thread, apart from folds."""
        staged = {access.extent for access, _ in self.load.accesses if access.staged}
        narrow = (
            (extent, count * (r.narrow_operand if extent in staged else r.narrow_access))
            for extent, count in self.load.narrow
        )
        work = (*self.load.work, *narrow)
        total = sum(n * self.each(extent.groups) * self.times(extent) for extent, n in work if n)
        if self.load.dots or self.load.sequential:
            return total
        return total + r.loop_step * (self.trips.prod(1) - 1)

    def traffic(self, r: Rates, resident: Any) -> Any:
        """Bytes from device memory. What fits in the L2 cache is usually still there."""
        load = self.load
        total = load.traffic * min(1, 0.4 + load.traffic / 60e6)
        if load.traffic <= L2_BYTES:
            return total
        for access, count in load.accesses:
            if load.dots:
                elements = math.prod(load.groups[g].size for g in access.extent.groups)
                size = min(count * access.itemsize * elements, load.traffic)
                total = total + r.part_of_line * size * (self.run(access) < CACHE_LINE)
            elif access.extent.passes:
                size = count * access.itemsize * self.tile(access.extent.groups)
                once = size * self.times(access.extent._replace(passes=()))
                held = once * np.minimum(self.grid, self.chip.processors * resident)
                missed = np.clip(2 * held / min(L2_BYTES, 2 * load.traffic) - 1, 0, 1)
                again = (size * self.times(access.extent) - once) * self.grid
                total = total + np.minimum(again, load.traffic) * missed
        return total

    def microseconds(self, r: Rates = RATES) -> Any:
        load, chip, threads = self.load, self.chip, self.threads
        moved, exposed, waiting = self.memory(r)
        tensor, feeding = self.tensor_cores(r)
        latency, exchanging, partials = self.exchanges(r)
        instructions, memory = self.instructions(r) + feeding + exchanging, moved / r.l2_bytes

        registers, most = self.registers(r), np.minimum(255, 65536 / threads)
        by_registers = 65536 / (np.minimum(registers, most) * threads)
        resident = np.minimum(by_registers, chip.shared_bytes / (self.shared + 1024))
        resident = np.clip(np.floor(np.minimum(resident, 2048 / threads)), 1, 32)

        arithmetic = instructions * threads / r.instructions
        computing = np.maximum(arithmetic, tensor) + r.beside_dots * np.minimum(arithmetic, tensor)
        busy = _soft_maximum(r.block_overlap, computing, memory)
        # A few warps cannot fill the pipelines, and each wait shows unless other blocks run.
        issue = instructions * np.maximum(threads / 128, r.idle_warps) * r.issue
        working = np.maximum(issue + tensor, memory) + latency
        overlapped = _soft_maximum(r.load_overlap, working, waiting)
        alone = r.first_load + (exposed + partials) / r.exposed_bytes
        alone = alone + np.where(self.stages > 1, overlapped, working + waiting)

        def in_rounds(at_once: Any, each: Any) -> Any:
            # Others use the processors that a short kernel in the background leaves idle.
            share = self.grid / at_once
            idle = np.minimum(r.shared_out * (np.ceil(share) - share) * each, r.most_shared_out)
            return np.ceil(share) * each - load.background * idle

        bounds = (
            self.traffic(r, resident) / r.dram_bytes,
            in_rounds(chip.processors, busy),
            in_rounds(chip.processors * resident, alone),
            self.grid * r.per_block,
        )
        # Spills go to the L1 cache, which has the room that shared memory leaves.
        spill = r.spill + r.spill_past_cache * (resident * self.shared / chip.shared_bytes) ** 4
        spilled = 1 + spill * np.maximum(registers / most - 0.9, 0)
        total = _soft_maximum(r.chip_overlap, *bounds) * spilled + r.launch
        # Neither starting the blocks nor waiting for the last of them is wholly hidden.
        total = total + self.grid * r.per_block / 8 + r.last_block * np.minimum(alone, 10)
        stored = partials * self.grid
        stored = stored + np.maximum(stored - L2_BYTES, 0) * 2  # the rest goes to memory and back
        total = total + (partials > 0) * r.second_launch + stored / r.partial_bytes

        if not load.dots:  # rounding errors grow with the number of terms that one register adds
            total = total * np.clip(self.trips.max(1, initial=1) / LONGEST_SUM, 1, 4)

        impossible = (self.shared > chip.shared_bytes) | (self.largest > LARGEST_TILE)
        impossible |= registers > 4 * most
        impossible |= partials * self.grid > max(8 * load.traffic, PARTIALS_BYTES)
        for a, b in load.nesting:
            if (b, a) in load.nesting:  # each loop would have to be inside the other
                impossible |= self.loops((a,)) & self.loops((b,))
        return np.where(impossible, np.inf, total)
