"""What the scheduler asks of the GPU, and loops that are too large for one kernel."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from genesis_fn.backends.compiler.inlining import LOOPS, UPDATES, VIEWS
from genesis_fn.backends.compiler.kernel import Kernel
from genesis_fn.backends.compiler.lower import folded_sizes, is_unrolled, lowers
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape
from genesis_fn.primitives.collectives import Collective
from genesis_fn.primitives.control import barrier_p, scan_p
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Equation,
    Primitive,
    Program,
    scalar,
    stage_closed,
)
from genesis_fn.primitives.core.dtypes import INT32
from genesis_fn.primitives.dot import dot_p
from genesis_fn.primitives.indexing import dynamic_slice, dynamic_update_slice
from genesis_fn.primitives.reduce import reduce_max

from .chip import Chip
from .rates import RATES
from .tiling import best_tilings
from .workload import ASSUMED_ITERATIONS, axis_groups, describe

# Operands: constants, then the state. `body` takes them all and gives the next state. It runs
# `count` times, or without a count, while the first value of the state is not 0.
REPEAT = Primitive(
    "repeat", infer=lambda *_, body, count: body.output_types, multiple=True, registered=False
)


SHORT_BODY = 150  # equations
TRAFFIC_WEIGHT = 0.3
COLD_DOT, SECOND_STEP = 1.1, 1.5
STEP = 2.0  # microseconds that each kernel in a loop of kernels takes at the least
STEP_FLOPS = 1.66e6  # of one processor in a microsecond, in such a kernel


class GpuTarget:
    hidden_seconds = 1.5e-6

    def __init__(self, chip: Chip) -> None:
        self.chip = chip

    @staticmethod
    def runs(primitive: Primitive) -> bool:
        return lowers(primitive)

    def is_opaque(self, eq: Equation) -> bool:
        return not (lowers(eq.primitive) or eq.primitive in (*LOOPS, *UPDATES))

    def seconds(self, kernel: Kernel) -> float:
        load = describe(kernel, axis_groups(kernel.nodes))
        tiling = best_tilings(load, self.chip)[0]
        # Where the model sees a tie, less traffic wins; and nothing can join a sum's second step.
        bias = TRAFFIC_WEIGHT * load.traffic / RATES.dram_bytes
        bias += SECOND_STEP * bool(tiling.split and not load.background)
        # A short kernel runs its code once, so each further dot is paid for in cache misses.
        bias += COLD_DOT * min(max(sum(count for _, count in load.dots) - 1, 0), 6) ** 1.5
        return float(tiling.microseconds + bias) * 1e-6

    def updated_operands(self, eq: Equation) -> int:
        in_place = isinstance(eq.primitive, Collective) and eq.primitive.in_place
        return len(eq.outputs) if in_place or eq.primitive is REPEAT else 0

    def loop_seconds(self, eq: Equation) -> float:
        microseconds = 3 * STEP
        for inner in eq.params["body"].equations:
            if inner.primitive in LOOPS:
                microseconds += self.loop_seconds(inner) * 1e6
            elif inner.primitive not in VIEWS and inner.outputs:
                size = inner.outputs[0].type.size
                microseconds += size / 2e6 + (not is_unrolled(inner)) * STEP
                if inner.primitive is dot_p:
                    flops = 2 * size * math.prod(folded_sizes(inner))
                    microseconds += flops / (self.chip.processors * STEP_FLOPS)
        return float(eq.params.get("length", ASSUMED_ITERATIONS) * microseconds * 1e-6)

    def as_steps(self, eq: Equation) -> Program:
        return stage_closed(
            partial(_scan if eq.primitive is scan_p else _while, **eq.params),
            [x.type for x in eq.inputs],
        )


def _repeat(
    step: Callable[..., list[Array]],
    consts: Sequence[Array],
    state: Sequence[Array],
    count: int | None,
) -> list[Array]:
    types = [x.type for x in (*consts, *state)]
    body = stage_closed(lambda *args: step(args[: len(consts)], *args[len(consts) :]), types)
    return REPEAT.bind_all(*consts, *state, body=body, count=count)


def _while(*args: Array, test: Program, body: Program, consts: int) -> list[Array]:
    def tested(fixed: Sequence[Array], carry: Sequence[Array]) -> list[Array]:
        (flags,) = test(*fixed, *carry)
        return [ew.cast(reduce_max(flags, range(flags.ndim)), INT32), *carry]

    def step(fixed: Sequence[Array], _: Array, *carry: Array) -> list[Array]:
        return tested(fixed, body(*fixed, *carry))

    return _repeat(step, args[:consts], tested(args[:consts], args[consts:]), None)[1:]


def _scan(
    *args: Array, body: Program, consts: int, carries: int, length: int, reverse: bool, **_: Any
) -> list[Array]:
    def step(fixed: Sequence[Array], count: Array, state: Sequence[Array]) -> list[Array]:
        time = [length - 1 - count if reverse else count]
        rows = [shape.reshape(dynamic_slice(x, time, (1,)), x.shape[1:]) for x in fixed[consts:]]
        results = body(*fixed[:consts], *state[:carries], *rows)
        stacks = [
            dynamic_update_slice(stack, shape.reshape(row, (1, *row.shape)), time)
            for stack, row in zip(state[carries:], results[carries:])
        ]
        return [*results[:carries], *stacks]

    # Of two steps, the second can write where the first has read, so nothing is copied back.
    short = len(body.equations) <= SHORT_BODY and not body.has_effects
    together = 2 if short and length % 2 == 0 else 1

    def trip(fixed: Sequence[Array], _: Array, count: Array, *state: Array) -> list[Array]:
        values = step(fixed, count, state)
        if together == 2:
            values = step(
                fixed, count + 1, barrier_p.bind_all(*values[:carries]) + values[carries:]
            )
        return [ew.cast(count + together < length, INT32), count + together, *values]

    stacks = [
        shape.zeros(ArrayType((length, *y.shape), y.dtype)) for y in body.output_types[carries:]
    ]
    state = scalar(1, INT32), scalar(0, INT32), *args[consts : consts + carries], *stacks
    return _repeat(trip, args[:consts] + args[consts + carries :], state, length // together)[2:]
