import os
import subprocess
import sys
import textwrap

import pytest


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
