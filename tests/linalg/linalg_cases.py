"""Inputs and comparisons that the linear algebra tests share."""

import numpy as np

import genesis_fn as gf

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def normal(*shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng([seed, *shape])
    x = rng.standard_normal(shape)
    return np.asarray(
        x + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else x, dtype
    )


def adjoint(a):
    return a.conj().mT


def positive(*shape, dtype=np.float64):
    a = normal(*shape, shape[-1], dtype=dtype)
    return a @ adjoint(a) / max(shape[-1], 1) + np.eye(shape[-1], dtype=dtype)


def close(got, want, ulps=100):
    """Equal within `ulps` roundings of the largest element, and in shape, dtype and NaNs."""
    got, want = gf.tree.leaves(got), gf.tree.leaves(want)
    assert len(got) == len(want)
    for x, y in zip(map(np.asarray, got), map(np.asarray, want)):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        eps = np.finfo(y.dtype).eps if y.dtype.kind in "fc" else 0
        scale = np.abs(y[np.isfinite(y)]).max(initial=0)
        np.testing.assert_allclose(x, y, rtol=0, atol=ulps * eps * scale)
