"""`autocast`: mixed precision without changing a model's code."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from genesis_fn.primitives.core import (
    Array,
    DType,
    Params,
    Primitive,
    Program,
    Trace,
    dtypes,
    error,
    stage_closed,
    state,
)
from genesis_fn.primitives.dot import dot_p
from genesis_fn.primitives.elementwise import cast

from .custom_rules import CustomRule, custom_vjp_p
from .programs import derived, map_programs


class AutocastTrace(Trace):
    """Rounds the operands of float32 dots. No value changes its type, so it needs no tracers."""

    def __init__(self, dtype: DType) -> None:
        super().__init__("autocast")
        self.dtype = dtype

    def apply(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        dtype = self.dtype
        if primitive is dot_p and args[0].dtype == dtypes.FLOAT32:
            args = [cast(x, dtype) for x in args]
        elif primitive.multiple:
            params = map_programs(params, lambda program: _program(program, dtype))
            if isinstance(rule := params.get("rule"), CustomRule):
                wrapped = (_vjp_rule if primitive is custom_vjp_p else _under)(rule.function, dtype)
                params["rule"] = rule.changed(dtype, wrapped)
        return state.trace.process(primitive, args, params)


def _under(fun: Callable[..., Any], dtype: DType) -> Callable[..., Any]:
    def cast_fun(*args: Any, **kwargs: Any) -> Any:
        with AutocastTrace(dtype):
            return fun(*args, **kwargs)

    return cast_fun


def _program(program: Program, dtype: DType) -> Program:
    def make() -> Program:
        return stage_closed(_under(program, dtype), program.input_types)

    return derived(program, ("autocast", dtype), make)


def _vjp_rule(function: Callable[..., Any], dtype: DType) -> Callable[..., Any]:
    def forward(args: Sequence[Array]) -> Any:
        results, residuals, backward = _under(function, dtype)(args)
        return results, residuals, _under(backward, dtype)

    return forward


def autocast(fun: Callable[..., Any], dtype: Any = "bfloat16") -> Callable[..., Any]:
    """`fun`, with its float32 matmuls and convolutions done in bfloat16 or float16.

    They accumulate in float32 and give float32, so sums, norms, parameters and gradients stay in
    float32. It reaches into loops, branches, jitted functions and custom rules.
    """
    half = dtypes.as_dtype(dtype)
    if half not in dtypes.HALVES:
        raise error(ValueError, "autocast", "bfloat16 or float16", half)
    return wraps(fun, updated=())(_under(fun, half))
