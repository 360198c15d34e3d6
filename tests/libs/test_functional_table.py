"""Every name in `functional` against PyTorch: values, dtypes and gradients."""

import numpy as np
import pytest
from api_table import assert_same, bools, check, floats, ints, missing, row

import genesis_fn as gf
import genesis_fn.functional as F

X, Y, POSITIVE = floats(3, 4), floats(3, 4, seed=1), floats(3, 4, low=0.5, high=3)
IMAGES, LOGITS, WEIGHTS = floats(2, 4, 7, 6), floats(5, 4), POSITIVE[0]
LABELS = np.array([3, 0, -100, 1, 1], "int32")
Q, K, V = floats(2, 4, 5, 3), floats(2, 4, 6, 3), floats(2, 4, 6, 2)
BLIND = bools(5, 6) & (np.arange(5) != 2)[:, None]


def like(function, name, *args, **kwargs):
    """A row whose PyTorch equivalent is `function(torch, *args, **kwargs)`."""
    return row(name, *args, **kwargs), function


def same(name, *args, **kwargs):
    """A row for a function that PyTorch has under the same name."""

    def function(torch, *args, **kwargs):
        return (getattr(torch.nn.functional, name, None) or getattr(torch, name))(*args, **kwargs)

    return like(function, name, *args, **kwargs)


def training_batch_norm(torch, x, mean, variance, *args, **kwargs):
    mean, variance = mean.detach().clone(), variance.detach().clone()
    return torch.nn.functional.batch_norm(x, mean, variance, *args, **kwargs), mean, variance


def written(torch, x, index, value):
    x = x.clone()
    x[index] = value
    return x


def fixed_statistics(case):
    """PyTorch has no gradient for running statistics, so they are not operands."""
    (own, function), statistics = case, (X[0], POSITIVE[0])
    return own.but(call=lambda F, x, *a, **k: F.batch_norm(x, *statistics, *a, **k)), (
        lambda torch, x, *a, **k: function(torch, x, *map(torch.tensor, statistics), *a, **k)
    )


def weighted(target, **options):
    """Nor for class weights."""
    own = row("cross_entropy", LOGITS, target)
    return own.but(call=lambda F, *args: F.cross_entropy(*args, WEIGHTS, **options)), (
        lambda t, *args: t.nn.functional.cross_entropy(*args, t.tensor(WEIGHTS), **options)
    )


def resized(*args, **kwargs):
    return same("interpolate", IMAGES, *args, **kwargs)


