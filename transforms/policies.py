"""Which values a `checkpoint` keeps. A policy is asked about `(primitive, *types, **params)`."""

from collections.abc import Callable, Sequence
from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, ArrayType, Equation, Primitive, Program
from genesis_fn.primitives.core.dtypes import INEXACT
from genesis_fn.primitives.dot import dot_p

from .closures import Closure
from .programs import silenced

Policy = Callable[..., bool]


def nothing_saveable(primitive: Primitive, *types: ArrayType, **params: Any) -> bool:
    """Compute everything again, which is the default."""
    return False


def everything_saveable(primitive: Primitive, *types: ArrayType, **params: Any) -> bool:
    """Keep the result of every op."""
    return True


def dots_saveable(primitive: Primitive, *types: ArrayType, **params: Any) -> bool:
    """Keep the results of matmuls and convolutions."""
    return primitive is dot_p


def dots_with_no_batch_dims_saveable(
    primitive: Primitive, *types: ArrayType, **params: Any
) -> bool:
    """Keep products with a weight, but not batched ones such as attention scores."""
    return primitive is dot_p and not set.intersection(*map(set, params["spec"]))


# Has the value of `kept` and the derivative of `computed`, which the compiler then finds unused.
_recall_p = ew.Elementwise(
    "recall",
    None,
    None,
    lambda g, out, computed, kept: g,
    None,
    kinds="fc",
    expand=lambda computed, kept: kept,
)


def keeping(policy: Policy, program: Program, args: Sequence[Array]) -> Closure:
    """`program` on `args`, with the values that `policy` picks computed now and made operands."""
    picked = tuple(
        eq.outputs[0]
        for eq in program.equations
        if not eq.primitive.multiple
        and eq.outputs[0].type.dtype in INEXACT
        and policy(eq.primitive, *(x.type for x in eq.inputs), **eq.params)
    )
    if not picked:
        return Closure(program, list(args))
    keeper = silenced(Program(program.inputs, program.equations, picked)).pruned(keep_effects=False)
    operands = [*args, *keeper(*map(ew.stop_gradient_p.bind, args))]

    def recalling(*values: Array) -> list[Array]:
        kept = dict(zip(picked, values[len(args) :]))

        def apply(eq: Equation, inputs: list[Array]) -> list[Array]:
            results = zip(eq.outputs, eq.primitive.bind_all(*inputs, **eq.params))
            return [_recall_p.bind(y, kept[var]) if var in kept else y for var, y in results]

        return program(*values[: len(args)], apply=apply)

    staged, captured = Closure.of(recalling, [x.type for x in operands], "checkpoint")
    return Closure(staged, captured + operands)
