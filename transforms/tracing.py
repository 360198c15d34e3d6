"""Control over what a trace sees: values that a function closes over, and work done right away."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from genesis_fn.primitives.core import (
    EAGER,
    Array,
    Concrete,
    Params,
    Primitive,
    Trace,
    Tracer,
    error,
    operand,
    state,
)
from genesis_fn.primitives.core.dtypes import INEXACT
from genesis_fn.primitives.core.errors import user_facing

from .closures import Closure
from .linear_map import directions
from .pytrees import FlatFunction, take_apart


@user_facing
def closure_convert(fun: Callable[..., Any], *example_args: Any) -> tuple[Any, list[Array]]:
    """`(converted, values)`, where `converted(*args, *values)` is `fun(*args)`.

    `values` are the traced floating arrays that `fun` closes over. As arguments, a `custom_vjp` or
    `custom_jvp` rule can differentiate with respect to them. `args` must be like `example_args`.
    """
    op, count = "closure_convert", len(example_args)
    inputs = take_apart(op, (example_args, {}), fun)
    flat = FlatFunction(op, fun, inputs)
    program, captured = Closure.of(flat, [x.type for x in inputs.arrays], op)
    lifted = [n for n, x in enumerate(captured) if isinstance(x, Tracer) and x.dtype in INEXACT]

    def converted(*args: Any) -> Any:
        if len(args) != count + len(lifted):
            raise error(TypeError, op, f"{count} arguments and {len(lifted)} values", len(args))
        floating = directions(op, "value", (args[:count], {}), inputs)
        given = take_apart(op, args[:count], "args").arrays
        values = dict(enumerate(captured)) | dict(zip(lifted, map(operand, args[count:])))
        operands = (x if own is None else own for own, x in zip(floating, given))
        return flat.result.rebuild(program(*values.values(), *operands))

    return converted, [captured[n] for n in lifted]


class _ComputingKnown(Trace):
    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        known = all(isinstance(x, Concrete) for x in args) and not primitive.has_effects(params)
        state.trace = trace = EAGER if known else self.parent
        try:
            return trace.process(primitive, args, params)
        finally:
            state.trace = self


def ensure_compile_time_eval() -> AbstractContextManager[Any]:
    """Within the block, an op whose operands have values is computed at once, even under `jit`."""
    return _ComputingKnown("ensure_compile_time_eval")
