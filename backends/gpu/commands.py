"""What a compiled program is to the runtime: launches, loops and branches over places in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from genesis_fn.backends.compiler.memory import Place
from genesis_fn.backends.report import KernelReport
from genesis_fn.primitives.collectives import Collective
from genesis_fn.primitives.core import ArrayType, DType, Equation

ERROR_SLOT = -1


class Source(NamedTuple):
    """All that decides a kernel's binary. Its entry point is the function `kernel`."""

    text: str
    pointers: tuple[DType, ...]
    warps: int
    stages: int
    warpgroups: bool = True  # whether its dots may use Hopper's warpgroup instructions
    spills: bool = False


@dataclass(eq=False)
class Command:
    places: Sequence[Place]
    types: Sequence[ArrayType]
    report: KernelReport
    waits_for: Sequence[int] = field(default=(), kw_only=True)  # earlier commands of its list
    bodies: Sequence[Sequence["Command"]] = field(default=(), kw_only=True)


@dataclass(eq=False)
class Launch(Command):
    source: Source
    blocks: int
    written: Sequence[int]  # positions among `places`


@dataclass(eq=False)
class Repeat(Command):
    """Runs its one body while its one place is not 0: `count` times, if that is known."""

    count: int | None


@dataclass(eq=False)
class Branch(Command):
    """Runs the body whose number is in its one place."""


@dataclass(eq=False)
class HostCall(Command):
    """Calls a Python function. Its places are the operands, then the results."""

    equation: Equation


@dataclass(eq=False)
class LibraryCall(HostCall):
    """Calls one of NVIDIA's routines. The host only queues it, and no data leaves the device."""


@dataclass(eq=False)
class Exchange(Command):
    """A collective among the ranks of `world`. Its places are the operand and the result."""

    op: Collective
    world: Any


def relocated(commands: Sequence[Command], slots: Sequence[Place]) -> list[Command]:
    """A nested program's commands, with its slots at places of the program around it."""

    def moved(place: Place) -> Place:
        if place.slot == ERROR_SLOT:
            return place
        return Place(slots[place.slot].slot, slots[place.slot].offset + place.offset)

    return [
        replace(
            c, places=[moved(p) for p in c.places], bodies=[relocated(b, slots) for b in c.bodies]
        )
        for c in commands
    ]


def needs_host(commands: Sequence[Command]) -> bool:
    """Whether they cannot be one graph. The body of a conditional node cannot hold NCCL's nodes."""
    nested = (inner for command in commands for body in command.bodies for inner in walk(body))
    return any(isinstance(command, HostCall) for command in commands) or any(
        isinstance(command, HostCall | Exchange) for command in nested
    )


def walk(commands: Sequence[Command]) -> Iterator[Command]:
    for command in commands:
        yield command
        for body in command.bodies:
            yield from walk(body)
