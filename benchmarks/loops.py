"""Loops, pairwise sums and derivative towers beyond the main suite; and loops too big to fuse."""

from functools import partial

import numpy as np

from .registry import NO_TORCH, register
from .workloads import F32, adam_training, dense_layers, gru_step, mlp, normal

untuned = partial(register, "untuned", without=NO_TORCH)
big_loop = partial(register, "big_loops", without=NO_TORCH)


@untuned(gpu=dict(chains=4096, draws=50), cpu=dict(chains=200, draws=10))
def hmc_chains(L, rng, chains, draws, dimensions=10, leaps=10, h=0.1):
    """Hamiltonian Monte Carlo on a curved density, with random numbers drawn inside the loop."""
    jnp, random = L.jnp, L.random

    def potential(q):
        return 0.5 * jnp.sum(q * q) + 0.5 * jnp.sum((q[1:] - jnp.tanh(q[:-1])) ** 2)

    def leap(carry, _):
        q, p = carry
        p = p - h / 2 * L.grad(potential)(q)
        q = q + h * p
        return (q, p - h / 2 * L.grad(potential)(q)), None

    def draw(carry, _):
        q, key = carry
        key, momentum_key, accept_key = random.split(key, 3)
        p = random.normal(momentum_key, q.shape)
        (new_q, new_p), _ = L.lax.scan(leap, (q, p), None, length=leaps)
        gain = potential(q) - potential(new_q) + 0.5 * jnp.sum(p * p - new_p * new_p)
        accepted = jnp.log(random.uniform(accept_key)) < gain
        return (jnp.where(accepted, new_q, q), key), accepted

    def chain(q, key):
        (q, _), accepted = L.lax.scan(draw, (q, key), None, length=draws)
        return q, jnp.mean(accepted)

    def step(q, seed):
        return L.vmap(chain)(q, random.split(random.key(seed), chains))

    return step, normal(rng, chains, dimensions), (np.array(0, np.int32),)


@untuned(gpu=dict(paths=20000), cpu=dict(paths=500))
def adaptive_ode(L, rng, paths, end=10.0, tolerance=1e-4):
    """Van der Pol oscillators by Bogacki-Shampine steps, each path choosing its own step sizes."""
    jnp = L.jnp

    def solve(start, mu):
        def field(y):
            return jnp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

        def attempt(carry):
            t, y, h = carry
            h = jnp.minimum(h, end - t)
            a = field(y)
            b = field(y + h / 2 * a)
            c = field(y + 3 * h / 4 * b)
            new = y + h / 9 * (2 * a + 3 * b + 4 * c)
            gap = h / 72 * (-5 * a + 6 * b + 8 * c - 9 * field(new))
            error = jnp.max(jnp.abs(gap) / (1 + jnp.abs(y))) / tolerance
            growth = jnp.clip(0.9 * (error + 1e-10) ** (-1 / 3), 0.2, 5.0)
            return jnp.where(error <= 1, t + h, t), jnp.where(error <= 1, new, y), h * growth

        first = jnp.zeros(()), start, jnp.full((), 0.01, jnp.float32)
        return L.lax.while_loop(lambda carry: carry[0] < end - 1e-5, attempt, first)[1]

    data = normal(rng, paths, 2), rng.uniform(0.5, 3, paths).astype(F32)
    return lambda s, *a: (s, L.vmap(solve)(*a)), (), data


@untuned(gpu=dict(worlds=8192, steps=200), cpu=dict(worlds=200, steps=50))
def policy_rollout(L, rng, worlds, steps, h=0.02):
    """Cart-poles under a small policy, each reset when it falls."""
    jnp = L.jnp

    def episode(policy, start):
        def advance(state, _):
            _, speed, angle, spin = state
            push = 10 * jnp.tanh(mlp(policy, state, jnp.tanh)[0])
            sin, cos = jnp.sin(angle), jnp.cos(angle)
            pull = (push + 0.05 * spin**2 * sin) / 1.1
            turn = (9.8 * sin - cos * pull) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
            state = state + h * jnp.stack([speed, pull - 0.05 * turn * cos / 1.1, spin, turn])
            fallen = (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > 0.21)
            return jnp.where(fallen, start, state), jnp.where(fallen, 0.0, cos)

        state, rewards = L.lax.scan(advance, start, None, length=steps)
        return state, jnp.sum(rewards)

    data = dense_layers(rng, [4, 32, 32, 1]), normal(rng, worlds, 4, scale=0.05)
    return lambda s, *a: (s, L.vmap(episode, (None, 0))(*a)), (), data


