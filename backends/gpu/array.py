"""Arrays in device memory, and the index errors that they may still owe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from genesis_fn.primitives.core import Array, ArrayType, Concrete, NumpyArray
from genesis_fn.primitives.indexing import out_of_range

from .pool import Block

if TYPE_CHECKING:
    from .device import GpuDevice


class Check:
    """The index checks that one compiled function ran between two waits for the device."""

    __slots__ = ("failed", "flag", "settled", "sites")

    def __init__(self, flag: NumpyArray, sites: Sequence[Any]) -> None:
        self.flag, self.sites, self.settled, self.failed = flag, sites, False, None

    def settle(self) -> None:
        if self.flag[0]:
            self.failed, self.flag[0] = self.sites[self.flag[0] - 1], 0
        self.settled = True


Suspects = frozenset[Check]
NO_SUSPECTS: Suspects = frozenset()


class DeviceArray(Concrete):
    """`suspects` are the checks of every call that its value comes from."""

    __slots__ = ("block", "suspects")
    home: GpuDevice

    def __init__(self, type: ArrayType, home: GpuDevice, block: Block, suspects: Suspects) -> None:
        self.type = type
        self.home = home
        self.suspects = suspects
        self.block = block
        block.users += 1

    def __getattr__(self, name: str) -> Block:
        if name == "block":
            raise self.use_after_donation()
        raise AttributeError(f"'Array' object has no attribute {name!r}")

    def delete(self) -> None:
        try:
            block = _block_of(self)
        except AttributeError:
            return
        del self.block
        block.users -= 1
        if not block.users:
            block.shelf.append(block)

    __del__ = delete

    def is_deleted(self) -> bool:
        try:
            _block_of(self)
        except AttributeError:
            return True
        return False

    def viewed(self, type: ArrayType) -> DeviceArray:
        """Another array on the same memory."""
        return DeviceArray(type, self.home, self.block, self.suspects)

    def block_until_ready(self) -> Array:
        self.block  # noqa: B018 (raises if the array was donated)
        self.home.wait()
        for check in self.suspects:
            if check.failed is not None:
                raise out_of_range(*check.failed)
        return self

    def read(self, purpose: str = "np.asarray") -> NumpyArray:
        self.block_until_ready()
        out = np.empty(*self.type)
        if out.size:
            self.home.driver.download(self.block.address, out)
        return out


_block_of = DeviceArray.__dict__["block"].__get__
