"""From equations to nodes: the value of a variable at an index.

A rule is a generator. It yields `(operand, index)` and is sent that operand's node, so a long
chain of equations needs no recursion. Views only change the index. An index may fall outside its
array under a `pad` or a `concatenate`; loads guard themselves, and the value is selected away.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeAlias

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import indexing, shape, windows
from genesis_fn.primitives.core import Atom, DType, Equation, Literal, Primitive, Shape, Var, dtypes
from genesis_fn.primitives.core.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, INT32
from genesis_fn.primitives.dot import dot_p
from genesis_fn.primitives.reduce import Reduction

from . import build
from . import index as ix
from .index import Index
from .nodes import FALSE, TRUE, Fold, Node, all_of, axes_of, constant, make, number
from .rows import along_row_p

Steps: TypeAlias = Generator[tuple[Atom, Index], Node, Node]
Rule: TypeAlias = Callable[..., Steps]
RULES: dict[Primitive, Rule] = {}
TINY, MOST_UNROLLED = 4, 16
LARGE_MATRIX = 1024


class Unfusable(Exception):
    """Two computations cannot share a kernel. The message says why, for `explain`."""


def unrolled_tail(shape: Shape, tiny: int = TINY) -> int:
    """How many trailing axes are so short that each position gets registers of its own."""
    count = 0
    while count < len(shape) and shape[-count - 1] <= tiny:
        if math.prod(shape[-count - 1 :]) > MOST_UNROLLED:
            break
        count += 1
    return count


def positions(leading: Sequence[Node], shape: Shape) -> list[Index]:
    """Indices that cover `shape`: `leading`, then every position along the remaining axes."""
    tails = itertools.product(*map(range, shape[len(leading) :]))
    return [(*leading, *map(ix.fixed, tail)) for tail in tails]


def folded_sizes(eq: Equation) -> list[int]:
    """The lengths of the axes that a reduction or a dot sums over; none for other ops."""
    sizes = eq.inputs[0].type.shape if eq.inputs else ()
    if isinstance(eq.primitive, Reduction):
        return [sizes[axis] for axis in eq.params["axes"]]
    if eq.primitive is dot_p:
        spec = eq.params["spec"]
        return [sizes[spec.left.index(label)] for label in spec.contracted]
    return []


def is_unrolled(eq: Equation, tiny: int = TINY) -> bool:
    """Whether `eq` is written out term by term, with no axis to fold."""
    sizes = folded_sizes(eq)
    return max(sizes, default=1) <= tiny and math.prod(sizes) <= MOST_UNROLLED


def on_tensor_cores(eq: Equation, tiny: int = TINY) -> bool:
    if eq.primitive is not dot_p or is_unrolled(eq, tiny):
        return False
    x, y = (atom.type for atom in eq.inputs)
    spec, out = eq.params["spec"], eq.outputs[0].type
    sizes = spec.sizes(x.shape, y.shape)
    kept = spec.out[: out.ndim - unrolled_tail(out.shape, tiny)]
    m, n = (math.prod(sizes[a] for a in side if a in kept) for side in (spec.rows, spec.columns))
    k = math.prod(folded_sizes(eq))
    large = min(m, n) > 1 and m * n >= 64 and k >= 8
    # Even with one row, only they keep up with the reading of a large 16-bit matrix.
    large |= x.dtype in HALVES and min(m * n, k) >= LARGE_MATRIX
    return large and (x.dtype in HALVES or x.dtype == FLOAT32) and out.dtype != FLOAT64


class Lowering:
    """Lowers variables for one kernel. Those in `inlined` are computed; `read` gives the rest."""

    def __init__(self, inlined: dict[Var, Equation], uses: Counter[Atom]) -> None:
        self.inlined, self.uses = inlined, uses
        self.axes: list[Node] = []  # offered to inner folds, so that they share loads and loops
        self.memo: dict[tuple[Atom, Index], Node] = {}
        self.tiny = TINY  # the longest axis that is unrolled
        self.recomputes = True  # whether an inlined dot is computed in other kernels as well

    def read(self, var: Var, index: Index) -> Node:
        shape = var.type.shape
        return build.load(var, ix.flatten(index, shape), ix.inside(index, shape))

    def recall(self, atom: Atom, index: Index) -> Node | None:
        if isinstance(atom, Literal):
            return constant(atom.array.data, atom.type.dtype)
        node = self.memo.get((atom, index))
        if node is None and atom not in self.inlined:
            node = self.memo[atom, index] = self.read(atom, index)
        return node

    def is_product(self, atom: Atom) -> bool:
        """Whether `atom` is a product that only its one user computes, so may stay unrounded."""
        eq = self.inlined.get(atom) if isinstance(atom, Var) else None
        return eq is not None and eq.primitive is ew.mul_p and self.uses[atom] == 1

    def remember(self, var: Var, index: Index, node: Node) -> None:
        self.memo[var, index] = node

    def at(self, atom: Atom, index: Index) -> Node:
        return self.run(_operand(atom, index))

    def run(self, steps: Steps) -> Node:
        stack: list[tuple[Steps, Any]] = [(steps, None)]
        node: Any = None
        while stack:
            try:
                request: Any = stack[-1][0].send(node)
            except StopIteration as done:
                node, request = done.value, stack.pop()[1]
                if request is not None:
                    self.remember(request[0], request[1], node)
                continue
            node = self.recall(*request)
            if node is None:
                stack.append((self.define(self.inlined[request[0]], request[1]), request))
        return node  # type: ignore[no-any-return]

    def define(self, eq: Equation, index: Index, folded: Index | None = None) -> Steps:
        """The rule for `eq`. A fold runs over the indices `folded`, if they are given."""
        if eq.primitive is dot_p:
            return _dot(self, eq, index, folded)
        if isinstance(eq.primitive, Reduction):
            return _reduce(self, eq, index, folded)
        if eq.primitive in RULES:
            return RULES[eq.primitive](*eq.inputs, index=index, out=eq.outputs[0], **eq.params)
        return _elementwise(self, eq, index)

    def pick_axes(self, sizes: Iterable[int], taken: Sequence[Node] = ()) -> Index:
        """For each size, the first of the kernel's axes that is not in use, or else a new one."""
        used, picked = set(axes_of(taken)), []
        for size in sizes:
            idle = (a for a in self.axes if a.size == size and a not in used)
            axis = next(idle, None) or ix.fresh(size)
            if axis is not ix.ZERO and axis not in self.axes:
                self.axes.append(axis)
            used.add(axis)
            picked.append(axis)
        return tuple(picked)


