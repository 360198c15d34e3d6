"""Train a character-level transformer on a text file, and let it write.

With no file it learns the English of Python's own help topics. Under `mpiexec -n N`, each rank
takes a part of every batch.
"""

import argparse
import math
import time
import unicodedata
import zlib
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.panel import Panel
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn, optim, random
from genesis_fn.distributed import rank, spmd, world_size


class Size(NamedTuple):
    layers: int
    width: int
    heads: int
    context: int
    batch: int
    dropout: float
    rate: float


SIZES = {
    "tiny": Size(layers=1, width=32, heads=2, context=16, batch=32, dropout=0.0, rate=1e-2),
    "small": Size(layers=2, width=128, heads=4, context=64, batch=16, dropout=0.0, rate=4e-3),
    "large": Size(layers=4, width=256, heads=4, context=128, batch=32, dropout=0.15, rate=2e-3),
}
MOST_HELD_OUT = 50_000  # characters; otherwise a tenth of the text
REPORTS = 8


# The model


def init_params(key, size, vocabulary):
    keys = iter(random.split(key, 2 + 4 * size.layers))
    width = size.width

    def weights(rows, columns, scale):
        return scale * random.normal(next(keys), (rows, columns))

    def block():
        scale = 0.5 / math.sqrt(width)
        return {
            "norm1": jnp.ones(width),
            "qkv": weights(width, 3 * width, scale),
            "out": weights(width, width, scale / size.layers),
            "norm2": jnp.ones(width),
            "up": weights(width, 4 * width, scale),
            "down": weights(4 * width, width, scale / (2 * size.layers)),
        }

    return {
        "tokens": weights(vocabulary, width, 0.05),
        "positions": weights(size.context, width, 0.05),
        "blocks": [block() for _ in range(size.layers)],
        "norm": jnp.ones(width),
    }


def rms_norm(x, scale):
    return x * lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-5) * scale


def predict(params, tokens, size, key=None):
    """The logits of the character after each of `tokens`. A `key` turns dropout on."""
    dtype = jnp.bfloat16 if gf.default_backend() == "gpu" else jnp.float32

    def linear(x, w):
        return x.astype(dtype) @ w.astype(dtype)

    def dropout(x, site):
        if key is None or not size.dropout:
            return x
        kept = random.bernoulli(random.fold_in(key, site), 1 - size.dropout, x.shape)
        return jnp.where(kept, x / (1 - size.dropout), 0)

    x = params["tokens"][tokens] + params["positions"]
    for n, block in enumerate(params["blocks"]):
        qkv = linear(rms_norm(x, block["norm1"]), block["qkv"])
        q, k, v = jnp.split(qkv.reshape(*tokens.shape, 3 * size.heads, -1), 3, axis=2)
        mixed = nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + dropout(linear(mixed.reshape(x.shape), block["out"]), 2 * n)
        hidden = nn.relu(linear(rms_norm(x, block["norm2"]), block["up"]))
        x = x + dropout(linear(hidden, block["down"]), 2 * n + 1)
    return linear(rms_norm(x, params["norm"]), params["tokens"].T).astype(jnp.float32)


def loss(params, windows, size, key=None):
    """Nats a character, on rows of `size.context + 1` characters."""
    log_p = nn.log_softmax(predict(params, windows[:, :-1], size, key))
    return -jnp.mean(jnp.take_along_axis(log_p, windows[:, 1:, None], axis=-1))


def adam(rate):
    return optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(rate, b2=0.99, weight_decay=0.1))


on_each_rank = partial(spmd, axis_name="ranks")


@gf.jit(static_argnames="size")
@on_each_rank
def train_step(params, state, key, windows, rate, size):
    key, dropout_key = random.split(key)
    dropout_key = random.fold_in(dropout_key, lax.axis_index("ranks"))
    value, grads = lax.pmean(gf.value_and_grad(loss)(params, windows, size, dropout_key), "ranks")
    updates, state = adam(rate).update(grads, state, params)
    return optim.apply_updates(params, updates), state, key, value


