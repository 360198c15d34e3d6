"""The benchmarks' programs, at their GPU sizes, need no more launches or stores than they did."""

from types import SimpleNamespace

import numpy as np
import pytest
from compiled import explain, shaped, stored_bytes

import genesis_fn as gf
from benchmarks import libraries, loops, variants, workloads  # noqa: F401  (they register their programs)
from benchmarks.registry import WORKLOADS

# At most: launches, and megabytes written.
LIMITS = {
    "tiny_call": (1, 0.01),
    "mlp_step": (11, 10),
    "small_gpt_step": (65, 78),
    "gpt2_step": (397, 8_800),
    "cnn_step": (19, 65),
    "norm_gelu_grad": (2, 75),
    "plain_attention_grad": (3, 55),
    "clipped_example_grads": (17, 10),
    "pinn_step": (11, 25),
    "nbody_step": (5, 33),
    "int8_decode": (25, 11),
    "ode_fit_step": (16, 70),
    "gru_step": (14, 160),
    "hmc_chains": (3, 1),
    "adaptive_ode": (1, 1),
    "policy_rollout": (2, 8),
    "kde_grad": (10, 10),
    "beam_pinn_step": (80, 290),
    "conjugate_gradient": (13, 26),
}
# Only shapes matter, and untouched zeros take neither time nor memory.
ZEROS = SimpleNamespace(
    standard_normal=lambda shape, dtype=float: np.zeros(shape, dtype),
    integers=lambda low, high, shape, dtype=int: np.zeros(shape, dtype),
    uniform=lambda low, high, shape: np.zeros(shape),
)


def plan(name):
    workload, library = WORKLOADS[name], libraries.jax_style_library("genesis_fn", "", "cpu")
    with gf.default_device("cpu"):
        step, state, data = workload.build(library, ZEROS, **workload.sizes["gpu"])
    args = gf.tree.map(lambda x: shaped(*x.shape, dtype=x.dtype), (state, *data))
    with gf.default_matmul_precision("tensorfloat32"):
        return explain(step, *args, donate_argnums=0)


@pytest.mark.parametrize("name", LIMITS)
def test_launches_and_stored_bytes(name):
    explanation, (launches, megabytes) = plan(name), LIMITS[name]
    assert len(explanation.kernels) <= launches
    assert stored_bytes(explanation) <= megabytes * 1e6


def test_a_tile_of_int8_weights_has_one_row_of_scales():
    matmuls = [kernel for kernel in plan("int8_1_token").kernels if "dot" in kernel.ops]
    assert matmuls and not any("// 64" in kernel.source for kernel in matmuls)


def test_every_main_workload_has_limits():
    assert {name for name, w in WORKLOADS.items() if w.suite == "main"} <= set(LIMITS)
