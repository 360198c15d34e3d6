"""Real processes under `mpiexec`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import genesis_fn as gf
from examples import train_gpt

PROGRAMS = Path(__file__).with_name("rank_programs.py")
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent)
pytestmark = pytest.mark.skipif(MPIEXEC is None, reason="needs the mpich wheel")


def launch(ranks, *arguments, device="cpu"):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    environment = os.environ | {"GENESIS_FN_DEVICE": device, "MPIEXEC_TIMEOUT": "300"}
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("ranks, device", [(2, "cpu"), (4, "cpu"), (2, "interpreter")])
def test_ranks_agree_with_vmap_and_with_one_process(ranks, device):
    status, output = launch(ranks, PROGRAMS, "agreement", device=device)
    assert status == 0, output
    assert all(f"rank {rank} of {ranks} agrees" in output for rank in range(ranks))


@pytest.mark.parametrize(
    "how, message",
    [
        ("exception", "(?s)ValueError: the loader broke.*rank 1 of 2 failed"),
        ("death", "Killed|signal 9"),
        ("return", "psum of .* on rank 0 and the end of the script on rank 1"),
    ],
)
def test_one_rank_leaving_ends_the_job_and_the_checkpoint_is_whole(how, message, tmp_path):
    status, output = launch(2, PROGRAMS, "failure", how, tmp_path / "state")
    assert status != 0 and re.search(message, output), output
    saved = gf.load(tmp_path / "state")
    assert saved["step"] in (2, 3) and (np.asarray(saved["weights"]) == saved["step"]).all()


def test_a_rank_that_fails_before_it_starts_mpi_keeps_no_other_waiting():
    status, output = launch(2, PROGRAMS, "early_failure")
    assert status != 0 and "no data on this machine" in output and "end of the script" in output


def test_the_example_resumes_at_another_world_size(tmp_path):
    (tmp_path / "text").write_text(train_gpt.help_topics()[:20_000], encoding="utf-8")

    def train(ranks, name):
        options = [
            "--size",
            "tiny",
            "--passes",
            "0.5",
            "--seconds",
            "1e6",
            "--sample",
            "5",
            "--checkpoint",
        ]
        status, output = launch(
            ranks, train_gpt.__file__, tmp_path / "text", *options, tmp_path / name
        )
        assert status == 0 and output.count("Best held-out loss") == 1, output
        return gf.load(tmp_path / name)

    first, resumed = train(2, "many"), train(4, "many")
    alone = [train(1, "one") for _ in range(2)][-1]
    assert resumed["steps"] == alone["steps"] == 2 * first["steps"]
    for x, y in zip(gf.tree.leaves(resumed["params"]), gf.tree.leaves(alone["params"])):
        np.testing.assert_allclose(x, y, atol=2e-3)