@on_each_rank
def latest(seconds):
    """Each rank has its own clock, and all must choose the same rate and stop at the same step."""
    with gf.default_device("cpu"):
        return float(lax.pmax(seconds, "ranks"))


evaluate = gf.jit(loss, static_argnames="size")


@gf.jit(static_argnames="size")
def write_one(params, window, key, size):
    """Slide `window` on by one sampled character, so that every call has the same shapes."""
    key, draw = random.split(key)
    token = random.categorical(draw, predict(params, window[None], size)[0, -1] / 0.7)
    return jnp.append(window[1:], token), key


# The text


def help_topics():
    """Topics quote one another; without the repeats, the held-out text is really new."""
    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraphs))


def counting_loss(tokens, split, order):
    """The loss after `split` of n-gram counts made before it, at their best additive smoothing."""
    vocabulary = int(tokens.max()) + 1
    grams = np.lib.stride_tricks.sliding_window_view(tokens, order)

    def counts(grams):
        codes = grams @ vocabulary ** np.arange(grams.shape[1], dtype=np.int64)
        seen, asked = np.sort(codes[: split - order + 1]), codes[split - order + 1 :]
        return np.searchsorted(seen, asked, "right") - np.searchsorted(seen, asked, "left")

    whole, prefix = counts(grams), counts(grams[:, :-1])
    smoothed = ((whole + k) / (prefix + k * vocabulary) for k in (0.003, 0.01, 0.03, 0.1, 0.3, 1))
    return min(-np.log(p).mean() for p in smoothed)


def printable(text, encoding):
    """Characters from the user's file must neither drive the terminal nor fail to print."""
    text = text.encode(encoding, "replace").decode(encoding)
    return "".join("?" if unicodedata.category(c) == "Cc" and c not in "\n\t" else c for c in text)


# The run


def starting_point(key, tokens, vocabulary, size, path):
    """All that a run carries on from: what is saved at `path`, if anything is."""
    init_key, key = random.split(key)
    params = gf.jit(init_params, static_argnums=(1, 2))(init_key, size, vocabulary)
    run = {"params": params, "state": adam(size.rate).init(params), "key": key, "steps": 0}
    run["text"] = f"{zlib.crc32(tokens):08x}"
    if path is None or not path.exists():
        return run
    try:
        saved = gf.load(path, like=run)
    except (OSError, TypeError, ValueError) as error:
        raise SystemExit(f"cannot resume with this text and --size: {error}") from None
    if saved["text"] != run["text"]:
        raise SystemExit(f"cannot resume: {path} was trained on another text")
    return saved


def train(run, tokens, split, size, options, console):
    """Train until the time or the passes run out; return the best held-out loss and its weights."""
    windows = np.lib.stride_tricks.sliding_window_view(tokens, size.context + 1)
    held_out = jnp.asarray(windows[split - 1 :: size.context])
    most_steps = max(options.passes * split / (size.batch * size.context), REPORTS)
    params, state, key, earlier = run["params"], run["state"], run["key"], int(run["steps"])
    rng = np.random.default_rng(earlier)

    def batch():
        """Every rank draws the whole batch, so that it does not depend on how many there are."""
        starts = rng.integers(split - size.context, size=size.batch)
        return windows[starts[rank() :: world_size()]]

    with console.status("Compiling"):
        gf.block_until_ready(train_step(params, state, key, batch(), 0.0, size))
        best = float(evaluate(params, held_out, size)), params

    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True) as progress:
        task, start = progress.add_task("", total=1), time.monotonic()
        steps, done, reported, losses = 0, 0.0, 0, []
        while done < 1:
            rate = size.rate * min(done / 0.05, 1.0, (1 - done) / 0.6)  # warm up, hold, decay
            params, state, key, value = train_step(params, state, key, batch(), rate, size)
            steps += 1
            if steps % 10 == 1:  # reading a value waits for the device, so do it seldom
                losses.append(float(value))
                progress.update(task, completed=done, description=f"train {losses[-1]:.3f}")
            elapsed = latest(time.monotonic() - start)
            done = max(elapsed / options.seconds, steps / most_steps)
            if int(done * REPORTS) > reported:
                reported, score = int(done * REPORTS), float(evaluate(params, held_out, size))
                best = min(best, (score, params), key=lambda entry: entry[0])
                console.print(
                    f"{elapsed:5.1f} s  step {earlier + steps:5}  "
                    f"train {np.mean(losses[-5:]):.3f}  held-out {score:.3f}"
                )
                if options.checkpoint and rank() == 0:  # all ranks hold the same values
                    now = {"params": params, "state": state, "key": key, "steps": earlier + steps}
                    gf.save(options.checkpoint, run | now)
    return best


