"""What a program should give, and how far rounding alone could move that.

The reference runs a traced program op by op in NumPy, loops included, so that it shares nothing
with the compiler. Running it again with noise in every rounded result shows how far a correct
answer may be: a tie or an ill-conditioned step then widens the tolerance in place of failing.
"""

import zlib

import ml_dtypes
import numpy as np

from genesis_fn.primitives.control import scan_p, switch_p, while_p
from genesis_fn.primitives.core import Var, stage
from genesis_fn.primitives.core.dtypes import INEXACT

EXACT = {"select", "maximum", "minimum", "relu", "abs", "sign", "neg", "floor", "ceil", "round"}
EXACT |= {"stop_gradient", "bitcast"}
SUMS = {"dot", "reduce_sum", "overlap_add", "scatter"}
NOISY_RUNS = 32


def _noise(name, result, seed):
    """In [-1, 1]. An op gives equal results for equal values, except a sum, whose order varies."""
    bits = result.astype(np.float64).view(np.uint64)
    bits = bits + np.uint64(zlib.crc32(f"{name} {seed}".encode()))
    if name in SUMS:
        bits = bits + np.arange(result.size, dtype=np.uint64).reshape(result.shape)
    for _ in range(3):
        bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits / 2.0**63 - 1


def _rounded_otherwise(eq, args, result, seed):
    name, size = eq.primitive.name, np.abs(result)
    if name in SUMS:
        if eq.params.get("combine", "add") != "add":
            return result
        size = eq.primitive.forward(
            *(abs(x) if x.dtype in INEXACT else x for x in args), **eq.params
        )
    elif name in EXACT or not (eq.primitive.pointwise or name == "reduce_prod"):
        return result
    info = ml_dtypes.finfo(result.dtype)
    size = np.asarray(size, np.float64)
    step = 2 * float(info.eps) * size + float(info.smallest_subnormal) * (size > 0)
    step = np.where(np.isfinite(step), step, 0)
    return (result.astype(np.float64) + step * _noise(name, result, seed)).astype(result.dtype)


def _scan(args, seed, body, consts, carries, length, reverse, **_):
    carry, xs = args[consts : consts + carries], args[consts + carries :]
    ys = [np.empty((length, *y.shape), y.dtype) for y in body.output_types[carries:]]
    for step in range(length)[:: -1 if reverse else 1]:
        results = interpret(body, [*args[:consts], *carry, *(x[step, ...] for x in xs)], seed)
        carry = results[:carries]
        for rows, row in zip(ys, results[carries:]):
            rows[step] = row
    return carry + ys


def _apply(eq, args, seed):
    primitive, params = eq.primitive, eq.params
    if primitive is scan_p:
        return _scan(args, seed, **params)
    if primitive is while_p:
        while interpret(params["test"], args, seed)[0].any():
            args = args[: params["consts"]] + interpret(params["body"], args, seed)
        return args[params["consts"] :]
    if primitive is switch_p:
        branches = params["branches"]
        return interpret(branches[np.clip(args[0], 0, len(branches) - 1)], args[1:], seed)
    if primitive.forward is None:

        def expand(*xs):
            results = primitive.expand(*xs, **params)
            return results if primitive.multiple else [results]

        program, captured = stage(expand, [atom.type for atom in eq.inputs])
        return interpret(program, [*map(np.asarray, captured), *args], seed)
    results = primitive.forward(*args, **params)
    if primitive.multiple:
        return results
    result = np.asarray(results, eq.outputs[0].type.dtype)
    if seed is not None and result.dtype in INEXACT:
        result = np.asarray(_rounded_otherwise(eq, args, result, seed))
    return [result]


def interpret(program, args, seed=None):
    """The program's results as NumPy arrays; with a `seed`, as if it had rounded differently."""
    values = dict(zip(program.inputs, args, strict=True))

    def read(atoms):
        return [values[atom] if isinstance(atom, Var) else atom.array.data for atom in atoms]

    with np.errstate(all="ignore"):
        for eq in program.equations:
            values.update(zip(eq.outputs, _apply(eq, read(eq.inputs), seed), strict=True))
    return read(program.outputs)


def _distance(x, y):
    """The largest difference; infinite where only one side is NaN."""
    x, y = x.astype(np.float64), y.astype(np.float64)
    with np.errstate(invalid="ignore"):
        gap = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.abs(x - y))
    return np.nan_to_num(gap, nan=np.inf, posinf=np.inf).max(initial=0)


class Reference:
    def __init__(self, program, operands):
        self.program, self.operands = program, [np.asarray(x) for x in operands]
        self.results = interpret(program, self.operands)
        self._runs, self._spread = 0, [0.0] * len(self.results)

    def _allows(self, n, distance):
        wanted, floor = self.results[n], 0.0
        if wanted.dtype in INEXACT:
            size = np.abs(wanted.astype(np.float64))
            scale = size[np.isfinite(size)].max(initial=1e-3)
            floor = (2 if wanted.itemsize == 2 else 16) * float(ml_dtypes.finfo(wanted.dtype).eps)
            floor *= scale
        while distance > floor + 4 * self._spread[n] and self._runs < NOISY_RUNS:
            noisy = interpret(self.program, self.operands, self._runs)
            self._spread = list(map(max, self._spread, map(_distance, noisy, self.results)))
            self._runs += 1
        return distance <= floor + 4 * self._spread[n]

    def disagreements(self, results):
        for n, (got, wanted) in enumerate(zip(map(np.asarray, results), self.results, strict=True)):
            if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
                yield f"result {n} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
            elif not self._allows(n, distance := _distance(got, wanted)):
                yield (
                    f"result {n}, {got.dtype}{got.shape}, is off by {distance:.3g} where rounding "
                    f"explains {self._spread[n]:.3g}"
                )
