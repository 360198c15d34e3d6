"""What the libraries share for building functions out of primitives."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

from genesis_fn.numpy._arguments import as_axes, as_sizes, expect_among, inexact_operand
from genesis_fn.primitives.core import Array, Shape, dtypes, wrap
from genesis_fn.primitives.elementwise import cast
from genesis_fn.primitives.promotion import align, promote
from genesis_fn.transforms.jit import jit

Function = TypeVar("Function", bound=Callable[..., Any])


def fused(*static: str) -> Callable[[Function], Function]:
    """`jit` with these static arguments, so that an eager call stores no intermediates either."""
    return lambda function: jit(function, static_argnames=static)


def widened(x: Array) -> Array:
    """`x` with at least 32 bits if it is floating."""
    return cast(x, dtypes.accumulator(x.dtype))


def formula(function: Callable[..., Array]) -> Callable[..., Array]:
    """A public elementwise function, from one of floating arrays with at least 32 bits.

    `function` gets operands of one dtype, each of one shape or a scalar; its result rounds once.
    """
    signature, name = inspect.signature(function), function.__name__.lstrip("_")

    @wraps(function)
    def promoted(*args: Any, **kwargs: Any) -> Array:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arrays, weak = promote(name, bound.args, inexact=True)
        result = function(*align(name, [widened(x) for x in arrays]))
        return wrap(cast(result, arrays[0].dtype), weak)

    return fused()(promoted)


def floating(op: str, x: Any) -> Array:
    """A user's value as a strong array of a floating or complex dtype."""
    return inexact_operand(x, op)


def integers(values: Any, count: int = 1) -> Shape:
    """A sequence of integers as a tuple; one integer stands for `count` of them."""
    sizes = as_sizes("sizes or axes", values)
    return (
        sizes if isinstance(values, Iterable) and getattr(values, "ndim", True) else sizes * count
    )


def axes_of(op: str, axis: Any, x: Array) -> Shape:
    """An axis, several, or None for all, as ascending axes of `x`."""
    return tuple(sorted(as_axes(op, axis, x.ndim, x)))


def expect_option(op: str, name: str, value: Any, options: Iterable[Any]) -> None:
    expect_among(op, name, value, *options)
