"""Short forms that the tests of transformations share."""

import numpy as np

import genesis_fn as gf
import genesis_fn.numpy as jnp


def f32(values):
    return jnp.asarray(np.asarray(values, dtype=np.float32))


def i32(values):
    return jnp.asarray(np.asarray(values, dtype=np.int32))


def plain_and_jitted(fn):
    return fn, gf.jit(fn)


def close(got, want, rtol=1e-5, atol=1e-6):
    got, want = np.asarray(got), np.asarray(want, dtype=np.float64)
    assert got.shape == want.shape
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=rtol, atol=atol)


def exact(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    np.testing.assert_array_equal(got, want)


def f64(values):
    return jnp.asarray(np.asarray(values, dtype=np.float64))


def normal(*shape, seed=0, dtype=np.float64):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


def trees_close(got, want, **tolerances):
    assert gf.tree.structure(got) == gf.tree.structure(want)
    for x, y in zip(gf.tree.leaves(got), gf.tree.leaves(want)):
        close(x, y, **tolerances)


def looped(fun, *args):
    """What `vmap(fun)(*args)` should give."""
    rows = [fun(*lane) for lane in zip(*args)]
    return gf.tree.map(lambda *lanes: np.stack(lanes), *rows)


def ops(program):
    """The name of every op in a program, at any depth."""
    for eq in program.equations:
        yield eq.primitive.name
        for name, value in eq.params.items():
            for nested in program.within({} if name == "careful" else {name: value}):
                yield from ops(nested)
