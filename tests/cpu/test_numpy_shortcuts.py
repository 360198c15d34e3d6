"""The quick ways that generated NumPy takes give what the general way gives."""

import itertools

import numpy as np
import pytest
import scipy.special
from threadpoolctl import threadpool_info, threadpool_limits

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, ops
from genesis_fn.backends.cpu import scalars
from genesis_fn.backends.cpu.writer import Arena
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.indexing import gather, scatter
from genesis_fn.primitives.random import threefry_p


@pytest.fixture(autouse=True)
def on_cpu():
    with gf.default_device("cpu"):
        yield


def awkward(dtype):
    if dtype.kind == "f":
        return np.array([np.nan, -np.inf, np.inf, -2.5, 0, 1, 1e-40, 3e38], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.append(ends, np.array([0, 3, -1, -7, 64]).astype(dtype))


@pytest.mark.parametrize("dtype", [np.dtype(code) for code in "?bBiIlLfd"], ids=str)
def test_ops_on_single_numbers_agree_with_ops_on_arrays(dtype):
    primitives = [p for p in (*scalars._FORMULAS, ew.not_p, ew.abs_p) if dtype.kind in p.kinds]

    def f(pair):
        x, y = pair
        return [p.bind(*[x < y, y, x][-p.arity :]) for p in primitives]

    pairs = tuple(map(jnp.asarray, np.array([*itertools.product(awkward(dtype), repeat=2)]).T))
    looped = gf.jit(lambda pairs: lax.scan(lambda _, pair: (None, f(pair)), None, pairs)[1])
    assert "[()] + " in looped.explain(pairs).source
    for primitive, got, expected in zip(primitives, looped(pairs), f(pairs), strict=True):
        np.testing.assert_array_equal(got, expected, str(primitive), strict=True)


def test_scalar_carries_may_change_places():
    def step(_, carry):
        a, b, _, row = carry
        return b, a + b, a, row * (a + b)

    state = expected = (*map(jnp.float32, (1, 2, 3)), jnp.ones(2))
    for n in range(5):
        expected = step(n, expected)
    looped = gf.jit(lambda state: lax.fori_loop(0, 5, step, state))(state)
    assert all(map(np.array_equal, looped, expected))


def test_the_arena_joins_what_is_freed_and_never_overlaps():
    rng, arena, live = np.random.default_rng(0), Arena(None), []
    for _ in range(300):
        live.append(arena.allocate(int(rng.integers(1, 500))))
        if rng.random() < 0.5:
            arena.free(live.pop(rng.integers(len(live))))
        spans = sorted((buffer.start, buffer.end) for buffer in live)
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans))
    for buffer in live:
        arena.free(buffer)
    assert arena.allocate(arena.size).start == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "uint32"])
def test_the_ends_of_an_order_need_no_sort(dtype):
    x = np.random.default_rng(0).integers(0, 30, (3, 200)).astype(float)
    if "float" in dtype:
        x[0, ::50], x[1, ::3], x[2] = np.nan, -0.0, -np.inf

    def f(x):
        return *lax.top_k(x, 7), jnp.argsort(x)[:, :5], jnp.argsort(x)[:, -9:]

    x = jnp.asarray(x).astype(dtype)
    assert "argsort" not in str([kernel.ops for kernel in gf.jit(f).explain(x).kernels])
    assert [y.tobytes() for y in gf.jit(f)(x)] == [y.tobytes() for y in f(x)]


@pytest.mark.parametrize("n", [1, 2, 9, 16])
def test_spectra_of_real_signals(n):
    def f(np, x):
        whole = np.fft.fft(x)
        return abs(np.fft.rfft(x)), whole[1:, : n // 2 + 2].imag, whole[:, ::2].real

    x = np.random.default_rng(0).standard_normal((3, n))
    for got, expected in zip(gf.jit(lambda x: f(jnp, x))(x), f(np, x)):
        np.testing.assert_allclose(got, expected, atol=1e-12, strict=True)


def test_erfinv_is_accurate_to_its_ends():
    near_one = 1 - np.arange(300) * 2.0**-24
    x = np.concatenate([np.linspace(-1, 1, 20001), near_one, [1e-30, 1.5, np.nan]]).astype("f4")
    expected = scipy.special.erfinv(x.astype(float))
    np.testing.assert_allclose(gf.jit(lax.erf_inv)(x), expected, rtol=6e-7)


def test_softplus_keeps_its_small_values():
    x = np.append(np.linspace(-80, 30, 5001), [np.inf, -np.inf, np.nan]).astype("f4")
    expected = np.log1p(np.exp(x.astype(float)))
    np.testing.assert_allclose(gf.jit(gf.nn.softplus)(x), expected, rtol=5e-7)


@pytest.mark.parametrize("transform", [gf.jit, lambda f: f])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize("bound", [2, 2**20, 2**31])
def test_integer_matmuls_are_exact_and_wrap(transform, dtype, bound):
    x, y = np.random.default_rng(0).integers(-bound, bound, (2, 40, 40)).astype(dtype)
    np.testing.assert_array_equal(transform(jnp.matmul)(x, y), x @ y, strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (5, 7)])
