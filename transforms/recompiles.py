"""The one warning for a function that is traced again and again, with what changed."""

import reprlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from genesis_fn.backends.report import printable
from genesis_fn.primitives.core import user_source
from genesis_fn.primitives.core.state import Settings

from .pytrees import Flat, Label, Structure, leaf_paths, positional_names

TRACES_BEFORE_WARNING = 8


class RecompileWarning(UserWarning):
    """A jitted function keeps being compiled anew."""


class Signature(NamedTuple):
    """What one trace was made for, without the arrays."""

    structure: Structure
    positions: Any
    types: list[str]
    static: dict[int | str, tuple[Any, str]]  # each argument's key and its repr
    settings: Settings

    @staticmethod
    def of(inputs: Flat, keys: Any, values: dict[Any, Any], settings: Settings) -> "Signature":
        types = [f"{'weak ' * weak}{type}" for type, weak in zip(inputs.types, inputs.weak)]
        static = {name: (key, reprlib.repr(values[name])) for name, key in keys or ()}
        return Signature(inputs.structure, inputs.positions, types, static, settings)


def _changes(fun: Callable[..., Any], old: Signature, new: Signature) -> Iterator[str]:
    names = dict(enumerate(positional_names(fun)))
    for name, (key, shown) in new.static.items():
        old_key, old_shown = old.static.get(name, (None, "its default"))
        if key != old_key:
            label = names.get(name, f"args[{name}]") if isinstance(name, int) else name
            yield f"static argument {label} went from {old_shown} to {shown}"
    if old.structure == new.structure:
        for leaf, (before, now) in enumerate(zip(old.types, new.types)):
            if before != now:
                label = str(Label(fun, new.structure, leaf, new.positions))
                yield f"{label} went from {before} to {now}"
    else:
        found = False
        for one, other, verb in ((new, old, "is new"), (old, new, "is gone")):
            others = set(leaf_paths(other.structure))
            for leaf, path in enumerate(leaf_paths(one.structure)):
                if path not in others:
                    found = True
                    yield f"{Label(fun, one.structure, leaf, one.positions)} {verb}"
        if not found:
            yield f"the arguments' structure went from {old.structure} to {new.structure}"
    for setting, earlier, later in zip(Settings._fields, old.settings, new.settings):
        if earlier != later:
            yield f"the setting {setting} went from {earlier} to {later}"


def warn_of_retracing(fun: Callable[..., Any], name: str, old: Signature, new: Signature) -> None:
    changes = list(_changes(fun, old, new)) or ["nothing in the arguments changed"]
    more = f" (and {len(changes) - 3} more)" * (len(changes) > 3)
    message = (
        f"jit: {name} has been traced {TRACES_BEFORE_WARNING} times. This time "
        f"{'; '.join(changes[:3])}{more}. Pad arrays to a few shapes, and pass values that vary "
        "as arrays, not as static arguments."
    )
    warnings.warn_explicit(printable(message), RecompileWarning, *user_source())
