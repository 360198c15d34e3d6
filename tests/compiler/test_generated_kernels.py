"""Random programs reach each kind of kernel, and are right when they do."""

import pytest
from compiled import explain
from program_generator import case, disagreements

from genesis_fn.backends.compiler import inlining, pairwise


def has_loop(kernel):
    return kernel.source and ("scan" in kernel.ops or "while" in kernel.ops)


# For each featured step, how to tell its kind of kernel.
KINDS = {
    "scan": has_loop,
    "loop": has_loop,
    "long_attention": lambda k: "reduce_max" in k.ops and "dot x" in k.ops and "for " in k.source,
    "many_pairs": lambda k: "reduce" in k.ops and "sub" in k.ops and k.bytes_written < 4 * 70 * 70,
    "long_sum": lambda k: "split in" in k.tiling,
    "outer_products": lambda k: "dot" in k.ops,
    "convolution": lambda k: "windows" in k.ops and "dot" in k.ops,
}


@pytest.mark.parametrize("featured", KINDS)
def test_random_programs_reach_a_kind_of_kernel(featured, device, monkeypatch):
    # Pairs are streamed only by the million, which is too many for the reference.
    monkeypatch.setattr(pairwise, "MANY_PAIRS", 1 << 12)
    monkeypatch.setattr(inlining, "LARGE", 1 << 10)
    programs = [case(seed, featured) for seed in range(5)]
    for program in programs:
        assert not list(disagreements(program, device.platform)), program
    kernels = (k for p in programs for k in explain(p.function(), *p.args).kernels)
    assert any(map(KINDS[featured], kernels))
