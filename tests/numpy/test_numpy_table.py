"""Every public function of `genesis_fn.numpy` against JAX or NumPy."""

import numpy as np
import pytest
from api_table import bools, check, complexes, floats, ints, missing, row

import genesis_fn.numpy as jnp

V, W, M, N, T = floats(5), floats(5, seed=1), floats(3, 4), floats(3, 4, seed=1), floats(2, 3, 4)
SQUARE, TALL, SHORT, Z = floats(4, 4), floats(4, 2), floats(3), complexes(3, 4)
POSITIVE, UNIT = floats(3, 4, low=1.1, high=3), floats(3, 4, low=-0.9, high=0.9)
INTS, COUNTS, MASK = ints(3, 4), ints(4, low=1, high=6), bools(3, 4)
SPECIAL = np.array([np.nan, -np.inf, -2.5, -0.5, -0.0, 0.0, 0.5, 1.5, 3.0, np.inf], np.float32)
HOLES = np.where([[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 1]], np.float32("nan"), M)
PLACES, RISING = np.array([3, 0, -1, 3], np.int32), np.sort(floats(7))


def each(names, /, *args, **kwargs):
    return [row(name, *args, **kwargs) for name in names.split()]


def but(rows, **changes):
    return [case.but(**changes) for case in rows]


def like_numpy(rows, **changes):
    """Rows checked against NumPy, with its 64-bit results narrowed."""

    def oracle(name):
        def narrowed(y):
            if isinstance(y, tuple | list):
                return list(map(narrowed, y))
            y = np.asarray(y)
            return y.astype({"int64": "int32", "float64": "float32"}.get(y.dtype.name, y.dtype))

        return lambda *args, **kwargs: narrowed(getattr(np, name)(*args, **kwargs))

    return [case.but(oracle=oracle(case.name), **changes) for case in rows]


def using(name, call, *args):
    return row(name, *args).but(call=call)


ELEMENTWISE = [
    *each("exp exp2 expm1 sin cos sinh cosh tanh arctan arcsinh negative positive square", M),
    *each("abs fabs sign reciprocal cbrt sinc deg2rad rad2deg angle real imag conj", M),
    *each("log log1p log2 log10 sqrt arccosh", POSITIVE),
    *each("tan arcsin arccos arctanh", UNIT),
    *each("abs angle real imag conj square sqrt exp log tanh rint isreal iscomplex", Z),
    row("sign", Z).but(grad=False),  # JAX takes it for a constant
    *each("add subtract multiply divide maximum minimum arctan2 hypot copysign", M, N[0]),
    *each("floor_divide remainder divmod fmod logaddexp logaddexp2 fmax fmin", M, N[:, :1]),
    *each("multiply divide power", Z, complexes(4)),
    *each("power float_power", POSITIVE, N),
    *(row("power", M, n) for n in (0, 3, -2, 2.0)),
    row("power", INTS, COUNTS),
    row("power", 2, M),
    row("divide", INTS, COUNTS),
    row("add", M.astype("bfloat16"), 1.5),
    row("add", M.astype("float64"), INTS),
    row("multiply", INTS, 0.5),
    row("clip", M, -1, POSITIVE[0] - 1),
    row("clip", INTS, max=3),
    row("where", MASK, M, 0),
    row("where", MASK[0], 1.0, INTS),
    row("ldexp", M, INTS),
    *each("frexp modf", M * 9),
    *each("bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm", INTS, COUNTS),
    *each("floor_divide remainder fmod", INTS, -COUNTS),
    *each("invert bitwise_count floor sin abs", INTS),
    *each("logical_and logical_or logical_xor", MASK, INTS),
    row("packbits", MASK),
    row("packbits", INTS > 0, 0, "little"),
    row("unpackbits", INTS.astype("uint8"), 0, 26),
    *each("logical_not invert", MASK),
    *(row("round", M * 99, places) for places in (0, 1, -1)),
    *like_numpy(
        [
            *each("isnan isinf isfinite isposinf isneginf signbit sign nan_to_num", SPECIAL),
            *each("floor ceil trunc rint modf frexp cbrt", SPECIAL),
            *each(
                "equal not_equal less less_equal greater greater_equal", SPECIAL, SPECIAL[:, None]
            ),
            *each("isclose nextafter copysign heaviside fmod hypot", SPECIAL, SPECIAL[:, None]),
            *each("fmax fmin maximum minimum logaddexp", SPECIAL, SPECIAL[:, None]),
            row("spacing", M),
            row("round", INTS * 5, -1),
            *each("allclose array_equal array_equiv", M, M),
            *each("allclose array_equal array_equiv", M, N[0]),
            *each("allclose array_equal", HOLES, HOLES, equal_nan=True),
        ]
    ),
]

