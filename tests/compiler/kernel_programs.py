"""A program for each kind of kernel, in a size to interpret and a size for a GPU."""

import numpy as np
from compiled import BF16, F32, normal, with_gradients

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn

PROGRAMS = {}


def program(small, large, dtypes=(F32,)):
    """Register `build(array, *sizes) -> (f, *args)`. The GPU's sizes fill its pipelines."""

    def register(build):
        for dtype in dtypes:
            PROGRAMS[f"{build.__name__}-{np.dtype(dtype)}"] = build, dtype, small, large

    return register


@program((70, 150, 40), (384, 1088, 520), (F32, BF16))
def matmul_with_epilogue(array, m, k, n):
    return lambda x, w, b: nn.gelu(x @ w + b), array(m, k, scale=k**-0.5), array(k, n), array(n)


@program((2, 33, 70, 20), (3, 200, 640, 136), (F32, BF16))
def transposed_matmuls(array, batch, m, k, n):
    def f(x, y):
        return x.mT @ y.mT, jnp.einsum("bkm,bnk->nm", x, y)

    return f, array(batch, k, m), array(batch, n, k)


@program((16, 32, 48), (1024, 320, 1152))
def large_float32_matmul(array, m, k, n):
    return lambda x, y: x.T @ y, array(k, m), array(k, n)


@program((3, 4, 32, 40), (4, 16, 128, 1024), (BF16,))
def dequantised_matmul(array, tokens, groups, group, n):
    def f(x, w, scale):
        return x @ (w.astype(x.dtype) * scale).reshape(-1, n)

    weights = array(groups, group, n, scale=30).astype(F32).clip(-127, 127).astype(np.int8)
    return f, array(tokens, groups * group), weights, array(groups, 1, n, scale=0.01)


@program((1030, 1040), (2880, 3000), (BF16,))
def one_row_by_a_matrix(array, k, n):
    return lambda x, w: (jnp.tanh(x @ w / 40), w[:, :k] @ x), array(k), array(k, n)


@program((90, 24), (4100, 64), (F32, BF16))
def chain_of_narrow_matmuls(array, rows, width):
    def f(x, a, b, c):
        return jnp.tanh(jnp.tanh(x @ a) @ b) @ c

    weights = (array(width, width, scale=width**-0.5) for _ in range(3))
    return with_gradients(f), array(rows, width), *weights


@program((2, 70, 16), (6, 640, 64), (F32, BF16))
def causal_attention(array, heads, length, width):
    def f(q, k, v):
        return nn.dot_product_attention(q, k, v, is_causal=True)

    return with_gradients(f), *(array(length, heads, width) for _ in "qkv")


@program((37, 83, 24), (333, 901, 80), (BF16,))
def ragged_attention(array, queries, keys, width):
    def f(q, k, v):
        return nn.dot_product_attention(q, k, v, local_window_size=(queries // 3, keys // 2))

    return with_gradients(f), array(queries, 2, width), *(array(keys, 1, width) for _ in "kv")


@program((50, 70), (2051, 768), (F32, BF16))
def layer_norm(array, rows, width):
    def f(x, scale):
        h = x - x.mean(-1, keepdims=True)
        return nn.gelu(h * lax.rsqrt((h * h).mean(-1, keepdims=True) + 0.01) * scale)

    return with_gradients(f), array(rows, width), array(width)


@program((20, 24, 150), (300, 128, 5003), (F32, BF16))
def cross_entropy(array, rows, width, classes):
    def f(x, w, labels):
        return -jnp.take_along_axis(nn.log_softmax(x @ w), labels[:, None], -1)

    labels = np.arange(rows, dtype=np.int32) * 7 % classes
    operands = array(rows, width), array(width, classes, scale=width**-0.5), labels
    return with_gradients(f, (0, 1)), *operands


@program((5, 41, 19), (37, 301, 129))
def reductions(array, *shape):
    def f(x):
        return x.sum(), x.max((0, 2)), x.sum(1), x.argmax(-1), x.transpose(2, 0, 1) * 2

    return f, array(*shape)


@program((520,), (1500,))
def pairwise_energy(array, points):
    def f(x):
        return lax.rsqrt(((x[:, None] - x[None]) ** 2).sum(-1) + 0.1).sum(1)

    return with_gradients(f), array(points, 3)


@program((2, 7, 5, 8), (8, 18, 32, 64), (F32, BF16))
def strided_convolution(array, batch, side, inputs, outputs):
    def f(x, w):
        layout = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, w, (2, 1), "SAME", dimension_numbers=layout)

    return with_gradients(f), array(batch, side, side, inputs), array(3, 3, inputs, outputs)


@program((4, 20, 16), (12, 100, 64), (F32, BF16))
def recurrent_network(array, steps, batch, width):
    def f(w, h, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h), h, xs)[1]

    w = array(width, width, scale=0.7 * width**-0.5)
    return with_gradients(f), w, array(batch, width), array(steps, batch, width)


@program((45,), (5001,))
def lanes_that_stop_apart(array, lanes):
    def halvings(x):
        return lax.while_loop(lambda s: abs(s[0]) > 0.1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))

    return gf.vmap(halvings), array(lanes)


def built(name, for_gpu):
    """The function, then its arguments."""
    build, dtype, small, large = PROGRAMS[name]
    rng = np.random.default_rng(0)

    def array(*shape, scale=1.0):
        return normal(rng, *shape, scale=scale, dtype=dtype)

    return build(array, *(large if for_gpu else small))