ATTENTION = "scaled_dot_product_attention"
CASES = [
    *(same(name, X, POSITIVE) for name in ("add", "sub", "multiply", "divide")),
    *(same(name, X) for name in ["sin", "cos", "exp", "relu", "silu", "gelu"]),
    *(same(name, POSITIVE) for name in ("log", "sqrt")),
    same("gelu", X, approximate="tanh"),
    same("matmul", X, Y.T),
    like(lambda t, x: -x, "negate", X),
    like(lambda t, x, n: x + n, "add_scalar", X, 2),
    like(lambda t, x, n: x * n, "mul_scalar", X, 2.5),
    like(lambda t, x, n: x / n, "divide_scalar", X, 3),
    like(lambda t, x, n, _: n / x, "divide_scalar", POSITIVE, 3, True),
    like(lambda t, x, n: x**n, "pow_scalar", X, 3),
    like(lambda t, x, n, _: n**x, "pow_scalar", X, 3, True),
    like(lambda t, x: x.mT, "transpose", IMAGES),
    like(lambda t, x, pair: x.transpose(*pair), "transpose", IMAGES, (0, 2)),
    same("reshape", X, (2, -1)),
    same("broadcast_to", X[:1], (2, 3, 4)),
    like(lambda t, x, shape: x.expand(shape), "expand", X[:1], (2, 5, -1)),
    like(lambda t, x, shape: x[..., None].expand(shape), "expand", X, (3, -1, 5)),
    same("flatten", IMAGES, 1, 2),
    same("flatten", floats()),
    same("stack", [X, Y], dim=-1),
    same("cat", [X, Y], dim=1),
    same("squeeze", X[:1], 0),
    same("squeeze", X, 0),
    same("unsqueeze", X, -1),
    same("sum", X, axis=1, keepdims=True),
    like(lambda t, x, axis: x.amax(axis), "max", X, 0),
    same("logsumexp", X, 1),
    same("softmax", X, dim=0),
    like(lambda t, x, index: x[index], "getitem", X, (slice(1, None), np.int32([3, 0]))),
    like(written, "setitem", X, 1, Y[0]),
    same("mse_loss", X, Y),
    same("l1_loss", X, np.where(bools(3, 4), X, Y), reduction="sum"),
    same("cross_entropy", LOGITS, LABELS),
    same("cross_entropy", LOGITS[0], np.array(2, "int32")),
    same("cross_entropy", IMAGES, ints(2, 7, 6, low=0, high=4), ignore_index=1, reduction="none"),
    weighted(LABELS, label_smoothing=0.2),
    weighted(floats(5, 4, low=0, high=0.5), label_smoothing=0.1),
    same("layer_norm", IMAGES, (7, 6), floats(7, 6), floats(7, 6, seed=1), eps=0.1),
    same("layer_norm", X, [4]),
    fixed_statistics(same("batch_norm", IMAGES, Y[0], Y[1])),
    fixed_statistics(like(training_batch_norm, "batch_norm", IMAGES, Y[0], training=True)),
    same("conv1d", IMAGES[0, :, 0], floats(2, 4, 4), padding="same"),
    same("conv2d", IMAGES, floats(6, 2, 3, 2), floats(6), (2, 1), (1, 2), (1, 2), groups=2),
    same("conv3d", IMAGES, floats(3, 2, 2, 2, 2), stride=2, padding="valid"),
    same("max_pool2d", IMAGES.round(), 2),
    same("max_pool2d", IMAGES[0], 3, (2, 3), 1, (2, 1), ceil_mode=True),
    same("avg_pool2d", IMAGES, (2, 3)),
    same("avg_pool2d", IMAGES, 3, 2, 1, ceil_mode=True),
    same("avg_pool2d", IMAGES, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    same("avg_pool2d", IMAGES, 2, 2, 1, ceil_mode=True, divisor_override=3),
    same(ATTENTION, Q, K, V, is_causal=True),
    same(ATTENTION, Q, K, V, BLIND, scale=0.3),
    same(ATTENTION, Q, K[:, :2], V[:, :2], floats(4, 1, 6), enable_gqa=True),
    *(
        resized((4, 15), mode=m)
        for m in ("nearest", "nearest-exact", "area", "bilinear", "bicubic")
    ),
    *(resized((1, 9), mode=m, align_corners=True) for m in ("bilinear", "bicubic")),
    *(resized((3, 8), mode=m, antialias=True) for m in ("bilinear", "bicubic")),
    resized(scale_factor=1.7),
    resized(scale_factor=(0.6, 1.7), mode="bilinear"),
    resized(scale_factor=1.7, mode="bicubic", recompute_scale_factor=True),
    same("interpolate", IMAGES[0], 11, mode="linear"),
    same("interpolate", IMAGES[None], 3, mode="trilinear"),
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("case", "equivalent"), CASES, ids=[str(case) for case, _ in CASES])
def test_row(case, equivalent):
    torch = pytest.importorskip("torch")
    varied = [n for n, x in enumerate(case.operands) if x.dtype.kind == "f"]
    tensors = [
        torch.tensor(x.astype("int64") if x.dtype.kind == "i" else x, requires_grad=n in varied)
        for n, x in enumerate(case.operands)
    ]
    results = case.bound(lambda *args, **kwargs: equivalent(torch, *args, **kwargs))(*tensors)
    check(case.but(oracle=lambda *_, **__: [y.detach().numpy() for y in results]), F, None)

    direction = floats(*results[0].shape, seed=7)
    expected = torch.autograd.grad(
        results[0], [tensors[n] for n in varied], torch.tensor(direction)
    )
    gradient = gf.grad(lambda *xs: (case.in_module(F)(*xs)[0] * direction).sum(), varied)
    assert_same(gf.jit(gradient)(*case.operands), expected, "gradient")


def test_every_name_has_a_row():
    assert not missing(F, [case for case, _ in CASES], covered_elsewhere=["dropout"])


def test_dropout_keeps_the_mean_and_reuses_its_mask_in_the_gradient(device):
    x, key = np.ones(4000, "f"), gf.random.key(0)
    y, pullback = gf.vjp(lambda x: F.dropout(x, 0.2, key=key), x)
    assert set(y.tolist()) == {0, 1.25}
    assert np.mean(y.tolist()) == pytest.approx(1, abs=0.03)
    assert pullback(x)[0].tolist() == y.tolist()


def test_dropout_at_its_limits():
    key = gf.random.key(0)
    np.testing.assert_array_equal(F.dropout(X, training=False), X)
    np.testing.assert_array_equal(F.dropout(X, 1.0, key=key), 0)
    np.testing.assert_array_equal(gf.grad(lambda x: F.dropout(x, 1.0, key=key).sum())(X), 0)


@pytest.mark.parametrize("label", [4, -1])
def test_a_class_out_of_range_raises(label, device):
    with pytest.raises(IndexError, match="test_functional_table"):
        float(F.cross_entropy(LOGITS[:1], np.int32([label])))
