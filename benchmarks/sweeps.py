"""Many quick rows: matmul shapes, families of ops, and the costs of running without `jit`."""

import subprocess
import sys
from functools import cache, partial

import numpy as np

from .registry import register
from .workloads import BF16, F32, dense_layers, mlp, normal

# Batch, rows, inner, columns, and which operands are stored transposed. Each keeps an H100 busy
# for longer than a launch takes, so that back-to-back calls measure the device.
MATMULS = """
    1 2048 2048 2048 nn    1 4096 4096 4096 nn    1 4096 4096 4096 nt    1 4096 4096 4096 tn
    1 4096 4096 4096 tt    1 8192 8192 8192 nn    1 8192 768 3072 nn     1 8192 3072 768 nn
    1 8192 768 2304 nt     1 768 8192 3072 tn     1 4096 768 50304 nt    1 16384 1024 1024 nn
    64 1024 64 1024 nt     64 1024 1024 64 nn     512 256 128 256 nn     8 2048 512 2048 tn
    4096 64 64 64 nn       1 1 8192 8192 nn       1 16 8192 8192 nn      1 64 4096 14336 nt
    1 65536 1024 16 nn     1 262144 64 128 nn     1 8192 32 8192 nn      1 128 262144 128 tn
    1 512 65536 512 nn     1 1024 32768 256 nt    1 5003 5003 5003 nn    1 3000 1000 5000 nt
    1 4097 1023 2049 tn    50 1000 200 600 nn
"""


@cache
def noise(dtype):
    return normal(np.random.default_rng(0), 1_000_003, dtype=dtype)


def matmul(L, rng, batch, m, k, n, layout, dtype):
    def operand(shape, stored, start):  # repeating a prime-sized pool beats drawing each number
        shape = shape[::-1] if stored == "t" else shape
        return np.resize(noise(dtype)[start:], (batch, *shape) if batch > 1 else shape)

    def step(state, *operands):
        a, b = (L.jnp.swapaxes(x, -1, -2) if s == "t" else x for x, s in zip(operands, layout))
        return state, a @ b

    return step, (), (operand((m, k), layout[0], 0), operand((k, n), layout[1], 20))


