"""Index arithmetic, simplified as it is built, so that a reshape's digits cancel in an address."""

import math
from collections.abc import Iterable, Sequence

from genesis_fn.primitives.core import Shape
from genesis_fn.primitives.core.dtypes import BOOL, INT64
from genesis_fn.primitives.core.types import row_major_strides

from .nodes import FALSE, TRUE, Node, all_of, make, new_axis, ordered

Index = tuple[Node, ...]


def terms(index: Node) -> tuple[dict[Node, int], int]:
    """`index` as a coefficient for each atom, and a constant."""
    if index.op == "affine":
        return dict(zip(index.args, index.attr[0])), index.attr[1]
    return {index: 1}, 0


def affine(parts: Iterable[tuple[Node, int]] = (), offset: int = 0) -> Node:
    """`offset` plus the sum of each index times its factor."""
    total: dict[Node, int] = {}
    for index, factor in parts:
        inner, shift = terms(index)
        offset += shift * factor
        for atom, coefficient in inner.items():
            total[atom] = total.get(atom, 0) + coefficient * factor
    atoms = ordered(atom for atom, coefficient in total.items() if coefficient)
    for low_digit in atoms:
        if low_digit.op == "modulo" and (joined := _join_digits(low_digit, total)):
            return affine(joined, offset)
    coefficients = tuple(total[atom] for atom in atoms)
    if coefficients == (1,) and not offset:
        return atoms[0]
    ends = [(c * atom.low, c * atom.high) for atom, c in zip(atoms, coefficients)]
    low, high = offset + sum(map(min, ends)), offset + sum(map(max, ends))
    return make("affine", atoms, (coefficients, offset), INT64, low, high)


def _join_digits(low_digit: Node, total: dict[Node, int]) -> list[tuple[Node, int]] | None:
    """Turn `x // n * n + x % n` back into `x`, also where the quotient has its own modulus."""
    (whole,), base, factor = low_digit.args, low_digit.attr, total[low_digit]
    for atom, coefficient in total.items():
        if (
            coefficient == factor * base
            and atom.op in ("quotient", "modulo")
            and atom is not low_digit
        ):
            above = divide(whole, base)[0]
            if atom is above:
                joined = whole
            elif atom.op == "modulo" and atom.args[0] is above:
                joined = divide(whole, base * atom.attr)[1]
            else:
                continue
            return [
                (joined, factor),
                *((a, c) for a, c in total.items() if a not in (atom, low_digit)),
            ]
    return None


def fixed(value: int) -> Node:
    return affine((), value)


ZERO = fixed(0)


def is_fixed(index: Node) -> bool:
    return index.low == index.high


def shift(index: Node, offset: int, factor: int = 1) -> Node:
    """`index * factor + offset`."""
    return affine([(index, factor)], offset)


def divide(index: Node, divisor: int) -> tuple[Node, Node]:
    """The floored quotient and the remainder."""
    coefficients, offset = terms(index)
    multiples = [(atom, c // divisor) for atom, c in coefficients.items() if c % divisor == 0]
    rest = affine([(atom, c) for atom, c in coefficients.items() if c % divisor], offset)
    # Devices truncate, so what is left to divide at run time must not be negative.
    periods = rest.low // divisor
    quotient, remainder = _divide_rest(shift(rest, -periods * divisor), divisor)
    return affine([*multiples, (quotient, 1)], periods), remainder


def _divide_rest(index: Node, divisor: int) -> tuple[Node, Node]:
    if index.high < divisor:
        return ZERO, index
    coefficients, offset = terms(index)
    for step in sorted({math.gcd(c, divisor) for c in coefficients.values()} - {1}, reverse=True):
        # What stays below a common step cannot carry: a lane within its block, for example.
        small = affine([(a, c) for a, c in coefficients.items() if c % step], offset % step)
        if small.low >= 0 and small.high < step:
            large = [(a, c // step) for a, c in coefficients.items() if c % step == 0]
            quotient, remainder = divide(affine(large, offset // step), divisor // step)
            return quotient, affine([(remainder, step), (small, 1)])
    if index.op == "modulo" and index.attr % divisor == 0:
        quotient, remainder = divide(index.args[0], divisor)
        return divide(quotient, index.attr // divisor)[1], remainder
    whole, below = (index.args[0], index.attr) if index.op == "quotient" else (index, 1)
    bounds = index.low // divisor, index.high // divisor
    return (
        make("quotient", (whole,), below * divisor, INT64, *bounds),
        make("modulo", (index,), divisor, INT64, 0, divisor - 1),
    )


def flatten(index: Sequence[Node], shape: Shape) -> Node:
    return affine(zip(index, row_major_strides(shape)))


def unflatten(position: Node, shape: Sequence[int]) -> Index:
    digits = []
    for size in shape[:0:-1]:
        position, digit = divide(position, size)
        digits.append(digit)
    return (position, *reversed(digits))[: len(shape)]


def nonnegative(index: Node) -> Node:
    if index.low >= 0 or index.high < 0:
        return TRUE if index.low >= 0 else FALSE
    return make("nonnegative", (index,), None, BOOL)


def inside(index: Sequence[Node], shape: Sequence[int]) -> Node:
    """Whether `index` lies within `shape`."""
    checks = [
        nonnegative(end)
        for i, size in zip(index, shape)
        if i.low < 0 or i.high >= size
        for end in (i, shift(i, size - 1, -1))
    ]
    return all_of(*checks)


def fresh(size: int) -> Node:
    """An index that runs over `size` positions."""
    return ZERO if size == 1 else new_axis(size)


def stride(index: Node, axis: Node) -> float:
    """About how far `index` moves for one step along `axis`."""
    if axis not in index.axes:
        return 0
    if index.op == "affine":
        return sum(abs(c) * stride(atom, axis) for atom, c in terms(index)[0].items())
    if index.op in ("quotient", "modulo"):
        return stride(index.args[0], axis) / (index.attr if index.op == "quotient" else 1)
    return 1 if index is axis else index.high + 1
