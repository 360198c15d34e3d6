"""`export.load`, `export.validate` and the command that runs the latter."""

import argparse
import math
import os
import sys
from collections.abc import Sequence

import numpy as np

from genesis_fn._storage import files
from genesis_fn._storage.files import Path, Reader, field, require
from genesis_fn.primitives.core import NumpyArray, default_device, dtypes

from ._exported import Exported


class ValidationError(ValueError):
    """An exported program does not give the results that its file recorded."""


def _opened(path: Path, reader: Reader) -> Exported:
    require(reader.description, "it is a safetensors file with no exported program; try gf.load")
    names = [name for name in reader.names if name.startswith("constant.")]
    constants = {name: default_device().put(reader.tensor(name)) for name in names}
    return Exported(path, reader.description, constants)


def load(path: Path) -> Exported:
    """The function that `save` wrote, type-checked, with its constants on the default device."""
    with files.reading(path, "program") as reader:
        return _opened(path, reader)


def _error(got: NumpyArray, want: NumpyArray) -> float:
    """The largest difference as a share of the largest value. Only floats may differ at all."""
    if got.dtype not in dtypes.INEXACT:
        return 0.0 if np.array_equal(got, want) else math.inf
    got, want = (x.astype(dtypes.accumulator(x.dtype)) for x in (got, want))
    finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return math.inf
    with np.errstate(all="ignore"):
        gap = np.abs(got[finite] - want[finite]).max(initial=0)
        return float(gap and gap / np.abs(want[finite]).max())


def validate(path: Path, *, tolerance: float | None = None) -> float:
    """Run a file's program on its recorded arguments, and compare with its recorded results.

    Returns the largest error, as a share of that result's largest value, or raises
    `ValidationError` beyond `tolerance`. The default suits the least precise op in the program.
    """
    with files.reading(path, "program") as reader:
        exported = _opened(path, reader)
        require(field(reader.description, "recorded", bool), "it was saved with record=False")
        if tolerance is None:
            tolerance = field(reader.description, "tolerance", float)

        def recorded(kind: str) -> list[NumpyArray]:
            count = sum(name.startswith(f"{kind}.") for name in reader.names)
            return [reader.tensor(f"{kind}.{n}") for n in range(count)]

        wanted = recorded("result")
        types = [(y.shape, y.dtype) for y in wanted]
        require(exported.program.output_types == types, "its recorded results have other types")
        results = exported.replay([default_device().put(x) for x in recorded("argument")])
    errors = [_error(got.read(), want) for got, want in zip(results, wanted)]
    if failed := [f"result {n} by {e:.3g}" for n, e in enumerate(errors) if not e <= tolerance]:
        raise ValidationError(
            f"{os.fspath(path)} differs on {default_device()} from what it recorded, by more than "
            f"{tolerance:g} of the largest value: {', '.join(failed[:10])}"
        )
    return max(errors, default=0.0)


def main(argv: Sequence[str] | None = None) -> int:
    """`python -m genesis_fn validate FILE...`; the status is 1 if any file fails."""
    summary = "Replay the inputs recorded in exported programs, and compare the results."
    parser = argparse.ArgumentParser("python -m genesis_fn validate", description=summary)
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--tolerance", type=float, help="as a share of a result's largest value")
    options, status = parser.parse_args(argv), 0
    for path in options.files:
        try:
            worst = validate(path, tolerance=options.tolerance)
        except (OSError, ValueError, IndexError, MemoryError, NotImplementedError) as failure:
            print(failure, file=sys.stderr)
            status = 1
        else:
            print(f"{path}: valid on {default_device()}; the largest error is {worst:.3g}")
    return status
