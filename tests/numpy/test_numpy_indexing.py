"""`x[index]` and `x.at[index]` against NumPy, and what happens out of range."""

import inspect
import itertools

import numpy as np
import pytest
from api_table import assert_same, check, floats, row
from hypothesis import given, settings
from hypothesis import strategies as st

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn.numpy._indexing import _symbolic_span

X = floats(4, 3, 5)


@pytest.fixture
def cpu():
    with gf.default_device("cpu"):
        yield


@st.composite
def indices(draw):
    """Any mix of NumPy's kinds of index into `X`. Arrays broadcast to (2,) or (3, 2)."""
    bounds = st.none() | st.integers(-7, 7)
    items = []
    for n in X.shape:
        place = st.integers(-n, n - 1)
        array = st.sampled_from([(), (2,), (3, 1), (3, 2)]).flatmap(
            lambda shape, place=place: st.lists(place, min_size=6, max_size=6).map(
                lambda values: np.resize(np.array(values, np.int32), shape)
            )
        )
        mask = st.permutations([True, True] + [False] * (n - 2)).map(np.array)
        span = st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, 3, -1, -2]))
        items.append(draw(st.one_of(place, span, array, mask, st.just(slice(None)))))
    start = draw(st.integers(0, 3))
    items[start : draw(st.integers(start, 3))] = [...]
    if items[-1] is ... and draw(st.booleans()):
        items.pop()
    for extra in draw(st.lists(st.sampled_from([None, None, True]), max_size=2)):
        items.insert(draw(st.integers(0, len(items))), extra)
    return tuple(items)


def eager_and_traced(function, index):
    """`function(x, index)`, the second time with the integer arrays traced."""
    places = [n for n, item in enumerate(index) if getattr(item, "dtype", None) == np.int32]

    def rebuilt(x, *arrays):
        own = dict(zip(places, arrays))
        return function(x, tuple(own.get(n, item) for n, item in enumerate(index)))

    return [function(jnp.asarray(X), index), gf.jit(rebuilt)(X, *(index[n] for n in places))]


@settings(max_examples=200)
@given(indices())
def test_reads_match_numpy(cpu, index):
    assert_same(eager_and_traced(lambda x, i: x[i], index), [X[index]] * 2)


@settings(max_examples=200)
@given(indices(), st.sampled_from(["set", "add", "subtract", "multiply", "divide", "min", "max"]))
def test_updates_match_numpy(cpu, index, method):
    numbers = np.arange(X.size).reshape(X.shape)[index]
    values, want = floats(*numbers.shape, low=0.5, seed=1), X.copy()
    if method == "set":
        want.flat[numbers.ravel()] = values.ravel()
    else:
        ufunc = getattr(np, {"min": "minimum", "max": "maximum"}.get(method, method))
        ufunc.at(want.reshape(-1), numbers.ravel(), values.ravel())
    got = eager_and_traced(lambda x, i: getattr(x.at[i], method)(values), index)
    assert_same(got, [want] * 2)


@pytest.mark.parametrize(
    "index", [False, (0, False), [], [[0], [1]], range(2), X > 0, (X[..., 0] > 0, 1), np.uint8(2)]
)
def test_lists_and_masks(cpu, index):
    want = X.copy()
    want[index] = 7
    assert_same([jnp.asarray(X)[index], jnp.asarray(X).at[index].set(7)], [X[index], want])


def test_one_value_goes_under_a_traced_mask(device):
    got = gf.jit(lambda x: (x.at[x > 0].set(7), x.at[x[..., 0] > 0].multiply(2)))(X)
    assert_same(got, [np.where(X > 0, 7, X), np.where(X[..., :1] > 0, 2 * X, X)])


def test_slices_by_arithmetic_alone_pick_what_python_picks():
    bounds = [None, *range(-7, 8)]
    for parts in itertools.product(bounds, bounds, [None, 2, -1, -3]):
        start, size, step, backwards = _symbolic_span(slice(*parts), 5)
        picked = [start + n * step for n in range(size)]
        assert picked[:: -1 if backwards else 1] == list(range(5))[slice(*parts)], parts


OUTSIDE = np.array([-9, -1, 2, 4], np.int32)


@pytest.mark.parametrize("mode", ["clip", "fill", "drop"])
@pytest.mark.parametrize("index", [OUTSIDE, np.array(6, np.int32), 6], ids=["many", "one", "int"])
def test_modes_match_jax(mode, index):
    def use(_, x, i):
        place = x.at[i, 1:]
        return (
            place.get(mode=mode, fill_value=-1),
            place.add(x[0, 1:], mode=mode),
            x.at[:, i].set(1, mode=mode),
        )

    check(row("at", X, index).but(call=use), jnp, "jax.numpy")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "int64", "uint64"])
