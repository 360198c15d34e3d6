"""Ops that work on each element alone.

In a Triton expression `tl` is triton.language, `libdevice` is CUDA's math library, and `ops` is
`backends/gpu/device_ops.py`. `{kind}` and `{bits}` describe the operands' dtype; 16-bit floats
are widened to float32 first.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .core import (
    Array,
    ArrayType,
    DType,
    Masked,
    NumpyArray,
    Primitive,
    Rule,
    dtypes,
    expect,
    scalar,
)
from .core.dtypes import BOOL, KIND
from .shape import add_batch, broadcast

ANY, NUMBER, ORDERED, INEXACT, INTEGER, BITS = "biufc", "iufc", "biuf", "fc", "iu", "biu"
Binder = Callable[..., Array]


class Elementwise(Primitive):
    """An op on operands of one dtype, each of one shape or a scalar.

    It takes one VJP rule for each operand; the type, batching and JVP rules follow from the family.
    `kinds` are the NumPy dtype kinds accepted, and `result` maps the operands' dtypes to the
    result's where they differ. A kind that `triton` leaves out falls back on `expand`.
    """

    pointwise = True

    def __init__(
        self,
        name: str,
        forward: Rule | None,
        triton: str | Mapping[str, str] | None,
        *vjp: Rule | None,
        kinds: str = INEXACT,
        result: Rule | None = None,
        **rules: Any,
    ) -> None:
        self.kinds, self.arity, self.result = kinds, len(vjp), result
        super().__init__(
            name,
            forward=forward,
            triton=triton,
            vjp=vjp,
            infer=self._infer,
            batch=self._batch,
            **rules,
        )

    def _infer(self, *types: ArrayType, **params: Any) -> ArrayType:
        expect(len(types) == self.arity, f"{self.arity} operands", TypeError)
        shapes = {type.shape for type in types if type.shape}
        expect(len(shapes) <= 1, "operands of one shape")
        values = types[1:] if self is select_p else types
        dtype = values[0].dtype
        expect(all(type.dtype == dtype for type in values), "operands of one dtype", TypeError)
        if KIND[dtype] not in self.kinds:
            names = " or ".join(dtypes.KIND_NAMES[kind] for kind in self.kinds)
            expect(False, f"{names} operands", TypeError)
        if self.result is not None:
            dtype = self.result(*(type.dtype for type in types), **params)
        return ArrayType(shapes.pop() if shapes else (), dtype)

    def _batch(self, args: Sequence[Array], batched: Sequence[bool], **params: Any) -> Array:
        size = args[batched.index(True)].shape[0]
        shape = max((x.shape[has:] for x, has in zip(args, batched)), key=len)

        def aligned(x: Array, has_batch: bool) -> Array:
            if has_batch:
                return broadcast(x, (size, *shape), (0,)) if x.ndim == 1 else x
            return add_batch(x, size) if x.shape else x

        return self.bind(*map(aligned, args, batched), **params)


def like(x: Array, value: Any) -> Array:
    return scalar(value, x.dtype)


def _to_bool(*operands: DType) -> DType:
    return BOOL


def _same(g: Array, *_: Array) -> Array:
    return g


# Conversions and selection


def _cast(x: NumpyArray, *, dtype: DType) -> NumpyArray:
    source, target = KIND[x.dtype], KIND[dtype]
    if source == "c" and target not in "bc":
        return _cast(x.real, dtype=dtype)
    if source == "f" and target in "iu":  # C leaves this open; saturate, with NaN as 0
        limits = np.iinfo(dtype)
        if x.size and limits.min <= float(x.min()) and float(x.max()) <= limits.max:
            return x.astype(dtype)
        wide = x.astype(np.float64)
        inside = np.where(wide > limits.min, wide, np.where(wide == wide, limits.min, 0))
        return np.where(wide >= limits.max, dtype.type(limits.max), inside.astype(dtype))
    return x.astype(dtype)


cast_p = Elementwise(
    "cast",
    _cast,
    "{0}.to({dtype})",
    lambda g, out, x, dtype: cast(g, x.dtype),
    kinds=ANY,
    result=lambda _, dtype: dtypes.as_dtype(dtype),
    linear=True,
)


def cast(x: Array, dtype: DType) -> Array:
    return x if x.type.dtype == dtype else cast_p.bind(x, dtype=dtype)


def _bitcast_dtype(source: DType, *, dtype: DType) -> DType:
    fits = source.itemsize == dtype.itemsize and KIND[dtype] in "iuf"
    expect(fits, "an integer or floating dtype of the same width", TypeError)
    return dtype


bitcast_p = Elementwise(
    "bitcast",
    lambda x, dtype: x.view(dtype),
    "{0}.to({dtype}, bitcast=True)",
    None,
    kinds="iuf",
    result=_bitcast_dtype,
)


def bitcast(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else bitcast_p.bind(x, dtype=dtype)


def _select_dtype(condition: DType, value: DType, _: DType) -> DType:
    expect(condition == BOOL, "a bool condition", TypeError)
    return value


select_p = Elementwise(
    "select",
    np.where,
    "tl.where({0}, {1}, {2})",
    None,
    lambda g, out, condition, x, y: Masked(g, condition),
    lambda g, out, condition, x, y: Masked(g, not_p.bind(condition)),
    kinds=ANY,
    result=_select_dtype,
    linear=True,
)
select = select_p.bind


def keep(condition: Array, x: Array) -> Array:
    """`x` where `condition` holds, and 0 elsewhere."""
    return select(condition, x, like(x, 0))


stop_gradient_p = Elementwise(
    "stop_gradient", lambda x: x, None, None, kinds=ANY, expand=lambda x: x
)

# Arithmetic. As in NumPy, bools add as `or` and multiply as `and`.

add_p = Elementwise(
    "add", np.add, {"b": "{0} | {1}", "iuf": "{0} + {1}"}, _same, _same, kinds=ANY, linear=True
)
sub_p = Elementwise(
    "sub", np.subtract, "{0} - {1}", _same, lambda g, *_: neg(g), kinds=NUMBER, linear=True
)
neg_p = Elementwise(
    "neg",
    np.negative,
    {"iu": "0 - {0}", "f": "{0} * -1.0"},
    lambda g, *_: neg(g),
    kinds=NUMBER,
    linear=True,
)
mul_p = Elementwise(
    "mul",
    np.multiply,
    {"b": "{0} & {1}", "iuf": "{0} * {1}"},
    lambda g, out, x, y: mul(g, y),
    lambda g, out, x, y: mul(g, x),
    kinds=ANY,
)
div_p = Elementwise(
    "div",
    np.divide,
    "ops.divide({0}, {1})",
    lambda g, out, x, y: div(g, y),
    lambda g, out, x, y: neg(div(mul(g, out), y)),
)
add: Binder = add_p.bind
sub: Binder = sub_p.bind
neg: Binder = neg_p.bind
mul: Binder = mul_p.bind
div: Binder = div_p.bind


floor_divide_p = Elementwise(
    "floor_divide", np.floor_divide, "ops.floor_divide_{kind}({0}, {1})", None, None, kinds="iuf"
)
remainder_p = Elementwise(
    "remainder",
    np.remainder,
    "ops.remainder_{kind}({0}, {1})",
    _same,
    lambda g, out, x, y: -g * (x // y),
    kinds="iuf",
)
pow_p: Elementwise = Elementwise(
    "pow",
    np.power,
    "libdevice.pow({0}, {1})",
    lambda g, out, x, y: g * y * pow_p.bind(x, select(y == 0, like(y, 1), y - 1)),
    lambda g, out, x, y: g * out * log(select(x == 0, like(x, 1), x)),
)


def _integer_pow(x: NumpyArray, y: NumpyArray) -> NumpyArray:
    # A negative power is a fraction, which rounds to 0, unless the base is 1 or -1.
    return np.where(
        (y < 0) & (np.abs(x) != 1), x.dtype.type(0), np.power(x, np.where(y < 0, y & 1, y))
    )


def _squarings(x: Array, y: Array) -> Array:
    product, factor = like(x, 1), x
    for bit in range(8 * x.itemsize):
        product = select((y >> bit) & 1 == 1, product * factor, product)
        factor = factor * factor
    return keep((y >= 0) | (abs_p.bind(x) == 1), product)


integer_pow_p = Elementwise(
    "integer_pow", _integer_pow, None, None, None, kinds=INTEGER, expand=_squarings
)


def _euclid(x: Array, y: Array) -> Array:
    dtype = x.dtype  # worked unsigned, as the lowest integer has no signed magnitude
    x, y = (cast(abs_p.bind(value), np.dtype(f"u{dtype.itemsize}")) for value in (x, y))
    for _ in range(12 * x.itemsize):  # the remainders shrink no slower than Fibonacci's numbers
        x, y = select(y == 0, x, y), x % y
    return cast(x, dtype)


gcd_p = Elementwise("gcd", np.gcd, None, None, None, kinds=INTEGER, expand=_euclid)


def _extremum_vjp(g: Array, out: Array, x: Array, other: Array) -> Array:
    return g * keep(x == out, select(other == out, like(g, 0.5), like(g, 1)))


def _extremum(name: str, forward: Rule) -> Elementwise:
    return Elementwise(
        name,
        forward,
        f"ops.{name}({{0}}, {{1}})",
        _extremum_vjp,
        lambda g, out, x, y: _extremum_vjp(g, out, y, x),
        kinds=ORDERED,
    )


maximum_p, minimum_p = _extremum("maximum", np.maximum), _extremum("minimum", np.minimum)
maximum, minimum = maximum_p.bind, minimum_p.bind
relu_p = Elementwise(
    "relu",
    lambda x: np.maximum(x, x.dtype.type(0)),
    None,
    lambda g, out, x: keep(out > 0, g),
    kinds="iuf",
    expand=lambda x: maximum(x, like(x, 0)),
)
abs_p = Elementwise(
    "abs", np.abs, "tl.abs({0})", lambda g, out, x: select(x >= 0, g, -g), kinds="iuf"
)
sign_p = Elementwise(
    "sign", lambda x: np.sign(x) + x.dtype.type(0), "ops.sign({0})", None, kinds="iuf"
)
floor_p = Elementwise("floor", np.floor, "tl.floor({0})", None, kinds="f")
ceil_p = Elementwise("ceil", np.ceil, "tl.ceil({0})", None, kinds="f")
round_p = Elementwise("round", np.rint, "libdevice.rint({0})", None, kinds="f")

# Comparisons and bits

equal_p = Elementwise("equal", np.equal, "{0} == {1}", None, None, kinds=ANY, result=_to_bool)
not_equal_p = Elementwise(
    "not_equal", np.not_equal, "~({0} == {1})", None, None, kinds=ANY, result=_to_bool
)
less_p = Elementwise("less", np.less, "{0} < {1}", None, None, kinds=ORDERED, result=_to_bool)
less_equal_p = Elementwise(
    "less_equal", np.less_equal, "{0} <= {1}", None, None, kinds=ORDERED, result=_to_bool
)
and_p = Elementwise("and", np.bitwise_and, "{0} & {1}", None, None, kinds=BITS)
or_p = Elementwise("or", np.bitwise_or, "{0} | {1}", None, None, kinds=BITS)
xor_p = Elementwise("xor", np.bitwise_xor, "{0} ^ {1}", None, None, kinds=BITS)
not_p: Elementwise = Elementwise("not", np.invert, "~{0}", None, kinds=BITS)
shift_left_p = Elementwise(
    "shift_left", np.left_shift, "ops.shift_left({0}, {1}, {bits})", None, None, kinds=INTEGER
)
shift_right_p = Elementwise(
    "shift_right", np.right_shift, "ops.shift_right({0}, {1}, {bits})", None, None, kinds=INTEGER
)

# Transcendental functions


def _unary(name: str, forward: Rule, vjp: Rule, triton: str = "", **rules: Any) -> Elementwise:
    return Elementwise(name, forward, triton or f"libdevice.{name}({{0}})", vjp, **rules)


exp_p = _unary("exp", np.exp, lambda g, out, x: mul(g, out))
exp2_p = _unary("exp2", np.exp2, lambda g, out, x: g * out * math.log(2), "ops.exp2({0})")
expm1_p = _unary("expm1", np.expm1, lambda g, out, x: g * exp(x))
log_p = _unary("log", np.log, lambda g, out, x: div(g, x))
log1p_p = _unary("log1p", np.log1p, lambda g, out, x: g / (1 + x))
sqrt_p = _unary("sqrt", np.sqrt, lambda g, out, x: g * 0.5 / out, "ops.sqrt({0})")
rsqrt_p = _unary(
    "rsqrt", lambda x: np.reciprocal(np.sqrt(x)), lambda g, out, x: g * -0.5 * (out * out * out)
)
sin_p = _unary("sin", np.sin, lambda g, out, x: mul(g, cos_p.bind(x)))
cos_p: Elementwise = _unary("cos", np.cos, lambda g, out, x: neg(mul(g, sin_p.bind(x))))
tan_p = _unary("tan", np.tan, lambda g, out, x: g * (1 + out * out))
sinh_p = _unary("sinh", np.sinh, lambda g, out, x: g * cosh_p.bind(x))
cosh_p: Elementwise = _unary("cosh", np.cosh, lambda g, out, x: g * sinh_p.bind(x))
tanh_p = _unary("tanh", np.tanh, lambda g, out, x: g * (1 - out * out), "ops.tanh({0})")
asin_p = _unary("asin", np.arcsin, lambda g, out, x: g * rsqrt((1 - x) * (1 + x)))
acos_p = _unary("acos", np.arccos, lambda g, out, x: -g * rsqrt((1 - x) * (1 + x)))
atan_p = _unary("atan", np.arctan, lambda g, out, x: g / (1 + x * x))
asinh_p = _unary("asinh", np.arcsinh, lambda g, out, x: g / cosh_p.bind(out))
acosh_p = _unary("acosh", np.arccosh, lambda g, out, x: g / sinh_p.bind(out))
atanh_p = _unary("atanh", np.arctanh, lambda g, out, x: g / ((1 - x) * (1 + x)))
logistic_p = _unary(
    "logistic",
    lambda x: np.reciprocal(np.exp(-x) + x.dtype.type(1)),
    lambda g, out, x: g * (out * (1 - out)),
    "ops.logistic({0})",
    kinds="f",
)
atan2_p = Elementwise(
    "atan2",
    np.arctan2,
    "libdevice.atan2({0}, {1})",
    lambda g, out, y, x: g * x / (x * x + y * y),
    lambda g, out, y, x: -g * y / (x * x + y * y),
    kinds="f",
)


def _log_ratio(x: Array, y: Array) -> Array:
    """`x - y`, except that equal infinities give 0."""
    return select((x == y) & (abs_p.bind(x) == np.inf), like(x, 0), x - y)


def _logaddexp(x: Array, y: Array) -> Array:
    a, b = (cast(value, dtypes.accumulator(x.dtype)) for value in (x, y))
    return cast(maximum(a, b) + log1p_p.bind(exp(-abs_p.bind(_log_ratio(a, b)))), x.dtype)


# An op of its own because its formula has a kink at `x == y`, where the function has none.
logaddexp_p = Elementwise(
    "logaddexp",
    None,
    None,
    lambda g, out, x, y: g * logistic_p.bind(_log_ratio(x, y)),
    lambda g, out, x, y: g * logistic_p.bind(_log_ratio(y, x)),
    kinds="f",
    expand=_logaddexp,
)
exp: Binder = exp_p.bind
log: Binder = log_p.bind
rsqrt: Binder = rsqrt_p.bind
