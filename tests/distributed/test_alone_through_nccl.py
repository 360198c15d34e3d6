"""A world of one that really exchanges: through NCCL on a GPU, and by copying elsewhere."""

import numpy as np
import pytest
import rank_programs

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.distributed import spmd


@pytest.fixture(autouse=True)
def exchanging(device, monkeypatch):
    if device.platform == "gpu":
        pytest.importorskip("nccl.bindings.nccl")
    monkeypatch.setenv("GENESIS_FN_EXCHANGE_ALONE", "1")


def exchanges(function, *args):
    kernels = gf.jit(spmd(function, "i")).explain(*args).kernels
    names = "psum", "pmax", "all_gather"
    return [name for kernel in kernels for name in names if name in str(kernel.ops)]


def test_each_collective_replays_in_one_graph_at_changing_addresses(device):
    def function(x):
        gathered = lax.all_gather(lax.pmean(x * 2, "i") + 1, "i")
        return lax.pmax(lax.psum_scatter(gathered * 3, "i"), "i")

    step = gf.jit(spmd(function, "i"))
    inputs = [gf.device_put(np.arange(1000, dtype="f") + n) for n in range(10)]
    for x, y in [(x, step(x)) for x in inputs * 2]:
        np.testing.assert_array_equal(y, (np.asarray(x) * 2 + 1) * 3)
    if device.platform == "gpu":
        (run,) = (y for y in step.trace(x)[0].program.derived.values() if hasattr(y, "replays"))
        assert run.replays and not run.stepwise


def test_collectives_run_eagerly_and_in_loops():
    def function(x):
        return lax.while_loop(lambda x: lax.psum(x[0], "i") < 9, lambda x: lax.psum(x * 2, "i"), x)

    np.testing.assert_array_equal(gf.jit(spmd(function, "i"))(jnp.ones(3)), [16, 16, 16])
    np.testing.assert_array_equal(spmd(lax.all_gather, "i")(jnp.ones(3), "i"), [[1, 1, 1]])


def test_every_dtype_and_training():
    rank_programs.check_dtypes()
    rank_programs.check_training()


def test_small_collectives_share_a_bucket_unless_one_needs_another():
    small, large = [np.ones(n, "f") for n in range(1, 40)], np.ones(1 << 18, "f")
    assert exchanges(lambda xs: [lax.pmean(x, "i") * 2 for x in xs], small) == ["psum"]
    assert exchanges(lambda xs: lax.all_gather(xs, "i"), small) == ["all_gather"]
    assert exchanges(lambda xs: lax.psum(xs, "i"), [large, *small, large]) == ["psum"] * 3
    assert exchanges(lambda xs: lax.psum(lax.pmean(xs, "i"), "i"), small) == ["psum"] * 2


def test_a_file_cannot_hold_an_exchange(tmp_path):
    with pytest.raises(TypeError, match=r"psum at .* needs the other ranks"):
        gf.export.save(tmp_path / "f", spmd(lambda x: lax.psum(x, "i"), "i"), np.ones(3))
