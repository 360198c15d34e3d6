"""`export.save`."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from genesis_fn._storage import files
from genesis_fn._storage.files import Invalid, Path
from genesis_fn._storage.trees import Node
from genesis_fn.primitives.core import Array, ArrayType, constant, error
from genesis_fn.primitives.core.dtypes import KIND
from genesis_fn.transforms.closures import Closure
from genesis_fn.transforms.jit import ShapeDtypeStruct, jit
from genesis_fn.transforms.pytrees import Flat, FlatFunction, spread_prefix, take_apart

from ._exported import Exported
from ._sizes import Scope, evaluate, solve, symbolic_shape, symbols_in, to_json
from ._writer import Writer

_OP = "export.save"
_EXAMPLE_SIZE = 8  # for the first symbol that nothing gives a value; later ones count on


def _declared_shapes(inputs: Flat, shapes: Any) -> list[list[Any]]:
    """Each argument's sizes, as JSON."""
    if isinstance(shapes, list):
        shapes = tuple(shapes)
    specs = spread_prefix(_OP, "shapes", (shapes, None), inputs.structure)
    declared = []
    for x, spec in zip(inputs.arrays, specs):
        if not isinstance(spec, str | None):
            raise error(TypeError, _OP, 'shapes made of strings such as "batch, ..."', repr(spec))
        shape = x.shape if spec is None else symbolic_shape(spec, like=x.shape)
        declared.append(list(map(to_json, shape)))
    return declared


def _example_sizes(
    inputs: Flat, declared: Sequence[list[Any]], chosen: Mapping[str, int]
) -> dict[str, int]:
    """A value for each symbol: from the arrays, else as the caller chose, else a small one."""
    names = sorted(set().union(*(symbols_in(n) for shape in declared for n in shape)))
    if unknown := sorted(chosen.keys() - set(names)):
        raise error(ValueError, _OP, f"example_sizes for the symbols {names}", unknown)
    known = [
        (leaf, record, n)
        for leaf, (x, shape) in enumerate(zip(inputs.arrays, declared))
        for record, n in zip(shape, x.shape)
        if isinstance(n, int)
    ]
    found = solve([record for _, record, _ in known], [n for *_, n in known])
    sizes = {name: _EXAMPLE_SIZE + n for n, name in enumerate(names)} | found | dict(chosen)
    if any(type(n) is not int or n < 1 for n in sizes.values()):
        raise error(ValueError, _OP, "symbolic sizes that are integers from 1 up", sizes)
    for leaf, record, n in known:
        if evaluate(record, sizes) != n:
            expected = f"{inputs.label(leaf)} to fit its symbolic shape, with {sizes}"
            raise error(ValueError, _OP, expected, inputs.arrays[leaf].type)
    return sizes


def _made_up(type: ArrayType, seed: int) -> Array:
    """An argument to record where only its type was given. Zeros are valid as indices."""
    if KIND[type.dtype] not in "fc":
        return constant(np.zeros(*type))
    return constant(
        np.asarray(np.random.default_rng(seed).uniform(0.25, 1, type.shape), type.dtype)
    )


def _recorded(fun: Callable[..., Any], inputs: Flat, types: Sequence[ArrayType]) -> dict[str, Any]:
    """Tensors of arguments, and of what `fun` itself gives for them."""
    values = [
        _made_up(type, leaf) if isinstance(x, ShapeDtypeStruct) else x
        for leaf, (x, type) in enumerate(zip(inputs.arrays, types))
    ]
    results = jit(FlatFunction(_OP, fun, inputs))(*values)
    tensors = {f"argument.{n}": x.read(_OP) for n, x in enumerate(values)}
    return tensors | {f"result.{n}": y.read(_OP) for n, y in enumerate(results)}


def save(
    path: Path,
    fun: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    shapes: Any = None,
    example_sizes: Mapping[str, int] | None = None,
    record: bool = True,
) -> None:
    """Trace `fun(*args, **kwargs)`, and write its program and constants to one file, atomically.

    Arguments are trees of arrays or `ShapeDtypeStruct`s. `shapes`, a prefix of `args` made of
    strings such as `"batch, ..."` and None, makes sizes symbolic; so does a `symbolic_shape` in a
    `ShapeDtypeStruct`, to whose symbols `example_sizes` may give typical values. With `record`, the
    file also holds the arguments and the results, for `validate`.
    """
    inputs = take_apart(_OP, (args, dict(kwargs or {})), fun)
    declared = _declared_shapes(inputs, shapes)
    examples = _example_sizes(inputs, declared, example_sizes or {})

    def types_with(sizes: Mapping[str, Any]) -> list[ArrayType]:
        return [
            ArrayType(tuple(evaluate(n, sizes) for n in shape), x.dtype)
            for x, shape in zip(inputs.arrays, declared)
        ]

    scope, flat, writer = Scope(examples), FlatFunction(_OP, fun, inputs), Writer()
    writer.program(*Closure.of(flat, types_with({n: scope.symbol(n) for n in examples}), _OP))
    description = {
        "arguments": {"tree": Node.of(inputs.structure).to_json(), "weak": list(inputs.weak)},
        "results": {
            "tree": Node.of(flat.result.structure).to_json(),
            "weak": list(flat.result.weak),
        },
        "sizes": examples,
        "conditions": [{"size": to_json(n), "is": relation} for n, relation in scope.conditions],
        "programs": writer.programs,
        "recorded": record,
        "tolerance": writer.tolerance,
    }
    try:  # a file that cannot be loaded must not be found out later
        stand_ins = {name: ShapeDtypeStruct(x.shape, x.dtype) for name, x in writer.tensors.items()}
        Exported(path, json.loads(json.dumps(description)), stand_ins)
    except Invalid as cause:
        raise error(
            ValueError, _OP, "a program that a file can hold", f"one that does not load: {cause}"
        ) from None
    recorded = _recorded(fun, inputs, types_with(examples)) if record else {}
    files.write(path, "program", description, writer.tensors | recorded)
