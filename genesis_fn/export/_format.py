"""The ops that a file may hold, and the kind of each of their params.

This table is the file format. Adding to it is safe. Renaming an op or a param, or changing what one
means, needs a new version in `_storage.files.VERSIONS` and a translation for the old files.
"""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

from genesis_fn import primitives
from genesis_fn.primitives.core import Primitive, dtypes
from genesis_fn.transforms.checkpoint import checkpoint_p

MOST_AXES = 64
MOST_BYTES = 2**40  # in one array
MOST_EQUATIONS = 1_000_000  # with each nested program counted wherever it is used
DEEPEST = 40  # programs within programs
DERIVATIVE_ORDERS = 4  # how far a custom rule is followed into the rules that it uses

DTYPES = {dtype.name: dtype for dtype in dtypes.KIND}

# A kind is one of these names, `[kind]` for a tuple of them, or a set of the strings allowed.
_AXES, _SIZES = {"axes": ["index"]}, ["size"]
_COMBINERS = {"add", "mul", "min", "max"}
_WITHOUT_PARAMS = """
    abs acos acosh add and argsort asin asinh atan atan2 atanh barrier betainc borrow ceil cholesky
    complex conj cos cosh div dynamic_update_slice eigh equal erf erfc erfcx erfinv exp exp2 expm1
    fft floor floor_divide gamma_at_quantile gammainc gammaincc gammaln gather gcd hypot imag
    integer_pow less less_equal log log1p logaddexp logistic lu maximum minimum mul ndtri neg not
    not_equal or pow real relu remainder round rsqrt select shift_left shift_right sign sin sinh
    sort sqrt stop_gradient sub tan tanh threefry xor
"""
_OVER_AXES = """
    flip log_softmax pool_max pool_min reduce_max reduce_min reduce_prod reduce_sum softmax
"""
PARAMS: dict[str, dict[str, Any]] = {
    **{name: {} for name in _WITHOUT_PARAMS.split()},
    **dict.fromkeys(_OVER_AXES.split(), _AXES),
    "argmax": {"axis": "index", "dtype": "dtype"},
    "argmin": {"axis": "index", "dtype": "dtype"},
    "bitcast": {"dtype": "dtype"},
    "broadcast": {"shape": _SIZES, **_AXES},
    "cast": {"dtype": "dtype"},
    "checked_index": {"size": "size", "site": "site"},
    "checkpoint": {"program": "program", "barrier": "flag"},
    "concatenate": {"axis": "index"},
    "cumulative": {"axis": "index", "reverse": "flag", "combine": _COMBINERS},
    "dot": {
        "spec": "labels",
        "precision": {"float32", "tensorfloat32", "bfloat16"},
        "dtype": "dtype",
    },
    "dynamic_slice": {"sizes": _SIZES},
    "eig": {"vectors": "flag"},
    "iota": {"size": "size", "dtype": "dtype"},
    "overlap_add": {"spec": ["window"], "shape": _SIZES},
    "pad": {"padding": [_SIZES]},
    "polygamma": {"order": "index"},
    "qr": {"full": "flag"},
    "reshape": {"shape": _SIZES},
    "scan": {
        "body": "program",
        "consts": "index",
        "carries": "index",
        "length": "size",
        "reverse": "flag",
        "bounded": "flag",
    },
    "scatter": {"combine": {"set", *_COMBINERS}, "unique": "flag"},
    "slice": {"starts": _SIZES, "sizes": _SIZES, "steps": _SIZES},
    "solve": {"transposed": "flag"},
    "svd": {"full": "flag", "vectors": "flag"},
    "switch": {"branches": ["program"]},
    "transpose": {"order": ["index"]},
    "triangular_solve": {"lower": "flag", "unit": "flag"},
    "while": {"test": "program", "body": "program", "consts": "index"},
    "windows": {"spec": ["window"]},
}
_OTHER_MODULES = "genesis_fn.random.rejection", "genesis_fn.scipy.incomplete"  # that declare ops


@cache
def builtins() -> dict[str, Primitive]:
    """The library's own ops by name. In the registry, a user's op may have taken one's place."""
    found = {checkpoint_p.name: checkpoint_p}
    modules = pkgutil.walk_packages(primitives.__path__, primitives.__name__ + ".")
    for name in [*(module.name for module in modules), *_OTHER_MODULES]:
        values = vars(import_module(name)).values()
        found.update({value.name: value for value in values if isinstance(value, Primitive)})
    return found
