"""The elementwise ops whose meaning differs from that of their `numpy` namesakes, or has none."""

import enum
import operator
from typing import Any

import numpy as np

from genesis_fn import numpy as jnp
from genesis_fn import tree
from genesis_fn._compose import formula, fused
from genesis_fn.numpy._arguments import overridable
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import special
from genesis_fn.primitives.complex import complex_p
from genesis_fn.primitives.control import barrier_p
from genesis_fn.primitives.core import Array, ShapeError, dtypes, error, operand, unwrap, wrap
from genesis_fn.primitives.promotion import apply, promote
from genesis_fn.transforms.pytrees import flatten


def rsqrt(x: Any) -> Array:
    """`1 / sqrt(x)`."""
    return apply(ew.rsqrt_p, x, inexact=True)


def logistic(x: Any) -> Array:
    """`1 / (1 + exp(-x))`."""
    return apply(ew.logistic_p, x, inexact=True)


def integer_pow(x: Any, y: int) -> Array:
    """`x ** y` for a static integer."""
    return jnp.power(x, operator.index(y))


def rem(x: Any, y: Any) -> Array:
    """The remainder with the sign of `x`."""
    return jnp.fmod(x, y)


@fused()
def div(x: Any, y: Any) -> Array:
    """`x / y`. Integers give an integer, rounded towards zero."""
    if jnp.result_type(x, y) in dtypes.INEXACT:
        return jnp.divide(x, y)
    return jnp.floor_divide(x - rem(x, y), y)


class RoundingMethod(enum.IntEnum):
    """Where `round` sends a tie."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


@formula
def _round_away(x: Array) -> Array:
    whole = jnp.trunc(x)
    return ew.select(abs(x - whole) >= 0.5, whole + jnp.sign(x), whole)


def round(x: Any, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """The nearest whole number."""
    away = RoundingMethod(rounding_method) is RoundingMethod.AWAY_FROM_ZERO
    return _round_away(x) if away else jnp.rint(x)


@fused()
def clamp(min: Any, x: Any, max: Any) -> Array:
    """`x`, kept between `min` and `max`."""
    raised = jnp.where((x <= min) | (min != min), min, x)
    return jnp.where((raised >= max) | (max != max), max, raised)  # type: ignore[no-any-return]


def _shift_right(x: Any, y: Any, kind: str) -> Array:
    (x, y), weak = promote("shift_right", [x, y])
    if x.dtype.kind not in "iu":
        raise error(TypeError, "shift_right", "integers", x.type, x)
    dtype = dtypes.narrowed(x.dtype) if weak else x.dtype
    viewed = np.dtype(f"{kind}{dtype.itemsize}")
    return ew.cast(ew.cast(x, viewed) >> ew.cast(y, viewed), dtype)


def shift_right_logical(x: Any, y: Any) -> Array:
    """Shift right, filling with zeros."""
    return _shift_right(x, y, "u")


def shift_right_arithmetic(x: Any, y: Any) -> Array:
    """Shift right, filling with the highest bit."""
    return _shift_right(x, y, "i")


def population_count(x: Any) -> Array:
    """The number of bits that are set, in the dtype of `x`."""
    x = operand(x, "population_count")
    if x.dtype.kind not in "iu":
        raise error(TypeError, "population_count", "integers", x.type, x)
    return ew.cast(jnp.bitwise_count(ew.cast(x, np.dtype(f"u{x.itemsize}"))), x.dtype)


def complex(x: Any, y: Any) -> Array:
    """`x + iy`."""
    return apply(complex_p, x, y, inexact=True)


def convert_element_type(operand: Any, new_dtype: Any) -> Array:
    """`operand` in another dtype."""
    return jnp.astype(operand, new_dtype)


def bitcast_convert_type(operand: Any, new_dtype: Any) -> Array:
    """The same bits as another dtype. A narrower one adds a last axis; a wider one uses it up."""
    x, dtype = jnp.asarray(operand), dtypes.as_dtype(new_dtype)
    if x.itemsize > dtype.itemsize:
        return x[..., None].view(dtype)
    if x.itemsize == dtype.itemsize:
        return ew.bitcast(unwrap(jnp.astype(x, x.dtype))[0], dtype)
    if x.shape[-1:] != (count := dtype.itemsize // x.itemsize,):
        raise error(ShapeError, "bitcast_convert_type", f"a last axis of size {count}", x.type, x)
    return x.view(dtype)[..., 0]


def select_n(which: Any, *cases: Any) -> Array:
    """Element by element, the case that the bool or integer `which` numbers."""
    index, shapes = operand(which, "select"), {jnp.shape(case) for case in cases}
    if index.dtype.kind not in "biu":
        raise error(TypeError, "select", "a bool or integer condition", index.type, index)
    if len(shapes) != 1 or (index.shape and index.shape not in shapes):
        expected = "cases of one shape, and a condition of that shape or a scalar (or use where)"
        raise error(ShapeError, "select", expected, [index.shape, *map(jnp.shape, cases)], index)
    result = jnp.asarray(cases[0])
    for number, case in enumerate(cases[1:], 1):
        chosen = index if index.dtype == dtypes.BOOL and number == 1 else index >= number
        result = jnp.where(chosen, case, result)
    return result


@overridable
def select(pred: Any, on_true: Any, on_false: Any) -> Array:
    """`where`, for cases of one shape."""
    return select_n(pred, on_false, on_true)


def stop_gradient(x: Any) -> Any:
    """The same tree of values, treated as constant by every derivative."""

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Array | np.ndarray | np.generic | int | float):
            return leaf
        array, weak = unwrap(leaf)
        return wrap(ew.stop_gradient_p.bind(array), weak)

    return tree.map(stopped, x)


def optimization_barrier(operand: Any, /) -> Any:
    """The same tree of values, which the compiler neither fuses nor merges with what made them."""
    leaves, structure = flatten(operand)
    given = [unwrap(leaf, "optimization_barrier") for leaf in leaves]
    passed = barrier_p.bind_all(*(array for array, _ in given))
    return tree.unflatten(structure, [wrap(x, weak) for x, (_, weak) in zip(passed, given)])


@formula
def erf(x: Array) -> Array:
    """The error function."""
    return special.erf_p.bind(x)


@formula
def erfc(x: Array) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return special.erfc_p.bind(x)


@formula
def erf_inv(x: Array) -> Array:
    """The inverse of `erf`."""
    return special.erfinv_p.bind(x)


@formula
def lgamma(x: Array) -> Array:
    """`log(abs(gamma(x)))`."""
    return special.gammaln_p.bind(x)


@formula
def digamma(x: Array) -> Array:
    """The derivative of the logarithm of the gamma function."""
    return special.polygamma_p.bind(x, order=0)
