"""Gradients at the points where a careless rule gives NaN or the wrong side."""

import numpy as np
import pytest
from checks import close, f32, plain_and_jitted

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn


def test_where_gradient_ignores_the_unselected_side(device):
    """A function that is constant around a point has gradient 0 there, whatever the unselected side
    holds."""

    def total(x):
        return jnp.sum(jnp.where(x > 1.0, jnp.sqrt(x - 1.0), 7.0))

    for g in plain_and_jitted(gf.grad(total)):
        close(g(f32([-3.0, 0.5, 5.0, 17.0])), [0.0, 0.0, 0.25, 0.125])


def test_squared_distance_gradient_at_the_minimum(device):
    """The gradient of norm(x - c) ** 2 is 2 (x - c), also at x = c."""
    centre = np.array([1.5, -2.0, 0.25])
    for g in plain_and_jitted(gf.grad(lambda x: jnp.linalg.norm(x - f32(centre)) ** 2)):
        close(g(f32(centre + [1.0, 2.0, -2.0])), [2.0, 4.0, -4.0])
        close(g(f32(centre)), np.zeros(3))


def test_polynomial_slope_with_an_array_of_exponents(device):
    """A polynomial written with integer exponents 0..4 has its usual slope at zero and at negative
    points."""
    coef = np.array([4.0, -3.0, 2.5, 1.0, -0.5])
    points = np.array([0.0, -2.0, 1.5])
    want = np.polynomial.Polynomial(coef).deriv()(points)
    slope = gf.vmap(gf.grad(lambda t: jnp.sum(f32(coef) * t ** jnp.arange(5))))
    for g in plain_and_jitted(slope):
        close(g(f32(points)), want)


def test_product_gradient_with_zero_factors(device):
    """Each partial of a product is the product of the other factors, with no, one or two zeros in
    the row."""
    rows = np.array([[2.0, -1.0, 5.0, 0.5], [3.0, -2.0, 0.0, 4.0], [0.0, 6.0, 0.0, -1.0]])
    want = [[np.prod(np.delete(row, k)) for k in range(4)] for row in rows]
    for g in plain_and_jitted(gf.grad(lambda m: jnp.sum(jnp.prod(m, axis=1)))):
        close(g(f32(rows)), want)


def test_softplus_family_is_smooth_at_the_origin(device):
    """Softplus, log-sigmoid and logaddexp have slope 1/2 and curvature of size 1/4 at their
    symmetric point."""
    cases = [
        (nn.softplus, 0.0, 0.25),
        (nn.log_sigmoid, 0.0, -0.25),
        (lambda t: jnp.logaddexp(t, 3.0), 3.0, 0.25),
    ]
    for fn, point, curvature in cases:
        for g in plain_and_jitted(gf.grad(fn)):
            close(g(f32(point)), 0.5)
        for h in plain_and_jitted(gf.grad(gf.grad(fn))):
            close(h(f32(point)), curvature)


def risky(x):
    return jnp.sqrt(x - 1.0)


@gf.custom_jvp
def risky_with_rule(x):
    return risky(x)


risky_with_rule.defjvps(lambda t, y, x: t / (2 * y))

ON_THE_WAY = {
    "views": lambda x: risky(x).reshape(2, 2).T.T.reshape(4)[::-1][::-1],
    "a sum": lambda x: (risky(x)[:, None] * f32([0.5, 0.5])).sum(1),
    "two users": lambda x: (y := risky(x)) * 3 - 2 * y,
    "jit": gf.jit(risky),
    "vmap": gf.vmap(risky),
    "checkpoint": gf.checkpoint(risky),
    "after checkpoint": lambda x: gf.checkpoint(jnp.negative)(-risky(x)),
    "cond": lambda x: lax.cond(x[0] < 0, risky, jnp.sin, x),
    "after cond": lambda x: lax.cond(x[0] < 0, jnp.abs, jnp.zeros_like, risky(x)),
    "custom_jvp": risky_with_rule,
}


@pytest.mark.parametrize("name", ON_THE_WAY)
def test_the_mask_of_where_reaches_back_through(name):
    x = f32([-3.0, 0.5, 5.0, 17.0])
    slope = gf.grad(lambda x: jnp.where(x > 1.0, ON_THE_WAY[name](x), 7.0).sum())
    for g in plain_and_jitted(slope):
        close(g(x), [0.0, 0.0, 0.25, 0.125])


def test_where_spares_every_order_and_mode():
    def f(x):
        return jnp.where(x > 1.0, risky(x), 7.0)

    x = f32([-3.0, 1.0, 5.0])
    for outer in (gf.jacfwd, gf.jacrev):
        for inner in (gf.jacfwd, gf.jacrev):
            close(gf.vmap(outer(inner(f)))(x), [0.0, 0.0, -1 / 32])


def test_a_nan_on_the_selected_side_still_shows():
    assert np.isnan(gf.grad(lambda x: jnp.where(x < 1.0, risky(x), 7.0))(f32(0.0)))


@pytest.mark.parametrize("ord", [None, 2, 3])
def test_norms_have_a_finite_subgradient_at_zero(ord):
    rows = f32([[0.0, 0.0], [3.0, 0.0]])
    for g in plain_and_jitted(gf.grad(lambda m: (jnp.linalg.norm(m, ord, axis=1) ** 2).sum())):
        close(g(rows), [[0.0, 0.0], [6.0, 0.0]])