def lowers(primitive: Primitive) -> bool:
    fold = primitive is dot_p or isinstance(primitive, Reduction)
    return fold or primitive in RULES or primitive.triton is not None


def _operand(atom: Atom, index: Index) -> Steps:
    return (yield atom, index if atom.type.shape else ())


def _operands(atoms: Sequence[Atom], index: Index) -> Generator[Any, Node, list[Node]]:
    nodes = []
    for atom in atoms:
        nodes.append((yield from _operand(atom, index)))
    return nodes


def _elementwise(lowering: Lowering, eq: Equation, index: Index) -> Steps:
    dtype = eq.outputs[0].type.dtype
    args = yield from _operands(eq.inputs, index)
    if eq.primitive is ew.cast_p and dtype == FLOAT32 and args[0].applies(ew.cast_p):
        (x,), (source,) = eq.inputs, args[0].args
        if source.op == "dot" and x in lowering.inlined and lowering.uses[x] == 1:
            return source  # it is never stored, so it need not be rounded
    shared = args and args[-1].axes < args[0].axes
    if eq.primitive is ew.div_p and shared and dtypes.accumulator(dtype) == FLOAT32:
        return build.cast(_quotient(*(build.cast(x, FLOAT32) for x in args)), dtype)
    if eq.primitive in (ew.add_p, ew.sub_p) and dtype in (FLOAT32, FLOAT64):
        # Decided from the program and not by the assembler, so every kernel rounds alike.
        for side, atom in enumerate(eq.inputs):
            if isinstance(atom, Var) and lowering.is_product(atom):
                factors = yield from _operands(lowering.inlined[atom].inputs, index)
                terms = [*factors, args[1 - side]]
                if eq.primitive is ew.sub_p:
                    negated = 0 if side else 2
                    terms[negated] = build.apply(ew.neg_p, [terms[negated]], dtype)
                return make("fma", terms, None, dtype)
    return build.apply(eq.primitive, args, dtype, **eq.params)


