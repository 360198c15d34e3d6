"""`cond` and `switch`, over pytrees."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, error, state, unwrap
from genesis_fn.primitives.core.dtypes import BOOL, INT32, KIND
from genesis_fn.primitives.core.errors import TracerError

from ..closures import Closure
from ..pytrees import FlatFunction, take_apart
from .agreement import common_kinds, expect_kinds, giving
from .binding import bind_switch

_ABSENT: Any = object()


def _choose(
    op: str, index: Array, branches: dict[str, Callable[..., Any]], operands: Sequence[Any]
) -> Any:
    for name, branch in branches.items():
        if not callable(branch):
            raise error(TypeError, op, f"a function as {name}", type(branch).__name__)
    funs, names, known = list(branches.values()), list(branches), None
    if state.settings.jit_disabled:
        with suppress(TracerError):  # under vmap, each lane has its own branch
            known = min(max(int(index), 0), len(funs) - 1)
    if known is not None:
        return funs[known](*operands)
    inputs = take_apart(op, (tuple(operands), {}), funs[0])
    flat = [FlatFunction(op, fun, inputs._replace(root=fun)) for fun in funs]
    staged = [Closure.of(fun, [x.type for x in inputs.arrays], op) for fun in flat]
    results = [fun.result for fun in flat]
    kinds = common_kinds(op, results, names)
    expect_kinds(op, results, names, kinds)
    chosen = bind_switch(index, [giving(fun, kinds, op) for fun in staged], inputs.arrays)
    return results[0]._replace(weak=tuple(weak for _, weak in kinds)).rebuild(chosen)


def _operands(op: str, operands: Sequence[Any], operand: Any) -> Sequence[Any]:
    if operand is _ABSENT:
        return operands
    if operands:
        raise error(TypeError, op, "operands by position or as operand=", "both")
    return [operand]


def cond(
    pred: Any,
    true_fun: Callable[..., Any],
    false_fun: Callable[..., Any],
    *operands: Any,
    operand: Any = _ABSENT,
) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`, where `pred` may be traced."""
    flag = unwrap(pred, "cond")[0]
    if flag.shape or KIND[flag.dtype] == "c":
        got = f"{flag.type}; use where to choose element by element"
        raise error(TypeError, "cond", "a scalar predicate", got, flag)
    index = ew.cast(ew.cast(flag, BOOL), INT32)
    branches = {"false_fun": false_fun, "true_fun": true_fun}
    return _choose("cond", index, branches, _operands("cond", operands, operand))


def switch(
    index: Any, branches: Sequence[Callable[..., Any]], *operands: Any, operand: Any = _ABSENT
) -> Any:
    """`branches[index](*operands)`, where `index` may be traced and is clamped to the range."""
    number = unwrap(index, "switch")[0]
    if number.shape or KIND[number.dtype] not in "iu":
        raise error(TypeError, "switch", "an integer scalar as the index", number.type, number)
    named = {f"branch {n}": branch for n, branch in enumerate(branches)}
    if not named:
        raise error(ValueError, "switch", "at least one branch", "none")
    if number.dtype != INT32 and number.dtype.itemsize >= 4:  # a cast alone could wrap around
        number = ew.maximum(ew.minimum(number, ew.like(number, len(named))), ew.like(number, 0))
    return _choose("switch", ew.cast(number, INT32), named, _operands("switch", operands, operand))
