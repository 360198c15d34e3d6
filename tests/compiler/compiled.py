"""What a compiled function should give, and what it compiles to."""

import ml_dtypes
import numpy as np

import genesis_fn as gf
from genesis_fn.primitives.core.dtypes import KIND

F32, BF16 = np.float32, ml_dtypes.bfloat16


def normal(rng, *shape, scale=1.0, dtype=F32):
    return np.asarray(rng.standard_normal(shape) * scale).astype(dtype)


def shaped(*shape, dtype=F32):
    return gf.ShapeDtypeStruct(shape, dtype)


def widened(x):
    x = np.asarray(x)
    return x.astype(np.float64) if KIND[x.dtype] == "f" else x


def eagerly(f, *args):
    """The results of `f` op by op on the CPU, where nothing is rewritten or fused."""
    with gf.default_device("cpu"), gf.disable_jit(), np.errstate(all="ignore"):
        return [np.asarray(y) for y in gf.tree.leaves(f(*gf.device_put(args)))]


def _error(x, exact):
    with np.errstate(invalid="ignore"):
        gap = np.abs(widened(x) - exact)
    return gap[np.isfinite(gap)].max(initial=0)


class Expected:
    """`f` unrewritten in float64. A result may be a few times as far off as eager ops are.

    NaN and infinity must be in the same places, and integers must be equal.
    """

    def __init__(self, f, *args):
        self.rounded, self.exact = eagerly(f, *args), eagerly(f, *gf.tree.map(widened, args))

    def check(self, results, note="", roundings=16):
        results = map(np.asarray, gf.tree.leaves(results))
        for n, (got, rounded, exact) in enumerate(
            zip(results, self.rounded, self.exact, strict=True)
        ):
            label = f"result {n} {note}"
            assert (got.shape, got.dtype) == (rounded.shape, rounded.dtype), label
            if KIND[got.dtype] != "f":
                np.testing.assert_array_equal(got, exact, label)
                continue
            exact = widened(exact)
            step = float(ml_dtypes.finfo(got.dtype).eps) * (1 if got.itemsize == 2 else roundings)
            allowed = 4 * _error(rounded, exact) + step * _error(np.zeros(()), exact)
            np.testing.assert_allclose(widened(got), exact, 0, allowed, err_msg=label)


def assert_compiles_right(f, *args):
    Expected(f, *args).check(gf.jit(f)(*args))


def with_gradients(f, argnums=None):
    """`f`'s result and its operands' cotangents, for a cotangent that is not uniform."""

    def both(*args):
        chosen = range(len(args)) if argnums is None else argnums

        def of_chosen(*values):
            given = dict(zip(chosen, values))
            return f(*(given.get(n, x) for n, x in enumerate(args)))

        y, pull = gf.vjp(of_chosen, *(args[n] for n in chosen))
        position = gf.numpy.arange(y.size).reshape(y.shape)
        return y, pull((position % 13 - 5).astype(y.dtype) / 8)

    return both


def explain(f, *args, **options):
    """The GPU kernels of `f`, which need no GPU and only the shapes of `args`."""
    with gf.default_device("interpreter"):
        return gf.jit(f, **options).explain(*args)


def stored_bytes(explanation):
    return sum(kernel.bytes_written for kernel in explanation.kernels)
