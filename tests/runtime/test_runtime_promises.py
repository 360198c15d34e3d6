"""What a caller may count on: index errors, donation, threads, interrupts and forks."""

import contextlib
import inspect
import itertools
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn.primitives.core import EAGER, state

X = np.arange(8, dtype=np.float32)
same = np.testing.assert_array_equal
pick = gf.jit(lambda x, i: x[i] + x)
double = gf.jit(lambda x: 2 * x)


def test_an_index_error_reaches_what_depends_on_it_and_nothing_else(device):
    x = jnp.asarray(X)
    earlier, unrelated = np.asarray(pick(x, np.int32(1))), double(x)
    with pytest.raises(IndexError, match=rf"size 8\n  at {__file__}"):
        derived = double(pick(x, np.int32(8))).reshape(2, 4)
        same(unrelated, 2 * X)
        same(double(unrelated), 4 * X)
        np.asarray(derived)
    same(pick(x, np.int32(1)), earlier)
    same(x, X)


def test_a_failed_value_fails_however_late_and_however_it_is_read(accelerator):
    bad = pick(X, np.int32(-9))
    for _ in range(20):
        bad = pick(bad, np.int32(0))
        double(X).block_until_ready()
    reads = np.asarray, str, gf.device_get, gf.block_until_ready, lambda x: gf.device_put(x, "cpu")
    for read in reads:
        with pytest.raises(IndexError):
            read(bad)


def test_results_are_never_overwritten_by_later_calls(device):
    f = gf.jit(lambda x: (x - x.mean(), (x * x).sum() + x))
    kept = [f(X + n) for n in range(20)]
    for n in range(20):
        f(-X - n)
    for n, (centred, shifted) in enumerate(kept):
        same(centred, X - 3.5)
        same(shifted, ((X + n) ** 2).sum() + X + n)


def test_a_later_write_to_a_numpy_argument_changes_nothing(device):
    batch, results = X.copy(), []
    for _ in range(4):
        results.append(gf.jit(lambda x: x)(batch))
        batch += 1
    same(results, X + np.arange(4)[:, None])


def test_donation_spares_whatever_shares_the_memory(device):
    f = gf.jit(lambda x, y: x[::-1] + y, donate_argnums=0)
    x = jnp.asarray(X)
    view, passed_through = x.reshape(2, 4), gf.jit(lambda x: x)(x)
    same(f(x, X), np.full(8, 7))
    same(view.ravel(), X)
    same(passed_through, X)
    with pytest.raises(RuntimeError, match="donated"):
        x + 1


@pytest.mark.parametrize("donated", [0, (0, 1)])
def test_one_array_may_be_donated_and_passed_again(device, donated):
    x = jnp.asarray(X)
    results = gf.jit(lambda x, y: (x + 1, y[::-1] * 2), donate_argnums=donated)(x, x)
    same(results, [X + 1, X[::-1] * 2])
    assert x.is_deleted()


def test_donated_arguments_may_be_returned_swapped_or_twice(device):
    f = gf.jit(lambda x, y: (y, x + y, x, x), donate_argnums=(0, 1))
    first = f(jnp.asarray(X), jnp.asarray(-2 * X))
    same(first, [-2 * X, -X, X, X])
    same(f(first[2], first[1]), [-X, 0 * X, X, X])
    same([first[0], first[3]], [-2 * X, X])


def test_a_donated_argument_is_whole_or_gone_after_a_failed_run(device):
    def fail(_):
        raise KeyError

    @partial(gf.jit, donate_argnums=0)
    def f(x):
        gf.debug.callback(fail, y := x + 1)
        return y

    x = jnp.asarray(X)
    with pytest.raises(KeyError):
        f(x)
    assert x.is_deleted() or np.array_equal(x, X)


def test_eager_rows_share_one_kernel(accelerator):
    table = np.arange(120, dtype=np.float32).reshape(20, 6)
    x = jnp.asarray(table)
    x[1], x[2:4, 1:3]
    with gf.profiler.profile() as profile:
        for n in range(1, 18):
            same(x[n], table[n])
            same(x[n : n + 2, n % 4 : n % 4 + 2], table[n : n + 2, n % 4 : n % 4 + 2])
    assert profile.totals["compile"] == 0