def positive(text):
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number, got {text}")
    return number


def read_options(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="UTF-8 text to learn")
    add("--size", choices=SIZES, help="default: large on a GPU, else small")
    add("--seconds", type=positive, help="most time to train (default: 25 on a GPU, else 60)")
    add("--passes", type=positive, default=40, help="most passes over the text (default: 40)")
    add("--sample", type=positive, default=400, help="characters to write (default: 400)")
    add("--checkpoint", type=Path, help="file to save to at each report, and to resume from")
    options = parser.parse_args(argv)

    on_gpu = gf.default_backend() == "gpu"
    options.size = options.size or ("large" if on_gpu else "small")
    options.seconds = options.seconds or (25 if on_gpu else 60)
    if (batch := SIZES[options.size].batch) % world_size():
        parser.error(f"{world_size()} ranks cannot share this --size's batch of {batch} equally")
    if options.checkpoint and not options.checkpoint.parent.is_dir():
        parser.error(f"cannot save to {options.checkpoint}: its folder does not exist")
    try:
        text = options.file.read_text(encoding="utf-8-sig") if options.file else help_topics()
    except OSError as error:
        parser.error(f"cannot read {options.file}: {error.strerror}")
    except UnicodeDecodeError as error:
        parser.error(f"{options.file} is not UTF-8 (at byte {error.start}); save it as UTF-8")
    if len(text) < (needed := 10 * SIZES[options.size].context):
        parser.error(f"{options.file} has {len(text)} characters; this --size needs {needed}")
    return options, text


def main(argv=None):
    options, text = read_options(argv)
    size, console = SIZES[options.size], Console(highlight=False, quiet=rank() > 0)
    alphabet, tokens = np.unique([ord(c) for c in text], return_inverse=True)
    tokens = tokens.astype(np.int32)
    split = len(text) - min(len(text) // 10, MOST_HELD_OUT) // size.context * size.context

    train_key, key = random.split(random.key(0))
    run = starting_point(train_key, tokens, len(alphabet), size, options.checkpoint)
    bigram, trigram = (counting_loss(tokens, split, order) for order in (2, 3))
    console.print(f"{split:,} characters to learn, {len(text) - split:,} held out")
    count = sum(x.size for x in gf.tree.leaves(run["params"]))
    ranks = f", on each of {world_size()} ranks" * (world_size() > 1)
    console.print(f"{count:,} parameters on {gf.devices()[0]}{ranks}")
    console.print(f"To beat: bigram counts {bigram:.3f}, trigram counts {trigram:.3f}")

    score, params = train(run, tokens, split, size, options, console)

    window, written = jnp.asarray(tokens[split : split + size.context]), []
    for _ in range(math.ceil(options.sample)):
        window, key = write_one(params, window, key, size)
        written.append(chr(alphabet[np.asarray(window)[-1]]))
    console.print(Panel(Text(printable("".join(written), console.encoding)), title="Sample"))
    console.print(
        f"Best held-out loss: [bold]{score:.3f}[/] nats a character "
        f"(bigram {bigram:.3f}, trigram {trigram:.3f})"
    )


if __name__ == "__main__":
    main()
