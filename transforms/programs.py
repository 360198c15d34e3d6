"""Transformations of whole programs, for the rules of ops that hold one."""

from collections.abc import Callable, Sequence
from typing import Any

from genesis_fn.primitives.core import Array, ArrayType, Masked, Program, stage

from .batching import flat_vmap
from .forward import Tangent, flat_jvp
from .pytrees import flatten
from .reverse import Cotangent, flat_vjp

Runner = Callable[[Program, Sequence[Array]], list[Array]]


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, Array)


def run_derived(
    run: Runner, program: Program, name: Any, fun: Callable[..., Any], *operands: Any
) -> Any:
    """Stage `fun(*operands)`, once for each `program` and `name`, and hand that program to `run`.

    Operands and results are trees of arrays, None and bools, which are static.
    """
    leaves, structure = flatten(operands)
    arrays = [x for x in leaves if _is_array(x)]
    key = name, structure, *(x.type if _is_array(x) else x for x in leaves)
    derived = program.derived.get(key)
    if derived is None:
        described = []

        def flat_fun(*values: Array) -> list[Array]:
            rest = iter(values)
            given = structure.unflatten(next(rest) if _is_array(x) else x for x in leaves)
            results, shape = flatten(fun(*given))
            described.extend([shape, [ArrayType if _is_array(y) else y for y in results]])
            return [y for y in results if _is_array(y)]

        derived = (*stage(flat_fun, [x.type for x in arrays]), *described)
        if all(hasattr(value, "home") for value in derived[1]):
            program.derived[key] = derived
    staged, captured, shape, template = derived
    outputs = iter(run(staged, [*captured, *arrays]))
    return shape.unflatten(next(outputs) if y is ArrayType else y for y in template)


def run_batched(
    run: Runner, program: Program, args: Sequence[Array], batched: Sequence[bool]
) -> tuple[list[Array], list[bool]]:
    def fun(args: list[Array], batched: list[bool]) -> Any:
        return flat_vmap(program, args, batched)

    return run_derived(run, program, "vmap", fun, list(args), list(batched))  # type: ignore[no-any-return]


def run_jvp(
    run: Runner, program: Program, args: Sequence[Array], tangents: Sequence[Tangent]
) -> tuple[list[Array], list[Tangent]]:
    def fun(args: list[Array], tangents: list[Tangent]) -> Any:
        return flat_jvp(program, args, tangents)

    return run_derived(run, program, "jvp", fun, list(args), list(tangents))  # type: ignore[no-any-return]


def run_pullback(
    run: Runner,
    program: Program,
    args: Sequence[Array],
    active: Sequence[bool],
    cotangents: Sequence[Cotangent],
) -> list[Cotangent]:
    """The cotangents of a program's inputs. The program is run again, without its effects."""

    def fun(args: list[Array], active: list[bool], gs: list[Array | Masked | None]) -> Any:
        return flat_vjp(program.pruned(keep_effects=False), args, active)[1](gs)

    return run_derived(run, program, "vjp", fun, list(args), list(active), list(cotangents))  # type: ignore[no-any-return]