@untuned(gpu=dict(queries=10000, points=20011), cpu=dict(queries=1000, points=2003), without=())
def kde_grad(L, rng, queries, points, dimensions=5):
    """A kernel density estimate's log likelihood, and its gradient for centres and bandwidths."""
    jnp = L.jnp

    def likelihood(p, x):
        gap = (x[:, None, :] - p["centres"][None, :, :]) * jnp.exp(-p["log_width"])
        density = L.nn.logsumexp(-0.5 * jnp.sum(gap**2, axis=-1), 1)
        return jnp.mean(density) - jnp.sum(p["log_width"])

    p = {"centres": normal(rng, points, dimensions), "log_width": np.full(dimensions, -0.7, F32)}
    data = p, normal(rng, queries, dimensions)
    return lambda s, *a: (s, L.value_and_grad(likelihood)(*a)), (), data


@untuned(gpu=dict(points=10000, width=50), cpu=dict(points=500, width=50), without=())
def beam_pinn_step(L, rng, points, width):
    """An Adam step on the residual of a vibrating beam, u_tt + u_xxxx + u = 0."""

    def residual(layers, t, x):
        def u(t, x):
            return mlp(layers["rest"], L.jnp.tanh(t * layers["t"] + x * layers["x"]), L.jnp.tanh)[0]

        u_tt = L.grad(L.grad(u, 0), 0)
        u_xxxx = L.grad(L.grad(L.grad(L.grad(u, 1), 1), 1), 1)
        return u_tt(t, x) + u_xxxx(t, x) + u(t, x)

    def loss(layers, t, x):
        return L.jnp.mean(L.vmap(residual, (None, 0, 0))(layers, t, x) ** 2)

    t, x = normal(rng, 2, width, scale=0.7)
    layers = {"t": t, "x": x, "rest": dense_layers(rng, [width, width, width, 1])}
    return adam_training(L, loss, layers, tuple(normal(rng, 2, points)))


big_loop(
    name="wide_gru_step",
    gpu=dict(batch=64, steps=256, width=1024),
    cpu=dict(batch=8, steps=16, width=1024),
)(gru_step)


def laplacian(L, u):
    edged = L.jnp.pad(u, 1)
    return edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2] - 4 * u


@big_loop(gpu=dict(side=1024, steps=500), cpu=dict(side=256, steps=100))
def heat_stencil(L, rng, side, steps):
    """Explicit steps of the heat equation on a square."""

    def diffuse(u):
        return L.lax.scan(lambda u, _: (u + 0.2 * laplacian(L, u), None), u, None, length=steps)[0]

    return lambda s, u: (s, diffuse(u)), (), (normal(rng, side, side),)


@big_loop(gpu=dict(side=1024), cpu=dict(side=256))
def conjugate_gradient(L, rng, side):
    """A screened Poisson equation, solved to a relative residual of 1e-5."""
    jnp = L.jnp

    def iterate(carry):
        x, r, p, size = carry
        image = 0.01 * p - laplacian(L, p)
        alpha = size / jnp.sum(p * image)
        r = r - alpha * image
        new_size = jnp.sum(r * r)
        return x + alpha * p, r, r + new_size / size * p, new_size

    def solve(b):
        size = jnp.sum(b * b)
        first = jnp.zeros_like(b), b, b, size
        return L.lax.while_loop(lambda carry: carry[3] > 1e-10 * size, iterate, first)[0]

    return lambda s, b: (s, solve(b)), (), (normal(rng, side, side),)
