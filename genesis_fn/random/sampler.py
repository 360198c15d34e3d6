"""What every distribution does with its key, shape, dtype and parameters."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from genesis_fn import numpy as jnp
from genesis_fn._compose import Function, fused
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, DType, Shape, ShapeError, dtypes, error, unwrap
from genesis_fn.primitives.core.values import settle
from genesis_fn.primitives.promotion import broadcast_shapes
from genesis_fn.primitives.shape import broadcast_to

from .keys import one_key, sample_shape

_DEFAULTS = {"f": dtypes.FLOAT32, "i": dtypes.INT32, "u": dtypes.UINT32}


def sampler(*static: str, kinds: str = "f") -> Callable[[Function], Function]:
    """Compile a sampler, which then gets a checked key, a tuple as `shape` and a dtype as `dtype`.

    `kinds` are the dtype kinds that it accepts; the first has the default.
    """

    def decorate(function: Function) -> Function:
        op, signature = function.__name__, inspect.signature(function)
        names = list(signature.parameters)
        compiled = fused(*static, *{"shape", "dtype"} & set(names))(function)
        defaults = {
            n: p.default for n, p in signature.parameters.items() if n in ("shape", "dtype")
        }

        @wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            given = defaults | signature.bind(*args, **kwargs).arguments
            given["key"] = one_key(op, given["key"])
            if given.get("shape") is not None:
                given["shape"] = sample_shape(op, given["shape"])
            if "dtype" in given:
                given["dtype"] = _dtype(op, given["dtype"], kinds)
            return compiled(**given)

        return cast(Function, checked)

    return decorate


def _dtype(op: str, spec: Any, kinds: str) -> DType:
    dtype = _DEFAULTS[kinds[0]] if spec is None else dtypes.as_dtype(spec)
    if dtypes.KIND[dtype] not in kinds:
        names = " or ".join(dtypes.KIND_NAMES[kind] for kind in kinds)
        raise error(ValueError, op, f"a dtype that is {names}", dtype)
    return dtype


def parameter(value: Any, dtype: DType | None = None) -> Array:
    """A distribution's parameter as an array with all its bits, or in `dtype`."""
    x, weak = unwrap(jnp.asarray(value) if isinstance(value, list | tuple) else value, "random")
    return x if dtype is None else settle(x, dtype) if weak else ew.cast(x, dtype)


def result_shape(op: str, shape: Shape | None, *parameter_shapes: Shape) -> Shape:
    """`shape`, to which the parameters must broadcast; by default their common shape."""
    common = broadcast_shapes(op, [*parameter_shapes, shape or ()])
    if shape is not None and common != shape:
        raise error(ShapeError, op, f"parameters that broadcast to {shape}", parameter_shapes)
    return common


def parameters(op: str, shape: Shape | None, dtype: DType | None, *values: Any) -> list[Array]:
    """Parameters in the result's shape."""
    arrays = [parameter(value, dtype) for value in values]
    shape = result_shape(op, shape, *(x.shape for x in arrays))
    return [broadcast_to(x, shape) for x in arrays]
