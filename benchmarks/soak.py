"""Train for many steps and check that memory stays flat: `python -m benchmarks.soak [STEPS]`.

It takes 100,000 steps on a GPU and 10,000 on the CPU, and exits with 1 if memory grew.
"""

import argparse
import gc
import itertools
import sys
import time
from functools import partial

import numpy as np

import genesis_fn as gf
import genesis_fn.numpy as jnp

SIZES, BATCH, CLASSES = (64, 256, 256, 10), 128, 10
SAMPLES = 10
HOST_SLACK = 4 << 20  # the allocator's own drift; a leak of 50 bytes a GPU step exceeds it
optimizer = gf.optim.adam(1e-3)


def loss(params, x, labels, key):
    for w in params[:-1]:
        x = gf.nn.gelu(x @ w)
    x = jnp.where(gf.random.bernoulli(key, 0.9, x.shape), x, 0)
    return -gf.nn.log_softmax(x @ params[-1])[jnp.arange(BATCH), labels].mean()


@partial(gf.jit, donate_argnums=(0, 1))
def step(params, moments, x, labels, key):
    value, gradients = gf.value_and_grad(loss)(params, x, labels, key)
    updates, moments = optimizer.update(gradients, moments, params)
    return gf.optim.apply_updates(params, updates), moments, value


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    usual = 100_000 if gf.default_backend() == "gpu" else 10_000
    parser.add_argument("steps", nargs="?", type=int, default=usual)
    steps = parser.parse_args(argv).steps
    rng, key = np.random.default_rng(0), gf.random.key(0)
    shapes = itertools.pairwise(SIZES)
    params = [jnp.asarray(rng.normal(0, m**-0.5, (m, n)), jnp.float32) for m, n in shapes]
    moments, samples, start = optimizer.init(params), [], time.perf_counter()
    print(f"{'step':>8} {'loss':>7} {'seconds':>8} {'host peak':>13} {'held':>12} {'cached':>12}")
    for sample in range(1, SAMPLES + 1):
        # Each step has a new NumPy batch, a checked index, and an eager op beside the jitted call.
        for _ in range(max(steps // SAMPLES, 1)):
            x = rng.standard_normal((BATCH, SIZES[0]), np.float32)
            key, subkey = gf.random.split(key)
            labels = x[:, :CLASSES].argmax(1).astype(np.int32)
            params, moments, value = step(params, moments, x, labels, subkey)
        value = float(value)
        gc.collect()
        samples.append((gf.memory.peak("cpu"), gf.memory.allocated(), gf.memory.cached()))
        progress = f"{sample * steps // SAMPLES:8} {value:7.3f} {time.perf_counter() - start:8.1f}"
        print(progress, "{:13,} {:12,} {:12,}".format(*samples[-1]))
    host, held, cached = np.subtract(samples[-1], samples[1])
    print(f"{gf.devices()[0]} grew by {host:,} bytes on the host and {held + cached:,} in arrays")
    return int(host > HOST_SLACK or held + cached > 0)


if __name__ == "__main__":
    sys.exit(main())
