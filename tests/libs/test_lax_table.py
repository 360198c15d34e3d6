"""Every name in `lax`, `ops` and `image`, against JAX."""

import sys

import numpy as np
import pytest
from api_table import bools, check, complexes, floats, ints, missing, row

from genesis_fn import image, lax, ops

X, Y, POSITIVE = floats(3, 4), floats(3, 4, seed=1), floats(3, 4, low=1.1, high=3)
UNIT, M, N = floats(3, 4, low=-0.9, high=0.9), ints(3, 4), ints(3, 4, low=1, high=5)
CUBE, TIES = floats(3, 4, 5), ints(2, 6, 7, low=0, high=3).astype("f")
NHWC = ("NHWC", "HWIO", "NHWC")


def index(n, dtype="int32"):
    return np.array(n, dtype)


def conv(x, w, *args, **kwargs):
    return row("conv_general_dilated", floats(*x), floats(*w, seed=1), *args, **kwargs)


def pool(x, start, name, *args):
    def call(lax, x):
        return lax.reduce_window(x, start, getattr(lax, name), *args)

    return row("reduce_window", x).but(call=call)


def gradient_of_max_pool(lax, x):
    """JAX's forward mode breaks ties in another order than its reverse mode, which we follow."""
    library = sys.modules[lax.__name__.split(".")[0]]
    return library.grad(
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2), (1, 2, 1), "SAME").sum()
    )(x)


def first_largest(lax, x, positions):
    def better(a, b):
        wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return lax.select(wins, a[0], b[0]), lax.select(wins, a[1], b[1])

    return lax.reduce((x, positions), (np.float32(-np.inf), np.int32(0)), better, (0, 2))


