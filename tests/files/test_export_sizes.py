"""Symbolic sizes in exported programs."""

import operator
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import export, lax, nn
from genesis_fn.export._sizes import RELATIONS, Scope, evaluate, to_json

W = np.cos(np.arange(16, dtype=np.float32)).reshape(4, 4)


@pytest.fixture
def path(tmp_path):
    with gf.default_device("cpu"):
        yield tmp_path / "program.safetensors"


def data(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def attention(x):
    heads = (x @ W).reshape(*x.shape[:2], 2, 2)
    return nn.dot_product_attention(heads, heads, heads, is_causal=True).reshape(x.shape)


def convolution(x):
    layouts = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(x, np.stack([W] * 3), (2,), "SAME", dimension_numbers=layouts)


# Each takes float32[batch, steps, 4].
FUNCTIONS = {
    "reshape": lambda x: (x.reshape(-1), x.reshape(-1, 2), x.reshape(x.shape[0], -1), x.ravel()),
    "concatenate": lambda x: jnp.concatenate([x, x * 2, jnp.ones((1, *x.shape[1:]))]).reshape(
        -1, 4
    ),
    "stack": lambda x: jnp.stack([x, -x], 1),
    "resize": lambda x: gf.image.resize(x[..., None], (*x.shape[:2], 7, 1), "bilinear"),
    "resize a symbolic axis": lambda x: [
        gf.image.resize(x, (x.shape[0], steps, 4), method)
        for steps in (2 * x.shape[1], 3)
        for method in ("nearest", "linear", "cubic", "lanczos3")
    ],
    "resize to a symbolic size": lambda x: gf.image.resize(x, (*x.shape[:2], x.shape[1]), "cubic"),
    "shape as an array": lambda x: (jnp.asarray(x.shape), jnp.float32(x.shape[0])),
    "split": lambda x: jnp.split(x, [1], 1),
    "statistics": lambda x: (x.mean(0), x.var((0, 1)), x.max(1), x.argmax(0), jnp.std(x)),
    "sizes as numbers": lambda x: (
        x / x.shape[0] * x.shape[1] ** -0.5 + jnp.sqrt(x.size) - 1 / x.size
    ),
    "indexing": lambda x: (x[0], x[:, -1], x[:, 1:], x[:, :-1], x[::-1], x[:, ::2], x[..., 1:3]),
    "gather": lambda x: (
        x[jnp.arange(x.shape[0]), 0],
        x.at[:, 0].set(1.0),
        jnp.take(W, x.argmax(-1), 0),
    ),
    "creation": lambda x: (jnp.eye(x.shape[1]), jnp.tril(jnp.ones(x.shape[:2])), jnp.zeros_like(x)),
    "einsum": lambda x: (jnp.einsum("bsi,bti->bst", x, x), jnp.einsum("bsi,ij,btj->bst", x, W, x)),
    "attention": attention,
    "convolution": convolution,
    "losses": lambda x: (nn.one_hot(x.argmax(-1), 4) * nn.log_softmax(x)).mean() + nn.logsumexp(x),
    "norms": lambda x: (nn.standardize(nn.gelu(x)), jnp.linalg.norm(x, axis=1), nn.softplus(x)),
    "scan": lambda x: lax.scan(
        lambda h, row: (jnp.tanh(h @ W + row),) * 2, x[:, 0], x.swapaxes(0, 1)
    ),
    "vmap": lambda x: gf.vmap(lambda rows: rows.T @ rows)(x),
    "grad": gf.grad(lambda x: jnp.tanh(x[:, 1:] @ W).mean()),
    "random": lambda x: gf.random.normal(gf.random.key(0), x.shape),
    "order": lambda x: (jnp.cumsum(x, 1), jnp.sort(x, 1), lax.top_k(x, 2), jnp.flip(x, 1)),
    "padding": lambda x: (jnp.pad(x, 1), jnp.tile(x, (2, 1, 1)), jnp.repeat(x, 2, 1)),
    "linalg": lambda x: jnp.linalg.solve(x.mT @ x + jnp.eye(4), x.mT),
    "fft": lambda x: jnp.fft.ifft(jnp.fft.fft(x, axis=1) ** 2, axis=1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_file_serves_every_size(path, name):
    fun = FUNCTIONS[name]
    export.save(path, fun, data(3, 5, 4), shapes="batch, steps, ...")
    export.validate(path)
    f = export.load(path)
    for x in map(jnp.asarray, [data(1, 1, 4), data(4, 2, 4), data(2, 8, 4)]):
        for got, want in zip(gf.tree.leaves(f(x)), gf.tree.leaves(fun(x)), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def test_sizes_from_types_alone(path):
    half, rows = export.symbolic_shape("half, rows")
    types = [gf.ShapeDtypeStruct(s, "float32") for s in [(2 * half + rows,), (rows + 1,)]]
    export.save(path, lambda x, y: x[y.shape[0] - 1 :].reshape(-1, 2), *types)
    export.validate(path)
    f = export.load(path)
    assert repr(f) == "Exported(args[0]: float32[rows + 2 * half], args[1]: float32[rows + 1])"
    assert f(data(9), data(4)).shape == (3, 2)
    with pytest.raises(ValueError, match=r"got float32\[8\]"):
        f(data(8), data(4))


@pytest.mark.parametrize(
    ("fun", "condition", "good", "bad"),
    [
        (lambda x: x + W[0, 0] * jnp.asarray(W[1])[: x.shape[0]], "-n + 4 >= 0", 4, 5),
        (lambda x: x if x.shape[0] > 2 else -x, "n - 3 >= 0", 9, 2),
        (lambda x: x if x.shape[0] == 7 else -x, "n - 7 != 0", 1, 7),
        (lambda x: x if x.shape[0] % 2 else -x, "n - 2 * (n // 2) != 0", 5, 4),
    ],
)
def test_what_tracing_assumed_is_checked_at_each_call(path, fun, condition, good, bad):
    jitted = gf.jit(fun)
    for _ in range(2):  # the second time too, when `jit` could have had the trace at hand
        export.save(path, jitted, data(3), shapes="n")
    f = export.load(path)
    assert f.conditions == [condition]
    np.testing.assert_allclose(f(data(good)), fun(data(good)), rtol=1e-6)
    with pytest.raises(ValueError, match=f"tracing relied on, got n = {bad}"):
        f(data(bad))


def test_a_loaded_program_can_be_exported_again(path):
    export.save(path, lambda x: (x @ W).mean(0), data(3, 4), shapes="batch, 4")
    inner = export.load(path)
    export.save(path, lambda x: inner(jnp.concatenate([x, x])), data(2, 4), shapes="n, 4")
    np.testing.assert_allclose(export.load(path)(data(7, 4)), (data(7, 4) @ W).mean(0), atol=1e-6)


@pytest.mark.parametrize(
    ("fun", "options", "kind", "message"),
    [
        (lambda x: list(x), {"shapes": "n, 4"}, TypeError, "the symbolic size n"),
        (lambda x: x + W, {"shapes": "n, 4"}, ValueError, r"\(n, 4\) and \(4, 4\)"),
        (abs, {"shapes": "n"}, ValueError, r"the axes of \(4, 4\)"),
        (abs, {"shapes": "n, 5"}, ValueError, "to fit its symbolic shape"),
        (abs, {"shapes": "n, exit()"}, ValueError, "names, integers"),
        (
            abs,
            {"shapes": "a * b, 4", "example_sizes": {"a": 2, "b": 2}},
            ValueError,
            "do not decide",
        ),
        (abs, {"shapes": "n, 4", "example_sizes": {"m": 2}}, ValueError, "for the symbols"),
    ],
)
def test_what_cannot_be_symbolic_is_named(path, fun, options, kind, message):
    with pytest.raises(kind, match=message):
        export.save(path, fun, W, **options)


OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
terms = st.sampled_from(["a", "b", 1, 2, 3, 4, -2])
steps = st.tuples(st.sampled_from(OPERATORS), terms | st.tuples(terms, terms), st.booleans())
values = st.fixed_dictionaries({"a": st.integers(1, 9), "b": st.integers(1, 9)})


@given(terms, st.lists(steps, max_size=4), values, values)
def test_sizes_compute_and_compare_as_integers_do(first, steps, examples, sizes):
    def value(term, names):
        return sum(value(t, names) for t in term) if type(term) is tuple else names.get(term, term)

    def run(names):
        def step(total, step):
            operation, term, swapped = step
            return operation(*[total, value(term, names)][:: -1 if swapped else 1])

        return reduce(step, steps, value(first, names))

    try:
        want, _ = run(sizes), run(examples)
    except ZeroDivisionError:
        return
    scope = Scope(examples)
    size = run({name: scope.symbol(name) for name in sizes})
    assert evaluate(to_json(size), sizes) == want
    answers = size >= 0, size < 2, size == 3
    if all(RELATIONS[how](evaluate(to_json(n), sizes), 0) for n, how in scope.conditions):
        assert answers == (want >= 0, want < 2, want == 3)