for label, dtype in {"bf16": BF16, "tf32": F32, "float32": F32}.items():
    for *numbers, layout in np.reshape(MATMULS.split(), (-1, 5)).tolist():
        sizes = dict(zip(("batch", "m", "k", "n"), map(int, numbers)))
        rest = dict(layout=layout, dtype=dtype)
        smaller = {axis: -(-size // 8) for axis, size in sizes.items()}
        register(
            "matmul",
            name=f"{label}/{'x'.join(numbers).removeprefix('1x')}_{layout}",
            gpu=sizes | rest,
            cpu=smaller | rest if label == "float32" else None,
            precision="tf32" if label == "tf32" else "float32",
        )(matmul)


def key(L, i):
    return L.random.key(i[0, 0])


def as_image(x):
    return x.reshape(-1, 16, len(x) // 16, 16)


def definite(L, x):
    corner = x[: len(x) // 4, : len(x) // 4]
    return corner + corner.T + len(x) * L.jnp.eye(len(corner))


# Each takes the library, a square float32 matrix and one of indices into its rows.
OPS = {
    "add": lambda L, x, i: x + x[0],
    "transcendental": lambda L, x, i: L.jnp.tanh(x) * L.jnp.exp(x) + L.jnp.sin(x),
    "special": lambda L, x, i: L.module("scipy.special").gammaln(abs(x) + 0.5) + L.lax.erf(x),
    "where": lambda L, x, i: L.jnp.where(i % 3 == 0, x, 0.0),
    "cast": lambda L, x, i: x.astype(L.jnp.bfloat16),
    "sum_rows": lambda L, x, i: x.sum(1),
    "sum_columns": lambda L, x, i: x.sum(0),
    "max_all": lambda L, x, i: x.max(),
    "argmax": lambda L, x, i: x.argmax(1),
    "variance": lambda L, x, i: x.var(1),
    "softmax": lambda L, x, i: L.nn.softmax(x),
    "transpose": lambda L, x, i: x.T,
    "concatenate": lambda L, x, i: L.jnp.concatenate([x, x[:, ::-1]], 1),
    "gather_rows": lambda L, x, i: x[i[0]],
    "gather_elements": lambda L, x, i: L.jnp.take_along_axis(x, i, 1),
    "scatter_add_rows": lambda L, x, i: L.jnp.zeros_like(x).at[i[0]].add(x),
    "segment_sum": lambda L, x, i: L.module("ops").segment_sum(x.ravel(), i.ravel(), len(x)),
    "sort_rows": lambda L, x, i: L.jnp.sort(x),
    "sort_all": lambda L, x, i: L.jnp.sort(x.ravel()),
    "argsort_rows": lambda L, x, i: L.jnp.argsort(x),
    "top_k": lambda L, x, i: L.lax.top_k(x, 8),
    "searchsorted": lambda L, x, i: L.jnp.searchsorted(L.jnp.sort(x[0]), x),
    "cumsum_rows": lambda L, x, i: L.jnp.cumsum(x, 1),
    "cumsum_all": lambda L, x, i: L.jnp.cumsum(x.ravel()),
    "uniform": lambda L, x, i: L.random.uniform(key(L, i), x.shape),
    "normal": lambda L, x, i: L.random.normal(key(L, i), x.shape),
    "categorical": lambda L, x, i: L.random.categorical(key(L, i), x),
    "matmul": lambda L, x, i: x @ x,
    "conv": lambda L, x, i: L.conv3x3(as_image(x), x.ravel()[:2304].reshape(3, 3, 16, 16), 1),
    "max_pool": lambda L, x, i: L.lax.reduce_window(x, -np.inf, L.lax.max, (3, 3), (2, 2), "SAME"),
    "resize": lambda L, x, i: L.module("image").resize(x, (len(x) // 2,) * 2, "linear"),
    "fft": lambda L, x, i: abs(L.jnp.fft.rfft(x)),
    "cholesky": lambda L, x, i: L.jnp.linalg.cholesky(definite(L, x)),
    "solve": lambda L, x, i: L.jnp.linalg.solve(definite(L, x), x[: len(x) // 4, :8]),
}


def one_op(op, L, rng, n):
    data = normal(rng, n, n), rng.integers(0, n, (n, n), np.int32)
    return lambda s, *a: (s, op(L, *a)), (), data


for label, on_gpu, on_cpu in [("small", 64, 64), ("large", 4096, 1024)]:
    for name, op in OPS.items():
        sizes = dict(gpu={"n": on_gpu}, cpu={"n": on_cpu})
        register("ops", name=f"{label}/{name}", **sizes)(partial(one_op, op))

eager = partial(register, "eager", gpu={}, cpu={}, precision="float32")
NO_AUTOGRAD = ("autograd on cpu", "autograd on gpu")  # outside `grad` it is plain NumPy
EAGER_OPS = {
    "add": lambda L, x, i: x + x,
    "scale": lambda L, x, i: x * 2.0,
    "tanh": lambda L, x, i: L.jnp.tanh(x),
    "sum": lambda L, x, i: x.sum(1),
    "matmul": lambda L, x, i: x @ x,
    "slice": lambda L, x, i: x[1:, 2],
}
for name, op in EAGER_OPS.items():
    eager(name=f"op/{name}", without=NO_AUTOGRAD)(partial(one_op, op, n=16))


@eager(name="grad/mlp")
def mlp_grad(L, rng):
    gradient = L.grad(lambda layers, x: L.jnp.mean(mlp(layers, x, L.jnp.tanh) ** 2))
    data = dense_layers(rng, [16, 32, 32, 4]), normal(rng, 8, 16)
    return lambda s, *a: (s, gradient(*a)), (), data


@eager(name="grad/scalar_loop")
def scalar_loop_grad(L, rng):
    def iterate(x):
        for _ in range(1000):
            x = x + 0.001 * L.jnp.sin(x)
        return x

    return lambda s, x: (s, L.grad(iterate)(x)), (), (np.array(0.5, F32),)


@eager(name="start/import", without=NO_AUTOGRAD)
def fresh_import(L, rng):
    """A new Python process that imports the library and exits."""

    def step(state):
        subprocess.run([sys.executable, "-c", f"import {L.package}"], check=True)
        return state, ()

    return step, (), ()
