"""Finding that two addresses walk the same elements, so that two values can share their axes."""

import math

from . import build
from . import index as ix
from .nodes import Node, axes_of, postorder


def layout_of(address: Node) -> tuple[dict[tuple[int, int], Node], int]:
    """The axis at each (stride, size) of an address, if it is that simple, and its offset."""
    coefficients, offset = ix.terms(address)
    layout = {(stride, axis.size): axis for axis, stride in coefficients.items()}
    simple = all(axis.op == "axis" for axis in coefficients)
    return (layout if simple and len(layout) == len(coefficients) else {}), offset


def _is_one_to_one(address: Node) -> bool:
    """Whether no two positions share an address, as they do in a repeat, a window or a gather."""
    terms, reach = ix.terms(address)[0], 0
    for atom, stride in sorted(terms.items(), key=lambda term: abs(term[1])):
        if abs(stride) <= reach or any(n.op == "bounded" for n in postorder([atom])):
            return False
        reach += abs(stride) * (atom.high - atom.low)
    values = math.prod(atom.high - atom.low + 1 for atom in terms)
    return values == math.prod(axis.size for axis in address.axes)


def match(theirs: Node, ours: Node, found: dict[Node, Node]) -> bool:
    """Extend `found` with a meaning for the axes of address `theirs` that makes it `ours`."""
    layout, offset = layout_of(theirs)
    if not layout or ix.terms(ours)[1] != offset:
        return False
    moving, alike = ix.shift(ours, -offset), layout_of(ours)[0]
    guess = {
        axis: alike.get((step, n)) or ix.divide(ix.divide(moving, abs(step))[0], n)[1]
        for (step, n), axis in layout.items()
    }
    same_size = math.prod(a.size for a in ours.axes) == math.prod(a.size for a in guess)
    if not (same_size and _is_one_to_one(ours)) or build.substitute([theirs], guess)[0] is not ours:
        return False
    taken = axes_of(found.values())
    new = {a: index for a, index in guess.items() if a not in found and not index.axes & taken}
    if math.prod(a.size for a in axes_of(new.values())) != math.prod(a.size for a in new):
        return False
    found.update(new)
    return all(found.get(axis) is index for axis, index in guess.items())
