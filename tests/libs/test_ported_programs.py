"""JAX programs give JAX's results after their imports are changed."""

import re
import sys
import types
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from api_table import assert_same

import genesis_fn as gf

SOURCE = Path(__file__).with_name("programs_for_jax.py")
NAMES = ["llama", "vae", "kalman", "gaussian_process", "graph_network"]


@cache
def programs(library):
    text = SOURCE.read_text(encoding="utf-8")
    text = re.sub(r"(?m)^import jax$", "import jax as jax", text)
    text = re.sub(r"(?m)^(import|from) jax\b", rf"\1 {library.__name__}", text)
    module = sys.modules[f"programs_on_{library.__name__}"] = types.ModuleType(
        f"programs_on_{library.__name__}"
    )
    exec(compile(text, SOURCE, "exec"), vars(module))
    return module.PROGRAMS


def prepared(library, name):
    """The loss with its gradient, the parameters, and two examples."""
    loss, params, example = programs(library)[name](library.random.key(0))
    examples = np.stack([example, np.asarray(example)[::-1]])
    return library.value_and_grad(loss, has_aux=True), params, examples


@cache
def expected(name):
    jax = pytest.importorskip("jax")
    quick = {"xla_backend_optimization_level": 0}

    def everything():
        loss, params, example = programs(jax)[name](jax.random.key(0))
        examples = jax.numpy.stack([example, example[::-1]])
        return jax.vmap(jax.value_and_grad(loss, has_aux=True), (None, 0))(params, examples)

    programs(jax)
    return jax.tree.leaves(jax.device_get(jax.jit(everything, compiler_options=quick)()))


@pytest.mark.parametrize("name", NAMES)
def test_eagerly_and_under_vmap(name):
    with gf.default_device("cpu"):
        step, params, examples = prepared(gf, name)
        one = gf.tree.leaves(step(params, gf.numpy.asarray(examples[0])))
        both = gf.tree.leaves(gf.vmap(step, (None, 0))(params, examples))
    assert_same(one, [y[0] for y in expected(name)], tolerance=2e-4)
    assert_same(both, expected(name), tolerance=2e-4)


@pytest.mark.parametrize("name", NAMES)
def test_compiled(name, device):
    with gf.default_device("cpu"):
        _, params, examples = prepared(gf, name)
    step = gf.value_and_grad(programs(gf)[name](gf.random.key(0))[0], has_aux=True)
    both = gf.jit(gf.vmap(step, (None, 0)))(gf.device_put(params, device), examples)
    assert_same(gf.tree.leaves(both), expected(name), tolerance=2e-4)
