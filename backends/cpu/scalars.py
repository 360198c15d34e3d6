"""Ops on single numbers. An operator on NumPy's scalars takes a sixth of the time of a ufunc."""

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Equation, Primitive
from genesis_fn.primitives.core.dtypes import BOOL

from .writer import Writer

_FORMULAS: dict[Primitive, str] = {
    ew.add_p: "{0} + {1}",
    ew.sub_p: "{0} - {1}",
    ew.mul_p: "{0} * {1}",
    ew.div_p: "{0} / {1}",
    ew.floor_divide_p: "{0} // {1}",
    ew.remainder_p: "{0} % {1}",
    ew.neg_p: "-{0}",
    ew.equal_p: "{0} == {1}",
    ew.not_equal_p: "{0} != {1}",
    ew.less_p: "{0} < {1}",
    ew.less_equal_p: "{0} <= {1}",
    ew.and_p: "{0} & {1}",
    ew.or_p: "{0} | {1}",
    ew.xor_p: "{0} ^ {1}",
    ew.shift_left_p: "{0} << {1}",
    ew.shift_right_p: "{0} >> {1}",
    ew.select_p: "{1} if {0} else {2}",
    ew.maximum_p: "{0} if {0} > {1} or {0} != {0} else {1}",
    ew.minimum_p: "{0} if {0} < {1} or {0} != {0} else {1}",
}


def is_plain_ufunc(eq: Equation) -> bool:
    ufunc, dtypes = eq.primitive.forward, [atom.type.dtype for atom in eq.inputs]
    if not isinstance(ufunc, np.ufunc) or eq.params or (ufunc.nin, ufunc.nout) != (len(dtypes), 1):
        return False
    return bool(ufunc.resolve_dtypes((*dtypes, None))[-1] == eq.outputs[0].type.dtype)


def formula(eq: Equation, writer: Writer) -> str | None:
    """The expression for `eq`, with a field for each operand, if it is such an op."""
    if not eq.primitive.pointwise or eq.outputs[0].type.shape:
        return None
    dtype = eq.inputs[-1].type.dtype
    if dtype.kind not in "biu" and dtype.char not in "fd":
        return None
    if eq.primitive is ew.not_p and dtype == BOOL:
        return "{0} ^ " + writer.number(np.array(True))
    if len(eq.inputs) == 1 and eq.primitive not in _FORMULAS and is_plain_ufunc(eq):
        return writer.expression(eq.primitive.forward, "{0}")
    return _FORMULAS.get(eq.primitive)
