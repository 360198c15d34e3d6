"""Each rewrite gives what the program as written gives, on ordinary and on awkward numbers."""

import zlib

import numpy as np
import pytest
from compiled import BF16, F32, Expected, explain, normal, with_gradients

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn
from genesis_fn.backends.gpu import pipeline
from genesis_fn.primitives.reduce import reduce_sum_p

CASES = {}


def case(name, f, *operands, dtype=F32, scale=1e12):
    """An operand is a shape, for random floats, or an array. Floats are scaled by up to `scale`."""
    CASES[name] = f, operands, dtype, scale


def indices(count, size):
    return np.random.default_rng(count).integers(0, size, count, np.int32)


def spread(x, *shape):
    return jnp.broadcast_to(x, shape)


# Simplifying

case("neutral operands", lambda x, n: (1 * x * 1, (0 + n + 0) - 0, x + 0), (9,), indices(9, 5))
case("division by a power of two", lambda x: (x / 8, x / 3), (9,), scale=1e30)
case("double negation", lambda x: (jnp.negative(-x), ~~(x > 0), lax.stop_gradient(x)), (9,))
case("known select", lambda x: (jnp.where(True, x, 0), jnp.where(x > 0, x, x)), (9,))
case("cast of a cast", lambda x: x.astype(jnp.float64).astype(x.dtype), (9,))
case("constants", lambda x: x * (jnp.sqrt(4.0) - 2) + jnp.zeros(9) * x, (9,))
case("empty operands", lambda x: (x[:0].sum(0), x[:, :0] @ x.T[:0], jnp.r_[x[:0], x]), (4, 5))
case("ops before broadcasts", lambda x, y: abs(spread(x, 3, 4, 5)) * y[:, None], (5,), (4,))
case("views of views", lambda x: x.reshape(6, 10).reshape(5, 2, 6).T.swapaxes(0, 1), (3, 4, 5))
case(
    "views of broadcasts",
    lambda x: [(y.T, y[1:, ::2], y[:, None], spread(y, 2, 3, 5)) for y in [spread(x, 3, 5)]],
    (5,),
)
case("slices of joins", lambda x, y: [jnp.r_[jnp.r_[x, y], x][n:12:2] for n in (3, 7)], (7,), (9,))
case("adjacent slices", with_gradients(lambda x: x[:, :4] * x[:, 4:8] * x[:, 8:12]), (3, 13))
case("sparse gradient", with_gradients(lambda x, at: x[at].sum() * x, [0]), (9, 4), indices(5, 9))
case(
    "gradient of a dynamic slice",
    with_gradients(lambda x, at: lax.dynamic_slice_in_dim(x, at[0], 3).sum() * x, [0]),
    *((9, 4), indices(1, 6)),
)
case(
    "branches", lambda x, at: lax.switch(at[0] + 5, [jnp.abs, jnp.negative], x), (9,), indices(1, 2)
)
case("while", lambda x, n: lax.fori_loop(0, n[0] + 3, lambda _, y: -y * 1, x), (9,), indices(1, 2))
case("empty scan", lambda x: lax.scan(lambda c, y: (c * y, c), x[0], x[:0]), (3, 4))

# Algebra

