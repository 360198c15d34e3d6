"""What generated NumPy promises: its memory, its threads and its source."""

import gc
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn
from genesis_fn.backends import observe


@pytest.fixture(autouse=True)
def on_cpu():
    with gf.default_device("cpu"):
        yield


def normal(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))


def address(x):
    return np.asarray(x).ctypes.data


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def attention(q, k, v):
    causal = jnp.arange(q.shape[-2])[:, None] >= jnp.arange(q.shape[-2])
    return (nn.softmax(jnp.where(causal, q @ k.mT, -1e30)) @ v).sum()


def energy(x):
    return lax.rsqrt(((x[:, None] - x) ** 2).sum(-1) + 0.1).sum()


def test_a_later_call_leaves_results_alone():
    f = gf.jit(
        lambda x: (
            x * 2,
            (x + 1).T,
            x[1:],
            x,
            jnp.zeros(3),
            lax.fori_loop(0, 3, lambda _, y: y + 1, x),
        )
    )
    first = f(normal(4, 5))
    expected = [np.array(y) for y in first]
    f(normal(4, 5, seed=1))
    assert all(map(np.array_equal, first, expected))


def test_a_donated_array_is_updated_in_place():
    f = gf.jit(lambda x, i: x.at[i].add(1.0), donate_argnums=0)
    x = jnp.asarray(np.zeros((1000, 100), np.float32)) + 0
    before = address(x)
    y = f(x, 3)
    assert address(y) == before
    assert y.sum() == y[3].sum() == 100


@pytest.mark.parametrize("share", [np.asarray, jnp.transpose, gf.jit(lambda x: x), np.from_dlpack])
def test_donated_memory_that_is_shared_is_not_written(share):
    x = normal(6, 6) + 0
    other = share(x)
    expected = np.array(other)
    gf.jit(lambda x: x + 1, donate_argnums=0)(x)
    np.testing.assert_array_equal(other, expected)


def test_one_array_as_a_donated_and_a_plain_argument():
    x = normal(8) + 0
    expected = np.asarray(x) * 2 + np.asarray(x)[::-1]
    np.testing.assert_array_equal(
        gf.jit(lambda a, b: a * 2 + b[::-1], donate_argnums=0)(x, x), expected
    )


def test_a_failed_call_loses_what_it_may_have_overwritten():
    x = normal(4) + 0
    with pytest.raises(IndexError):
        gf.jit(lambda x, i: (x + 1).at[i].set(0.0), donate_argnums=0)(x, 9)
    assert x.is_deleted()


@pytest.mark.parametrize(
    "step",
    [
        lambda a, b: (b, a),
        lambda a, b: (b + 1, a * 2),
        lambda a, b: (a.T, a),
        lambda a, b: (a[::-1] + a, b @ a),
        lambda a, b: (a.at[0].set(a[1]).at[1].set(a[0]), b - a[0]),
        lambda a, b: lax.cond(a[0, 0] > b[0, 0], lambda: (b, a), lambda: (a.at[0].add(3.0), a)),
    ],
)
def test_carries_and_donated_state_may_change_places(step):
    state = expected = normal(3, 3) * 0.5, normal(3, 3, seed=1) * 0.5
    for _ in range(3):
        expected = [jnp.array(np.array(x)) for x in step(*expected)]
    looped = gf.jit(lambda s: lax.fori_loop(0, 3, lambda _, s: step(*s), s))(state)
    donating = gf.jit(step, donate_argnums=(0, 1))
    for _ in range(3):
        state = donating(*state)
    np.testing.assert_allclose([looped, state], [expected, expected], rtol=1e-5)


def test_a_loop_updates_its_carry_in_place():
    def fill(x):
        def step(i, x):
            return lax.cond(i % 2 == 0, lambda x: x.at[i].set(x[i - 1] + 1), lambda x: x, x)

        return lax.fori_loop(1, 10, step, x)

    x = jnp.zeros((1000, 50))
    assert gf.jit(fill).explain(x).peak_bytes < 1.1 * x.nbytes


