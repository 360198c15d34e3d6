"""`x[index]` and `x.at[index]`.

An index has a static part, its slices, which picks a box out of the array, and a computed part,
its index arrays, which picks elements out of the box.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import indexing as ix
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Concrete,
    DType,
    HostArray,
    Shape,
    ShapeError,
    constant,
    dtypes,
    error,
    operand,
    scalar,
    state,
    unwrap,
    user_source,
)
from genesis_fn.primitives.core.dtypes import BOOL, INT32, INT64, KIND
from genesis_fn.primitives.core.errors import TracerError
from genesis_fn.primitives.core.sizes import Symbolic
from genesis_fn.primitives.core.staging import StagingTrace
from genesis_fn.primitives.core.types import row_major_strides
from genesis_fn.primitives.cumulative import cumulative
from genesis_fn.primitives.promotion import broadcast_shapes
from genesis_fn.typing import ArrayLike

from ._arguments import common, expect_among, in_dtype, known, rearranges, stretched, weaken
from ._creation import asarray


def as_index(value: Any, op: str) -> Array:
    """An array of int32 or int64 that holds the same integers."""
    x = unwrap(value, op)[0]
    if KIND[x.dtype] not in "iu":
        raise error(TypeError, op, "integer indices", operand(value).type, x)
    if x.dtype == dtypes.UINT64:
        return ew.cast(ew.minimum(x, ew.like(x, 2**63 - 1)), INT64)
    return ew.cast(x, dtypes.promote_types(x.dtype, INT32))


def _may_be_skipped() -> bool:
    """Whether a branch or a loop body is being staged, so that a bad index may never be used."""
    trace = state.trace
    while trace.stages:
        if isinstance(trace, StagingTrace) and trace.name != "jit":
            return True
        trace = trace.parent
    return False


def in_mode(index: Array, size: int, mode: str, wrap_negative: bool = True) -> Array:
    """`index` as `gather` and `scatter` take it. Only the mode "fill" leaves it out of range."""
    if mode == "raise":
        if not wrap_negative:  # pushed below the range that counts from the end
            index = ew.select(index < 0, index - size, index)
        if isinstance(index, HostArray) and index.home is None and isinstance(size, int):
            try:
                checked = ix.check_index(index.data, size=size, site=user_source())
                return constant(checked.astype(INT32) if size < 2**31 else checked)
            except IndexError:
                if not _may_be_skipped():
                    raise
        return ix.checked_index_p.bind(index, size=size, site=user_source())
    if mode == "wrap":
        return index % size
    if wrap_negative:
        index = ew.select(index < 0, index + size, index)
    return index.clip(0, size - 1) if mode == "clip" else index


def filled(picked: Array, inside: Array, fill_value: ArrayLike | None) -> Array:
    """What `gather` picked, with the fill value where `inside`, for its first axes, is false."""
    dtype = picked.dtype
    if fill_value is None:
        fill_value = (
            math.nan if dtype in dtypes.INEXACT else dtypes.extreme(dtype, KIND[dtype] != "i")
        )
    inside = sh.broadcast(inside, picked.shape, range(inside.ndim))
    return ew.select(inside, picked, stretched("fill_value", in_dtype(fill_value, dtype, "at"), ()))


class _Span(NamedTuple):
    start: int
    size: int
    step: int = 1
    backwards: bool = False


def _span(item: slice, length: int) -> _Span:
    if item.start is item.stop is item.step is None:
        return _Span(0, length)
    try:
        if (
            isinstance(length, Symbolic)
            or isinstance(item.start, Symbolic)
            or isinstance(item.stop, Symbolic)
        ):
            return _symbolic_span(item, length)
        places = range(*item.indices(length))
    except TracerError:
        got = "a traced one. Use lax.dynamic_slice, or x[start + arange(size)] with a static size"
        raise error(TracerError, "slice", "static bounds", got, item.start, item.stop) from None
    if len(places) <= 1:
        return _Span(places.start if places else 0, len(places))
    return _Span(min(places[0], places[-1]), len(places), abs(places.step), places.step < 0)


def _symbolic_span(item: slice, length: Any) -> _Span:
    """A slice that involves the symbolic sizes of an export trace, by arithmetic alone."""
    step = 1 if item.step is None else operator.index(item.step)

    def place(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        return min(max((bound + length if bound < 0 else bound) + int(step < 0), 0), length)

    first, last = (item.start, item.stop) if step > 0 else (item.stop, item.start)
    low, high = place(first, 0), place(last, length)
    size = max((high - low + abs(step) - 1) // abs(step), 0)
    if size == 0:
        return _Span(0, 0)
    return _Span(low if step > 0 else high - 1 + (size - 1) * step, size, abs(step), step < 0)


def _item(item: Any) -> Any:
    """One entry of an index, as None, `...`, a slice, an int or an array."""
    if item is None or item is ... or type(item) in (int, slice) or isinstance(item, Symbolic):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, list | tuple | range):
        if any(isinstance(x, Array) for x in item):
            return asarray(item)
        return constant(np.asarray(item) if len(item) else np.zeros(0, INT32))
    if isinstance(item, Array | np.ndarray | np.generic | bool | float):
        return item if isinstance(item, Array) else operand(item, "index")
    if hasattr(item, "__index__"):
        return operator.index(item)
    raise error(IndexError, "index", "integers, slices, ..., None or arrays", type(item).__name__)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Array) and item.dtype == BOOL


def _width(item: Any) -> int:
    """How many axes of the array an entry uses."""
    if _is_mask(item):
        return len(item.shape)
    return int(item is not None and item is not ...)


def first_true(flat: Array, count: int) -> Array:
    """The first `count` positions at which a vector of bools is true, then -1."""
    slots = ew.select(flat, cumulative(ew.cast(flat, INT32), 0, "add") - 1, scalar(-1, INT32))
    missing = sh.full(ArrayType((count,), INT32), -1)
    return ix.scatter(missing, [slots], sh.iota(flat.shape, 0), "set", unique=True)


def unraveled(flat: Array, shape: Shape) -> tuple[Array, ...]:
    """The coordinates of positions in the flattened array."""
    strides = row_major_strides(shape)
    return tuple(flat // max(step, 1) % max(n, 1) for step, n in zip(strides, shape))


def true_positions(op: str, mask: Array, fix: str) -> tuple[Array, ...]:
    """The coordinates at which a mask is true, found where the mask lives."""
    on_accelerator = isinstance(mask, Concrete) and not isinstance(mask, HostArray)
    if on_accelerator and mask.ndim and not state.trace.stages:
        return unraveled(first_true(mask.ravel(), int(mask.sum())), mask.shape)
    dtype = INT32 if mask.size < 2**31 else INT64
    found = np.nonzero(np.atleast_1d(known(op, mask, fix)))
    # Without a device of their own, positions go wherever the array that they index is.
    return tuple(constant(positions.astype(dtype)) for positions in found)


def _mask_positions(mask: Array, sizes: Shape) -> list[Array]:
    if mask.shape != sizes:
        raise error(IndexError, "index", f"a mask of shape {sizes}", mask.type, mask)
    fix = "Write where(mask, x, y), or x[nonzero(mask, size=n)] with a static n"
    return list(true_positions("x[mask]", mask, fix))


class _Selection:
    """What an index picks from an array of a given shape."""

    def __init__(self, x: Array, index: Any, mode: str, wrap_negative: bool = True) -> None:
        items = [_item(item) for item in (index if isinstance(index, tuple) else (index,))]
        unused, dots = x.ndim - sum(map(_width, items)), sum(item is ... for item in items)
        if unused < 0 or dots > 1:
            expected = f"at most {x.ndim} indices and one ... for {x.type}"
            raise error(IndexError, "index", expected, f"{x.ndim - unused} and {dots}", x)
        self.mode = mode
        self.spans: list[_Span] = []  # one for each axis
        self.arrays: dict[int, Array] = {}  # by axis
        sizes: list[int] = []  # of the result, without the index arrays' axes
        shapes: list[Shape] = []
        advanced: list[tuple[int, int]] = []  # each array's place in the index and in the result
        has_arrays = any(isinstance(item, Array) for item in items)
        for place, item in enumerate(items if dots else [*items, ...]):
            axis = len(self.spans)
            if item is None:
                sizes.append(1)
            elif item is ... or isinstance(item, slice):
                whole = x.shape[axis : axis + unused]
                spans = (
                    [_Span(0, n) for n in whole] if item is ... else [_span(item, x.shape[axis])]
                )
                self.spans += spans
                sizes += [span.size for span in spans]
            elif (
                not has_arrays and (-x.shape[axis] if wrap_negative else 0) <= item < x.shape[axis]
            ):
                self.spans.append(_Span(item + x.shape[axis] if item < 0 else item, 1))
            else:
                advanced.append((place, len(sizes)))
                lengths = x.shape[axis : axis + _width(item)]
                if _is_mask(item):
                    arrays = _mask_positions(item, lengths)
                else:
                    arrays = [as_index(item, "index")]
                shapes.append(arrays[0].shape)
                for array, n in zip(arrays, lengths):
                    self.arrays[len(self.spans)] = in_mode(array, n, mode, wrap_negative)
                    self.spans.append(_Span(0, n))
        try:
            self.grid = broadcast_shapes("index", shapes)
        except ShapeError:
            raise error(IndexError, "index", "arrays that broadcast together", shapes) from None
        # As in NumPy, the arrays' axes stay in place if the arrays are adjacent, else go first.
        adjacent = advanced and advanced[-1][0] - advanced[0][0] < len(advanced)
        split = advanced[0][1] if adjacent else 0
        self.shape = (*sizes[:split], *self.grid, *sizes[split:])
        self.gathered_shape = (*self.grid, *sizes)
        count = len(self.grid)
        self.order = (
            *range(count, count + split),
            *range(count),
            *range(count + split, len(self.shape)),
        )

    @property
    def is_window(self) -> bool:
        """Whether the index arrays are scalars in range, which need no gather or scatter."""
        fits = all(self.spans[axis].size != 0 for axis in self.arrays)
        return not self.grid and (not self.arrays or (self.mode != "fill" and fits))

    def box(self, x: Array) -> Array:
        starts, sizes, steps = ([span[n] for span in self.spans] for n in range(3))
        return sh.flip(sh.static_slice(x, starts, sizes, steps), self._flipped())

    def _flipped(self) -> list[int]:
        return [axis for axis, span in enumerate(self.spans) if span.backwards]

    def with_box(self, x: Array, box: Array) -> Array:
        """`x` with its box replaced."""
        box, starts = sh.flip(box, self._flipped()), [span.start for span in self.spans]
        if any(span.step != 1 for span in self.spans):
            gaps = [(0, 0, span.step - 1) for span in self.spans]
            inside = sh.pad(sh.broadcast(scalar(True, BOOL), box.shape), gaps)
            box = ew.select(inside, sh.pad(box, gaps), sh.static_slice(x, starts, inside.shape))
        count = max(
            (axis + 1 for axis in range(x.ndim) if box.shape[axis] != x.shape[axis]), default=0
        )
        return ix.dynamic_update_slice(x, box, [_offset(start) for start in starts[:count]])

    def window(self, box: Array) -> tuple[list[Array], Shape]:
        """The starts and the shape of what scalar indices pick from the box."""
        count = max(self.arrays, default=-1) + 1
        starts = [self.arrays.get(axis, _offset(0)) for axis in range(count)]
        return starts, tuple(1 if axis in self.arrays else n for axis, n in enumerate(box.shape))

    def indexed_first(self) -> list[int]:
        return sorted(range(len(self.spans)), key=lambda axis: axis not in self.arrays)

    def indices(self) -> list[Array]:
        return [sh.broadcast_to(array, self.grid) for array in self.arrays.values()]

    def read(self, x: Array, fill_value: ArrayLike | None = None) -> Array:
        box = self.box(x)
        if not self.arrays:  # a scalar bool may have added an axis
            return sh.reshape(box, self.shape) if 0 not in self.grid else _empty(x, self.shape)
        if self.is_window:
            starts, shape = self.window(box)
            return sh.reshape(ix.dynamic_slice(box, starts, shape[: len(starts)]), self.shape)
        box, indices = sh.transpose(box, self.indexed_first()), self.indices()
        picked = ix.gather(box, indices)
        if self.mode == "fill":
            inside = [(index >= 0) & (index < n) for index, n in zip(indices, box.shape)]
            picked = filled(picked, functools.reduce(operator.and_, inside), fill_value)
        return sh.transpose(sh.reshape(picked, self.gathered_shape), self.order)

    def write(self, x: Array, values: Array, combine: str, unique: bool) -> Array:
        extra = max(values.ndim - len(self.shape), 0)
        if all(n == 1 for n in values.shape[:extra]):  # NumPy lets leading axes of size 1 go
            values = sh.reshape(values, values.shape[extra:])
        values = stretched(f"at[...].{combine}", values, self.shape)
        if 0 in self.shape:
            return x
        box = self.box(x)
        if self.is_window or not self.arrays:
            starts, shape = self.window(box)
            values = sh.reshape(values, shape)
            if combine != "set":
                old = ix.dynamic_slice(box, starts, shape[: len(starts)])
                values = ix.COMBINERS[combine].bind(old, values)
            return self.with_box(x, ix.dynamic_update_slice(box, values, starts))
        order = self.indexed_first()
        box, values = (
            sh.transpose(box, order),
            sh.transpose(values, np.argsort(self.order).tolist()),
        )
        values = sh.reshape(values, self.grid + box.shape[len(self.arrays) :])
        box = ix.scatter(box, self.indices(), values, combine, unique)
        return self.with_box(x, sh.transpose(box, np.argsort(order).tolist()))


def _offset(start: int) -> Array:
    return operand(start) if not isinstance(start, int) or start < 2**31 else scalar(start, INT64)


def _empty(x: Array, shape: Shape) -> Array:
    return sh.broadcast(scalar(0, x.dtype), shape)


@rearranges
def getitem(x: Array, index: Any) -> Array:
    plain = _plain_selection(x, index if type(index) is tuple else (index,))
    return _Selection(x, index, "raise").read(x) if plain is None else plain


def _plain_selection(x: Array, items: tuple[Any, ...]) -> Array | None:
    """A short cut for integers in range and forward slices, which saves eager time."""
    shape = x.type.shape
    starts, sizes, steps, kept = [0] * len(shape), list(shape), [1] * len(shape), []
    if len(items) > len(shape):
        return None
    for axis, item in enumerate(items):
        length = shape[axis]
        if type(item) is int and type(length) is int and -length <= item < length:
            starts[axis], sizes[axis] = item % length, 1
        elif type(item) is slice and not (span := _span(item, length)).backwards:
            starts[axis], sizes[axis], steps[axis], _ = span
            kept.append(span.size)
        else:
            return None
    return sh.reshape(sh.static_slice(x, starts, sizes, steps), (*kept, *shape[len(items) :]))


def _as_mode(mode: str | None, unchecked: str) -> str:
    expect_among("at", "mode", mode, None, "raise", "promise_in_bounds", "clip", "fill", "drop")
    return {"promise_in_bounds": unchecked, "drop": "fill"}.get(mode or "", mode or "raise")


class At:
    """`x.at`: index it, then call a method, to read from `x` or to get an updated copy of it."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, index: Any) -> Place:
        return Place(self._array, index)


