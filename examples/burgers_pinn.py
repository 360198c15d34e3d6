"""A physics-informed network for Burgers' equation, checked against the exact solution.

    u_t + u u_x = viscosity u_xx,    u(x, 0) = -sin(pi x),    u(-1, t) = u(1, t) = 0

The network never sees the solution. Its loss is the equation's residual at random points, with the
derivatives taken by `jvp`, the points batched by `vmap`, and the whole differentiated by `grad`.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import optim


def exact_solution(x, t, viscosity):
    """The Cole-Hopf solution: a ratio of two Gaussian integrals, by the trapezoidal rule."""
    x, t = (np.asarray(a, np.float64)[..., None] for a in np.broadcast_arrays(x, t))
    reach = 6 + np.sqrt(1 / (np.pi * viscosity))  # beyond it, the Gaussian outweighs the potential
    z = np.linspace(-reach, reach, 601)
    y = np.pi * (x - np.sqrt(4 * viscosity * t) * z)
    exponent = -z * z - np.cos(y) / (2 * np.pi * viscosity)
    weights = np.exp(exponent - exponent.max(-1, keepdims=True))
    return -(np.sin(y) * weights).sum(-1) / weights.sum(-1)


def init_params(numbers, width, depth):
    sizes = itertools.pairwise([2, *[width] * depth, 1])
    return [
        (jnp.asarray(numbers.normal(size=(m, n)) / np.sqrt(m), jnp.float32), jnp.zeros(n))
        for m, n in sizes
    ]


def network(params, x, t):
    h = jnp.stack([3 * x, 2 * t - 1])
    for w, b in params[:-1]:
        h = jnp.tanh(h @ w + b)
    w, b = params[-1]
    return (h @ w + b)[0]


def solution(params, x, t):
    """u at one point. Its initial and boundary values and its odd symmetry hold by construction."""
    odd = network(params, x, t) - network(params, -x, t)
    return -jnp.sin(jnp.pi * x) + t * (1 - x * x) * odd


def slope(f):
    return lambda x: gf.jvp(f, (x,), (1.0,))[1]


def residual(u, x, t, viscosity):
    u_t, u_x = slope(lambda t: u(x, t)), slope(lambda x: u(x, t))
    return u_t(t) + u(x, t) * u_x(x) - viscosity * slope(u_x)(x)


def loss(params, xs, ts, viscosity):
    def at(x, t):
        return residual(lambda x, t: solution(params, x, t), x, t, viscosity)

    return jnp.mean(gf.vmap(at)(xs, ts) ** 2)


def train(options):
    rate = optim.cosine_decay_schedule(1e-2, options.steps)
    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adam(rate, b2=0.99))

    @gf.jit
    def step(params, state, xs, ts):
        gradient = gf.grad(loss)(params, xs, ts, options.viscosity)
        updates, state = optimizer.update(gradient, state, params)
        return optim.apply_updates(params, updates), state

    numbers = np.random.default_rng(0)
    params = init_params(numbers, options.width, options.depth)
    state = optimizer.init(params)
    for _ in track(range(options.steps), "Training"):
        xs, ts = numbers.random((2, options.points), np.float32)
        params, state = step(params, state, xs**2, ts)  # denser at the shock, x = 0
    return params


def plot(path, xs, ts, learned, exact):
    figure = Figure(figsize=(11, 4), layout="constrained")
    field, profiles = figure.subplots(1, 2)
    figure.colorbar(field.pcolormesh(ts, xs, learned.T, cmap="RdBu_r"), label="u")
    field.set(xlabel="t", ylabel="x", title="The network's solution")
    for row in np.linspace(0, len(ts) - 1, 5).astype(int):
        profiles.plot(xs, learned[row], linewidth=3, alpha=0.6, label=f"t = {ts[row]:.2f}")
        profiles.plot(xs, exact[row], "k--", linewidth=0.8)
    profiles.set(xlabel="x", ylabel="u", title="Network (colour) and exact solution (dashed)")
    profiles.legend()
    figure.savefig(path, dpi=120)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--viscosity", type=float, default=0.01 / np.pi)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--depth", type=int, default=4)
    parser.add_argument("--points", type=int, default=512, help="drawn anew for each step")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--plot", type=Path, default=Path("burgers.png"))
    options = parser.parse_args(argv)
    if min(options.viscosity, options.width, options.depth, options.points, options.steps) <= 0:
        parser.error("the viscosity and every count must be positive")
    if not options.plot.parent.is_dir():
        parser.error(f"there is no folder {options.plot.parent} for the plot")

    params = train(options)
    xs, ts = np.linspace(-1, 1, 256, dtype=np.float32), np.linspace(0, 1, 41, dtype=np.float32)
    on_grid = gf.vmap(gf.vmap(solution, (None, 0, None)), (None, None, 0))
    learned = np.asarray(gf.jit(on_grid)(params, xs, ts))
    exact = exact_solution(xs, ts[:, None], options.viscosity)
    error = np.linalg.norm(learned - exact) / np.linalg.norm(exact)
    plot(options.plot, xs, ts, learned, exact)
    Console().print(f"Relative L2 error {error:.2%}; the plot is in {options.plot}", markup=False)
    return error


if __name__ == "__main__":
    main()