def test_eight_threads_trace_compile_and_call_at_once(device):
    shared, start = gf.jit(gf.grad(lambda x: (x * x).sum() * x.sum())), threading.Barrier(8)

    def work(number):
        own = gf.jit(lambda x: x * number + x.sum(), donate_argnums=0)
        start.wait()
        with gf.default_device(device):
            for step in range(20):
                x = X[: 6 + number % 2] + step
                same(shared(x), 2 * x * x.sum() + (x * x).sum())
                same(own(jnp.asarray(x)), x * number + x.sum())
                same(gf.vmap(jnp.negative)(x), -x)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


@contextlib.contextmanager
def interrupted_at(call):
    """Raise KeyboardInterrupt as the library enters its `call`th function. Gives the count."""
    calls = itertools.count()

    def hook(frame, event, _):
        ours = frame.f_globals.get("__name__", "").startswith("genesis_fn")
        # No Python code can guard the moment at which a finaliser or a block's exit begins.
        name, is_generator = frame.f_code.co_name, frame.f_code.co_flags & inspect.CO_GENERATOR
        cleans_up = name in ("__exit__", "delete", "forget", "_forget") or is_generator
        if event == "call" and ours and not cleans_up and next(calls) == call:
            raise KeyboardInterrupt

    sys.setprofile(hook)
    try:
        yield calls
    finally:
        sys.setprofile(None)


def test_an_interrupt_anywhere_leaves_the_library_usable(device):
    def loss(x):
        return gf.lax.scan(lambda c, y: (c + y * y, None), 0.0, gf.vmap(jnp.negative)(x))[0]

    x, settings = jnp.asarray(X), state.settings
    gf.jit(gf.grad(loss))(x)
    with interrupted_at(None) as calls:
        gf.jit(gf.grad(loss))(x)
    total = next(calls)
    # The first calls trace, most compile, and the last few run.
    for call in [*np.geomspace(1, total - 1, 24).astype(int), *range(total - 8, total)]:
        f = gf.jit(gf.grad(loss))
        with contextlib.suppress(KeyboardInterrupt), interrupted_at(call):
            f(x)
        assert (state.trace, state.settings, state.source) == (EAGER, settings, None)
        same(f(x), 2 * X)


def load_batch(seed):
    """A data loader's worker: it drops the arrays that it inherited, and computes on the CPU."""
    INHERITED.clear()
    with gf.default_device("cpu"):
        return np.asarray(gf.jit(lambda x: jnp.tanh(x @ x))(np.full((256, 256), seed, np.float32)))


INHERITED = []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_do_not_break_the_parent(device):
    INHERITED[:] = [double(X)]
    with gf.default_device("cpu"):
        gf.jit(lambda x: jnp.exp(x).sum())(np.zeros(1 << 22, np.float32))  # starts the threads
    with multiprocessing.get_context("fork").Pool(2) as workers:
        batches = workers.map_async(load_batch, [0, 1, 0]).get(60)
    assert [batch.mean() for batch in batches] == [0, 1, 0]
    same(double(INHERITED.pop()), 4 * X)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_told_that_the_gpu_is_its_parents(gpu):
    x = double(X)
    fork = multiprocessing.get_context("fork")
    with fork.Pool(1) as workers, pytest.raises(RuntimeError, match="spawn"):
        workers.apply_async(gf.device_put, (X, "gpu")).get(30)
    same(x, 2 * X)


def test_no_text_of_the_users_reaches_generated_source(device):
    text = 'MARK"""\nraise SystemExit #'
    odd = gf.Elementwise(text, np.negative, "-{0}", None, kinds="f", registered=False)
    names = {"odd": odd, "gf": gf, "text": text}
    body = "lambda d, MARK: {text: gf.debug.print(text) or odd(d[text])[d['i']].sum()}"
    f = gf.named_call(eval(compile(body, text, "eval"), names), name=text)
    f, args = gf.jit(f, static_argnums=1), ({text: X, "i": np.int32([1, 2])}, text)
    assert f(*args)[text] == -3
    source = f.explain(*args).source
    assert source and "MARK" not in source and "SystemExit" not in source
