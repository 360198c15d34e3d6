"""Train a small convolutional network on scikit-learn's 8x8 handwritten digits.

    python examples/digits.py --epochs 5 --checkpoint digits.safetensors
    python examples/digits.py --epochs 10 --checkpoint digits.safetensors --resume

The two commands end on the same bits as one run of 10 epochs: the checkpoint holds the weights,
the batch-norm statistics, the optimiser's state and the random key.
"""

import argparse

import numpy as np

import genesis_fn as gf
import genesis_fn.functional as F
import genesis_fn.numpy as jnp
from genesis_fn import lax, optim, random

BATCH, CHANNELS, CLASSES = 64, (1, 16, 32), 10
OPTIMIZER = optim.adamw(optim.exponential_decay(1e-2, transition_steps=100, decay_rate=0.5))


def load_data():
    """(images, labels) to train on, and a fifth of the digits to test on."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = (digits.images[order, None] / 16).astype(np.float32)
    labels = digits.target[order].astype(np.int32)
    split = len(labels) // 5
    return gf.device_put(((images[split:], labels[split:]), (images[:split], labels[:split])))


def initial_state(seed):
    key, head_key, *conv_keys = random.split(random.key(seed), len(CHANNELS) + 1)
    he_normal = gf.nn.initializers.he_normal(in_axis=1, out_axis=0)
    blocks = [
        {"kernel": he_normal(k, (n, m, 3, 3)), "gain": jnp.ones(n), "shift": jnp.zeros(n)}
        for k, m, n in zip(conv_keys, CHANNELS, CHANNELS[1:])
    ]
    head = 0.01 * random.normal(head_key, (CHANNELS[-1] * 4 * 4, CLASSES))
    params = {"blocks": blocks, "head": head, "bias": jnp.zeros(CLASSES)}
    stats = [(jnp.zeros(n), jnp.ones(n)) for n in CHANNELS[1:]]
    return {"params": params, "stats": stats, "optimizer": OPTIMIZER.init(params), "key": key}


def forward(params, stats, x, key=None):
    """The logits and the new batch-norm statistics. With a key, the network is training."""
    training, new_stats = key is not None, []
    for block, running in zip(params["blocks"], stats):
        x = F.conv2d(x, block["kernel"], padding="same")
        x = F.batch_norm(x, *running, block["gain"], block["shift"], training)
        if training:
            x, *running = x
        x = F.relu(x)
        new_stats.append(tuple(running))
    x = F.dropout(F.flatten(F.max_pool2d(x, 2), 1), 0.3, training, key=key)
    return x @ params["head"] + params["bias"], new_stats


@gf.jit(donate_argnums=0)
def train_epoch(state, images, labels):
    def loss_of(params, stats, batch, key):
        logits, stats = forward(params, stats, images[batch], key)
        return F.cross_entropy(logits, labels[batch]), stats

    def step(state, batch):
        key, dropout_key = random.split(state["key"])
        gradient = gf.value_and_grad(loss_of, has_aux=True)
        (loss, stats), grads = gradient(state["params"], state["stats"], batch, dropout_key)
        updates, optimizer = OPTIMIZER.update(grads, state["optimizer"], state["params"])
        params = optim.apply_updates(state["params"], updates)
        return {"params": params, "stats": stats, "optimizer": optimizer, "key": key}, loss

    key, order_key = random.split(state["key"])
    order = random.permutation(order_key, len(labels))
    batches = order[: len(labels) // BATCH * BATCH].reshape(-1, BATCH)
    state, losses = lax.scan(step, {**state, "key": key}, batches)
    return state, losses.mean()


@gf.jit
def accuracy(state, images, labels):
    logits, _ = forward(state["params"], state["stats"], images)
    return jnp.mean(jnp.argmax(logits, axis=1) == labels)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=10, help="stop after this many in all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", help="a file to save to after each epoch")
    parser.add_argument("--resume", action="store_true", help="start from the checkpoint")
    args = parser.parse_args(argv)
    if args.resume and not args.checkpoint:
        parser.error("--resume needs --checkpoint")

    train, test = load_data()
    done, state = 0, initial_state(args.seed)
    if args.resume:
        try:
            done, state = gf.load(args.checkpoint, like=(done, state))
        except (OSError, ValueError) as problem:
            parser.exit(1, f"cannot resume: {problem}\n")
    for epoch in range(int(done) + 1, args.epochs + 1):
        state, loss = train_epoch(state, *train)
        print(f"epoch {epoch}: loss {loss:.4f}, test accuracy {accuracy(state, *test):.2%}")
        if args.checkpoint:
            gf.save(args.checkpoint, (epoch, state))
    return state


if __name__ == "__main__":
    main()
