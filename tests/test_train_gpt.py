"""The main example learns, and treats the user's text with care."""

import math
import re
from collections import Counter

import numpy as np
import pytest

import genesis_fn as gf
from examples import train_gpt


def test_it_beats_bigram_counts_on_held_out_text(tmp_path, capsys):
    (tmp_path / "text").write_text(train_gpt.help_topics()[:60_000], encoding="utf-8")
    options = "--size tiny --passes 5 --seconds 1e6 --sample 20"
    train_gpt.main([str(tmp_path / "text"), *options.split()])
    model, bigram, _ = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out)[-3:])
    assert model < bigram - 0.1


def test_the_counting_baseline_scores_exactly_the_held_out_characters():
    tokens, split = np.random.default_rng(0).choice(3, 200, p=[0.7, 0.2, 0.1]), 150
    grams = [tuple(tokens[end - 2 : end + 1]) for end in range(2, 200)]
    seen, asked = grams[: split - 2], grams[split - 2 :]
    whole, prefix = Counter(seen), Counter(gram[:2] for gram in seen)
    expected = min(
        -np.mean([math.log((whole[g] + k) / (prefix[g[:2]] + 3 * k)) for g in asked])
        for k in (0.003, 0.01, 0.03, 0.1, 0.3, 1)
    )
    assert train_gpt.counting_loss(tokens, split, 3) == pytest.approx(expected)


def test_the_sample_stays_text(tmp_path, capsys):
    (tmp_path / "text").write_text("[/b]\x1b\x9b" * 500, encoding="utf-8")
    train_gpt.main([str(tmp_path / "text"), "--size", "tiny", "--passes", "10", "--sample", "40"])
    out = capsys.readouterr().out
    assert "[/b]??" in out and "\x1b" not in out and "\x9b" not in out


def test_what_the_terminal_cannot_encode_is_replaced():
    assert train_gpt.printable("é勃\n", "latin-1") == "é?\n"


def test_a_windows_file_reads_as_the_same_text(tmp_path):
    text = "naïve text\n" * 100
    (tmp_path / "text").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert train_gpt.read_options([str(tmp_path / "text"), "--size", "tiny"])[1] == text


@pytest.mark.parametrize(
    "content, message",
    [(None, "cannot read"), (b"caf\xe9 " * 500, "not UTF-8"), (b"short", "has 5 characters")],
    ids=["missing", "undecodable", "short"],
)
def test_a_bad_file_is_named_with_the_cause(content, message, tmp_path, capsys):
    path = tmp_path / "text"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit):
        train_gpt.main([str(path)])
    error = capsys.readouterr().err
    assert message in error and str(path) in error


def test_a_checkpoint_resumes_only_on_its_own_text_and_size(tmp_path):
    def train(text, size="tiny", folder=tmp_path):
        (tmp_path / "text").write_text(text * 400, encoding="utf-8")
        options = f"--size {size} --passes 1 --sample 1 --checkpoint".split()
        train_gpt.main([str(tmp_path / "text"), *options, str(folder / "run")])
        return gf.load(folder / "run")["steps"]

    assert [train("abc"), train("abc")] == [8, 16]
    with pytest.raises(SystemExit, match="another text"):
        train("cba")
    with pytest.raises(SystemExit, match="cannot resume with this text and --size"):
        train("abc", "small")
    with pytest.raises(SystemExit):
        train("abc", folder=tmp_path / "missing")
    assert gf.load(tmp_path / "run")["steps"] == 16
