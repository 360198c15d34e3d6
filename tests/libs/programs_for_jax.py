"""Five ordinary JAX programs. `test_ported_programs.py` changes the imports and nothing else.

Each entry of `PROGRAMS` makes `(loss, params, example)`, where `loss(params, example)` gives a
scalar and whatever else the program computes.
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.flatten_util import ravel_pytree
from jax.nn import initializers
from jax.scipy.linalg import cho_factor, cho_solve, solve_triangular
from jax.scipy.stats import multivariate_normal, norm

jax.config.update("jax_default_matmul_precision", "highest")


# A Llama decoder: rotary positions, grouped queries, SwiGLU, and sampling with a cache.

WIDTH, HEADS, GROUPS, HEAD, VOCABULARY, CONTEXT = 16, 4, 2, 4, 11, 8


@partial(
    jax.tree_util.register_dataclass, data_fields=["keys", "values", "length"], meta_fields=["size"]
)
@dataclasses.dataclass
class Cache:
    keys: jax.Array
    values: jax.Array
    length: jax.Array
    size: int


def rms_norm(x, scale):
    return x * lax.rsqrt(jnp.mean(jnp.square(x), axis=-1, keepdims=True) + 1e-6) * scale


def rotate(x, positions):
    angles = jnp.outer(positions, 1.0 / 10000 ** (jnp.arange(0, HEAD, 2) / HEAD))
    pairs = x.reshape(*x.shape[:-1], -1, 2)
    turned = lax.complex(pairs[..., 0], pairs[..., 1]) * jnp.exp(1j * angles)[:, None]
    return jnp.stack((turned.real, turned.imag), axis=-1).reshape(x.shape)


def decode(params, tokens, cache):
    positions = cache.length + jnp.arange(len(tokens))
    visible = positions[:, None] >= jnp.arange(cache.size)

    @partial(jax.checkpoint, policy=jax.checkpoint_policies.nothing_saveable)
    def layer(x, inputs):
        w, keys, values = inputs
        with jax.named_scope("attention"):
            qkv = jnp.einsum("td,dhk->thk", rms_norm(x, w["norm"][0]), w["qkv"])
            q, k, v = jnp.split(qkv, [HEADS, HEADS + GROUPS], axis=1)
            keys = lax.dynamic_update_slice(keys, rotate(k, positions), (cache.length, 0, 0))
            values = values.at[positions].set(v)
            shared_keys, shared_values = (a.repeat(HEADS // GROUPS, axis=1) for a in (keys, values))
            scores = jnp.einsum("thk,shk->hts", rotate(q, positions), shared_keys) / np.sqrt(HEAD)
            weights = jax.nn.softmax(jnp.where(visible, scores, jnp.finfo(scores.dtype).min))
            x += jnp.einsum("hts,shk,hkd->td", weights, shared_values, w["out"])
        gate, up = jnp.split(rms_norm(x, w["norm"][1]) @ w["up"], 2, axis=-1)
        return x + (jax.nn.silu(gate) * up) @ w["down"], (keys, values)

    x = jnp.take(params["embedding"], tokens, axis=0)
    x, (keys, values) = lax.scan(layer, x, (params["layers"], cache.keys, cache.values))
    cache = dataclasses.replace(cache, keys=keys, values=values, length=positions[-1] + 1)
    return rms_norm(x, 1.0) @ params["embedding"].T, cache


def sample_nucleus(key, logits, mass=0.8):
    best, tokens = lax.top_k(logits, 5)
    chances = jax.nn.softmax(best)
    kept = jnp.cumsum(chances) - chances < mass
    return tokens[random.categorical(key, jnp.where(kept, best, -jnp.inf))]


def llama(key):
    def init_layer(key):
        shapes = {"qkv": (WIDTH, 8, HEAD), "out": (HEADS, HEAD, WIDTH), "up": (WIDTH, 24)}
        shapes["down"] = 12, WIDTH
        keys = dict(zip(shapes, random.split(key, 4)))
        weights = {name: initializers.lecun_normal()(keys[name], s) for name, s in shapes.items()}
        return weights | {"norm": jnp.ones((2, WIDTH))}

    def loss(params, tokens):
        empty = jnp.zeros((2, CONTEXT, GROUPS, HEAD))
        logits, cache = decode(params, tokens[:-1], Cache(empty, empty, jnp.int32(0), CONTEXT))

        def write(carry, key):
            logits, cache = decode(lax.stop_gradient(params), carry[0][None], carry[1])
            token = sample_nucleus(key, logits[-1])
            return (token, cache), token

        _, written = lax.scan(write, (tokens[-1], cache), random.split(random.key(1), 3))
        targets = jax.nn.one_hot(tokens[1:], VOCABULARY)
        return -jnp.sum(targets * jax.nn.log_softmax(logits), axis=-1).mean(), written

    first, second, third = random.split(key, 3)
    params = {
        "embedding": random.normal(first, (VOCABULARY, WIDTH)) * 0.3,
        "layers": jax.vmap(init_layer)(random.split(second, 2)),
    }
    return loss, params, random.randint(third, (5,), 0, VOCABULARY)


# A convolutional variational autoencoder, with an importance-weighted bound.


def vae(key):
    layout = "NHWC", "HWIO", "NHWC"

    def loss(params, image):
        hidden = lax.conv_general_dilated(
            image[None], params["encoder"], (2, 2), "SAME", dimension_numbers=layout
        )
        mean, spread = (jax.nn.elu(hidden).ravel() @ params["head"]).reshape(2, -1)
        scale = jax.nn.softplus(spread) + 1e-3

        def log_weight(key):
            z = mean + scale * random.normal(key, mean.shape)
            grid = jax.nn.gelu(z @ params["stem"]).reshape(1, 3, 3, 2)
            logits = lax.conv_transpose(grid, params["decoder"], (2, 2), "SAME")[0]
            likelihood = -jnp.logaddexp(0.0, jnp.where(image, -1.0, 1.0) * logits).sum()
            return likelihood + jnp.sum(norm.logpdf(z) - norm.logpdf(z, mean, scale))

        log_weights = jax.vmap(log_weight)(random.split(random.PRNGKey(2), 4))
        divergence = 0.5 * jnp.sum(mean**2 + scale**2 - 1 - 2 * jnp.log(scale))
        return jnp.log(4) - jax.scipy.special.logsumexp(log_weights), divergence

    shapes = {"encoder": (3, 3, 1, 2), "head": (18, 4), "stem": (2, 18), "decoder": (3, 3, 2, 1)}
    params = {
        name: initializers.glorot_uniform()(random.fold_in(key, n), shape)
        for n, (name, shape) in enumerate(shapes.items())
    }
    return loss, params, random.bernoulli(key, 0.4, (6, 6, 1)).astype(jnp.float32)


# An extended Kalman filter and smoother for a pendulum, with gaps in the observations.


class Belief(NamedTuple):
    mean: jnp.ndarray
    covariance: jnp.ndarray


def kalman(key):
    def loss(params, observations):
        def move(state):
            return state + 0.1 * jnp.array([state[1], -params["gravity"] * jnp.sin(state[0])])

        H, Q = jnp.array([[1, 0], [0.5, 1]]), jnp.diag(jnp.exp(params["log_noise"]))
        R = 0.1 * jnp.eye(2)

        def observe(prior, y):
            S = jnp.linalg.multi_dot([H, prior.covariance, H.T]) + R
            K = jax.scipy.linalg.solve(S, H @ prior.covariance, assume_a="pos").T
            P = prior.covariance - K @ S @ K.T
            posterior = Belief(prior.mean + K.dot(y - H @ prior.mean), (P + P.T) / 2)
            return posterior, multivariate_normal.logpdf(y, H @ prior.mean, S)

        def forward(carry, y):
            belief, total = carry
            F = jax.jacfwd(move)(belief.mean)
            prior = Belief(move(belief.mean), F @ belief.covariance @ F.T + Q)
            posterior, evidence = lax.cond(
                jnp.isnan(y).any(), lambda b, _: (b, 0.0), observe, prior, jnp.nan_to_num(y)
            )
            return (posterior, total + evidence), (belief, prior, F)

        def backward(later, inputs):
            filtered, prior, F = inputs
            G = filtered.covariance @ F.T @ jnp.linalg.inv(prior.covariance)
            P = filtered.covariance + G @ (later.covariance - prior.covariance) @ G.T
            smoothed = Belief(filtered.mean + G @ (later.mean - prior.mean), P)
            return smoothed, (smoothed.mean, jnp.linalg.slogdet(P)[1])

        start = Belief(jnp.zeros(2), jnp.identity(2))
        (last, total), history = lax.scan(forward, (start, 0.0), observations)
        return -total, lax.scan(backward, last, history, reverse=True)[1]

    observations = random.multivariate_normal(key, jnp.zeros(2), jnp.eye(2) / 9, (5,))
    params = {"gravity": 9.8, "log_noise": jnp.full(2, -2.0)}
    return loss, params, observations.at[2].set(jnp.nan)


# Gaussian process regression with a Matérn kernel.


def gaussian_process(key):
    x, queries = random.uniform(key, (7, 2), maxval=3.0), jnp.linspace(0, 1, 6).reshape(3, 2)
    flat, unravel = ravel_pytree({"lengths": jnp.zeros(2), "amplitude": 0.5, "noise": -1.0})

    def loss(flat, y):
        p = jax.tree.map(jax.nn.softplus, unravel(flat))

        @partial(jnp.vectorize, signature="(d),(d)->()")
        def kernel(a, b):
            r = jnp.sqrt(3 * jnp.maximum(jnp.sum(((a - b) / p["lengths"]) ** 2), 1e-12))
            return p["amplitude"] * (1 + r) * jnp.exp(-r)

        K = kernel(x[:, None], x[None]).at[jnp.diag_indices(len(x))].add(p["noise"])
        factor = cho_factor(K, lower=True)
        alpha, cross = cho_solve(factor, y - y.mean()), kernel(x[:, jnp.newaxis], queries)
        v = solve_triangular(jnp.linalg.cholesky(K), cross, lower=True)
        deviation = jnp.sqrt(jnp.diag(kernel(queries[:, None], queries) - v.T @ v))
        improvement = norm.cdf((cross.T @ alpha + y.mean() - y.max()) / deviation)
        fit = jnp.vdot(y - y.mean(), alpha) / 2 + jnp.log(jnp.diagonal(factor[0])).sum()
        return fit + len(y) / 2 * jnp.log(2 * jnp.pi), (improvement, improvement.argmax())

    return loss, flat, jnp.sin(x).prod(axis=1)


# A graph attention network on a padded batch of graphs, with forces as gradients of the energy.


def graph_network(key):
    senders, receivers = np.array([[0, 1, 2, 2, 3, 4, 5, 5], [1, 0, 1, 0, 4, 3, 5, 5]])
    nodes_per_graph, nodes = jnp.array([3, 2, 1]), 6

    def energies(params, positions):
        graph = jnp.repeat(jnp.arange(3), nodes_per_graph, total_repeat_length=nodes)
        degree = jnp.bincount(receivers, length=nodes).clip(min=1)
        squared = jnp.sum((positions[senders] - positions[receivers]) ** 2, -1, keepdims=True)
        h = params["embedding"][jnp.arange(nodes) % 2]
        for w in params["layers"]:
            messages = jnp.tanh(jnp.concatenate([h[senders], h[receivers], squared], -1) @ w)
            scores = jax.nn.leaky_relu(messages[:, 0], 0.2)
            scores = jnp.exp(scores - jax.ops.segment_max(scores, receivers, nodes)[receivers])
            shares = scores / jnp.zeros(nodes).at[receivers].add(scores)[receivers]
            update = jax.ops.segment_sum(shares[:, None] * messages, receivers, num_segments=nodes)
            h = jax.nn.standardize(h + update * degree[:, None] ** -0.5)
        return jax.ops.segment_sum(h[:, 0], graph, 3, indices_are_sorted=True)[:-1]

    def loss(params, positions):
        forces = -jax.grad(lambda r: energies(params, r).sum())(positions)
        return jnp.mean(energies(params, positions) ** 2) + jnp.mean(forces**2), forces

    keys = random.split(key, 4)
    layers = [initializers.he_normal()(k, (9, 4), jnp.float32) for k in keys[:2]]
    params = {"embedding": random.normal(keys[2], (2, 4)), "layers": layers}
    return loss, params, random.normal(keys[3], (nodes, 3)) / 2


PROGRAMS = {f.__name__: f for f in (llama, vae, kalman, gaussian_process, graph_network)}