SMOOTH = "abs asinh atan cbrt ceil cos cosh erf erfc exp exp2 expm1 floor is_finite logistic neg"
LAX = [
    *(row(name, X) for name in f"{SMOOTH} sign sin sinh square tanh stop_gradient".split()),
    *(
        row(name, POSITIVE)
        for name in ["acosh", "digamma", "lgamma", "log", "log1p", "reciprocal", "rsqrt", "sqrt"]
    ),
    *(row(name, UNIT) for name in ["acos", "asin", "atanh", "erf_inv", "tan"]),
    *(
        row(name, X, Y)
        for name in [
            "add",
            "atan2",
            "complex",
            "div",
            "eq",
            "ge",
            "gt",
            "le",
            "lt",
            "max",
            "min",
            "mul",
            "ne",
            "sub",
        ]
    ),
    *(row(name, complexes(3)) for name in ("conj", "imag", "real")),
    *(
        row(name, M, N)
        for name in ["bitwise_and", "bitwise_or", "bitwise_xor", "div", "rem", "shift_left"]
    ),
    row("shift_right_logical", M, N),
    row("shift_right_arithmetic", M.astype("uint8"), N.astype("uint8")),
    row("bitwise_not", M),
    row("population_count", M),
    row("rem", X, POSITIVE),
    row("pow", POSITIVE, X),
    row("nextafter", X, Y).but(grad=False),
    row("integer_pow", POSITIVE, -3),
    row("round", np.float32([0.5, -2.5, 1.4, 0.49999997])),
    row("RoundingMethod", X.round() / 2).but(
        call=lambda lax, x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    ),
    row("clamp", -1.0, X, POSITIVE - 1),
    row("convert_element_type", X, "bfloat16"),
    row("bitcast_convert_type", X, "int32"),
    row("bitcast_convert_type", M, "uint8"),
    row("bitcast_convert_type", M.astype("int8"), "int32"),
    row("select", bools(3, 4), X, Y),
    row("select_n", ints(3, 4, low=0, high=3), X, Y, UNIT),
    row("optimization_barrier", {"x": X, "m": M}),
    # Shapes
    row("collapse", CUBE, 1),
    row("broadcast", X, (2,)),
    row("broadcast_in_dim", X[:, :1], (3, 2, 5), (0, 2)),
    row("broadcast_shapes", (3, 1), (2, 1, 4)).but(jit=False),
    row("broadcasted_iota", "float32", (2, 3), 1),
    row("iota", "int8", 4),
    row("full", (2,), 1.5),
    row("full_like", M, 2, shape=(2,)),
    row("concatenate", [X, Y], 1),
    row("expand_dims", X, (0, -1)),
    row("squeeze", X[:1], (0,)),
    row("reshape", X, (2, 6), (1, 0)),
    row("rev", X, (1,)),
    row("split", X, (1, 0, 3), axis=1),
    row("transpose", CUBE, (2, 0, 1)),
    row("pad", X, floats(), [(1, -1, 2), (-2, 3, 1)]),
    # Slices
    row("slice", X, (0, 1), (3, 4), (2, 2)),
    row("slice_in_dim", X, -3, None, 2, axis=1),
    row("index_in_dim", X, -1, 1, keepdims=False),
    row("dynamic_slice", CUBE, (index(-2), index(7), 0), (1, 2, 5)),
    row("dynamic_slice", X, np.array([1, 200], "uint8"), (2, 2)),
    row("dynamic_slice_in_dim", CUBE, index(-1), 2, 1, allow_negative_indices=False),
    row("dynamic_index_in_dim", X, index(9), 1, keepdims=False),
    row("dynamic_update_slice", CUBE, floats(3, 2, 2), (index(1), index(-3), index(4))),
    row("dynamic_update_slice_in_dim", X, Y[:, :2], index(1), 1),
    row("dynamic_update_index_in_dim", X, Y[0], index(-1), 0),
    # Order
    row("sort", X, 0),
    row("sort", (N, M // 5, X), num_keys=2),
    row("sort_key_val", N, X),
    row("top_k", TIES, 3),
    *(row(name, X, 2, 0) for name in ("approx_max_k", "approx_min_k")),
    *(row(name, TIES, 1, "int8") for name in ("argmax", "argmin")),
    row("top_k", X, 2, axis=0),
    *(
        row(name, X, 1, reverse=True)
        for name in ("cumlogsumexp", "cumsum", "cumprod", "cummax", "cummin")
    ),
    # Products
    row("dot", X, Y[0]),
    row("batch_matmul", CUBE, floats(3, 5, 2)),
    row("dot_general", CUBE, floats(5, 2, 4), (((2,), (0,)), ((1,), (2,)))),
    row("dot_general", M.astype("int8"), 99 * N.astype("int8"), ((1, 1), ((), ()))).but(
        call=lambda lax, x, y, _: lax.dot_general(x, y, (([1], [1]), ([], [])), None, "int32")
    ),
    row("Precision", X, Y.T).but(
        call=lambda lax, x, y: lax.dot(x, y, precision=lax.Precision.HIGHEST)
    ),
    row("conv", floats(2, 3, 7), floats(4, 3, 2), (2,), "SAME_LOWER"),
    conv((2, 7, 6, 3), (3, 2, 3, 4), (2, 1), "SAME", dimension_numbers=NHWC),
    conv((2, 3, 7, 6), (4, 3, 3, 2), (1, 2), [(2, -1), (0, 3)], (2, 1), (1, 2)),
    conv((2, 7, 6, 4), (3, 2, 2, 6), (1, 1), "VALID", None, None, NHWC, feature_group_count=2),
    conv((4, 3, 7), (6, 3, 2), (1,), "SAME", batch_group_count=2),
    conv((6, 3, 7, 2), (2, 4, 3, 3), (1, 2), "SAME", dimension_numbers=("WCHN", "HOWI", "CWNH")),
    conv((1, 2, 4, 3, 5), (2, 2, 2, 2, 2), (1, 2, 1), "SAME"),
    conv((1, 2, 2), (2, 2, 3), (1,), "VALID").but(grad=False),  # no window fits
    row("conv_transpose", floats(1, 4, 3, 2), floats(3, 4, 2, 3), (2, 3), "SAME"),
    row("conv_transpose", floats(1, 4, 3, 2), floats(1, 2, 2, 3), (3, 2), "SAME", (1, 2)),
    row("conv_transpose", floats(2, 4, 3), floats(2, 2, 3), (3,), "VALID", transpose_kernel=True),
    row("conv_dimension_numbers", (1,) * 4, (1,) * 4, ("WCHN", "HOWI", "CWNH")).but(jit=False),
    row("padtype_to_pads", (7, 8), (3, 4), (2, 3), "SAME").but(
        jit=False, call=lambda lax, *args: np.int32(lax.padtype_to_pads(*args))
    ),
    row(
        "conv_general_dilated_patches", floats(2, 5, 4, 3), (3, 2), (2, 1), "SAME", None, None, NHWC
    ),
    # Reductions
    *(row(f"reduce_{name}", CUBE, (0, 2)) for name in ("sum", "prod", "max", "min")),
    row("reduce_sum", M.astype("int8") * 14, (1,)),
    pool(floats(2, 6, 7), -np.inf, "max", (1, 3, 2), (1, 2, 1), "SAME"),
    pool(floats(2, 6, 7), np.inf, "min", (2, 2, 2), (1, 2, 2), [(0, 0), (1, 1), (0, 1)]),
    row("reduce_window", TIES).but(call=gradient_of_max_pool, grad=False),
    pool(CUBE, 0.0, "add", (1, 2, 2), (1, 1, 2), [(0, 0), (1, 0), (2, 1)], (1, 2, 1), (1, 1, 2)),
    pool(CUBE, 1.0, "mul", (1, 2, 3), (1, 1, 1), "VALID").but(grad=False),
    pool(CUBE, 0.5, "max", (1, 2, 3), (1, 1, 1), "SAME").but(grad=False),
    pool(M, 0, "bitwise_xor", (2, 3), (1, 1), "SAME"),
    pool(bools(3, 4), True, "bitwise_and", (1, 2), (1, 1), "SAME"),
    row("reduce", CUBE).but(call=lambda lax, x: lax.reduce(x, 0.0, lax.add, (0, 2))),
    row("reduce", CUBE).but(
        call=lambda lax, x: lax.reduce(x, 0.0, lambda a, b: a * b + a + b, [2])
    ),
    row("reduce", TIES, ints(2, 6, 7, low=0, high=99)).but(call=first_largest, grad=False),
]
IDS = np.array([2, 0, -1, 2, 5, 0], "int32")
OPS = [
    *(row(f"segment_{name}", floats(6, 2), IDS, 4) for name in ("sum", "max", "min")),
    row("segment_prod", floats(6, 2), IDS, 4).but(grad=False),
    row("segment_sum", ints(6), abs(IDS)).but(jit=False),
    row("segment_max", ints(6), abs(IDS).astype("uint8"), 3, mode="clip"),
]
IMAGE = [
    *(row("resize", floats(7, 4, 2), (3, 9, 2), m) for m in ("nearest", "bilinear", "cubic")),
    row("resize", floats(7, 4), (3, 9), "lanczos3", antialias=False),
    row("resize", ints(4, 5), (8, 3), "linear"),
    row("ResizeMethod", X).but(call=lambda m, x: m.resize(x, (5, 3), m.ResizeMethod.LANCZOS5)),
]
SQUARE = X @ X.T + 2 * np.eye(3, dtype="f") + floats(3, 3, low=0, high=0.1)
LINALG = [
    row("cholesky", SQUARE),
    row("eigh", SQUARE).but(call=lambda m, x: [abs(y) for y in m.eigh(x)]),
    row("qr", X.T, full_matrices=False),
    row("svd", X, compute_uv=False),
    row("triangular_solve", SQUARE, X.T),
    row("triangular_solve", SQUARE, X[:, 0], transpose_a=True, unit_diagonal=True),
    row("triangular_solve", SQUARE, X, left_side=True, lower=True, transpose_a=True),
    row("triangular_solve", SQUARE + 1j, complexes(3, 2), left_side=True, conjugate_a=True),
]
COLLECTIVES = (
    "all_gather all_to_all axis_index axis_size pmax pmean pmin ppermute psum psum_scatter"
)
TYPES = ["ConvDimensionNumbers", "PrecisionLike"]
CONTROL_FLOW = ["associative_scan", "cond", "fori_loop", "map", "scan", "switch", "while_loop"]
CONTROL_FLOW += ["custom_linear_solve", "custom_root"]


@pytest.mark.parametrize("case", LAX, ids=str)
def test_lax(case):
    check(case, lax, "jax.lax")


@pytest.mark.parametrize("case", LINALG, ids=str)
def test_lax_linalg(case):
    check(case, lax.linalg, "jax.lax.linalg")


@pytest.mark.parametrize("case", OPS, ids=str)
def test_ops(case):
    check(case, ops, "jax.ops")


@pytest.mark.parametrize("case", IMAGE, ids=str)
def test_image(case):
    check(case, image, "jax.image")


def test_every_name_has_a_row():
    assert not missing(lax, LAX, covered_elsewhere=[*CONTROL_FLOW, *COLLECTIVES.split(), *TYPES])
    assert not missing(lax.linalg, LINALG)
    assert not missing(ops, OPS) + missing(image, IMAGE)
