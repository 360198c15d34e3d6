"""From users' operands to a primitive's: one dtype, one shape."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

from .core import (
    Array,
    DType,
    Primitive,
    Shape,
    ShapeError,
    Weak,
    dtypes,
    error,
    scalar,
    state,
    unwrap,
)
from .core.dtypes import INEXACT, KIND, RANK
from .core.values import settle
from .elementwise import cast
from .shape import broadcast_to

_NUMBERS, _HUGE = (int, float), 2**63


@lru_cache(maxsize=4096)
def common_dtype(
    kinds: tuple[tuple[DType, bool], ...], inexact: bool = False
) -> tuple[DType, bool]:
    """The dtype to compute in, and whether the result is weak, from each operand's pair of those.

    Operands that are all weak keep their 64 bits.
    """
    strong = [dtype for dtype, weak in kinds if not weak]
    weak = [dtype for dtype, weak in kinds if weak]
    dtype, is_weak = reduce(dtypes.promote_types, strong or weak), not strong
    if not strong:
        # A Python number does not widen a NumPy scalar, or a weak array, of its kind.
        narrow = [(d, False) for d in weak if d == dtypes.narrowed(d)]
        if 0 < len(narrow) < len(weak):
            wide = [(d, True) for d in weak if d != dtypes.narrowed(d)]
            dtype = common_dtype((*narrow, *wide))[0]
    for other in weak if strong else ():
        if RANK[KIND[other]] > RANK[KIND[dtype]]:
            is_weak = is_weak or dtype not in dtypes.INEXACT
            dtype = dtypes.promote_types(dtype, dtypes.narrowed(other))
    return (dtypes.inexact(dtype) if inexact else dtype), is_weak


def promote(op: str, values: Sequence[Any], inexact: bool = False) -> tuple[list[Array], bool]:
    """`values` in their common dtype, and whether a result of that dtype is weak."""
    pairs = [unwrap(value, op) for value in values]
    dtype, weak = common_dtype(tuple([(x.type.dtype, w) for x, w in pairs]), inexact)
    return [settle(x, dtype) if w else cast(x, dtype) for x, w in pairs], weak


def broadcast_shapes(op: str, shapes: Sequence[Shape], *culprits: Any) -> Shape:
    longest = max(shapes, key=len, default=())
    for shape in shapes:
        if shape and shape != longest[-len(shape) :]:
            break
    else:
        return longest
    result = []
    for axis in range(-len(longest), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(sizes) > 1:
            got = " and ".join(map(str, shapes))
            raise error(ShapeError, op, "shapes that broadcast together", got, *culprits)
        result.append(sizes.pop() if sizes else 1)
    return tuple(result)


def align(op: str, arrays: Sequence[Array]) -> Sequence[Array]:
    """`arrays` broadcast to one shape, except for scalars, which elementwise ops take as such."""
    shapes = [x.type.shape for x in arrays if x.type.shape]
    if not shapes or shapes.count(shapes[0]) == len(shapes):
        return arrays
    shape = broadcast_shapes(op, [x.type.shape for x in arrays], *arrays)
    return [broadcast_to(x, shape) if x.type.shape else x for x in arrays]


def ready_operands(values: Sequence[Any], inexact: bool) -> Sequence[Array] | None:
    """The usual cases, which need no promotion: arrays of one dtype, or of floats with numbers."""
    if not 0 < len(values) <= 2:
        return None
    first, last = values[0], values[-1]
    if not isinstance(first, Array) or type(first) is Weak:
        swaps = type(first) in _NUMBERS and type(last) not in _NUMBERS
        swapped = swaps and ready_operands((last, first), inexact)
        return swapped[::-1] if swapped else None
    shape, dtype = first.type
    if inexact and dtype not in INEXACT:
        return None
    if last is first:
        return values
    if type(last) in _NUMBERS:
        return (first, scalar(last, dtype)) if dtype in INEXACT and -_HUGE < last < _HUGE else None
    if not isinstance(last, Array) or type(last) is Weak or last.type.dtype != dtype:
        return None
    other = last.type.shape
    if other == shape or not other or not shape:
        return values
    return (first, broadcast_to(last, shape)) if other == shape[-len(other) :] else None


def apply(primitive: Primitive, *values: Any, inexact: bool = False) -> Array:
    """An elementwise op with NumPy's promotion and broadcasting."""
    if ready := ready_operands(values, inexact):
        return state.trace.process(primitive, ready, {})  # type: ignore[no-any-return]
    arrays, weak = promote(primitive.name, values, inexact)
    result = primitive.bind(*align(primitive.name, arrays))
    return Weak(result) if weak and result.type.dtype != dtypes.BOOL else result
