"""`jit`: its cache, its arguments and the arrays that it returns."""

import collections
import dataclasses
import threading
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from checks import close, exact, f32, f64, ops, trees_close

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax


def test_equal_static_arguments_of_different_type_stay_apart(device):
    """The static values 1, 1.0 and True each give their own result type, in any call order."""
    mask = np.array([True, False, True])
    kinds = {int: np.int32, float: np.float32, bool: np.bool_}
    for order in ([1, 1.0, True, 1], [True, 1.0, 1, True], [1.0, True, 1, 1.0]):
        add = gf.jit(lambda m, k: m + k, static_argnums=1)
        for k in order:
            got = np.asarray(add(jnp.asarray(mask), k))
            assert got.dtype == kinds[type(k)]
            exact(got, mask + k)


def test_results_do_not_follow_later_edits_of_a_numpy_input(device):
    """An array copied from a NumPy buffer, or returned by jit, keeps its values when the buffer is
    overwritten."""
    makers = [
        jnp.array,
        gf.jit(lambda a: a),
        gf.jit(lambda a: a.reshape(16, 64).reshape(-1)),
        gf.jit(lambda a: a[:]),
    ]
    for make in makers:
        pool = np.zeros(1024 + 64, dtype=np.float32)
        skip = (
            -pool.ctypes.data % 256
        ) // 4  # a well aligned buffer is the one most likely to be shared
        buffer = pool[skip : skip + 1024]
        buffer[:] = np.arange(1024)
        result = make(buffer)
        exact(result, np.arange(1024))
        buffer[:] = -1.0
        exact(result, np.arange(1024))


def test_later_calls_do_not_overwrite_earlier_results(device):
    """Every result of a jitted function keeps its value, also after being fed back in as the next
    input."""
    advance = gf.jit(lambda a, b: (b, a + b))
    history = [(f32([0.0, 2.0]), f32([1.0, 1.0]))]
    for _ in range(6):
        history.append(advance(*history[-1]))
    a, b = np.array([0.0, 2.0]), np.array([1.0, 1.0])
    for got_a, got_b in history:
        exact(got_a, a)
        exact(got_b, b)
        a, b = b, a + b


def test_it_traces_once_for_each_signature():
    traces = []
    run = gf.jit(lambda x, *, scale: traces.append(1) or x * scale)
    close(run(f32([1.0]), scale=2.0), [2.0])
    close(run(f32([3.0]), scale=4.0), [12.0])
    assert len(traces) == 1
    run(f32([1.0, 2.0]), scale=2.0)
    assert len(traces) == 2
    gf.clear_caches()
    run(f32([1.0, 2.0]), scale=2.0)
    assert len(traces) == 3


def test_static_arguments_go_by_position_or_by_name():
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    for run in (gf.jit(power, static_argnums=1), gf.jit(power, static_argnames="n")):
        close(run(2.0, 3), 8.0)
        close(run(2.0, n=4), 16.0)


def test_static_zeros_of_either_sign_stay_apart():
    run = gf.jit(lambda x, pair: x * pair[0], static_argnums=1)
    assert [bool(np.signbit(run(f32(1.0), (z,)))) for z in (0.0, -0.0)] == [False, True]


def test_a_donated_array_raises_when_used(device):
    state, other = {"w": f32([1.0, 2.0]) + 0}, f32([3.0, 4.0])
    new = gf.jit(lambda s, o: {"w": s["w"] + o}, donate_argnums=0)(state, other)
    close(new["w"], [4.0, 6.0])
    close(other, [3.0, 4.0])
    with pytest.raises(RuntimeError, match="donated"):
        np.asarray(state["w"] + 1)


def test_donating_a_view_leaves_its_source_alone(device):
    source = f32([1.0, 2.0, 3.0, 4.0]) + 0
    close(gf.jit(lambda x: x * 2, donate_argnums=0)(source.reshape(2, 2)), [[2, 4], [6, 8]])
    close(source, [1, 2, 3, 4])


class Pair(NamedTuple):
    left: object
    right: object


@gf.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: str = dataclasses.field(metadata={"static": True})


def test_every_kind_of_tree_goes_through_every_transformation():
    tree = {"a": [f32([1.0, 2.0]), None], "b": Pair(f32([3.0, 4.0]), Layer(f32([5.0, 6.0]), "x"))}

    def loss(tree):
        return sum(x * x for x in gf.tree.leaves(tree)) / 2

    trees_close(gf.jit(gf.vmap(gf.grad(loss)))(tree), tree)
    trees_close(gf.grad(lambda t: gf.vmap(gf.jit(loss))(t).sum())(tree), tree)


def test_a_jitted_function_may_close_over_a_traced_value():
    def outer(w):
        return gf.jit(lambda x: x * w)(3.0) * w

    close(gf.vmap(gf.grad(outer))(f32([1.0, 2.0])), [6.0, 12.0])


def test_make_program_prints_merged_ops_and_eval_shape_computes_nothing():
    program = gf.make_program(lambda x: jnp.sin(x) + jnp.sin(x))(f32([1.0]))
    assert list(ops(program)) == ["sin", "add"]
    assert "float32[1] = sin(v0)" in str(program)
    huge = gf.ShapeDtypeStruct((10**6, 10**6), jnp.float32)
    assert gf.eval_shape(gf.grad(lambda x: (x @ x).sum()), huge) == huge


