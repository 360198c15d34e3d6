"""Traces interpret primitives; tracers are the values that they follow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from .array import Array, NumpyArray
from .concrete import Concrete, Device, HostArray, default_device, placement
from .errors import LeakedTracerError, TracerError, error
from .state import settings, state

if TYPE_CHECKING:
    from .primitive import Params, Primitive


class Trace:
    """One call of a transformation. Inside `with trace:` every `bind` comes to it."""

    name: str
    parent: Trace
    stages = False  # whether ops end up in a program, here or in a parent

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent = state.trace
        self.stages = self.stages or self.parent.stages
        self.finished = False
        self._merged: dict[Any, tuple[Any, Sequence[Array]]] = {}

    def apply(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        """What the transformation does with one op. It runs under the parent trace."""
        raise NotImplementedError

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        # Merging duplicates at every level keeps nested derivatives from multiplying them.
        key = None
        if self.stages and primitive.merges(params):
            key = primitive, *map(id, args), *params.items()
            if (known := self._merged.get(key)) is not None:
                return known[0]
        state.trace = self.parent
        try:
            result = self.apply(primitive, args, params)
        finally:
            state.trace = self
        if key is not None:
            self._merged[key] = result, args  # holding the operands keeps their ids unique
        if isinstance(result, Tracer) and result.origin is None:
            for arg in args:
                if isinstance(arg, Tracer) and arg.origin is not None:
                    result.origin = arg.origin
                    break
        return result

    def __enter__(self) -> Self:
        state.trace = self
        return self

    def __exit__(self, *exception: object) -> None:
        state.trace = self.parent
        self.finished = True
        self._merged.clear()


class Tracer(Array):
    """A stand-in for an array. `origin` prints as the argument that it was computed from."""

    __slots__ = ("origin", "owner")
    owner: Trace
    origin: object

    @property
    def device(self) -> Device:
        return default_device()

    def known_value(self) -> Array | None:
        """The value followed, where the transformation has one (`grad` does, `jit` does not)."""
        return None

    def read(self, purpose: str = "np.asarray") -> NumpyArray:
        if self.owner.finished:
            raise self.leak(purpose)
        # Branching on a value is harmless; turning it into a number would drop its derivative.
        value = self.known_value()
        if value is not None and purpose.startswith(("bool", "int", "format")):
            return value.read(purpose)
        got = (
            f"a {self.type} traced by {self.owner.name}. Use genesis_fn.numpy in place of NumPy, "
            "lax.cond or where in place of if, or list the argument in jit's static_argnums"
        )
        raise error(TracerError, purpose, "a concrete value", got, self)

    def leak(self, op: str) -> LeakedTracerError:
        got = (
            f"a {self.type} that leaked out of {self.owner.name}. Return it from the transformed "
            "function; do not keep it in a global, a list or an attribute"
        )
        return error(LeakedTracerError, op, "a live value", got, self)

    def __repr__(self) -> str:
        return f"Traced<{self.type} by {self.owner.name}>"

    __str__ = __repr__


class EagerTrace(Trace):
    """The bottom of every stack of traces: it computes."""

    run_checked: Callable[..., Any]  # set by `transforms`

    def __init__(self) -> None:
        self.name = "eager execution"

    @contextmanager
    def resumed(self, device: Device) -> Iterator[None]:
        """Compute on `device` within the block, whatever is being traced around it."""
        before, state.trace = state.trace, self
        try:
            with settings(device=device):
                yield
        finally:
            state.trace = before

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        device = None
        for arg in args:
            if type(arg) is not HostArray:
                break
            device = arg.home or device
        else:
            if not state.settings.debug_nans:
                return (device or default_device()).run(primitive, args, params)
        for arg in args:
            if not isinstance(arg, Concrete):
                if isinstance(arg, Tracer):
                    raise arg.leak(primitive.name)
                raise error(TypeError, primitive.name, "arrays", type(arg).__name__)
        if state.settings.debug_nans:
            return self.run_checked(primitive, args, params)
        return placement(args).run(primitive, args, params)


EAGER = type(state).trace = EagerTrace()
