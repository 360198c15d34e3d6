"""The workloads, by name, and the suites that they belong to."""

from collections.abc import Callable
from typing import NamedTuple

NO_TORCH = ("torch on gpu", "torch on cpu")


class Suite(NamedTuple):
    gpu_peers: str
    cpu_peers: str
    sweep: bool = False  # many quick rows, which share processes and are timed briefly
    compiled: bool = True
    tolerance: float = 0.1  # two right bfloat16 backward passes can differ by several per cent


SUITES = {
    "main": Suite("jax,jax-tuned,torch", "jax,torch"),
    "variants": Suite("jax,torch", "jax"),
    "untuned": Suite("jax,jax-tuned", "jax"),
    "big_loops": Suite("jax,jax-tuned", "jax"),
    "matmul": Suite("torch-eager", "torch-eager", sweep=True, tolerance=0.01),
    "ops": Suite("jax", "jax", sweep=True, tolerance=0.01),
    "eager": Suite("jax", "jax,autograd", sweep=True, compiled=False, tolerance=1e-3),
}


class Workload(NamedTuple):
    suite: str
    build: Callable
    sizes: dict  # for each device, the arguments of `build`, or None if it does not run there
    without: tuple
    precision: str | None  # overrides the run's

    def uses_tf32(self, device, precision):
        return device == "gpu" and (self.precision or precision) == "tf32"

    def runs_on(self, library, device):
        return f"{library.partition('-')[0]} on {device}" not in self.without


WORKLOADS = {}


def register(suite, *, gpu, cpu, name=None, without=(), precision=None):
    """Register a workload with its size on each device, and the peers that sit it out."""

    def decorate(build):
        sizes = {"gpu": gpu, "cpu": cpu}
        WORKLOADS[name or build.__name__] = Workload(suite, build, sizes, without, precision)
        return build

    return decorate
