"""The cost model's constants, fitted to kernels timed on an H100."""

from typing import NamedTuple


class Rates(NamedTuple):
    """Times are microseconds, and rates are for one processor."""

    launch: float = 0.587
    second_launch: float = 1.11
    per_block: float = 0.000465
    last_block: float = 0.1
    shared_out: float = 0.6  # of the processors that a kernel off the longest chain leaves idle
    dram_bytes: float = 3e6  # for the whole chip
    l2_bytes: float = 117000.0
    exposed_bytes: float = 57400.0  # outside a pipelined loop
    partial_bytes: float = 1500000.0
    short_run: float = 75.5  # bytes that each run of adjacent elements costs extra
    first_load: float = 0.614
    plain_load: float = 0.334
    pipelined_load: float = 0.928
    instructions: float = 210000.0
    issue: float = 0.000447  # of one instruction in one thread
    idle_warps: float = 2.35  # each scheduler needs this many warps to issue on every cycle
    narrow_access: float = 1.01  # instructions, like the next five
    narrow_operand: float = 3.12
    computed_operand: float = 0.489
    shuffle: float = 12.7
    across_warps: float = 17.4
    quad_exchange: float = 5.3  # in the tensor cores' layout, where a row is in 4 threads
    shuffle_latency: float = 0.0941
    reduce_latency: float = 0.0857
    quad_latency: float = 0.185
    apart_latency: float = 1.25
    operand_latency: float = 0.384
    dot_latency: float = 0.00741
    half_flops: float = 7500000.0
    tensorfloat32_flops: float = 3700000.0
    float32_flops: float = 1660000.0
    small_tile: float = 30.2
    small_warp_tile: float = 89.3
    beside_dots: float = 0.34  # the share of other instructions that does not overlap them
    warp_level: float = 1.25  # how much slower dots are without warpgroup instructions
    two_stages: float = 0.408  # and when each step waits for its own dots
    interrupted: float = 0.307  # and in a matmul's loop that also reduces or stores
    nested: float = 0.5  # or that is inside another loop
    spill: float = 1.5
    base_registers: float = 15.2
    base_registers_with_dots: float = 24.2
    live_words: float = 0.999
    live_words_with_dots: float = 0.903
    total_words: float = 0.469
    loaded_words: float = 0.4
    staged_words: float = 0.596
    narrow_words: float = 0.0328
    dot_words: float = 0.399
    split_words: float = 2.14


RATES = Rates()
