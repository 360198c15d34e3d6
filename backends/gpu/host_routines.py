"""What the interpreter calls in place of NVIDIA's routines: SciPy's, on the same arguments."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg

from genesis_fn.primitives.core import DType
from genesis_fn.primitives.core.dtypes import INT32
from genesis_fn.primitives.linalg.family import routine


def handle(driver: object, library: str) -> None:
    """SciPy is always there."""


def enqueue(
    driver: object, name: str, dtype: DType, arguments: Sequence[Any], workspace: object
) -> None:
    def at(address: int, rows: int, columns: int = 1, stride: int = 0, of: DType = dtype) -> Any:
        assert stride in (0, rows), "the columns of every matrix are contiguous"
        memory = (ctypes.c_char * (rows * columns * of.itemsize)).from_address(address)
        return np.frombuffer(memoryview(memory), of).reshape(columns, rows).T

    def store(address: int, value: Any) -> None:
        at(address, value.size, of=value.dtype)[:, 0] = value.ravel("F")

    status = 0
    call: list[Any] = [name, *arguments]
    match call:
        case "fft", n, count, x, y:
            return store(y, scipy.fft.fft(at(x, n, count), axis=0))
        case "rfft", n, count, x, y:
            return store(y, scipy.fft.rfft(at(x, n, count), axis=0))
        case "irfft", n, count, x, y:
            store(y, scipy.fft.irfft(half := at(x, n // 2 + 1, count), n, 0, "forward"))
            return half.fill(np.nan)  # type: ignore[no-any-return]  # the routine destroys it
        case "trsm", "L", side, "T", diagonal, m, n, a, lda, b, ldb:
            options = {"lower": side == "L", "trans_a": 1, "diag": diagonal == "U"}
            return store(b, routine(name, dtype)(1, at(a, m, m, lda), at(b, m, n, ldb), **options))
        case "potrf", "L", n, a, lda, _:
            factor, status = routine(name, dtype)(at(a, n, n, lda), lower=True)
        case "getrf", m, n, a, lda, pivots, _:
            factor, swaps, status = routine(name, dtype)(at(a, m, n, lda))
            store(pivots, swaps.astype(INT32) + 1)
        case "geqrf", m, n, a, lda, tau, _:
            factor, weights, _, status = routine(name, dtype)(at(a, m, n, lda))
            store(tau, weights)
        case "orgqr", m, n, k, a, lda, tau, _:
            factor, _, status = routine(name, dtype)(at(a, m, n, lda), at(tau, k)[:, 0])
        case "syevd", "V", "L", n, a, lda, w, _:
            values, factor = scipy.linalg.eigh(at(a, n, n, lda), driver="evd")
            store(w, values)
        case "gesvd", job, _, m, n, a, lda, s, u, ldu, vh, ldvh, _ if m >= n:
            left, values, right = scipy.linalg.svd(at(a, m, n, lda), job == "A")
            factor = np.full((m, n), np.nan, dtype)  # the routine destroys its operand
            store(s, values)
            if job != "N":
                at(u, m, left.shape[1], ldu)[...], at(vh, n, n, ldvh)[...] = left, right
        case _:
            raise NotImplementedError(f"the interpreter has no {name}{tuple(arguments)}")
    store(a, factor)
    return store(arguments[-1], np.array([status], INT32))
