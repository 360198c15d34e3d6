"""Names for annotating functions that take arrays."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from genesis_fn.primitives.core import Array

__all__ = ["ArrayLike", "DTypeLike"]

ArrayLike: TypeAlias = Array | np.ndarray | np.generic | bool | int | float | complex
DTypeLike: TypeAlias = npt.DTypeLike | type[Any]
