"""Short cuts that save eager time or start-up time give what the long way gives."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import genesis_fn as gf
import genesis_fn.numpy as jnp


@pytest.fixture(autouse=True)
def on_cpu():
    with gf.default_device("cpu"):
        yield


def run_fresh(code):
    prelude = "import sys, numpy as np, genesis_fn as gf, genesis_fn.numpy as jnp\n"
    subprocess.run([sys.executable, "-c", prelude + code], check=True)


def test_float32_work_loads_nothing_heavy():
    run_fresh(
        "with gf.default_device('cpu'):\n"
        "    gf.jit(gf.grad(lambda x: gf.nn.gelu(x).sum()))(jnp.ones(3))\n"
        "assert not {'ml_dtypes', 'scipy', 'triton', 'rich'} & set(sys.modules)"
    )


@pytest.mark.parametrize(
    "first_use",
    [
        "x = jnp.ones(2, 'bfloat16')",
        "x = jnp.ones(2, jnp.dtype('bfloat16'))",
        "import ml_dtypes; x = np.ones(2, ml_dtypes.bfloat16)",
        "x = gf.load(PATH)['x']",
    ],
)
def test_bfloat16_loads_on_any_first_use(first_use, tmp_path):
    gf.save(path := tmp_path / "x.safetensors", {"x": jnp.ones(2, jnp.bfloat16)})
    run_fresh(
        f"PATH = {str(path)!r}\nwith gf.default_device('cpu'):\n    {first_use}\n"
        "    slope = gf.jit(gf.grad(lambda x: (x * x).sum()))(x)\n"
        "assert slope.dtype == jnp.bfloat16 and slope.tolist() == [2, 2]"
    )


def test_equal_numbers_with_other_bits_or_types_stay_apart():
    x = jnp.ones(2)
    assert [np.signbit(x * zero)[0] for zero in (0.0, -0.0, 0)] == [False, True, False]
    assert [(jnp.arange(2) * two).dtype for two in (2, 2.0)] == [np.int32, np.float32]
    with pytest.raises(OverflowError):
        x * 2**70


def test_plain_indices_agree_with_numpy():
    x = np.arange(24).reshape(2, 3, 4)
    items = [0, -2, slice(None), slice(1, None, 2), slice(5, 9), slice(None, None, -1)]
    for index in itertools.chain(items, itertools.product(items, repeat=3)):
        np.testing.assert_array_equal(jnp.asarray(x)[index], x[index], strict=True)


@pytest.mark.parametrize("width", [(), (3,), (2, 200)])
@pytest.mark.parametrize("combine", ["add", "max"])
def test_scatter_and_gather_of_rows_of_any_width(width, combine):
    rng = np.random.default_rng(0)
    x, updates = rng.standard_normal((5, 7, *width)), rng.standard_normal((600, *width))
    index = rng.integers(0, 5, 600), rng.integers(0, 7, 600)
    expected = x.copy()
    {"add": np.add, "max": np.maximum}[combine].at(expected, index, updates)
    for transform in (gf.jit, lambda f: f):
        result = transform(lambda x: getattr(x.at[index], combine)(updates))(jnp.asarray(x))
        np.testing.assert_array_equal(result, expected)
        np.testing.assert_array_equal(transform(lambda x: x[index])(result), expected[index])
