"""The cost model's constants, fitted to kernels timed on an H100."""

from typing import NamedTuple


class Rates(NamedTuple):
    """Times are microseconds, and rates are for one processor."""

    launch: float = 0.69
    second_launch: float = 1.12
    per_block: float = 0.00052
    dram_bytes: float = 3e6  # for the whole chip
    l2_bytes: float = 128000.0
    exposed_bytes: float = 53300.0  # outside a pipelined loop
    partial_bytes: float = 2590000.0
    short_run: float = 117.0  # bytes that each run of adjacent elements costs extra
    first_load: float = 0.726
    plain_load: float = 0.42
    pipelined_load: float = 1.25
    instructions: float = 226000.0
    issue: float = 0.000394  # of one instruction in one thread
    idle_warps: float = 2.53  # each scheduler needs this many warps to issue on every cycle
    narrow_access: float = 0.799  # instructions, like the next five
    narrow_operand: float = 9.05
    computed_operand: float = 0.521
    shuffle: float = 13.7
    across_warps: float = 13.9
    quad_exchange: float = 7.61  # in the tensor cores' layout, where a row is in 4 threads
    shuffle_latency: float = 0.0631
    reduce_latency: float = 0.0293
    quad_latency: float = 0.179
    apart_latency: float = 1.49
    operand_latency: float = 0.341
    dot_latency: float = 0.0119
    half_flops: float = 7500000.0
    tensorfloat32_flops: float = 3700000.0
    float32_flops: float = 1680000.0
    small_tile: float = 29.8
    small_warp_tile: float = 212.0
    beside_dots: float = 0.157  # the share of other instructions that does not overlap them
    warp_level: float = 0.645  # how much slower dots are without warpgroup instructions
    two_stages: float = 0.512  # and when each step waits for its own dots
    interrupted: float = 0.307  # and in a matmul's loop that also reduces or stores
    spill: float = 1.5
    base_registers: float = 15.2
    base_registers_with_dots: float = 24.2
    live_words: float = 0.997
    live_words_with_dots: float = 0.903
    total_words: float = 0.467
    loaded_words: float = 0.4
    staged_words: float = 0.596
    narrow_words: float = 0.038
    dot_words: float = 0.399
    split_words: float = 2.14


RATES = Rates()
