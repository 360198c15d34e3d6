"""`vmap`."""

from functools import partial

import pytest
from checks import close, f32, normal, trees_close

import genesis_fn as gf
import genesis_fn.numpy as jnp


def test_axes_may_be_trees():
    def f(params, x):
        return {"y": params["w"] * x + params["b"], "b": params["b"]}

    w, b, x = normal(3, 4), normal(3), normal(4, 3)
    run = gf.vmap(f, ({"w": -1, "b": None}, 0), {"y": 1, "b": None})
    trees_close(run({"w": w, "b": b}, x), {"y": w * x.T + b[:, None], "b": b})


def test_keywords_are_mapped_and_shared_arguments_may_be_anything():
    run = gf.vmap(lambda fun, *, x: fun(x), in_axes=(None,))
    close(run(jnp.negative, x=f32([1.0, 2.0])), [-1.0, -2.0])


def test_axis_size_alone_repeats_the_result():
    for chunk_size in (None, 2):
        close(gf.vmap(lambda: 2.0, axis_size=3, chunk_size=chunk_size)(), [2.0, 2.0, 2.0])


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 7, 50])
def test_chunks_give_the_same_values_and_gradients(chunk_size):
    def run(w, x, **chunks):
        return gf.vmap(lambda w, x: (jnp.sin(x @ w), w.sum()), (None, 1), (1, None), **chunks)(w, x)

    args = normal(3, 2), normal(3, 7)
    for derived in (lambda f: f, partial(gf.jacrev, argnums=(0, 1))):
        trees_close(
            gf.jit(derived(partial(run, chunk_size=chunk_size)))(*args), derived(run)(*args)
        )
