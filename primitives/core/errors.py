"""Errors that name the op, what it expected, what it got, and the user's line."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType, TracebackType
from typing import Any, NamedTuple, TypeVar

from .state import DEBUG

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_OURS = _PACKAGE, "<genesis_fn"  # the second is generated code
_Error = TypeVar("_Error", bound=Exception)
_Function = TypeVar("_Function", bound=Callable[..., Any])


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


class Backward(Source):
    """The line of the forward op whose derivative an op belongs to."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line} (backward)"


def is_library(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(_OURS) or file.endswith(("contextlib.py", "optree/ops.py"))


def library_call() -> FrameType:
    """The frame of the library function that the user's innermost line called."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_library(frame.f_back):
        frame = frame.f_back
    return frame


def user_source() -> Source:
    """The innermost running line that is not part of this library."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_library(frame):
            return Source(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return Source("<unknown>", 0)


def deliberate(failure: _Error) -> _Error:
    """Mark an error as one whose message says all that the library knows."""
    failure._deliberate = True  # type: ignore[attr-defined]
    return failure


def hide_library_frames(failure: BaseException) -> None:
    """Leave only the user's frames in the traceback, unless the library itself may be at fault."""
    entries, entry = [], failure.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    # What follows the last of the user's frames is kept for an error that nobody foresaw.
    hiding, kept = hasattr(failure, "_deliberate"), None
    for entry in reversed(entries):
        hiding = hiding or not is_library(entry.tb_frame)
        if DEBUG or not (hiding and is_library(entry.tb_frame)):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    failure.__traceback__ = kept


def user_facing(function: _Function) -> _Function:
    """`function`, with the library's frames left out of its tracebacks."""

    @wraps(function, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as failure:
            hide_library_frames(failure)
            raise

    return wrapper  # type: ignore[return-value]


def error(kind: type[_Error], op: str, expected: str, got: object, *culprits: Any) -> _Error:
    """The error to raise. Traced `culprits` add the arguments that they came from."""
    lines = [f"{op}: expected {expected}, got {got}"]
    for value in culprits:
        if (origin := getattr(value, "origin", None)) is not None:
            lines.append(f"  {value.type} comes from {origin}")
    return deliberate(kind("\n".join([*dict.fromkeys(lines), f"  at {user_source()}"])))


def canonical_axis(op: str, axis: Any, ndim: int, *culprits: Any) -> int:
    """`axis` counted from the front."""
    if not hasattr(axis, "__index__"):
        raise error(TypeError, op, "an integer axis", repr(axis), *culprits)
    position: int = axis.__index__()
    if not -ndim <= position < ndim:
        raise error(ValueError, op, f"an axis of an array with {ndim} axes", axis, *culprits)
    return position % ndim
