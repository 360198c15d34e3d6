"""genesis_fn beside its peers: `python -m benchmarks --help`."""

from . import loops, sweeps, variants, workloads  # noqa: F401  (each registers its workloads)
