"""The algorithms that a GPU runs, tried on the CPU beside LAPACK, and then on each device."""

import numpy as np
import pytest
import scipy.linalg
from linalg_cases import DTYPES, adjoint, close, normal, positive

import genesis_fn as gf
from genesis_fn.numpy import fft, linalg
from genesis_fn.primitives.fft import fft_p
from genesis_fn.primitives.linalg.lu import lu_p
from genesis_fn.primitives.linalg.qr import qr_p
from genesis_fn.primitives.linalg.spectral import eigh_p, svd_p
from genesis_fn.primitives.linalg.triangular import cholesky_p, triangular_solve_p

each_dtype = pytest.mark.parametrize("dtype", DTYPES)
SHAPES = [(1, 1), (2, 2), (2, 3, 3), (4, 4), (4, 2), (2, 3), (7, 7), (2, 9, 5), (5, 9), (6, 1)]


def both(primitive, *args, **params):
    """The results of the generated algorithm, and LAPACK's."""
    with gf.default_device("cpu"):
        arrays = [gf.device_put(x) for x in args]
        results = primitive.expand(*arrays, **params), primitive.bind(*arrays, **params)
    return gf.device_get(results)


def orthonormal(q):
    eye = np.eye(q.shape[-1], dtype=q.dtype)
    close(adjoint(q) @ q, np.broadcast_to(eye, (*q.shape[:-2], *eye.shape)), 30)


@each_dtype
@pytest.mark.parametrize("shape", [(0,), (1,), (2, 3), (4,), (2, 5), (32,), (2, 70)])
def test_cholesky_and_substitution(shape, dtype):
    a, b = positive(*shape, dtype=dtype), normal(*shape, 3, dtype=dtype)
    below = np.tri(shape[-1], dtype=bool)
    close(*both(cholesky_p, np.where(below, a, np.nan)), 10)
    for lower, unit in [(True, False), (False, False), (True, True), (False, True)]:
        read = (below if lower else below.T) & ~(np.eye(shape[-1], dtype=bool) & unit)
        close(*both(triangular_solve_p, np.where(read, a, np.nan), b, lower=lower, unit=unit), 10)


@pytest.mark.parametrize("n", [3, 9, 40])
@pytest.mark.parametrize("fault", [-1, 0, np.nan])
def test_a_matrix_that_is_not_positive_definite_fails_alone(n, fault):
    a = np.stack([np.eye(n)] * 3)
    a[0, 1, 1] = a[1, -1, -1] = fault
    want = np.stack([np.tril(np.full((n, n), np.nan))] * 2 + [np.eye(n)])
    for got in both(cholesky_p, a):
        close(got, want, 0)


def test_substitution_by_blocks_is_as_accurate_as_lapack_on_a_kernel_matrix():
    x = np.linspace(0, 5, 100)
    a = np.linalg.cholesky(np.exp(-((x[:, None] - x) ** 2)) + 1e-5 * np.eye(100)).astype("f4")
    b = a @ normal(100, 4, dtype=np.float32)
    exact = scipy.linalg.solve_triangular(a.astype("f8"), b, lower=True)
    ours, theirs = (
        abs(y - exact).max() for y in both(triangular_solve_p, a, b, lower=True, unit=False)
    )
    assert ours < 3 * theirs


@each_dtype
@pytest.mark.parametrize("shape", [*SHAPES, (40, 40), (3, 0), (0, 3)])
def test_lu_and_qr_have_lapacks_pivots_and_signs(shape, dtype):
    a = normal(*shape, dtype=dtype)
    close(*both(lu_p, a))
    close(*both(qr_p, a, full=False))
    close(*both(qr_p, a, full=True))


@pytest.mark.parametrize("n", [3, 6])
def test_lu_and_qr_of_degenerate_matrices(n):
    a = np.stack([np.zeros((n, n)), np.eye(n), 0 - np.eye(n)[::-1], np.triu(normal(n, n), 1)])
    close(*both(lu_p, a))
    close(*both(qr_p, a, full=False))
    for scale in (1e-30, 1e30):
        close(*both(qr_p, normal(n, n, dtype=np.float32) * scale, full=False))


def check_eigh(a):
    (values, vectors), (want, _) = both(eigh_p, np.tril(a))
    close(values, want, 20)
    orthonormal(vectors)
    close(vectors * values[..., None, :] @ adjoint(vectors), a, 40)


def check_svd(a, full=False):
    (u, values, vh), want = both(svd_p, a, full=full, vectors=True)
    assert [y.shape for y in (u, values, vh)] == [y.shape for y in want]
    close(values, want[1], 20)
    orthonormal(u)
    orthonormal(adjoint(vh))
    k = values.shape[-1]
    close(u[..., :k] * values[..., None, :] @ vh[..., :k, :], a, 40)


