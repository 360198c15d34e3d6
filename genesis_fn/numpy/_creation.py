"""Making arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from genesis_fn.backends.devices import get_device
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Concrete,
    Device,
    DType,
    HostArray,
    NumpyArray,
    ShapeError,
    Weak,
    canonical_axis,
    constant,
    default_device,
    dtypes,
    error,
    operand,
    settings,
    state,
    unwrap,
    wrap,
)
from genesis_fn.primitives.core.dtypes import FLOAT32, INT32, KIND, as_dtype
from genesis_fn.primitives.core.sizes import Symbolic
from genesis_fn.primitives.core.values import converted
from genesis_fn.primitives.promotion import common_dtype
from genesis_fn.typing import ArrayLike, DTypeLike

from ._arguments import (
    as_shape,
    as_size,
    common,
    expect_among,
    expect_ndim,
    in_dtype,
    known,
    leaves,
    overridable,
    stretched,
    together,
)

__all__ = [
    "arange", "array", "asarray", "astype", "copy", "empty", "empty_like", "eye", "from_dlpack",
    "frombuffer", "full", "full_like", "geomspace", "identity", "indices", "linspace", "logspace",
    "meshgrid", "ones", "ones_like", "tri", "zeros", "zeros_like",
]  # fmt: skip

_Place = Device | str | None
_DLPACK_HOST = (1, 3)  # ordinary and pinned host memory


def _on(device: _Place, make: Callable[[], Array]) -> Array:
    """`make()`, on `device` if one is named. A traced array is wherever its program runs."""
    if device is None:
        return make()
    target = device if isinstance(device, Device) else get_device(device)
    with settings(device=target):
        x, weak = unwrap(make())
    return wrap(target.adopt(x) if isinstance(x, Concrete) else x, weak)


def _from_host(data: NumpyArray) -> Array:
    if state.trace.stages or not data.ndim or data.dtype not in KIND:
        return constant(data)
    return default_device().put(data)


def _stacked(nested: Any, dtype: DType) -> Array:
    if not isinstance(nested, list | tuple):
        return asarray(nested, dtype)
    rows = [_stacked(item, dtype) for item in nested]
    if len(shapes := {row.shape for row in rows}) != 1:
        raise error(ShapeError, "array", "items of one shape", sorted(shapes), *rows)
    return sh.concatenate([sh.reshape(row, (1, *row.shape)) for row in rows], 0)


def _from_nested(nested: Any, dtype: DType | None) -> Array:
    items = [asarray(x) if isinstance(x, Symbolic) else x for x in leaves(nested)]
    sample = {type(x): x for x in items}
    numbers = {t for t in sample if issubclass(t, int | float | complex | np.number)}
    others = [x for x in items if type(x) not in numbers]
    if strays := [x for x in others if not hasattr(x, "__array__")]:
        raise error(TypeError, "array", "arrays and numbers", type(strays[0]).__name__)
    if dtype is None:
        arrays = [x if isinstance(x, Array) else np.asarray(x) for x in others]
        kinds = {(as_dtype(x.dtype), isinstance(x, Weak)) for x in arrays}
        kinds |= {(unwrap(sample[kind])[0].dtype, True) for kind in numbers}
        dtype, weak = common_dtype(tuple(kinds)) if kinds else (FLOAT32, False)
        dtype = dtypes.narrowed(dtype) if weak else dtype
    if any(isinstance(x, Array) for x in others):
        return _stacked(nested, dtype)
    with np.errstate(over="ignore"):
        return _from_host(np.array(nested, dtype))


def _convert(value: Any, dtype: DType | None) -> Array:
    if isinstance(value, list | tuple | range):
        return _from_nested(value, dtype)
    if not isinstance(value, Array | int | float | complex | np.generic | Symbolic):
        data = np.asarray(value)
        if data.dtype.kind in "OSU":
            raise error(TypeError, "array", "an array, a number or a list", type(value).__name__)
        if dtype is None or (KIND.get(data.dtype, "i") in "fc" and KIND[dtype] in "iu"):
            return _from_host(data) if dtype is None else ew.cast(_from_host(data), dtype)
        with np.errstate(over="ignore"):
            return _from_host(data.astype(dtype, copy=False))
    if dtype is not None:
        return in_dtype(value, dtype, "array")
    if isinstance(value, Array):
        return value
    x, weak = unwrap(value)
    return wrap(x, weak and x.dtype != dtypes.narrowed(x.dtype))


@overridable
def asarray(
    a: Any,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: _Place = None,
) -> Array:
    """`a` as an array. Arrays keep their dtype; Python numbers and lists get 32 bits."""
    expect_among("asarray", "order", order, None, "K", "C")
    result = _on(device, lambda: _convert(a, None if dtype is None else as_dtype(dtype)))
    if copy is False and result is not a:
        raise error(ValueError, "asarray", "an input that needs no copy", type(a).__name__)
    if copy and isinstance(a, Array) and not state.trace.stages:
        x, weak = unwrap(result)
        if x is unwrap(a)[0]:  # the copy must outlive a donation of the original
            return wrap(ew.cast_p.bind(x, dtype=x.dtype), weak)
    return result


def array(
    object: Any,
    dtype: DTypeLike | None = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: _Place = None,
) -> Array:
    """A new array with the contents of `object`, and at least `ndmin` axes."""
    x = asarray(object, dtype, order, copy=copy or None, device=device)
    return x if x.ndim >= ndmin else x.reshape((1,) * (ndmin - x.ndim) + x.shape)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """An equal array that survives if `a` is donated or deleted."""
    return asarray(a, order=order, copy=True)


def astype(
    x: ArrayLike, dtype: DTypeLike | None, /, *, copy: bool = False, device: _Place = None
) -> Array:
    """`x` in `dtype`. Floats become integers by truncation, and saturate."""
    if isinstance(x, Array) and not copy and device is None:
        return in_dtype(x, as_dtype(dtype), "astype")
    return asarray(x, as_dtype(dtype), copy=copy or None, device=device)


def from_dlpack(x: Any, /, *, device: _Place = None, copy: bool | None = None) -> Array:
    """An array that shares the memory of another library's array, unless `copy` is set."""
    if not hasattr(x, "__dlpack__"):
        raise error(TypeError, "from_dlpack", "an object with __dlpack__", type(x).__name__)
    shared = x if isinstance(x, Array) else _import(x, copy is not False)
    return asarray(shared, copy=copy, device=device)


