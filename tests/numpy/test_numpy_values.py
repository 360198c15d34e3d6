"""Promotion, exact values at the edges, and bad arguments."""

import itertools
import operator

import numpy as np
import pytest
from api_table import assert_same, floats, ints

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.complex import hypot_p
from genesis_fn.primitives.core.dtypes import KIND
from genesis_fn.primitives.cumulative import cumulative_p


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return gf.jit if request.param == "jit" else lambda function: function


def test_arrays_promote_as_in_jax_with_64_bits():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        for a, b in itertools.product(KIND, KIND):
            assert jnp.result_type(a, b) == jax.numpy.result_type(a, b), (a, b)


WEAK = [
    lambda: 2.5,
    lambda: np.float64(2.5),
    lambda: jnp.sqrt(2.0),
    lambda: jnp.asarray(0.5) ** 2,
    lambda: jnp.full(3, 1.0).reshape(1, 3)[0].at[0].set(2),
    lambda: jnp.where(jnp.arange(3) > 0, 0.0, -1e9),
    lambda: jnp.arange(3) * 0.5,
    lambda: jnp.stack([1.0, 2, 3]),
    lambda: jnp.clip(jnp.floor(2.5), 0, 1),
    lambda: jnp.ones_like(1.0),
]


@pytest.mark.parametrize("make", WEAK)
def test_values_made_of_numbers_never_widen_an_array(make):
    assert gf.eval_shape(lambda x: x * make(), np.ones(3, jnp.bfloat16)).dtype == "bfloat16"
    assert jnp.result_type(make()) == "float32"


def test_questions_about_width_see_a_number_in_32_bits():
    assert jnp.isinf(jnp.exp(100.0)) and not jnp.isfinite(1e300)
    assert float(jnp.nextafter(1.0, 2.0)) - 1 == float(jnp.spacing(1.0)) == 2.0**-23


def test_arrays_keep_their_dtype_and_lists_get_32_bits():
    for value, dtype in [
        (np.zeros(2), "float64"),
        (np.zeros(2, ">i8"), "int64"),
        ([np.zeros(2), [1, 2]], "float64"),
        ([1, 2.0], "float32"),
        ([np.float64(1)], "float32"),
        (range(3), "int32"),
        ([True], "bool"),
        ([np.True_, 1j], "complex64"),
        ([], "float32"),
        (np.int8(1), "int8"),
    ]:
        assert jnp.asarray(value).dtype == dtype, value


def test_numpy_on_the_left_defers_to_the_array():
    x = jnp.ones((2, 2))
    for left in (np.float64(2), np.ones((2, 2), np.float32)):
        for op in (operator.add, operator.truediv, operator.pow, operator.lt, operator.eq):
            assert isinstance(op(left, x), gf.Array)
    assert isinstance(np.ones((2, 2), np.float32) @ x, gf.Array)


@pytest.mark.parametrize("number", [300, -1, 2**40, -(2**70)])
def test_comparing_with_an_integer_out_of_range_follows_numpy(number):
    x = np.array([0, 44, 255], np.uint8)

    def compare(x, n):
        return [x == n, x != n, x < n, x >= n, n < x, n >= x]

    assert_same(compare(jnp.asarray(x), number), compare(x, number))
    if abs(number) < 2**63:
        assert_same(gf.jit(compare)(x, number), compare(x, number))