CREATION = [
    *each("array asarray copy zeros_like ones_like empty_like", M),
    row("array", [[V[:1].reshape(()), 2], [3, True]]),
    row("array", [1, 2], ndmin=2),
    row("asarray", [[1, 2.5]]),
    row("astype", M * 3, "int8"),
    row("astype", M, "complex64"),
    *each("zeros ones", (2, 3), "int16"),
    row("full", (3, 5), V),
    row("full_like", INTS, 2.7, shape=2),
    *(row("arange", *args) for args in [(5,), (9, 2, -3), (3, 3), (0.5, 2, 0.25), (1, 4, 1, "f2")]),
    row("linspace", V, W, 4, axis=1),
    row("linspace", 0, 1, 5, endpoint=False, retstep=True),
    row("linspace", -3, 9, 5, dtype="int32"),
    row("linspace", 2, 3, 1),
    *each("logspace geomspace", 0.5, 2, 4),
    *each("eye tri", 3, 4, -1),
    row("identity", 2, bool),
    row("meshgrid", V, SHORT, COUNTS),
    row("meshgrid", V, SHORT, indexing="ij", sparse=True),
    using("mgrid", lambda xp: [xp.mgrid[:2, 0:1:3j], xp.mgrid[1:7:2]]),
    using("ogrid", lambda xp: xp.ogrid[:2, 1:4]),
    using("r_", lambda xp, x: xp.r_[x, 1, 2:4], V),
    using("c_", lambda xp, x: xp.c_[x, :5], V),
    row("frombuffer", b"abcdef", "int16", offset=2),
    row("indices", (2, 3)),
    row("fromfunction", lambda i, j: i * 3 - j, (2, 3)),
    *like_numpy([*each("bartlett blackman hamming hanning", 5), row("kaiser", 5, 2.0)]),
    *like_numpy([row("from_dlpack", M)], jit=False),
]

