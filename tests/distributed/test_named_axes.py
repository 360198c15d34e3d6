"""Collectives in one process: under `vmap`, and under `spmd` without a launcher."""

import os
import subprocess
import sys

import numpy as np
import pytest
from collective_cases import CASES, operands, with_derivatives
from rank_programs import assert_close

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.distributed import rank, spmd, world_size
from genesis_fn.test_util import check_grads

X = operands(4)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with gf.default_device("cpu"):
        yield


def named(function, lib=gf, **options):
    return lib.vmap(function, axis_name="i", **options)


# JAX raises for these, or gives NaN; the tests after this one check them.
BEYOND_JAX = [
    "pmax_and_pmin",
    "under_another_vmap",
    "in_a_while_loop",
    "beside_a_branch_that_no_member_takes",
]


@pytest.mark.parametrize("name", sorted(CASES.keys() - BEYOND_JAX))
def test_values_and_derivatives_are_jaxs(name):
    jax, forward_mode = pytest.importorskip("jax"), name != "in_a_custom_rule"

    def inside_and_outside(lib):
        inside = named(with_derivatives(name, lib, forward_mode), lib)
        mapped = named(lambda x: CASES[name](lib, x), lib)
        return lambda x: (inside(x), lib.grad(lambda x: lib.numpy.sin(mapped(x)).sum())(x))

    expected = jax.jit(inside_and_outside(jax))(X)
    assert_close(inside_and_outside(gf)(jnp.asarray(X)), expected)
    assert_close(gf.jit(inside_and_outside(gf))(X), expected)


@pytest.mark.parametrize("name", BEYOND_JAX)
def test_derivatives_inside_and_outside_are_the_numerical_ones(name):
    x, weights = X.astype(np.float64), jnp.arange(1.0, 5.0)
    mapped = named(lambda x: CASES[name](gf, x))
    check_grads(mapped, (x,), order=1)
    outside = gf.grad(lambda x: jnp.sin(mapped(x)).sum((1, 2)) @ weights)(x)
    assert_close(named(with_derivatives(name))(x)[-1], outside)


def test_another_vmap_leaves_the_named_axis_alone():
    gathered = (X.sum(0) * X[:, 0]).T
    got = named(lambda x: CASES["under_another_vmap"](gf, x))(X)
    assert_close(got, np.broadcast_to(gathered + X.sum(0).T, (4, 3, 4)))


def test_lanes_that_skip_a_branch_or_a_step_still_give_their_own_operands():
    def branch(x):
        return lax.cond(x[0, 0] > 0, lambda: lax.psum(x * x, "i") * x, lambda: x)

    def loop(x):
        return lax.fori_loop(0, lax.axis_index("i"), lambda _, y: lax.pmean(y * y, "i"), x)

    x = looped = X.astype(np.float64)
    for step in range(3):
        looped = np.where(np.arange(4)[:, None, None] > step, (looped**2).mean(0), looped)
    assert_close(named(branch)(x), np.where(x[:, :1, :1] > 0, (x * x).sum(0) * x, x))
    assert_close(named(loop)(x), looped)
    check_grads(lambda x: named(branch)(x) + named(loop)(x), (x,), order=1)


def test_extrema_have_the_derivatives_of_max_and_min():
    x = jnp.asarray(X.round())  # with ties

    def plain(x):
        return x.max(0) * x + (x * x).min(0)

    weights = jnp.arange(1.0, 5.0)[:, None, None]
    gradient = gf.grad(lambda x: (jnp.sin(plain(x)) * weights).sum())(x)
    expected = *gf.jvp(plain, (x,), (x * x,)), gradient
    assert_close(named(with_derivatives("pmax_and_pmin"))(x), expected)


@pytest.mark.parametrize("name", ["psum", "pmax_and_pmin", "all_gather", "psum_scatter"])
def test_second_derivatives(name):
    check_grads(named(with_derivatives(name)), (operands(2).astype(np.float64),), order=1)


def test_two_named_axes_are_jaxs():
    jax = pytest.importorskip("jax")

    def both(lib):
        def function(x):
            sums = [lib.lax.psum(x, name) for name in ("i", "j", ("i", "j"))]
            return sums, lib.lax.axis_index(("j", "i")), lib.lax.all_gather(x, "i")

        return named(lib.vmap(function, axis_name="j"), lib)(X[:2])

    assert_close(both(gf), both(jax))


