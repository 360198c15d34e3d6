"""The ranks of a job, over mpi4py. A lone process needs no MPI."""

import atexit
import hashlib
import itertools
import multiprocessing
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from genesis_fn.primitives.collectives import Collective
from genesis_fn.primitives.core import ArrayType, NumpyArray, error
from genesis_fn.primitives.core.dtypes import HALVES

from .launcher import launched_size

INSTALL = 'pip install "genesis_fn[distributed]"'
EAGER_WAIT = 0.05  # seconds for which a waiting rank polls, before it starts to sleep
_OPERATIONS = {"psum": "SUM", "pmax": "MAX", "pmin": "MIN"}


class MismatchError(RuntimeError):
    """The ranks were about to run different collectives."""


class World:
    """One rank, alone."""

    rank, size = 0, 1

    def agree(self, steps: tuple[str, ...]) -> None:
        """Wait for all ranks, and raise on each unless they all give the same `steps`."""

    def broadcast(self, value: Any) -> Any:
        """Rank 0's `value`."""
        return value

    def leave(self) -> None:
        """Leaving is a step too, so that a rank which leaves early keeps no other waiting."""

    def exchange(self, op: Collective, x: NumpyArray) -> NumpyArray:
        return np.array(x[None] if op.gathers else x[0] if op.scatters else x)


@lru_cache(maxsize=1024)
def _digest(steps: tuple[str, ...]) -> NumpyArray:
    """With its complement, so that one maximum over the ranks also gives the minimum."""
    word = np.frombuffer(hashlib.sha256(repr(steps).encode()).digest(), np.int64, 1)
    return np.concatenate([word, ~word])


def _first_difference(plans: Sequence[Sequence[str]]) -> str:
    rows = itertools.zip_longest(*plans, fillvalue="nothing more")
    number, row = next((n, row) for n, row in enumerate(rows) if len(set(row)) > 1)
    other = next(rank for rank, step in enumerate(row) if step != row[0])
    after = f", after {number} in common" if number else ""
    return f"{row[0]} on rank 0 and {row[other]} on rank {other}{after}"


class _Inbox:
    """Memory to receive into, used again once nothing sees it: fresh pages cost more than MPI."""

    def __init__(self) -> None:
        self.memory = np.empty(0, np.uint8)
        self.unseen = sys.getrefcount(self.memory)

    def take(self, type: ArrayType) -> NumpyArray:
        if sys.getrefcount(self.memory) > self.unseen or self.memory.size < type.nbytes:
            self.memory = np.empty(type.nbytes, np.uint8)
        return np.ndarray(*type, self.memory)


class MpiWorld(World):
    def __init__(self, launched: int | None) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as missing:
            expected = f"mpi4py and an MPI library under a launcher ({INSTALL} mpich)"
            raise error(RuntimeError, "distributed", expected, missing) from None
        self.mpi, self.comm = MPI, MPI.COMM_WORLD.Dup()  # the user's own messages stay apart
        self.rank, self.size = self.comm.rank, self.comm.size
        if launched not in (None, self.size):
            got = f"{self.size}; start it with the launcher of the MPI library that mpi4py loads"
            raise error(RuntimeError, "distributed", f"the {launched} ranks launched", got)
        self._inbox = _Inbox()
        self._share_cores()
        self._report, sys.excepthook = sys.excepthook, self._abort

    def _share_cores(self) -> None:
        """Otherwise each rank on a machine would start a thread for every core."""
        count = range(os.cpu_count() or 1)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(count)
        machine: Any = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        sharing = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))
        machine.Free()
        if not any(f"{name}_NUM_THREADS" in os.environ for name in ("OMP", "OPENBLAS", "MKL")):
            threadpool_limits(max(len(cores) // sharing, 1), "blas")

    def _abort(self, kind: type[BaseException], failure: BaseException, traceback: Any) -> None:
        try:
            self._report(kind, failure, traceback)
            sys.stderr.write(f"rank {self.rank} of {self.size} failed, which ends the job\n")
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(0.2)  # a launcher drops the output that it has not passed on yet
        finally:
            self.mpi.COMM_WORLD.Abort(1)

    def leave(self) -> None:
        if not self.mpi.Is_finalized():
            try:
                self.agree(("the end of the script",))
            except MismatchError as failure:
                self._abort(MismatchError, failure.with_traceback(None), None)

    def agree(self, steps: tuple[str, ...]) -> None:
        extremes = _digest(steps).copy()
        request = self.comm.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
        drowsy = time.monotonic() + EAGER_WAIT
        while not request.Test():  # MPI's own wait would hold a core that another rank may need
            os.sched_yield() if time.monotonic() < drowsy else time.sleep(2e-4)
        if extremes[0] != ~extremes[1]:
            got = _first_difference(self.comm.allgather(steps))
            raise error(MismatchError, "spmd", "the same collectives on every rank", got)

    def broadcast(self, value: Any) -> Any:
        return self.comm.bcast(value)

    def exchange(self, op: Collective, x: NumpyArray) -> NumpyArray:
        # Checked each time, as a loop or a branch can go different ways on different ranks.
        self.agree((f"{op} of {ArrayType(x.shape, x.dtype)}",))
        sent = np.asarray(x, np.float32 if x.dtype in HALVES else x.dtype, order="C")
        sizes = (self.size,) * op.gathers + x.shape[op.scatters :]
        out = self._inbox.take(ArrayType(sizes, sent.dtype))
        if op.gathers:
            self.comm.Allgather(sent, out)
        elif op.scatters:
            self.comm.Reduce_scatter_block(sent, out, self.mpi.SUM)
        else:
            self.comm.Allreduce(sent, out, getattr(self.mpi, _OPERATIONS[op.name]))
        return out.astype(x.dtype, copy=False)


@cache
def world() -> World:
    launched = launched_size()
    return World() if launched == 1 else MpiWorld(launched)


def _at_exit(process: int) -> None:
    """Even a rank that has not started MPI joins now: the others may be waiting in its start."""
    if os.getpid() == process and multiprocessing.parent_process() is None:
        with suppress(RuntimeError):  # MPI cannot start here, and so not on the others either
            world().leave()


if launched_size() != 1:
    atexit.register(_at_exit, os.getpid())