case("dot of transposes", lambda x, y: x.T @ y.T, (20, 17), (33, 20))
case("dot of a broadcast row", lambda x, y: spread(x, 17, 20) @ y, (20,), (20, 33))
case("dot of a broadcast column", lambda x, y: spread(x, 17, 20) @ y, (17, 1), (20, 33))
case("softmax average", lambda x, v: nn.softmax(x) @ v, (20, 300), (300, 17))
case(
    "softmax average in bfloat16",
    lambda x, v: v.T @ nn.softmax(x, 0),
    (70, 20),
    (70, 17),
    dtype=BF16,
)
case(
    "gradient of a softmax average",
    with_gradients(lambda x, v: nn.softmax(x) @ v),
    *((20, 70), (70, 17)),
    scale=5,
)
case(
    "gradient of a label's probability",
    with_gradients(lambda x, at: jnp.take_along_axis(nn.log_softmax(x), at[:, None], 1), [0]),
    *((12, 40), indices(12, 40)),
)
case("sum of an outer product", lambda x, y: jnp.outer(x, y).sum(), (30,), (20,), scale=1e25)
case(
    "norm of an outer product", lambda x, y: (jnp.outer(x, y) ** 2).sum(), (30,), (20,), scale=1e25
)
case(
    "weighted outer products",
    lambda x, y, w: (-gf.vmap(jnp.outer)(x, y) / w[:, None, None]).mean(0),
    *((18, 30), (18, 20), (18,)),
)
case("sum of copies", lambda x: spread(x, 40, 20).sum(0), (20,))
case("sum over no axis", lambda x: reduce_sum_p.bind(x, axes=()), (5,))


def over_pairs(x, y):
    gap = x[:, None] - y
    return (-gap).sum(1), gap.max(2)[0], abs(gap).min((1, 2))


case("coordinates of pairs", over_pairs, (900, 5), (940, 5))
case(
    "dots of pairs",
    lambda x, y: gf.vmap(lambda a: gf.vmap(lambda b: jnp.dot(a - b, a - b))(y).max())(x),
    *((900, 5), (940, 5)),
)

# Running maxima and masks

case("logsumexp of long rows", lambda x: nn.logsumexp(x, -1), (3, 20_000), scale=1e4)
case("softmax of long columns", lambda x: nn.softmax(x, 0), (3000, 20), scale=1e4)
case(
    "streamed attention",
    lambda q, k, v: nn.softmax(q @ k.T) @ v,
    *((40, 16), (700, 16), (700, 16)),
    scale=1e3,
)
case(
    "masked scores",
    lambda q, k, v: nn.softmax(jnp.where(jnp.tri(300, dtype=bool), q @ k.T, -jnp.inf)) @ v,
    *((300, 16), (300, 16), normal(np.random.default_rng(0), 300, 16)),
    scale=1e3,
)
case("triangular sums", lambda x, y: jnp.tril(x[:, None] - y).sum(1), (600,), (600,))

# Hoisting out of loops


def recurrence(u, w, b, xs):
    def step(h, x):
        return (jnp.tanh(h @ w + x @ u + b),) * 2

    return lax.scan(step, jnp.zeros_like(xs[0] @ u), xs)[1]


def running_totals(w, xs):
    def step(carry, x):
        h, gram, total = carry
        return (h / 2 + x * abs(w), gram - (h.T @ x).T, total + h.sum(0)), None

    return lax.scan(step, (xs[0], jnp.outer(w, w), w), xs, reverse=True)[0]


case("recurrent network", with_gradients(recurrence), (6, 16), (16, 16), (16,), (4, 5, 6), scale=3)
case("running totals", running_totals, (8,), (5, 20, 8), scale=1e8)

# Scatters and windows

for how in ("set", "add", "multiply", "min", "max"):
    few, many = [(1, (7, 4)), (40, (9, 4))], [(3000, (2900,)), (1400, (6100,))]
    for count, shape in few if how == "multiply" else few + many:
        case(
            f"{how} {count} rows of {shape[0]}",
            lambda x, at, y, how=how: getattr(x.at[at], how)(y),
            *(shape, indices(count, shape[0]), (count, *shape[1:])),
            scale=3 if how == "multiply" else 1e30,
        )
case(
    "add distinct rows",
    lambda x, at, y: x.at[at].add(y, unique_indices=True),
    *((90, 4), np.arange(0, 90, 3, np.int32), (30, 4)),
)
for dtype in (np.float64, BF16):
    case(
        f"add rows of {np.dtype(dtype)}",
        lambda x, at, y: x.at[at].add(y),
        *((2900,), indices(3000, 300), (3000,)),
        dtype=dtype,
    )
