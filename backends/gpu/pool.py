"""Device memory, cached by size so that a loop settles on the same addresses."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from .driver import Driver

LEAST_CACHE = 256 << 20


class Block:
    """`users` counts those who share the memory. The last array to go puts it on `shelf`.

    Another library's memory has that library as one more user, so no donation overwrites it.
    """

    __slots__ = ("address", "foreign", "lender", "shelf", "size", "users")

    def __init__(self, address: int, size: int, shelf: list[Any], lender: object = None) -> None:
        self.address, self.size, self.shelf, self.lender = address, size, shelf, lender
        self.users = self.foreign = int(lender is not None)


def rounded(size: int) -> int:
    """One of sixteen sizes in each doubling, so that near sizes share blocks."""
    step = max(512, 1 << max(size.bit_length() - 5, 0))
    return max(-(-size // step), 1) * step


class Pool:
    def __init__(self, driver: Driver, largest_buffers: Callable[[], Sequence[object]]) -> None:
        self.driver, self._largest_buffers = driver, largest_buffers
        self.shelves: dict[int, list[Block]] = defaultdict(list)
        # Memory that was shared with another library, whose streams may still be using it.
        self.parting: list[Any] = []
        self.in_use = self.peak = 0

    @property
    def cached(self) -> int:
        return sum(size * len(shelf) for size, shelf in list(self.shelves.items()))

    def take(self, sizes: Sequence[int]) -> list[Block]:
        """A block of each `rounded` size, or none. Each returns to the pool with its last user."""
        shelves, blocks = self.shelves, []
        try:
            for size in sizes:
                blocks.append(shelf.pop() if (shelf := shelves[size]) else self._grow(size))
                self.in_use += size
        except BaseException:
            for block in blocks:
                self.in_use -= block.size
                block.shelf.append(block)
            raise
        if self.in_use > self.peak:
            self.peak = self.in_use
        return blocks

    def _grow(self, size: int) -> Block:
        if self.cached > max(self.peak // 2, LEAST_CACHE):
            self.release()
        try:
            address = self.driver.allocate(size)
        except MemoryError:
            self.release()
            try:
                address = self.driver.allocate(size)
            except MemoryError:
                largest = "".join(f"\n  {buffer}" for buffer in self._largest_buffers())
                raise MemoryError(
                    f"the GPU has no room for {size:,} more bytes; this process holds "
                    f"{self.in_use:,}" + (largest and f". Its largest buffers:{largest}")
                ) from None
        return Block(address, size, self.shelves[size])

    def finish_sharing(self) -> None:
        """Let go of the memory in `parting`, once every stream has finished with it."""
        if count := len(self.parting):
            self.driver.synchronize_all()
            for _ in range(count):
                if isinstance(item := self.parting.pop(0), Block):
                    item.lender = None  # a cached graph may keep the block itself as its key

    def release(self) -> None:
        """Give the cached blocks back to the driver."""
        self.finish_sharing()
        self.driver.synchronize()
        for shelf in list(self.shelves.values()):
            while shelf:
                self.driver.free(shelf.pop().address)
