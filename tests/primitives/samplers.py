"""Valid applications of each primitive, with their meaning in plain NumPy.

A sampler takes a `random.Random` and a dtype, and returns `(operands, params, reference)`.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.special
from registry import library_primitives

import genesis_fn as gf
from genesis_fn.primitives.core import Source
from genesis_fn.primitives.core.dtypes import KIND
from genesis_fn.primitives.core.primitive import Mismatch
from genesis_fn.primitives.dot import Spec
from genesis_fn.primitives.windows import Window

PRIMITIVES = library_primitives()
DTYPES = sorted(KIND, key=lambda dtype: dtype.name)
SIZES = (3, 1, 2, 5, 0)
SAMPLERS = {}
ITERATIVE = ("gammainc", "gammaincc", "betainc")  # elementwise, but they expand to long loops

# Primitives that take programs, functions or structured matrices, by the file that tests them.
TESTED_IN = {
    "transforms/test_scan.py": "scan",
    "transforms/test_while.py": "while",
    "transforms/test_branches.py": "switch twin borrow",
    "transforms/test_jit_calls.py": "call",
    "transforms/test_callbacks.py": "callback effect",
    "transforms/test_custom_derivatives.py": "custom_jvp custom_vjp",
    "transforms/test_remat_and_autocast.py": "checkpoint barrier",
    "linalg/test_linalg_functions.py": "cholesky triangular_solve lu solve qr eigh svd eig",
    "files/test_export_sizes.py": "size",
    "libs/test_random_table.py": "gamma_at_quantile",
    "libs/test_jax_settings.py": "recall",
    "distributed/test_named_axes.py": "psum pmax pmin all_gather psum_scatter",
}
COVERED_ELSEWHERE = {name: path for path, names in TESTED_IN.items() for name in names.split()}


class Case(NamedTuple):
    primitive: gf.Primitive
    operands: list
    params: dict
    reference: Callable  # takes the operands, with inexact ones widened to 64 bits

    def __call__(self, *operands):
        return self.primitive(*operands, **self.params)

    def __repr__(self):
        types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in self.operands)
        return f"{self.primitive.name}({types}, {self.params})"


def sampler(*names, kinds="biufc"):
    def register(function):
        for name in names:
            SAMPLERS[name] = kinds, partial(function, name) if len(names) > 1 else function
        return function

    return register


def accepts(primitive, dtype):
    try:
        primitive.infer(*[gf.ArrayType((), dtype)] * primitive.arity)
    except Mismatch:
        return False
    return True


@cache
def dtypes_of(name):
    if name in SAMPLERS:
        return [dtype for dtype in DTYPES if KIND[dtype] in SAMPLERS[name][0]]
    return [dtype for dtype in DTYPES if accepts(PRIMITIVES[name], dtype)]


def sample(name, random, dtype):
    function = SAMPLERS[name][1] if name in SAMPLERS else partial(elementwise, name)
    return Case(PRIMITIVES[name], *function(random, np.dtype(dtype)))


def widened(x):
    return x.astype({"f": np.float64, "c": np.complex128}.get(KIND[x.dtype], x.dtype))


def generator(random):
    return np.random.default_rng(random.getrandbits(32))


def values(random, shape, dtype):
    rng, kind = generator(random), KIND[np.dtype(dtype)]
    if kind in "fc":
        real, imaginary = rng.uniform(-2, 2, (2, *shape))
        return np.asarray(real + 1j * imaginary if kind == "c" else real).astype(dtype)
    low, high = {"b": (0, 2), "u": (0, 8), "i": (-7, 8)}[kind]
    return np.asarray(rng.integers(low, high, shape)).astype(dtype)


def some_shape(random, least=0, most=3, sizes=SIZES):
    return tuple(random.choice(sizes) for _ in range(random.randint(least, most)))


def some_axes(random, ndim):
    return tuple(sorted(random.sample(range(ndim), random.randint(1, ndim))))


def some_array(random, dtype, least=1, sizes=SIZES):
    return values(random, some_shape(random, least, sizes=sizes), dtype)


def combiners(dtype):
    ordered = {} if KIND[dtype] == "c" else {"min": np.minimum, "max": np.maximum}
    return {"add": np.add, "mul": np.multiply, **ordered}


# Elementwise ops


@cache
def domain(name, dtype):
    """For each operand, values at which the op is finite and smooth, found by trying it."""
    primitive, rng = PRIMITIVES[name], np.random.default_rng(0)
    points = rng.uniform(-3, 3, (primitive.arity, 2000))
    if KIND[dtype] == "c":
        points = points + 1j * rng.uniform(-3, 3, points.shape)
    points = widened(points.astype(dtype))

    def at(points):
        with gf.default_device("cpu"):
            return np.asarray(primitive(*points)).astype(complex)

    centre, step = at(points), 0.02
    good = np.isfinite(centre) & (abs(centre) < 100)
    directions = [step, step * 1j] if KIND[dtype] == "c" else [step]
    for direction, operand in itertools.product(directions, np.eye(len(points))):
        shift = direction * operand[:, None]
        with np.errstate(invalid="ignore"):
            bend = abs(at(points + shift) + at(points - shift) - 2 * centre)
        good &= bend <= 20 * step**2 * (1 + abs(centre))
    assert good.sum() > 20, f"found no domain for {name}; give it a sampler"
    return points[:, good].astype(dtype)


def elementwise(name, random, dtype, shape=None):
    primitive = PRIMITIVES[name]
    shape = some_shape(random) if shape is None else shape
    if KIND[dtype] in "fc":
        points = domain(name, dtype)
        picks = generator(random).integers(points.shape[1], size=shape)
        operands = [np.asarray(row[picks]) for row in points]
    else:
        operands = [values(random, shape, dtype) for _ in range(primitive.arity)]
    return operands, {}, primitive.forward or primitive


@sampler("select")
def select(random, dtype):
    shape = some_shape(random)
    operands = [values(random, random.choice([shape, ()]), d) for d in (bool, dtype, dtype)]
    return operands, {}, np.where


@sampler("cast")
def cast(random, dtype):
    target = random.choice([np.dtype(float), np.dtype(complex), *DTYPES])

    def reference(x):
        x = x if KIND[target] in "bc" else x.real
        return (np.maximum(x, 0) if (x.dtype.kind, target.kind) == ("f", "u") else x).astype(target)

    return [some_array(random, dtype, 0)], {"dtype": target}, reference


@sampler("bitcast", kinds="iuf")
def bitcast(random, dtype):
    target = np.dtype(f"{random.choice('iu')}{dtype.itemsize}")
    return [some_array(random, dtype)], {"dtype": target}, lambda x: x.astype(dtype).view(target)


@sampler("checked_index", kinds="i")
def checked_index(random, dtype):
    size = random.randint(8, 100)
    return (
        [some_array(random, dtype)],
        {"size": size, "site": Source("f.py", 1)},
        lambda i: i % size,
    )


@sampler("polygamma", kinds="f")
def polygamma(random, dtype):
    order, shape = random.randint(0, 2), some_shape(random)
    x = np.asarray(values(random, shape, float) / 16 + values(random, shape, int) + 0.25, dtype)
    return [x], {"order": order}, lambda x: scipy.special.polygamma(order, x)


@sampler(*ITERATIVE, kinds="f")
def incomplete(name, random, dtype):
    """Kept apart from the other elementwise ops, which share one kernel in the tests."""
    return elementwise(name, random, dtype, (3,))


@sampler("threefry", kinds="u")
def threefry(random, dtype):
    def reference(*operands):
        k0, k1, x0, x1 = (x.astype(object) for x in np.broadcast_arrays(*operands))
        words, modulus = (k0, k1, k0 ^ k1 ^ 0x1BD11BDA), 2**32
        x0, x1 = x0 + k0, (x1 + k1) % modulus
        for n, distance in enumerate(([13, 15, 26, 6, 17, 29, 16, 24] * 3)[:20], 1):
            x0 = (x0 + x1) % modulus
            x1 = ((x1 << distance | x1 >> (32 - distance)) ^ x0) % modulus
            if n % 4 == 0:
                x0, x1 = x0 + words[n // 4 % 3], (x1 + words[(n // 4 + 1) % 3] + n // 4) % modulus
        return [np.asarray(x % modulus, np.uint32) for x in (x0, x1)]

    shape, rng = some_shape(random), generator(random)
    shapes = [random.choice([shape, ()]) for _ in range(4)]
    return [rng.integers(2**32, size=shape, dtype=np.uint32) for shape in shapes], {}, reference


# Shapes


@sampler("reshape")
def reshape(random, dtype):
    x = some_array(random, dtype)
    shape = random.choice([(x.size,), (*x.shape[::-1], 1), (x.shape[-1], math.prod(x.shape[:-1]))])
    return [x], {"shape": shape}, lambda x: x.reshape(shape)


@sampler("transpose")
def transpose(random, dtype):
    x = some_array(random, dtype, 2)
    order = tuple(random.sample(range(x.ndim), x.ndim))
    return [x], {"order": order}, lambda x: x.transpose(order)


@sampler("broadcast")
def broadcast(random, dtype):
    shape = some_shape(random, 1)
    new = some_axes(random, len(shape))
    axes = tuple(axis for axis in range(len(shape)) if axis not in new)
    x = values(random, [shape[axis] for axis in axes], dtype)
    return (
        [x],
        dict(shape=shape, axes=axes),
        lambda x: np.broadcast_to(np.expand_dims(x, new), shape),
    )


@sampler("slice")
def static_slice(random, dtype):
    x = some_array(random, dtype, sizes=(5, 7, 1, 4))
    ranges = [range(random.randrange(n), n, random.randint(1, 3)) for n in x.shape]
    starts, sizes, steps = zip(*((r.start, len(r), r.step) for r in ranges))
    return [x], dict(starts=starts, sizes=sizes, steps=steps), lambda x: x[np.ix_(*ranges)]


@sampler("pad")
def pad(random, dtype):
    x = some_array(random, dtype)
    padding = tuple(tuple(random.randint(0, 2) for _ in range(3)) for _ in x.shape)

    def reference(x):
        for axis, (_, _, gap) in enumerate(padding):
            x = np.insert(x, np.repeat(np.arange(1, x.shape[axis]), gap), 0, axis)
        return np.pad(x, [widths[:2] for widths in padding])

    return [x], {"padding": padding}, reference


@sampler("flip")
def flip(random, dtype):
    x = some_array(random, dtype)
    axes = some_axes(random, x.ndim)
    return [x], {"axes": axes}, lambda x: np.flip(x, axes)


@sampler("concatenate")
def concatenate(random, dtype):
    before, after = some_shape(random, most=1), some_shape(random, most=1)
    parts = [values(random, (*before, n, *after), dtype) for n in some_shape(random, 2)]
    return parts, {"axis": len(before)}, lambda *parts: np.concatenate(parts, len(before))


@sampler("iota", kinds="iu")
def iota(random, dtype):
    size = random.randint(0, 100)
    return [], {"size": size, "dtype": dtype}, lambda: np.arange(size)


@sampler("windows", "overlap_add", kinds="iufc")
def windows(name, random, dtype):
    shape = some_shape(random, 1, 2, sizes=(7, 5, 8))
    spec = tuple(
        Window(axis, random.randint(1, 3), random.randint(1, 3), random.randint(1, 2))
        for axis in some_axes(random, len(shape))
    )
    sources = np.arange(math.prod(shape)).reshape(shape)
    for axis, size, stride, dilation in spec:
        view = np.lib.stride_tricks.sliding_window_view(sources, (size - 1) * dilation + 1, axis)
        sources = view[..., ::dilation].take(range(0, view.shape[axis], stride), axis)
    if name == "windows":
        return [values(random, shape, dtype)], {"spec": spec}, lambda x: x.ravel()[sources]

    def reference(x):
        total = np.zeros(math.prod(shape), x.dtype)
        np.add.at(total, sources, x)
        return total.reshape(shape)

    return [values(random, sources.shape, dtype)], {"spec": spec, "shape": shape}, reference


# Reductions and contractions


def along_axes(reference, random, dtype, sizes=SIZES[:-1]):
    x = some_array(random, dtype, sizes=sizes)
    axes = some_axes(random, x.ndim)
    return [x], {"axes": axes}, lambda x: reference(x, axis=axes)


@sampler("reduce_sum", "reduce_prod")
def total(name, random, dtype):
    return along_axes(getattr(np, name.removeprefix("reduce_")), random, dtype, SIZES)


@sampler("reduce_max", "reduce_min", "pool_max", "pool_min", kinds="biuf")
def extremum(name, random, dtype):
    return along_axes(getattr(np, name[-3:]), random, dtype)


@sampler("softmax", "log_softmax", kinds="f")
def softmax(name, random, dtype):
    return along_axes(getattr(scipy.special, name), random, dtype)


@sampler("argmax", "argmin", kinds="biuf")
def position(name, random, dtype):
    x = some_array(random, dtype, sizes=SIZES[:-1])
    axis = random.randrange(x.ndim)
    return [x], {"axis": axis, "dtype": np.dtype(np.int32)}, lambda x: getattr(np, name)(x, axis)


@sampler("argsort", kinds="biuf")
def argsort(random, dtype):
    shape = *some_shape(random, most=1), random.choice([70, *SIZES])
    return [values(random, shape, dtype)], {}, lambda x: np.argsort(x, kind="stable")


@sampler("sort", kinds="biuf")
def sort(random, dtype):
    (x,), _, order = argsort(random, dtype)
    return [x], {}, lambda x: np.take_along_axis(x, order(x), -1)


@sampler("cumulative")
def cumulative(random, dtype):
    shape = *some_shape(random, most=1), random.choice([19, *SIZES]), *some_shape(random, most=1)
    axis, reverse = random.randrange(len(shape)), random.choice([False, True])
    combine = random.choice(list(combiners(dtype)))

    def reference(x):
        flipped = partial(np.flip, axis=axis if reverse else ())
        return flipped(combiners(dtype)[combine].accumulate(flipped(x), axis))

    params = {"axis": axis, "reverse": reverse, "combine": combine}
    return [values(random, shape, dtype)], params, reference


@sampler("dot")
def dot(random, dtype):
    # Each label is contracted, a row, a column or a batch axis.
    roles = random.choice([[0, 1, 2], [0, 1, 2, 3], [0], [1, 2], [0, 0, 1], [3, 0], [0, 1, 1, 2]])
    sizes = [random.choice((3, 17, *SIZES)) for _ in roles]

    def labels(*wanted):
        chosen = [label for label, role in enumerate(roles) if role in wanted]
        return tuple(random.sample(chosen, len(chosen)))

    spec = Spec(labels(0, 1, 3), labels(0, 2, 3), labels(1, 2, 3))
    operands = [values(random, [sizes[label] for label in side], dtype) for side in spec[:2]]
    params = {"spec": spec, "precision": "float32", "dtype": dtype}
    return operands, params, lambda x, y: np.einsum(x, spec.left, y, spec.right, spec.out)


@sampler("fft", kinds="c")
def fft(random, dtype):
    shape = *some_shape(random, most=1), random.choice([5, 1, 8, 17])
    return [values(random, shape, dtype)], {}, np.fft.fft


# Indexing


def some_indices(random, x):
    """Index arrays with repeats, and with positions out of range at both ends."""
    shape, rng = some_shape(random, most=2), generator(random)
    leading = x.shape[: random.randint(1, x.ndim)]
    return [np.asarray(rng.integers(-1, n + 1, shape), np.int32) for n in leading]


def positions_inside(x, indices):
    for source in np.ndindex(indices[0].shape):
        target = tuple(index[source] for index in indices)
        if all(0 <= i < n for i, n in zip(target, x.shape)):
            yield source, target


@sampler("gather")
def gather(random, dtype):
    def reference(x, *indices):
        out = np.zeros(indices[0].shape + x.shape[len(indices) :], x.dtype)
        for source, target in positions_inside(x, indices):
            out[source] = x[target]
        return out

    x = some_array(random, dtype)
    return [x, *some_indices(random, x)], {}, reference


@sampler("scatter")
def scatter(random, dtype):
    rules = combiners(dtype) | {"set": lambda old, new: new}
    combine = random.choice(list(rules))

    def reference(x, updates, *indices):
        out = x.copy()
        for source, target in positions_inside(x, indices):
            out[target] = rules[combine](out[target], updates[source])
        return out

    x = some_array(random, dtype)
    indices = some_indices(random, x)
    updates = values(random, indices[0].shape + x.shape[len(indices) :], dtype)
    return [x, updates, *indices], {"combine": combine, "unique": False}, reference


@sampler("dynamic_slice", "dynamic_update_slice")
def dynamic_window(name, random, dtype):
    x = some_array(random, dtype, sizes=(5, 4, 1, 7))
    sizes = tuple(random.randint(1, n) for n in x.shape[: random.randint(1, x.ndim)])
    starts = [np.array(random.randint(-1, 7), np.int32) for _ in sizes]

    def window(starts):
        firsts = (np.clip(start, 0, n - size) for start, n, size in zip(starts, x.shape, sizes))
        return tuple(slice(first, first + size) for first, size in zip(firsts, sizes))

    def updated(x, update, *starts):
        out = x.copy()
        out[window(starts)] = update
        return out

    if name == "dynamic_slice":
        return [x, *starts], {"sizes": sizes}, lambda x, *starts: x[window(starts)]
    return [x, values(random, x[window(starts)].shape, dtype), *starts], {}, updated


AUTOMATIC = [
    name
    for name, primitive in PRIMITIVES.items()
    if isinstance(primitive, gf.Elementwise) and name not in SAMPLERS | COVERED_ELSEWHERE
]
SAMPLED = sorted([*AUTOMATIC, *SAMPLERS])
