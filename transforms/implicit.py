"""Derivatives of an equation's solution that come from the equation, not from the solver."""

from collections.abc import Callable
from functools import partial
from typing import Any

import optree

from genesis_fn.primitives.core import Array, error, operand
from genesis_fn.primitives.core.errors import user_facing
from genesis_fn.primitives.shape import zeros

from .autodiff import jvp, vjp
from .custom import custom_jvp, custom_vjp
from .pytrees import NAMESPACE, expect_structure, flatten
from .tracing import closure_convert

Function = Callable[..., Any]
_map: Function = partial(optree.tree_map, namespace=NAMESPACE)


def _expect_like(op: str, what: str, value: Any, like: Any) -> Any:
    (got, structure), (wanted, own) = flatten(value), flatten(like)
    expect_structure(op, what, own, structure)
    for x, y in zip(map(operand, got), wanted):
        if x.shape != y.shape:
            raise error(TypeError, op, f"{what} of shape {y.shape}", x.type)
    return value


def _as_solver(op: str, solve: Function, equation: Function, like: Any, has_aux: bool) -> Any:
    """`closure_convert` of a solver, which then always gives `(solution, aux)`."""

    def solver(start: Any) -> tuple[Any, Any]:
        x, aux = solve(equation, start) if has_aux else (solve(equation, start), None)
        return _map(operand, _expect_like(op, "a solution", x, like)), aux

    return closure_convert(solver, like)


@user_facing
def custom_root(
    f: Function, initial_guess: Any, solve: Function, tangent_solve: Function, has_aux: bool = False
) -> Any:
    """`solve(f, initial_guess)`, an `x` with `f(x) == 0`, differentiable in what `f` closes over.

    `tangent_solve(g, y)` gives the `x` with `g(x) == y` for a linear `g`. With `has_aux`, `solve`
    returns `(x, aux)`, and so does this.
    """
    op, guess = "custom_root", _map(operand, initial_guess)
    residual, terms = closure_convert(lambda x: _expect_like(op, "f(x)", f(x), guess), guess)
    solver, settings = _as_solver(op, solve, f, guess, has_aux)
    root = custom_jvp(lambda terms, settings, guess: solver(guess, *settings))

    @root.defjvp
    def implicitly(primals: Any, tangents: Any) -> Any:
        (x, aux), terms = root(*primals), primals[0]
        drift = jvp(lambda terms: residual(x, *terms), [terms], [tangents[0]])[1]

        def slope(direction: Any) -> Any:
            return jvp(lambda x: residual(x, *terms), [x], [direction])[1]

        step = _map(Array.__neg__, tangent_solve(slope, drift))
        return (x, aux), (step, _map(lambda a: zeros(operand(a).type), aux))

    x, aux = root(terms, settings, guess)
    return (x, aux) if has_aux else x


@user_facing
def custom_linear_solve(
    matvec: Function,
    b: Any,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """`solve(matvec, b)`, differentiable in `b` and in what `matvec` closes over.

    Derivatives need `transpose_solve(vecmat, b)`, unless the matrix is `symmetric`. With `has_aux`,
    both solvers return `(x, aux)`, and so does this.
    """
    op, b = "custom_linear_solve", _map(operand, b)
    product, terms = closure_convert(lambda x: _expect_like(op, "a product", matvec(x), b), b)

    def vecmat(y: Any) -> Any:
        return matvec(y) if symmetric else vjp(lambda x: _map(operand, matvec(x)), b)[1](y)[0]

    converted = [_as_solver(op, solve, matvec, b, has_aux)]
    if symmetric and transpose_solve in (None, solve):
        converted *= 2
    elif transpose_solve is not None:
        converted.append(_as_solver(op, transpose_solve, vecmat, b, has_aux))
    solvers, settings = zip(*converted)

    def solved(transposed: bool, terms: Any, settings: Any, b: Any) -> Any:
        return solvers[transposed](b, *settings[transposed])

    solution = custom_vjp(solved, nondiff_argnums=[0])
    solution.linear = len(flatten(b)[0])

    def forward(transposed: bool, *args: Any) -> Any:
        if len(solvers) < 2:
            raise error(TypeError, op, "transpose_solve or symmetric, to differentiate", "neither")
        x, aux = solution(transposed, *args)
        return (x, aux), (x, *args[:2])

    def backward(transposed: bool, saved: Any, cotangent: Any) -> Any:
        x, terms, settings = saved
        pulled = solution(not transposed, terms, settings, cotangent[0])[0]
        right, left = (pulled, x) if transposed else (x, pulled)
        (slopes,) = vjp(lambda terms: product(right, *terms), terms)[1](left)
        return _map(Array.__neg__, slopes), None, pulled

    solution.defvjp(forward, backward)
    x, aux = solution(False, terms, settings, b)
    return (x, aux) if has_aux else x
