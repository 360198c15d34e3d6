"""What generated code runs on: working memory that is kept between calls, and threads."""

import contextvars
import threading
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

ALIGNMENT = 64

# NumPy keeps its error state in a context variable; running in a copy of this context silences
# floating-point warnings for a tenth of the cost of `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")
# With its usual buffer, NumPy copies a broadcast operand even when its rows are long.
QUIET.run(np.setbufsize, 512)


class Module:
    """Generated source. Running it makes its views of an arena, and defines `run`."""

    def __init__(self, source: str, globals: dict[str, Any], arena_bytes: int) -> None:
        self.code: CodeType = compile(source, "<genesis_fn>", "exec")
        self.globals, self.arena_bytes = globals, arena_bytes

    def __call__(self, *arrays: Any) -> None:
        idle = _thread.workspaces
        workspace = idle.pop() if idle else _Workspace()  # a callback may call another function
        try:
            QUIET.copy().run(workspace.functions.get(id(self)) or workspace.load(self), *arrays)
        finally:
            idle.append(workspace)


class _Workspace:
    """One arena, which all the functions that a thread calls take turns to use."""

    def __init__(self) -> None:
        self.functions: dict[int, Callable[..., None]] = {}
        self.arena = np.empty(0, np.uint8)
        self.sized_for = 0

    def load(self, module: Module) -> Callable[..., None]:
        arena = self.arena
        if module.arena_bytes > arena.size:
            self.forget(self.sized_for)
            raw = np.empty(module.arena_bytes + ALIGNMENT, np.uint8)
            arena = raw[-raw.ctypes.data % ALIGNMENT :][: module.arena_bytes]
            self.arena, self.sized_for = arena, id(module)
        names: dict[str, Any] = module.globals | {"arena": arena}
        exec(module.code, names)
        run = self.functions[id(module)] = names.pop("run")  # popped, so that there is no cycle
        weakref.finalize(module, _forget, weakref.ref(self), id(module))
        return run  # type: ignore[no-any-return]

    def forget(self, module: int) -> None:
        """The arena is given back with the function that needed it."""
        self.functions.pop(module, None)
        if module == self.sized_for:
            self.functions, self.arena = {}, np.empty(0, np.uint8)


def _forget(workspace: "weakref.ref[_Workspace]", module: int) -> None:
    if (alive := workspace()) is not None:
        alive.forget(module)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.workspaces: list[_Workspace] = []


_thread = _Thread()
