"""JAX's `config.update`, for the options that have a meaning here."""

from collections.abc import Callable
from typing import Any

from genesis_fn.placement import as_device, as_precision
from genesis_fn.primitives.core import error, state

__all__ = ["update"]


def _first_platform(names: str | None) -> Any:
    return as_device(names.split(",")[0]) if names else None


_SETTINGS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "debug_nans": ("debug_nans", bool),
    "default_device": ("device", lambda device: device and as_device(device)),
    "default_matmul_precision": ("precision", lambda name: as_precision(name) or "float32"),
    "disable_jit": ("jit_disabled", bool),
    "platform_name": ("device", _first_platform),
    "platforms": ("device", _first_platform),
}
# Options that have one value here, and what to do in place of the other.
_FIXED = {
    "enable_x64": (False, "remove this line, and give the inputs dtype=float64, which they keep"),
    "threefry_partitionable": (True, "remove this line: only the default streams exist"),
}


def update(name: str, value: Any) -> None:
    """Change a default for this thread and for later ones. `name` may start with "jax_"."""
    option = name.removeprefix("jax_")
    if option in _FIXED:
        only, advice = _FIXED[option]
        if bool(value) != only:
            raise error(
                NotImplementedError, "config.update", f"{name}={only}", f"{value}; {advice}"
            )
    elif option in _SETTINGS:
        field, convert = _SETTINGS[option]
        for holder in (type(state), state):
            holder.settings = holder.settings._replace(**{field: convert(value)})
    else:
        expected = f"one of {sorted([*_SETTINGS, *_FIXED])}"
        raise error(ValueError, "config.update", expected, repr(name))