def _import(x: Any, may_copy: bool) -> Array:
    if x.__dlpack_device__()[0] in _DLPACK_HOST:
        data = np.from_dlpack(x).view()  # a view never owns its memory, so no donation reuses it
        data.flags.writeable = False
        return HostArray(data, ArrayType(data.shape, as_dtype(data.dtype)), HostArray.host)
    gpu: Any = get_device("gpu")
    return gpu.from_dlpack(x, may_copy)  # type: ignore[no-any-return]


def frombuffer(buffer: Any, dtype: DTypeLike = float, count: int = -1, offset: int = 0) -> Array:
    """A vector with a copy of the bytes in `buffer`."""
    return asarray(np.frombuffer(buffer, as_dtype(dtype), count, offset))


def full(
    shape: Any, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, device: _Place = None
) -> Array:
    """An array of `shape` that holds `fill_value` everywhere."""

    def make() -> Array:
        value, sizes = asarray(fill_value, dtype), as_shape("full", shape)
        if not sizes and not value.shape:
            return value
        return wrap(stretched("full", operand(value), sizes), isinstance(value, Weak))

    return _on(device, make)


@overridable
def zeros(shape: Any, dtype: DTypeLike | None = None, *, device: _Place = None) -> Array:
    """An array of zeros, float32 by default."""
    return full(shape, 0, as_dtype(dtype), device=device)


def ones(shape: Any, dtype: DTypeLike | None = None, *, device: _Place = None) -> Array:
    """An array of ones, float32 by default."""
    return full(shape, 1, as_dtype(dtype), device=device)


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: Any = None,
    *,
    device: _Place = None,
) -> Array:
    """`fill_value` everywhere, with the shape, dtype and device of `a` unless they are given."""
    x, weak = (a, False) if isinstance(a, np.ndarray) else unwrap(a, "full_like")
    own = dtypes.narrowed(x.dtype) if weak else x.dtype
    sizes, device = x.shape if shape is None else shape, device or getattr(x, "home", None)
    result = full(sizes, fill_value, own if dtype is None else dtype, device=device)
    return wrap(result, weak and dtype is None)


@overridable
def zeros_like(
    a: ArrayLike, dtype: DTypeLike | None = None, shape: Any = None, *, device: _Place = None
) -> Array:
    """Zeros with the shape and dtype of `a`."""
    return full_like(a, 0, dtype, shape, device=device)


def ones_like(
    a: ArrayLike, dtype: DTypeLike | None = None, shape: Any = None, *, device: _Place = None
) -> Array:
    """Ones with the shape and dtype of `a`."""
    return full_like(a, 1, dtype, shape, device=device)


empty, empty_like = zeros, zeros_like


