"""Packing small collectives into buckets, and listing a program's for the ranks to compare."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from genesis_fn.primitives import shape
from genesis_fn.primitives.collectives import Collective, unresolved
from genesis_fn.primitives.core import Array, ArrayType, Equation, Primitive, Program, Var
from genesis_fn.primitives.core.axes import Axis

SMALL = 1 << 20  # bytes: below this, latency costs more than a copy into a bucket
FULL = 1 << 24


def _packed(*parts: Array, op: Collective, axis: Axis) -> list[Array]:
    before, after = (axis.size,) * op.scatters, (axis.size,) * op.gathers
    shapes = [x.shape[op.scatters :] for x in parts]
    sizes = [math.prod(own) for own in shapes]
    rows = [shape.reshape(x, (*before, size)) for x, size in zip(parts, sizes)]
    (whole,) = op.bind_all(shape.concatenate(rows, len(before)), axis=axis)
    return [
        shape.reshape(shape.slice_axis(whole, len(after), start, size), (*after, *own))
        for start, size, own in zip(itertools.accumulate([0, *sizes]), sizes, shapes)
    ]


def _types(*parts: ArrayType, op: Collective, axis: Axis) -> list[ArrayType]:
    return [op.infer(x, axis=axis)[0] for x in parts]


BUCKET = Primitive(
    "bucket", infer=_types, expand=_packed, multiple=True, effectful=True, registered=False
)


def _merged(group: list[Equation]) -> Equation:
    first = group[0]
    if len(group) == 1:
        return first
    inputs, outputs = zip(*((eq.inputs[0], eq.outputs[0]) for eq in group))
    return Equation(BUCKET, inputs, outputs, {"op": first.primitive, **first.params}, first.source)


def _in_buckets(program: Program) -> Program:
    """Small collectives wait, with whatever uses them, until an effect comes or they fill up."""
    done: list[Equation] = []
    buckets: dict[Any, list[Equation]] = defaultdict(list)
    delayed: list[Equation] = []
    awaited: set[Var] = set()
    nbytes = 0

    def send() -> None:
        nonlocal nbytes
        done.extend([*map(_merged, buckets.values()), *delayed])
        for held in (buckets, delayed, awaited):
            held.clear()
        nbytes = 0

    def within(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(within, value))
        return _in_buckets(value) if isinstance(value, Program) else value

    for eq in program.equations:
        waits = not awaited.isdisjoint(eq.inputs)
        if isinstance(eq.primitive, Collective):
            if waits or nbytes >= FULL:
                send()
            (x,), (y,) = eq.inputs, eq.outputs
            if (size := max(x.type.nbytes, y.type.nbytes)) >= SMALL:
                done.append(eq)
                continue
            buckets[eq.primitive, eq.params["axis"], x.type.dtype].append(eq)
            awaited.add(y)
            nbytes += size
        elif eq.primitive.has_effects(eq.params):
            send()
            done.append(eq._replace(params={k: within(v) for k, v in eq.params.items()}))
        elif waits:
            delayed.append(eq)
            awaited.update(eq.outputs)
        else:
            done.append(eq)
    send()
    return Program(program.inputs, tuple(done), program.outputs)


def _collectives(program: Program, place: str = "") -> Iterator[tuple[Equation, str]]:
    for eq in program.equations:
        if isinstance(eq.primitive, Collective):
            if eq.params["axis"].world is None:
                raise unresolved(eq.primitive.name, eq.params["axis"])
            yield eq, f"{eq.primitive} of {eq.inputs[0].type}{place}"
        elif eq.primitive.multiple:
            steps = f" of {eq.params['length']} steps" if "length" in eq.params else ""
            for inner in Program.within(eq.params):
                yield from _collectives(inner, f" in a {eq.primitive}{steps}{place}")


def with_buckets(
    program: Program, simplified: Callable[[Program], Program]
) -> tuple[Program, Callable[[], None] | None]:
    """A simplified `program` with buckets, and if it has collectives, what to call before each run.

    That call raises unless every rank is about to run the same ones. It cannot be made just once,
    as one rank may compile again when another does not.
    """
    found = list(_collectives(program))
    if not found:
        return program, None
    program = simplified(_in_buckets(program))
    steps = tuple(step for _, step in (*found, *_collectives(program, " (packed)")))
    return program, partial(found[0][0].params["axis"].world.agree, steps)
