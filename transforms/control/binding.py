"""Loops and branches from Python functions of strong arrays, for other rules to build on.

Carries and results are trees, in which None stands for a zero that is not computed. Whatever a
function closes over becomes an operand.
"""

from collections.abc import Callable, Sequence
from typing import Any

from genesis_fn.primitives.control import scan_p, switch_p, while_p
from genesis_fn.primitives.core import Array, ArrayType, Program

from ..closures import Closure, interned, with_same_captured
from ..pytrees import flatten


def row_type(x: Array) -> ArrayType:
    return ArrayType(x.shape[1:], x.dtype)


def _changing(body: Closure, carries: int) -> list[int]:
    """The carries that the body does not just hand on."""
    inputs = body.program.inputs[len(body.captured) :]
    return [n for n in range(carries) if body.program.outputs[n] is not inputs[n]]


def _capturing(fun: Closure, init: Sequence[Array], changing: list[int], gives: bool) -> Closure:
    """`fun` with the other carries captured, so that they are never saved, copied or batched."""
    program, start = fun.program, len(fun.captured)
    fixed = sorted(set(range(len(init))) - set(changing))
    carry = [program.inputs[start + n] for n in (*fixed, *changing)]
    inputs = (*program.inputs[:start], *carry, *program.inputs[start + len(init) :])
    outputs = program.outputs
    if gives:
        outputs = (*(outputs[n] for n in changing), *outputs[len(init) :])
    captured = fun.captured + [init[n] for n in fixed]
    return Closure(Program(inputs, program.equations, outputs), captured)


def _updated(init: Sequence[Array], changing: list[int], results: Sequence[Array]) -> list[Array]:
    final = dict(zip(changing, results))
    return [final.get(n, x) for n, x in enumerate(init)]


def bind_scan(
    body: Closure, init: Sequence[Array], xs: Sequence[Array], **params: Any
) -> tuple[list[Array], list[Array]]:
    changing = _changing(body, len(init))
    program, consts = _capturing(body, init, changing, gives=True)
    operands = *consts, *(init[n] for n in changing), *xs
    results = scan_p.bind_all(
        *operands, body=interned(program), consts=len(consts), carries=len(changing), **params
    )
    return _updated(init, changing, results), results[len(changing) :]


def bind_while(test: Closure, body: Closure, init: Sequence[Array]) -> list[Array]:
    changing = _changing(body, len(init))
    programs, consts = with_same_captured([test, body])
    test, body = (
        _capturing(Closure(program, consts), init, changing, gives)
        for program, gives in zip(programs, (False, True))
    )
    results = while_p.bind_all(
        *body.captured,
        *(init[n] for n in changing),
        test=interned(test.program),
        body=interned(body.program),
        consts=len(body.captured),
    )
    return _updated(init, changing, results)


def bind_switch(index: Array, branches: Sequence[Closure], args: Sequence[Array]) -> list[Array]:
    programs, captured = with_same_captured(branches)
    return switch_p.bind_all(index, *captured, *args, branches=tuple(programs))


def run_scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    *,
    length: int,
    reverse: bool = False,
    bounded: bool = False,
) -> tuple[Any, Any]:
    (start, carry_tree), (arrays, xs_tree) = flatten(init), flatten(xs)
    ys_trees = []

    def body(*values: Array) -> list[Array]:
        carry, row = values[: len(start)], values[len(start) :]
        carry, y = step(carry_tree.unflatten(carry), xs_tree.unflatten(row))
        leaves, ys_tree = flatten(y)
        ys_trees.append(ys_tree)
        return flatten(carry)[0] + leaves

    staged = Closure.of(body, [x.type for x in start] + [row_type(x) for x in arrays], "scan")
    final, ys = bind_scan(staged, start, arrays, length=length, reverse=reverse, bounded=bounded)
    return carry_tree.unflatten(final), ys_trees[0].unflatten(ys)


def run_while(test: Callable[[Any], Array], step: Callable[[Any], Any], init: Any) -> Any:
    start, tree = flatten(init)

    def staged(fun: Callable[[Any], Any]) -> Closure:
        types = [x.type for x in start]
        return Closure.of(lambda *xs: flatten(fun(tree.unflatten(xs)))[0], types, "while_loop")

    return tree.unflatten(bind_while(staged(test), staged(step), start))


def run_switch(index: Array, branches: Sequence[Callable[[], Any]]) -> Any:
    trees = []

    def staged(branch: Callable[[], Any]) -> Closure:
        def flat() -> list[Array]:
            leaves, tree = flatten(branch())
            trees.append(tree)
            return leaves

        return Closure.of(flat, [], "cond")

    results = bind_switch(index, [staged(branch) for branch in branches], [])
    return trees[0].unflatten(results)
