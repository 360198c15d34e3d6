"""A benchmark's time counts only when its results agree, and a lost peer does not lose the row."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import accuracy, report
from benchmarks.__main__ import main
from benchmarks.fingerprints import fingerprint

VALUES = np.random.default_rng(0).standard_normal(100_000)


def result(us, out=VALUES, new_state=VALUES + 1e-3):
    library = SimpleNamespace(to_numpy=np.asarray)
    return {"us": us, "fingerprint": fingerprint(library, [VALUES], [new_state], out)}


def with_one(value):
    return np.concatenate([[value], VALUES[1:]])


def test_the_lead_is_over_the_best_peer_that_finished():
    row = {"ours": result(2), "a": result(10), "b": result(6), "c": {"failed": "no answer in time"}}
    assert report.compare("mlp_step", row, "ours") == {"error": 0, "ratio": 3}


@pytest.mark.parametrize(
    "wrong",
    [
        dict(out=VALUES[::-1]),
        dict(out=with_one(np.nan)),
        dict(out=with_one(1e4)),
        dict(out=(VALUES, VALUES)),
        dict(new_state=VALUES),
    ],
    ids=["order", "one NaN", "one outlier", "structure", "no update"],
)
def test_a_wrong_result_has_no_lead(wrong):
    row = {"ours": result(1, **wrong), "peer": result(2)}
    assert "ratio" not in report.compare("mlp_step", row, "ours")


def test_accuracy_is_measured_against_float64(capfd):
    pytest.importorskip("jax"), pytest.importorskip("torch")
    accuracy.main(["mlp_step", "--device", "cpu"])
    name, *errors = capfd.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert name == "`mlp_step`" and len(errors) == 3
    assert all(1e-8 < float(error) < 1e-6 for error in errors)


def test_a_run_is_saved_reused_and_drawn(tmp_path, capsys):
    pytest.importorskip("jax")
    chart = pytest.importorskip("benchmarks.chart")
    saved, common = tmp_path / "run.json", ["small/sum_rows", "--device", "cpu"]
    assert main([*common, "--json", str(saved)]) == 0
    assert main([*common, "--reuse", str(saved), "--markdown"]) == 0
    assert "for tuning only" in capsys.readouterr().out
    chart.draw(json.loads(saved.read_text()), tmp_path / "leads.svg")
    assert "small/sum_rows" in (tmp_path / "leads.svg").read_text()


def test_a_process_that_is_not_ready_in_time_is_reported(capsys):
    assert main(["tiny_call", "--device", "cpu", "--compile-limit", "0"]) == 1
    assert "jax failed, so the lead leaves it out: no answer in time" in capsys.readouterr().out
