"""The op by which a kernel sorts or scans rows that it holds whole."""

from typing import Any

import numpy as np

from genesis_fn.primitives.core import NumpyArray, Primitive

COMBINERS = {"add": np.add, "mul": np.multiply, "minimum": np.minimum, "maximum": np.maximum}


def _forward(x: NumpyArray, *, how: str) -> Any:
    return COMBINERS[how].accumulate(x, -1, x.dtype) if how in COMBINERS else np.sort(x)


# Along the last axis. `how` is the op of a running total, "sort", or "merge" for a row that rises
# and then falls. The last two need a length that is a power of two.
along_row_p = Primitive("along_row", forward=_forward, infer=lambda x, how: x, registered=False)