SHAPES = [
    row("reshape", T, (-1, 6)),
    row("reshape", T, (4, 6), order="F"),
    *each("ravel transpose matrix_transpose flip flipud fliplr rot90 unstack", T),
    row("transpose", T, (1, -1, 0)),
    *each("swapaxes rollaxis", T, 2, 0),
    row("moveaxis", T, (0, 1), (-1, 0)),
    row("rot90", T, 3, (2, 1)),
    row("expand_dims", M, (0, -1)),
    row("squeeze", T[:1, :, :1]),
    *each("atleast_1d atleast_2d atleast_3d", 1.5, V, M),
    row("broadcast_to", M[:, :1], (2, 3, 5)),
    row("broadcast_arrays", M[:, :1], COUNTS),
    *each("concatenate stack", [M, INTS], -1),
    row("concatenate", [M, V], None),
    row("concatenate", T),
    *each("vstack hstack dstack column_stack", [V, W]),
    row("append", M, 1),
    row("block", [[M, M[:, :1]], [V]]),
    *each("split array_split vsplit hsplit", SQUARE, 2),
    row("split", T, (1, 3), 2),
    row("array_split", V, 3),
    row("dsplit", T, 2),
    row("tile", M, (2, 1, 2)),
    row("resize", V, (3, 4)),
    row("roll", M, 5),
    row("roll", T, (1, -1), (0, 2)),
    row("roll", M, np.array(-5, np.int32), 1),
    row("repeat", M, 2, 0),
    row("repeat", M, COUNTS - 1, 1, total_repeat_length=14),
    row("repeat", M, COUNTS, 1).but(jit=False, grad=False),
    row("pad", M, 1),
    row("pad", M, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4))),
    *(row("pad", M, (2, 5), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    row("pad", M, 2, "linear_ramp", end_values=(1, 2)),
    *(row("pad", M, 1, mode, stat_length=2) for mode in ("mean", "maximum")),
    *each("tril triu diagonal trace", T, 1),
    *each("diag diagflat", SHORT, -1),
    row("diag", M, -1),
    row("diagonal", T, -1, 2, 0),
    row("vander", V, 3),
    *each("diag_indices tril_indices triu_indices", 3, 1),
    *each("diag_indices_from tril_indices_from triu_indices_from", SQUARE),
    using("ndarray", lambda xp, x: [x.view(t) for t in ("int32", "uint8", "complex64")], M).but(
        grad=False
    ),
    using(
        "ndarray", lambda xp, x, z: [x.view("uint32"), z.view("float32")], INTS.astype("i1"), Z
    ).but(grad=False),
    using(
        "ndarray", lambda xp, x: [x.T, x.mT, x.reshape(4, 6), x.transpose(1, 0, 2), x.flatten()], T
    ),
    using(
        "ndarray", lambda xp, x: [x.var(), x.trace(), x.std(0), x.dot(x), x.sort(), abs(-x)], SQUARE
    ),
]

REDUCTIONS = [
    *each("sum prod max min mean var std ptp median", T, (0, 2), keepdims=True),
    *each("sum prod mean var", Z, 0),
    *each("sum prod mean std max cumsum", INTS.astype("int8")),
    *each("sum mean var", (M + 50).astype("bfloat16")),
    *each("sum max", M, 1, where=MASK, initial=0.5),
    *each("mean var", M, where=MASK),
    row("std", M, 0, ddof=1),
    *each("any all count_nonzero sum cumsum", MASK, 0),
    *each("argmax argmin", HOLES, 1, keepdims=True),
    row("argmax", T, keepdims=True),
    *each("nansum nanprod nanmean nanvar nanstd nanmax nanmin nancumsum nancumprod", HOLES, 0),
    *like_numpy(each("nanargmax nanargmin nanmedian median", HOLES, 1)),
    *like_numpy(each("nanquantile nanpercentile", HOLES, 0.4, 0)),
    row("quantile", T, np.array([0.2, 0.9], np.float32), (0, 2), keepdims=True),
    *(row("percentile", M, 40, 1, method=m) for m in ("lower", "higher", "midpoint", "nearest")),
    row("average", M, 1, POSITIVE[0], returned=True),
    row("average", INTS),
    row("cov", M, N),
    row("cov", M, rowvar=False, fweights=COUNTS[:3], aweights=POSITIVE[:, 0]),
    row("corrcoef", V, W),
    row("bincount", PLACES, M[0], length=3),
    *like_numpy([row("bincount", COUNTS, minlength=8)], jit=False),
    row("histogram", M, 3).but(grad=False),
    row("histogram", M, RISING, weights=POSITIVE, density=True).but(grad=False),
    *like_numpy([row("histogram2d", V, W, (2, 3)), row("histogramdd", TALL, 2, density=True)]),
    row("histogram_bin_edges", M, 4, (0, 1)),
    *each("cumsum cumprod", floats(2, 19, low=0.5, high=1.5), 1),
    row("cumprod", np.array([2, 3, 0, 4, 0, 5], np.float32)),
    *each("cumulative_sum cumulative_prod", M, axis=0, include_initial=True),
    using(
        "add",
        lambda xp, x: [xp.add.reduce(x), xp.add.outer(x[0], x), xp.multiply.accumulate(x, 1)],
        M,
    ),
    using("maximum", lambda xp, x: [xp.maximum.accumulate(x, 1), xp.minimum.reduce(x, None)], M),
    using(
        "logical_or", lambda xp, x: [xp.logical_or.reduce(x), xp.logical_and.accumulate(x)], MASK
    ),
]

SERIES = [
    row("diff", M, 2, 0, prepend=0.0, append=N),
    row("diff", MASK),
    row("ediff1d", M, to_begin=1.0),
    row("gradient", M, 0.5, 2.0),
    row("gradient", floats(7), RISING).but(tolerance=1e-4),
    row("trapezoid", M, N[0]),
    row("unwrap", M * 4),
    *(
        row(f, *pair, mode)
        for f in ("convolve", "correlate")
        for pair, mode in [
            ((V, SHORT), "full"),
            ((M[0], V), "same"),
            ((V, M[0]), "same"),
            ((SHORT, V), "valid"),
        ]
    ),
    row("interp", M * 1.5, RISING, floats(7, seed=1), right=9.0),
    row("interp", M * 3, V, W, period=2.5),
    row("polyval", SHORT, M),
    *each("polyadd polysub polymul", SHORT, V),
    row("polyder", V, 2),
    row("polyint", SHORT, 2, 1.5),
    *like_numpy([row("polyfit", V, W, 2, w=W * W + 1)], tolerance=1e-4),
]

PRODUCTS = [
    *(row("matmul", *pair) for pair in [(M, TALL), (T, TALL), (V, W), (SHORT, T), (T, M[0])]),
    row("matmul", T[:, None], floats(3, 4, 2)),
    row("matmul", Z, TALL),
    row("matmul", INTS, INTS.T),
    row("matmul", MASK, MASK.T),
    row("matmul", M.astype("bfloat16"), TALL.astype("bfloat16"), preferred_element_type="float32"),
    row("matmul", M[:, :0], TALL[:0], precision="highest"),
    row("dot", T, floats(3, 4, 2)),
    row("dot", 2, M),
    *each("inner vdot vecdot outer kron", Z, M),
    row("kron", V, T),
    row("matvec", T, M[0]),
    row("vecmat", Z[:, 0], T),
    row("tensordot", T, M),
    row("tensordot", T, TALL, ((0, 2), (1, 0))),
    row("cross", M.T, SHORT),
    row("cross", M, N, axis=0),
    row("einsum", "bij,kj->kbi", T, M),
    row("einsum", "...j,...j", T, M),
    row("einsum", "ii->i", SQUARE),
    row("einsum", "ij,jj,kl->", M, SQUARE, TALL),
    row("einsum", "ij,jk,kl", M, SQUARE, TALL),
    row("einsum", "ij,ij->j", M, N[:1]),
    row("einsum", T, (0, 1, 2), M, (1, 2), (2, 0)),
]

POSITIONS = [
    row("take", T, PLACES.reshape(2, 2), 1),
    *(row("take", INTS, PLACES * 5, mode=mode) for mode in ("clip", "wrap", "fill")),
    row("take_along_axis", M, PLACES[None] + 1, 1),
    row("take_along_axis", M[:1], INTS % 4, -1, mode="clip"),
    row("put_along_axis", M, COUNTS[None] % 3, N[:1], 0, inplace=False),
    row("put", M, PLACES[:3], V[:2], inplace=False),
    row("fill_diagonal", M, V[:2], inplace=False),
    row("choose", INTS, [M, N, 1.0], mode="clip"),
    row("select", [MASK, INTS > 0], [M, N], 2),
    row("piecewise", M, [MASK, INTS > 0], [lambda x: x * x, 3.0, lambda x: -x]),
    *each("nonzero flatnonzero argwhere where", MASK, size=10, fill_value=-1),
    *like_numpy(each("nonzero flatnonzero argwhere where", MASK), jit=False),
    row("compress", MASK[0], M, 1, size=3),
    row("extract", MASK, M, size=9, fill_value=7),
    row("unravel_index", INTS * 3, (2, 3, 4)),
    row("ravel_multi_index", (COUNTS, PLACES), (3, 4), "wrap", "F"),
    row("ix_", COUNTS, PLACES),
    row("delete", M, slice(1, 3), 1),
    row("delete", V, PLACES[:2], assume_unique_indices=True),
    row("insert", M, 1, SHORT, 1),
    *like_numpy([row("insert", V, [3, 0, 3], SHORT)]),
    *each("sort argsort", T, 1),
    *each("sort argsort", INTS // 4, descending=True),
    row("sort", Z.round()).but(grad=False),
    *like_numpy(each("sort argsort", np.tile(SPECIAL[::-1], 8), kind="stable")),
    row("lexsort", (M, INTS // 6)),
    using("partition", lambda xp, x: xp.partition(x, 2)[:, 2], M),
    using("argpartition", lambda xp, x: xp.argpartition(x, 2)[:, 2], M),
    *like_numpy([row("searchsorted", np.sort(SPECIAL), SPECIAL, s) for s in ("left", "right")]),
    row("digitize", M, RISING),
    row("digitize", INTS, np.array([5, 0, -2], np.int32), right=True),
    row("unique", INTS // 3, True, True, True, size=9, fill_value=99),
    *like_numpy([row("unique", INTS // 9, True, True, True, 1), row("unique", HOLES)], jit=False),
    *each("unique_all unique_counts unique_inverse unique_values", INTS // 3, size=4)[1:],
    *like_numpy([row("unique_all", COUNTS)], jit=False),
    *like_numpy([row("isin", INTS, COUNTS), row("isin", INTS, ints(40) * 2, invert=True)]),
    *like_numpy(each("union1d intersect1d setdiff1d setxor1d", INTS, COUNTS), jit=False),
    using(
        "vectorize", lambda xp, x, y: xp.vectorize(xp.dot, signature="(n),(n)->()")(x, y), T, M[:1]
    ),
    using(
        "vectorize",
        lambda xp, x, y: xp.vectorize(lambda a, b, k: (a * b, a + k), excluded={2})(x, y, 3),
        M[:, :1],
        V,
    ),
    row("apply_along_axis", lambda line: line[:2, None] * line, 1, T),
]

ROWS = [*ELEMENTWISE, *CREATION, *SHAPES, *REDUCTIONS, *SERIES, *PRODUCTS, *POSITIONS]

# These give Python values, which are compared as they are.
QUESTIONS = [
    *each("shape ndim size iscomplexobj isrealobj isscalar iterable result_type", M),
    *each("shape ndim size iscomplexobj isrealobj isscalar iterable result_type", 1j),
    row("size", T, 1),
    row("broadcast_shapes", (3, 1), (2, 1, 4), ()),
    row("result_type", INTS, 1.0),
    row("result_type", "bfloat16", float, INTS),
    *each("promote_types can_cast", "int8", "uint16"),
    *each("promote_types can_cast", "float16", "float32"),
    *(row("issubdtype", "bfloat16", kind) for kind in (np.floating, np.inexact, np.integer)),
    row("issubdtype", int, np.integer),
    *(row("isdtype", np.dtype("uint8"), kind) for kind in ("integral", ("bool", "real floating"))),
    using("finfo", lambda xp: [float(xp.finfo(t).eps) for t in (xp.bfloat16, xp.float32)]),
    using("iinfo", lambda xp: xp.iinfo(xp.int8).min),
]
NUMPYS_OWN = """e pi inf nan euler_gamma newaxis s_ index_exp dtype generic number integer
    signedinteger unsignedinteger inexact floating complexfloating printoptions get_printoptions
    set_printoptions""".split()  # noqa: SIM905
SCALAR_TYPES = [name for name in dir(jnp) if type(getattr(jnp, name)) is type(jnp.float32)]


@pytest.mark.parametrize("case", ROWS, ids=str)
def test_function(case):
    check(case, jnp, "jax.numpy")


@pytest.mark.parametrize("case", QUESTIONS, ids=str)
def test_question(case):
    reference = pytest.importorskip("jax.numpy")
    assert case.in_module(jnp)(*case.operands) == case.in_module(reference)(*case.operands)


def test_constants_are_numpys():
    for name in NUMPYS_OWN:
        np.testing.assert_equal(getattr(jnp, name), getattr(np, name))


def test_scalar_types_convert_and_name_a_dtype():
    assert len(SCALAR_TYPES) > 15
    for name in SCALAR_TYPES:
        kind = getattr(jnp, name)
        assert kind(1).dtype == np.zeros(1, kind).dtype == kind
        assert kind(1).item() == 1 and not kind(1).weak_type


def test_every_public_name_has_a_row():
    assert not missing(jnp, ROWS + QUESTIONS, NUMPYS_OWN + SCALAR_TYPES)