@pytest.mark.parametrize("d", [4, -4, 7, -7])
def test_integer_division_floors_for_every_sign(run, d):
    tops = np.array([*range(-11, 12), 2**31 - 1, -(2**31) + 1], np.int32)
    divide = run(lambda a, b: (a // b, a % b, a // d, a % d))
    assert_same(divide(jnp.asarray(tops), jnp.full_like(tops, d)), [tops // d, tops % d] * 2)


def test_extrema_report_a_nan_wherever_it_sits(run):
    data = floats(4, 37)
    data[0, 0] = data[1, 20] = data[2, 36] = np.nan
    data[1, 3] = np.inf

    def summary(xp, m):
        return xp.max(m, 1), xp.min(m, 1), xp.maximum(m, -1.0), xp.minimum(-1.0, m), m.argmax(1)

    for got, want in zip(run(lambda m: summary(jnp, m))(jnp.asarray(data)), summary(np, data)):
        np.testing.assert_array_equal(got, want)


def test_both_zero_constants_keep_their_sign(run):
    signs = run(lambda x, zero: (x * 0.0, x * -0.0, -zero))
    results = signs(jnp.array([2.0, -5.0]), jnp.array([0.0, -0.0]))
    assert np.signbit(results).tolist() == [[False, True], [True, False], [True, False]]


def test_python_constants_keep_float64_precision(run):
    def use(v):
        return v * 0.1, v * 3e120, v - 1.0, v.clip(0.1, 1e200), v**0.5, v.mean() / 0.3

    x = np.array([1.0, 3.0, 1.0 + 2.0**-40])
    for got, want in zip(run(use)(jnp.asarray(x)), use(x)):
        assert got.dtype == np.float64
        np.testing.assert_allclose(got, want, rtol=1e-14)


@pytest.mark.parametrize(
    "make", [jnp.array, jnp.asarray, jnp.ravel, jnp.positive, gf.jit(lambda a: a[:])]
)
def test_results_do_not_follow_later_edits_of_a_numpy_input(make):
    buffer = np.arange(1024, dtype=np.float32)
    result = make(buffer)
    buffer[:] = -1
    np.testing.assert_array_equal(result, np.arange(1024))


def test_product_gradient_with_zero_factors(run):
    rows = np.array([[2, -1, 5, 0.5], [3, -2, 0, 4], [0, 6, 0, -1]], np.float32)
    want = np.array([[np.prod(np.delete(row, k)) for k in range(4)] for row in rows])
    assert_same([run(gf.grad(lambda m: jnp.prod(m, axis=1).sum()))(rows)], [want])


def test_polynomial_slope_with_an_array_of_exponents(run):
    weights, points = np.float32([4, -3, 2.5, 1, -0.5]), np.float32([0, -2, 1.5])
    slope = gf.vmap(gf.grad(lambda t: jnp.sum(weights * t ** jnp.arange(5))))
    want = np.polynomial.Polynomial(weights).deriv()(points)
    assert_same([run(slope)(points)], [want.astype(np.float32)])


def test_derivatives_at_special_points(run):
    def derivatives(t):
        smooth = gf.grad(lambda t: jnp.logaddexp(t, 0.0))
        others = [
            gf.grad(f)(t) for f in (jnp.sinc, lambda t: jnp.hypot(t, t), lambda t: abs(t * 1j))
        ]
        return [smooth(t), gf.grad(smooth)(t), *others]

    assert [float(y) for y in run(derivatives)(jnp.float32(0))] == [0.5, 0.25, 0, 0, 0]


def test_logarithms_are_exact_at_whole_powers():
    assert jnp.log2(np.float32(2.0 ** np.arange(-30, 31))).tolist() == list(range(-30, 31))
    assert jnp.log10(np.float32(10.0 ** np.arange(9))).tolist() == list(range(9))


@pytest.mark.parametrize("axes", [(0,), (0, 1), (0, 2), (1, 2), (0, 1, 2)])
def test_long_sums_are_accurate_along_any_axis(axes):
    with gf.default_device("cpu"):
        for x in (floats(200_003, 2, 3, low=0.1, high=0.1001), floats(3, 600, 700, low=0.1)):
            for view in (jnp.asarray(x), jnp.asarray(x.T).T):
                np.testing.assert_allclose(view.sum(axes), x.sum(axes, np.float64), rtol=1e-5)
        assert jnp.ones((20_000_000, 2)).sum(0).tolist() == [20_000_000] * 2


def test_sixteen_bit_floats_accumulate_in_float32():
    x = jnp.full(4096, 300, "float16")
    assert (jnp.mean(x), jnp.std(x.at[::2].set(-300))) == (300, 300)
    assert jnp.cumsum(jnp.ones(1024, "bfloat16"))[-1] == 1024


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int32", "bfloat16", "float64"])
def test_long_rows_sort_stably_in_every_dtype(dtype):
    x = (ints(2, 200) * 2**27 + ints(2, 200, seed=1) // 5).astype(dtype)
    np.testing.assert_array_equal(jnp.argsort(x), np.argsort(x.astype(float), kind="stable"))


@pytest.mark.parametrize("shape", [(3, 70), (90, 3001)], ids=str)
@pytest.mark.parametrize("dtype", ["int8", "uint32", "bfloat16", "float32", "float64"])
def test_sorted_values_are_those_of_the_stable_order(dtype, shape, device):
    pool = [-0.0, 0.0, np.nan, np.inf, -np.inf, -2.5, 1] if "float" in dtype else [-7, 0, 1, 100]
    x = np.random.default_rng(0).choice(pool, shape).astype(dtype)
    want = np.take_along_axis(x, np.argsort(x.astype(float), kind="stable"), 1).astype(float)
    got = np.asarray(gf.jit(jnp.sort)(x)).astype(float)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("combine", ["add", "mul", "min", "max"])
@pytest.mark.parametrize("size", [0, 5, 32, 300])
def test_running_totals_expand_to_what_numpy_computes(combine, size):
    x = floats(size, 2, low=0.9, high=1.1)
    x[size // 2 :: 1000, 0] = np.nan
    for reverse in (False, True):
        params = {"axis": 0, "reverse": reverse, "combine": combine}
        with gf.default_device("cpu"):
            got = cumulative_p.expand(jnp.asarray(x), **params)
        assert_same([got], [cumulative_p.forward(x, **params)])


@pytest.mark.parametrize(
    ("primitive", "values"),
    [
        (ew.integer_pow_p, np.int32([-3, -1, 0, 1, 2, 7, 100, 2**30 + 1])),
        (ew.gcd_p, np.int32([-(2**31), -12, 0, 1, 18, 1836311903, 1134903170])),
        (hypot_p, np.float32([0, -3, 4, 1e30, 1e-30, np.inf, np.nan])),
    ],
)
def test_expansions_match_numpy(primitive, values):
    x, y = np.meshgrid(values, values)
    with gf.default_device("cpu"):
        assert_same([primitive.expand(jnp.asarray(x), jnp.asarray(y))], [primitive.forward(x, y)])


def test_a_matmul_with_one_matrix_is_a_single_dot():
    program = gf.make_program(lambda x, w: (x @ w) ** 2)(floats(2, 3, 4), floats(4, 5))
    assert [eq.primitive.name for eq in program.equations] == ["dot", "mul"]


@pytest.mark.parametrize(
    ("use", "kind", "message"),
    [
        (lambda x: x + x.T, ValueError, "broadcast together"),
        (lambda x: x @ x, TypeError, "not 3 and 2"),
        (lambda x: x[:, :1] @ x.T, TypeError, "not 1 and 3"),
        (lambda x: x.reshape(4, -1), TypeError, r"fits float32\[2,3\]"),
        (lambda x: x.sum(2), ValueError, "an axis of an array with 2 axes"),
        (lambda x: x.sum((0, -2)), ValueError, "at most once"),
        (lambda x: x.sum(out=x), NotImplementedError, "immutable"),
        (lambda x: x[:0].max(), ValueError, "initial"),
        (lambda x: x.squeeze(0), ValueError, "size 1"),
        (lambda x: x == [1, 2, 3], TypeError, "numpy.array"),
        (lambda x: x.astype(int) ** -1, TypeError, "floating base"),
        (lambda x: x.astype("uint8") + 300, OverflowError, "fits in uint8"),
        (lambda x: jnp.array([2**40]), OverflowError, "int32"),
        (lambda x: jnp.arange(2**31, 2**31 + 2), OverflowError, "int32"),
        (lambda x: jnp.array([1, None]), TypeError, "NoneType"),
        (lambda x: jnp.array("1"), TypeError, "str"),
        (lambda x: jnp.array([x, x[0]]), ValueError, "one shape"),
        (lambda x: jnp.zeros(-1), ValueError, "not negative"),
        (lambda x: jnp.zeros(2.0), TypeError, "an integer"),
        (lambda x: jnp.zeros(x.argmax()), TypeError, "static_argnums"),
        (lambda x: jnp.arange(x.argmax()), TypeError, "static count"),
        (lambda x: jnp.stack([]), ValueError, "at least one"),
        (lambda x: jnp.split(x, 2, 1), ValueError, "divides 3"),
        (lambda x: jnp.einsum("ij->k", x), ValueError, "output labels"),
        (lambda x: jnp.einsum("ijk", x), ValueError, "3 axes"),
        (lambda x: jnp.einsum("ii", x), ValueError, "not 2 and 3"),
        (lambda x: jnp.pad(x, 1, "edge", constant_values=1), ValueError, "constant_values"),
        (lambda x: jnp.dot(x, x.T, precision="low"), ValueError, "precision"),
        (lambda x: jnp.put(x, 0, 1), ValueError, "inplace=False"),
    ],
)
def test_a_bad_argument_names_the_cause(use, kind, message):
    with pytest.raises(kind, match=message):
        gf.eval_shape(use, floats(2, 3))
