"""`jit(f).lower(*args).compile()`: tracing and compiling ahead of the first call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from genesis_fn.backends.report import Explanation
from genesis_fn.primitives.core import Program


@dataclass(frozen=True)
class Compiled:
    """Call it with the arguments that are not static."""

    _call: Callable[..., Any]
    explain: Callable[[], Explanation]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def as_text(self) -> str:
        """The kernels and their source."""
        return str(self.explain())


@dataclass(frozen=True)
class Lowered:
    """A function that has been traced."""

    _program: Program
    _call: Callable[..., Any]
    _build: Callable[[], Any]

    def as_text(self) -> str:
        """The traced program."""
        return str(self._program)

    def compile(self) -> Compiled:
        return Compiled(self._call, self._build().explain)
