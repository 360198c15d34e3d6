"""Large matrices and transforms: NVIDIA's libraries on a GPU, SciPy's on the interpreter."""

import re
import warnings

import numpy as np
import pytest
import scipy.linalg
from linalg_cases import adjoint, close, normal, positive

import genesis_fn as gf
from genesis_fn.backends.gpu import libraries
from genesis_fn.numpy import fft, linalg
from genesis_fn.primitives.linalg.lu import lu_p
from genesis_fn.primitives.linalg.spectral import eigh_p
from genesis_fn.primitives.linalg.triangular import cholesky, triangular_solve

two_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.complex128])


@pytest.fixture(autouse=True)
def needs_the_extra(accelerator):
    if accelerator.platform == "gpu":
        pytest.importorskip("nvmath")


def routines_in(jitted, *args):
    return re.findall(r"NVIDIA's (\w+)", " ".join(map(repr, jitted.explain(*args).kernels)))


def through(routines, function, *args):
    """The results, which come from these routines, repeat exactly and leave the operands alone."""
    jitted, arrays = gf.jit(lambda *xs: function(*xs)), [gf.device_put(x) for x in args]
    assert routines_in(jitted, *arrays) == routines.split()
    first, second = (gf.device_get(jitted(*arrays)) for _ in range(2))
    close(second, first, 0)
    close(arrays, args, 0)
    return first


def orthonormal(q):
    eye = np.eye(q.shape[-1], dtype=q.dtype)
    close(adjoint(q) @ q, np.broadcast_to(eye, (*q.shape[:-2], *eye.shape)), 200)


@two_dtypes
def test_cholesky_fails_for_each_matrix_alone(dtype):
    a, below = positive(4, 257, dtype=dtype), np.tri(257, dtype=bool)
    want = np.linalg.cholesky(a)
    a[0, 100, 100], a[2, 200, 3] = -1, np.nan
    want[::2] = np.where(below, np.nan, 0)
    close(through("potrf", cholesky, np.where(below, a, np.nan)), want)


@pytest.mark.parametrize(
    ("dtype", "lower", "unit", "columns"),
    [(np.float32, True, False, 1), (np.float64, False, False, 300), (np.complex64, True, True, 3)],
)
def test_triangular_solve_reads_one_triangle(dtype, lower, unit, columns):
    a, b = positive(2, 257, dtype=dtype), normal(2, 257, columns, dtype=dtype)
    read = np.tri(257, k=-unit, dtype=bool)
    given = np.where(read if lower else read.T, a, np.nan)
    got = through("trsm", lambda a, b: triangular_solve(a, b, lower, unit), given, b)
    options = dict(lower=lower, unit_diagonal=unit)
    close(got, np.stack([scipy.linalg.solve_triangular(*pair, **options) for pair in zip(a, b)]))


@pytest.mark.parametrize(("dtype", "m", "n"), [(np.float32, 150, 129), (np.complex128, 129, 150)])
def test_lu_of_regular_singular_and_nan_matrices(dtype, m, n):
    a = normal(4, m, n, dtype=dtype)
    a[0, 70, 3], a[1, :, 5] = np.nan, 0
    packed, pivots, orders = through("getrf", lu_p.bind_all, a)
    assert np.isnan(packed[0]).all()
    assert packed[1, 5, 5] == 0
    for swaps, order in zip(pivots, orders):
        want = np.arange(m, dtype=np.int32)
        for i, j in enumerate(swaps):
            want[[i, j]] = want[[j, i]]
        close(order, want)
    lower = np.tril(packed[1:, :, :129], -1) + np.eye(m, 129, dtype=dtype)
    assert abs(lower).max() < 1.5
    close(lower @ np.triu(packed[1:, :129]), np.take_along_axis(a, orders[..., None], 1)[1:], 200)


@pytest.mark.parametrize(
    ("dtype", "m", "n", "mode"),
    [(np.float32, 150, 129, "complete"), (np.complex128, 129, 150, "reduced")],
)
def test_qr_has_lapacks_signs(dtype, m, n, mode):
    a = normal(3, m, n, dtype=dtype)
    a[0, 70, 3] = np.inf
    q, r = through("geqrf orgqr", lambda a: linalg.qr(a, mode), a)
    assert np.isnan(q[0]).all() and np.isnan(r[0].diagonal()).all()
    a, q, r = a[1:], q[1:], r[1:]
    orthonormal(q)
    close([q @ r, r], [a, np.linalg.qr(a, mode)[1]], 200)


