"""What the tables of `lax`, `nn`, `random` and `scipy.special` cannot show."""

import itertools

import numpy as np
import pytest
import scipy.special
import scipy.stats
from api_table import floats

import genesis_fn as gf
import genesis_fn.functional as F
import genesis_fn.numpy as jnp
from genesis_fn import lax, nn, random
from genesis_fn.primitives import special
from genesis_fn.primitives.random import threefry_p
from genesis_fn.scipy import incomplete

KEY, X = random.key(0), floats(3, 4)
IMAGES, HEADS = floats(1, 2, 5, 5), floats(1, 5, 4, 2)


@pytest.mark.parametrize("rule", [threefry_p.bind_all, threefry_p.expand], ids=["bind", "expand"])
def test_threefry_gives_the_published_vector(rule):
    words = [jnp.asarray(np.uint32([n])) for n in (0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3)]
    assert [y.item() for y in gf.jit(rule)(*words)] == [0xC4923A9C, 0x483DF7A0]


def test_every_device_draws_the_same_bits(device):
    def draws():
        first, second = random.split(random.fold_in(random.key(3), 1))
        return random.uniform(first, (5, 7)).tolist(), random.randint(second, (9,), 0, 50).tolist()

    with gf.default_device("cpu"):
        expected = draws()
    assert draws() == expected


def test_arrays_of_keys_act_like_arrays():
    keys = random.split(KEY, (2, 3))
    assert (keys.shape, keys.ndim, keys.size, len(keys)) == ((2, 3), 2, 6, 2)
    assert gf.dtypes.issubdtype(keys.dtype, gf.dtypes.prng_key)
    assert random.key_impl(keys) == "threefry2x32"
    assert keys[..., 1].shape == (2,) and keys[None, 1, ::2].shape == (1, 2)
    assert (keys.ravel() == keys[1, 0]).tolist() == [n == 3 for n in range(6)]
    one_by_one = [float(random.uniform(key)) for key in keys[1]]
    assert gf.vmap(random.uniform)(keys[1]).tolist() == one_by_one
    assert (
        lax.scan(lambda _, key: (None, random.uniform(key)), None, keys[1])[1].tolist()
        == one_by_one
    )
    assert gf.vmap(random.key)(jnp.arange(3))[0] == KEY
    assert (jnp.stack(list(keys), axis=-1) == keys.T).all()
    assert (gf.jit(lambda a, b: jnp.array([a, b]))(*keys) == keys).all()
    assert jnp.where(False, KEY, keys[0, 1]) == jnp.split(keys, 3, 1)[1][0, 0]
    with pytest.raises(IndexError):
        keys[0, 0, 0]


@pytest.mark.parametrize("a", [0.02, 1.0, 40.0])
def test_gamma_has_its_distribution_and_the_gradient_of_its_quantile(a):
    shapes = np.full(2000, a)
    logs, slopes = gf.jvp(
        lambda a: random.loggamma(KEY, a, dtype="float64"), [shapes], [shapes / a]
    )
    samples = np.exp(np.asarray(logs))
    assert scipy.stats.kstest(samples, "gamma", (a,)).pvalue > 0.01
    levels = scipy.special.gammainc(a, samples)
    above, below = (np.log(scipy.special.gammaincinv(a * n, levels)) for n in (1.00001, 0.99999))
    np.testing.assert_allclose(slopes, (above - below) / (2e-5 * a), rtol=1e-5)


def test_gamma_of_an_invalid_shape_is_nan_and_ends():
    assert np.isnan(random.gamma(KEY, np.float32([-0.9, -5, np.nan]))).all()


EDGES = [0, 1e-30, 1e-3, 0.5, 1, 2, 3, 7.5, 100, 101.5, 1e4, np.inf, np.nan, -1]


def grid(*axes):
    return list(np.array(list(itertools.product(*axes))).T)


