"""`jit`: trace a function once for each signature, and run what it compiles to."""

import dataclasses
import struct
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from genesis_fn.backends import observe
from genesis_fn.primitives.core import (
    EAGER,
    Array,
    ArrayType,
    Concrete,
    Device,
    Executable,
    Program,
    Tracer,
    dtypes,
    error,
    placement,
    stage,
    state,
    unwrap,
    wrap,
)
from genesis_fn.primitives.core.errors import hide_library_frames, is_library, user_facing

from . import recompiles
from .call import call, executable
from .matchers import Matcher, matcher
from .pytrees import (
    Flat,
    FlatFunction,
    Structure,
    flatten,
    positional_names,
    take_apart,
    with_arguments,
)
from .stages import Lowered

MOST_SIGNATURES = 256  # kept for one function; the oldest go first
STREAK = 20
_JAX_OPTIONS = {
    **dict.fromkeys(
        ("device", "backend", "in_shardings", "out_shardings"),
        "a function runs where its arguments are, so place them with device_put",
    ),
    "compiler_options": "those are XLA's",
}


class ShapeDtypeStruct(Array):
    """An array's shape and dtype without a value, for `eval_shape` and `make_program`."""

    __slots__ = ()

    def __new__(cls, shape: Iterable[int] = (), dtype: Any = None) -> Any:
        packed = hasattr(dtype, "placeholder")
        return dtype.placeholder(tuple(shape)) if packed else super().__new__(cls)

    def __init__(self, shape: Iterable[int], dtype: Any) -> None:
        self.type = ArrayType(tuple(shape), dtypes.as_dtype(dtype))

    def read(self, purpose: str = "np.asarray") -> Any:
        raise error(TypeError, purpose, "an array with a value", repr(self))

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return isinstance(other, ShapeDtypeStruct) and self.type == other.type

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.type)

    def __repr__(self) -> str:
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype})"

    __str__ = __repr__


