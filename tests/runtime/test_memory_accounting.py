"""`gf.memory`, and what the library holds on to over a long run."""

import gc
import sys
import tracemalloc
import weakref
from functools import partial

import numpy as np
import pytest

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn.backends.gpu import pool
from genesis_fn.transforms import jit

MIB = 1 << 20


@pytest.fixture(autouse=True)
def no_earlier_garbage():
    gc.collect()


def megabytes(count):
    return gf.device_put(np.ones(count * MIB // 4, np.float32))


def test_allocated_follows_live_arrays(device):
    before = gf.memory.allocated()
    x = megabytes(3)
    view = x.reshape(3, -1)
    assert gf.memory.allocated() - before == 3 * MIB
    (buffer,) = [buffer for buffer in gf.memory.snapshot() if view.type in buffer.arrays]
    assert (buffer.nbytes, set(buffer.arrays)) == (3 * MIB, {x.type, view.type})
    del x
    assert gf.memory.allocated(device) - before == 3 * MIB
    view.delete()
    assert gf.memory.allocated(device.platform) == before


def test_release_empties_the_cache_and_functions_still_run(device):
    f, x = gf.jit(lambda x: (x @ x) @ (x @ x)), jnp.eye(64)
    f(x)
    assert gf.memory.cached() > 0
    gf.memory.release()
    assert gf.memory.cached() == 0
    np.testing.assert_array_equal(f(x), np.eye(64))


@pytest.mark.skipif(sys.platform != "linux", reason="the CPU's peak is reset through /proc")
def test_peak_counts_memory_that_came_from_the_cache(device):
    small, large = np.ones(40 * MIB, np.uint8), np.ones(48 * MIB, np.uint8)
    gf.memory.reset_peak()
    start = gf.memory.peak()
    gf.device_put(small)
    gf.device_put(large)
    assert gf.memory.peak() - start == pytest.approx(48 * MIB, abs=4 * MIB)
    gf.device_put([small, large])
    assert gf.memory.peak() - start == pytest.approx(88 * MIB, abs=4 * MIB)
    gf.memory.reset_peak()
    assert gf.memory.peak() == pytest.approx(start, abs=4 * MIB)


def test_checkpoint_lowers_the_measured_peak(accelerator):
    def deep(wrap, w, x):
        def block(x):
            for _ in range(4):
                x = jnp.tanh(x @ w)
            return x

        for _ in range(4):
            x = wrap(block)(x)
        return x.sum()

    def peak(wrap):
        w, x = gf.device_put((np.eye(128, dtype=np.float32), np.ones((128, 128), np.float32)))
        gf.memory.reset_peak()
        before = gf.memory.peak()
        gf.grad(partial(deep, wrap))(w, x)
        return gf.memory.peak() - before

    assert peak(gf.checkpoint) < peak(lambda block: block)


def test_training_holds_flat_memory(device):
    @partial(gf.jit, donate_argnums=0)
    def step(w, x, rows):
        loss, g = gf.value_and_grad(lambda w: jnp.tanh(x[rows] * w).sum())(w)
        return w - 1e-3 * g, loss

    def train(w, steps):
        for n in range(steps):
            w, loss = step(w, np.full((4, 8), n, np.float32), np.int32([n % 4, 0]))
        float(loss)
        sys._clear_type_cache()  # it fills up slowly with attribute names
        gc.collect()
        return w, gf.memory.allocated(), gf.memory.cached(), tracemalloc.get_traced_memory()[0]

    steps = 60 if device.platform == "interpreter" else 1000
    w = train(jnp.ones(8), 10)[0]
    tracemalloc.start()
    try:
        w, *early, early_host = train(w, steps)
        w, *late, late_host = train(w, steps)
    finally:
        tracemalloc.stop()
    assert late == early
    assert late_host - early_host < 4096 + 4 * steps


def test_dropping_a_function_frees_its_programs_and_constants(device):
    x = megabytes(1)
    before = gf.memory.allocated(), gf.memory.allocated("cpu")
    table = np.ones(x.shape, np.float32)
    f = gf.jit(lambda x: (x[:8] + (x * table)[:8]).sum())
    assert f(x) == 16
    program = weakref.ref(f.trace(x)[0].program)
    executables = [weakref.ref(y) for y in program().derived.values() if hasattr(y, "explain")]
    assert executables and gf.memory.allocated() >= before[0] + MIB
    del f
    gc.collect()
    assert program() is None and not any(executable() for executable in executables)
    after = gf.memory.allocated(), gf.memory.allocated("cpu")
    assert after == pytest.approx(before, abs=MIB // 8)


@pytest.mark.filterwarnings("ignore:.*traced:UserWarning")
def test_two_thousand_shapes_leave_the_caches_bounded():
    f = gf.jit(lambda x: x + 1)

    def objects_after(sizes):
        for size in sizes:
            assert f(np.zeros(size, np.int8)).shape == (size,)
        gc.collect()
        return len(gc.get_objects())

    with gf.default_device("cpu"):
        early, late = objects_after(range(1, 1200)), objects_after(range(1200, 2001))
    assert len(f._traced) == len(f._ready) == jit.MOST_SIGNATURES
    assert late - early < 400


def test_many_sizes_leave_the_pool_bounded(accelerator, monkeypatch):
    monkeypatch.setattr(pool, "LEAST_CACHE", 4 * MIB)
    gf.memory.reset_peak()
    data = np.zeros(2 * MIB, np.uint8)
    for size in range(1000, 2_001_000, 1000):
        gf.device_put(data[:size])
    assert gf.memory.cached() <= max(gf.memory.peak() // 2, 4 * MIB) + 2 * MIB


@pytest.fixture
def small_device(accelerator, monkeypatch):
    """The accelerator, with room for only 16 MiB more."""
    gf.memory.release()
    allocate = accelerator.driver.allocate
    limit = accelerator.pool.in_use + 16 * MIB

    def limited(size):
        if accelerator.pool.in_use + accelerator.pool.cached + size > limit:
            raise MemoryError
        return allocate(size)

    monkeypatch.setattr(accelerator.driver, "allocate", limited)


def test_cached_blocks_make_room(small_device):
    megabytes(10)
    assert gf.memory.cached() == 10 * MIB
    assert megabytes(12).nbytes == 12 * MIB


def test_out_of_memory_lists_buffers_and_loses_nothing(small_device):
    x = megabytes(6)
    before = gf.memory.allocated()
    with pytest.raises(MemoryError, match=r"6,291,456 bytes: float32\[1572864\]"):
        gf.jit(lambda x: (x + 1, x + 2))(x)
    assert gf.memory.allocated() == before
    assert x[:4].sum() == 4


HUGE = 10**7, 10**7


@pytest.mark.parametrize(
    "make",
    [
        lambda: jnp.zeros(HUGE),
        lambda: jnp.ones((10**6, 10**6)),
        lambda: jnp.zeros((2**40, 2**40)),
        lambda: jnp.arange(10**14, dtype=jnp.int64),
        lambda: jnp.eye(HUGE[0]),
        lambda: jnp.tile(jnp.ones(4), HUGE),
        lambda: gf.random.normal(gf.random.key(0), HUGE),
        gf.jit(lambda: jnp.ones(HUGE)),
        gf.jit(lambda: jnp.ones((2**40, 2**40)).cumsum(0)[-1, -1]),
    ],
)
def test_an_absurd_shape_is_refused_at_once(device, make):
    with pytest.raises(MemoryError):
        make()
    assert jnp.ones(4).sum() == 4
