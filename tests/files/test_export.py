"""Exported programs: running, transforming, custom derivatives and errors."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import safetensors

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import export, lax
from genesis_fn.export._format import DERIVATIVE_ORDERS, PARAMS, builtins

SAMPLES = Path(__file__).parent / "samples"
X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3)
W = np.cos(np.arange(9, dtype=np.float32)).reshape(3, 3)


class Output(NamedTuple):
    loss: object
    extra: object


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.safetensors"


def loaded(path, fun, *args, **options):
    export.save(path, fun, *args, **options)
    return export.load(path)


def agree(got, want):
    for x, y in zip(gf.tree.leaves(got), gf.tree.leaves(want), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-6, strict=True)


def description(path):
    with safetensors.safe_open(path, "np") as file:
        return json.loads(file.metadata()["genesis_fn"])


def network(x):
    def step(state, row):
        state = jnp.tanh(state @ W + row)
        return state, lax.cond(row[0] > 0, jnp.sin, jnp.square, state)

    return gf.nn.log_softmax(gf.checkpoint(lax.scan, static_argnums=0)(step, x[0], x)[1])[
        :, 0
    ].sum()


def test_a_loaded_program_runs_differentiates_and_batches(path, device):
    f = loaded(path, network, X)
    assert f(X).device is device
    agree(f(X * 2), network(X * 2))
    agree(gf.grad(f)(X), gf.grad(network)(X))
    agree(gf.jit(gf.vmap(f))(np.stack([X, -X])), np.stack([network(X), network(-X)]))
    assert export.validate(path) < 1e-5


def test_a_fresh_process_needs_no_source(path):
    export.save(path, network, X, shapes="steps, 3")
    script = """
