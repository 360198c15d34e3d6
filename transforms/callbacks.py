"""Calling Python from inside a transformed function."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from genesis_fn.primitives.control import callback_p, effect_p
from genesis_fn.primitives.core import (
    EAGER,
    Array,
    ArrayType,
    HostArray,
    NumpyArray,
    ShapeError,
    dtypes,
    error,
    operand,
    wrap,
)
from genesis_fn.primitives.shape import reshape, with_batch

from .control.lanes import lane_by_lane
from .pytrees import Label, Structure, expect_structure, flatten, take_apart, unflatten_sorted

VMAP_METHODS = (None, "sequential", "sequential_unrolled", "expand_dims", "broadcast_all")


@dataclass(frozen=True, repr=False)
class HostFunction:
    """A user's callback as a function of flat NumPy arrays, which checks what it returns."""

    callback: Callable[..., Any]
    arguments: Structure
    result: Structure | None = None  # None for a callback whose result is ignored
    types: tuple[ArrayType, ...] = ()
    vmap_method: str | None = None

    def __call__(self, *arrays: NumpyArray) -> list[NumpyArray]:
        # Copies both ways: the callback may keep or change them, and programs reuse their buffers.
        args, kwargs = unflatten_sorted(self.arguments, map(np.array, arrays))
        with EAGER.resumed(HostArray.host):
            value = self.callback(*args, **kwargs)
        if self.result is None:
            return []
        leaves, structure = flatten(value)
        expect_structure("pure_callback", "a result", self.result, structure)
        results = [np.asarray(leaf) for leaf in leaves]
        for leaf, (y, type) in enumerate(zip(results, self.types)):
            if y.shape != type.shape or dtypes.KIND.get(y.dtype) != dtypes.KIND[type.dtype]:
                expected = f"{type} as {Label('result', structure, leaf)}"
                raise error(ShapeError, "pure_callback", expected, ArrayType(y.shape, y.dtype))
        return [y.astype(type.dtype) for y, type in zip(results, self.types)]

    def __repr__(self) -> str:
        return str(getattr(self.callback, "__name__", self.callback))


def _callback_batch(args: Sequence[Array], batched: Sequence[bool], **params: Any) -> Any:
    function = params["function"]
    method = getattr(function, "vmap_method", None)
    if method not in ("expand_dims", "broadcast_all"):
        return lane_by_lane(callback_p, args, batched, params)
    size = args[list(batched).index(True)].shape[0]
    if method == "broadcast_all":
        args = with_batch(args, batched)
    else:
        args = [x if has else reshape(x, (1, *x.shape)) for x, has in zip(args, batched)]
    types = tuple(ArrayType((size, *t.shape), t.dtype) for t in function.types)
    results = callback_p.bind_all(*args, function=replace(function, types=types), results=types)
    return results, [True] * len(results)


def _no_derivative(*_: Any) -> Any:
    got = "none; give the function that calls it one with custom_jvp or custom_vjp"
    raise error(NotImplementedError, "pure_callback", "a derivative", got)


def _callback_reverse(args: Sequence[Array], active: Sequence[bool], **params: Any) -> Any:
    return callback_p.bind_all(*args, **params), _no_derivative


callback_p.batch, callback_p.reverse = _callback_batch, _callback_reverse
effect_p.batch = lambda args, batched, **params: lane_by_lane(effect_p, args, batched, params)
effect_p.jvp = lambda args, tangents, **params: (effect_p.bind_all(*args, **params), [])
effect_p.reverse = lambda args, active, **params: (effect_p.bind_all(*args, **params), None)


def _operands(op: str, callback: Any, args: Any, kwargs: Any) -> tuple[list[Array], Structure]:
    if not callable(callback):
        raise error(TypeError, op, "a function to call", type(callback).__name__)
    inputs = take_apart(op, (args, kwargs), callback)
    return [operand(wrap(*pair)) for pair in zip(inputs.arrays, inputs.weak)], inputs.structure


def _hashable(callback: Callable[..., Any]) -> Callable[..., Any]:
    return callback if isinstance(callback, Hashable) else partial(callback)


def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """`callback(*args, **kwargs)` on NumPy arrays, on the host. It may be skipped or repeated.

    `result_shape_dtypes` is a tree of things with a `shape` and a `dtype`. Under `vmap` it runs
    once for each slice, unless `vmap_method` says that it takes whole batches: "broadcast_all"
    gives every argument the batch axis, and "expand_dims" gives shared ones an axis of size 1.
    """
    if vmap_method not in VMAP_METHODS:
        raise error(ValueError, "pure_callback", f"a vmap_method in {VMAP_METHODS}", vmap_method)
    leaves, result = flatten(result_shape_dtypes)
    for leaf, spec in enumerate(leaves):
        if not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
            expected = f"a shape and a dtype as {Label('result_shape_dtypes', result, leaf)}"
            raise error(TypeError, "pure_callback", expected, repr(spec))
    types = tuple(ArrayType(tuple(spec.shape), dtypes.as_dtype(spec.dtype)) for spec in leaves)
    operands, arguments = _operands("pure_callback", callback, args, kwargs)
    function = HostFunction(_hashable(callback), arguments, result, types, vmap_method)
    return result.unflatten(callback_p.bind_all(*operands, function=function, results=types))


def effect(op: str, callback: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Call `callback` on NumPy arrays each time the program passes here, in program order."""
    operands, arguments = _operands(op, callback, args, kwargs)
    effect_p.bind_all(*operands, function=HostFunction(_hashable(callback), arguments), results=())
