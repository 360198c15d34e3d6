"""Loops, branches and other ops that the compiler must know. `transforms` adds their rules.

Each `forward` here is the plain meaning of its op; backends compile something faster.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .core import EAGER, ArrayType, HostArray, NumpyArray, Primitive, Program, expect
from .core.dtypes import BOOL, INT32


def evaluate(program: Program, args: Sequence[NumpyArray]) -> list[NumpyArray]:
    """Run a program op by op on NumPy arrays."""
    home = HostArray.host
    arrays = [HostArray(np.asarray(x), var.type, home) for x, var in zip(args, program.inputs)]
    with EAGER.resumed(home):
        return [y.read() for y in program(*arrays)]


def _scan_types(
    *types: ArrayType, body: Program, consts: int, carries: int, length: int, **_: Any
) -> list[ArrayType]:
    fixed = consts + carries
    expect(all(x.shape[:1] == (length,) for x in types[fixed:]), f"{length} rows to scan over")
    rows = [ArrayType(x.shape[1:], x.dtype) for x in types[fixed:]]
    expect(body.input_types == [*types[:fixed], *rows], "operands that fit the body")
    results = body.output_types
    expect(results[:carries] == list(types[consts:fixed]), "a body that keeps its carry's types")
    stacked = [ArrayType((length, *y.shape), y.dtype) for y in results[carries:]]
    return results[:carries] + stacked


def _scan(
    *args: NumpyArray,
    body: Program,
    consts: int,
    carries: int,
    length: int,
    reverse: bool,
    **_: Any,
) -> list[NumpyArray]:
    carry, xs = list(args[consts : consts + carries]), args[consts + carries :]
    stacked = [np.empty((length, *y.shape), y.dtype) for y in body.output_types[carries:]]
    for step in reversed(range(length)) if reverse else range(length):
        results = evaluate(body, [*args[:consts], *carry, *(x[step] for x in xs)])
        carry = results[:carries]
        for rows, row in zip(stacked, results[carries:]):
            rows[step] = row
    return carry + stacked


# Operands: `consts` constants, `carries` initial values, then arrays to scan over. `body` takes the
# same, with one row of each array, and gives the next carry, then one row of each stacked result.
# Params: body, consts, carries, length, reverse, and `bounded`, which forbids the compiler to trade
# memory for speed by moving work out of the loop.
scan_p = Primitive("scan", forward=_scan, infer=_scan_types, multiple=True)


def _while_types(*types: ArrayType, test: Program, body: Program, consts: int) -> list[ArrayType]:
    carry = list(types[consts:])
    expect(test.input_types == body.input_types == list(types), "operands that fit the loop")
    expect(body.output_types == carry, "a body that keeps its carry's types")
    expect([y.dtype for y in test.output_types] == [BOOL], "a test that gives one bool")
    lanes = test.output_types[0].shape
    expect(all(x.shape[: len(lanes)] == lanes for x in carry), "carries that lead with the lanes")
    return carry


def _while(*args: NumpyArray, test: Program, body: Program, consts: int) -> list[NumpyArray]:
    values = list(args)
    while evaluate(test, values)[0].any():
        values[consts:] = evaluate(body, values)
    return values[consts:]


# Operands: `consts` constants, then the carry; `test` and `body` both take them all. Under `vmap`
# the test gives one bool for each lane, and the loop runs while any is true. The body must then
# leave a lane that is done as it is, so that a backend may stop each lane on its own.
while_p = Primitive("while", forward=_while, infer=_while_types, multiple=True)


def _switch_types(
    index: ArrayType, *types: ArrayType, branches: tuple[Program, ...]
) -> list[ArrayType]:
    expect(index == ArrayType((), INT32), "an int32 scalar to choose the branch")
    expect(all(b.input_types == list(types) for b in branches), "operands that fit each branch")
    results = branches[0].output_types
    expect(all(b.output_types == results for b in branches), "branches with the same result types")
    return results


def _switch(
    index: NumpyArray, *args: NumpyArray, branches: tuple[Program, ...]
) -> list[NumpyArray]:
    return evaluate(branches[min(max(int(index), 0), len(branches) - 1)], args)


# Operands: the branch's number, which is clamped, then what every branch takes.
switch_p = Primitive("switch", forward=_switch, infer=_switch_types, multiple=True)

# Gives back its operands. Nothing that uses one result starts before all the operands exist, and
# nothing computed from a result merges with the same computation on the operand.
barrier_p = Primitive(
    "barrier",
    forward=lambda *args: list(args),
    infer=lambda *types: list(types),
    multiple=True,
    mergeable=False,
)


def _host_call(name: str, effectful: bool) -> Primitive:
    def forward(*args: NumpyArray, function: Callable[..., Any], **_: Any) -> Any:
        return function(*args)

    def infer(*_: ArrayType, results: tuple[ArrayType, ...], **params: Any) -> list[ArrayType]:
        return list(results)

    return Primitive(name, forward=forward, infer=infer, multiple=True, effectful=effectful)


# Params: `function`, from NumPy arrays to a list of them, and the types of its `results`. An effect
# runs even if nothing uses its results, in program order.
callback_p, effect_p = _host_call("callback", False), _host_call("effect", True)
