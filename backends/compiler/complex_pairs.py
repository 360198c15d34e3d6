"""Rewriting a program so that it holds no complex values, which Triton does not have."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from genesis_fn.primitives import complex as cx
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.control import barrier_p, callback_p, effect_p
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    DType,
    NumpyArray,
    Params,
    Primitive,
    Program,
    Shape,
    Trace,
    error,
    scalar,
    stage_closed,
    state,
)
from genesis_fn.primitives.core.dtypes import BOOL, KIND, real_part, with_imaginary_part
from genesis_fn.primitives.dot import dot_p
from genesis_fn.primitives.indexing import gather, scatter, scatter_p
from genesis_fn.primitives.linalg.routines import routine_p
from genesis_fn.primitives.reduce import other_axes, reduce_prod_p

from .complex_formulas import FORMULAS, Pair, multiply


def packed_type(type: ArrayType) -> ArrayType:
    """The real type that has the same bytes."""
    return ArrayType((*type.shape, 2), real_part(type.dtype)) if KIND[type.dtype] == "c" else type


def has_complex(program: Program) -> bool:
    """Whether any value is complex, here or in a nested program."""
    used = (atom for eq in program.equations for atom in (*eq.inputs, *eq.outputs))
    nested = (inner for eq in program.equations for inner in Program.within(eq.params))
    atoms = (*program.inputs, *used, *program.outputs)
    return any(KIND[atom.type.dtype] == "c" for atom in atoms) or any(map(has_complex, nested))


def to_pairs(program: Program) -> Program:
    """An equivalent program of real values, whose inputs and outputs have their `packed_type`.

    An op that takes or gives complex values goes through its `expand` rule if it has one. Ops on
    real values are left alone, so expand those that work with complex values inside beforehand.
    """

    def on_packed(*args: Array) -> list[Array]:
        values = list(map(_unpacked, args, program.input_types))
        with _Splitting("complex"):
            results = program(*values)
        return list(map(_packed, results))

    if to_pairs not in program.derived:
        if not has_complex(program):
            return program
        program.derived[to_pairs] = stage_closed(
            on_packed, list(map(packed_type, program.input_types))
        )
    lowered: Program = program.derived[to_pairs]
    return lowered


class _Split(Array):
    """Stands for a complex array while its parts are staged."""

    __slots__ = ("packed", "parts")

    def __init__(self, parts: Pair, packed: Array | None = None) -> None:
        self.packed = packed  # where the parts came from, so that packing them again is free
        shape = parts[0].shape or parts[1].shape
        self.parts = sh.broadcast(parts[0], shape), sh.broadcast(parts[1], shape)
        self.type = ArrayType(shape, with_imaginary_part(parts[0].dtype))


def _parts(z: Array) -> Pair:
    if isinstance(z, _Split):
        return z.parts
    value = z.read()  # a scalar constant
    return scalar(value.real, real_part(z.dtype)), scalar(value.imag, real_part(z.dtype))


def _packed(x: Array) -> Array:
    if not cx.is_complex(x):
        return x
    if isinstance(x, _Split) and x.packed is not None:
        return x.packed
    return sh.concatenate([sh.reshape(part, (*x.shape, 1)) for part in _parts(x)], x.ndim)


def _unpacked(x: Array, type: ArrayType) -> Array:
    if KIND[type.dtype] != "c":
        return x
    real, imag = (sh.reshape(sh.slice_axis(x, type.ndim, n, 1), type.shape) for n in (0, 1))
    return _Split((real, imag), x)


def _on_each_part(primitive: Primitive, args: Sequence[Any], params: Params) -> Pair:
    real, imag = (
        primitive.bind(*(x[n] if isinstance(x, tuple) else x for x in args), **params)
        for n in (0, 1)
    )
    return real, imag


def _cast(x: Pair | Array, *, dtype: DType) -> Pair | Array:
    real, imag = x if isinstance(x, tuple) else (x, ew.like(x, 0))
    if KIND[dtype] == "c":
        return ew.cast(real, real_part(dtype)), ew.cast(imag, real_part(dtype))
    return (real != 0) | (imag != 0) if dtype == BOOL else ew.cast(real, dtype)


def _dot(z: Pair | Array, w: Pair | Array, *, dtype: DType, **params: Any) -> Pair | Array:
    def product(x: Array, y: Array) -> Array:
        return dot_p.bind(x, y, dtype=real_part(dtype), **params)

    if not (isinstance(z, tuple) and isinstance(w, tuple)):
        return _cast(product(z, w), dtype=dtype)  # type: ignore[arg-type]
    (a, b), (c, d) = z, w
    return _cast((product(a, c) - product(b, d), product(a, d) + product(b, c)), dtype=dtype)


def _product(z: Pair, *, axes: Shape) -> Pair:
    """Multiplies one half by the other until one element is left."""
    shape, kept = z[0].shape, other_axes(z[0].ndim, axes)
    outer, count = [shape[axis] for axis in kept], math.prod(shape[axis] for axis in axes)
    size = 1 << max(count - 1, 0).bit_length()

    def rows(part: Array, fill: int) -> Array:
        flat = sh.reshape(sh.transpose(part, (*axes, *kept)), (count, *outer))
        extra = sh.full(ArrayType((size - count, *outer), part.dtype), fill)
        return sh.concatenate([x for x in (flat, extra) if x.shape[0]], 0)

    x, y = rows(z[0], 1), rows(z[1], 0)
    while size := size // 2:
        x, y = multiply((x[:size], y[:size]), (x[size:], y[size:]))
    return x[0], y[0]


def _scatter(z: Pair, updates: Pair, *indices: Array, combine: str, unique: bool) -> Pair:
    if combine != "mul":
        return _on_each_part(
            scatter_p, (z, updates, *indices), {"combine": combine, "unique": unique}
        )
    if unique:
        products = multiply((gather(z[0], indices), gather(z[1], indices)), updates)
        return _scatter(z, products, *indices, combine="set", unique=True)
    # In polar form the factors that meet at a position combine as real numbers.
    size = scatter(sh.full(z[0].type, 1), indices, cx.scaled_hypot(*updates), "mul")
    angle = scatter(sh.zeros(z[0].type), indices, ew.atan2_p.bind(*updates[::-1]), "add")
    return multiply(z, (size * ew.cos_p.bind(angle), size * ew.sin_p.bind(angle)))


_RULES: dict[Primitive, Callable[..., Pair | Array]] = {
    **FORMULAS,
    cx.complex_p: lambda x, y: (x, y),
    cx.real_p: lambda z: z[0],
    cx.imag_p: lambda z: z[1],
    cx.conj_p: lambda z: (z[0], -z[1]),
    ew.cast_p: _cast,
    dot_p: _dot,
    reduce_prod_p: _product,
    scatter_p: _scatter,
}


def _packed_callback(params: Params, types: Sequence[ArrayType]) -> Params:
    function, results = params["function"], params["results"]

    def viewed(x: NumpyArray, old: ArrayType, new: ArrayType) -> NumpyArray:
        return np.ascontiguousarray(x, old.dtype).view(new.dtype).reshape(new.shape)

    def on_packed(*args: NumpyArray) -> list[NumpyArray]:
        given = function(*(viewed(x, packed_type(t), t) for x, t in zip(args, types)))
        return [viewed(y, t, packed_type(t)) for y, t in zip(given, results)]

    return {**params, "function": on_packed, "results": tuple(map(packed_type, results))}


def _lowered(param: Any) -> Any:
    if type(param) is tuple:
        return tuple(map(_lowered, param))
    return to_pairs(param) if isinstance(param, Program) else param


def _involves_complex(primitive: Primitive, args: Sequence[Array], params: Params) -> bool:
    types = (*(x.type for x in args), *primitive.result_types(args, params))
    return any(KIND[type.dtype] == "c" for type in types)


class _Splitting(Trace):
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        if primitive.expand is not None and _involves_complex(primitive, args, params):
            return primitive.expand(*args, **params)
        return super().process(primitive, args, params)

    def apply(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        own = {name: _lowered(value) for name, value in params.items()}
        if not _involves_complex(primitive, args, params):
            return state.trace.process(primitive, args, own)
        if primitive in (callback_p, effect_p):
            own = _packed_callback(params, [x.type for x in args])
        if primitive is routine_p:
            own["results"] = tuple(map(packed_type, params["results"]))
        if primitive in (barrier_p, callback_p, effect_p, routine_p) or any(Program.within(params)):
            results = primitive.bind_all(*map(_packed, args), **own)
            return list(map(_unpacked, results, primitive.result_types(args, params)))
        values = [_parts(x) if cx.is_complex(x) else x for x in args]
        if primitive in _RULES:
            result = _RULES[primitive](*values, **params)
        elif primitive.linear is True:
            result = _on_each_part(primitive, values, params)
        else:
            expected = "an `expand` rule, to run on complex numbers on this device"
            raise error(NotImplementedError, primitive.name, expected, "none")
        return _Split(result) if isinstance(result, tuple) else result
