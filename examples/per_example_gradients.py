"""Per-example gradients: find wrong labels by their gradients, and clip them while training.

`vmap(grad(loss))` gives a gradient for each example. An example whose label is wrong keeps a large
one, and clipping each before averaging (as private training does) limits its pull.
"""

import argparse

import numpy as np
from rich.console import Console
from rich.table import Table

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import nn, optim

CLASSES, FEATURES, WIDTH = 4, 16, 32


def make_data(numbers, count, wrong_share):
    """Points around one centre for each class, their labels, and which labels were changed."""
    labels = numbers.integers(CLASSES, size=count)
    points = 3 * np.eye(CLASSES, FEATURES)[labels] + numbers.normal(size=(count, FEATURES))
    wrong = numbers.random(count) < wrong_share
    labels = np.where(wrong, (labels + numbers.integers(1, CLASSES, count)) % CLASSES, labels)
    return jnp.asarray(points, jnp.float32), jnp.asarray(labels, jnp.int32), wrong


def init_params(numbers):
    def layer(inputs, outputs):
        weights = numbers.normal(size=(inputs, outputs)) / np.sqrt(inputs)
        return {"w": jnp.asarray(weights, jnp.float32), "b": jnp.zeros(outputs)}

    return [layer(FEATURES, WIDTH), layer(WIDTH, CLASSES)]


def logits(params, x):
    hidden, last = params
    return jnp.tanh(x @ hidden["w"] + hidden["b"]) @ last["w"] + last["b"]


def loss(params, x, label):
    """The loss of one example. Nothing here knows about batches."""
    return -nn.log_softmax(logits(params, x))[label]


per_example_gradients = gf.vmap(gf.grad(loss), in_axes=(None, 0, 0))


@gf.vmap
def norms(gradient):
    return jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in gf.tree.leaves(gradient)))


def clipped_mean_gradient(params, points, labels, limit):
    gradients = per_example_gradients(params, points, labels)
    weights = limit / jnp.maximum(norms(gradients), limit) / len(labels)
    return gf.tree.map(lambda leaf: jnp.tensordot(weights, leaf, 1), gradients)


def train(params, points, labels, limit, steps):
    optimizer = optim.sgd(0.5, momentum=0.9)

    @gf.jit
    def step(params, state):
        gradient = clipped_mean_gradient(params, points, labels, limit)
        updates, state = optimizer.update(gradient, state, params)
        return optim.apply_updates(params, updates), state

    state = optimizer.init(params)
    for _ in range(steps):
        params, state = step(params, state)
    return params


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--examples", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args(argv)
    if options.examples < 100:
        parser.error("--examples must be at least 100, so that some labels are wrong")

    numbers = np.random.default_rng(0)
    points, labels, wrong = make_data(numbers, options.examples, wrong_share=0.1)
    test_points, test_labels, _ = make_data(numbers, options.examples, wrong_share=0)
    params = train(init_params(numbers), points, labels, limit=0.3, steps=options.steps)

    sizes = np.asarray(gf.jit(lambda p: norms(per_example_gradients(p, points, labels)))(params))
    suspects = np.argsort(-sizes)[: wrong.sum()]
    results = {
        "accuracy on clean held-out data": float(
            jnp.mean(logits(params, test_points).argmax(-1) == test_labels)
        ),
        "wrong labels among all examples": wrong.mean(),
        "wrong labels among the largest gradients": wrong[suspects].mean(),
    }
    table = Table("", "share", title=f"{options.examples} examples, clipped one by one")
    for name, share in results.items():
        table.add_row(name, f"{share:.1%}")
    Console().print(table)
    return list(results.values())


if __name__ == "__main__":
    main()