@pytest.mark.parametrize(
    ("primitive", "operands", "params"),
    [
        (incomplete.gammainc_p, grid(EDGES, EDGES), {}),
        (incomplete.gammaincc_p, grid(EDGES[2:], EDGES), {}),
        (incomplete.betainc_p, grid(EDGES[2:-3], EDGES[2:-3], [0, 1e-4, 0.3, 0.5, 0.99, 1, 2]), {}),
        *((special.polygamma_p, grid([*EDGES[:-1], -0.3, -7.6]), {"order": n}) for n in (0, 1, 4)),
    ],
    ids=lambda x: x.name if isinstance(x, gf.Primitive) else "",
)
def test_the_series_that_a_gpu_runs_match_scipy(primitive, operands, params):
    got = gf.jit(lambda *xs: primitive.expand(*xs, **params))(*operands)
    np.testing.assert_allclose(got, primitive.forward(*operands, **params), rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("name", ["gammainc", "betainc"])
def test_shape_derivatives_hold_at_whole_numbers_where_the_fraction_ends(name):
    a = np.array([1.0, 2.0, 3.0, 2.5])
    rest = [a + 1.5] if name == "gammainc" else [2.0, 0.8]
    ours, theirs = getattr(gf.scipy.special, name), getattr(scipy.special, name)
    expected = (theirs(a + 1e-6, *rest) - theirs(a - 1e-6, *rest)) / 2e-6
    np.testing.assert_allclose(gf.grad(lambda a: ours(a, *rest).sum())(a), expected, rtol=1e-7)


@pytest.mark.parametrize(("function", "curvature"), [(nn.softplus, 0.25), (nn.log_sigmoid, -0.25)])
def test_softplus_is_smooth_at_zero(function, curvature):
    assert (gf.grad(function)(0.0), gf.grad(gf.grad(function))(0.0)) == (0.5, curvature)


def test_masked_logits_do_not_reach_a_gradient():
    x, mask = np.float32([[np.nan, 1, 2], [1, 2, 3]]), np.array([[0, 1, 1], [0, 0, 0]], bool)
    gradient = np.asarray(gf.grad(lambda x: nn.softmax(x, where=mask)[:, 1].sum())(x))
    slope = np.e / (1 + np.e) ** 2
    np.testing.assert_allclose(gradient, [[0, slope, -slope], [0, 0, 0]], rtol=1e-6)


@pytest.mark.parametrize("rows", [256, 200])
def test_quantized_weights_are_within_half_a_step(rows, device):
    w = floats(rows, 3) * np.float32([1, 100, 0])
    packed = nn.quantize(w)
    values, scales = map(np.asarray, packed)
    assert (values.dtype, values.shape, scales.shape) == (np.int8, (2, 128, 3), (2, 1, 3))
    assert abs(values).max(1).tolist() == [[127, 127, 0]] * 2
    restored = (values * scales).reshape(256, 3)[:rows]
    assert (abs(restored - w) <= 0.5001 * scales[:, 0].repeat(128, 0)[:rows]).all()
    x = floats(2, 4, rows)
    np.testing.assert_allclose(nn.quantized_matmul(x, packed), x @ restored, rtol=1e-4, atol=1e-3)
    assert nn.quantized_matmul(x.astype("bfloat16"), packed).dtype == "bfloat16"


def test_convolution_and_pooling_gradients_agree_on_every_device(device):
    def loss(x, w):
        return F.max_pool2d(F.conv2d(x, w, stride=2, padding=2), 2).sum()

    operands = IMAGES.round(), floats(3, 2, 3, 3).round()
    with gf.default_device("cpu"), gf.disable_jit():
        expected = gf.grad(loss, (0, 1))(*operands)
    for got, want in zip(gf.jit(gf.grad(loss, (0, 1)))(*operands), expected):
        np.testing.assert_array_equal(got, want)


BAD_CALLS = {
    "random.key": lambda: random.normal(0, (2,)),
    "use vmap": lambda: random.normal(random.split(KEY), (2,)),
    "one integer": lambda: random.key(1.5),
    "impl": lambda: random.key(0, impl="rbg"),
    "a dtype that is floating": lambda: random.uniform(KEY, (2,), int),
    "not negative": lambda: random.uniform(KEY, (-1,)),
    "parameters that broadcast to": lambda: random.bernoulli(KEY, abs(X), (4,)),
    "at least 4 elements": lambda: random.choice(KEY, 3, (4,), replace=False),
    "3 probabilities": lambda: random.choice(KEY, 3, p=np.ones(4)),
    "concrete value": lambda: gf.jit(lambda n: random.uniform(KEY, (n,)))(3),
    "3 x 1 input features": lambda: lax.conv(IMAGES, floats(1, 3, 2, 2), (1, 1), "SAME"),
    "2 positive strides": lambda: lax.conv(IMAGES, IMAGES, (1,), "SAME"),
    "name each of their axes": lambda: lax.conv_dimension_numbers(X.shape, X.shape, ["NC"] * 3),
    "SAME_LOWER": lambda: lax.reduce_window(X, 0.0, lax.add, (1, 2), padding="FULL"),
    "size that fits": lambda: lax.dynamic_slice(X, (0, 0), (4, 1)),
    "integer scalars": lambda: lax.dynamic_slice(X, (0.0, 0), (1, 1)),
    "pairs of distinct axes": lambda: lax.dot_general(X, X, (((2,), (0,)), ((), ()))),
    "k from 0 to 4": lambda: lax.top_k(X, 5),
    "or use where": lambda: lax.select(X > 0, X, 0.0),
    "key heads that divide": lambda: nn.dot_product_attention(HEADS, *[HEADS[:, :, :3]] * 2),
    "a bool mask": lambda: nn.dot_product_attention(HEADS, HEADS, HEADS, mask=floats(5, 5)),
    "a bias that broadcasts": lambda: nn.dot_product_attention(HEADS, HEADS, HEADS, X),
    "fills 1 groups": lambda: nn.quantized_matmul(floats(200), nn.quantize(X)),
    "without num_segments": lambda: gf.jit(gf.ops.segment_sum)(X, np.arange(3)),
    "a method among": lambda: gf.image.resize(X, (2, 2), "sinc"),
    "static integer orders": lambda: gf.scipy.special.polygamma(0.5, X),
    "in training": lambda: F.dropout(X),
    "a probability": lambda: F.dropout(X, 1.5, key=KEY),
    "a class number for each row": lambda: F.cross_entropy(X, np.arange(4)),
    "reduction": lambda: F.mse_loss(X, X, reduction="average"),
    "weight of shape": lambda: F.layer_norm(X, 4, X),
    "several values a channel": lambda: F.batch_norm(X[:1], None, None, training=True),
    "a window that fits": lambda: F.max_pool2d(IMAGES, 6),
    "one of size and scale_factor": lambda: F.interpolate(IMAGES),
    "broadcasts to": lambda: F.expand(X, (5, 5)),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_bad_input_names_its_cause_and_the_callers_line(cause):
    with pytest.raises((TypeError, ValueError), match=f"(?s){cause}.*test_library_behaviour.py"):
        BAD_CALLS[cause]()


MOVES = {
    "last axis": lambda x: x[..., 1],
    "flatten": lambda x: x.reshape(-1),
    "new axis": lambda x: x[..., None].squeeze(-1).swapaxes(0, -1).transpose(1, 0).T,
    "where": lambda x: jnp.where(np.array([True, False]), x, x[::-1]),
    "select": lambda x: lax.select(np.eye(2, dtype=bool), x, x.T),
    "stack": lambda x: jnp.stack([x, x.copy()], -1),
    "array": lambda x: jnp.array([x[0], x[1]]).repeat(2, 1).take(np.array([3, 0]), 1),
    "broadcast": lambda x: lax.broadcast(x, (3,)),
    "buffer": lambda x: jnp.zeros((3, *x.shape), dtype=x.dtype).at[1].set(x),
    "zeros_like": jnp.zeros_like,
    "dynamic index": lambda x: lax.dynamic_index_in_dim(x, jnp.int32(1), -1, keepdims=False),
    "dynamic update": lambda x: lax.dynamic_update_slice(x, x[:1, :1], (1, 1)),
    "barrier": lambda x: lax.optimization_barrier(lax.stop_gradient(x)),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_typed_keys_are_leaves_that_move_as_their_numbers_do(move):
    keys = gf.random.split(gf.random.key(0), (2, 2))
    state = {"keys": keys, "numbers": jnp.arange(1, 5).reshape(2, 2)}
    words = np.vstack([[0, 0], np.asarray(gf.random.key_data(keys)).reshape(4, 2)])
    for transform in (lambda f: f, gf.jit):
        moved = transform(lambda state: gf.tree.map(move, state))(state)
        np.testing.assert_array_equal(gf.random.key_data(moved["keys"]), words[moved["numbers"]])


def test_a_tree_with_typed_keys_has_placeholders(tmp_path):
    state = {"key": gf.random.split(gf.random.key(0), 3)}
    assert [(x.shape, x.nbytes) for x in gf.tree.leaves(state)] == [((3,), 24)]
    like = gf.tree.map(lambda x: gf.ShapeDtypeStruct(x.shape, x.dtype), state)
    assert gf.eval_shape(lambda s: gf.random.normal(s["key"][0], (4,)), like).shape == (4,)
    with pytest.raises(TypeError, match="key_data"):
        np.asarray(state["key"])
    gf.save(tmp_path / "state", state)
    assert (gf.load(tmp_path / "state", like)["key"] == state["key"]).all()
