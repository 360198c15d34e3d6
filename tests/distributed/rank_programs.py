"""What each rank runs: `mpiexec -n 2 python rank_programs.py FUNCTION [ARGUMENT...]`."""

import os
import signal
import sys

import numpy as np
import pytest
from collective_cases import CASES, operands, with_derivatives

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax, optim
from genesis_fn.backends.collectives.launcher import local_rank
from genesis_fn.distributed import MismatchError, rank, spmd, world_size


def assert_close(got, expected, name=""):
    for x, y in zip(gf.tree.leaves(got), gf.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=2e-4, atol=2e-5, err_msg=name, strict=True)


def as_under_vmap(function, x):
    """What this rank should get, worked out in one process on the CPU."""
    with gf.default_device("cpu"):
        whole = gf.vmap(function, axis_name="i")(x)
    return gf.tree.map(lambda y: np.asarray(y)[rank()], whole)


def check_collectives(eagerly):
    x = operands(world_size())
    for name in CASES:
        function = with_derivatives(name)
        expected = as_under_vmap(function, x)
        assert_close(gf.jit(spmd(function, "i"))(x[rank()]), expected, name)
        if eagerly:
            assert_close(spmd(function, "i")(jnp.asarray(x[rank()])), expected, name)


def check_dtypes():
    def function(x):
        sums = lax.psum(x, "i"), lax.all_gather(x, "i"), lax.psum_scatter(x, "i")
        return sums if x.dtype.kind == "c" else (sums, lax.pmax(x, "i"), lax.pmin(x, "i"))

    values = np.abs(operands(world_size()) * 3).round()
    names = "bool int8 int16 uint16 uint32 int64 float16 bfloat16 float64 complex64"
    arrays = [values.astype(jnp.dtype(name)) for name in names.split()]
    arrays[-1] *= 1 + 2j
    arrays[-2][0, 0, 0] = arrays[-2][-1, 0, 1] = np.nan
    arrays.append(arrays[-2][..., :0])
    got = spmd(gf.jit(lambda xs: list(map(function, xs))), "i")([x[rank()] for x in arrays])
    expected = as_under_vmap(lambda xs: list(map(function, xs)), arrays)
    for x, y in zip(gf.tree.leaves(got), gf.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(np.asarray(x), y, strict=True)


def check_training():
    rng, adam = np.random.default_rng(0), optim.adam(0.01)
    x, y, *start = (rng.normal(size=s).astype("f") for s in [(8, 5), (8, 2), (5, 6), 6, (6, 2)])

    def loss(params, x, y):
        return jnp.mean((jnp.tanh(x @ params[0] + params[1]) @ params[2] - y) ** 2)

    def history(average, x, y):
        @gf.jit(donate_argnums=(0, 1))
        def step(params, state):
            value, grads = average(gf.value_and_grad(loss)(params, x, y))
            updates, state = adam.update(grads, state, params)
            return optim.apply_updates(params, updates), state, (value, grads)

        params, seen = gf.device_put(start), []
        state = adam.init(params)
        for _ in range(5):
            params, state, value_and_grads = step(params, state)
            seen.append(value_and_grads)
        return params, seen

    shard = [np.split(data, world_size())[rank()] for data in (x, y)]
    got = spmd(history, "i")(lambda tree: lax.pmean(tree, "i"), *shard)
    assert_close(got, history(lambda tree: tree, x, y))


def check_mismatches():
    x, last = jnp.ones(3), rank() == world_size() - 1

    def fails(function, message):
        with pytest.raises(MismatchError, match=message):
            spmd(function, "i")(x)

    seen = []

    def second_differs(x):
        gf.debug.callback(seen.append, lax.psum(x, "i"))
        return (lax.pmax if last else lax.psum)(x.astype("int32"), "i")

    fails(gf.jit(second_differs), r"psum of \S+ on rank 0 and pmax .* after 1 in common")
    assert not seen
    fails(lambda x: lax.psum(x[: 2 + last], "i"), r"\[2\] on rank 0 and psum of \w+\[3\]")

    cached = gf.jit(lambda x: lax.psum(x, "i"))
    assert_close(spmd(cached, "i")(x), x * world_size())
    fails(lambda x: cached(x[:2] if last else x), r"\[3\] on rank 0")

    def branches(x):
        first = lax.axis_index("i") == 0
        return lax.cond(first, lambda: lax.psum(x, "i"), lambda: lax.all_gather(x, "i")[0])

    fails(gf.jit(branches), "psum .* and all_gather")
    assert spmd(lambda: lax.psum(rank() + 0.5, "i"), "i")() == world_size() ** 2 / 2


def check_results_are_kept():
    results = [spmd(lax.psum, "i")(jnp.full(9 - n, n), "i")[1:] for n in range(4)]
    assert [x.tolist() for x in results] == [[n * world_size()] * (8 - n) for n in range(4)]


def agreement():
    check_results_are_kept()
    check_collectives(eagerly=gf.default_backend() == "cpu")
    check_dtypes()
    check_training()
    check_mismatches()
    print(f"rank {rank()} of {world_size()} agrees\n", end="")


def failure(how, path):
    """Rank 0 saves over and over, until rank 1 leaves."""
    for step in range(1000):
        if rank() == 0:
            gf.save(path, {"step": step, "weights": np.full(1 << 18, step)})
        elif step == 3 and how == "exception":
            raise ValueError("the loader broke")
        elif step == 3 and how == "death":
            os.kill(os.getpid(), signal.SIGKILL)
        elif step == 3:
            return
        spmd(lax.psum, "i")(jnp.ones(()), "i")


def early_failure():
    if local_rank() == 1:
        raise ValueError("no data on this machine")
    spmd(lax.psum, "i")(jnp.ones(()), "i")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
