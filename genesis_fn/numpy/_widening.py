"""The one warning for a matmul that float64 data, usually NumPy's, makes slow on a GPU."""

import threading
import warnings
from collections.abc import Sequence
from typing import Any

from genesis_fn.primitives.core import Array, Weak, default_device, dtypes, user_source

_first = threading.Lock()  # never released


def warn_if_widened(op: str, values: Sequence[Any], promoted: Sequence[Array]) -> None:
    """`promoted` are `values` in their common dtype."""
    if promoted[0].dtype != dtypes.FLOAT64:
        return
    given = [x.dtype for x in values if hasattr(x, "dtype") and not isinstance(x, Weak)]
    narrow = [d for d in given if dtypes.KIND.get(d) == "f" and d != dtypes.FLOAT64]
    homes = [home for x in promoted if (home := getattr(x, "home", None))] or [default_device()]
    if narrow and any(home.platform != "cpu" for home in homes) and _first.acquire(blocking=False):
        message = (
            f"{op}: a float64 operand widens a {narrow[0]} one, and float64 matmuls are slow on a "
            f"GPU. NumPy arrays keep their dtype here; convert yours with .astype(jnp.{narrow[0]})."
        )
        warnings.warn_explicit(message, UserWarning, *user_source())