def test_indices_of_any_integer_dtype(cpu, dtype):
    x, index = jnp.arange(300), jnp.array([100, 0], dtype)
    assert x[index].tolist() == [100, 0]
    assert x[jnp.array([-1], "int8")].tolist() == [299]


@pytest.mark.parametrize("index", [4, -5, [0, 4], np.array([4]), (0, 3), (..., np.int64(2**40))])
def test_a_static_index_out_of_range_raises_while_tracing(index):
    for use in (lambda x: x[index], lambda x: x.at[index].set(0)):
        with pytest.raises(IndexError, match="out of range for an axis of size"):
            gf.eval_shape(use, X)


@pytest.mark.parametrize("index", [4, -5, 2**32, OUTSIDE])
def test_a_traced_index_out_of_range_raises_with_the_line(device, index):
    line = inspect.currentframe().f_lineno + 1
    for use in (lambda x, i: x[i], lambda x, i: x.at[i].add(1)):
        with pytest.raises(IndexError, match=f"test_numpy_indexing.py:{line}"):
            np.asarray(gf.jit(use)(X, index))


@pytest.mark.parametrize("index", [7, np.array([7])])
def test_a_static_index_in_a_branch_raises_only_if_the_branch_runs(cpu, index):
    def read(x, taken):
        return gf.lax.cond(taken, lambda: x[index].sum(), lambda: x.max())

    assert gf.jit(read)(X, False) == X.max()
    with pytest.raises(IndexError, match="out of range"):
        gf.jit(read)(X, True)


def test_negative_indices_can_be_made_out_of_range(cpu):
    x, options = jnp.arange(3.0), {"wrap_negative_indices": False}
    assert x.at[-1].get(mode="fill", fill_value=9, **options) == 9
    assert x.at[jnp.array([-1, 1])].set(5, mode="drop", **options).tolist() == [0, 5, 2]
    for index in (-1, jnp.array([-1])):
        with pytest.raises(IndexError, match="out of range"):
            x.at[index].get(**options)


def test_an_update_keeps_the_dtype_and_rounds_once(cpu):
    x = jnp.array([10, 20])
    assert_same([x.at[0].multiply(0.5), x.at[1].power(2)], np.int32([[5, 20], [10, 400]]))
    assert jnp.zeros(2, "bfloat16").at[0].set(jnp.float32(1)).dtype == "bfloat16"


def test_an_unselected_slice_or_update_gets_no_gradient(cpu):
    def total(x):
        return jnp.where(x[1:] > 0, jnp.sqrt(x)[1:], 0).sum()

    assert gf.grad(total)(jnp.array([-1.0, -1.0, 4.0])).tolist() == [0, 0, 0.25]


@pytest.mark.parametrize(
    ("use", "last"),
    [
        (lambda x, i: x[1, ::2], {"slice"}),
        (lambda x, i: x[:, i], {"checked_index", "dynamic_slice"}),
        (lambda x, i: x.at[:, i].set(0), {"checked_index", "dynamic_update_slice"}),
        (lambda x, i: x.at[1:3].set(0), {"dynamic_update_slice"}),
        (lambda x, i: x[np.array([0, -1])], {"gather"}),
    ],
)
def test_each_kind_of_index_uses_its_cheapest_op(use, last):
    program = gf.make_program(use)(X, np.array(1, np.int32))
    assert {eq.primitive.name for eq in program.equations} - {"reshape", "broadcast"} == last


@pytest.mark.parametrize(
    ("use", "kind", "message"),
    [
        (lambda x: x[x > 0], TypeError, r"where\(mask, x, y\)"),
        (lambda x: x[: x.argmax()], TypeError, "dynamic_slice"),
        (lambda x: x[0, 0, 0, 0], IndexError, "at most 3 indices"),
        (lambda x: x[..., 0, ...], IndexError, r"one \.\.\."),
        (lambda x: x[1.0], TypeError, "integer indices"),
        (lambda x: x["a"], IndexError, "got str"),
        (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "broadcast together"),
        (lambda x: x[np.ones(3, bool)], IndexError, r"a mask of shape \(4,\)"),
        (lambda x: x.at[0].set(x), ValueError, r"broadcasts to \(3, 5\)"),
        (lambda x: x.at[0].get(mode="wrap"), ValueError, "mode to be one of"),
        (lambda x: x.__setitem__(0, 1), TypeError, r"x.at\[i\].set"),
        (jnp.nonzero, TypeError, "size=n"),
        (jnp.unique, TypeError, "size=n"),
    ],
)
def test_a_bad_index_names_the_cause(use, kind, message):
    with pytest.raises(kind, match=message):
        gf.eval_shape(use, X)
