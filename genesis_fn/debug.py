"""Seeing values from inside `jit`, `vmap`, `grad` and loops."""

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from genesis_fn.primitives.core import Array, error
from genesis_fn.transforms.callbacks import effect
from genesis_fn.transforms.jit import static_key
from genesis_fn.transforms.pytrees import Structure, flatten, unflatten_sorted

__all__ = ["callback", "print"]


class _WithArrays:
    """`function` as a function of the arrays among its arguments. Other leaves stay as they are."""

    def __init__(self, function: Callable[..., Any], leaves: list[Any], tree: Structure) -> None:
        self.function, self.tree = function, tree
        self.leaves = [Array if isinstance(x, Array) else x for x in leaves]
        self.key: Any = static_key((function, tree, *self.leaves))
        try:
            hash(self.key)
        except TypeError:
            self.key = id(self)

    def __call__(self, *arrays: Any) -> None:
        rest = iter(arrays)
        args, kwargs = unflatten_sorted(
            self.tree, (next(rest) if x is Array else x for x in self.leaves)
        )
        self.function(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _WithArrays) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return str(getattr(self.function, "__name__", self.function))


@dataclass(frozen=True)
class _Printer:
    text: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        builtins.print(self.text.format(*args, **kwargs))


def callback(
    callback: Callable[..., Any], /, *args: Any, ordered: bool = True, **kwargs: Any
) -> None:
    """Call `callback` with NumPy arrays in place of arrays, each time the program gets here.

    Under `vmap` it is called for each slice. Calls always come in program order, which satisfies
    either value of `ordered`.
    """
    if not callable(callback):
        raise error(TypeError, "debug.callback", "a function to call", type(callback).__name__)
    leaves, tree = flatten((args, kwargs))
    arrays = tuple(x for x in leaves if isinstance(x, Array))
    effect("debug.callback", _WithArrays(callback, leaves, tree), arrays, {})


def print(fmt: str, /, *args: Any, ordered: bool = True, **kwargs: Any) -> None:
    """Print `fmt.format(*args, **kwargs)` with the values that the arrays have at run time."""
    if not isinstance(fmt, str):
        raise error(TypeError, "debug.print", 'a format such as "x = {}"', type(fmt).__name__)
    callback(_Printer(fmt), *args, ordered=ordered, **kwargs)
