"""Threefry-2x32 with 20 rounds (Salmon et al., 2011): a keyed hash of a 64-bit counter."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import elementwise as ew
from .core import Array, ArrayType, NumpyArray, Primitive, Shape, expect
from .core.dtypes import UINT32
from .shape import add_batch, broadcast

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_SHIFTS = [np.array(n, UINT32) for n in range(32)]  # quicker operands than Python's integers
_TILE = 1 << 15  # elements; three such buffers stay in a core's cache
_FEW = 128


def _schedule(
    k0: Any, k1: Any, word: Callable[[int], Any] = np.uint32
) -> Iterator[tuple[tuple[int, ...], Any, Any]]:
    """For each group of rounds, its rotations and the two words that are added after it."""
    words = k0, k1, k0 ^ k1 ^ word(_PARITY)
    for group in range(1, 6):
        second = words[(group + 1) % 3] + word(group)
        yield _ROTATIONS[(group - 1) % 2], words[group % 3], second


def _expand(k0: Array, k1: Array, x0: Array, x1: Array) -> list[Array]:
    x0, x1 = x0 + k0, x1 + k1
    for rotations, first, second in _schedule(k0, k1):
        for distance in rotations:
            x0 = x0 + x1
            left = ew.shift_left_p.bind(x1, ew.like(x1, distance))
            x1 = x0 ^ (left | ew.shift_right_p.bind(x1, ew.like(x1, 32 - distance)))
        x0, x1 = x0 + first, x1 + second
    return [x0, x1]


def _hash_in_place(k0: NumpyArray, k1: NumpyArray, x0: NumpyArray, x1: NumpyArray) -> None:
    spill = np.empty_like(x1)
    for rotations, first, second in _schedule(k0, k1):
        for distance in rotations:
            x0 += x1
            np.right_shift(x1, _SHIFTS[32 - distance], spill)
            x1 <<= _SHIFTS[distance]
            x1 |= spill
            x1 ^= x0
        x0 += first
        x1 += second


def _hash_few(operands: Sequence[NumpyArray], shape: Shape) -> list[NumpyArray]:
    """All the words side by side in one Python integer, which is quicker than 110 NumPy calls."""
    slots = np.empty((5, *shape), "<u8")  # the upper half of each takes carries and shifted bits
    slots[0], slots[1], slots[2], slots[3], slots[4] = *operands, 1
    k0, k1, x0, x1, ones = (int.from_bytes(row.tobytes(), "little") for row in slots.reshape(5, -1))
    mask = ones * 0xFFFFFFFF
    x0, x1 = x0 + k0, (x1 + k1) & mask
    for rotations, first, second in _schedule(k0, k1, lambda value: value * ones):
        for distance in rotations:
            x0 += x1
            x1 = ((x1 << distance | x1 >> (32 - distance)) ^ x0) & mask
        x0, x1 = x0 + first, (x1 + second) & mask
    words = (np.frombuffer(x.to_bytes(slots[0].nbytes, "little"), "<u8") for x in (x0, x1))
    return [x.astype(UINT32).reshape(shape) for x in words]


def _forward(*operands: NumpyArray) -> list[NumpyArray]:
    shape = max((x.shape for x in operands), key=len)
    if 0 < math.prod(shape) <= _FEW:
        return _hash_few(operands, shape)
    k0, k1, c0, c1 = (x.reshape(-1) if x.ndim else x for x in operands)
    x0, x1 = np.empty(shape, UINT32), np.empty(shape, UINT32)
    flat = np.add(c0, k0, out=x0.reshape(-1)), np.add(c1, k1, out=x1.reshape(-1))
    for start in range(0, x0.size, _TILE):
        _hash_in_place(*(x[start : start + _TILE] if x.ndim else x for x in (k0, k1, *flat)))
    return [x0, x1]


def _infer(*types: ArrayType) -> list[ArrayType]:
    expect([type.dtype for type in types] == [UINT32] * 4, "four uint32 operands", TypeError)
    shapes = {type.shape for type in types if type.shape}
    expect(len(shapes) <= 1, "operands of one shape")
    return [ArrayType(shapes.pop() if shapes else (), UINT32)] * 2


def _batch(args: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], list[bool]]:
    size = args[batched.index(True)].shape[0]
    shape = (size, *max((x.shape[has:] for x, has in zip(args, batched)), key=len))
    spread = [
        broadcast(x, shape, (0,)) if has else add_batch(x, size) if x.shape else x
        for x, has in zip(args, batched)
    ]
    return threefry_p.bind_all(*spread), [True, True]


# Operands: the key's two words, then the counter's; each of one shape or a scalar.
threefry_p: Primitive = Primitive(
    "threefry", forward=_forward, expand=_expand, infer=_infer, batch=_batch, multiple=True
)
