"""Each primitive's rules agree with NumPy and with one another, eagerly on the CPU."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from agreement import assert_close, of_inexact
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from samplers import (
    AUTOMATIC,
    COVERED_ELSEWHERE,
    ITERATIVE,
    PRIMITIVES,
    SAMPLED,
    dtypes_of,
    sample,
    values,
    widened,
)

import genesis_fn as gf
from genesis_fn.primitives.core.dtypes import COMPLEX128, FLOAT64, HALVES, INEXACT

WIDE = (FLOAT64, COMPLEX128)
DIFFERENTIABLE = [name for name in SAMPLED if set(WIDE) & set(dtypes_of(name))]


def for_each(names):
    """Run a test on samples of each primitive; more of those whose samplers have more to vary."""

    def decorate(check):
        @pytest.mark.parametrize("name", names)
        def test(name):
            examples = 1 if name in ITERATIVE else 4 if name in AUTOMATIC else 20

            @settings(max_examples=examples, phases=[Phase.generate])
            @given(st.randoms())
            def run(random):
                with gf.default_device("cpu"):
                    check(name, random)

            run()

        return test

    return decorate


def test_every_primitive_is_sampled_or_tested_elsewhere():
    assert sorted([*SAMPLED, *COVERED_ELSEWHERE]) == sorted(PRIMITIVES)
    tests = Path(__file__).parent.parent
    assert [path for path in COVERED_ELSEWHERE.values() if not (tests / path).exists()] == []


@for_each(SAMPLED)
def test_value_is_numpys_in_float64(name, random):
    dtypes = dtypes_of(name)
    for dtype in dtypes if name in AUTOMATIC else [random.choice(dtypes)]:
        case = sample(name, random, dtype)
        with np.errstate(all="ignore"):
            expected = case.reference(*map(widened, case.operands))
        assert_close(case(*case.operands), expected, case)


@for_each([name for name in SAMPLED if PRIMITIVES[name].forward and PRIMITIVES[name].expand])
def test_the_expansion_agrees_with_the_forward_rule(name, random):
    case = sample(name, random, random.choice([d for d in dtypes_of(name) if d not in HALVES]))
    expanded = case.primitive.expand(*gf.device_put(case.operands), **case.params)
    assert_close(expanded, case(*case.operands), case)


@for_each(SAMPLED)
def test_vmap_is_a_loop_for_each_subset_of_operands(name, random):
    case = sample(name, random, random.choice(dtypes_of(name)))
    # Rolling every operand by the same amount keeps an elementwise op within its domain.
    stacks = [np.stack([np.roll(x, n) if x.ndim else x for n in range(3)]) for x in case.operands]
    for stack in stacks:
        if stack.ndim == 1 and stack.dtype.kind in "iub" and name not in AUTOMATIC:
            stack[1] = not stack[1]
    for batched in itertools.product([False, True], repeat=len(stacks)):
        if any(batched):
            args = [stack if has else stack[0, ...] for stack, has in zip(stacks, batched)]
            rows = [
                case(*(x[n, ...] if has else x for x, has in zip(args, batched))) for n in range(3)
            ]
            mapped = gf.vmap(case, tuple(0 if has else None for has in batched))(*args)
            assert_close(mapped, gf.tree.map(lambda *ys: np.stack(ys), *rows), (case, batched))


def wide_results(function):
    """The results of `function` that are precise enough for finite differences, as a list."""
    return lambda *args: [y for y in gf.tree.leaves(function(*args)) if y.dtype in WIDE]


def differentiable(name, random):
    dtype = random.choice([dtype for dtype in dtypes_of(name) if dtype in WIDE])
    function, primals = of_inexact(sample(name, random, dtype))
    return wide_results(function), primals


def directions(random, arrays):
    return [values(random, x.shape, x.dtype) for x in arrays]


def pairing(xs, ys):
    return sum(np.sum(np.asarray(x) * np.asarray(y)).real for x, y in zip(xs, ys, strict=True))


def check_vjp(function, primals, random, order, step=1e-6):
    results, pullback = gf.vjp(function, *primals)
    tangents, cotangents = directions(random, primals), directions(random, results)

    def along(distance):
        moved = (np.asarray(x + distance * t) for x, t in zip(primals, tangents))
        return pairing(function(*moved), cotangents)

    slope = (along(step) - along(-step)) / (2 * step)
    assert pairing(pullback(cotangents), tangents) == pytest.approx(slope, rel=1e-5, abs=1e-5)
    if order > 1:

        def pulled(*args):
            return gf.vjp(function, *args[: len(primals)])[1](list(args[len(primals) :]))

        check_vjp(wide_results(pulled), [*primals, *cotangents], random, order - 1)


@for_each([name for name in DIFFERENTIABLE if name != "stop_gradient"])
def test_vjp_matches_finite_differences_to_second_order(name, random):
    check_vjp(*differentiable(name, random), random, order=2)


@for_each(DIFFERENTIABLE)
def test_jvp_and_vjp_are_adjoint(name, random):
    function, primals = differentiable(name, random)
    tangents = directions(random, primals)
    results, pushed = gf.jvp(function, primals, tangents)
    cotangents = directions(random, results)
    pulled = gf.vjp(function, *primals)[1](cotangents)
    expected = pytest.approx(pairing(pulled, tangents), rel=1e-10, abs=1e-10)
    assert pairing(pushed, cotangents) == expected


@for_each(DIFFERENTIABLE)
def test_derivatives_have_their_primals_types(name, random):
    dtype = random.choice([dtype for dtype in dtypes_of(name) if dtype in INEXACT])
    function, primals = of_inexact(sample(name, random, dtype))
    results, pushed = gf.jvp(function, primals, primals)
    pulled = gf.vjp(function, *primals)[1](results)
    for x, dx in zip(gf.tree.leaves([results, primals]), gf.tree.leaves([pushed, pulled])):
        assert x.dtype not in INEXACT or (dx.shape, dx.dtype) == (x.shape, x.dtype)
