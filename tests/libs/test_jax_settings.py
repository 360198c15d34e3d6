"""What JAX programs set around their arithmetic: options, checkpoint policies and labels."""

import subprocess
import sys

import numpy as np
import pytest

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import checkpoint_policies as policies
from genesis_fn.test_util import check_grads


def test_config_changes_the_default_in_every_thread():
    script = """
import threading
import genesis_fn as gf
with gf.disable_jit(False):
    pass
gf.config.update("jax_enable_x64", False)
gf.config.update("jax_platform_name", "cpu")
gf.config.update("jax_disable_jit", True)
show = gf.jit(lambda x: print(float(x), x.device.platform))
show(gf.numpy.ones(()))
threading.Thread(target=lambda: show(gf.numpy.zeros(()))).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["1.0", "cpu", "0.0", "cpu"], done.stderr


@pytest.mark.parametrize(
    "action, kind, message",
    [
        (lambda: gf.config.update("jax_enable_x64", True), NotImplementedError, "dtype=float64"),
        (lambda: gf.config.update("jax_log_compiles", True), ValueError, "debug_nans"),
        (lambda: gf.config.update("jax_default_matmul_precision", "x"), ValueError, "float32"),
        (lambda: gf.pmap, AttributeError, r"distributed\.spmd"),
        (lambda: gf.named_scope(3).__enter__(), TypeError, "a string"),
        (lambda: gf.jit(bool)(1), gf.errors.TracerBoolConversionError, "bool"),
    ],
)
def test_what_cannot_be_done_says_what_can(action, kind, message):
    with pytest.raises(kind, match=message):
        action()


def test_a_scope_decorates_and_one_process_is_the_world():
    assert gf.named_scope("double")(lambda x: 2 * x)(3) == 6
    assert (gf.process_index(), gf.process_count()) == (0, 1)


def attention(x, w):
    h = jnp.tanh(x @ w)
    return jnp.sin(jnp.einsum("bik,bjk->bij", h, h)).sum()


@pytest.mark.parametrize("name", sorted(n for n in policies.__all__ if n.endswith("saveable")))
def test_a_policy_leaves_the_derivatives_alone(name):
    rng, function = np.random.default_rng(0), gf.checkpoint(attention, policy=vars(policies)[name])
    x, w = rng.normal(size=(2, 2, 3, 2)), rng.normal(size=(2, 2))
    with gf.default_device("cpu"):
        check_grads(function, (x[0], w), order=2)
        got, want = (gf.jit(gf.vmap(gf.grad(f), (0, None)))(x, w) for f in (function, attention))
    np.testing.assert_allclose(got, want)


def test_a_policy_spares_the_matmuls_that_it_keeps(device):
    x, w = np.ones((4, 256, 256), "f"), np.ones((256, 256), "f")

    def products(function):
        kernels = gf.jit(gf.value_and_grad(function, (0, 1))).explain(x, w).kernels
        return sum(kernel.flops for kernel in kernels) / (2 * x.size * 256)

    chosen = None, policies.dots_with_no_batch_dims_saveable, policies.dots_saveable
    extra = [products(gf.checkpoint(attention, policy=p)) - products(attention) for p in chosen]
    assert extra == [2, 1, 0]


def test_a_function_with_a_policy_keeps_its_gradient_in_a_file(tmp_path):
    x, w = np.linspace(-1, 1, 12).reshape(2, 3, 2), np.eye(2) / 2
    gf.export.save(tmp_path / "f", gf.checkpoint(attention, policy=policies.dots_saveable), x, w)
    with gf.default_device("cpu"):
        got = gf.grad(gf.export.load(tmp_path / "f"))(x, w)
        np.testing.assert_allclose(got, gf.grad(attention)(x, w))
