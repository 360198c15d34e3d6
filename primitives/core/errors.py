"""Errors that name the op, what it expected, what it got, and the user's line."""

import os
import sys
from types import FrameType
from typing import Any, NamedTuple, TypeVar

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_Error = TypeVar("_Error", bound=Exception)


class TracerError(TypeError):
    """A traced value was used where a concrete one is needed."""


class LeakedTracerError(TracerError):
    """A traced value outlived the transformation that made it."""


class ShapeError(TypeError, ValueError):
    """Shapes do not fit. NumPy raises ValueError for this and JAX TypeError; this is both."""


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def user_source() -> Source:
    """The innermost running line that is not part of this library."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_PACKAGE) and not file.endswith(("contextlib.py", "optree/ops.py")):
            return Source(file, frame.f_lineno)
        frame = frame.f_back
    return Source("<unknown>", 0)


def error(kind: type[_Error], op: str, expected: str, got: object, *culprits: Any) -> _Error:
    """The error to raise. Traced `culprits` add the arguments that they came from."""
    lines = [f"{op}: expected {expected}, got {got}"]
    for value in culprits:
        if (origin := getattr(value, "origin", None)) is not None:
            lines.append(f"  {value.type} comes from {origin}")
    return kind("\n".join([*dict.fromkeys(lines), f"  at {user_source()}"]))


def canonical_axis(op: str, axis: Any, ndim: int, *culprits: Any) -> int:
    """`axis` counted from the front."""
    if not hasattr(axis, "__index__"):
        raise error(TypeError, op, "an integer axis", repr(axis), *culprits)
    position: int = axis.__index__()
    if not -ndim <= position < ndim:
        raise error(ValueError, op, f"an axis of an array with {ndim} axes", axis, *culprits)
    return position % ndim