case(
    "add rows of int8",
    lambda x, at: x.at[at].add(x[:3000]),
    *(indices(4000, 99).astype(np.int8), indices(3000, 50)),
)
case(
    "transposed convolution",
    with_gradients(lambda x, w: lax.conv_general_dilated(x, w, (2,), [(2, 1)]), [0]),
    *((2, 3, 11), normal(np.random.default_rng(0), 4, 3, 3)),
)
case(
    "overlapping windows",
    with_gradients(lambda x: lax.reduce_window(x * x, 0.0, lax.add, (3, 2), (2, 1), "SAME")),
    (9, 7),
)
case("sorting", lambda x: (jnp.argsort(x), jnp.sort(x)), (3, 50), scale=1e30)
case("sorting values alone", jnp.sort, (52, 5100), scale=1e30)
case("ends of a sort", lambda x: (lax.top_k(x, 5), jnp.argsort(x)[:, :3]), (3, 300), scale=1e30)
case("running sums", lambda x: (x.cumsum(1), lax.cumsum(x, 0, reverse=True)), (300, 70))
case("running extrema of long rows", lambda x: (lax.cummax(x, 1), lax.cummin(x, 1)), (2, 9001))
case("matmul of odd sizes", lambda x, y: x @ y, (259, 261), (261, 263), dtype=BF16)
case("one row by a large matrix", lambda x, y: x @ y, (1024,), (1024, 1030), dtype=BF16)
case("a row for each large matrix", gf.vmap(jnp.matmul), (2, 1024), (2, 1024, 1024), dtype=BF16)
case("large float32 matmul", lambda x, y: (x.T @ y)[::64, ::64], (256, 1024), (256, 1024))

# `inf * a + inf * b` is NaN where `inf * (a + b)` is infinite, if `a` and `b` differ in sign.
DISTRIBUTED = {"dot of a broadcast column", "sum of an outer product"}


def drawn(name, numbers):
    f, operands, dtype, scale = CASES[name]
    rng = np.random.default_rng(zlib.crc32(f"{name} {numbers}".encode()))
    floats = [n for n, x in enumerate(operands) if isinstance(x, tuple)]
    args = [normal(rng, *x, dtype=float) if n in floats else x for n, x in enumerate(operands)]
    if numbers in ("large first", "small first"):
        # The operands' scales cancel in a product, and the elements of each span a hundredfold.
        for n in floats:
            power = (-1) ** (n + (numbers == "small first"))
            args[n] *= scale**power * 10 ** rng.uniform(-2, 0, args[n].shape)
    elif numbers != "ordinary" and floats:
        x = args[rng.choice(floats)]
        x.flat[rng.integers(x.size, size=2)] = float(numbers)
    return f, [x.astype(dtype) if n in floats else x for n, x in enumerate(args)]


@pytest.mark.parametrize("name", CASES)
def test_a_rewrite_keeps_the_values(name, device):
    f = gf.jit(CASES[name][0])
    for numbers in ("ordinary", "large first", "small first", "nan", "inf", "-inf"):
        plain, args = drawn(name, numbers)
        expected, results = Expected(plain, *args), f(*args)
        if name in DISTRIBUTED and "inf" in numbers:
            results = np.where(np.isinf(results) & np.isnan(expected.exact[0]), np.nan, results)
        expected.check(results, f"on {numbers} numbers")


def test_the_cases_reach_every_rewrite(monkeypatch):
    unused = set()

    def watched(primitive, rule):
        unused.add(label := f"{getattr(rule, 'func', rule).__name__} for {primitive.name}")

        def rewrite(*args, **params):
            if (result := rule(*args, **params)) is not None:
                unused.discard(label)
            return result

        return rewrite

    table = {p: [watched(p, rule) for rule in rules] for p, rules in pipeline.REWRITES.items()}
    monkeypatch.setattr(pipeline, "REWRITES", table)
    for name in CASES:
        f, args = drawn(name, "ordinary")
        explain(f, *args)
    assert not unused, f"these need a case in this file: {unused}"
