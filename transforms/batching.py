"""`vmap`. Inside it, a batched value always has its batch axis first."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import wraps
from typing import Any

from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Params,
    Primitive,
    ShapeError,
    Trace,
    Tracer,
    canonical_axis,
    error,
    state,
)
from genesis_fn.primitives.core.axes import Axis, bound, check_name
from genesis_fn.primitives.core.errors import user_facing
from genesis_fn.primitives.shape import add_batch, iota, move_axis

from .pytrees import Flat, FlatFunction, flatten, spread_prefix, take_apart, unflatten_sorted


class BatchTracer(Tracer):
    __slots__ = ("batch",)

    def __init__(self, trace: Trace, batch: Array) -> None:
        self.owner, self.batch, self.origin = trace, batch, None
        self.type = ArrayType(batch.type.shape[1:], batch.type.dtype)


class BatchTrace(Trace):
    def __init__(self, size: int) -> None:
        super().__init__("vmap")
        self.size = size

    def join(self, value: Array, batched: bool) -> Array:
        return BatchTracer(self, value) if batched else value

    def split(self, values: Sequence[Array]) -> tuple[list[Array], list[bool]]:
        """The parent trace's view of `values`, and which of them have a batch axis."""
        inner = [x.batch if type(x) is BatchTracer and x.owner is self else x for x in values]
        return inner, [x is not y for x, y in zip(inner, values)]

    def apply(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        values, batched = self.split(args)
        if not any(batched):
            return state.trace.process(primitive, values, params)
        if primitive.batch is None:
            raise error(NotImplementedError, primitive.name, "a batching rule for vmap", "none")
        primitive.result_types(args, params)  # so that an error shows the shapes the user sees
        result = primitive.batch(values, batched, **params)
        if primitive.multiple:
            return [self.join(*pair) for pair in zip(*result, strict=True)]
        return BatchTracer(self, result)


def flat_vmap(
    fun: Callable[..., Sequence[Array]],
    args: Sequence[Array],
    batched: Sequence[bool],
    size: int | None = None,
    axis_name: Hashable = None,
) -> tuple[list[Array], list[bool]]:
    """`fun` over the first axis of the `batched` arguments, and which results have that axis."""
    size = args[list(batched).index(True)].shape[0] if size is None else size
    trace = BatchTrace(size)
    named: Any = nullcontext()
    if axis_name is not None:
        named = bound(Axis(axis_name, size), trace.join(iota((size,), 0), True))
    with trace, named:
        return trace.split(fun(*[trace.join(*pair) for pair in zip(args, batched, strict=True)]))


def _batch_size(inputs: Flat, axis_size: int | None) -> int:
    sizes = {} if axis_size is None else {axis_size: "axis_size"}
    for leaf, x in enumerate(inputs.arrays):
        if x.shape[0] not in sizes:
            sizes[x.shape[0]] = f"{inputs.label(leaf)} ({x.type})" if sizes else ""
    if not sizes:
        raise error(ValueError, "vmap", "a mapped argument or an axis_size", "neither")
    if len(sizes) > 1:
        first = f"{inputs.label(0)} ({inputs.arrays[0].type})"
        got = " and ".join(f"{size} for {name or first}" for size, name in sizes.items())
        raise error(ShapeError, "vmap", "mapped axes of one size", got)
    return next(iter(sizes))


def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """`fun` applied to each slice of its arguments, with the results stacked.

    `in_axes` and `out_axes` are prefixes of the arguments' and the result's trees. Each entry is
    the axis to map, or None for a value that all slices share. Keyword arguments map along axis 0.
    With `chunk_size`, a loop takes that many slices at a time, which bounds the memory used.
    `axis_name` names the axis for collectives such as `lax.psum`.
    """
    if chunk_size is not None and not (isinstance(chunk_size, int) and chunk_size > 0):
        raise error(ValueError, "vmap", "a positive integer as chunk_size", repr(chunk_size))
    if chunk_size is not None and axis_name is not None:
        raise error(ValueError, "vmap", "chunk_size or axis_name", "both")
    if axis_name is not None:
        check_name("vmap", axis_name)
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @user_facing
    @wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if isinstance(in_axes, tuple) and len(in_axes) != len(args):
            raise error(ValueError, "vmap", f"in_axes for {len(args)} arguments", in_axes)
        leaves, structure = flatten((args, kwargs))
        axes = spread_prefix("vmap", "in_axes", (in_axes, 0), structure)
        # Shared leaves go to `fun` untouched, so they need not be arrays.
        chosen = structure.unflatten(None if a is None else x for x, a in zip(leaves, axes))
        inputs = take_apart("vmap", chosen, fun)
        packed = inputs.packed_leaves()
        for leaf, axis in enumerate(axis for axis in axes if axis is not None):
            x = inputs.arrays[leaf]
            ndim = x.ndim - (leaf in packed)
            if not isinstance(axis, int) or not -ndim <= axis < ndim:
                kind = x.type if ndim == x.ndim else f"keys of shape {x.shape[:ndim]}"
                expected = f"in_axes to give an axis of {inputs.label(leaf)}, which is {kind}"
                raise error(ValueError, "vmap", expected, repr(axis))
            inputs.arrays[leaf] = move_axis(x, axis % ndim, 0)
        size = _batch_size(inputs, axis_size)

        def with_shared(*slices: Any, **named: Any) -> Any:
            mapped_leaves = iter(flatten((slices, named))[0])
            args, kwargs = unflatten_sorted(
                structure,
                (x if axis is None else next(mapped_leaves) for x, axis in zip(leaves, axes)),
            )
            return fun(*args, **kwargs)

        flat = FlatFunction("vmap", with_shared, inputs)
        if chunk_size is not None and chunk_size < size:
            from .control.chunks import in_chunks  # the rules of loops are built on this module

            results, batched = in_chunks(flat, inputs.arrays, size, chunk_size)
        else:
            everything = [True] * len(inputs.arrays)
            results, batched = flat_vmap(flat, inputs.arrays, everything, size, axis_name)
        axes_out = spread_prefix("vmap", "out_axes", out_axes, flat.result.structure)
        packed = flat.result.packed_leaves() if any(axes_out) else set()
        for leaf, axis in enumerate(axes_out):
            y = results[leaf]
            if axis is not None:
                y = y if batched[leaf] else add_batch(y, size)
                ndim = y.ndim - (leaf in packed)
                results[leaf] = move_axis(y, 0, canonical_axis("vmap's out_axes", axis, ndim))
            elif batched[leaf]:
                expected = f"an unmapped {flat.result.label(leaf)}, as its out_axes is None"
                raise error(ValueError, "vmap", expected, "one that differs between slices")
        return flat.result.rebuild(results)

    return mapped
