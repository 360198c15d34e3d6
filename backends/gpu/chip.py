"""What the cost model knows about a GPU."""

from typing import NamedTuple


class Chip(NamedTuple):
    capability: int = 90
    processors: int = 132
    shared_bytes: int = 232448  # for one block


CHIPS = {80: Chip(80, 108, 166912), 89: Chip(89, 128, 101376), 90: Chip()}

# Measured on an H100. Times are in microseconds, and rates are for one multiprocessor.
LAUNCH = 2.0
DRAM_BYTES = 2.9e6  # for the whole chip
L2_BYTES = 70e3
CLOCK = 1750
INSTRUCTIONS = 128 * CLOCK
TENSOR_FLOPS = {"half": 5.7e6, "tensorfloat32": 2.5e6, "float32": 0.7e6}
LOAD_LATENCY, PIPELINED_LATENCY, FOLD_LATENCY = 0.5, 0.12, 0.08
