"""A loop is one kernel where it can be, and `explain` says why where it is not."""

import numpy as np
import pytest
from compiled import assert_compiles_right, explain, normal, shaped, with_gradients

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax


def repeat(step, x, times=20):
    return lax.scan(lambda x, _: (step(x), None), x, length=times)[0]


def pendulums(states):
    def step(y):
        return y + 0.1 * jnp.stack([y[1], -jnp.sin(y[0])])

    return gf.vmap(lambda y: repeat(step, y))(states)


def newton(xs):
    def root(x):
        return lax.while_loop(lambda y: abs(y * y - x) > 1e-3, lambda y: (y + x / y) / 2, x + 1)

    return gf.vmap(root)(abs(xs) + 0.1)


def branching(xs):
    def step(x):
        return lax.cond(x > 0.3, lambda x: x - 1, lambda x: x * x + 0.5, x)

    return gf.vmap(lambda x: repeat(step, x, 5))(xs)


def nested(xs):
    return repeat(lambda x: repeat(jnp.sin, x, 3) + 0.1, xs, 4)


def recurrent(h, w):
    return repeat(lambda h: jnp.tanh(h @ w / 8), h, 6)


def normalised(x):
    return repeat(lambda x: gf.nn.softmax(3 * x), x, 4)


def random_walks(xs):
    def walk(x, key):
        def step(x, key):
            return x + gf.random.bernoulli(key), x

        return lax.scan(step, x, gf.random.split(key, 6))[1]

    return gf.vmap(walk)(xs, gf.random.split(gf.random.key(0), len(xs)))


def stencil(grid):
    return repeat(lambda u: (jnp.roll(u, 1, 0) + jnp.roll(u, -1, 1)) / 2, grid, 5)


def sorting(x):
    return repeat(lambda x: jnp.sort(jnp.sin(5 * x)), x, 2)


def printing(x):
    return repeat(lambda x: (gf.debug.print("{}", x), x + 1)[1], x)


def loop_kernels(explanation):
    return [k for k in explanation.kernels if "scan" in k.ops or "while" in k.ops]


FUSED = {
    pendulums: [(2,)],
    newton: [()],
    branching: [()],
    nested: [(3,)],
    recurrent: [(32,), (32, 32)],
    normalised: [(24,)],
    random_walks: [()],
}


def shapes_of(f, batch):
    first, *rest = FUSED[f]
    return [(batch, *first), *rest]


@pytest.mark.parametrize("f", FUSED)
def test_a_loop_is_right_both_ways(f, device):
    rng = np.random.default_rng(0)
    assert_compiles_right(with_gradients(f), *(normal(rng, *s) for s in shapes_of(f, 37)))


@pytest.mark.parametrize("f", FUSED)
def test_a_loop_over_many_small_states_is_one_kernel(f):
    explanation = explain(f, *(shaped(*shape) for shape in shapes_of(f, 4096)))
    assert len(loop_kernels(explanation)) == 1
    assert "the loop is not one kernel" not in str(explanation)


@pytest.mark.parametrize("f", [pendulums, branching, recurrent, normalised])
def test_the_backward_loop_is_one_kernel_too(f):
    explanation = explain(with_gradients(f), *(shaped(*shape) for shape in shapes_of(f, 4096)))
    assert len(loop_kernels(explanation)) == 2
    assert "the loop is not one kernel" not in str(explanation)


@pytest.mark.parametrize(
    ("f", "shapes", "reason"),
    [
        (stencil, [(512, 512)], "a step moves values along an axis of 512"),
        (recurrent, [(64, 4096), (4096, 4096)], "what it carries does not fit on chip"),
        (printing, [(3,)], "its body has an effect"),
        (sorting, [(5000,)], ""),
    ],
)
def test_explain_says_why_a_loop_is_not_one_kernel(f, shapes, reason):
    text = str(explain(f, *(shaped(*shape) for shape in shapes)))
    assert f"the loop is not one kernel: {reason}" in text


@pytest.mark.parametrize(("f", "shape"), [(stencil, (70, 80)), (sorting, (300,))])
def test_a_loop_of_kernels_is_right_both_ways(f, shape, device):
    assert_compiles_right(with_gradients(f), normal(np.random.default_rng(0), *shape))


MOVES = {
    "sum of a transpose": lambda p: p.T.sum(),
    "transpose": lambda p: p.T,
    "columns of a transpose": lambda p: p.T.sum(0),
    "rows of a transpose": lambda p: p.T.max(-1, keepdims=True),
    "diagonal": lambda p: jnp.diagonal(p, 0, 0, -1),
    "reversed transpose": lambda p: p.T[::-1],
    "rolled transpose": lambda p: jnp.roll(p, 1, -1).T,
    "product with itself": lambda p: p @ p.T / 4,
}


@pytest.mark.parametrize("shape", [(2, 2), (5, 5), (3, 3, 3), (7, 7, 7), (20, 20)], ids=str)
@pytest.mark.parametrize("name", MOVES)
def test_a_step_may_read_its_carry_across_axes_of_one_length(name, shape, device):
    x = normal(np.random.default_rng(0), *shape)
    assert_compiles_right(
        lambda x: repeat(lambda p: 0.7 * p + jnp.sin(MOVES[name](p) / 9), x, 3), x
    )


def test_projections_and_weight_gradients_leave_the_loop():
    steps, batch, inputs, width = 100, 64, 512, 64

    def network(u, w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x @ u), None), xs[0, :, :width], xs)[0]

    args = shaped(inputs, width), shaped(width, width), shaped(steps, batch, inputs)
    loops = loop_kernels(explain(with_gradients(network, [0, 1]), *args))
    one_recurrent_matmul = 2 * steps * batch * width * width
    assert 0 < sum(kernel.flops for kernel in loops) <= 3 * one_recurrent_matmul
