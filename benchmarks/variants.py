"""The dense workloads at other sizes and in other spellings, to catch gains that fit one shape."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from . import workloads as main
from .registry import NO_TORCH, register
from .workloads import BF16, F32, adam_training, dense_layers, normal

variant = partial(register, "variants")


def resized(name, build, on_cpu, without=(), **gpu):
    """`on_cpu` holds the sizes that differ from the GPU's."""
    cpu = gpu | on_cpu
    if "dtype" in cpu:
        cpu["dtype"] = F32 if cpu["dtype"] is BF16 else "float32"
    variant(name=name, gpu=gpu, cpu=cpu, without=without)(build)


def tiny_call_tree(L, rng, n):
    def step(p):
        return {"x": p["x"] + 0.01 * p["v"], "v": p["v"] - 0.01 * p["x"]}, L.jnp.mean(p["x"] ** 2)

    return step, {"x": normal(rng, n, 3), "v": normal(rng, n, 3)}, ()


def mlp_einsum(L, rng, batch, width):
    def loss(layers, x, y):
        for n, layer in enumerate(layers):
            x = L.jnp.einsum("bi,io->bo", L.nn.gelu(x) if n else x, layer["w"]) + layer["b"]
        return L.jnp.mean((x - y) ** 2)

    data = normal(rng, batch, 333), normal(rng, batch, 7)
    return adam_training(L, loss, dense_layers(rng, [333, width, width, width, 7]), data)


def einsum_attention(L, q, k, v, cap=None):
    jnp = L.jnp
    scores = jnp.astype(jnp.einsum("bqhd,bkhd->bhqk", q, k), jnp.float32) / q.shape[-1] ** 0.5
    scores = cap * jnp.tanh(scores / cap) if cap else scores
    position = jnp.arange(q.shape[1])
    weights = L.nn.softmax(jnp.where(position[None] <= position[:, None], scores, -np.inf), -1)
    return jnp.einsum("bhqk,bkhd->bqhd", jnp.astype(weights, v.dtype), v)


def gpt_einsum(L, rng, **size):
    spelled = SimpleNamespace(**vars(L) | {"causal_attention": partial(einsum_attention, L)})
    return main.gpt_training(spelled, rng, **size)


def capped_attention_grad(L, rng, batch, heads, length, dtype):
    def loss(qkv, weight):
        mixed = einsum_attention(L, *qkv, cap=30.0)
        return L.jnp.sum(L.jnp.astype(mixed * weight, L.jnp.float32))

    *qkv, weight = (normal(rng, batch, length, heads, 96, dtype=dtype) for _ in range(4))
    return lambda s, *a: (s, L.grad(loss)(*a)), (), (tuple(qkv), weight)


def rms_silu_grad(L, rng, rows, width, dtype):
    jnp = L.jnp

    def loss(inputs, weight):
        x, gate, scale = inputs
        h = jnp.astype(x, jnp.float32)
        h = h / jnp.sqrt(jnp.mean(h**2, axis=-1)[..., None] + 1e-6) * scale
        return jnp.sum(jnp.astype(jnp.astype(h, x.dtype) * L.nn.silu(gate) * weight, jnp.float32))

    x, gate, weight = (normal(rng, 3, rows, width, dtype=dtype) for _ in range(3))
    return lambda s, *a: (s, L.grad(loss)(*a)), (), ((x, gate, np.ones(width, F32)), weight)


def gpt(name, build, *sizes):
    gpu = dict(zip(("layers", "width", "heads", "batch", "length", "vocab"), sizes))
    resized(name, build, dict(layers=1, batch=2, length=50, vocab=97), **gpu, dtype="bfloat16")


HALF, NARROW = dict(dtype="bfloat16"), (3, 24, 48, 48, 96, 200)

resized("tiny_call_50", main.tiny_call, {}, NO_TORCH, n=50)
resized("tiny_call_tree", tiny_call_tree, {}, NO_TORCH, n=97)
resized("mlp_96x200", main.mlp_step, {}, batch=96, width=200)
resized("mlp_einsum", mlp_einsum, {}, batch=201, width=384)
gpt("small_gpt_odd", main.gpt_training, 3, 96, 3, 10, 200, 97)
gpt("small_gpt_einsum", gpt_einsum, 4, 192, 4, 12, 96, 131)
gpt("gpt2_wide", main.gpt_training, 6, 1024, 16, 6, 768, 50257)
gpt("gpt2_odd", main.gpt_training, 8, 640, 8, 5, 1000, 32003)
resized("cnn_50x45", main.cnn_step, dict(batch=5), batch=50, side=45, **HALF)
resized("cnn_narrow", main.cnn_step, dict(batch=5), batch=200, side=28, channels=NARROW, **HALF)
resized("norm_gelu_odd", main.norm_gelu_grad, dict(rows=503), rows=5003, width=5003, dtype=BF16)
resized("rms_silu_grad", rms_silu_grad, dict(rows=503), rows=13001, width=768, dtype=BF16)
for name, build in {"odd": main.plain_attention_grad, "capped": capped_attention_grad}.items():
    resized(
        f"attention_{name}", build, dict(length=200), batch=3, heads=12, length=1500, dtype=BF16
    )
resized("int8_7_tokens", main.int8_decode, dict(width=384), layers=5, width=5120, tokens=7, **HALF)
resized(
    "int8_1_token",
    main.int8_decode,
    dict(width=320),
    layers=12,
    width=2880,
    tokens=1,
    group=64,
    **HALF,
)
