"""DLPack for device arrays. The interpreter's memory is the host's, so NumPy can play the peer."""

import gc
import weakref

import numpy as np
import pytest

import genesis_fn as gf
import genesis_fn.numpy as jnp

X = np.arange(48, dtype=np.float32).reshape(6, 8)
overwrite = gf.jit(lambda x: x + 1, donate_argnums=0)


@pytest.fixture
def interpreter():
    with gf.default_device("interpreter"):
        yield gf.devices("interpreter")[0]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "bfloat16", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (6, 8)])
def test_a_capsule_round_trips_without_a_copy(accelerator, dtype, shape):
    x = gf.device_put(np.resize(X, shape).astype(jnp.dtype(dtype)))
    y = accelerator.from_dlpack(x, may_copy=False)
    assert y.type == x.type and y.tobytes() == x.tobytes()
    assert y.block.address == x.block.address or not x.size


def test_a_copy_can_be_asked_for(accelerator):
    x = gf.device_put(X)
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), X)
    with pytest.raises(BufferError, match="device"):
        x.__dlpack__(dl_device=(2, 5))


def test_exported_memory_is_not_reused_until_the_consumer_lets_go(interpreter):
    gc.collect()
    gf.memory.release()
    before, x = gf.memory.allocated(), gf.device_put(X)
    seen, copied = np.from_dlpack(x), np.from_dlpack(x, copy=True)
    assert seen.ctypes.data == x.block.address != copied.ctypes.data
    overwrite(x)
    del x
    gf.device_put([-X] * 4)
    gf.memory.release()
    np.testing.assert_array_equal([seen, copied], [X, X])
    del seen, copied
    gf.memory.release()
    assert gf.memory.allocated() <= before


def test_imported_memory_is_shared_kept_alive_and_never_overwritten(interpreter):
    source = X.copy()
    alive, x = weakref.ref(source), interpreter.from_dlpack(source)
    source[0, 0] = 7
    assert np.asarray(x)[0, 0] == 7
    view, expected = x.reshape(-1), source.copy()
    del source, x
    interpreter.wait()
    np.testing.assert_array_equal(view, expected.ravel())
    source = alive()
    np.testing.assert_array_equal(overwrite(view), expected.ravel() + 1)
    np.testing.assert_array_equal(source, expected)
    del source
    interpreter.wait()
    assert alive() is None


def test_a_loop_of_imports_holds_few_of_them(interpreter):
    sources = []
    for _ in range(100):
        source = X.copy()
        sources.append(weakref.ref(source))
        interpreter.from_dlpack(source)
    assert sum(source() is not None for source in sources) < 10


@pytest.mark.parametrize(
    "view",
    [X.T, X[::2, 1:], X[::-1, ::-3], X.ravel()[1:], np.broadcast_to(X[0], (3, 8))],
    ids=["transposed", "gaps", "reversed", "unaligned", "repeated"],
)
def test_memory_that_kernels_cannot_read_is_copied_or_refused(interpreter, view):
    x = interpreter.from_dlpack(view)
    np.testing.assert_array_equal(x, view)
    assert x.block.lender is None
    with pytest.raises(BufferError, match="contiguous memory"):
        interpreter.from_dlpack(view, may_copy=False)


def test_an_index_error_does_not_escape_through_a_capsule(accelerator):
    with pytest.raises(IndexError):
        gf.jit(lambda x, i: x[i])(X, np.int32(6)).__dlpack__()


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


def test_pytorch_shares_memory_both_ways(torch):
    for dtype in (torch.float32, torch.bfloat16, torch.bool):
        tensor = torch.tensor(X, device="cuda").to(dtype)
        back = torch.from_dlpack(jnp.from_dlpack(tensor, copy=False))
        assert back.data_ptr() == tensor.data_ptr() and torch.equal(back, tensor)
    tensor = torch.tensor(X, device="cuda")
    np.testing.assert_array_equal(jnp.from_dlpack(tensor[1:, 1:].T), X[1:, 1:].T)
    x = gf.device_put(X)
    through_interface = torch.as_tensor(x, device="cuda")
    assert through_interface.data_ptr() == x.block.address
    overwrite(x).block_until_ready()
    np.testing.assert_array_equal(through_interface.cpu(), X)


def test_each_side_waits_for_the_other_stream(torch):
    slow = gf.jit(lambda x, n: gf.lax.fori_loop(0, n, lambda _, x: x + 1, x))
    x = gf.device_put(np.zeros(1 << 22, np.float32))
    slow(x, 1).block_until_ready()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.zeros(1 << 22, device="cuda").min() == 0  # so nothing waits for a first load
        assert torch.from_dlpack(slow(x, 20_000)).min() == 20_000
        tensor = torch.zeros(1 << 22, device="cuda")
        torch.cuda._sleep(200_000_000)
        assert np.asarray(jnp.from_dlpack(tensor.fill_(3))).min() == 3


def test_cupy_shares_memory_both_ways(gpu):
    cupy = pytest.importorskip("cupy")
    x = gf.device_put(X)
    for seen in (cupy.from_dlpack(x), cupy.asarray(x)):
        assert seen.data.ptr == x.block.address == jnp.from_dlpack(seen).block.address
        np.testing.assert_array_equal(seen.get(), X)


def test_jax_shares_memory_both_ways(gpu, python):
    pytest.importorskip("jax")
    script = """
        import jax, numpy as np, genesis_fn as gf
        if jax.default_backend() == "gpu":
            x = gf.device_put(np.arange(8.0, dtype=np.float32))
            seen = jax.numpy.from_dlpack(x)
            back = gf.numpy.from_dlpack(seen)
            assert seen.unsafe_buffer_pointer() == x.block.address == back.block.address
            print(float(np.asarray(seen).sum()), float(np.asarray(back).sum()))
    """
    output = python(script, JAX_PLATFORMS="", XLA_PYTHON_CLIENT_PREALLOCATE="false").stdout
    if not output:
        pytest.skip("this JAX has no CUDA")
    assert output.split() == ["28.0", "28.0"]
