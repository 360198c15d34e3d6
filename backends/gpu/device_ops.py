"""Functions that generated kernels call as `ops.name`, where Triton's meaning is not NumPy's.

The interpreter runs this same text. A suffix is the dtype kind of the operands.
"""
# mypy: ignore-errors

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc, libdevice


@triton.jit
def start():
    """Wait for the kernels before this one, which may still be ending when it is launched."""
    gdc.gdc_wait()


@triton.jit
def add(x, y):
    return x + y


@triton.jit
def mul(x, y):
    return x * y


@triton.jit
def fma(x, y, z):
    return libdevice.fma(x, y, z)


@triton.jit
def unchanged(x):
    """Hides a load from Triton's thread-locality pass, which fails on a sum of it in some loops."""
    return fma(x, tl.full((), 1, x.dtype), tl.full((), 0, x.dtype) * -1.0)


@triton.jit
def first_row(x):
    """Of two rows or four, without moving values between threads."""
    columns = tl.trans(x)
    if x.shape[0] == 4:
        columns = tl.split(tl.reshape(columns, (x.shape[1], 2, 2)))[0]
    return tl.split(columns)[0]


@triton.jit
def maximum(x, y):
    return tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(x, y):
    return tl.minimum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def divide(x, y):
    if x.dtype == tl.float32:
        x, y = tl.broadcast(x, y)
        quotient = tl.div_rn(x, y)
    else:
        quotient = x / y
    return quotient


@triton.jit
def sqrt(x):
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@triton.jit
def _one_instruction(instruction: tl.constexpr, x):
    return tl.inline_asm_elementwise(instruction, "=r,r", [x], tl.float32, True, 1)


@triton.jit
def exp2(x):
    """In float32 a result under 2**-126 is 0, as keeping it takes three more instructions."""
    return (
        _one_instruction("ex2.approx.ftz.f32 $0, $1;", x) if x.dtype == tl.float32 else tl.exp2(x)
    )


@triton.jit
def round_tf32(x):
    """Tensor cores cut off the low bits. Half a step more, on average, makes that rounding."""
    return x * 1.00034


@triton.jit
def logistic(x):
    if x.dtype == tl.float32:
        result = _one_instruction("rcp.approx.ftz.f32 $0, $1;", 1 + exp2(x * -1.4426950408889634))
    else:
        result = 1 / (1 + libdevice.exp(-x))
    return result


@triton.jit
def tanh(x):
    """Computes both of its cases: libdevice branches, which keeps elements from overlapping."""
    if x.dtype == tl.float32:
        square = x * x
        series = tl.full((), -0.0057049883, tl.float32)  # a minimax fit of tanh(x) / x
        series = fma(series, square, tl.full((), 0.020639088, tl.float32))
        series = fma(series, square, tl.full((), -0.053739715, tl.float32))
        series = fma(series, square, tl.full((), 0.13331442, tl.float32))
        series = fma(series, square, tl.full((), -0.3333328, tl.float32))
        one = tl.full((), 1, tl.float32)
        gap = _one_instruction("rcp.approx.ftz.f32 $0, $1;", 1 + exp2(tl.abs(x) * 2.88539008))
        far = libdevice.copysign(fma(gap, -2 * one, one), x)
        result = tl.where(square < 0.390625, x * fma(series, square, one), far)
    else:
        result = libdevice.tanh(x)
    return result


@triton.jit
def sign(x):
    return tl.where(x == x, (x > 0).to(x.dtype) - (x < 0).to(x.dtype), x)


@triton.jit
def saturate(x, low, lowest, high, highest):
    """A float as an integer between `lowest` and `highest`, with NaN as 0."""
    inside = tl.where((x > low) & (x < high), x, tl.zeros_like(x)).to(lowest.dtype)
    return tl.where(x >= high, highest, tl.where(x <= low, lowest, inside))


@triton.jit
def remainder_u(x, y):
    return x % tl.where(y == 0, y + 1, y)


@triton.jit
def floor_divide_u(x, y):
    return tl.where(y == 0, y, x // tl.where(y == 0, y + 1, y))


@triton.jit
def remainder_i(x, y):
    rest = x % tl.where((y == 0) | (y == -1), tl.zeros_like(y) + 1, y)
    return tl.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


@triton.jit
def floor_divide_i(x, y):
    safe = tl.where((y == 0) | (y == -1), tl.zeros_like(y) + 1, y)
    quotient = x // safe - ((x % safe != 0) & ((x < 0) != (y < 0))).to(x.dtype)
    return tl.where((y == 0) | (y == -1), x * y, quotient)


@triton.jit
def remainder_f(x, y):
    rest = libdevice.fmod(x, y)
    moved = tl.where((rest < 0) != (y < 0), rest + y, rest)
    return tl.where(rest == 0, libdevice.copysign(rest, y), moved)


@triton.jit
def floor_divide_f(x, y):
    rest = libdevice.fmod(x, y)
    whole = libdevice.rint(divide(x - rest, y))
    whole = tl.where(~(rest == 0) & ((rest < 0) != (y < 0)), whole - 1, whole)
    plain = divide(x, y)
    return tl.where(y == 0, plain, tl.where(whole == 0, libdevice.copysign(whole, plain), whole))


@triton.jit
def shift_left(x, y, bits: tl.constexpr):
    return tl.where((y >= 0) & (y < bits), x << (y & (bits - 1)), tl.zeros_like(x))


@triton.jit
def shift_right(x, y, bits: tl.constexpr):
    return tl.where((y >= 0) & (y < bits), x >> (y & (bits - 1)), x >> (bits - 1) >> 1)


@triton.jit
def checked(index, guard, size: tl.constexpr, errors, site: tl.constexpr):
    """`index` counted from the front. Out of range, it gives 0 and leaves `site` in `errors`."""
    wide = index.to(tl.int64) if size >= 2**31 or index.dtype != tl.int32 else index
    inside = (wide >= -size) & (wide < size)
    nowhere = tl.zeros_like(wide)
    tl.store(errors + nowhere, site, mask=guard & ~inside)
    return tl.where(inside, tl.where(wide < 0, wide + size, wide), nowhere).to(index.dtype)
