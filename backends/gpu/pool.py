"""Device memory, cached by size so that a loop settles on the same addresses."""

from collections import defaultdict

from .driver import Driver

LEAST_CACHE = 256 << 20


class Block:
    """`users` counts the arrays that share the memory. The last to go puts it back on `shelf`."""

    __slots__ = ("address", "shelf", "size", "users")

    def __init__(self, address: int, size: int, shelf: list["Block"]) -> None:
        self.address, self.size, self.shelf, self.users = address, size, shelf, 0


def rounded(size: int) -> int:
    """One of sixteen sizes in each doubling, so that near sizes share blocks."""
    step = max(512, 1 << max(size.bit_length() - 5, 0))
    return max(-(-size // step), 1) * step


class Pool:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.blocks: dict[Block, None] = {}
        self.shelves: dict[int, list[Block]] = defaultdict(list)
        self.reserved = self.peak = 0

    @property
    def cached(self) -> int:
        return sum(size * len(shelf) for size, shelf in self.shelves.items())

    @property
    def allocated(self) -> int:
        return self.reserved - self.cached

    def take(self, size: int) -> Block:
        """A block of a `rounded` size. It returns to the pool with its last user."""
        shelf = self.shelves[size]
        return shelf.pop() if shelf else self._grow(size)

    def _grow(self, size: int) -> Block:
        self.peak = max(self.peak, self.allocated)
        if self.cached > max(self.peak // 2, LEAST_CACHE):
            self.release()
        try:
            address = self.driver.allocate(size)
        except MemoryError:
            self.release()
            try:
                address = self.driver.allocate(size)
            except MemoryError:
                largest = sorted((block.size for block in self.blocks), reverse=True)[:5]
                raise MemoryError(
                    f"the GPU has no room for {size:,} more bytes. This process holds "
                    f"{self.allocated:,}; its largest buffers have {', '.join(f'{n:,}' for n in largest) or 0}"
                ) from None
        block = Block(address, size, self.shelves[size])
        self.blocks[block] = None
        self.reserved += size
        self.peak = max(self.peak, self.allocated)
        return block

    def release(self) -> None:
        """Give the cached blocks back to the driver."""
        self.driver.synchronize()
        for shelf in list(self.shelves.values()):
            while shelf:
                block = shelf.pop()
                del self.blocks[block]
                self.reserved -= block.size
                self.driver.free(block.address)
