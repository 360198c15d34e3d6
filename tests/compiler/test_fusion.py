"""What shares a kernel, and what is never stored."""

import numpy as np
from compiled import BF16, explain, shaped, stored_bytes, with_gradients

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import nn


def test_a_matmul_takes_its_epilogue():
    x, w, b = (shaped(*shape, dtype=BF16) for shape in ((4096, 1024), (1024, 1024), (1024,)))
    (kernel,) = explain(lambda x, w, b: x + nn.gelu(x @ w + b), x, w, b).kernels
    assert (kernel.bytes_written, kernel.flops) == (2 * x.size, 2 * 4096 * 1024 * 1024)


def test_dequantised_weights_are_not_stored():
    def f(x, w, scale):
        return x @ (w.astype(x.dtype) * scale).reshape(4096, -1)

    w = shaped(32, 128, 8192, dtype=np.int8)
    explanation = explain(f, shaped(4, 4096, dtype=BF16), w, shaped(32, 1, 8192, dtype=BF16))
    assert stored_bytes(explanation) < w.size / 8


def test_a_norms_backward_pass_reads_its_rows_once():
    def norm(x, scale):
        return nn.standardize(x) * scale

    x = shaped(32768, 1024)
    kernels = explain(with_gradients(norm), x, shaped(1024)).kernels
    assert sum(kernel.bytes_read for kernel in kernels) < 1.1 * 4 * x.size


def test_cross_entropy_stores_no_float32_logits():
    def loss(x, w, labels):
        log_p = nn.log_softmax((x @ w).astype(jnp.float32))
        return -jnp.take_along_axis(log_p, labels[:, None], 1).mean()

    rows, classes = 8192, 50304
    operands = shaped(rows, 768, dtype=BF16), shaped(768, classes, dtype=BF16)
    explanation = explain(gf.value_and_grad(loss, (0, 1)), *operands, shaped(rows, dtype=np.int32))
    assert max(kernel.bytes_written for kernel in explanation.kernels) < 3 * rows * classes


def test_an_optimizers_update_is_a_few_launches():
    optimizer = gf.optim.adam(1e-3)

    def update(params, moments, gradients):
        updates, moments = optimizer.update(gradients, moments, params)
        return gf.optim.apply_updates(params, updates), moments

    params = [shaped(*shape) for n in range(100, 106) for shape in ((n, 64), (n,))]
    moments = gf.eval_shape(optimizer.init, params)
    assert len(explain(update, params, moments, params, donate_argnums=(0, 1)).kernels) <= 2


def test_explain_says_why_a_kernel_is_separate():
    first, *rest = explain(lambda x: (x @ x) @ x.T, shaped(4096, 4096, dtype=BF16)).kernels
    assert rest and all(kernel.why_separate for kernel in rest)
    assert first.lines[0].file == __file__