def test_the_gradient_of_a_lookup_in_a_loop_updates_one_row():
    def total(x):
        return lax.scan(lambda t, i: (t * x[i].sum(), None), 1.0, jnp.arange(5))[0]

    x = normal(1000, 50)
    assert gf.jit(gf.grad(total)).explain(x).peak_bytes < 1.1 * x.nbytes


@pytest.mark.parametrize(
    ("f", "shapes", "whole"),
    [(attention, [(8, 1024, 16)] * 3, 8 * 1024**2 * 4), (energy, [(2003, 3)], 2003**2 * 4)],
)
def test_pairwise_values_are_never_stored(f, shapes, whole):
    args = [normal(*shape, seed=n) for n, shape in enumerate(shapes)]
    with threadpool_limits(2):
        compiled = gf.jit(gf.grad(f))
        claimed = compiled.explain(*args).peak_bytes
    assert claimed < whole * 0.75
    measured = []  # a new thread has no working memory yet
    call = gf.default_device("cpu")(lambda: compiled(*args))
    thread = threading.Thread(target=lambda: measured.append(peak_of(call)))
    thread.start()
    thread.join()
    assert claimed <= measured[0] < claimed + (1 << 20)
    expected = gf.grad(f)(*args)
    np.testing.assert_allclose(compiled(*args), expected, atol=1e-4 * abs(expected).max())


def test_a_mask_that_heads_share_is_never_stored():
    def peak(length):
        x = gf.ShapeDtypeStruct((8, length, 16), "float32")
        with threadpool_limits(2):
            return gf.jit(gf.grad(attention)).explain(x, x, x).peak_bytes

    assert peak(40_000) < 11 * peak(4000)


def test_the_logits_of_a_cross_entropy_are_never_stored():
    def loss(w, x, y):
        return jnp.take_along_axis(nn.log_softmax(x @ w), y[:, None], 1).mean()

    args = normal(16, 5000), normal(4096, 16), jnp.arange(4096)
    with threadpool_limits(2):
        assert gf.jit(gf.grad(loss)).explain(*args).peak_bytes < 4096 * 5000 * 4 / 3


def test_a_warm_call_allocates_only_its_results():
    f, x = gf.jit(lambda x: nn.gelu(x - x.mean(-1, keepdims=True)).sum(0)), normal(2000, 500)
    f(x)
    assert peak_of(lambda: f(x)) < x.nbytes / 20


def test_working_memory_goes_with_its_function():
    def run_and_drop():
        f = gf.jit(lambda x: jnp.cumsum(jnp.tile(x, 4000) + 1)[::1000])
        f(normal(1000))
        held.append(tracemalloc.get_traced_memory()[0])
        del f
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])

    held = []
    thread = threading.Thread(target=peak_of, args=[gf.default_device("cpu")(run_and_drop)])
    thread.start()
    thread.join()
    assert held[0] - held[1] > 16e6


def test_the_number_of_threads_does_not_change_the_bits():
    x, results = normal(1500, 3), []
    for threads in (1, 2, 5):
        with threadpool_limits(threads):
            f = gf.jit(gf.value_and_grad(energy))
            assert f"{threads} at a time" in str(f.explain(x))
            results.append(np.append(*f(x)))
    assert all(np.array_equal(results[0], other) for other in results)


def test_calls_from_several_threads_and_blas_keeps_its_own():
    before = threadpool_info()
    f, inputs = gf.jit(gf.grad(energy)), [normal(600, 3, seed=n) for n in range(4)]
    expected, results = [f(x) for x in inputs], {}

    def work(n):
        results[n] = [f(inputs[n]) for _ in range(5)]

    threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(np.array_equal(y, expected[n]) for n in range(4) for y in results[n])
    assert threadpool_info()[: len(before)] == before


