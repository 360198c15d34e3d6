"""Transformations of whole programs, for the rules of ops that hold one."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from genesis_fn.primitives.control import effect_p
from genesis_fn.primitives.core import Array, ArrayType, Masked, Params, Program, stage

from .batching import flat_vmap
from .forward import Tangent, flat_jvp
from .pytrees import flatten
from .reverse import Cotangent, flat_vjp

Runner = Callable[[Program, Sequence[Array]], list[Array]]
_T = TypeVar("_T")


class Placeholder(Array):
    """Stands for an array where only its type matters."""

    __slots__ = ()

    def __init__(self, type: ArrayType) -> None:
        self.type = type

    def __repr__(self) -> str:
        return str(self.type)


def placeholders(types: Sequence[ArrayType]) -> list[Array]:
    return [Placeholder(type) for type in types]


def inline(program: Program, args: Sequence[Array]) -> list[Array]:
    return program(*args)


def dry_run(program: Program, args: Sequence[Array]) -> list[Array]:
    """A runner for finding out what a derived program gives, without running it."""
    return placeholders(program.output_types)


def derived(program: Program, key: Any, make: Callable[[], _T]) -> _T:
    if key not in program.derived:
        program.derived[key] = make()
    return program.derived[key]  # type: ignore[no-any-return]


def map_programs(params: Params, change: Callable[[Program], Program]) -> Params:
    """`params` with `change` applied to each program among them."""

    def changed(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Program) else value

    return {name: changed(value) for name, value in params.items()}


def silenced(program: Program) -> Program:
    """`program` without its effects at any depth, for running it a second time."""

    def make() -> Program:
        kept = (eq for eq in program.equations if eq.primitive is not effect_p)
        quiet = tuple(eq._replace(params=map_programs(eq.params, silenced)) for eq in kept)
        return Program(program.inputs, quiet, program.outputs).pruned(keep_effects=False)

    return derived(program, "silenced", make) if program.has_effects else program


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
    entry = program.derived.get(key)
    if entry is None:
        described = []

        def flat_fun(*values: Array) -> list[Array]:
            rest = iter(values)
            given = structure.unflatten(next(rest) if _is_array(x) else x for x in leaves)
            results, shape = flatten(fun(*given))
            described.extend([shape, [ArrayType if _is_array(y) else y for y in results]])
            return [y for y in results if _is_array(y)]

        entry = (*stage(flat_fun, [x.type for x in arrays]), *described)
        if all(hasattr(value, "home") for value in entry[1]):
            program.derived[key] = entry
    staged, captured, shape, template = entry
    outputs = iter(run(staged, [*captured, *arrays]))
    return shape.unflatten(next(outputs) if y is ArrayType else y for y in template)


def run_batched(
    run: Runner, program: Program, args: Sequence[Array], batched: Sequence[bool]
) -> tuple[list[Array], list[bool]]:
    if not any(batched):
        return run(program, args), [False] * len(program.outputs)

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
        return flat_vjp(silenced(program), args, active)[1](gs)

    return run_derived(run, program, "vjp", fun, list(args), list(active), list(cotangents))  # type: ignore[no-any-return]
