"""Tests run on the default device. Those that take `device` run on each one present."""

import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import genesis_fn as gf

# Set here, before pytest-xdist starts its workers, so that they share one cache.
if "GENESIS_FN_CACHE" not in os.environ:
    CACHE = tempfile.TemporaryDirectory(prefix="genesis_fn-tests-", ignore_cleanup_errors=True)
    os.environ["GENESIS_FN_CACHE"] = CACHE.name
os.environ.setdefault("JAX_PLATFORMS", "cpu")  # an oracle must not take the GPU's memory

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def present_platforms():
    """The CPU, and generated Triton: on the GPU if there is one, else interpreted."""
    if chosen := os.environ.get("TEST_DEVICES"):
        return chosen.split(",")
    for platform in ("gpu", "interpreter"):
        try:
            gf.devices(platform)
        except RuntimeError:
            continue
        return ["cpu", platform]
    return ["cpu"]


@pytest.fixture(params=present_platforms())
def device(request):
    with gf.default_device(request.param):
        yield gf.devices(request.param)[0]


@pytest.fixture
def accelerator():
    """The GPU runtime: on the GPU, or else on the interpreter."""
    try:
        (device,) = gf.devices("gpu")
    except RuntimeError:
        (device,) = gf.devices("interpreter")
    with gf.default_device(device):
        yield device


@pytest.fixture
def gpu():
    try:
        (device,) = gf.devices("gpu")
    except RuntimeError as reason:
        pytest.skip(str(reason))
    with gf.default_device(device):
        yield device
    gf.memory.release(device)