@pytest.mark.parametrize("position", [0, -1])
def test_an_error_in_a_tile_reaches_the_caller(position):
    index = jnp.zeros(1 << 20, jnp.int32).at[position].set(7)
    f = gf.jit(lambda x, i: jnp.exp(x[i]))
    assert "tiles" in str(f.explain(normal(5), index))
    with pytest.raises(IndexError, match="index 7"):
        f(normal(5), index)


def test_a_callback_may_keep_its_arguments_and_call_other_functions():
    kept, inner = [], gf.jit(lambda x: (x + 1) * (x + 2))

    def host(x):
        kept.append(x)
        return np.asarray(inner(x))

    def step(x, _):
        square = x * x
        return gf.pure_callback(host, x, x + 1) * 0 + square + 1, None

    assert gf.jit(lambda x: lax.scan(step, x, length=3)[0])(jnp.ones(2))[0] == 26
    assert [x[0] for x in kept] == [2, 3, 6]


@pytest.mark.parametrize("size", [4, 1 << 20])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_no_floating_point_warnings(size, dtype):
    def f(x):
        return jnp.log(x - 1) + 1 / x + jnp.exp(x + 1000)

    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        assert np.isnan(gf.jit(f)(jnp.zeros(size, dtype))).all()
        assert np.isnan(f(jnp.zeros(size, dtype))).all()


@pytest.mark.parametrize("transform", [gf.jit, lambda f: f])
@pytest.mark.parametrize(("shape", "axes"), [((2_000_003, 5), 0), ((3000, 2, 3000), (0, 2))])
def test_long_sums_round_little(transform, shape, axes):
    x = jnp.asarray(np.full(shape, 0.1, np.float32))
    totals = transform(lambda x: x.sum(axes))(x)
    np.testing.assert_allclose(totals, x.size / totals.size * 0.1, rtol=2e-5)


@pytest.mark.parametrize("transform", [gf.jit, lambda f: f])
def test_sums_of_a_few_thousand_equal_terms_round_little(transform):
    x = jnp.asarray(np.full((3, 4000), 1.46, np.float32))
    np.testing.assert_allclose(transform(lambda x: x.sum(1))(x), 5840, rtol=2e-6)
    product = transform(lambda x: x[0] @ jnp.broadcast_to(x[0, 0], 4000))(x)
    np.testing.assert_allclose(product, 5840 * 1.46, rtol=2e-6)


def test_select_keeps_every_bit():
    special = np.array([np.nan, -0.0, np.inf, 1e-45], np.float32)
    x, y, c = np.tile(special, 300), np.tile(special[::-1], 300), np.arange(1200) % 3 == 0
    for a, b in ((x, y), (x, 0.0), (0.0, y), (x, -0.0)):
        got = gf.jit(lambda c: jnp.where(c, a, b))(c)  # noqa: B023
        assert got.tobytes() == np.where(c, a, b).tobytes()


def test_names_from_users_stay_out_of_the_source():
    def forward(x, label):
        return x + 1

    forward.__name__ = "mischief"
    op = gf.Primitive("mischief\nop", forward=forward, registered=False)
    f = gf.jit(lambda x: op(x, label="mischief'"))
    assert f(jnp.ones(2))[0] == 2
    assert "mischief" not in f.explain(jnp.ones(2)).source


def test_explain_and_the_profiler_see_the_same_kernels():
    f, x = gf.jit(lambda x: jnp.tanh(x @ x.T)), normal(8, 16)
    kernels = f.explain(x).kernels
    assert [k.flops for k in kernels] == [2 * 8 * 8 * 16, 0]
    assert "matmul(" in kernels[0].source and __file__ in str(kernels[0].lines[0])
    observe.recordings.append(events := [])
    try:
        f(x)
    finally:
        observe.recordings.pop()
    assert [event.kernel.ops for event in events if event.kernel] == [k.ops for k in kernels]
