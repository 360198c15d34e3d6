"""Reading the arguments that many of NumPy's functions share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import (
    Array,
    DType,
    NumpyArray,
    Shape,
    ShapeError,
    Weak,
    canonical_axis,
    dtypes,
    error,
    operand,
    sizes,
    unwrap,
)
from genesis_fn.primitives.core.errors import TracerError
from genesis_fn.primitives.core.values import settle
from genesis_fn.primitives.promotion import align, broadcast_shapes, promote
from genesis_fn.primitives.shape import broadcast_to, reshape
from genesis_fn.typing import ArrayLike

Axes = int | Sequence[int] | None
_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")


def weaken(result: _Result, weak: bool) -> _Result:
    """An array or a sequence of them, marked as weak if `weak`. Bools are never weak."""
    if not weak:
        return result
    x: Any = result
    if isinstance(x, list | tuple):
        x = type(x)(weaken(item, weak) for item in x)
    elif not isinstance(x, Weak) and x.dtype != dtypes.BOOL:
        x = Weak(x)
    return x  # type: ignore[no-any-return]


def overridable(function: Callable[_Rest, _Result]) -> Callable[_Rest, _Result]:
    """Lets an argument that is no array, such as a random key, take a call over.

    Its `__genesis_function__(function, args, kwargs)` is tried once the call has refused it.
    """

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            found = [
                x for x in leaves((*args, *kwargs.values())) if hasattr(x, "__genesis_function__")
            ]
            if not found:
                raise
        return found[0].__genesis_function__(function, args, kwargs)

    return wrapper


def leaves(nested: Any) -> Iterator[Any]:
    for item in nested:
        if isinstance(item, list | tuple | range):
            yield from leaves(item)
        else:
            yield item


def rearranges(
    function: Callable[Concatenate[Array, _Rest], _Result],
) -> Callable[Concatenate[ArrayLike, _Rest], _Result]:
    """For a function that moves the elements of its first argument, which stay weak if they are."""
    first = function.__code__.co_varnames[0]

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not args and first in kwargs:
            args = (kwargs.pop(first),)
        if not args or (isinstance(args[0], Array) and type(args[0]) is not Weak):
            return function(*args, **kwargs)
        if hasattr(args[0], "__genesis_function__"):
            return args[0].__genesis_function__(wrapper, args, kwargs)
        x, weak = unwrap(args[0], function.__name__)
        x = settle(x, dtypes.narrowed(x.dtype)) if weak else x
        return weaken(function(x, *args[1:], **kwargs), weak)

    return wrapper


def common(op: str, values: Sequence[Any], inexact: bool = False) -> tuple[list[Array], bool]:
    """`promote` for a result with axes, which never holds a weak value in 64 bits."""
    arrays, weak = promote(op, values, inexact)
    return [settle(x, dtypes.narrowed(x.dtype)) for x in arrays] if weak else arrays, weak


def inexact_operand(value: Any, op: str) -> Array:
    x = operand(value, op)
    return ew.cast(x, dtypes.inexact(x.dtype))


def in_dtype(value: Any, dtype: DType, op: str) -> Array:
    """`value` converted to `dtype`, straight from all its bits."""
    x, weak = unwrap(value, op)
    rounds = dtypes.RANK[dtypes.KIND[x.dtype]] > dtypes.RANK[dtypes.KIND[dtype]]
    return settle(x, dtype) if weak and not rounds else ew.cast(x, dtype)


def stretched(op: str, x: Array, shape: Shape) -> Array:
    """`x` broadcast to `shape`, or an error in the name of `op`."""
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1])):
        raise error(ShapeError, op, f"an array that broadcasts to {shape}", x.type, x)
    return broadcast_to(x, shape)


def together(op: str, arrays: Sequence[Array]) -> list[Array]:
    """`arrays` broadcast to one shape."""
    shape = broadcast_shapes(op, [x.shape for x in arrays], *arrays)
    return [broadcast_to(x, shape) for x in arrays]


def as_size(op: str, value: Any) -> int:
    """A static integer. The symbolic sizes of an export trace pass through."""
    try:
        return sizes.as_size(value)
    except TracerError:
        raise
    except TypeError:
        raise error(TypeError, op, "an integer", repr(value)) from None


def as_sizes(op: str, values: Any) -> Shape:
    """One integer or several, as a tuple."""
    if type(values) is int:
        return (values,)
    several = isinstance(values, Iterable) and getattr(values, "ndim", None) != 0
    return tuple([as_size(op, value) for value in (values if several else (values,))])


def as_shape(op: str, values: Any) -> Shape:
    shape = as_sizes(op, values)
    if any(n < 0 for n in shape):
        raise error(ValueError, op, "sizes that are not negative", shape)
    return shape


def as_axes(op: str, axes: Any, ndim: int, *culprits: Any) -> Shape:
    """Distinct axes counted from the front, in the order given. None means all."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (axes if 0 <= axes < ndim else canonical_axis(op, axes, ndim, *culprits),)
    result = tuple([canonical_axis(op, axis, ndim, *culprits) for axis in as_sizes(op, axes)])
    if len(set(result)) < len(result):
        raise error(ValueError, op, "each axis at most once", axes, *culprits)
    return result


def along(op: str, x: Array, axis: int | None) -> tuple[Array, int]:
    """`x` and its axis, where None means the only axis of the flattened array."""
    if axis is None:
        return reshape(x, (x.size,)), 0
    return x, canonical_axis(op, axis, x.ndim, x)


def expect_ndim(op: str, x: Array, least: int, most: int | None = None) -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        count = f"at least {least}" if most is None else " or ".join(map(str, {least, most}))
        raise error(ShapeError, op, f"an array with {count} axes", x.type, x)


def expect_among(op: str, name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise error(ValueError, op, f"{name} to be one of {choices}", repr(value))


def refuse_out(op: str, out: Any) -> None:
    if out is not None:
        raise error(NotImplementedError, op, "no `out`, as arrays are immutable", "one")


def known(op: str, value: Any, fix: str) -> NumpyArray:
    """The value of something that decides a shape. `fix` tells what to write under `jit`."""
    if not isinstance(value, Array):
        return np.asarray(value)
    x = unwrap(value)[0]
    while (followed := getattr(x, "known_value", lambda: None)()) is not None:
        x = followed
    try:
        return x.read(op)
    except TracerError:
        got = f"a traced {value.type}. {fix}"
        raise error(TracerError, op, "a value that can decide a shape", got, value) from None


def elementwise(
    inexact: bool = False, narrow: bool = False
) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """For a function of arrays of one dtype: the result takes numbers too, and promotes them.

    `narrow` is for one whose answer depends on the width: it sees weak values in their 32 bits.
    """

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        @wraps(function)
        def wrapper(*args: ArrayLike) -> Array:
            arrays, weak = (common if narrow else promote)(function.__name__, args, inexact)
            return weaken(function(*align(function.__name__, arrays)), weak)

        return wrapper

    return decorate


def summed_dtype(dtype: DType) -> DType:
    """The dtype of a sum or a product: bools and narrow integers become 32 bits wide."""
    if dtype in dtypes.INEXACT or dtype.itemsize >= 4:
        return dtype
    return dtypes.UINT32 if dtype.kind == "u" else dtypes.INT32
