"""A result that joins a kernel because both read one array is still written in full."""

import numpy as np
import pytest

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax

X = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32)
ROWS = np.int32([0, 0, 3, 3, 1, 1, 1, 2])


def recurrence(x):
    decay = jnp.broadcast_to(jnp.exp(1j * x[7, :5] - 0.1), (7, 5))
    pair = decay, x[:7, :5].astype(jnp.complex64)
    states = lax.associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), pair)[1]
    return jnp.sin(states.real).sum()


def k_means(x):
    def step(centres, _):
        distances = ((x[:, None] - centres) ** 2).sum(-1)
        nearest = distances.argmin(1)
        counts = jnp.maximum(jnp.bincount(nearest, length=4), 1)
        return gf.ops.segment_sum(x, nearest, 4) / counts[:, None], distances

    return lax.scan(step, x[:4], length=3)


# The first result reads as many elements as `x` has, but some of them twice and others never.
CASES = {
    "gather": lambda x: (x[ROWS] * 2, jnp.sin(x)),
    "repeat": lambda x: (jnp.repeat(x[:4], 2, 0) * 2, jnp.sin(x)),
    "strided repeat": lambda x: (jnp.repeat(x[::2], 2, 0) * 2, jnp.sin(x)),
    "interleaving": gf.grad(recurrence),
    "rows stored along a summed axis": lambda x: k_means(x.ravel()[:90].reshape(30, 3)),
}


@pytest.mark.parametrize("name", CASES)
def test_compiled_results_are_the_eager_ones(name, device):
    with gf.default_device("cpu"):
        expected = gf.tree.leaves(CASES[name](jnp.asarray(X)))
    for got, want in zip(gf.tree.leaves(gf.jit(CASES[name])(X)), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
