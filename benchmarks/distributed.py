"""A data-parallel training step: the total batch split over the ranks, and its gradients averaged.

    OPENBLAS_NUM_THREADS=1 mpiexec -n 2 python -m benchmarks.distributed small_gpt_step
    GENESIS_FN_EXCHANGE_ALONE=1 python -m benchmarks.distributed gpt2_step

The step is also timed with no exchange, in alternate runs, to show what the exchange costs.
"""

import argparse
import statistics
import time
from types import SimpleNamespace

import numpy as np

import genesis_fn as gf
from genesis_fn.distributed import rank, spmd, world_size

from . import libraries, workloads
from .registry import WORKLOADS


def averaged_value_and_grad(loss):
    return spmd(lambda *args: gf.lax.pmean(gf.value_and_grad(loss)(*args), "ranks"), "ranks")


def prepared(name, device, value_and_grad):
    sizes = WORKLOADS[name].sizes[device]
    if sizes is None or sizes["batch"] % world_size():
        raise SystemExit(f"{name} has no batch that {world_size()} {device} ranks can share")
    L = SimpleNamespace(**vars(libraries.load("genesis_fn", device)))
    L.value_and_grad = value_and_grad
    shard = sizes | {"batch": sizes["batch"] // world_size()}
    step, state, data = getattr(workloads, name)(L, np.random.default_rng(0), **shard)
    return L.prepare(step, state, data, tf32=device == "gpu", compiled=True)


def milliseconds(run, calls):
    start = time.perf_counter()
    run(calls)
    return 1e3 * (time.perf_counter() - start) / calls


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=["mlp_step", "small_gpt_step", "gpt2_step"])
    parser.add_argument("--calls", type=int, default=8, help="steps in each run")
    parser.add_argument("--runs", type=int, default=7)
    options, device = parser.parse_args(argv), gf.default_backend()

    runs = [prepared(options.name, device, f) for f in (averaged_value_and_grad, gf.value_and_grad)]
    for run in runs:
        run(4)
    times = []
    for _ in range(options.runs):
        runs[0](1)  # the ranks meet, so that none is timed waiting for another's last run
        times.append([milliseconds(run, options.calls) for run in runs])
    together, apart = map(statistics.median, zip(*times))
    if rank() == 0:
        print(
            f"{options.name}, {world_size()} {device} ranks: {together:.3f} ms a step; "
            f"{apart:.3f} ms with no exchange ({together / apart - 1:+.1%})"
        )


if __name__ == "__main__":
    main()
