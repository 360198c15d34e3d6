"""Kernels of a real size compile for each chip, within its shared memory. No GPU is needed."""

import pytest
from compiled import explain
from kernel_programs import built

import genesis_fn as gf
from genesis_fn.backends.gpu import interpreter
from genesis_fn.backends.gpu.binaries import binaries
from genesis_fn.backends.gpu.chip import CHIPS

pytest.importorskip("triton")


@pytest.mark.parametrize("capability", CHIPS)
@pytest.mark.parametrize(
    "name",
    [
        "matmul_with_epilogue-bfloat16",
        "large_float32_matmul-float32",
        "dequantised_matmul-bfloat16",
        "causal_attention-bfloat16",
        "recurrent_network-float32",
        "layer_norm-bfloat16",
    ],
)
def test_kernels_fit_the_chip(name, capability, monkeypatch):
    compiled, chip = {}, CHIPS[capability]
    monkeypatch.setenv("GENESIS_FN_COMPILE_FOR", str(capability))
    monkeypatch.setattr(gf.devices("interpreter")[0].driver, "chip", chip)
    monkeypatch.setattr(interpreter, "binaries", lambda *args: compiled.update(binaries(*args)))
    explanation = explain(*built(name, for_gpu=True))
    assert {source.text for source in compiled} == {k.source for k in explanation.kernels}
    assert all(binary.shared_bytes <= chip.shared_bytes for binary in compiled.values())
    assert all(f"sm_{capability}".encode() in binary.cubin for binary in compiled.values())
