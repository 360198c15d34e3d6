"""Kernels that Triton's toolchain gets wrong unless `assembler.py` steps in."""

import numpy as np

import genesis_fn.numpy as jnp
from genesis_fn.backends.gpu.commands import Launch, Source

WRAPPING_INDEX = """
@triton.jit
def kernel(p0):
    block = tl.program_id(0)
    if (block >= 80) & (block < 90):
        row = tl.minimum(tl.maximum(tl.load(p0).to(tl.int32), 0), 2)
        i = (block - 80) * 2 + tl.arange(0, 2)
        tl.store(p0 + (row * 5 + i // 5 * 15 + i % 5), tl.full((2,), -1, tl.float32))
"""


def test_an_index_that_llvm_narrows_to_a_byte_stays_in_place(accelerator):
    source, x = Source(WRAPPING_INDEX, (np.dtype("float32"),), 1, 1), jnp.zeros(400) + 0
    launch = Launch([], [x.type], None, source, 90, [0])
    accelerator.driver.launch(accelerator.driver.load([source])[source], launch, [x.block.address])
    assert np.flatnonzero(x).tolist() == [i // 5 * 15 + i % 5 for i in range(20)]