def test_disable_jit_shows_real_values():
    seen = []

    @gf.jit
    def run(xs):
        def step(total, x):
            seen.append(float(x))
            return lax.cond(x > 1, lambda: total + float(x), lambda: total), total

        total, before = lax.scan(step, 0.0, xs, reverse=True)
        return lax.while_loop(lambda t: float(t) < 10, lambda t: 2 * t, total), before

    with gf.disable_jit():
        trees_close(run(f32([1.0, 2.0, 4.0])), (12.0, np.array([6.0, 4.0, 0.0])))
        lanes = gf.vmap(lambda x: lax.while_loop(lambda t: t < 5, lambda t: 2 * t, x))
        close(lanes(f32([1.0, 3.0])), [8.0, 6.0])
    assert seen == [4.0, 2.0, 1.0]


def test_named_call_renames():
    named = gf.named_call(jnp.sin, name="wave")
    assert gf.jit(named).__name__ == "wave"
    close(gf.grad(named)(0.0), 1.0)


def test_threads_trace_apart():
    results, both = {}, threading.Barrier(2)

    def work(k):
        def f(x):
            both.wait(60)
            return lax.fori_loop(0, k, lambda _, y: y * x, 1.0)

        results[k] = gf.jit(gf.grad(f))(2.0)

    threads = [threading.Thread(target=work, args=[k]) for k in (2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    trees_close(results, {2: 4.0, 3: 12.0})


def test_a_long_chain_hits_no_recursion_limit():
    def chain(x):
        for _ in range(10_000):
            x = jnp.sin(x) * 1.0001
        return x.sum()

    want = np.array([0.5, 2.0])
    for _ in range(10_000):
        want = np.sin(want) * 1.0001
    close(gf.jit(chain)(f64([0.5, 2.0])), want.sum())


def test_a_wide_tree_hits_no_recursion_limit():
    tree = {n: np.full(2, n, np.float32) for n in range(10_000)}
    slopes = gf.jit(lambda t: gf.vjp(partial(gf.tree.map, jnp.negative), t)[1](t)[0])(tree)
    exact(np.stack(list(slopes.values())), -np.stack(list(tree.values())))


@pytest.mark.parametrize(
    "through",
    [gf.jit, gf.vmap, lambda f: partial(lax.map, f), lambda f: lambda x: gf.vjp(f, x)[0]],
)
def test_dicts_iterate_in_sorted_order_inside_and_afterwards(through):
    def f(tree):
        assert list(tree) == ["a", "b"]
        return {"z": tree["a"], "y": tree["b"]}

    assert list(through(f)({"b": f32([1.0]), "a": f32([2.0])})) == ["y", "z"]


Both = collections.namedtuple("Both", "a b")


@pytest.mark.parametrize(
    "changed",
    [
        lambda x: {"k": Both(x, [x, None]), "extra": x},
        lambda x: {"other": Both(x, [x, None])},
        lambda x: collections.OrderedDict(k=Both(x, [x, None])),
        lambda x: {"k": (x, [x, None])},
        lambda x: {"k": Both(x, (x, None))},
        lambda x: {"k": Both(x, [x, x])},
        lambda x: {"k": Both([x], [x, None])},
        lambda x: {"k": Both(x[:2], [x, None])},
        lambda x: {"k": Both(x.astype("int32"), [x, None])},
        lambda x: {"k": Both(2.0, [np.asarray(x), None])},
    ],
)
def test_a_long_run_of_one_signature_does_not_hide_another(changed, device):
    def doubled(tree):
        return gf.tree.map(lambda leaf: leaf * 2, tree)

    f, x = gf.jit(doubled), jnp.arange(3.0)
    for tree in [{"k": Both(x, [x, None])}] * 25 + [changed(x)] * 25 + [{"k": Both(x, [x, None])}]:
        got, expected = f(tree), doubled(tree)
        assert gf.tree.structure(got) == gf.tree.structure(expected)
        assert type(got) is type(expected)
        for ours, theirs in zip(gf.tree.leaves(got), gf.tree.leaves(expected)):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("other", [np.ones(5, "f"), np.ones(3, "i"), 2.0, np.float32(2)], ids=repr)
def test_a_long_run_of_numpy_batches_does_not_hide_another_kind(other, device):
    f = gf.jit(lambda x: x * 2)
    for batch in [np.arange(3, dtype="f")] * 25 + [other, jnp.arange(3.0)]:
        expected = jnp.asarray(batch) * 2
        np.testing.assert_array_equal(f(batch), expected, strict=True)


def test_a_loop_that_donates_nothing_settles_on_few_addresses(accelerator):
    step, state = gf.jit(lambda xs: [x + 1 for x in xs]), [jnp.zeros(5) + n for n in range(12)]
    addresses = set()
    for _ in range(40):
        state = step(state)
        addresses.add(tuple(x.block.address for x in state))
    assert len(addresses) <= 4