import sys, genesis_fn as gf
f = gf.export.load(sys.argv[1])
print(gf.vmap(gf.grad(f))(gf.numpy.ones((2, 5, 3))).tolist())
"""
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    agree(np.float32(json.loads(done.stdout))[1], gf.grad(network)(np.ones((5, 3), np.float32)))
    assert not any(word in path.read_bytes() for word in (b"network", b"test_export", b".py"))


def test_trees_keywords_keys_and_weak_numbers(path):
    def fun(params, key, *, scale):
        noisy = params["w"] * scale + gf.random.normal(key, (3,))
        return Output(noisy.sum(), {"twice": scale * 2, "key": gf.random.split(key)[0], 3: None})

    params, key = {"w": W}, gf.random.key(1)
    f = loaded(path, fun, params, gf.random.key(0), kwargs={"scale": 0.5})
    got = f(params, key, scale=3)
    agree(got.loss, fun(params, key, scale=3.0).loss)
    agree(gf.random.bits(got.extra["key"]), gf.random.bits(gf.random.split(key)[0]))
    assert (got.extra["twice"] * np.ones(1, np.float16)).dtype == np.float16
    assert got.extra[3] is None
    agree(f(params, key, scale=np.array(3, np.float32)).loss, got.loss)


@pytest.mark.parametrize(
    ("args", "kind", "message"),
    [
        ((X.astype("f8"), X), TypeError, r"float32\[n,3\] as args\[0\], got float64\[4,3\]"),
        ((X, X[:, :2]), ValueError, r"float32\[n,3\] as args\[1\], got float32\[4,2\]"),
        ((X, X[:2]), ValueError, r"args\[1\], got float32\[2,3\], with n = 4"),
        ((X[0], X), ValueError, r"got float32\[3\]"),
        ((X[:0], X[:0]), ValueError, "at least 1, got n = 0"),
        ((X,), TypeError, r"only the file has \[0\]\[1\]"),
    ],
)
def test_arguments_that_do_not_fit_are_named(path, args, kind, message):
    f = loaded(path, jnp.add, X, X, shapes="n, _")
    with pytest.raises(kind, match=message):
        f(*args)


def test_an_index_out_of_range_still_raises(path):
    f = loaded(path, lambda x, i: x[i], X, 1)
    with pytest.raises(IndexError, match="size 4"):
        np.asarray(f(X, 4))


@gf.custom_jvp
def steep(x):
    return jnp.sin(x)


steep.defjvp(lambda xs, ts: (steep(xs[0]), ts[0] * steep(xs[0]) * W[0]))


@gf.custom_vjp
def clipped(x, limit, tag):
    return x * x


clipped.defvjp(
    lambda x, limit, tag: (x * x, (x, limit)),
    lambda kept, g: (jnp.clip(g * kept[0], -kept[1], kept[1]), None, None),
)
straight_through = gf.Primitive(
    "straight_through",
    expand=jnp.sign,
    vjp=[lambda g, out, x: g * x],
    batch=lambda args, _: straight_through.bind(*args),
)


def closes_over(x):
    scale = lax.stop_gradient(x[0])
    inner = gf.custom_jvp(lambda y: y * scale)
    inner.defjvp(lambda ys, ts: (inner(ys[0]), 7 * ts[0] * scale * ys[0]))
    return inner(x)


CUSTOM = {
    "jvp": steep,
    "vjp": lambda x: clipped(x, 0.8, 1),
    "primitive": lambda x: x * straight_through(x),
    "closure": closes_over,
    "in a loop": lambda x: lax.fori_loop(0, 2, lambda i, y: steep(y), x),
    "batched": lambda x: gf.vmap(steep)(jnp.stack([x, 2 * x])),
    "masked": lambda x: jnp.where(x > 0, steep(jnp.log(x)), 0),
    "lanes": lambda x: gf.vmap(
        lambda y: lax.cond(y > 0, lambda: W @ (W[0] * y**0.5), lambda: W[1])
    )(x),
}


@pytest.mark.parametrize("name", CUSTOM)
def test_custom_derivatives_are_kept(path, name):
    def fun(x):
        return CUSTOM[name](x).sum()

    x = np.float32([-0.5, 0.25, 2])
    with gf.default_device("cpu"):
        f = loaded(path, fun, x)
        agree(gf.value_and_grad(f)(x), gf.value_and_grad(fun)(x))
        agree(gf.jacrev(gf.grad(f))(x), gf.jacrev(gf.grad(fun))(x))
        agree(*(gf.vmap(gf.grad(g))(X) for g in (f, fun)))
        if name == "vjp":
            with pytest.raises(TypeError, match="to be linear"):
                gf.jvp(f, (x,), (x,))
        else:
            agree(gf.jacfwd(f)(x), gf.jacfwd(fun)(x))


def test_a_derivative_that_the_file_lacks_raises(path):
    def fun(x):
        return steep(x * W[1]).sum()

    f = loaded(path, fun, 0.3)
    for _ in range(DERIVATIVE_ORDERS):
        f, fun = gf.grad(f), gf.grad(fun)
    agree(f(0.3), fun(0.3))
    with pytest.raises(NotImplementedError, match="not exported"):
        gf.grad(f)(0.3)

    branching = gf.custom_jvp(jnp.abs)
    branching.defjvp(lambda xs, ts: (abs(xs[0]), ts[0] if xs[0] > 0 else -ts[0]))
    with pytest.warns(UserWarning, match="derivative of .* cannot be exported"):
        f = loaded(path, branching, 1.0)
    assert f(-2.0) == 2
    with pytest.raises(NotImplementedError, match="not exported"):
        gf.grad(f)(1.0)


def test_python_code_is_refused_and_nothing_is_written(path):
    opaque = gf.Primitive("opaque", forward=np.cbrt)
    for fun, message in [
        (lambda x: gf.pure_callback(np.sin, x, x), r"a callback .*test_export.py"),
        (lambda x: gf.debug.print("{}", x), "debug.print"),
        (opaque, "'opaque' .* give it an expand rule"),
    ]:
        with pytest.raises(TypeError, match=message):
            export.save(path, fun, X)
    with pytest.raises(ValueError, match="too large"):
        export.save(path, lambda: jnp.ones((2**30, 2**30)).sum())
    assert not path.exists()


def test_a_users_op_cannot_take_the_name_of_ours(path, monkeypatch):
    export.save(path, jnp.sin, X)
    monkeypatch.setitem(gf.primitives.core.REGISTRY, "sin", builtins()["sin"])
    impostor = gf.Primitive("sin", expand=jnp.cos)
    agree(export.load(path)(X), np.sin(X))
    agree(loaded(path, impostor, X)(X), np.cos(X))


def test_each_reader_points_to_the_other(path):
    gf.save(path, X)
    with pytest.raises(export.FileFormatError, match=r"holds a 'checkpoint'.*gf\.load"):
        export.load(path)
    export.save(path, jnp.sin, X, record=False)
    with pytest.raises(export.FileFormatError, match=r"holds a 'program'.*export\.load"):
        gf.load(path)
    with pytest.raises(export.FileFormatError, match="record=False"):
        export.validate(path)


def test_validate_finds_a_program_that_changed(path, monkeypatch, capsys):
    export.save(path, lambda x: (jnp.sin(x), jnp.log(x), x > 0), X)
    assert export.main([str(path)]) == 0
    assert "valid" in capsys.readouterr().out
    monkeypatch.setitem(builtins(), "sin", builtins()["tanh"])
    with pytest.raises(export.ValidationError, match=r"result 0 by 0\.\d+$"):
        export.validate(path)
    assert export.main([str(path), "--tolerance", "0.5"]) == 0
    assert export.main([str(path), str(path) + ".missing"]) == 1
    assert capsys.readouterr().err.count(path.name) == 2


def test_every_op_of_the_library_has_a_place_in_the_format():
    collectives = {"psum", "pmax", "pmin", "all_gather", "psum_scatter"}
    # Only the compiler makes a `routine`, a call into one of NVIDIA's libraries.
    assert builtins().keys() - PARAMS.keys() == {"callback", "effect", "routine", *collectives}
    assert PARAMS.keys() <= builtins().keys()


def test_the_stored_sample_holds_every_op_and_gives_its_recorded_results():
    """If this fails for an old op, users' files no longer open. A new op needs one more sample."""
    ops = set()
    for sample in SAMPLES.glob("program-*"):
        with gf.default_device("cpu"):
            export.validate(sample, tolerance=1e-5)
        ops |= {eq["op"] for p in description(sample)["programs"] for eq in p["equations"]}
    assert ops == {*PARAMS, "size", "custom_jvp", "custom_vjp"}


def test_the_stored_sample_takes_other_sizes_and_keeps_its_derivatives(device):
    f = export.load(SAMPLES / "program-v1-symbolic.safetensors")
    assert f.conditions == ["batch - 2 >= 0"]
    x = np.ones((5, 3), np.float32)
    agree(f(x), np.float32(2 * 3 * (np.sin(1) + 1) / 5))
    gradient = np.zeros_like(x)
    gradient[:2] = (np.sin(1) * W[0] + 0.125 * 5) / 5
    agree(gf.grad(f)(x), gradient)
