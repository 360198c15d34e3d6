"""Convolutions are matmuls over windows that are never stored."""

import numpy as np
import pytest
from compiled import BF16, F32, assert_compiles_right, explain, normal, shaped, with_gradients

import genesis_fn as gf
from genesis_fn import lax

LAST = dict(dimension_numbers=("NHWC", "HWIO", "NHWC"))
CONVOLUTIONS = {
    "3x3": ((2, 8, 8, 16), (3, 3, 16, 16), (1, 1), "SAME", LAST),
    "1x1": ((2, 5, 5, 16), (1, 1, 16, 24), (1, 1), "VALID", LAST),
    "strided": ((2, 9, 10, 3), (3, 4, 3, 17), (2, 3), "SAME", LAST),
    "patches": ((2, 8, 9, 3), (4, 4, 3, 16), (4, 4), "VALID", LAST),
    "channels first": ((2, 5, 7, 6), (4, 5, 3, 2), (1, 2), [(0, 2), (1, 0)], {}),
    "cropped": ((1, 4, 9, 9), (4, 4, 2, 2), (1, 1), [(-1, 2), (3, -2)], {}),
    "dilated": ((2, 11, 9, 4), (3, 2, 4, 5), (2, 1), "SAME", LAST | dict(rhs_dilation=(2, 3))),
    "transposed": (
        (2, 4, 5, 4),
        (3, 3, 4, 5),
        (1, 1),
        [(2, 2)] * 2,
        LAST | dict(lhs_dilation=(2, 2)),
    ),
    "grouped": ((2, 6, 6, 12), (3, 3, 4, 18), (1, 1), "SAME", LAST | dict(feature_group_count=3)),
    "depthwise": ((2, 6, 6, 8), (3, 3, 1, 8), (2, 2), "SAME", LAST | dict(feature_group_count=8)),
    "1D": ((3, 17, 40), (20, 17, 5), (2,), [(4, 0)], {}),
}


def convolution(name):
    *shapes, strides, padding, options = CONVOLUTIONS[name]
    return lambda x, w: lax.conv_general_dilated(x, w, strides, padding, **options), shapes


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_is_right_both_ways(name, device):
    f, shapes = convolution(name)
    rng = np.random.default_rng(0)
    assert_compiles_right(with_gradients(f), *(normal(rng, *shape) for shape in shapes))


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)], ids=str)
def test_a_batched_convolution_in_bfloat16(axes, device):
    f, shapes = convolution("strided")
    rng = np.random.default_rng(0)
    args = [normal(rng, *[2] * (a == 0), *shape, dtype=BF16) for a, shape in zip(axes, shapes)]
    assert_compiles_right(with_gradients(gf.vmap(f, axes)), *args)


@pytest.mark.parametrize(
    ("start", "combine"), [(-np.inf, lax.max), (0.0, lax.add)], ids=["max", "sum"]
)
def test_pooling_is_right_both_ways(start, combine, device):
    def pool(x):
        return lax.reduce_window(x, start, combine, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    assert_compiles_right(with_gradients(pool), normal(np.random.default_rng(0), 2, 9, 8, 5))


@pytest.mark.parametrize("dtype", [BF16, F32])
@pytest.mark.parametrize("stride", [1, 2])
def test_windows_are_never_stored(stride, dtype):
    def layer(x, w):
        return gf.nn.relu(lax.conv_general_dilated(x, w, (stride, stride), "SAME", **LAST))

    x, w = shaped(128, 32, 32, 64, dtype=dtype), shaped(5, 5, 64, 64, dtype=dtype)
    assert len(explain(layer, x, w).kernels) == 1
    assert explain(with_gradients(layer), x, w).peak_bytes <= 6 * x.size * x.dtype.itemsize
