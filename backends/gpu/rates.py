"""The cost model's constants, fitted to kernels timed on an H100."""

from typing import NamedTuple


class Rates(NamedTuple):
    """Times are microseconds, and rates are for one processor."""

    launch: float = 0.587
    second_launch: float = 0.827
    per_block: float = 0.000465
    last_block: float = 0.0678
    shared_out: float = 0.85  # of the processors that a kernel off the longest chain leaves idle
    most_shared_out: float = 12.0
    chip_overlap: float = 6.0  # sharpness of the soft maximum of the chip's limits
    block_overlap: float = 2.08  # and of a block's arithmetic and loads
    load_overlap: float = 2.17  # and of its work and waits
    dram_bytes: float = 3e6  # for the whole chip
    part_of_line: float = 0.712  # what reading less than a cache line at a time adds
    l2_bytes: float = 1.32e5
    exposed_bytes: float = 46200.0  # outside a pipelined loop
    partial_bytes: float = 1.42e6
    short_run: float = 93.5  # bytes that each run of adjacent elements costs extra
    first_load: float = 0.614
    plain_load: float = 0.542
    pipelined_load: float = 0.909
    instructions: float = 2.1e5
    issue: float = 0.000447  # of one instruction in one thread
    idle_warps: float = 2.35  # each scheduler needs this many warps to issue on every cycle
    narrow_access: float = 1.03  # instructions, like the next six
    narrow_operand: float = 3.23
    computed_operand: float = 0.422
    loop_step: float = 111.0
    shuffle: float = 11.5
    across_warps: float = 20.2
    quad_exchange: float = 5.45  # in the tensor cores' layout, where a row is in 4 threads
    shuffle_latency: float = 0.0798
    reduce_latency: float = 0.145
    quad_latency: float = 0.185
    apart_latency: float = 1.71
    operand_latency: float = 0.617
    dot_latency: float = 0.00797
    half_flops: float = 1.17e7  # for an endless tile; the next terms slow down a real one
    tensorfloat32_flops: float = 4.95e6
    float32_flops: float = 1.99e6
    few_columns: float = 83.6
    few_split_rows: float = 98.8  # 'split' is float32, whose operands are each two TF32 ones
    small_warp_tile: float = 151.0
    small_split_tile: float = 49.0
    warp_level: float = 1.29  # how much slower dots are without warpgroup instructions
    split_warp_level: float = 2.57
    two_stages: float = 0.417  # and when each step waits for its own dots
    interrupted: float = 0.32  # and in a matmul's loop that also reduces or stores
    nested: float = 1.15  # or that is inside another loop
    beside_dots: float = 0.488  # the share of other instructions that does not overlap them
    spill: float = 1.22
    spill_past_cache: float = 1.0
    base_registers: float = 15.8
    base_registers_with_dots: float = 24.0
    live_words: float = 0.707
    live_words_with_dots: float = 0.98
    total_words: float = 1.07
    loaded_words: float = 0.45
    staged_words: float = 0.323
    epilogue_words: float = 0.296
    words_growth: float = 1.48  # a power of the number of loads beside dots
    busy_epilogue_words: float = 1.04
    narrow_words: float = 0.0401
    dot_words: float = 0.31
    split_words: float = 0.928
    split_column_words: float = 1.33


RATES = Rates()
