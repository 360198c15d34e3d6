import os
import subprocess
import sys
import textwrap

import pytest

import genesis_fn as gf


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


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process, with more environment variables."""

    def run(script, *, check=True, **variables):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(script))
        options = dict(env=os.environ | variables, capture_output=True, text=True, timeout=120)
        result = subprocess.run([sys.executable, path], **options)
        assert not (check and result.returncode), result.stderr
        return result

    return run
