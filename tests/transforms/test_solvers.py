"""Roots, linear systems, ODEs and minima, against closed forms and SciPy."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from api_table import complexes, floats

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.experimental.ode import odeint
from genesis_fn.scipy.optimize import minimize
from genesis_fn.scipy.sparse.linalg import bicgstab, cg
from genesis_fn.test_util import check_grads

close = np.testing.assert_allclose
A, B = floats(5, 5, dtype="float64") + 6 * np.eye(5), floats(5, dtype="float64")
DERIVATIVES = {
    "reverse": gf.jacrev,
    "forward": gf.jacfwd,
    "forward over reverse": gf.hessian,
    "forward twice": lambda f: gf.jacfwd(gf.jacfwd(f)),
    "reverse twice": lambda f: gf.jacrev(gf.jacrev(f)),
    "reverse over forward": lambda f: gf.jacrev(gf.jacfwd(f)),
}
each_way = pytest.mark.parametrize("transform", [lambda f: f, gf.jit], ids=["eager", "jit"])
each_derivative = pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)


def bisect(f, _):
    def halve(_, ends):
        middle = sum(ends) / 2
        return tuple(jnp.where((f(middle) > 0) == side, middle, e) for side, e in enumerate(ends))

    return lax.fori_loop(0, 60, halve, (jnp.float64(0), jnp.float64(8)))[0]


def cube_root(a):
    return lax.custom_root(lambda x: x**3 - a, jnp.float64(1), bisect, lambda g, y: y / g(1.0))


@each_way
@each_derivative
def test_a_root_has_the_derivatives_of_its_equation(derivative, transform):
    a = np.array([0.5, 2.0, 30.0])
    close(transform(gf.vmap(derivative(cube_root)))(a), gf.vmap(derivative(jnp.cbrt))(a), 1e-10)


@each_way
@each_derivative
def test_a_fixed_point_whose_tangent_is_solved_iteratively(derivative, transform):
    def step(x, b):
        return jnp.tanh(A @ x / 30 + b)

    def repeated(update, x):
        return lax.fori_loop(0, 40, lambda _, x: update(x), x)

    def implicit(b):
        x, count = lax.custom_root(
            lambda x: step(x, b) - x,
            np.zeros(5),
            lambda f, x: (repeated(lambda x: x + f(x), x), 40),
            lambda g, y: bicgstab(g, y, tol=1e-13)[0],
            has_aux=True,
        )
        return x * count

    wanted = derivative(lambda b: 40 * repeated(lambda x: step(x, b), np.zeros(5)))(B)
    close(transform(derivative(implicit))(B), wanted, 1e-8, 1e-10)


@each_way
@each_derivative
@pytest.mark.parametrize(("solver", "matrix"), [(cg, A @ A.T), (bicgstab, A)])
def test_krylov_solvers_have_the_derivatives_of_solve(solver, matrix, derivative, transform):
    def through(solve):
        return derivative(lambda p: solve(matrix + jnp.diag(p * p), jnp.sin(p)))

    got = transform(through(lambda a, b: solver(a, b, tol=1e-14)[0]))(B)
    close(got, through(jnp.linalg.solve)(B), 1e-8, 1e-12)


@pytest.mark.parametrize("solver", [cg, bicgstab])
def test_complex_systems_and_their_gradients(solver):
    a, b = complexes(4, 4).astype(complex), complexes(4).astype(complex)

    def through(solve):
        return gf.value_and_grad(
            lambda a, b: abs(solve(a @ a.conj().T + 3 * np.eye(4), b)).sum(), (0, 1)
        )

    got, wanted = through(lambda *ab: solver(*ab, tol=1e-14)[0]), through(jnp.linalg.solve)
    gf.tree.map(lambda x, y: close(x, y, 1e-9), got(a, b), wanted(a, b))


@pytest.mark.parametrize("solver", [cg, bicgstab])
def test_a_batch_of_preconditioned_systems_over_trees(solver, device):
    matrix = np.float32(A @ A.T)

    def solve(shift, b):
        def product(x):
            y = matrix @ jnp.append(x["head"], x["last"]) + shift * jnp.append(*x.values())
            return {"head": y[:4], "last": y[4]}

        x, _ = solver(
            product, {"head": b[:4], "last": b[4]}, M=lambda r: gf.tree.map(lambda r: r / 40, r)
        )
        return jnp.append(x["head"], x["last"])

    shifts, bs = np.float32([0, 1, 100]), floats(3, 5) * np.float32([[1], [0], [1]])
    wanted = [np.linalg.solve(matrix + s * np.eye(5), b) for s, b in zip(shifts, bs)]
    close(gf.jit(gf.vmap(solve))(shifts, bs), wanted, 1e-4, 1e-6)


@pytest.mark.parametrize("solver", [cg, bicgstab])
def test_krylov_solvers_at_their_edges(solver):
    close(solver(2 * np.eye(5), B)[0], B / 2)
    close(solver(A @ A.T, B, B, maxiter=0)[0], B)
    close(solver(A @ A.T, 0 * B, B)[0], 0 * B)
    assert np.isnan(solver(A * np.nan, B)[0]).all()
    with pytest.raises(TypeError, match="square matrix"):
        solver(A[:4], B)
    with pytest.raises(TypeError, match="an x0 like b"):
        solver(A, B, B[:4])


def test_a_solve_without_a_transpose_has_no_derivative():
    def solve(b):
        return lax.custom_linear_solve(lambda x: A @ x, b, lambda _, b: jnp.linalg.solve(A, b))

    close(gf.jit(solve)(B), np.linalg.solve(A, B))
    with pytest.raises(TypeError, match="transpose_solve or symmetric"):
        gf.jacrev(solve)(B)


def predators(y, t, rate):
    prey, hunters = y
    return rate * prey - prey * hunters + jnp.sin(t) / 10, prey * hunters - hunters


def test_odeint_agrees_with_scipy(device):
    times, rates = np.float32([0, 0.1, 0.1, 2, 5]), np.float32([0.7, 1.5])

    def solve(rate):
        return odeint(predators, (1.0, 2.0), times, rate, rtol=1e-6, atol=1e-6)

    with gf.default_device("cpu"):
        wanted = [
            scipy.integrate.odeint(predators, [1, 2], times, (rate,), rtol=1e-8, atol=1e-8).T
            for rate in rates
        ]
    close(np.stack(gf.jit(gf.vmap(solve))(rates), 1), wanted, 1e-4)


@pytest.mark.parametrize("derivative", [gf.jacrev, gf.jacfwd])
def test_odeint_differentiates_in_its_start_times_and_arguments(derivative):
    def exact(y0, times, rate):
        return y0 * jnp.exp(-rate * (times**2 - times[0] ** 2) / 2)

    def solved(y0, times, rate):
        return odeint(lambda y, t: -rate * t * y, y0, times, rtol=1e-11, atol=1e-11)

    args = np.array(2.0), np.array([0.5, 1.0, 2.5]), np.array(1.3)
    got, wanted = (gf.jit(derivative(f, (0, 1, 2)))(*args) for f in (solved, exact))
    gf.tree.map(lambda x, y: close(x, y, 1e-7, 1e-9), got, wanted)


def test_odeint_keeps_the_gradient_of_a_quick_decay():
    """Integrating such a system backwards in time, as an adjoint method does, blows up."""

    def end(level):
        return odeint(lambda y, t: 60 * (level - y), jnp.float64(0), np.array([0.0, 3.0]))[1]

    close(gf.grad(end)(jnp.float64(2)), 1, 1e-6)


def test_odeint_gives_nan_for_times_that_it_does_not_reach():
    def known(*args, **options):
        return np.isfinite(odeint(*args, **options)).tolist()

    assert known(lambda y, t: y * y, 1.0, np.float32([0, 0.5, 2, 3])) == [True, True, False, False]
    assert known(lambda y, t: y, 1.0, np.float32([0, 1, 0.5])) == [True, True, False]
    assert known(lambda y, t: y, 1.0, np.float32([0, 9]), mxstep=3) == [True, False]
    assert known(lambda y, t: y * np.nan, 1.0, np.float32([0, 1])) == [True, False]


def test_odeint_with_complex_values_late_times_and_a_longest_step():
    close(odeint(lambda y, t: 1j * y, 1 + 0j, jnp.array([0, np.pi]))[1], -1, atol=1e-5)
    close(odeint(lambda y, t: jnp.ones(()), 0.0, jnp.array([1000, 1002]))[1], 2, 1e-6)
    pulse = odeint(lambda y, t: jnp.exp(-100 * (t - 50) ** 2), 0.0, jnp.array([0, 99]), hmax=0.2)
    close(pulse[1], np.sqrt(np.pi) / 10, 1e-4)


def valley(x, steepness):
    return (steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_minimize_finds_the_floor_of_rosenbrocks_valley(device):
    starts = np.array([[-1.2, 1, 0.5], [0, 0, 0], [1, 1, 1]])
    found = gf.jit(gf.vmap(lambda x: minimize(valley, x, (100,), method="BFGS")))(starts)
    assert found.success.all() and found.status.tolist() == [0, 0, 0]
    close(found.x, np.ones((3, 3)), 1e-5)
    assert found.nit[2] == 0
    assert (
        found.nfev[0]
        < 2
        * scipy.optimize.minimize(
            scipy.optimize.rosen, starts[0], jac=scipy.optimize.rosen_der
        ).nfev
    )


def test_minimize_converges_in_float32_where_the_value_stops_falling():
    x, y = floats(200, 6), floats(200, seed=1)
    found = minimize(lambda w: ((x @ w - y) ** 2).mean() + 50, jnp.zeros(6), method="BFGS")
    assert found.success
    close(found.x, np.linalg.lstsq(x, y)[0], atol=1e-5)


def test_minimize_says_why_it_stopped():
    start = np.array([-1.2, 1])
    assert minimize(valley, start, (100,), method="BFGS", options={"maxiter": 2}).status == 1
    unbounded = minimize(jnp.sum, start, method="BFGS")
    assert (unbounded.status, unbounded.success) == (3, False)
    close(unbounded.x, start)
    with pytest.raises(ValueError, match="an option"):
        minimize(valley, start, (1,), method="BFGS", options={"disp": True})
    with pytest.raises(ValueError, match="BFGS"):
        minimize(valley, start, (1,), method="Powell")


def test_a_solve_in_a_loop_has_second_derivatives():
    def steps(b):
        return lax.scan(
            lambda x, _: (cg(A @ A.T + jnp.diag(x * x), b, tol=1e-14)[0], None), b, length=2
        )[0]

    check_grads(steps, (B,), 2)
