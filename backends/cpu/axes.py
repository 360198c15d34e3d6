"""The ways in which an op can be done in parts."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from genesis_fn.primitives import indexing, reduce, shape
from genesis_fn.primitives.core import Atom, Equation, Params, Program, Shape
from genesis_fn.primitives.cumulative import cumulative_p
from genesis_fn.primitives.dot import dot_p
from genesis_fn.primitives.fft import fft_p
from genesis_fn.primitives.sorting import argsort_p, sort_p
from genesis_fn.primitives.windows import overlap_add_p, windows_p

from .shortcuts import ranks_p, rfft_p

_ALONG_AN_AXIS = (shape.concatenate_p, cumulative_p)
# With the passes that each is worth.
ALONG_ROWS = {argsort_p: 200, sort_p: 50, ranks_p: 100, fft_p: 10, rfft_p: 30}


class Cut(NamedTuple):
    """The axis to cut in each operand and in the result. Each length is a multiple of `size`.

    An operand with None is read whole. A result with None is a total over the cut axis.
    """

    operands: tuple[int | None, ...]
    result: int | None
    size: int


def cuts(eq: Equation) -> list[Cut]:
    if eq.primitive.multiple or not eq.inputs or not eq.primitive.merges(eq.params):
        return []
    found = []
    for operands, result in _shared_axes(eq):
        pairs = zip((*eq.inputs, *eq.outputs), (*operands, result))
        size = math.gcd(*(atom.type.shape[axis] for atom, axis in pairs if axis is not None))
        if size > 1:
            found.append(Cut(operands, result, size))
    return found


def _position(labels: Shape, label: int) -> int | None:
    return labels.index(label) if label in labels else None


def _shared_axes(eq: Equation) -> Iterator[tuple[tuple[int | None, ...], int | None]]:
    primitive, params = eq.primitive, eq.params
    source, target = eq.inputs[0].type.shape, eq.outputs[0].type.shape
    axes = range(len(target))
    if primitive.pointwise:
        yield from ((tuple([a if x.type.shape else None for x in eq.inputs]), a) for a in axes)
    elif primitive is dot_p:
        left, right, out = spec = params["spec"]
        for label in (*out, *spec.contracted):
            yield (_position(left, label), _position(right, label)), _position(out, label)
    elif isinstance(primitive, reduce.Reduction):
        kept = reduce.other_axes(len(source), params["axes"])
        yield from (((axis,), _position(kept, axis)) for axis in range(len(source)))
    elif primitive in (reduce.argmax_p, reduce.argmin_p):
        yield from (((axis + (axis >= params["axis"]),), axis) for axis in axes)
    elif primitive is shape.broadcast_p:
        yield from (((_position(params["axes"], axis),), axis) for axis in axes)
    elif primitive is shape.transpose_p:
        yield from (((params["order"][axis],), axis) for axis in axes)
    elif primitive is shape.reshape_p:
        # Axes with as many elements before them split the array at the same places.
        starts = {math.prod(source[:axis]): axis for axis in range(len(source))}
        pairs = ((starts.get(math.prod(target[:axis])), axis) for axis in axes)
        yield from (((old,), axis) for old, axis in pairs if old is not None)
    elif primitive is indexing.gather_p:
        lanes, count = params.get("lanes", 0), len(eq.inputs) - 1
        for axis in range(eq.inputs[1].type.ndim):
            yield (axis if axis < lanes else None, *[axis] * count), axis
    else:
        yield from (((axis,) * len(eq.inputs), axis) for axis in _untouched(eq, source, target))


def _untouched(eq: Equation, source: Shape, target: Shape) -> list[int]:
    """The axes that an op which works along other axes leaves alone."""
    if eq.primitive in _ALONG_AN_AXIS:
        touched = [eq.params["axis"]]
    elif eq.primitive is indexing.scatter_p:
        return list(range(eq.params.get("lanes", 0)))
    elif eq.primitive in ALONG_ROWS:
        touched = [len(source) - 1]
    elif eq.primitive in (windows_p, overlap_add_p):
        touched = [window.axis for window in eq.params["spec"]]
    elif eq.primitive is shape.pad_p:
        touched = [axis for axis, widths in enumerate(eq.params["padding"]) if any(widths)]
    elif eq.primitive in (shape.slice_p, shape.flip_p):
        touched = eq.params.get("axes", ())
    else:
        return []
    return [a for a, (m, n) in enumerate(zip(source, target)) if m == n and a not in touched]


def with_lanes(program: Program) -> Program:
    """Gathers and scatters without the leading indices that only count, as those of `vmap` do.

    A param `lanes` says how many there were. Such an op can be cut along with its array.
    """
    made = {var: eq for eq in program.equations for var in eq.outputs}

    def counts(index: Atom, axis: int) -> bool:
        eq = made.get(index)  # type: ignore[arg-type]
        if eq and eq.primitive is shape.broadcast_p and eq.params["axes"] == (axis,):
            eq = made.get(eq.inputs[0])  # type: ignore[arg-type]
        fits = index.type.ndim > axis and index.type.dtype.itemsize >= 4
        return fits and eq is not None and eq.primitive is shape.iota_p

    def rewritten(eq: Equation) -> Equation:
        source = made.get(eq.inputs[0]) if eq.primitive is indexing.scatter_p else None  # type: ignore[arg-type]
        fills = source and source.primitive is shape.broadcast_p  # any other is updated in place
        if "lanes" in eq.params or not (fills or eq.primitive is indexing.gather_p):
            return eq
        first, lanes = 2 if fills else 1, 0
        for index, size in zip(eq.inputs[first:-1], eq.inputs[0].type.shape):
            if not counts(index, lanes) or index.type.shape[lanes] != size:
                break
            lanes += 1
        inputs = eq.inputs[:first] + eq.inputs[first + lanes :]
        return eq._replace(inputs=inputs, params=eq.params | {"lanes": lanes})

    return Program(
        program.inputs, tuple(map(rewritten, program.equations)), program.outputs
    ).pruned()


def with_result_shape(eq: Equation, sizes: Shape) -> Params:
    """The params of `eq`, for a part that has a result of `sizes`."""
    if eq.primitive is shape.slice_p:
        return eq.params | {"sizes": sizes}
    reshapes = eq.primitive in (shape.reshape_p, shape.broadcast_p, overlap_add_p)
    return eq.params | {"shape": sizes} if reshapes else eq.params
