"""The public tools for testing gradients."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.test_util import check_grads, strategies


@settings(max_examples=15)
@given(st.data(), strategies.pytrees())
def test_right_derivatives_of_any_tree_pass(data, tree):
    other = data.draw(strategies.like(tree))
    check_grads(partial(gf.tree.map, lambda x, y: jnp.sin(x) * y), (tree, other), order=1)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32, jnp.float64, jnp.complex64])
@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_a_wrong_derivative_fails(dtype, mode):
    f = gf.custom_jvp(jnp.sin)
    x = jnp.asarray([0.3, -0.4, 0.1], dtype)
    f.defjvps(lambda t, y, x: t * jnp.cos(x))
    check_grads(f, (x,), 1, [mode])
    f.defjvps(lambda t, y, x: -t * jnp.cos(x))
    with pytest.raises(AssertionError, match="finite differences give"):
        check_grads(f, (x,), 1, [mode])


def test_it_finds_a_fault_at_second_order_only():
    f = gf.custom_jvp(jnp.sin)
    f.defjvps(lambda t, y, x: t * lax.stop_gradient(jnp.cos(x)))
    check_grads(f, (1.0,), order=1)
    with pytest.raises(AssertionError, match="forward over forward derivative"):
        check_grads(f, (1.0,), order=2)


def test_a_nan_fails():
    with pytest.raises(AssertionError, match="nan"):
        check_grads(jnp.sqrt, (-1.0,), order=1)


@settings(max_examples=40)
@given(st.data(), st.sampled_from(["bool", "uint8", "int64", "float16", jnp.bfloat16]))
def test_arrays_keep_to_their_shape_dtype_and_bounds(data, dtype):
    x = data.draw(strategies.arrays((2, 3), dtype, min_value=-1, max_value=2))
    assert isinstance(x, gf.Array) and (x.shape, x.dtype) == ((2, 3), dtype)
    assert np.all(np.abs(np.asarray(x, float) - 0.5) <= 1.5)
