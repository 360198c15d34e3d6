"""What it means for two results of a primitive to agree."""

import numpy as np
from samplers import widened

import genesis_fn as gf
from genesis_fn.primitives.core.dtypes import KIND, real_part

TOLERANCE = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-12}


def tolerance(dtype):
    return TOLERANCE[real_part(dtype).name]


def assert_close(actual, expected, label):
    """Equal shapes, and values that are equal or, if inexact, within their dtype's rounding."""
    for got, wanted in zip(gf.tree.leaves(actual), gf.tree.leaves(expected), strict=True):
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert got.shape == wanted.shape, label
        if KIND[got.dtype] in "fc":
            bound, wanted = tolerance(got.dtype), widened(wanted)
            np.testing.assert_allclose(widened(got), wanted, bound, bound, err_msg=str(label))
        else:
            np.testing.assert_array_equal(got, wanted.astype(got.dtype), err_msg=str(label))


def of_inexact(case):
    """The case as a function of its inexact operands alone, and those operands."""
    positions = [n for n, x in enumerate(case.operands) if KIND[x.dtype] in "fc"]

    def function(*inexact):
        given = dict(zip(positions, inexact))
        return case(*(given.get(n, x) for n, x in enumerate(case.operands)))

    return function, [case.operands[n] for n in positions]
