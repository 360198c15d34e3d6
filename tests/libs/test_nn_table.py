"""Every name in `nn`, `scipy.special` and `scipy.stats`, against JAX or SciPy."""

import numpy as np
import pytest
import scipy.signal
import scipy.special
from api_table import bools, check, complexes, floats, ints, missing, row
from ml_dtypes import bfloat16

from genesis_fn import nn
from genesis_fn.scipy import ndimage, signal, special, stats

X, POSITIVE = floats(3, 4), floats(3, 4, low=0.2, high=6)
UNIT, OTHER = floats(3, 4, low=0.02, high=0.98), floats(3, 4, low=0.2, high=6, seed=1)
KINKS = np.float32([-50, -7, -3, -1, -0.4, 0, 0.3, 1, 3, 6, 50])
MASK = np.array([[1, 0, 1, 1], [0, 1, 0, 0], [1, 1, 1, 0]], bool)
Q, K, V = floats(2, 5, 4, 3), floats(2, 6, 2, 3), floats(2, 6, 2, 3, seed=1)

ACTIVATIONS = """celu elu gelu hard_sigmoid hard_silu hard_tanh identity leaky_relu log_sigmoid mish
relu relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus tanh"""
NN = [
    *(row(name, KINKS) for name in ACTIVATIONS.split()),
    row("gelu", KINKS, approximate=False),
    row("gelu", X.astype(bfloat16)),
    row("softplus", ints(3)),
    row("relu", ints(3)),
    row("celu", X, POSITIVE[0]),
    row("leaky_relu", X, negative_slope=0.2),
    row("log1mexp", POSITIVE),
    row("glu", X),
    row("softmax", X * 30),
    row("softmax", X, axis=(0, 1), where=MASK),
    row("log_softmax", X, 0),
    row("log_softmax", X, where=MASK),
    row("logsumexp", X * 50),
    row("logsumexp", X, 1, POSITIVE[0] - 3, keepdims=True, return_sign=True),
    row("logsumexp", X, 1, where=MASK),
    row("logsumexp", np.float32([[-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]]), 1).but(grad=False),
    row("logmeanexp", X, 1, where=MASK),
    row("standardize", X, 0, algorithm="stable"),
    row("standardize", X, where=MASK, epsilon=0.1),
    row("standardize", X, mean=X[0], variance=POSITIVE),
    row("one_hot", ints(2, 3, low=-1, high=6), 4, axis=1),
    row("one_hot", np.uint8([3, 200]), 300, dtype="int8").but(
        oracle=lambda x, n, dtype: np.eye(n, dtype=dtype)[x]
    ),
    row("dot_product_attention", Q, Q, Q, is_causal=True),
    row("dot_product_attention", Q[0], K[0], V[0], floats(4, 1, 6), bools(5, 6), scale=0.3),
    row("dot_product_attention", Q, K, V, local_window_size=(2, 1), return_residual=True),
    row(
        "dot_product_attention",
        *(Q, K, V),
        query_seq_lengths=np.int32([3, 5]),
        key_value_seq_lengths=np.int32([6, 2]),
    ),
    row("dot_product_attention", *(x.astype(bfloat16) for x in (Q, K, V)), implementation="xla"),
]
SPECIAL = [
    *(
        row(name, X * 2)
        for name in ["erf", "erfc", "erfcx", "expit", "ndtr", "softmax", "log_softmax"]
    ),
    *(row(name, POSITIVE) for name in ["digamma", "entr", "factorial", "gamma", "gammaln"]),
    *(row(name, UNIT) for name in ("erfinv", "logit", "ndtri")),
    *(
        row(name, POSITIVE, OTHER)
        for name in ["beta", "betaln", "kl_div", "rel_entr", "xlog1py", "xlogy"]
    ),
    *(row(name, POSITIVE, OTHER) for name in ("gammainc", "gammaincc")),
    *(row(name, KINKS * 1.5) for name in ("i0e", "i1", "i1e")),
    row("i0", KINKS + 0.5),  # JAX gives it a slope at 0
    *(
        row(name, np.linspace(-40, 40, 321)).but(
            oracle=getattr(scipy.special, name), tolerance=1e-14
        )
        for name in ("i0", "i1e")
    ),
    row("gammasgn", X * 3),
    row("log_ndtr", KINKS).but(oracle=scipy.special.log_ndtr),
    row("log_ndtr", X),
    row("logsumexp", X, 0),
    row("multigammaln", POSITIVE + 1, 3),
    row("polygamma", 2, POSITIVE),
    row("polygamma", np.int32([1, 0, 3, 1]), POSITIVE).but(jit=False, grad=False),
    row("betainc", UNIT).but(call=lambda m, x: m.betainc(POSITIVE, OTHER, x)),
]
COVARIANCE = POSITIVE @ POSITIVE.T + 9 * np.eye(3, dtype="f")
NORM = [
    *(
        row(name, X, X[0], POSITIVE + 1)
        for name in ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]
    ),
    row("ppf", UNIT, 1, POSITIVE),
    row("isf", UNIT, scale=2),
]
MULTIVARIATE = [
    row("logpdf", X.T, X[:, 0], COVARIANCE),
    row("logpdf", X.T[:2], X[:, 0], np.stack([COVARIANCE, 2 * COVARIANCE])),
    row("pdf", X, X[0], 2.0),
]
FAMILIES = [
    *(row(f"{name}.logpdf", X, -1.0, POSITIVE) for name in ("uniform", "expon", "laplace")),
    row("cauchy.pdf", X, scale=POSITIVE),
    row("t.logpdf", X, POSITIVE, 1.0, 2.0),
    row("gamma.logpdf", POSITIVE, OTHER, -0.5, 2.0),
    row("beta.pdf", UNIT, POSITIVE, OTHER),
    row("bernoulli.logpmf", ints(3, 4, low=-1, high=3), UNIT),
    row("poisson.pmf", ints(3, 4, low=-1), POSITIVE),
    row("logistic.logpdf", X, 1.0, POSITIVE),
    *(row(f"{name}.logpdf", POSITIVE, OTHER, -0.5, 2.0) for name in ("chi2", "pareto")),
    row("geom.logpmf", ints(3, 4, low=-1), UNIT),
    *(row(f"{name}.pmf", ints(3, 4, low=0), 9, UNIT) for name in ("binom", "nbinom")),
    row("dirichlet.pdf", UNIT[:2] / 2, POSITIVE[:, 0]),
    *(
        row(f"{name}.cdf", X, -1.0, POSITIVE)
        for name in ("uniform", "expon", "laplace", "cauchy", "logistic")
    ),
    *(row(f"{name}.cdf", POSITIVE, 2.5, -0.5, 2.0) for name in ("gamma", "chi2")),
    row("beta.cdf", X, 2.0, 3.0, -1.0, 2.5).but(grad=False),
]
SIGNAL = [
    row("convolve", floats(5, 6), X, "same"),
    row("correlate", complexes(3), complexes(6), "valid"),
    row("fftconvolve", floats(5, 6), X),
    # JAX's differ from SciPy's, or raise, where the second array is the larger.
    *(
        row(name, floats(*sizes), X[:2], mode).but(oracle=getattr(scipy.signal, name))
        for name in ("convolve", "correlate", "convolve2d", "correlate2d", "fftconvolve")
        for sizes, mode in [((5, 6), "same"), ((1, 3), "same"), ((1, 3), "valid"), ((3, 2), "full")]
    ),
]
NDIMAGE = [
    *(
        row("map_coordinates", X, [floats(9) * 4, floats(9, seed=1) * 3], 1, mode, 2.0)
        for mode in ("constant", "mirror", "nearest", "reflect", "wrap")
    ),
    row("map_coordinates", ints(3, 4), POSITIVE[:2] / 2, 1),
    row("map_coordinates", X, [POSITIVE, ints(3, 4, low=0, high=4)], 0),
]
TABLES = {
    "jax.scipy.signal": (signal, SIGNAL),
    "jax.scipy.ndimage": (ndimage, NDIMAGE),
    "jax.scipy.stats": (stats, FAMILIES),
    "jax.nn": (nn, NN),
    "jax.scipy.special": (special, SPECIAL),
    "jax.scipy.stats.norm": (stats.norm, NORM),
    "jax.scipy.stats.multivariate_normal": (stats.multivariate_normal, MULTIVARIATE),
}


@pytest.mark.parametrize(
    ("reference", "case"), [(name, case) for name in TABLES for case in TABLES[name][1]], ids=str
)
def test_row(reference, case):
    check(case, TABLES[reference][0], reference)


@pytest.mark.parametrize("reference", TABLES)
def test_every_name_has_a_row(reference):
    quantization = ["Quantized", "quantize", "quantized_matmul"]
    families = [case.name.split(".")[0] for case in FAMILIES] if reference.endswith("stats") else []
    assert not missing(*TABLES[reference], covered_elsewhere=quantization + families)