def _quotient(x: Node, y: Node) -> Node:
    """`x / y` where many elements share `y`: a product with the reciprocal, then one correction.

    It rounds as a division does, without the branch that keeps a GPU from overlapping them.
    """

    def op(primitive: Primitive, *args: Node) -> Node:
        return build.apply(primitive, args, BOOL if primitive is ew.less_p else FLOAT32)

    def real(value: float) -> Node:
        return constant(value, FLOAT32)

    if (divisor := number(y)) is not None and 2.0**-60 < abs(divisor) < 2.0**60:
        # Two parts of the reciprocal, of one sign, so that zeros and infinities come through.
        mantissa, exponent = math.frexp(1 / divisor)
        high = math.ldexp(math.trunc(mantissa * 2**24), exponent - 24)
        if low := 1 / divisor - high:
            return make("fma", (x, real(high), op(ew.mul_p, x, real(low))), None, FLOAT32)
        return op(ew.mul_p, x, real(high))
    size = op(ew.abs_p, y)  # scaled, so that neither it nor its reciprocal is subnormal
    scale = build.select(op(ew.less_p, real(2.0**126), size), real(0.25), real(1))
    scale = build.select(op(ew.less_p, size, real(2.0**-126)), real(2.0**24), scale)
    if scale is not real(1):
        x, y = op(ew.mul_p, x, scale), op(ew.mul_p, y, scale)
    reciprocal = op(ew.div_p, real(1), y)
    rough = op(ew.mul_p, x, reciprocal)
    rest = make("fma", (rough, op(ew.neg_p, y), x), None, FLOAT32)
    fine = make("fma", (rest, reciprocal, rough), None, FLOAT32)
    # The correction turns an infinity into NaN, and can lose the sign of a zero.
    return build.select(op(ew.less_p, real(0), op(ew.abs_p, fine)), fine, rough)


def _folded_indices(
    lowering: Lowering, eq: Equation, index: Index, given: Index | None
) -> list[Index]:
    sizes = folded_sizes(eq)
    if is_unrolled(eq, lowering.tiny):
        return positions((), tuple(sizes))
    if given is not None:
        return positions(given, tuple(sizes))
    return positions(lowering.pick_axes(folded_leading(eq, lowering.tiny), index), tuple(sizes))


def folded_leading(eq: Equation, tiny: int = TINY) -> list[int]:
    """The lengths of the folded axes that are not unrolled."""
    sizes = folded_sizes(eq)
    if on_tensor_cores(eq, tiny):
        return sizes
    return sizes[: len(sizes) - unrolled_tail(tuple(sizes), tiny)]


def _wide(dtype: DType) -> DType:
    return INT32 if dtype == BOOL else dtypes.accumulator(dtype)


def _fold(
    combine: Primitive, terms: Sequence[Node], folded: Index, dtype: DType, products: bool
) -> Node:
    if dtype == BOOL:
        combine = ew.maximum_p if combine in (ew.add_p, ew.maximum_p) else ew.minimum_p
    total = terms[0]
    for term in terms[1:]:
        fuses = products and combine is ew.add_p and term.dtype in (FLOAT32, FLOAT64)
        if fuses and term.applies(ew.mul_p):
            total = make("fma", (*term.args, total), None, term.dtype)
        else:
            total = build.binary(combine, total, term)
    if axes := axes_of(folded):
        total = make("reduce", (total,), Fold(axes, combine), total.dtype)
    return build.cast(total, dtype)


