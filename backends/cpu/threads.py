"""Running tiles on several cores. NumPy lets go of the interpreter's lock while it computes."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from genesis_fn.primitives.core import NumpyArray

from .runtime import QUIET

MOST_THREADS = 8  # more would mostly wait for the interpreter's lock


@cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers  # type: ignore[no-any-return]


class _BlasLimit:
    """While our threads have the cores, BLAS gets one: its idle threads would spin on the rest."""

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0
        self.usual: list[int] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.usual = [library.num_threads for library in _blas()]
                for library in _blas():
                    library.set_num_threads(1)
            self.holders += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                for library, count in zip(_blas(), self.usual):
                    library.set_num_threads(count)


ONE_BLAS_THREAD = _BlasLimit()


def available() -> int:
    """As many as BLAS would use, so that `OMP_NUM_THREADS` and threadpoolctl limit ours too."""
    with ONE_BLAS_THREAD:
        return min(ONE_BLAS_THREAD.usual, default=os.cpu_count() or 1)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS - 1, "genesis_fn")


def _after_fork() -> None:
    _pool.cache_clear()
    ONE_BLAS_THREAD.lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


def spread(
    kernel: Callable[[NumpyArray, Iterator[int]], None], rooms: NumpyArray, count: int
) -> None:
    """Run `count` tiles, on one thread for each row of `rooms`. A free thread takes the next."""
    tiles, helpers = iter(range(count)), []
    with suppress(RuntimeError):  # no thread can start once the interpreter is shutting down
        for room in rooms[1 : min(ONE_BLAS_THREAD.usual, default=None)]:
            helpers.append(_pool().submit(QUIET.copy().run, kernel, room, tiles))
    try:
        kernel(rooms[0], tiles)
    finally:
        list(tiles)  # after an error, no more are begun
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
