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

    __slots__ = ("held", "suspects")
    home: GpuDevice

    def __init__(self, type: ArrayType, home: GpuDevice, block: Block, suspects: Suspects) -> None:
        self.type = type
        self.home = home
        self.suspects = suspects
        self.held: Block | None = block
        block.users += 1

    @property
    def block(self) -> Block:
        if self.held is None:
            raise self.use_after_donation()
        return self.held

    def delete(self) -> None:
        if (block := self.held) is not None:
            self.held = None
            block.users -= 1
            if block.users == block.foreign:
                self.home.pool.in_use -= block.size
                block.shelf.append(block)

    __del__ = delete

    def is_deleted(self) -> bool:
        return self.held is None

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

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        from .dlpack import to_capsule

        return to_capsule(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.home.driver.dlpack_device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        from .dlpack import cuda_array_interface

        return cuda_array_interface(self)