def _reduce(lowering: Lowering, eq: Equation, index: Index, folded: Index | None) -> Steps:
    (x,), axes = eq.inputs, eq.params["axes"]
    assert isinstance(eq.primitive, Reduction)
    terms = []
    for inner in (indices := _folded_indices(lowering, eq, index, folded)):
        kept, summed = iter(index), iter(inner)
        full = tuple(next(summed if axis in axes else kept) for axis in range(x.type.ndim))
        terms.append(build.cast((yield x, full), _wide(x.type.dtype)))
    return _fold(eq.primitive.combine, terms, indices[0], x.type.dtype, lowering.is_product(x))


def _dot(lowering: Lowering, eq: Equation, index: Index, folded: Index | None) -> Steps:
    spec, dtype = eq.params["spec"], eq.outputs[0].type.dtype
    wide = _wide(dtypes.promote_types(eq.inputs[0].type.dtype, dtype))
    pairs = []
    for inner in _folded_indices(lowering, eq, index, folded):
        at = dict(zip((*spec.out, *spec.contracted), (*index, *inner)))
        x = yield eq.inputs[0], tuple(at[label] for label in spec.left)
        y = yield eq.inputs[1], tuple(at[label] for label in spec.right)
        pairs.append((x, y))
    sides = bool(x.axes - y.axes) + bool(y.axes - x.axes)
    if on_tensor_cores(eq, lowering.tiny) and sides >= 2 - (x.dtype in HALVES):
        recomputed = lowering.recomputes and folded is None
        fold = Fold(axes_of(inner), ew.add_p, eq.params["precision"], recomputed)
        if fold.axes <= x.axes & y.axes:
            return build.cast(make("dot", (x, y), fold, FLOAT32), dtype)
    products = [build.binary(ew.mul_p, build.cast(x, wide), build.cast(y, wide)) for x, y in pairs]
    return _fold(ew.add_p, products, inner, dtype, True)


def _rule(primitive: Primitive) -> Callable[[Rule], Rule]:
    return lambda rule: RULES.setdefault(primitive, rule)


@_rule(shape.reshape_p)
def _reshape(x: Atom, *, index: Index, out: Var, shape: Shape) -> Steps:
    return (yield x, ix.unflatten(ix.flatten(index, shape), x.type.shape))


@_rule(shape.transpose_p)
def _transpose(x: Atom, *, index: Index, out: Var, order: Shape) -> Steps:
    return (yield x, tuple(index[order.index(axis)] for axis in range(len(order))))


@_rule(shape.broadcast_p)
def _broadcast(x: Atom, *, index: Index, axes: Shape, **_: Any) -> Steps:
    return (yield x, tuple(index[axis] for axis in axes))


@_rule(shape.slice_p)
def _slice(x: Atom, *, index: Index, starts: Shape, steps: Shape, **_: Any) -> Steps:
    return (yield x, tuple(map(ix.shift, index, starts, steps)))


@_rule(shape.flip_p)
def _flip(x: Atom, *, index: Index, out: Var, axes: Shape) -> Steps:
    pairs = enumerate(zip(index, x.type.shape))
    return (yield x, tuple(ix.shift(i, n - 1, -1) if axis in axes else i for axis, (i, n) in pairs))


@_rule(shape.pad_p)
def _pad(x: Atom, *, index: Index, out: Var, padding: shape.Padding) -> Steps:
    steps = [ix.divide(ix.shift(i, -low), gap + 1) for i, (low, _, gap) in zip(index, padding)]
    inner = tuple(quotient for quotient, _ in steps)
    on_grid = (build.equal(remainder, ix.ZERO) for _, remainder in steps)
    valid = all_of(ix.inside(inner, x.type.shape), *on_grid)
    return (
        constant(0, x.type.dtype) if valid is FALSE else build.zero_unless(valid, (yield x, inner))
    )


@_rule(shape.concatenate_p)
def _concatenate(*parts: Atom, index: Index, out: Var, axis: int) -> Steps:
    result, start = None, 0
    for part in parts:
        inner, size = ix.shift(index[axis], -start), part.type.shape[axis]
        if ix.inside([inner], [size]) is not FALSE:
            node = yield part, shape.replaced(index, axis, inner)
            result = node if result is None else build.select(ix.nonnegative(inner), node, result)
        start += size
    return result or constant(0, out.type.dtype)


