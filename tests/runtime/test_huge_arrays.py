"""Arrays of more than 2**31 elements, and more than fits, on a real GPU."""

import numpy as np
import pytest

import genesis_fn as gf
import genesis_fn.numpy as jnp

ROWS, COLUMNS = 2**24 + 2**12, 128
SOME_ROWS = np.int32([0, 1, 2**23, 2**24 - 1, 2**24, 2**24 + 1, ROWS - 1])
same = np.testing.assert_array_equal


def pattern(xp, rows):
    return (rows[:, None] % 7 + xp.arange(COLUMNS) % 5).astype(xp.int8)


EXPECTED = pattern(np, SOME_ROWS)


def raw_rows(x):
    """`x[SOME_ROWS]`, read without any kernel."""
    x.block_until_ready()
    rows = np.empty((len(SOME_ROWS), *x.shape[1:]), x.dtype)
    for n, row in enumerate(SOME_ROWS):
        out = rows[n : n + 1]
        x.device.driver.download(x.block.address + int(row) * out.nbytes, out)
    return rows


@pytest.fixture
def huge(gpu):
    try:
        gpu.empty(gf.ArrayType((12 << 30,), np.dtype(np.uint8)))
    except MemoryError:
        pytest.skip("needs 12 GiB of GPU memory")
    return gf.jit(lambda: pattern(jnp, jnp.arange(ROWS)))()


def test_elementwise(huge):
    same(raw_rows(huge), EXPECTED)
    same(raw_rows(gf.jit(lambda x: 3 * x - 1)(huge)), 3 * EXPECTED - 1)


def test_reductions(huge):
    same(raw_rows(gf.jit(lambda x: x.sum(1))(huge)), EXPECTED.sum(1))
    columns = (np.arange(ROWS) % 7).sum() + ROWS * (np.arange(COLUMNS) % 5)
    same(gf.jit(lambda x: x.sum(0, dtype=jnp.int32))(huge), columns)
    assert gf.jit(lambda x: x.ravel().sum(dtype=jnp.int64))(huge).item() == columns.sum()


def test_gather(huge):
    same(huge[SOME_ROWS], EXPECTED)
    same(huge[ROWS - 1], EXPECTED[-1])
    same(huge.reshape(-1)[SOME_ROWS.astype(np.int64) * COLUMNS + 3], EXPECTED[:, 3])


def test_matmul(huge):
    w = (np.arange(COLUMNS * COLUMNS).reshape(COLUMNS, -1) % 17 == 0).astype(np.float16)
    product = gf.jit(lambda x, w: x.astype(jnp.float16) @ w)(huge, w)
    same(raw_rows(product), EXPECTED.astype(np.float16) @ w)


def test_more_than_fits_is_an_error_that_the_process_survives(gpu):
    held = jnp.ones((1000, 1000))
    with pytest.raises(MemoryError, match="largest buffers"):
        jnp.ones(1 << 38)
    assert held.sum() == 1e6
