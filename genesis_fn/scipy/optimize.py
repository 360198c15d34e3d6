"""Minimisation by BFGS, as one loop that compiles and batches."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from genesis_fn import lax, tree
from genesis_fn import numpy as jnp
from genesis_fn._compose import expect_option, floating
from genesis_fn.primitives.core import Array, ShapeError, error
from genesis_fn.transforms.autodiff import value_and_grad

__all__ = ["OptimizeResults", "minimize"]

_DECREASE, _FLATTENING = 1e-4, 0.9  # Wolfe's two conditions


class OptimizeResults(NamedTuple):
    """`status` is 0 on success, 1 after `maxiter` steps, and 3 if no step could be found."""

    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Array
    nfev: Array
    njev: Array
    nit: Array


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


def _line_search(evaluate: Any, at: OptimizeResults, heading: Array, tries: int) -> Any:
    """Doubles and bisects a step. Gives whether one fits, the tries, and its point and results."""
    descent = _product(at.jac, heading)
    # Near a minimum a decrease is lost in rounding, and the slope alone has to show it.
    noise = 4 * jnp.finfo(at.fun.dtype).eps * abs(at.fun)

    def attempt(carry: Any) -> Any:
        _, count, _, length, low, high = carry
        x = at.x + length * heading
        value, gradient = evaluate(x)
        slope = _product(gradient, heading)
        level = (value <= at.fun + noise) & (slope <= -_FLATTENING * descent)
        falls = (value < at.fun + _DECREASE * length * descent) | level
        fits = falls & (slope >= _FLATTENING * descent)
        low, high = jnp.where(falls, length, low), jnp.where(falls, high, length)
        length = jnp.where(high < jnp.inf, (low + high) / 2, 2 * length)
        return fits, count + 1, (x, value, gradient), length, low, high

    one = jnp.ones((), heading.dtype)
    start = False, jnp.int32(0), (at.x, at.fun, at.jac), one, 0 * one, jnp.inf * one
    return lax.while_loop(lambda carry: ~carry[0] & (carry[1] < tries), attempt, start)[:3]


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """A local minimum of `fun(x, *args)` over the vector `x`. `method` must be "BFGS".

    It succeeds when the gradient's `norm` (by default the largest element) is below `gtol` (by
    default `tol`, or 1e-5). Those two, `maxiter` and `line_search_maxiter` are the `options`.
    """
    expect_option("minimize", "method", method.upper(), ["BFGS"])
    x = floating("minimize", x0)
    if x.ndim != 1:
        raise error(ShapeError, "minimize", "a vector as x0", x.type, x)
    chosen: dict[str, Any] = {"gtol": 1e-5 if tol is None else tol, "norm": jnp.inf}
    chosen |= {"maxiter": 200 * x.size, "line_search_maxiter": 50}
    for name, value in (options or {}).items():
        expect_option("minimize", "an option", name, chosen)
        chosen[name] = chosen[name] if value is None else value

    def evaluate(x: Array) -> Any:
        return value_and_grad(lambda x: floating("minimize", fun(x, *args)))(x)

    def converged(gradient: Array) -> Array:
        return jnp.linalg.norm(gradient, chosen["norm"]) < chosen["gtol"]  # type: ignore[no-any-return]

    def step(at: OptimizeResults) -> OptimizeResults:
        heading = -_product(at.hess_inv, at.jac)
        found, tries, point = _line_search(evaluate, at, heading, chosen["line_search_maxiter"])
        moved, turned = point[0] - at.x, point[2] - at.jac
        curvature, image = _product(moved, turned), _product(at.hess_inv, turned)
        scaled = moved / curvature
        half = jnp.outer(scaled, (1 + _product(turned, image) / curvature) / 2 * moved - image)
        inverse = jnp.where(found & (curvature > 0), at.hess_inv + half + half.T, at.hess_inv)
        x, value, gradient = tree.map(
            lambda new, old: jnp.where(found, new, old), point, (at.x, at.fun, at.jac)
        )
        status, calls = jnp.where(found, at.status, 3), at.nfev + tries
        done = converged(gradient)
        return OptimizeResults(x, done, status, value, gradient, inverse, calls, calls, at.nit + 1)

    (value, gradient), one = evaluate(x), jnp.int32(1)
    identity = jnp.eye(x.size, dtype=x.dtype)
    result = lax.while_loop(
        lambda at: ~at.success & (at.status == 1) & (at.nit < chosen["maxiter"]),
        step,
        OptimizeResults(x, converged(gradient), one, value, gradient, identity, one, one, 0 * one),
    )
    return result._replace(status=jnp.where(result.success, 0, result.status))  # type: ignore[no-any-return]
