"""Writes the samples that are missing. One that a release has shipped must never be written again.

For a new op or a new version of a format, add a sample under a new name.
"""

import numpy as np
from test_checkpoints import sample_tree
from test_export import SAMPLES, X, clipped, steep

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.export._format import PARAMS, builtins
from genesis_fn.numpy import linalg
from genesis_fn.scipy import special


def elementwise_ops(x):
    x = abs(x[0]) / 2 + 0.25
    by_kind = {"f": x, "i": (x * 8).astype("int32"), "c": lax.complex(x, x * x)}
    results = {}
    for name, op in builtins().items():
        if op.pointwise and hasattr(op, "kinds") and not PARAMS[name] and name != "select":
            y = by_kind[next(kind for kind in "fic" if kind in op.kinds)] + (name == "acosh")
            results[name] = op(*[y, y[::-1], y * y][: op.arity])
    return results


def other_ops(x, key):
    a, i = x.T @ x + jnp.eye(3), x.argmax(0)
    pooled = lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 1), "SAME")  # noqa: E731
    lanes = gf.vmap(lambda j: lax.cond(j < 2, lambda: x[j], lambda: x[0]))
    return [
        (x.prod(0), x.max(1), x.min(1), x.argmin(1), jnp.cumsum(x, 0), jnp.argsort(-x, 1)),
        (x[i], x.at[i].add(1), x.view("int32"), jnp.concatenate([x, x]), jnp.pad(x, 1)),
        (lax.dynamic_update_slice(x, lax.dynamic_slice(x, (i[0], 1), (2, 2)), (0, i[1])),),
        (pooled(x), gf.grad(lambda x: pooled(x).sum())(x), lanes(jnp.arange(3))),
        (lax.reduce_window(x, np.inf, lax.min, (2, 1), (2, 1), "VALID"), special.polygamma(1, a)),
        (gf.nn.softmax(x), gf.nn.log_softmax(x), gf.random.bits(key, (3,)), jnp.fft.fft(x)),
        gf.value_and_grad(gf.checkpoint(lambda x: jnp.sin(x).sum()))(x),
        lax.scan(lambda total, row: (total * 0.5 + row,) * 2, x[0], x, reverse=True),
        lax.while_loop(lambda y: y.sum() < 99, lambda y: y * 2, abs(x)),
        (linalg.inv(a), linalg.cholesky(a), abs(linalg.qr(a, "r")), linalg.eigvalsh(a)),
        (linalg.svdvals(x), linalg.eigvals(a).sum(), gf.scipy.linalg.solve_triangular(a, x.T)),
    ]


def every_op(x, key):
    return elementwise_ops(x), other_ops(x, key)


def symbolic(x):
    return (steep(x[:2]) + clipped(x[:2], 0.125, 0)).sum() / x.shape[0]


WRITERS = {
    "checkpoint-v1": lambda path: gf.save(path, sample_tree()),
    "program-v1-ops": lambda path: gf.export.save(path, every_op, X, gf.random.key(0)),
    "program-v1-symbolic": lambda path: gf.export.save(path, symbolic, X, shapes="batch, 3"),
    "program-v1-sort": lambda path: gf.export.save(path, jnp.sort, X),
}

if __name__ == "__main__":
    for name, write in WRITERS.items():
        if not (path := SAMPLES / f"{name}.safetensors").exists():
            with gf.default_device("cpu"):
                write(path)