@each_dtype
@pytest.mark.parametrize("shape", [(1,), (50, 2), (50, 3), (50, 4), (5,), (2, 12)])
def test_eigh(shape, dtype):
    a = normal(*shape, shape[-1], dtype=dtype)
    check_eigh(a + adjoint(a))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("shape", [*SHAPES, (3, 0)])
def test_svd(shape, dtype):
    a = normal(*shape, dtype=dtype)
    check_svd(a, full=dtype is np.float32)
    close(*both(svd_p, a, full=False, vectors=False), 20)


@pytest.mark.parametrize("n", [3, 4, 9])
def test_jacobi_on_repeated_missing_and_extreme_values(n):
    q = np.linalg.qr(normal(n, n))[0]
    spectra = [np.arange(n) // 2, np.logspace(0, -12, n), np.ones(n), (-1) ** np.arange(n)]
    stack = [np.zeros((n, n)), np.ones((n, n)), np.eye(n)[::-1], *(q * w @ q.T for w in spectra)]
    for scale in (1e-30, 1, 1e30):
        check_eigh(np.float32(stack) * scale)
        check_svd(np.float32(stack) * scale)


@pytest.mark.parametrize("n", [2, 6])
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_fails_alone(n, fault):
    a = positive(2, n)
    a[0, 1, 0] = fault
    for results in (*both(eigh_p, a), *both(svd_p, a, full=False, vectors=True)):
        assert all(np.isnan(y[0]).all() and np.isfinite(y[1]).all() for y in results)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("n", [1, 2, 7, 64, 67, 100, 257, 2 * 263, 4096, 30030])
def test_fft(n, dtype):
    x = normal(2, n, dtype=dtype)
    close(both(fft_p, x)[0], np.fft.fft(x.astype(np.complex128)).astype(dtype), 10)


@pytest.mark.parametrize("primitive", [cholesky_p, lu_p, eigh_p])
def test_a_program_does_not_grow_with_the_matrix(primitive):
    trace = gf.make_program(primitive.expand)
    small, large = (str(trace(gf.ShapeDtypeStruct((n, n), "float32"))) for n in (128, 4096))
    assert small.count("\n") == large.count("\n")


@pytest.mark.parametrize("primitive", [cholesky_p, lu_p])
def test_small_matrices_need_no_loop_reduction_or_matmul(primitive):
    program = gf.make_program(primitive.expand)(gf.ShapeDtypeStruct((100, 4, 4), "float32"))
    names = {eq.primitive.name for eq in program.equations}
    assert not names & {"scan", "while", "dot", "gather", "reduce_sum", "reduce_max", "argmax"}


def test_a_large_stack_of_small_matrices_on_the_cpu():
    a, b = positive(700, 6), normal(700, 6, 1)
    with gf.default_device("cpu"):
        close(linalg.solve(a, b), np.linalg.solve(a, b))
        close(linalg.cholesky(a), np.linalg.cholesky(a))


def test_one_large_matrix_on_the_cpu():
    a = positive(70, dtype=np.float32)
    with gf.default_device("cpu"):
        for mode in ("reduced", "complete"):
            close(linalg.qr(a[:, :64], mode)[1], np.linalg.qr(a[:, :64], mode)[1])
        values, vectors = linalg.eigh(a)
        close(vectors * values @ vectors.T, a)
        u, values, vh = linalg.svd(a[:64], full_matrices=False)
        close((u * values @ vh, linalg.svdvals(a[:64])), (a[:64], values))
        assert np.isnan(linalg.svdvals(a * np.nan)).all()


ON_DEVICE = {
    "cholesky": (linalg.cholesky, np.linalg.cholesky),
    "inv": (linalg.inv, np.linalg.inv),
    "qr": (linalg.qr, np.linalg.qr),
    "eigvalsh": (linalg.eigvalsh, np.linalg.eigvalsh),
    "svdvals": (linalg.svdvals, np.linalg.svdvals),
    "rfft": (fft.rfft, np.fft.rfft),
}


@pytest.mark.parametrize("n", [3, 6])
@pytest.mark.parametrize("name", ON_DEVICE)
def test_on_each_device(name, n, device):
    ours, numpys = ON_DEVICE[name]
    a = positive(2, n, dtype=np.float32)
    result = ours(gf.device_put(a, device))
    assert all(y.device is device for y in gf.tree.leaves(result))
    close(result, numpys(a), 30)


def test_blocks_and_stages_on_each_device(device):
    a, x = positive(40, dtype=np.float32), normal(2, 130, dtype=np.complex64)
    factor = gf.scipy.linalg.cho_factor(a)
    close(gf.scipy.linalg.cho_solve(factor, a), np.eye(40, dtype=np.float32), 30)
    close(fft.fft(x), np.fft.fft(x), 30)
