"""Running a program as one compiled unit, also from inside an eager `grad` or `vmap`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from genesis_fn.backends import observe
from genesis_fn.backends.buffers import check_sizes
from genesis_fn.primitives.core import (
    EAGER,
    Array,
    Device,
    Executable,
    Primitive,
    Program,
    Tracer,
    placement,
    state,
)

from .nans import CheckedExecutable
from .programs import run_batched, run_jvp, run_pullback


def executable(
    program: Program, device: Device, donated: frozenset[int] = frozenset(), name: str = ""
) -> Executable:
    checked = state.settings.debug_nans
    key = device, frozenset() if checked else donated  # a second run needs the arguments intact
    if key not in program.derived:
        check_sizes(program)
        with observe.timed("compile", name or f"{len(program.equations)} ops"):
            program.derived[key] = device.compile(program, key[1])
    run: Executable = program.derived[key]
    return CheckedExecutable(run, program, device) if checked else run


def call(program: Program, args: Sequence[Any]) -> list[Array]:
    if state.trace.stages:
        return program(*args)  # inlined, so that the outer program is optimised as a whole
    if state.trace is not EAGER:
        return call_p.bind_all(*args, program=program)
    for arg in args:
        if isinstance(arg, Tracer):
            raise arg.leak("jit")
    device = placement(args)
    return executable(program, device)([device.adopt(arg) for arg in args])


def _reverse(args: Sequence[Array], active: Sequence[bool], *, program: Program) -> Any:
    return call(program, args), partial(run_pullback, call, program, args, active)


call_p = Primitive(
    "call",
    multiple=True,
    expand=lambda *args, program: call(program, args),
    infer=lambda *types, program: program.output_types,
    batch=lambda args, batched, program: run_batched(call, program, args, batched),
    jvp=lambda args, tangents, program: run_jvp(call, program, args, tangents),
    reverse=_reverse,
    takes_masks=True,
)
