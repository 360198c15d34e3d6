"""`debug_nans`: find the op that first made a NaN.

Each array that holds a NaN remembers which op is to blame. It becomes an error only if the library
hands it to the user's code, as the library's own formulas, and the backward pass of `where`, often
compute a NaN and then mask it.
"""

import itertools
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from genesis_fn.primitives.core import (
    EAGER,
    Array,
    Concrete,
    Device,
    Executable,
    Params,
    Primitive,
    Program,
    Source,
    Weak,
    placement,
    state,
    user_source,
)
from genesis_fn.primitives.core.dtypes import INEXACT
from genesis_fn.primitives.core.errors import deliberate, library_call

from .programs import map_programs, silenced
from .pytrees import flatten


@dataclass(frozen=True)
class Blame:
    cause: str
    source: Source
    order: int = field(default_factory=itertools.count().__next__)

    def __str__(self) -> str:
        return f"{self.cause}\n  at {self.source}"


_blamed: dict[int, Blame] = {}  # by the array's id


def _has_nan(x: Array) -> bool:
    x.block_until_ready()
    if x.dtype not in INEXACT:
        return False
    with np.errstate(all="ignore"):
        return bool(np.isnan(x.read()).any())


def _first_blame(arrays: Sequence[Array]) -> Blame | None:
    blames = (_blamed[id(x)] for x in arrays if id(x) in _blamed)
    return min(blames, key=lambda blame: blame.order, default=None)


def _mark(arrays: Sequence[Array], blame: Blame) -> None:
    for x in arrays:
        if id(x) not in _blamed:
            _blamed[id(x)] = blame
            weakref.finalize(x, _blamed.pop, id(x), None).atexit = False
    _returns.watch(library_call())


def _values_in(leaf: Any) -> Iterator[Array]:
    if isinstance(leaf, Concrete):
        yield leaf
    elif isinstance(leaf, Weak):
        yield from _values_in(leaf.value)
    elif isinstance(leaf, Array):
        for part in ("primal", "tangent", "batch"):  # what the eager tracers follow
            yield from _values_in(getattr(leaf, part, None))


class _Returns(threading.local):
    """Checks the results of library calls that have seen a NaN, through Python's profile hook."""

    def __init__(self) -> None:
        self.frames: set[FrameType] = set()
        self.displaced: Any = None

    def watch(self, frame: FrameType) -> None:
        if sys.getprofile() != self._on_event:
            self.frames, self.displaced = set(), sys.getprofile()
            sys.setprofile(self._on_event)
        self.frames.add(frame)

    def _on_event(self, frame: FrameType, event: str, result: Any) -> None:
        if event != "return" or frame not in self.frames:
            return
        self.frames.remove(frame)
        blame = _first_blame([x for leaf in flatten(result)[0] for x in _values_in(leaf)])
        if blame is not None:
            self.frames.clear()  # Python removes a hook that raises
            raise deliberate(FloatingPointError(blame))
        if not self.frames:
            sys.setprofile(self.displaced if callable(self.displaced) else None)


_returns = _Returns()


class _Found(Exception):
    pass


class _Stopping(Program):
    """A loop's body or a branch, which stops the loop when it first gives out a NaN."""

    def __call__(self, *args: Array, **options: Any) -> list[Array]:
        results = super().__call__(*args, **options)
        if (blame := _first_blame(results)) is not None:
            raise _Found(blame)
        return results


def _blame_within(primitive: Primitive, args: Sequence[Array], params: Params) -> Blame | None:
    def stopping(program: Program) -> Program:
        quiet = silenced(program)
        return _Stopping(quiet.inputs, quiet.equations, quiet.outputs)

    if primitive.forward is not None and any(Program.within(params)):
        try:
            primitive.forward(*[x.read() for x in args], **map_programs(params, stopping))
        except _Found as found:
            return found.args[0]  # type: ignore[no-any-return]
    return None


def _blame(primitive: Primitive, args: Sequence[Array], params: Params) -> Blame:
    known = _first_blame(args) or _blame_within(primitive, args, params)
    if known is not None:
        return known
    passed_on = any(map(_has_nan, args))
    cause = "got a NaN among its operands" if passed_on else "made a NaN from"
    operands = ", ".join(str(x.type) for x in args)
    return Blame(f"{primitive.name} {cause} {operands}", state.source or user_source())


def _run_checked(primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
    result = placement(args).run(primitive, args, params)
    if tainted := list(filter(_has_nan, result if primitive.multiple else [result])):
        _mark(tainted, _first_blame(tainted) or _blame(primitive, args, params))
    return result


EAGER.run_checked = _run_checked


class CheckedExecutable:
    """A compiled program that is run again, op by op, if a result holds a NaN."""

    def __init__(self, run: Executable, program: Program, device: Device) -> None:
        self.run, self.program, self.device, self.explain = run, program, device, run.explain

    def __call__(self, args: Sequence[Any]) -> list[Array]:
        results = self.run(args)
        if tainted := [n for n, y in enumerate(results) if _has_nan(y)]:
            with EAGER.resumed(self.device):
                again = silenced(self.program)(*args)
            unexplained = "a compiled function gave a NaN that none of its ops makes on its own"
            for n in tainted:
                blame = _first_blame([again[n]]) or Blame(unexplained, user_source())
                _mark([results[n]], blame)
        return results