def static_key(value: Any) -> Any:
    """A key that tells apart equal values that act differently: 1, 1.0, True; 0.0, -0.0."""
    if isinstance(value, np.generic):
        return type(value), value.tobytes()
    if isinstance(value, float | complex):
        return type(value), struct.pack("dd", value.real, value.imag)
    if isinstance(value, tuple):
        return type(value), *map(static_key, value)
    if isinstance(value, frozenset):
        return frozenset(map(static_key, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return value, *(static_key(x) for x in fields if isinstance(x, int | float | tuple))
    return type(value), value


class Traced(NamedTuple):
    program: Program
    captured: list[Array]
    result: Structure
    weak: tuple[bool, ...] | None  # for each result, if any is
    donated: frozenset[int]  # positions among the program's inputs

    def rebuild(self, results: Sequence[Array]) -> Any:
        return self.result.unflatten(map(wrap, results, self.weak) if self.weak else results)


class _Ready(NamedTuple):
    """All that a call needs, for arguments of known types in known places."""

    traced: Traced
    run: Executable
    device: Device
    captured: list[Any]
    elsewhere: list[int]  # the operands that must first be copied to the device
    spent: frozenset[int]  # the donated ones that `run` does not delete itself


class _Recent(NamedTuple):
    """A signature that came many times running, and is tried first."""

    match: Matcher = lambda _: None
    kinds: Any = None  # of the leaves, unless `match` has checked them
    key: Any = None
    ready: Any = None


def _as_arrays(leaves: list[Any]) -> tuple[list[Any], list[Any]]:
    """Leaves as arrays, and a key for their kinds. NumPy arrays are left to be copied just once."""
    arrays, count = list(leaves), len(leaves)
    kinds: list[Any] = [None] * (2 * count)  # the types, then the homes
    for n, x in enumerate(leaves):
        if type(x) is np.ndarray and x.dtype in dtypes.KIND:
            kinds[n], kinds[count + n] = (x.shape, x.dtype), np.ndarray
        elif isinstance(x, Concrete):
            kinds[n], kinds[count + n] = x.type, x.home
        else:
            with suppress(TypeError, AttributeError):  # tracing names the argument at fault
                arrays[n], weak = unwrap(x)
                kinds[n], kinds[count + n] = arrays[n].type, (arrays[n].home, weak)
    return arrays, kinds


class _Selection(NamedTuple):
    """Some of a function's arguments, whether they are passed by position or by name."""

    positions: frozenset[int]
    names: frozenset[str]

    @staticmethod
    def of(fun: Callable[..., Any], numbers: Any, names: Any) -> "_Selection":
        numbers = {numbers} if isinstance(numbers, int) else set(numbers or ())
        names = {names} if isinstance(names, str) else set(names or ())
        if not all(isinstance(number, int) for number in numbers):
            raise error(TypeError, "jit", "integer argnums", numbers)
        known = list(enumerate(positional_names(fun))) if numbers or names else []
        return _Selection(
            frozenset(numbers | {n for n, name in known if name in names}),
            frozenset(names | {name for n, name in known if n in numbers}),
        )

    def has(self, position: int, count: int) -> bool:
        return position in self.positions or position - count in self.positions


class Jitted:
    """What `jit` returns."""

    def __init__(
        self, fun: Callable[..., Any], static: _Selection, donate: _Selection, warns: bool
    ) -> None:
        if not callable(fun):
            raise error(TypeError, "jit", "a function", type(fun).__name__)
        if both := (static.positions & donate.positions) | (static.names & donate.names):
            raise error(ValueError, "jit", "no argument both static and donated", set(both))
        update_wrapper(self, fun, updated=())
        self._fun, self._static, self._donate = fun, static, donate
        self._has_static = any(static)
        self._traced: dict[Hashable, Traced] = {}
        self._ready: dict[Hashable, _Ready] = {}
        self._recent = _Recent()
        self._streak: tuple[_Ready | None, int] = (None, 0)
        self._lock = threading.Lock()
        self._name = str(getattr(fun, "__name__", type(fun).__name__))
        self._traces_left = recompiles.TRACES_BEFORE_WARNING if warns else 0

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _split(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any, Hashable]:
        """The traced arguments, their positions, and a key for the static ones."""
        if not self._has_static:
            return (args, kwargs), None, None
        static = self._static
        positions = [n for n in range(len(args)) if not static.has(n, len(args))]
        named = {name: value for name, value in kwargs.items() if name not in static.names}
        fixed = [(n, value) for n, value in enumerate(args) if n not in positions]
        key = []
        for name, value in [*fixed, *((k, kwargs[k]) for k in sorted(kwargs) if k not in named)]:
            try:
                hash(value)
            except TypeError:
                expected = f"a hashable value for static argument {name}"
                raise error(ValueError, "jit", expected, type(value).__name__) from None
            key.append((name, static_key(value)))
        return (tuple(args[n] for n in positions), named), positions, tuple(key)

    def _trace(self, inputs: Flat, args: Sequence[Any], kwargs: dict[str, Any]) -> Traced:
        positions = range(len(args)) if inputs.positions is None else inputs.positions
        fixed = {name: value for name, value in kwargs.items() if name in self._static.names}
        flat = FlatFunction("jit", with_arguments(self._fun, positions, args, fixed), inputs)
        program, captured = stage(flat, [x.type for x in inputs.arrays])
        donated = frozenset(
            len(captured) + leaf
            for leaf, (by_name, which, *_) in enumerate(
                inputs.structure.paths() if any(self._donate) else ()
            )
            if (
                which in self._donate.names
                if by_name
                else self._donate.has(positions[which], len(args))
            )
        )
        weak = flat.result.weak if any(flat.result.weak) else None
        return Traced(program, captured, flat.result.structure, weak, donated)

    def trace(self, *args: Any, **kwargs: Any) -> tuple[Traced, list[Any]]:
        """The traced function for these arguments, and its program's operands."""
        dynamic, positions, static = self._split(args, kwargs)
        inputs = take_apart("jit", dynamic, self._fun, positions)
        types = tuple([x.type for x in inputs.arrays])
        key = inputs.structure, types, inputs.weak, static, state.settings
        traced = self._traced.get(key)
        if traced is None:
            with observe.timed("trace", self._name):
                traced = self._trace(inputs, args, kwargs)
            if all(isinstance(value, Concrete) for value in traced.captured):
                self._remember(self._traced, key, traced)
                self._count_trace(inputs, static, {**dict(enumerate(args)), **kwargs})
        return traced, traced.captured + inputs.arrays

    def _count_trace(self, inputs: Flat, static: Any, values: dict[Any, Any]) -> None:
        if state.trace.stages:  # an inlined function is not compiled on its own
            return
        with self._lock:
            self._traces_left = left = self._traces_left - 1
            if left not in (0, 1):
                return
            signature = recompiles.Signature.of(inputs, static, values, state.settings)
            if left:
                self._signature = signature
                return
        recompiles.warn_of_retracing(self._fun, self._name, self._signature, signature)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            settings = state.settings
            if settings.jit_disabled:
                return self._fun(*args, **kwargs)
            if state.trace is not EAGER:
                traced, operands = self.trace(*args, **kwargs)
                return traced.rebuild(call(traced.program, operands))
            dynamic, static = (args, kwargs), None
            if self._has_static:
                dynamic, _, static = self._split(args, kwargs)
            match, expected, key, ready = self._recent
            leaves: Any = match(dynamic)
            arrays, kinds = _as_arrays(leaves) if expected and leaves else (leaves, None)
            if leaves is None or kinds != expected or (static, settings) != key:
                leaves, structure = flatten(dynamic)
                arrays, kinds = _as_arrays(leaves)
                key = structure, tuple(kinds), static, settings
                ready = self._ready.get(key) or self._prepare(key, args, kwargs)
                self._count_streak(key, leaves, ready)
            traced, run, device, captured, elsewhere, spent = ready
            if elsewhere or captured:
                arrays = captured + arrays
                for position in elsewhere:
                    x = arrays[position]
                    arrays[position] = device.put(x) if type(x) is np.ndarray else device.adopt(x)
            results = run(arrays)
            for position in spent:
                arrays[position].delete()
            for position in elsewhere:
                given = leaves[position - len(captured)]
                if position in traced.donated and isinstance(given, Concrete):
                    given.delete()
            return traced.rebuild(results) if traced.weak else traced.result.unflatten(results)
        except Exception as failure:  # not `user_facing`, which would add to the cost of a call
            hide_library_frames(failure)
            raise

    def _count_streak(self, key: Any, leaves: list[Any], ready: _Ready) -> None:
        """Writing a matcher costs as much as many calls, so a signature must hold for a while."""
        self._streak = (ready, self._streak[1] + 1 if self._streak[0] is ready else 1)
        if self._streak[1] == STREAK:
            structure, kinds = key[:2]
            plain = not any(type(home) is tuple for home in kinds[len(leaves) :])
            match = matcher(structure, leaves if plain else ())
            self._recent = _Recent(match, None if plain else list(kinds), key[2:], ready)

    def _prepare(self, key: Hashable, args: Sequence[Any], kwargs: dict[str, Any]) -> _Ready:
        traced, operands = self.trace(*args, **kwargs)
        for x in operands:
            if isinstance(x, Tracer):
                raise x.leak("jit")
            if not isinstance(x, Concrete):
                raise error(TypeError, "jit", "arrays with values", x)
        device, count = placement(operands), len(traced.captured)
        run = executable(traced.program, device, traced.donated, self._name)
        elsewhere = [n for n, x in enumerate(operands) if x.home is not device and n >= count]
        captured = [device.adopt(x) for x in operands[:count]]
        spent = traced.donated.difference(getattr(run, "handed_over", ()))
        ready = _Ready(traced, run, device, captured, elsewhere, spent)
        self._remember(self._ready, key, ready)
        return ready

    def _remember(self, cache: dict[Hashable, Any], key: Hashable, value: Any) -> None:
        with self._lock:
            if len(cache) >= MOST_SIGNATURES:
                del cache[next(iter(cache))]
            cache[key] = value

    @user_facing
    def lower(self, *args: Any, **kwargs: Any) -> Lowered:
        """Trace now. An argument may be a `ShapeDtypeStruct`; `.compile()` compiles the result."""
        traced, operands = self.trace(*args, **kwargs)
        device = placement([x for x in operands if isinstance(x, Concrete)])
        build = partial(executable, traced.program, device, traced.donated, self._name)
        if not self._has_static:
            return Lowered(traced.program, self, build)
        positions = self._split(args, kwargs)[1]
        static = [None if n in positions else x for n, x in enumerate(args)]
        named = {name: value for name, value in kwargs.items() if name in self._static.names}

        def with_static(*dynamic: Any, **more: Any) -> Any:
            if len(dynamic) != len(positions):
                expected = f"the {len(positions)} positional arguments that are not static"
                raise error(TypeError, self._name, expected, len(dynamic))
            return with_arguments(self, positions, static, named)(*dynamic, **more)

        return Lowered(traced.program, with_static, build)

    @user_facing
    def explain(self, *args: Any, **kwargs: Any) -> Any:
        """The kernels that this call would run, with their source. Print it."""
        return self.lower(*args, **kwargs).compile().explain()

    def clear_cache(self) -> None:
        self._traced.clear()
        self._ready.clear()
        self._recent, self._streak = _Recent(), (None, 0)


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    inline: bool = False,
    keep_unused: bool = False,
    **unsupported: Any,
) -> Any:
    """`fun`, compiled on its first call with each set of shapes, dtypes and static arguments.

    A static argument is any hashable value, and is compiled in. A donated argument's memory may
    hold a result, and the argument cannot be used afterwards. Without `fun`, this is a decorator.

    Neither `inline` nor `keep_unused` can change anything: a nested function is always inlined, and
    every argument is passed. JAX's options for placement and for XLA must be None.
    """
    for name, value in unsupported.items():
        if name not in _JAX_OPTIONS:
            raise error(TypeError, "jit", "one of its own options", name)
        if value is not None:
            raise error(
                NotImplementedError, "jit", f"no {name}", f"{value!r}; {_JAX_OPTIONS[name]}"
            )
    warns = not is_library(sys._getframe(1))  # the library's own functions serve many shapes

    def decorate(fun: Callable[..., Any]) -> Jitted:
        static = _Selection.of(fun, static_argnums, static_argnames)
        return Jitted(fun, static, _Selection.of(fun, donate_argnums, donate_argnames), warns)

    return decorate if fun is None else decorate(fun)


def make_program(
    fun: Callable[..., Any], static_argnums: int | Iterable[int] = ()
) -> Callable[..., Program]:
    """A function that traces `fun` on its arguments and returns the `Program`, which prints."""
    jitted = jit(fun, static_argnums=static_argnums)
    return user_facing(lambda *args, **kwargs: jitted.trace(*args, **kwargs)[0].program)


@user_facing
def eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The shapes and dtypes of `fun`'s results, found without computing them."""
    traced = jit(fun).trace(*args, **kwargs)[0]
    types = traced.program.output_types
    return traced.result.unflatten(
        ShapeDtypeStruct(type.shape, dtypes.narrowed(type.dtype) if weak else type.dtype)
        for type, weak in zip(types, traced.weak or [False] * len(types))
    )