@two_dtypes
def test_eigh(dtype):
    a = positive(3, 65, dtype=dtype)
    a[0, 1, 0] = np.inf
    values, vectors = through("syevd", eigh_p.bind_all, np.where(np.tri(65), a, np.nan))
    assert np.isnan(values[0]).all() and np.isnan(vectors[0]).all()
    close(values[1:], np.linalg.eigvalsh(a[1:]))
    orthonormal(vectors[1:])
    close((vectors * values[:, None] @ adjoint(vectors))[1:], a[1:], 200)


@pytest.mark.parametrize(
    ("dtype", "m", "n", "full"), [(np.float32, 80, 65, False), (np.complex128, 65, 80, True)]
)
def test_svd(dtype, m, n, full):
    a = normal(3, m, n, dtype=dtype)
    a[0, 1, 0], a[1, 2:] = np.nan, 0
    results = through("gesvd", lambda a: linalg.svd(a, full), a)
    assert all(np.isnan(y[0]).all() for y in results)
    (u, values, vh), want = (y[1:] for y in results), np.linalg.svd(a[1:], full)
    assert (u.shape, vh.shape) == (want.U.shape, want.Vh.shape)
    close(values, want.S)
    orthonormal(u)
    orthonormal(adjoint(vh))
    close(u[..., :65] * values[:, None] @ vh[:, :65], a[1:], 200)


def test_singular_values_alone():
    a = normal(80, 65)
    close(through("gesvd", linalg.svdvals, a), np.linalg.svdvals(a))


@pytest.mark.parametrize(
    ("dtype", "shape"), [(np.complex64, (64, 4099)), (np.complex128, (2**18,))]
)
def test_fft_is_one_call_with_no_copies(dtype, shape):
    x = normal(*shape, dtype=dtype)
    close(through("fft", fft.fft, x), np.fft.fft(x), 30)
    assert len(gf.jit(fft.fft).explain(x).kernels) == 1


@pytest.mark.parametrize(("dtype", "n"), [(np.float32, 4100), (np.float64, 4099)])
def test_real_signals_take_the_real_transforms(dtype, n):
    x, half = normal(64, n, dtype=dtype), normal(64, n // 2 + 1, dtype=np.result_type(dtype, "F"))
    close(through("rfft", fft.rfft, x), np.fft.rfft(x), 30)
    close(through("rfft", fft.fft, x), np.fft.fft(x), 30)
    close(through("irfft", lambda z: fft.irfft(z, n), half), np.fft.irfft(half, n), 30)
    gradient = through("irfft", lambda x, g: gf.vjp(fft.rfft, x)[1](g)[0], x, half)
    close(gradient, np.fft.fft(half, n).real, 30)


def test_a_gradient_through_solves_in_a_loop():
    a, b = positive(256, dtype=np.float32), normal(256, dtype=np.float32)

    def loss(b, a):
        return gf.lax.fori_loop(0, 3, lambda _, x: triangular_solve(a, x, True), b[:, None]).sum()

    gradient = gf.jit(gf.grad(loss))
    assert set(routines_in(gradient, b, a)) == {"trsm"}
    close(gradient(b, a), np.linalg.matrix_power(np.linalg.inv(np.tril(a)), 3).sum(0))


@pytest.mark.parametrize(
    ("shape", "large"),
    [((127, 127), False), ((128, 128), True), ((64, 128, 128), False), ((64, 512, 512), True)],
)
def test_small_matrices_and_deep_stacks_stay_generated(shape, large):
    assert libraries.is_large(lu_p, gf.ShapeDtypeStruct(shape, "float32")) == large


def test_without_the_extra_generated_code_runs_and_warns_once(monkeypatch):
    def missing(device):
        raise ImportError("No module named 'nvmath'")

    monkeypatch.setattr(libraries, "_provider", missing)
    monkeypatch.setattr(libraries, "_warned", set())
    monkeypatch.setattr(libraries, "is_large", lambda *_: True)
    a = positive(2, dtype=np.float32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got = through("", lambda a: cholesky(cholesky(a)), a)
    close(got, np.linalg.cholesky(np.linalg.cholesky(a)))
    (warning,) = caught
    assert "[linalg]" in str(warning.message) and warning.filename == __file__