@_rule(shape.iota_p)
def _iota(*, index: Index, out: Var, size: int, dtype: DType) -> Steps:
    yield from ()
    exact = dtype if build.fits(index[0], dtype) else dtypes.INT64
    return build.cast(build.value(index[0], exact), dtype)


@_rule(windows.windows_p)
def _windows(x: Atom, *, index: Index, out: Var, spec: windows.Windows) -> Steps:
    inner = list(index[: x.type.ndim])
    for window, offset in zip(spec, index[x.type.ndim :]):
        parts = (inner[window.axis], window.stride), (offset, window.dilation)
        inner[window.axis] = ix.affine(parts)
    return (yield x, tuple(inner))


@_rule(along_row_p)
def _along_row(x: Atom, *, index: Index, out: Var, how: str) -> Steps:
    axis = index[-1]
    plain = axis.op == "axis" and axis.size == x.type.shape[-1] and not axis.sequential
    if not plain or axis in axes_of(index[:-1]):
        raise Unfusable("it needs whole rows")
    return make("along", ((yield x, index), axis), how, x.type.dtype)


@_rule(indexing.checked_index_p)
def _checked_index(x: Atom, *, index: Index, out: Var, size: int, site: Any) -> Steps:
    node = yield x, index
    known = build.as_index(node)
    if known is not None and ix.inside([known], [size]) is TRUE:
        return node
    return make("checked", (node, ix.inside(index, x.type.shape)), (size, site), node.dtype)


def target_of(
    indices: Sequence[Atom], shape: Shape, index: Index
) -> Generator[Any, Node, tuple[Index, Node]]:
    """Where element `index` of a gather or a scatter is in its array, and whether it is inside."""
    rank = indices[0].type.ndim
    nodes = yield from _operands(indices, index[:rank])
    found = [build.position(node, size) for node, size in zip(nodes, shape)]
    return (*(i for i, _ in found), *index[rank:]), all_of(*(valid for _, valid in found))


@_rule(indexing.gather_p)
def _gather(x: Atom, *indices: Atom, index: Index, out: Var) -> Steps:
    source, valid = yield from target_of(indices, x.type.shape, index)
    return build.zero_unless(valid, (yield x, source))


def window_starts(
    starts: Sequence[Atom], shape: Shape, sizes: Shape
) -> Generator[Any, Node, list[Node]]:
    """The clamped start of a dynamic window along every axis."""
    firsts = [ix.ZERO] * len(shape)
    for axis, start in enumerate((yield from _operands(starts, ()))):
        if room := shape[axis] - sizes[axis]:
            start = build.cast(start, dtypes.promote_types(start.dtype, INT32))
            start = build.binary(ew.maximum_p, start, constant(0, start.dtype))
            last = constant(min(room, dtypes.extreme(start.dtype, True)), start.dtype)
            firsts[axis] = build.bounded(build.binary(ew.minimum_p, start, last), room + 1)
    return firsts


def offset_by(index: Index, firsts: Sequence[Node], sign: int = 1) -> Index:
    return tuple(ix.affine([(i, 1), (first, sign)]) for i, first in zip(index, firsts))


@_rule(indexing.dynamic_slice_p)
def _dynamic_slice(x: Atom, *starts: Atom, index: Index, out: Var, sizes: Shape) -> Steps:
    firsts = yield from window_starts(starts, x.type.shape, sizes)
    return (yield x, offset_by(index, firsts))


@_rule(indexing.dynamic_update_slice_p)
def _dynamic_update(x: Atom, update: Atom, *starts: Atom, index: Index, out: Var) -> Steps:
    sizes = update.type.shape
    inner = offset_by(index, (yield from window_starts(starts, x.type.shape, sizes)), -1)
    new = yield update, tuple(ix.ZERO if size == 1 else i for i, size in zip(inner, sizes))
    return build.select(ix.inside(inner, sizes), new, (yield x, index))
