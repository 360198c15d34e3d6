"""Generate text with OpenAI's GPT-2, from the Hugging Face hub or a folder.

    python examples/gpt2.py "The capital of France is" --tokens 30
    python examples/gpt2.py "Once upon a time" --int8 --dtype bfloat16 --temperature 0.8

The prompt runs as one batch and fills a cache of keys and values; a `scan` then adds one token a
step. A folder needs config.json, model.safetensors and tokenizer.json.
"""

import argparse
import json
import time
from dataclasses import dataclass
from pathlib import Path

import genesis_fn as gf
import genesis_fn.functional as F
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn, random

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
LAYERS = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
# What this file implements, of the settings that a GPT-2 config may change.
ARCHITECTURE = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


@gf.tree_util.register_static
@dataclass(frozen=True)
class Config:
    heads: int
    epsilon: float


def model_folder(name):
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=FILES))


def load_model(folder, dtype="float32", int8=False):
    settings = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    for name, value in ARCHITECTURE.items():
        if settings.get(name, value) != value:
            raise ValueError(f"expected {name}={value!r} in config.json, got {settings[name]!r}")
    stored = gf.load(folder / "model.safetensors")
    tensors = {name.removeprefix("transformer."): x for name, x in stored.items()}

    def layer(name):
        weight, bias = tensors[f"{name}.weight"], tensors[f"{name}.bias"]
        weight = nn.quantize(weight) if int8 and weight.ndim == 2 else weight.astype(dtype)
        return weight, bias.astype(dtype)

    return {
        "config": Config(settings["n_head"], settings["layer_norm_epsilon"]),
        "tokens": tensors["wte.weight"].astype(dtype),
        "positions": tensors["wpe.weight"].astype(dtype),
        "blocks": [{n: layer(f"h.{i}.{n}") for n in LAYERS} for i in range(settings["n_layer"])],
        "ln_f": layer("ln_f"),
    }


def linear(x, layer):
    weight, bias = layer
    quantized = isinstance(weight, nn.Quantized)
    return (nn.quantized_matmul(x, weight) if quantized else x @ weight) + bias


def empty_cache(model, length):
    """Room for each block's keys and values, as (length, heads, width)."""
    heads, table = model["config"].heads, model["tokens"]
    empty = jnp.zeros((length, heads, table.shape[1] // heads), table.dtype)
    return [(empty, empty) for _ in model["blocks"]]


def forward(model, cache, tokens, start):
    """The last hidden states for `tokens`, which stand at `start` onwards, and the new cache."""
    config, count = model["config"], len(tokens)

    def norm(x, layer):
        return F.layer_norm(x, x.shape[-1:], *layer, config.epsilon)

    x = model["tokens"][tokens] + lax.dynamic_slice_in_dim(model["positions"], start, count)
    visible = jnp.arange(len(cache[0][0])) <= start + jnp.arange(count)[:, None]
    new_cache = []
    for block, (keys, values) in zip(model["blocks"], cache):
        qkv = linear(norm(x, block["ln_1"]), block["attn.c_attn"])
        q, k, v = jnp.unstack(qkv.reshape(count, 3, config.heads, -1), axis=1)
        keys = lax.dynamic_update_slice_in_dim(keys, k, start, 0)
        values = lax.dynamic_update_slice_in_dim(values, v, start, 0)
        new_cache.append((keys, values))
        mixed = nn.dot_product_attention(q, keys, values, mask=visible)
        x += linear(mixed.reshape(x.shape), block["attn.c_proj"])
        hidden = nn.gelu(linear(norm(x, block["ln_2"]), block["mlp.c_fc"]))
        x += linear(hidden, block["mlp.c_proj"])
    return norm(x, model["ln_f"]), new_cache


def unembed(model, x):
    return jnp.einsum("...d,vd->...v", x, model["tokens"], preferred_element_type=jnp.float32)


@gf.jit
def logits(model, tokens):
    """The scores for the token that follows each of `tokens`."""
    return unembed(model, forward(model, empty_cache(model, len(tokens)), tokens, 0)[0])


@gf.jit(static_argnames=("count", "temperature", "top_k"))
def generate(model, prompt, key, count, temperature=0.0, top_k=40):
    """The next `count` tokens; at a temperature of 0, always the likeliest."""
    known, limit = len(prompt), len(model["positions"])
    if known < 1 or count < 1 or known + count > limit:
        expected = f"a prompt and new tokens, {limit} at most together"
        raise ValueError(f"expected {expected}, got {known} and {count}")

    def choose(hidden, position):
        scores = unembed(model, hidden[-1])
        if temperature == 0:
            return jnp.argmax(scores)
        best, candidates = lax.top_k(scores, min(top_k, len(scores)))
        return candidates[random.categorical(random.fold_in(key, position), best / temperature)]

    def step(carry, position):
        cache, token = carry
        hidden, cache = forward(model, cache, token[None], position)
        return (cache, choose(hidden, position)), token

    hidden, cache = forward(model, empty_cache(model, known + count), prompt, 0)
    positions = jnp.arange(known, known + count - 1)
    (_, last), tokens = lax.scan(step, (cache, choose(hidden, known - 1)), positions)
    return jnp.append(tokens, last)


def main(argv=None):
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="Alan Turing theorized that computers")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest")
    parser.add_argument("--top-k", type=int, default=40, help="sample among this many")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--int8", action="store_true", help="quantise the blocks' matrices")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if args.temperature < 0 or args.top_k < 1:
        parser.error("--temperature cannot be negative, and --top-k must be positive")

    try:
        folder = model_folder(args.model)
        model = load_model(folder, args.dtype, args.int8)
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
        prompt = jnp.array(tokenizer.encode(args.prompt).ids, jnp.int32)
        started = time.perf_counter()
        options = args.tokens, args.temperature, args.top_k
        tokens = generate(model, prompt, random.key(args.seed), *options).tolist()
    except (OSError, ValueError) as problem:
        parser.exit(1, f"{problem}\n")
    print(args.prompt + tokenizer.decode(tokens))
    print(f"[{len(tokens)} tokens in {time.perf_counter() - started:.1f} s, with compilation]")


if __name__ == "__main__":
    main()
