"""NumPy's functions, on arrays that can be differentiated, batched and compiled."""

import importlib as _importlib
import sys as _sys
import typing as _typing

import numpy as _numpy

from genesis_fn.primitives.core import dtypes as _dtypes
from genesis_fn.primitives.core.array import numpy_api as _numpy_api

from . import _bits, _indexing
from . import _ufunc_methods as _ufunc_methods
from ._bits import *  # noqa: F403
from ._constants import *  # noqa: F403
from ._creation import *  # noqa: F403
from ._floats import *  # noqa: F403
from ._grids import *  # noqa: F403
from ._inspection import __array_api_version__ as __array_api_version__
from ._inspection import __array_namespace_info__ as __array_namespace_info__
from ._mapping import *  # noqa: F403
from ._matrices import *  # noqa: F403
from ._padding import *  # noqa: F403
from ._polynomials import *  # noqa: F403
from ._products import *  # noqa: F403
from ._reductions import *  # noqa: F403
from ._series import *  # noqa: F403
from ._shapes import *  # noqa: F403
from ._sorting import *  # noqa: F403
from ._statistics import *  # noqa: F403
from ._taking import *  # noqa: F403
from ._types import *  # noqa: F403
from ._ufuncs import *  # noqa: F403

if _typing.TYPE_CHECKING:
    from numpy import dtype as dtype

    from . import fft as fft
    from . import linalg as linalg


def __getattr__(name: str) -> _typing.Any:
    if name in ("fft", "linalg"):
        return _importlib.import_module(f".{name}", __name__)
    if name == "dtype":
        _dtypes.bfloat16()  # so that NumPy knows that name
        return _numpy.dtype
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


vars(_numpy_api).update(globals(), getitem=_indexing.getitem, At=_indexing.At)
vars(_numpy_api).update(namespace=_sys.modules[__name__], view=_bits._view)
