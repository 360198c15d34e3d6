"""Arrays as Python objects, and in other libraries' hands."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from api_table import assert_same, floats

import genesis_fn as gf
import genesis_fn.numpy as jnp

X = floats(2, 3, 4)


@pytest.fixture
def cpu():
    with gf.default_device("cpu"):
        yield


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, jnp.array, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_equal_and_outlives_the_original(device, duplicate):
    for x in (jnp.asarray(X, "bfloat16"), jnp.full(2, 0.5), jnp.ones(2).sum()):
        want, twin = np.array(x), duplicate(x)
        x.delete()
        assert x.is_deleted() and not twin.is_deleted()
        assert_same([twin], [want])
        assert twin.weak_type == x.weak_type


def test_a_traced_value_is_copied_but_not_pickled():
    assert gf.grad(lambda x: copy.deepcopy({"x": x})["x"] * x.copy())(3.0) == 6
    with pytest.raises(TypeError, match="pickle: expected a concrete value"):
        gf.jit(pickle.dumps)(X)


def test_dtypes_and_functions_pickle():
    for value in (jnp.float32, jnp.bool_, jnp.sin, jnp.abs, jnp.cumsum, jnp.reshape, jnp.nanmean):
        assert pickle.loads(pickle.dumps(value)) is value


def test_text_and_python_numbers():
    assert repr(jnp.arange(3)) == "Array([0, 1, 2], dtype=int32)"
    assert repr(jnp.asarray(0.5)) == "Array(0.5, dtype=float32, weak_type=True)"
    assert repr(jnp.zeros((0, 2))) == "Array([], shape=(0, 2), dtype=float32)"
    x = jnp.sqrt(6.25)
    assert (f"{x:.2f}", str(x), x.item(), int(x), round(x), x.tolist()) == (
        "2.50",
        "2.5",
        2.5,
        2,
        2,
        2.5,
    )
    assert [row.tolist() for row in jnp.eye(2)] == [[1, 0], [0, 1]] and 1 in jnp.eye(2)


def test_numpy_cannot_write_through_to_an_array(cpu):
    x = jnp.asarray(X)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0] = 0
    np.array(x)[0] = 0
    assert_same([x, np.mean(x), np.transpose(x)], [X, X.mean(), X.T])


def test_dlpack_shares_host_memory_in_both_directions(cpu):
    source = X.copy()
    shared, copied = jnp.from_dlpack(source), jnp.from_dlpack(source, copy=True)
    assert np.shares_memory(np.from_dlpack(shared), source)
    assert not np.shares_memory(np.from_dlpack(copied), source)
    assert np.shares_memory(np.from_dlpack(copied), np.asarray(copied))


def test_donation_leaves_shared_memory_alone(cpu):
    source, x = floats(64, 64), jnp.asarray(floats(64, 64))
    exported = np.from_dlpack(x)
    for donated in (jnp.from_dlpack(source), x):
        gf.jit(lambda x: x + 1, donate_argnums=0)(donated)
    assert_same([source, exported], [floats(64, 64)] * 2)


@pytest.mark.parametrize("peer", ["numpy", "torch", "jax.numpy"])
def test_dlpack_round_trips(cpu, peer):
    library = pytest.importorskip(peer)
    for x in (
        jnp.asarray(X),
        jnp.asarray(X)[::-1],
        jnp.ones((2, 2)),
        jnp.asarray(0.1),
        jnp.asarray(X)[:, :2],
    ):
        assert_same([jnp.from_dlpack(library.from_dlpack(x))], [x])


def test_the_namespace_has_the_whole_standard():
    standard = pytest.importorskip("array_api_strict")
    assert jnp.ones(1).__array_namespace__(api_version=jnp.__array_api_version__) is jnp
    for name, model in vars(standard).items():
        if not inspect.isfunction(model) or "array_api_strict_flags" in name or name[0] == "_":
            continue
        own = inspect.signature(getattr(jnp, name)).parameters
        for parameter in inspect.signature(model).parameters.values():
            by_position = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL)
            assert by_position or parameter.name in own, (name, parameter)


def test_namespace_info():
    info = jnp.__array_namespace_info__()
    assert info.default_dtypes()["real floating"] == jnp.zeros(1).dtype
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    for place in info.devices():
        assert jnp.zeros(2, device=place).device is jnp.arange(2).to_device(place).device is place
    with pytest.raises(ValueError, match="api_version"):
        jnp.ones(1).__array_namespace__(api_version="1999.12")


def test_einops():
    einops = pytest.importorskip("einops.array_api")

    def use(x):
        return [
            einops.rearrange(x, "b n (h d) -> b h n d", h=2),
            einops.reduce(x, "b n d -> d b", "mean"),
            einops.repeat(x, "b n d -> b (n 2) d"),
            einops.pack([x, x[..., 0]], "b n *")[0],
        ]

    assert_same(gf.jit(use)(X), use(X))


def test_array_api_extra(cpu):
    extra = pytest.importorskip("array_api_extra")

    def use(x):
        return [
            extra.cov(x[0]).astype("float32"),
            extra.kron(x[0], x[1]),
            extra.sinc(x),
            extra.isclose(x, x[0]),
            extra.atleast_nd(x, ndim=4),
            extra.nan_to_num(x),
        ]

    assert_same(use(jnp.asarray(X)), use(X))
