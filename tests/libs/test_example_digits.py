"""The digits example learns, and a resumed run ends on the same bits as an unbroken one."""

import numpy as np
import pytest

import genesis_fn as gf
from examples import digits

pytest.importorskip("sklearn")


def test_it_passes_97_percent_and_resumes_to_the_same_bits(tmp_path):
    checkpoint = ["--checkpoint", str(tmp_path / "digits.safetensors")]
    unbroken = digits.main(["--epochs", "5"])
    assert digits.accuracy(unbroken, *digits.load_data()[1]) > 0.97
    digits.main(["--epochs", "2", *checkpoint])
    resumed = digits.main(["--epochs", "5", "--resume", "--seed", "1", *checkpoint])
    for ours, theirs in zip(gf.tree.leaves(resumed), gf.tree.leaves(unbroken), strict=True):
        if isinstance(theirs, gf.random.KeyArray):
            ours, theirs = ours.data, theirs.data
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


def test_a_missing_checkpoint_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        digits.main(["--resume", "--checkpoint", str(tmp_path / "absent")])
    assert "absent" in capsys.readouterr().err
