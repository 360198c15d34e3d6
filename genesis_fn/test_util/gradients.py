"""Derivatives against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from genesis_fn.primitives.core import NumpyArray, constant, error
from genesis_fn.primitives.core.dtypes import INEXACT, KIND, real_part
from genesis_fn.transforms.autodiff import jvp, vjp
from genesis_fn.transforms.pytrees import Flat, take_apart

MODES = {"fwd": "forward", "rev": "reverse"}
# By bytes of precision. No one step suits every function: a long one misses curvature and a short
# one drowns in rounding, so a derivative is right if any of them confirms it.
STEPS = {2: (0.25, 0.05), 4: (2e-3, 1e-2, 2e-4), 8: (1e-5, 1e-3, 1e-7)}
TOLERANCES = {2: 5e-2, 4: 2e-3, 8: 1e-5}


def _wide(tree: Any) -> list[NumpyArray]:
    arrays = take_apart("check_grads", tree, "result").arrays
    return [x.read().astype(complex if KIND[x.dtype] == "c" else float) for x in arrays]


def _like(tree: Flat, values: Sequence[NumpyArray]) -> Any:
    """`tree` with other values in its inexact leaves."""
    return tree.rebuild(
        constant(np.asarray(value).astype(x.dtype)) if x.dtype in INEXACT else x
        for x, value in zip(tree.arrays, values)
    )


def _direction(tree: Flat, numbers: np.random.Generator) -> Any:
    normal = numbers.standard_normal
    return _like(
        tree,
        [
            normal(x.shape) + 1j * normal(x.shape) if KIND[x.dtype] == "c" else normal(x.shape)
            for x in tree.arrays
        ],
    )


def _products(tree: Flat, first: Sequence[NumpyArray], second: Sequence[NumpyArray]) -> NumpyArray:
    triples = zip(tree.arrays, first, second)
    return np.concatenate(
        [[], *((a * b).real.ravel() for x, a, b in triples if x.dtype in INEXACT)]
    )


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise AssertionError unless `f`'s derivatives at `args` agree with finite differences.

    Every sequence of up to `order` of the `modes` is checked, along fixed random directions. The
    tolerances and the step `eps` follow the narrowest floating dtype unless they are given.
    """
    modes = (modes,) if isinstance(modes, str) else modes
    if not modes or not set(modes) <= MODES.keys():
        raise error(ValueError, "check_grads", f"modes among {tuple(MODES)}", modes)
    if not isinstance(order, int) or order < 1:
        raise error(ValueError, "check_grads", "an order of at least 1", order)
    if not isinstance(args, tuple | list):
        raise error(TypeError, "check_grads", "the arguments as a tuple", type(args).__name__)
    numbers = np.random.default_rng(0)

    def check(f: Callable[..., Any], args: tuple[Any, ...], path: tuple[str, ...]) -> None:
        inputs = take_apart("check_grads", args, "args")
        outputs = take_apart("check_grads", f(*args), "result")
        if not any(x.dtype in INEXACT for x in inputs.arrays):
            raise error(TypeError, "check_grads", "a floating argument", inputs.types)
        both = inputs.arrays + outputs.arrays
        width = min(real_part(x.dtype).itemsize for x in both if x.dtype in INEXACT)
        absolute, relative = (TOLERANCES[width] if t is None else t for t in (atol, rtol))
        tangent, cotangent = _direction(inputs, numbers), _direction(outputs, numbers)

        def moved(step: float) -> list[NumpyArray]:
            return _wide(
                f(*_like(inputs, [x + step * t for x, t in zip(_wide(args), _wide(tangent))]))
            )

        def fault(mode: str, derivative: list[NumpyArray], step: float) -> str | None:
            slopes = [(a - b) / (2 * step) for a, b in zip(moved(step), moved(-step))]
            if mode == "rev":
                terms = _products(outputs, _wide(cotangent), slopes)
                got = _products(inputs, derivative, _wide(tangent)).sum()
                close = abs(got - terms.sum()) <= absolute + relative * np.linalg.norm(terms)
                return None if close else f"is {got}, and finite differences give {terms.sum()}"
            for leaf, (y, got, slope) in enumerate(zip(outputs.arrays, derivative, slopes)):
                if y.dtype in INEXACT and not np.allclose(got, slope, relative, absolute):
                    return f"of {outputs.label(leaf)} is {got}, and finite differences give {slope}"
            return None

        derivatives: dict[str, Callable[..., Any]] = {
            "fwd": lambda *args: jvp(f, args, tangent)[1],
            "rev": lambda *args: vjp(f, *args)[1](cotangent),
        }
        for mode in modes:
            derivative, steps = _wide(derivatives[mode](*args)), (eps,) if eps else STEPS[width]
            if all(fault(mode, derivative, step) for step in steps):
                name = " over ".join(MODES[m] for m in (mode, *path))
                raise AssertionError(f"the {name} derivative {fault(mode, derivative, steps[0])}")
            if len(path) + 1 < order:
                check(derivatives[mode], args, (mode, *path))

    check(f, tuple(args), ())
