"""Linear maps: a function's derivative at a point, and the transpose of a linear function."""

from collections.abc import Callable, Sequence
from typing import Any

from genesis_fn.primitives.core import Array, Params, Primitive, Var, error, state
from genesis_fn.primitives.core.dtypes import INEXACT
from genesis_fn.primitives.core.staging import StagedTracer, StagingTrace

from .autodiff import released
from .forward import DualTrace, Tangent, flat_jvp
from .linear_map import LinearMap, all_dense
from .linearity import LinearTape
from .programs import silenced
from .pytrees import FlatFunction, take_apart


class _TangentStaging(StagingTrace):
    """Writes down the ops that depend on its inputs, and lets the others run now."""

    def __init__(self) -> None:
        super().__init__("linearize")
        self.stages = self.parent.stages

    def owns(self, value: Array) -> bool:
        return isinstance(value, StagedTracer) and value.owner is self

    def apply(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        if any(map(self.owns, args)):
            return super().apply(primitive, args, params)
        return state.trace.process(primitive, args, params)


class _Linearizing(DualTrace):
    parent: _TangentStaging

    def apply(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        results = super().apply(primitive, args, params)
        if not primitive.multiple or not any(self.parent.owns(self.primal(y)) for y in results):
            return results
        # A loop computes values and tangents together, but the values are wanted now.
        known = primitive.bind_all(*map(self.primal, args), **params)
        return [self.join(value, self.tangent(y)) for value, y in zip(known, results)]


def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fun(*primals), derivative[, aux])`; `derivative(*tangents)` is `jvp` without the rerun."""
    inputs = take_apart("linearize", (primals, {}), fun)
    flat = FlatFunction("linearize", fun, inputs, has_aux)
    with _TangentStaging() as staging:
        tangents = [StagedTracer(staging, Var(x.type)) for x in inputs.arrays]
        trace = _Linearizing("linearize")
        results, pushed = flat_jvp(flat, inputs.arrays, tangents, trace)
        program, residuals = staging.program(tangents, all_dense(pushed, results))

    def derivative(given: Sequence[Tangent]) -> list[Array]:
        return silenced(program)(*residuals, *all_dense(given, inputs.arrays))

    pair = flat.result.rebuild(results), LinearMap("linearize", derivative, inputs, flat.result)
    return (*pair, released(flat.aux, trace)) if has_aux else pair


def linear_transpose(fun: Callable[..., Any], *primals: Any) -> Callable[[Any], tuple[Any, ...]]:
    """The transpose of the linear function `fun`. Only the types of `primals` matter."""
    op = "linear_transpose"
    inputs = take_apart(op, (primals, {}), fun)
    for leaf, x in enumerate(inputs.arrays):
        if x.dtype not in INEXACT:
            raise error(TypeError, op, f"a floating {inputs.label(leaf)}", inputs.types[leaf])
    flat = FlatFunction(op, fun, inputs)
    pullback = LinearTape(op).transpose("the function", flat, [x.type for x in inputs.arrays])
    return LinearMap(op, pullback, flat.result, inputs)
