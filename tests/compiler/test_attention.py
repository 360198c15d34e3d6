"""However attention is spelled, it is right both ways and never stores its scores."""

import numpy as np
import pytest
from compiled import (
    BF16,
    F32,
    Expected,
    assert_compiles_right,
    explain,
    normal,
    shaped,
    stored_bytes,
    with_gradients,
)

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import functional, nn

# Each spelling takes (batch, heads, length, width) arrays.


def scores_of(q, k):
    return q @ k.mT * q.shape[-1] ** -0.5


def distance(q, k):
    return jnp.arange(q.shape[-2])[:, None] - jnp.arange(k.shape[-2])


def averaged(scores, v):
    wide = jnp.promote_types(scores.dtype, jnp.float32)
    return nn.softmax(scores.astype(wide)).astype(v.dtype) @ v


def plain(q, k, v):
    return nn.softmax(scores_of(q, k)) @ v


def by_einsum(q, k, v):
    weights = nn.softmax(jnp.einsum("bhtd,bhsd->bsth", q, k) / 4, axis=1)
    return jnp.einsum("bsth,bhsd->bthd", weights, v)


def softmax_by_hand(q, k, v):
    scores = scores_of(q, k)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True)) @ v


def by_logsumexp(q, k, v):
    scores = scores_of(q, k)
    return jnp.exp(scores - nn.logsumexp(scores, -1, keepdims=True)) @ v


def by_vmap(q, k, v):
    def one_query(q, k, v):
        return nn.softmax(k @ q / 4) @ v

    return gf.vmap(gf.vmap(gf.vmap(one_query, (0, None, None))))(q, k, v)


def causal_by_tril(q, k, v):
    allowed = jnp.tril(jnp.ones((q.shape[-2], k.shape[-2]), bool))
    return averaged(jnp.where(allowed, scores_of(q, k), -jnp.inf), v)


def causal_by_adding(q, k, v):
    return averaged(scores_of(q, k) + jnp.where(distance(q, k) < 0, -1e30, 0).astype(q.dtype), v)


def sliding_window(q, k, v):
    return averaged(jnp.where(abs(distance(q, k)) <= 20, scores_of(q, k), -1e30), v)


def distance_bias(q, k, v):
    slopes = (0.5 ** jnp.arange(1, q.shape[1] + 1))[:, None, None]
    scores = scores_of(q, k) - (slopes * distance(q, k)).astype(q.dtype)
    return averaged(jnp.where(distance(q, k) >= 0, scores, -1e30), v)


def capped(q, k, v):
    return averaged(2 * jnp.tanh(scores_of(q, k) / 2), v)


def masked_by_data(q, k, v):
    return averaged(jnp.where(k[:, :, None, :, 0] > -0.5, scores_of(q, k), -1e9), v)


def repeated_heads(q, k, v):
    return plain(q, *(jnp.repeat(x[:, ::2], 2, axis=1) for x in (k, v)))


def library_grouped(q, k, v):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k[:, ::2], v[:, ::2]))
    return nn.dot_product_attention(q, k, v, is_causal=True)


def library_functional(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


SPELLINGS = [
    plain,
    by_einsum,
    softmax_by_hand,
    by_logsumexp,
    by_vmap,
    causal_by_tril,
    causal_by_adding,
    sliding_window,
    distance_bias,
    capped,
    masked_by_data,
    repeated_heads,
    library_grouped,
    library_functional,
]


def operands(queries, keys, width, dtype=F32, heads=2):
    rng = np.random.default_rng(0)
    return [normal(rng, 1, heads, n, width, dtype=dtype) for n in (queries, keys, keys)]


def operand_shapes(queries, keys, width, heads=4):
    return [shaped(1, heads, n, width, dtype=BF16) for n in (queries, keys, keys)]


@pytest.mark.parametrize("attend", SPELLINGS)
def test_each_spelling_is_right_both_ways(attend, device):
    lengths = (523, 530) if device.platform == "gpu" else (139, 150)
    assert_compiles_right(with_gradients(attend), *operands(*lengths, 16))


@pytest.mark.parametrize("attend", [causal_by_tril, distance_bias, library_grouped])
@pytest.mark.parametrize("sizes", [(256, 256, 64), (5, 300, 40), (200, 77, 7)], ids=str)
def test_bfloat16_with_odd_heads_and_unequal_lengths(attend, sizes, accelerator):
    assert_compiles_right(with_gradients(attend), *operands(*sizes, BF16))


def test_a_learned_bias_gets_its_gradient(device):
    def attend(q, k, v, bias):
        return averaged(scores_of(q, k) + bias, v)

    bias = normal(np.random.default_rng(1), 70, 150)
    assert_compiles_right(with_gradients(attend), *operands(70, 150, 16), bias)


@pytest.mark.parametrize("filler", [-np.inf, -1e30, -1e4])
@pytest.mark.parametrize("hidden", [3, 200], ids=["part of a block", "whole blocks"])
def test_a_wholly_masked_row_keeps_the_formulas_value(filler, hidden, device):
    def attend(q, k, v):
        return averaged(jnp.where(distance(q, k) >= hidden, scores_of(q, k), filler), v)

    q, k, v = operands(400, 400, 16, heads=1)
    out, _ = results = gf.jit(with_gradients(attend))(q, k, v)
    Expected(with_gradients(attend), q, k, v).check(results)
    uniform = np.full(16, np.nan) if filler == -np.inf else v[0, 0].mean(0)
    np.testing.assert_allclose(out[0, 0, hidden - 1], uniform, atol=1e-6)


def test_a_filler_that_real_scores_fall_below_is_not_skipped(device):
    def attend(q, k, v):
        return averaged(jnp.where(distance(q, k) >= 0, scores_of(q, k) - 2e4, -1e4), v)

    assert_compiles_right(attend, *operands(400, 400, 16, heads=1))


@pytest.mark.parametrize("attend", SPELLINGS)
def test_no_spelling_stores_its_scores(attend):
    length, args = 32_768, operand_shapes(32_768, 32_768, 64)
    explanation = explain(with_gradients(attend), *args)
    one_operand = args[0].size * 2
    assert stored_bytes(explanation) <= 24 * one_operand < length * length
    assert explanation.peak_bytes <= 16 * one_operand


@pytest.mark.parametrize("sizes", [(5000, 9001, 40), (8192, 8192, 128), (8192, 4096, 256)], ids=str)
def test_no_head_size_stores_its_scores(sizes):
    queries, keys, _ = sizes
    explanation = explain(with_gradients(causal_by_tril), *operand_shapes(*sizes, heads=16))
    assert explanation.peak_bytes < 16 * queries * keys


def test_attention_is_one_kernel_forward_and_a_few_backward():
    args = operand_shapes(2048, 2048, 64, heads=64)
    assert len(explain(causal_by_tril, *args).kernels) == 1
    assert len(explain(with_gradients(causal_by_tril), *args).kernels) <= 4


def test_32768_tokens_train(gpu):
    q, k, v = operands(32_768, 32_768, 64, BF16, heads=4)
    step = with_gradients(causal_by_tril)
    out, (dq, dk, dv) = gf.jit(step)(q, k, v)
    # A query sees only the keys before it, so the first rows are those of a short sequence.
    head = [x[:, :1, :300] for x in (q, k, v)]
    expected = Expected(lambda *xs: (step(*xs)[0], step(*xs)[1][0]), *head)
    expected.check([x[:, :1, :300] for x in (out, dq)])
    Expected(plain, q[:, :, -1:], k, v).check(out[:, :, -1:])
    assert jnp.isfinite(dk).all() and jnp.isfinite(dv).all()