def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike | None = None,
    *,
    device: _Place = None,
) -> Array:
    """Numbers from `start` up to `stop`, which is left out, `step` apart."""
    if stop is None:
        start, stop = 0, start
    fix = "Write start + step * arange(count) with a static count"
    start, stop, step = (
        known("arange", x, fix).item() if isinstance(x, Array | np.ndarray | np.generic) else x
        for x in (start, stop, 1 if step is None else step)
    )
    if step == 0:
        raise error(ValueError, "arange", "a step that is not 0", step)
    whole = not any(isinstance(x, float) for x in (start, stop, step))
    target = (INT32 if whole else FLOAT32) if dtype is None else as_dtype(dtype)

    def make() -> Array:
        if not whole:  # NumPy rounds each value once, which float32 arithmetic would not
            return _from_host(np.arange(start, stop, step, dtype=target))
        count = stop - start if step == 1 else -((start - stop) // step)
        if count <= 0:
            return zeros(0, target)
        wide: DType = INT32
        if isinstance(count, int):
            last = start + (count - 1) * step
            if KIND[target] in "iu":
                converted(np.array([start, last]), target)  # raises if they do not fit
            if max(abs(start), abs(last), abs(last - start), abs(step)) >= 2**31:
                wide = dtypes.INT64
        values = sh.iota((count,), 0, wide)
        values = values if step == 1 else values * step
        return ew.cast(values if start == 0 else values + start, target)

    return _on(device, make)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: _Place = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and their spacing with `retstep`."""
    (num,) = as_shape("linspace", num)
    given = [asarray(start), asarray(stop)]
    target = common("linspace", given, True)[0][0].dtype if dtype is None else as_dtype(dtype)
    wide = dtypes.accumulator(dtypes.inexact(target))
    first, last = together("linspace", [in_dtype(x, wide, "linspace") for x in given])
    intervals = num - 1 if endpoint else num

    def make() -> Array:
        shape = (num, *first.shape)
        count = ew.cast(sh.iota(shape, 0), dtypes.real_part(wide))
        share = count / max(intervals, 1)
        if KIND[target] in "iu":  # multiplying first keeps whole numbers exact
            values = ew.floor_p.bind(first + count * (last - first) / max(intervals, 1))
        else:  # exact at both ends
            values = first * (1 - share) + last * share
        return ew.cast(
            sh.move_axis(values, 0, canonical_axis("linspace", axis, len(shape))), target
        )

    values = _on(device, make)
    if not retstep:
        return values
    return values, (last - first) / (intervals if intervals > 0 else math.nan)


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """`base` to the powers `linspace(start, stop, num)`."""
    wide = None if dtype is None else dtypes.accumulator(dtypes.inexact(as_dtype(dtype)))
    return asarray(asarray(base) ** linspace(start, stop, num, endpoint, False, wide, axis), dtype)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """`num` values from `start` to `stop`, each a fixed multiple of the one before."""
    ends = [asarray(start), asarray(stop)]
    if dtype is not None:
        ends = [asarray(x, dtypes.accumulator(dtypes.inexact(as_dtype(dtype)))) for x in ends]
    first, last = together("geomspace", common("geomspace", ends, True)[0])
    values = first * ew.exp(linspace(0, ew.log(last / first), num, endpoint))
    return asarray(sh.move_axis(values, 0, canonical_axis("geomspace", axis, values.ndim)), dtype)


def _rows_and_columns(op: str, rows: int, columns: int | None, k: Any) -> tuple[Array, Array]:
    """Grids that are equal on diagonal `k`. The compiler skips blocks that they rule out."""
    shape = as_shape(op, (rows, rows if columns is None else columns))
    row, column = sh.iota(shape, 0), sh.iota(shape, 1)
    return row if isinstance(k, int) and k == 0 else row + k, column


def eye(
    N: int,
    M: int | None = None,
    k: ArrayLike = 0,
    dtype: DTypeLike | None = None,
    *,
    device: _Place = None,
) -> Array:
    """An `N` by `M` matrix with ones on diagonal `k`."""
    return _on(
        device,
        lambda: ew.cast(ew.equal_p.bind(*_rows_and_columns("eye", N, M, k)), as_dtype(dtype)),
    )


def identity(n: int, dtype: DTypeLike | None = None) -> Array:
    """The `n` by `n` identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> Array:
    """An `N` by `M` matrix with ones on and below diagonal `k`."""
    row, column = _rows_and_columns("tri", N, M, k)
    return ew.cast(column <= row, as_dtype(dtype))


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    """One coordinate array for each vector. "xy" swaps the first two axes; "ij" does not."""
    expect_among("meshgrid", "indexing", indexing, "xy", "ij")
    expect_among("meshgrid", "copy", copy, True)
    vectors = [operand(x, "meshgrid") for x in xi]
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    grids = []
    for x, axis in zip(vectors, axes):
        expect_ndim("meshgrid", x, 1, 1)
        grids.append(sh.reshape(x, sh.replaced((1,) * len(xi), axis, x.size)))
    return tuple(grids if sparse else together("meshgrid", grids))


def indices(dimensions: Any, dtype: DTypeLike | None = None, sparse: bool = False) -> Any:
    """Each position's coordinates in an array of shape `dimensions`."""
    vectors = [arange(as_size("indices", n), dtype=dtype) for n in dimensions]
    grids = meshgrid(*vectors, sparse=sparse, indexing="ij")
    return grids if sparse else asarray(grids)
