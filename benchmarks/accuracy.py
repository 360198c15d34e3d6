"""Each library's error against float64: `python -m benchmarks.accuracy [workload ...]`."""

import argparse
import multiprocessing
import shutil
from functools import partial
from types import SimpleNamespace

import numpy as np

from . import libraries
from .registry import WORKLOADS
from .workloads import BF16, F32

LIBRARIES = "genesis_fn", "jax", "torch-eager"
DENSE = "mlp_step small_gpt_step cnn_step norm_gelu_grad plain_attention_grad pinn_step"


def results(L, name, device, tf32, exact=False):
    """What one call returns; of an Adam step, the first moments, which are its gradients."""
    workload = WORKLOADS[name]
    step, *arrays = workload.build(L, np.random.default_rng(0), **workload.sizes[device])
    if exact:
        arrays = L.tree_map(lambda x: x.astype(float) if x.dtype in (F32, BF16) else x, arrays)
    state, out = L.prepare(step, *arrays, tf32=tf32, compiled=not exact)(1)
    leaves = libraries.ordered_leaves(getattr(state, "m", out))
    as_numpy = (lambda x: x.cpu().numpy()) if exact else L.to_numpy
    return np.concatenate([as_numpy(x).astype(float).ravel() for x in leaves])


def in_float64(device):
    """PyTorch, with every float type replaced."""
    import torch

    L = libraries.load("torch-eager", device)
    double = dict.fromkeys(("float32", "bfloat16"), torch.float64)
    return SimpleNamespace(**vars(L) | {"jnp": SimpleNamespace(**vars(L.jnp) | double)})


def row(device, precision, name):
    tf32 = WORKLOADS[name].uses_tf32(device, precision)
    exact = results(in_float64(device), name, device, tf32=False, exact=True)
    found = (results(libraries.load(k, device), name, device, tf32) for k in LIBRARIES)
    errors = (np.linalg.norm(got - exact) / np.linalg.norm(exact) for got in found)
    return f"| `{name}` | {' | '.join(f'{error:.1e}' for error in errors)} |"


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("names", nargs="*", default=DENSE.split())
    parser.add_argument("--device", default="gpu" if shutil.which("nvidia-smi") else "cpu")
    parser.add_argument("--precision", choices=["float32", "tf32"], default="float32")
    options = parser.parse_args(argv)
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"unknown workloads {sorted(unknown)}")
    print(f"| Workload | {' | '.join(LIBRARIES)} |\n| --- |{' ---: |' * len(LIBRARIES)}")
    with multiprocessing.get_context("spawn").Pool(min(len(options.names), 8)) as pool:
        for line in pool.imap(partial(row, options.device, options.precision), options.names):
            print(line, flush=True)


if __name__ == "__main__":
    main()
