"""NumPy's functions, on arrays that can be differentiated, batched and compiled."""

from typing import Any

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, Primitive
from genesis_fn.primitives.core.array import numpy_api
from genesis_fn.primitives.promotion import apply


def _ufunc(primitive: Primitive, inexact: bool = False) -> Any:
    def function(*args: Any) -> Array:
        return apply(primitive, *args, inexact=inexact)

    return function


vars(numpy_api).update(
    add=_ufunc(ew.add_p),
    subtract=_ufunc(ew.sub_p),
    multiply=_ufunc(ew.mul_p),
    divide=_ufunc(ew.div_p, True),
    negative=_ufunc(ew.neg_p),
    floor_divide=_ufunc(ew.floor_divide_p),
    remainder=_ufunc(ew.remainder_p),
    bitwise_and=_ufunc(ew.and_p),
    bitwise_or=_ufunc(ew.or_p),
    bitwise_xor=_ufunc(ew.xor_p),
    invert=_ufunc(ew.not_p),
    left_shift=_ufunc(ew.shift_left_p),
    right_shift=_ufunc(ew.shift_right_p),
    equal=_ufunc(ew.equal_p),
    not_equal=_ufunc(ew.not_equal_p),
    less=_ufunc(ew.less_p),
    less_equal=_ufunc(ew.less_equal_p),
    greater=lambda x, y: apply(ew.less_p, y, x),
    greater_equal=lambda x, y: apply(ew.less_equal_p, y, x),
)
