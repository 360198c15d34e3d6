"""Compares a module's public functions with another library's, one table row for each call.

    ROWS = [row("sum", floats(3, 4), axis=1), row("arange", 5)]

    @pytest.mark.parametrize("case", ROWS, ids=str)
    def test_row(case):
        check(case, genesis_fn.numpy, "jax.numpy")

    def test_every_name_has_a_row():
        assert not missing(genesis_fn.numpy, ROWS)

NumPy arrays among a row's arguments, also inside lists, tuples and dicts, are the operands: they
are traced, batched and differentiated. Everything else is static.
"""

import dataclasses
import operator
import types
import zlib

import numpy as np
import optree
import pytest

import genesis_fn as gf

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "complex64": 2e-5}


def _generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def floats(*shape, low=-2.0, high=2.0, dtype="float32", seed=0):
    """Uniform values. The same arguments give the same array, so vary `seed` between operands."""
    return np.asarray(_generator(shape, low, high, seed).uniform(low, high, shape)).astype(dtype)


def ints(*shape, low=-9, high=10, dtype="int32", seed=0):
    return np.asarray(_generator(shape, low, high, seed).integers(low, high, shape)).astype(dtype)


def bools(*shape, seed=0):
    return np.asarray(ints(*shape, low=0, high=2, seed=seed) == 1)


def complexes(*shape, seed=0):
    parts = floats(2, *shape, seed=seed)
    return np.asarray(parts[0] + 1j * parts[1], np.complex64)


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    name: str
    args: tuple
    kwargs: dict
    call: object = None  # `(module, *args, **kwargs)`, in place of the module's function `name`
    oracle: object = None  # takes NumPy arrays, in place of the reference; skips the derivatives
    tolerance: float | None = None  # relative and absolute; by default it follows the dtype
    grad: bool = True
    jit: bool = True
    vmap: bool = True

    def but(self, **changes):
        """This row with other values for the fields above: `row(...).but(grad=False)`."""
        return dataclasses.replace(self, **changes)

    def __str__(self):
        return self.name

    def _flattened(self):
        return optree.tree_flatten((self.args, self.kwargs), none_is_leaf=True)

    @property
    def operands(self):
        return [x for x in self._flattened()[0] if isinstance(x, np.ndarray)]

    def bound(self, function):
        """`function` with the static arguments filled in, giving a flat list of results."""
        leaves, structure = self._flattened()

        def of_operands(*operands):
            rest = iter(operands)
            given = (next(rest) if isinstance(x, np.ndarray) else x for x in leaves)
            args, kwargs = structure.unflatten(given)
            return optree.tree_leaves(function(*args, **kwargs))

        return of_operands

    def in_module(self, module):
        if self.call is None:
            return self.bound(operator.attrgetter(self.name)(module))
        return self.bound(lambda *args, **kwargs: self.call(module, *args, **kwargs))


def row(name, /, *args, **kwargs):
    return Row(name, args, kwargs)


def assert_same(got, want, what="", tolerance=None):
    """Two lists of arrays have the same shapes and dtypes, and close values."""
    assert len(got) == len(want), what
    for x, y in zip(map(np.asarray, got), map(np.asarray, want)):
        assert (x.shape, x.dtype) == (y.shape, y.dtype), what
        if not _is_inexact(y):
            np.testing.assert_array_equal(x, y, what)
            continue
        bound = tolerance or TOLERANCES.get(y.dtype.name, 1e-11)
        wide = np.complex128 if y.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(x.astype(wide), y.astype(wide), bound, bound, err_msg=what)


def _is_inexact(x):
    return np.dtype(x.dtype).kind in "fc" or x.dtype == "bfloat16"


def _direction(like, seed):
    values = complexes if np.dtype(like.dtype).kind == "c" else floats
    return values(*like.shape, seed=seed).astype(like.dtype)


def _with_derivatives(library, function, operands, results):
    """A function that gives the results, then a VJP and a JVP in fixed directions."""
    inputs = [n for n, x in enumerate(operands) if _is_inexact(x)]
    outputs = [n for n, y in enumerate(results) if _is_inexact(y)]
    if not inputs or not outputs:
        return function
    tangents = tuple(_direction(operands[n], 100 + n) for n in inputs)
    cotangents = [_direction(results[n], 200 + n) for n in outputs]

    def everything(*values):
        def inexact_part(*varied):
            own = dict(zip(inputs, varied))
            found = function(*(own.get(n, x) for n, x in enumerate(values)))
            return [found[n] for n in outputs]

        primals = tuple(values[n] for n in inputs)
        pulled = library.vjp(inexact_part, *primals)[1](cotangents)
        return [*function(*values), *pulled, *library.jvp(inexact_part, primals, tangents)[1]]

    return everything


def _expected(case, reference, results):
    if case.oracle is not None:
        with np.errstate(all="ignore"):
            return case.bound(case.oracle)(*case.operands)
    jax = pytest.importorskip("jax")
    jax.config.update("jax_platforms", "cpu")  # so that JAX leaves the GPU's memory alone
    function = case.in_module(pytest.importorskip(reference))
    if case.grad:
        function = _with_derivatives(jax, function, case.operands, results)
    with jax.enable_x64(any(x.dtype.name.endswith(("t64", "128")) for x in case.operands)):
        operands = [jax.numpy.asarray(x) for x in case.operands]
        # Unoptimised code takes a third of the time to compile.
        quick = {"xla_backend_optimization_level": 0}
        run = jax.jit(function, compiler_options=quick) if case.jit else function
        return [np.asarray(y) for y in run(*operands)]


def check(case, module, reference):
    """Compare values, dtypes and derivatives with those of the JAX module named `reference`.

    The row runs eagerly and under `vmap` on the CPU, and under `jit` on the default device.
    """
    operands = case.operands
    function = everything = case.in_module(module)
    with gf.default_device("cpu"):
        arrays = [gf.numpy.asarray(x) for x in operands]
        results = [np.asarray(y) for y in function(*arrays)]
        want = _expected(case, reference, results)
        if case.grad and case.oracle is None:
            everything = _with_derivatives(gf, function, operands, results)
        assert_same(everything(*arrays), want, "eagerly", case.tolerance)
        if case.vmap and case.jit and operands:
            # The second lane differs a little, which keeps matrices symmetric and vectors sorted.
            other = [(x * 0.875).astype(x.dtype) if _is_inexact(x) else x for x in operands]
            other = [np.asarray(x) for x in other]
            lanes = zip(results, function(*map(gf.numpy.asarray, other)))
            batched = gf.vmap(function)(*map(np.stack, zip(operands, other)))
            assert_same(batched, list(map(np.stack, lanes)), "under vmap", case.tolerance)
    if case.jit:
        assert_same(gf.jit(everything)(*operands), want, "under jit", case.tolerance)


def missing(module, rows, covered_elsewhere=()):
    """The module's public names that have no row. An alias counts as the function it names."""
    named = {case.name for case in rows}.union(covered_elsewhere)
    tested = [getattr(module, name, None) for name in named]
    names = getattr(module, "__all__", None) or [n for n in dir(module) if not n.startswith("_")]
    return [
        name
        for name in names
        if name not in named
        and not isinstance(value := getattr(module, name), types.ModuleType)
        and not (callable(value) and any(value is other for other in tested))
    ]
