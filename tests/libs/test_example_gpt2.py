"""The GPT-2 example, on a tiny model with random weights in the hub's file layout."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import genesis_fn as gf
from examples import gpt2

WIDTH, WORDS, LENGTH = 32, 50, 16
CONFIG = {"model_type": "gpt2", "n_layer": 2, "n_head": 4, "layer_norm_epsilon": 1e-5}
CONFIG |= {"n_embd": WIDTH, "vocab_size": WORDS, "n_positions": LENGTH}
PROMPT, KEY = np.array([3, 41, 7, 7, 20], np.int32), gf.random.key(0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("gpt2"), np.random.default_rng(0)
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (LENGTH, WIDTH)}
    multiples = dict(zip(gpt2.LAYERS, [(1,), (1, 3), (1, 1), (1,), (1, 4), (4, 1)]))
    layers = {f"h.{i}.{name}": sizes for i in range(2) for name, sizes in multiples.items()}
    for name, sizes in {**layers, "ln_f": (1,)}.items():
        shapes[f"{name}.weight"] = tuple(WIDTH * n for n in sizes)
        shapes[f"{name}.bias"] = (WIDTH * sizes[-1],)
    tensors = {name: rng.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


def test_logits_match_transformers(folder):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    peer = transformers.GPT2LMHeadModel.from_pretrained(folder)
    expected = peer(torch.tensor(PROMPT)[None]).logits[0].detach()
    np.testing.assert_allclose(gpt2.logits(gpt2.load_model(folder), PROMPT), expected, atol=1e-5)


def test_the_cache_generates_what_the_whole_sequence_predicts(folder):
    model = gpt2.load_model(folder)
    tokens = np.asarray(gpt2.generate(model, PROMPT, KEY, 11, temperature=5.0, top_k=3))
    scores = np.asarray(gpt2.logits(model, np.concatenate([PROMPT, tokens])))[4:-1]
    for position, (row, token) in enumerate(zip(scores, tokens), 4):
        best = np.argsort(-row)[:3]
        assert token == best[gf.random.categorical(gf.random.fold_in(KEY, position), row[best] / 5)]
    assert len(set(tokens)) > 2
    assert gpt2.generate(model, PROMPT, KEY, 1).tolist() == [scores[0].argmax()]


def test_int8_weights_stay_close(folder):
    exact = np.asarray(gpt2.logits(gpt2.load_model(folder), PROMPT))
    model = gpt2.load_model(folder, "bfloat16", int8=True)
    assert model["blocks"][0]["mlp.c_fc"][0].values.dtype == np.int8
    assert np.abs(gpt2.logits(model, PROMPT) - exact).max() < 0.05 * np.abs(exact).max()


def test_too_long_a_text_and_another_architecture_are_refused(folder, tmp_path):
    with pytest.raises(ValueError, match="16 at most"):
        gpt2.generate(gpt2.load_model(folder), PROMPT, KEY, 12)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"activation_function": "relu"}))
    with pytest.raises(ValueError, match="activation_function"):
        gpt2.load_model(tmp_path)


def test_the_command_line_continues_a_prompt(folder, capsys):
    tokenizers = pytest.importorskip("tokenizers")
    words = {f"w{n}": n for n in range(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.save(str(folder / "tokenizer.json"))
    gpt2.main(["w3", "--model", str(folder), "--tokens", "4"])
    tokens = gpt2.generate(gpt2.load_model(folder), PROMPT[:1], KEY, 4).tolist()
    assert capsys.readouterr().out.startswith("w3" + tokenizer.decode(tokens))