def test_a_tuple_of_names_acts_as_one_axis():
    def function(name, x):
        return lax.all_gather(x, name), lax.psum_scatter(x, name), lax.axis_index(name)

    x = operands(6)
    nested = named(gf.vmap(lambda x: function(("i", "j"), x), axis_name="j"))(x.reshape(2, 3, 6, 3))
    flat = gf.tree.map(lambda y: y.reshape(6, *y.shape[2:]), nested)
    assert_close(flat, named(lambda x: function("i", x))(x))


def test_a_sum_is_shared_by_the_lanes_and_the_size_is_a_number():
    def function(x):
        assert lax.psum(1, "i") == lax.axis_size("i") == 4 and type(lax.psum(1, "i")) is int
        return lax.psum(x > 0, "i"), lax.psum(jnp.ones(2), "i")

    expected = (X > 0).sum(0, dtype=np.int32), np.float32([4, 4])
    assert_close(named(function, out_axes=None)(X), expected)


def test_all_to_all_stacks_the_slices_at_the_other_axis():
    assert_close(named(lambda x: lax.all_to_all(x, "i", 0, 1))(X), X.transpose(1, 2, 0))


def test_a_lane_that_is_sent_nothing_gets_zeros():
    got = named(lambda x: lax.ppermute(x, "i", [(0, 2), (2, 3)]))(jnp.arange(1, 5))
    assert got.tolist() == [0, 0, 1, 3]


def test_a_jitted_function_follows_the_axis_that_it_is_called_under():
    share = gf.jit(lambda x: x / lax.psum(x, "i") + lax.axis_size("i"))
    for size in (2, 4, 2):
        assert_close(named(share)(jnp.ones(size)), np.full(size, 1 / size + size, "f"))
    assert spmd(share, "i")(jnp.ones(())) == 2
    with pytest.raises(NameError, match="none is"):
        share(jnp.ones(()))


def test_without_a_launcher_there_is_one_rank_and_no_mpi():
    assert (rank(), world_size()) == (0, 1)
    for name in ("psum", "pmax_and_pmin", "all_gather", "psum_scatter", "in_a_scan"):
        function, x = with_derivatives(name), operands(1)
        expected = gf.tree.map(lambda y: y[0], named(function)(x))
        assert_close(spmd(function, "i")(jnp.asarray(x[0])), expected)
    assert "mpi4py.MPI" not in sys.modules


def test_a_launcher_without_mpi_is_an_error_and_not_many_worlds_of_one():
    script = "import sys, genesis_fn as gf; sys.modules['mpi4py'] = None; gf.distributed.rank()"
    environment = os.environ | {"OMPI_COMM_WORLD_SIZE": "2"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b'pip install "genesis_fn[distributed]"' in done.stderr


def printing_branch(x):
    def branch():
        gf.debug.callback(lambda: None)
        return lax.psum(x, "i")

    return lax.cond(x[0, 0] > 0, branch, lambda: x)


@pytest.mark.parametrize(
    "function, kind, message",
    [
        (gf.vmap(lambda x: lax.psum(x, "k"), axis_name="j"), NameError, r"\('i', 'j'\).*'k'"),
        (lambda x: lax.axis_index("k"), NameError, "axis_index.*unbound axis name 'k'"),
        (lambda x: lax.psum(x, ("i", "i")), ValueError, "each axis name once"),
        (lambda x: lax.psum_scatter(x.T, "i"), ValueError, "size of 4 along axis 0"),
        (lambda x: lax.psum_scatter(x.T, "i", tiled=True), ValueError, "a multiple of 4"),
        (lambda x: lax.all_gather(x, "i", axis=3), ValueError, "all_gather.*an axis"),
        (lambda x: lax.ppermute(x, "i", [(0, 1), (2, 1)]), ValueError, "each at most once"),
        (lambda x: lax.ppermute(x, "i", [(0, 4)]), ValueError, "below 4"),
        (lambda x: lax.all_to_all(x, "i", 1, 0), ValueError, "size of 4 along axis 1"),
        (lambda x: lax.pmax(x * 1j, "i"), TypeError, "real numbers"),
        (lambda x: lax.psum("x", "i"), TypeError, "psum: expected an array"),
        (lambda x: spmd(jnp.sin, ["i"]), TypeError, "hashable axis_name"),
        (printing_branch, NotImplementedError, "all lanes of 'i' to run together"),
    ],
)
def test_bad_input(function, kind, message):
    with pytest.raises(kind, match=message):
        named(function)(X)
