"""A GRU over sequences of different lengths, with one compiled step for all of them.

The task is to add the two marked numbers of a sequence. The model is written for one sequence, as a
masked scan or as a loop that stops at its length; `vmap` batches it and `grad` goes through it.
Padding is NaN here, to show that it never reaches a result or a gradient.
"""

import argparse

import numpy as np
from rich.console import Console
from rich.progress import track

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn, optim

GUESSING_ERROR = 1 / 6  # the variance of a sum of two uniform numbers


def make_batch(numbers, count, longest):
    """Rows of (number, mark) padded to `longest`, their lengths, and the sums to predict."""
    lengths = numbers.integers(2, longest + 1, count).astype(np.int32)
    padding = np.arange(longest) >= lengths[:, None]
    values = numbers.random((count, longest))
    marks = (numbers.random((count, longest)) + padding).argsort(1).argsort(1) < 2
    sequences = np.where(padding[..., None], np.nan, np.stack([values, marks], -1))
    return sequences.astype(np.float32), lengths, (values * marks).sum(1).astype(np.float32)


def init_params(numbers, width):
    def weights(*shape):
        return jnp.asarray(numbers.normal(size=shape) / np.sqrt(shape[0]), jnp.float32)

    return {
        "input": weights(2, 3 * width),
        "state": weights(width, 3 * width),
        "bias": jnp.zeros(3 * width),
        "out": weights(width),
    }


def cell(params, state, x):
    from_input = jnp.split(x @ params["input"] + params["bias"], 3)
    from_state = jnp.split(state @ params["state"], 3)
    reset, keep = (nn.sigmoid(from_input[n] + from_state[n] + n) for n in (0, 1))
    return keep * state + (1 - keep) * jnp.tanh(from_input[2] + reset * from_state[2])


def predict_with_loop(params, sequence, length):
    """Runs only as far as the batch's longest sequence, and stores O(log n) states."""
    start = jnp.zeros_like(params["out"])
    return (
        lax.fori_loop(0, length, lambda t, h: cell(params, h, sequence[t]), start) @ params["out"]
    )


def predict_with_scan(params, sequence, length):
    """Always runs to the padded length and stores every state, but repeats fewer steps."""

    def step(state, row):
        x, real = row
        return jnp.where(real, cell(params, state, jnp.where(real, x, 0)), state), None

    rows = sequence, jnp.arange(len(sequence)) < length
    return lax.scan(step, jnp.zeros_like(params["out"]), rows)[0] @ params["out"]


PREDICTORS = {"loop": predict_with_loop, "scan": predict_with_scan}


def loss(params, batch, predict):
    sequences, lengths, sums = batch
    return jnp.mean((gf.vmap(predict, (None, 0, 0))(params, sequences, lengths) - sums) ** 2)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--form", choices=PREDICTORS, default="scan")
    parser.add_argument("--longest", type=int, default=30)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args(argv)
    if options.longest < 2:
        parser.error("--longest must be at least 2")
    predict, optimizer = PREDICTORS[options.form], optim.adam(2e-2)

    @gf.jit
    def step(params, state, batch):
        updates, state = optimizer.update(gf.grad(loss)(params, batch, predict), state, params)
        return optim.apply_updates(params, updates), state

    numbers = np.random.default_rng(0)
    params = init_params(numbers, options.width)
    state = optimizer.init(params)
    for _ in track(range(options.steps), "Training"):
        params, state = step(params, state, make_batch(numbers, 64, options.longest))
    held_out = make_batch(numbers, 1000, options.longest)
    error = float(gf.jit(loss, static_argnums=2)(params, held_out, predict))
    Console().print(f"Held-out squared error {error:.4f}; guessing gives {GUESSING_ERROR:.4f}")
    return error


if __name__ == "__main__":
    main()
