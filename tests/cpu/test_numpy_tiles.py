"""Small programs, compiled as if they were large: cut into tiles, with every trick for size."""

import numpy as np
import pytest
from program_generator import case
from program_reference import Reference

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn
from genesis_fn.backends.cpu import block, costs, executable, folds, rewrites, tiling, views, writer

AS_IF_LARGE = {
    tiling: {
        "TILE_BYTES": 16,
        "WORTH_REBUILDING": 64,
        "OVERHEAD": 1e6,
        "OVERHEAD_OF_TWO": 1e6,
        "MOST_PARTIALS": 2,
    },
    costs: {"WORTH_THREADS": 0, "CALL": 1e-15},
    rewrites: {"SMALL": 2},
    block: {"WORTH_REPACKING": 2, "ROW_OF_COPIES": 4},
    folds: {"LONGEST_BLAS_SUM": 4, "SUM_BLOCK": 2},
    writer: {"WORTH_A_CALL": 2, "LONG_AXIS": 2, "MANY_STEPS": 1},
    views: {"LONG_AXIS": 2},
    executable: {"threads_for": lambda program: 2},
}


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    for module, values in AS_IF_LARGE.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    with gf.default_device("cpu"):
        yield


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_random_programs(first):
    for program in map(case, range(first, first + 30)):
        f = gf.jit(program.function())
        traced, operands = f.trace(*program.args)
        faults = Reference(traced.program, operands).disagreements(f(*program.args))
        assert not list(faults), program


def convolved(x, w):
    return lax.conv_general_dilated(
        x, w, (2, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


PROGRAMS = {
    "norm": (lambda x, g: nn.gelu(nn.standardize(x) * g), [(23, 7), (7,)]),
    "attention": (lambda q, k: nn.softmax(q @ k.mT) @ k, [(2, 13, 5), (2, 11, 5)]),
    "shared_mask": (
        lambda x, p: nn.softmax(jnp.where(p[:, None] < p + 1, x @ x.mT + p[:, None] * p, -9)) @ x,
        [(4, 70, 2), (70,)],
    ),
    "pairs": (lambda x: jnp.exp(-((x[:, None] - x) ** 2).sum(-1)), [(19, 3)]),
    "heads": (
        lambda x, w: jnp.tanh(x.reshape(30, 4) @ w).reshape(6, 5, 2, 2).max(1),
        [(6, 20), (4, 4)],
    ),
    "convolution": (lambda x, w: nn.relu(convolved(x, w)), [(5, 6, 6, 2), (3, 3, 2, 4)]),
    "along_rows": (lambda x: jnp.sort(jnp.cumsum(x, 1), 1) + jnp.argmax(x, 1)[:, None], [(9, 6)]),
    "pieces": (
        lambda x: jnp.concatenate([x[:, :2] * 2, jnp.pad(x, ((0, 0), (1, 2)))[:, ::-1]], 1),
        [(9, 6)],
    ),
    "lanes": (
        lambda x: jnp.take_along_axis(nn.log_softmax(x), x.argsort()[..., 1:3], -1),
        [(5, 3, 7)],
    ),
    "columns": (lambda x: jnp.sin(x[:, jnp.arange(12).reshape(3, 4) % 5]), [(9, 6, 2)]),
    "lookup": (lambda x: jnp.sin(x[jnp.arange(21) % 4]), [(4, 3)]),
    "loop": (lambda x: lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x - x.mean(0)), x), [(17, 5)]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_donating_gradient_step(name):
    f, shapes = PROGRAMS[name]

    def step(args):
        loss, grads = gf.value_and_grad(lambda args: jnp.sin(f(*args)).sum())(args)
        return [x - 0.1 * g for x, g in zip(args, grads)], loss

    args = [gf.device_put(np.random.default_rng(0).standard_normal(shape)) for shape in shapes]
    expected, compiled = step(args), gf.jit(step, donate_argnums=0)
    assert "tile" in compiled.explain(args).source
    for got, wanted in zip(*map(gf.tree.leaves, (compiled(args), expected))):
        np.testing.assert_allclose(got, wanted, atol=1e-10)
