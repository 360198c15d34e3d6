"""Each primitive, compiled for each device, gives what it gives eagerly on the CPU.

Compiling is the cost here, so one jitted function holds many cases.
"""

import itertools
from random import Random

import ml_dtypes
import numpy as np
import pytest
from agreement import assert_close, of_inexact, tolerance
from samplers import (
    AUTOMATIC,
    DTYPES,
    PRIMITIVES,
    SAMPLED,
    SAMPLERS,
    Case,
    dtypes_of,
    elementwise,
    sample,
    widened,
)

import genesis_fn as gf
from genesis_fn.primitives.core.dtypes import FLOAT32, KIND

REAL_DTYPES = [dtype for dtype in DTYPES if KIND[dtype] != "c"]
ZERO_SIGN_IS_OPEN = ("maximum", "minimum", "relu")  # NumPy's choice depends on the processor


@pytest.fixture(autouse=True)
def also_compile_for_hopper(monkeypatch):
    monkeypatch.setenv("GENESIS_FN_COMPILE_FOR", "90")


def compare(calls, device, check=assert_close):
    """`calls` are `(label, function, operands)`. Equal operands are passed once."""
    arrays = {id(x): x for _, _, operands in calls for x in operands}

    def run_all(arrays):
        return [function(*(arrays[id(x)] for x in operands)) for _, function, operands in calls]

    with gf.default_device("cpu"):
        expected = run_all(arrays)
    failures = []
    actual = gf.jit(run_all)(gf.device_put(arrays, device))
    for (label, _, _), got, wanted in zip(calls, actual, expected):
        try:
            assert gf.tree.map(lambda y: y.type, got) == gf.tree.map(lambda y: y.type, wanted), (
                label
            )
            check(got, wanted, label)
        except AssertionError as failure:
            failures.append(str(failure))
    assert not failures, "\n".join(failures)


def plain(case):
    return case, case, case.operands


def derivatives(case):
    function, primals = of_inexact(case)

    def both_modes(*primals):
        results, pushed = gf.jvp(function, primals, primals)
        return pushed, gf.vjp(function, *primals)[1](results)

    return f"derivatives of {case}", both_modes, primals


def batched(case):
    return f"vmap of {case}", gf.vmap(case), [np.stack([x, np.flip(x)]) for x in case.operands]


def elementwise_cases(dtype):
    names = [name for name in AUTOMATIC if dtype in dtypes_of(name)]
    return [Case(PRIMITIVES[n], *elementwise(n, Random(n), dtype, (37,))) for n in names]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_elementwise_values(dtype, device):
    compare([plain(case) for case in elementwise_cases(dtype)], device)


def test_elementwise_derivatives_in_float32(device):
    compare([derivatives(case) for case in elementwise_cases(FLOAT32)], device)


def special_values(dtype):
    if KIND[dtype] == "b":
        return np.array([False, True])
    if KIND[dtype] == "f":
        limits = ml_dtypes.finfo(dtype)
        positive = [0.0, 0.5, 1.0, 2.5, 3.0, 200.0, np.inf, limits.max, limits.tiny]
        return np.array([np.nan, *positive, *(-float(x) for x in positive)], np.float64).astype(
            dtype
        )
    limits, bits = np.iinfo(dtype), 8 * dtype.itemsize
    negative = [-1, -2, -7, limits.min, limits.min + 1] if limits.min else []
    return np.array([0, 1, 2, 7, bits - 1, bits, bits + 1, limits.max, *negative], dtype)


def assert_same_meaning(got, wanted, case):
    """NaNs, infinities and the signs of zeros are the same; only a subnormal may be flushed."""
    got, wanted = np.asarray(got), np.asarray(wanted)
    if KIND[got.dtype] == "c":
        assert_same_meaning(got.imag, wanted.imag, case)
        got, wanted = got.real, wanted.real
    same = got == wanted
    if KIND[got.dtype] == "f":
        bound, tiny = tolerance(got.dtype), float(ml_dtypes.finfo(got.dtype).tiny)
        with np.errstate(all="ignore"):
            same = np.isclose(widened(got), widened(wanted), bound, tiny, equal_nan=True)
        if case.primitive.name not in ZERO_SIGN_IS_OPEN:
            same &= (wanted != 0) | (np.signbit(got) == np.signbit(wanted))
    wrong = [
        f"{[x[n].item() for x in case.operands]} gave {got[n]}, not {wanted[n]}"
        for n in np.flatnonzero(~same)
    ]
    assert not wrong, f"{case}: {len(wrong)} wrong; {'; '.join(wrong[:4])}"


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_elementwise_special_values(dtype, device):
    special = special_values(dtype)
    pairs = np.array(list(itertools.product(special, repeat=2)), dtype)
    operands = [*pairs.T, np.roll(pairs[:, 1], 1), np.roll(pairs[:, 0], 1)]
    names = [name for name in AUTOMATIC if dtype in dtypes_of(name)]
    cases = [Case(PRIMITIVES[n], operands[: PRIMITIVES[n].arity], {}, None) for n in names]
    cases += [Case(PRIMITIVES["cast"], operands[:1], {"dtype": to}, None) for to in REAL_DTYPES]
    compare([plain(case) for case in cases], device, assert_same_meaning)


def sample_with_elements(name, random, dtype):
    """A sample with enough elements to show something."""
    cases = (sample(name, random, dtype) for _ in range(4))
    return max(cases, key=lambda case: min((x.size for x in case.operands), default=1))


@pytest.mark.parametrize("name", SAMPLERS)
def test_other_primitives_in_one_dtype_of_each_kind(name, device):
    random = Random(name)
    by_kind = {KIND[dtype]: dtype for dtype in random.sample(dtypes_of(name), len(dtypes_of(name)))}
    compare([plain(sample(name, random, dtype)) for dtype in by_kind.values()], device)


@pytest.mark.parametrize("name", [name for name in SAMPLERS if FLOAT32 in dtypes_of(name)])
def test_other_primitives_transformed_in_float32(name, device):
    case = sample_with_elements(name, Random(name), FLOAT32)
    compare([plain(case), derivatives(case), batched(case)], device)


@pytest.mark.parametrize("name", SAMPLED)
def test_eager(name, device):
    dtypes = dtypes_of(name)
    case = sample_with_elements(name, Random(name), FLOAT32 if FLOAT32 in dtypes else dtypes[0])
    with np.errstate(all="ignore"):
        expected = case.reference(*map(widened, case.operands))
    assert_close(case(*gf.device_put(case.operands, device)), expected, case)