class Place:
    """`x.at[index]`. Repeated indices all count; of several `set`s the last one stays.

    Every method takes these options:

    mode                   An index out of range raises IndexError, unless this is "clip" (use the
                           nearest element), or "fill" or "drop" (read `fill_value`, write nothing).
    unique_indices         A promise that no element is picked twice, which makes updates faster.
    indices_are_sorted     A promise that changes nothing here.
    wrap_negative_indices  If false, negative indices are out of range.
    """

    def __init__(self, array: Array, index: Any) -> None:
        self._array, self._index = array, index

    def get(
        self,
        *,
        mode: str | None = None,
        fill_value: ArrayLike | None = None,
        unique_indices: bool = False,
        indices_are_sorted: bool = False,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """`x[index]`. The default `fill_value` is NaN, True, or an integer dtype's extreme."""
        mode = _as_mode("fill" if mode is None and fill_value is not None else mode, "clip")
        (x,), weak = common("at", [self._array])
        selection = _Selection(x, self._index, mode, wrap_negative_indices)
        return weaken(selection.read(x, fill_value), weak)

    def _update(
        self,
        combine: str,
        values: ArrayLike,
        *,
        mode: str | None = None,
        unique_indices: bool = False,
        indices_are_sorted: bool = False,
        wrap_negative_indices: bool = True,
    ) -> Array:
        (x,), weak = common("at", [self._array])
        values = asarray(values) if isinstance(values, list | tuple) else values
        dtype = _working_dtype(x.dtype, unwrap(values, "at")[0].dtype, combine)
        old, updates, mode = (
            ew.cast(x, dtype),
            in_dtype(values, dtype, "at"),
            _as_mode(mode, "fill"),
        )
        mask = self._index
        if not updates.shape and _is_mask(mask) and mask.shape == x.shape[: mask.ndim]:
            # One value for all needs no positions, so the mask may be traced.
            new = updates if combine == "set" else ix.COMBINERS[combine].bind(old, updates)
            result = ew.select(sh.broadcast(operand(mask), x.shape, range(mask.ndim)), new, old)
        else:
            selection = _Selection(x, self._index, mode, wrap_negative_indices)
            result = selection.write(old, updates, combine, unique_indices)
        return weaken(ew.cast(result, x.dtype), weak)

    def set(self, values: ArrayLike, **options: Any) -> Array:
        """`x` after `x[index] = values`."""
        return self._update("set", values, **options)

    def add(self, values: ArrayLike, **options: Any) -> Array:
        """`x` after `x[index] += values`."""
        return self._update("add", values, **options)

    def subtract(self, values: ArrayLike, **options: Any) -> Array:
        """`x` after `x[index] -= values`."""
        dtype = _working_dtype(self._array.dtype, asarray(values).dtype, "add")
        return self._update("add", -asarray(values, dtype), **options)

    def multiply(self, values: ArrayLike, **options: Any) -> Array:
        """`x` after `x[index] *= values`."""
        return self._update("mul", values, **options)

    def _factors(self, values: ArrayLike, options: Any) -> Array:
        ones = sh.full(operand(self._array).type, 1)
        return Place(ones, self._index).multiply(values, **options)

    def divide(self, values: ArrayLike, **options: Any) -> Array:
        """`x` after `x[index] /= values`."""
        x = self._array / 1
        return x / Place(x, self._index)._factors(values, options)

    def power(self, values: ArrayLike, **options: Any) -> Array:
        """`x` after `x[index] **= values`."""
        return self._array ** self._factors(values, options)

    def min(self, values: ArrayLike, **options: Any) -> Array:
        """`x` after `x[index] = minimum(x[index], values)`."""
        return self._update("min", values, **options)

    def max(self, values: ArrayLike, **options: Any) -> Array:
        """`x` after `x[index] = maximum(x[index], values)`."""
        return self._update("max", values, **options)

    mul = multiply


def _working_dtype(target: DType, values: DType, combine: str) -> DType:
    """An update keeps the array's dtype, but `integers.at[i].multiply(0.5)` rounds only once."""
    if combine == "set" or dtypes.RANK[KIND[values]] <= dtypes.RANK[KIND[target]]:
        return target
    return dtypes.promote_types(target, values)