def test_few_random_words_are_hashed_as_many_are(shape):
    words = np.random.default_rng(0).integers(0, 2**32, (4, 1000), np.uint32)
    words[:, 0] = 2**32 - 1
    few = words[:, : int(np.prod(shape))].reshape(4, *shape)
    for got, many in zip(*(threefry_p(*map(np.asarray, x)) for x in (few, words))):
        np.testing.assert_array_equal(got, many[: got.size].reshape(shape), strict=True)


@pytest.mark.parametrize("transform", [gf.jit, lambda f: f])
@pytest.mark.parametrize("count", [5, 700])
@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("transposed", [False, True])
def test_lookups_out_of_range_in_any_layout(transform, count, axes, transposed):
    rng = np.random.default_rng(0)
    x, indices = rng.standard_normal((200, 6)), tuple(rng.integers(-120, 9, (axes, count), "i1"))

    def f(x, indices):
        x = x.T * 2 if transposed else x * 2
        found = gather(x, indices)
        return found, scatter(x, indices, found + 1, "add")

    found, total = transform(f)(jnp.asarray(x), tuple(map(jnp.asarray, indices)))
    x = x.T * 2 if transposed else x * 2
    expected = x.copy()
    for index, value in zip(zip(*indices), np.asarray(found)):
        inside = all(0 <= int(i) < n for i, n in zip(index, x.shape))
        np.testing.assert_array_equal(value, x[index] if inside else 0)
        if inside:
            expected[index] += value + 1
    np.testing.assert_array_equal(total, expected)


LONG_SUMS = {
    "dot": lambda x: x @ jnp.ones_like(x).at[0].set(x[0] * 10),
    "vector_by_matrix": lambda x: x @ (x[:, None] * jnp.full(3, 10.0)),
    "cumsum": lambda x: jnp.cumsum(x)[-1],
    "segment_sum": lambda x: ops.segment_sum(x, jnp.zeros(x.size, "int32"), 2)[0],
}


@pytest.mark.parametrize("transform", [gf.jit, lambda f: f])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_terms_are_not_added_one_by_one(transform, name):
    x = jnp.asarray(np.full(1_000_003, 0.1, np.float32))
    np.testing.assert_allclose(transform(LONG_SUMS[name])(x), x.size * 0.1, rtol=5e-5)


@pytest.mark.parametrize("reverse", [False, True])
def test_running_totals_of_long_rows(reverse):
    x = np.random.default_rng(0).integers(-9, 9, (2, 5, 300), np.int32)
    step = -1 if reverse else 1
    expected = x[:, ::step].cumsum(1)[:, ::step]
    np.testing.assert_array_equal(lax.cumsum(x, 1, reverse), expected)


@pytest.mark.parametrize(("n", "threads"), [(100, 1), (1000, 2)])
def test_blas_uses_its_threads_only_for_long_calls(n, threads):
    def count():
        return np.int32(min(x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"))

    def f(x):
        return gf.pure_callback(count, gf.ShapeDtypeStruct((), "int32")), jnp.linalg.inv(x) @ x

    gf.jit(f)(jnp.eye(2))  # SciPy's own BLAS is loaded before the limit is set
    with threadpool_limits(2, "blas"):
        assert gf.jit(f)(jnp.eye(n))[0] == threads


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
@pytest.mark.parametrize("shape", [(50, 20, 20), (40, 33, 17), (70, 7, 16), (9, 4, 61, 30)])
def test_a_middle_axis_is_folded_by_halves(shape, dtype):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(dtype)
    if dtype == "float32":
        x[::3, ..., -1, 2] = np.nan  # in the row that an odd length leaves over
    extremes = gf.jit(lambda x: (x.max(-2), x.min(-2)))
    with gf.default_device("cpu"):
        np.testing.assert_array_equal(extremes(x), (x.max(-2), x.min(-2)))
        assert ".reduce(" not in extremes.explain(x).source


@pytest.mark.parametrize(("count", "n"), [(8, 2), (30, 4), (200, 6)])
def test_a_stack_of_small_matrices_gives_what_each_does_alone(count, n):
    def results(a):
        return jnp.linalg.cholesky(a), jnp.linalg.solve(a, a[::-1]), *jnp.linalg.slogdet(a)

    a = np.random.default_rng(0).standard_normal((count, n, n))
    a = a @ a.mT + np.eye(n)
    a[1:3, -1, -1] = -1, np.nan
    with gf.default_device("cpu"):
        stacked = gf.jit(gf.vmap(results))
        for got, wanted in zip(stacked(a), zip(*map(results, jnp.asarray(a)))):
            np.testing.assert_allclose(got, np.stack(wanted), rtol=1e-10, atol=1e-12)
        assert not any("cholesky" in kernel.ops for kernel in stacked.explain(a).kernels)
