"""Each public function beside JAX's, and its derivatives beside finite differences."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
from linalg_cases import adjoint, close, normal, positive

import genesis_fn as gf
import genesis_fn.numpy as jnp
import genesis_fn.scipy.linalg
from genesis_fn.numpy import fft, linalg


@pytest.fixture(autouse=True)
def on_the_cpu():
    with gf.default_device("cpu"):
        yield


def modules(root):
    return SimpleNamespace(la=root.numpy.linalg, sp=root.scipy.linalg, fft=root.numpy.fft)


OURS = modules(gf)
A, TALL, WIDE, B, V, P = (5, 5), (5, 3), (3, 5), (5, 2), (5,), "positive"


def magnitudes(results):
    """Singular vectors and eigenvectors are defined only up to a sign or a phase."""
    return [abs(y) for y in results]


def symmetric(a):
    return (a + adjoint(a)) / 2


# name: the call, then the shape of each argument
CASES = {
    "la.cholesky": (lambda m, a: m.la.cholesky(a, upper=True), P),
    "la.cond": (lambda m, a: (m.la.cond(a), m.la.cond(a, 1), m.la.cond(a, -2)), A),
    "la.cross": (lambda m, a, b: m.la.cross(a, b), TALL, (3,)),
    "la.det": (lambda m, a: [m.la.det(a[:n, :n]) for n in (1, 2, 3, 5)], A),
    "la.diagonal": (lambda m, a: m.la.diagonal(a, offset=1), WIDE),
    "la.eigh": (lambda m, a: magnitudes(m.la.eigh(a)), A),
    "la.eigvals": (lambda m, a: (m.la.eigvals(a) ** 3).sum(), A),
    "la.eigvalsh": (lambda m, a: m.la.eigvalsh(a), A),
    "la.inv": (lambda m, a: m.la.inv(a), A),
    "la.lstsq": (lambda m, a, b: m.la.lstsq(a, b), TALL, B),
    "la.matrix_norm": (lambda m, a: [m.la.matrix_norm(a, ord=p) for p in ("nuc", 2, -1)], TALL),
    "la.matrix_power": (lambda m, a: [m.la.matrix_power(a, n) for n in (-2, 0, 5)], P),
    "la.matrix_rank": (lambda m, a: m.la.matrix_rank(a @ a.T) * a, TALL),
    "la.multi_dot": (lambda m, *xs: m.la.multi_dot(xs), V, TALL, WIDE, B),
    "la.norm": (lambda m, a: [m.la.norm(a), m.la.norm(a, np.inf, (1, 0), True)], TALL),
    "la.outer": (lambda m, a, b: m.la.outer(a, b), V, (2,)),
    "la.pinv": (lambda m, a: (m.la.pinv(a), m.la.pinv(a.T)), TALL),
    "la.qr": (lambda m, a: (m.la.qr(a), m.la.qr(a.T, "complete"), m.la.qr(a, "r")), TALL),
    "la.slogdet": (lambda m, a: m.la.slogdet(a), A),
    "la.solve": (lambda m, a, b: m.la.solve(a, b), A, V),
    "la.solve stacks": (
        lambda m, a, b: (m.la.solve(a, b), m.la.solve(a[0], b)),
        (2, *A),
        (3, 1, *B),
    ),
    "la.svd": (lambda m, a: magnitudes([*m.la.svd(a, False), *m.la.svd(a.T, False)]), TALL),
    "la.svd product": (lambda m, a: (lambda u, s, vh: u @ vh)(*m.la.svd(a)), A),
    "la.svdvals": (lambda m, a: m.la.svdvals(a), WIDE),
    "la.tensorinv": (lambda m, a: m.la.tensorinv(a), (2, 2, 4)),
    "la.tensorsolve": (lambda m, a, b: m.la.tensorsolve(a, b, (0,)), (4, 2, 2), (2, 2)),
    "la.trace": (lambda m, a: m.la.trace(a, offset=-1), (2, *TALL)),
    "la.vector_norm": (lambda m, a: [m.la.vector_norm(a, axis=0, ord=p) for p in (0, 1, 3)], TALL),
    "sp.block_diag": (lambda m, *xs: m.sp.block_diag(*xs), B, V, ()),
    "sp.cho_factor": (lambda m, a: m.sp.cho_factor(symmetric(a))[0], P),
    "sp.cho_solve": (lambda m, a, b: m.sp.cho_solve((a, False), b), P, V),
    "sp.cholesky": (lambda m, a: m.sp.cholesky(symmetric(a), lower=True), P),
    "sp.det": (lambda m, a: m.sp.det(a), A),
    "sp.eigh": (lambda m, a: m.sp.eigh(a, eigvals_only=True), A),
    "sp.expm": (lambda m, a: m.sp.expm(3 * a), A),
    "sp.inv": (lambda m, a: m.sp.inv(a), (2, 2)),
    "sp.lu": (lambda m, a: (m.sp.lu(a), m.sp.lu(a.T, permute_l=True)), TALL),
    "sp.lu_factor": (lambda m, a: m.sp.lu_factor(a), A),
    "sp.lu_solve": (lambda m, a, b: [m.sp.lu_solve(m.sp.lu_factor(a), b, t) for t in (0, 2)], A, B),
    "sp.qr": (lambda m, a: (m.sp.qr(a, mode="economic"), m.sp.qr(a.T, mode="r")), TALL),
    "sp.solve": (lambda m, a, b: m.sp.solve(symmetric(a), b, assume_a="pos"), P, B),
    "sp.solve_triangular": (
        lambda m, a, b: [m.sp.solve_triangular(a, b, t, t < 2, t == 1) for t in (0, 1, 2)],
        P,
        B,
    ),
    "sp.svd": (lambda m, a: m.sp.svd(a, compute_uv=False), TALL),
    "sp.toeplitz": (lambda m, a, b: (m.sp.toeplitz(a), m.sp.toeplitz(a, b)), V, (3,)),
    "fft.fft": (lambda m, a: m.fft.fft(a, 7, 0, "ortho"), TALL),
    "fft.ifftn": (lambda m, a: m.fft.ifftn(a, (4, 4), (1, 0)), TALL),
    "fft.rfft2": (lambda m, a: m.fft.rfft2(a.real), (3, 4)),
    "fft.irfft": (lambda m, a: m.fft.irfft(m.fft.rfft(a.real) ** 2, 6), (2, 6)),
    "fft.fftshift": (lambda m, a: (m.fft.fftshift(a), m.fft.ifftshift(a, 0)), TALL),
}
ALIASES = {"matmul", "matrix_transpose", "tensordot", "vecdot"}  # tested with `genesis_fn.numpy`
each_case = pytest.mark.parametrize("name", CASES)


def case(name, dtype, seed=0):
    function, *shapes = CASES[name]
    args = [
        positive(5, dtype=dtype) * (1 + seed) if s == P else normal(*s, dtype=dtype, seed=seed + n)
        for n, s in enumerate(shapes)
    ]
    return function, args


def inexact_results(function, root):
    def flat(*args):
        results = root.tree.leaves(function(modules(root), *args))
        return [y for y in results if y.dtype.kind in "fc"]

    return flat


def random_like(values, seed):
    return [normal(*x.shape, dtype=x.dtype, seed=seed + n) for n, x in enumerate(values)]


def test_every_public_name_has_a_case():
    names = {f"la.{name}" for name in set(linalg.__all__) - ALIASES - {"eig"}}
    assert names | {f"sp.{name}" for name in OURS.sp.__all__} <= CASES.keys()


@each_case
def test_values_dtypes_and_gradients_are_jaxs(name):
    jax = pytest.importorskip("jax")
    function, args = case(name, np.complex64 if name in ("la.qr", "la.svd product") else np.float32)

    def everything(root, *args):
        results, pullback = root.vjp(inexact_results(function, root), *args)
        return function(modules(root), *args), pullback(random_like(results, 10))

    with jax.default_device(jax.devices("cpu")[0]):
        want = jax.jit(partial(everything, jax))(*args)
    close(everything(gf, *map(jnp.asarray, args)), want, 1000)


@each_case
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_first_and_second_derivatives_match_finite_differences(name, dtype):
    function, args = case(name, dtype)
    first = inexact_results(function, gf)
    cotangents = random_like(gf.eval_shape(first, *args), 10)
    tangents = random_like(args, 20)

    @gf.jit
    def pulled(*args):
        results, pullback = gf.vjp(first, *args)
        return results, pullback(cotangents)

    def pairing(xs, ys):
        return sum(np.sum(np.asarray(x) * np.asarray(y)).real for x, y in zip(xs, ys))

    ahead, behind = (pulled(*(x + h * t for x, t in zip(args, tangents))) for h in (1e-6, -1e-6))
    slopes = gf.tree.map(lambda x, y: (x - y) / 2e-6, ahead, behind)
    (_, gradient), pushed = gf.jvp(pulled, args, tangents)
    for got, want in zip(gf.tree.leaves(pushed), gf.tree.leaves(slopes), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-6 * max(1, np.abs(want).max()))
    assert pairing(gradient, tangents) == pytest.approx(pairing(cotangents, pushed[0]), 1e-9, 1e-9)


@each_case
def test_vmap_is_a_loop(name):
    function, first = case(name, np.complex128)
    function, second = partial(function, OURS), case(name, np.complex128, seed=3)[1]
    for mapped in {0, len(first) - 1}:
        other = [*first[:mapped], second[mapped], *first[mapped + 1 :]]
        args = [*first[:mapped], np.stack([first[mapped], second[mapped]]), *first[mapped + 1 :]]
        got = gf.vmap(function, [0 if n == mapped else None for n in range(len(args))])(*args)
        want = gf.tree.map(lambda *ys: np.stack(ys), function(*first), function(*other))
        close(got, want, 10_000)


@pytest.mark.parametrize("name", [name for name in fft.__all__ if "fft" in name[-4:]])
@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_transforms_are_numpys(name, norm):
    x = normal(3, 6, 5, dtype=np.float64 if name.startswith(("r", "ih")) else np.complex128)
    several = name[-1] in "2n"
    options = (
        [{"s": (4, 7), "axes": (2, 0)}, {"s": (2, 4), "axes": (-2, -1)}]
        if several
        else [{"n": 9, "axis": 1}, {"n": 4}, {"n": 1}]
    )
    for chosen in [{}, *options]:
        got, want = (getattr(module, name)(x, norm=norm, **chosen) for module in (fft, np.fft))
        close(got, want)


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies(n):
    close(fft.fftfreq(n, 0.1), np.fft.fftfreq(n, 0.1).astype(np.float32), 2)
    close(fft.rfftfreq(n, dtype="float64"), np.fft.rfftfreq(n), 2)


@pytest.mark.parametrize("order", [None, 2, 3, 1.5])
def test_a_norms_gradient_at_zero_is_zero(order):
    norm = partial(linalg.norm, ord=order)
    for derivative in (gf.grad(norm), gf.jacfwd(norm), gf.jit(gf.grad(norm))):
        close(derivative(np.zeros(3)), np.zeros(3))
    assert np.isnan(norm(np.array([np.nan, 0])))


def test_norms_of_narrow_integer_and_empty_arrays():
    close(linalg.norm(np.float16([300, 400])), np.float16(500), 0)
    close(linalg.norm(np.int32([3, 4])), np.float32(5), 0)
    close([linalg.norm(np.zeros(0), p) for p in (None, np.inf)], [np.float64(0)] * 2)


@pytest.mark.parametrize("dependent", [0, 1, 4])
def test_the_gradient_of_a_singular_determinant_is_the_cofactor_matrix(dependent):
    a = np.round(4 * normal(5, 5))
    a[:, dependent] = 2 * a[:, 0] if dependent else 0
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(5)] for i in range(5)]
    signs = (-1) ** np.add.outer(range(5), range(5))
    close(gf.grad(linalg.det)(a), signs * np.linalg.det(minors))
    close(gf.grad(linalg.det)(np.zeros((5, 5))), np.zeros((5, 5)))


def test_repeated_values_do_not_spoil_gradients_that_need_no_vectors():
    eye = np.eye(3)
    close(gf.grad(lambda a: linalg.eigvalsh(a).sum())(eye), eye)
    close(gf.jacfwd(lambda a: linalg.eigvalsh(a).sum())(eye), eye)
    close(gf.grad(lambda a: linalg.norm(a, "nuc"))(eye), eye)
    close(gf.grad(lambda a: linalg.pinv(a).sum())(eye), -np.ones((3, 3)))


def test_failures_give_nan_or_infinity():
    singular = np.ones((2, 2), np.float32)
    assert not np.isfinite(linalg.inv(singular)).any()
    assert tuple(map(float, linalg.slogdet(singular))) == (0, -np.inf)
    assert linalg.cond(singular, 1) == np.inf
    assert np.isnan(linalg.cholesky(-singular)[1, 0])
    assert np.isnan(OURS.sp.expm(singular * 1e6)).all()


def test_results_that_jax_does_not_offer():
    a, b = symmetric(normal(4, 4)), positive(4)
    values, vectors = OURS.sp.eigh(a, b)
    close(values, scipy.linalg.eigh(a, b)[0])
    close(a @ vectors, b @ vectors * values)
    close(OURS.sp.expm(np.stack([a, 30 * a]))[1], scipy.linalg.expm(30 * a), 1000)


def test_eig_and_one_triangle():
    a = normal(4, 4)
    values, vectors = linalg.eig(a)
    close(a @ vectors, vectors * values)
    close(linalg.eigvalsh(a, "U", symmetrize_input=False), np.linalg.eigvalsh(a, "U"))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0)])
def test_empty_matrices(shape):
    for name in ("inv", "det", "slogdet", "cholesky", "eigh", "svd", "qr", "pinv"):
        close(getattr(linalg, name)(np.zeros(shape)), getattr(np.linalg, name)(np.zeros(shape)))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (
            lambda a: linalg.inv(a),
            ValueError,
            r"inv: expected .*\(\.\.\., n, n\), got float64\[3,2",
        ),
        (lambda a: linalg.qr(a[0]), ValueError, "qr: expected an array of shape"),
        (lambda a: linalg.qr(a, "raw"), ValueError, "mode to be one of"),
        (lambda a: linalg.solve(a[:2], a), ValueError, "right-hand side"),
        (lambda a: linalg.svd(a.astype("f2")), TypeError, "32 bits or more"),
        (lambda a: linalg.norm(a, 3), ValueError, "order of a matrix norm"),
        (lambda a: linalg.norm(a[0], "fro"), ValueError, "order of a vector norm"),
        (lambda a: linalg.norm(a, axis=(0, 0)), ValueError, "each axis at most once"),
        (lambda a: OURS.sp.qr(a, pivoting=True), ValueError, "pivoting"),
        (
            lambda a: gf.grad(lambda a: linalg.svd(a).U.sum())(a),
            NotImplementedError,
            "full_matrices",
        ),
        (lambda a: fft.rfft(a * 1j), ValueError, "a real array"),
        (lambda a: fft.fft(a, 0), ValueError, "at least one point"),
        (lambda a: fft.fft(a, norm="unit"), ValueError, "norm to be one of"),
        (lambda a: fft.fft2(a, (2,)), ValueError, "one size for each"),
    ],
)
def test_bad_input_is_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call(normal(3, 2))
