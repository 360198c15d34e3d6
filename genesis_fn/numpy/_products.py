"""Matrix and tensor products. Each is one labelled `dot`, or a chain of them."""

import functools
import string
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

from genesis_fn.placement import as_precision
from genesis_fn.primitives import complex as cx
from genesis_fn.primitives import dot as contraction
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import Array, ArrayType, DType, ShapeError, dtypes, error, operand
from genesis_fn.primitives.indexing import gather
from genesis_fn.primitives.reduce import reduce_sum
from genesis_fn.typing import ArrayLike, DTypeLike

from ._arguments import as_axes, common, expect_ndim, refuse_out, weaken
from ._shapes import expand_dims, moveaxis, ravel, stack
from ._widening import warn_if_widened

__all__ = [
    "cross", "dot", "einsum", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "vdot",
    "vecdot", "vecmat",
]  # fmt: skip

_Labels = Sequence[Hashable]


class _Term(NamedTuple):
    array: Array
    labels: _Labels

    def summed_to(self, needed: _Labels) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Term(reduce_sum(self.array, axes), [a for a in self.labels if a in needed])

    def without_repeats(self) -> "_Term":
        """The diagonal of the axes that share a label."""
        x, labels = self
        distinct = list(dict.fromkeys(labels))
        if len(distinct) == len(labels):
            return self
        shape = [x.shape[labels.index(label)] for label in distinct]
        return _Term(gather(x, [sh.iota(shape, distinct.index(a)) for a in labels]), distinct)


def _squeezed(op: str, terms: Sequence[_Term], rigid: _Labels) -> list[_Term]:
    """`terms` without the axes of size 1 that broadcast; `rigid` labels may not."""
    sizes: dict[Hashable, int] = {}
    for x, labels in terms:
        for label, n in zip(labels, x.shape):
            other = sizes.setdefault(label, n)
            if other != n and (label in rigid or 1 not in (other, n)):
                got = " and ".join(str(term.array.type) for term in terms)
                expected = f"paired axes of one size, not {other} and {n}"
                raise error(ShapeError, op, expected, got, *(term.array for term in terms))
            sizes[label] = n if other == 1 else other
    result = []
    for x, labels in terms:
        kept = [label for label, n in zip(labels, x.shape) if n == sizes[label]]
        result.append(_Term(sh.reshape(x, [sizes[label] for label in kept]), kept))
    return result


def _pair(left: _Term, right: _Term, out: _Labels, precision: str | None, dtype: DType) -> Array:
    left = left.summed_to([*right.labels, *out])
    right = right.summed_to([*left.labels, *out])
    shared = dtypes.promote_types(left.array.dtype, right.array.dtype)
    x, y = ew.cast(left.array, shared), ew.cast(right.array, shared)
    if shared == dtypes.BOOL:  # counted in integers, so that no backend needs a bool matmul
        x, y = ew.cast(x, dtypes.INT32), ew.cast(y, dtypes.INT32)
        return ew.cast(contraction.dot(x, y, (left.labels, right.labels, out), precision), dtype)
    return contraction.dot(x, y, (left.labels, right.labels, out), precision, dtype)


def _path(terms: Sequence[_Term], out: _Labels, optimize: Any) -> Any:
    """Which terms to contract at each step. The product joins the end of the list."""
    if len(terms) < 3:
        return [tuple(range(len(terms)))]
    import opt_einsum

    symbols: dict[Hashable, str] = {}
    *inputs, output = (
        "".join(symbols.setdefault(a, opt_einsum.get_symbol(len(symbols))) for a in labels)
        for labels in (*(term.labels for term in terms), out)
    )
    # Any size will do for a symbolic one: the order of contraction does not change the result.
    shapes = [tuple(n if isinstance(n, int) else 64 for n in term.array.shape) for term in terms]
    spec = f"{','.join(inputs)}->{output}"
    return opt_einsum.contract_path(spec, *shapes, shapes=True, optimize=optimize)[0]


def _contract(
    op: str,
    values: Sequence[Any],
    labels: Sequence[_Labels],
    out: _Labels,
    precision: Any,
    preferred: DTypeLike | None,
    rigid: _Labels = (),
    optimize: Any = "auto",
) -> Array:
    arrays, weak = common(op, values)
    warn_if_widened(op, values, arrays)
    dtype = arrays[0].dtype if preferred is None else dtypes.as_dtype(preferred)
    terms = _squeezed(op, list(map(_Term, arrays, labels)), rigid)
    terms = [term.without_repeats() for term in terms]
    for positions in _path(terms, out, optimize):
        chosen = [terms[n] for n in sorted(positions)]
        terms = [term for n, term in enumerate(terms) if n not in positions]
        product = chosen.pop(0)
        while chosen:
            other = chosen.pop(0)
            later = [a for term in (*terms, *chosen) for a in term.labels]
            own = dict.fromkeys((*product.labels, *other.labels))
            kept = [a for a in own if a in later or a in out] if terms or chosen else out
            product = _Term(_pair(product, other, kept, as_precision(precision), dtype), kept)
        terms.append(product)
    x, order = _Term(ew.cast(terms[0].array, dtype), terms[0].labels).summed_to(out)
    return weaken(sh.transpose(x, [order.index(a) for a in out]), weak and preferred is None)


def _batch(count: int) -> list[int]:
    """Labels for leading axes, which line up from the right."""
    return list(range(-count, 0))


def _batched(
    op: str, a: ArrayLike, b: ArrayLike, cores: Sequence[str], precision: Any, preferred: Any
) -> Array:
    """A product over the last axes, named by `cores`, that broadcasts over the others."""
    arrays = [x if isinstance(x, Array) else operand(x, op) for x in (a, b)]
    for x, core in zip(arrays, cores):
        expect_ndim(op, x, len(core))
    counts = [x.ndim - len(core) for x, core in zip(arrays, cores)]
    *labels, out = ([*_batch(n), *core] for n, core in zip((*counts, max(counts)), cores))
    return _contract(op, arrays, labels, out, precision, preferred, rigid=["k"])


def _ndim(x: ArrayLike) -> int:
    return getattr(x, "ndim", 0)


def _plain_labels(x: ArrayType, y: ArrayType) -> tuple[_Labels, ...] | None:
    """The labels of a matmul that needs no promotion or broadcasting, which saves eager time."""
    (left, dtype), (right, other) = x, y
    if dtype != other or dtype == dtypes.BOOL or len(left) < 2 or len(right) < 2:
        return None
    fits = left[-1] == right[-2] and right[:-2] in ((), left[:-2])
    return _matmul_labels(len(left) - 1, len(right) - 2) if fits else None


@cache
def _matmul_labels(rows: int, batch: int) -> tuple[_Labels, ...]:
    return (*range(rows), "k"), (*range(batch), "k", "j"), (*range(rows), "j")


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`a @ b`: the matrix product over the last two axes, broadcast over the others."""
    if isinstance(a, Array) and isinstance(b, Array) and not (a.weak_type or b.weak_type):
        labels = _plain_labels(a.type, b.type)
        if labels and preferred_element_type is None:
            return contraction.dot(a, b, labels, as_precision(precision))
    row, column = "i" * (_ndim(a) > 1), "j" * (_ndim(b) > 1)
    cores = row + "k", "k" + column, row + column
    return _batched("matmul", a, b, cores, precision, preferred_element_type)


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Matrices times vectors, broadcast over the leading axes."""
    return _batched("matvec", x1, x2, ("ik", "k", "i"), None, None)


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Conjugated vectors times matrices, broadcast over the leading axes."""
    return _batched("vecmat", cx.conj(operand(x1, "vecmat")), x2, ("k", "kj", "j"), None, None)


def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The sum of `conj(x1) * x2` along `axis`."""
    x, y = moveaxis(x1, axis, -1).conj(), moveaxis(x2, axis, -1)
    return _batched("vecdot", x, y, ("k", "k", ""), precision, preferred_element_type)


def _over_axes(op: str, a: ArrayLike, b: ArrayLike, axes: Any, *options: Any) -> Array:
    first, second = (as_axes(op, own, _ndim(x), x) for own, x in zip(axes, (a, b), strict=True))
    if len(first) != len(second):
        raise error(ValueError, op, "as many axes of one operand as of the other", axes)
    left, paired = range(_ndim(a)), dict(zip(second, first))
    right = [paired.get(axis, len(left) + axis) for axis in range(_ndim(b))]
    out = [label for label in (*left, *right) if label not in first]
    return _contract(op, (a, b), (left, right), out, options[0], options[1], rigid=first)


def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The sum of products over `axes`: a pair of lists, or a count of last and first axes."""
    if isinstance(axes, int):
        axes = range(-axes, 0), range(axes)
    return _over_axes("tensordot", a, b, axes, precision, preferred_element_type)


def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The sum of products over the last axis of `a` and the last but one of `b`."""
    axes = (-1, -min(_ndim(b), 2)) if _ndim(a) and _ndim(b) else ((), ())
    return _over_axes("dot", a, b, axes, precision, preferred_element_type)


def inner(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The sum of products over the last axis of each."""
    axes = (-1, -1) if _ndim(a) and _ndim(b) else ((), ())
    return _over_axes("inner", a, b, axes, precision, preferred_element_type)


def vdot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The sum of `conj(a) * b` over all elements."""
    return _over_axes("vdot", ravel(a).conj(), ravel(b), (0, 0), precision, preferred_element_type)


def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """The matrix of products of each element of `a` with each of `b`."""
    refuse_out("outer", out)
    return expand_dims(ravel(a), 1) * ravel(b)


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a copy of `b` scaled by each element of `a`."""
    count = max(_ndim(a), _ndim(b))
    x, y = (expand_dims(v, range(count - _ndim(v))) for v in (a, b))
    blocks = expand_dims(x, range(1, 2 * count, 2)) * expand_dims(y, range(0, 2 * count, 2))
    return blocks.reshape([m * n for m, n in zip(x.shape, y.shape)])


def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """The cross product of vectors with 3 components, or with 2, where the third is 0."""
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if not {len(u), len(v)} <= {2, 3}:
        raise error(ShapeError, "cross", "vectors of 2 or 3 components", (len(u), len(v)), u, v)
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    x, y = ([*w, 0][:3] for w in (u, v))
    return stack([x[n - 2] * y[n - 1] - x[n - 1] * y[n - 2] for n in range(3)], axisc)


def _term_labels(term: Sequence[Any], ndim: int) -> list[Hashable]:
    """A term's labels, with `...` spelled out for an array of `ndim` axes."""
    if ... not in term:
        return list(term)
    position = term.index(...)
    return [*term[:position], *_batch(ndim - len(term) + 1), *term[position + 1 :]]


@functools.lru_cache(maxsize=1024)
def _parse(subscripts: str) -> tuple[list[list[Any]], list[Any] | None]:
    def parse_term(text: str) -> list[Any]:
        before, dots, after = text.partition("...")
        if not all(letter.isalpha() or letter in string.digits for letter in before + after):
            raise error(ValueError, "einsum", "letters and at most one ... in a term", repr(text))
        return [*before, *([...] if dots else []), *after]

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    return [parse_term(text) for text in inputs.split(",")], parse_term(output) if arrow else None


def einsum(
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """A sum of products in Einstein's notation: `einsum("bij,bjk->bik", x, y)`.

    Operands may instead alternate with lists of axis numbers. `optimize` is opt_einsum's.
    """
    refuse_out("einsum", out)
    if operands and isinstance(operands[0], str):
        values, (terms, output) = operands[1:], _parse(operands[0])
    else:
        values, terms = operands[:-1:2], list(operands[1::2])
        output = operands[-1] if len(operands) % 2 else None
    if not values or len(terms) != len(values):
        raise error(ValueError, "einsum", f"{len(terms) or 'some'} operands", len(values))
    labels = [_term_labels(term, _ndim(x)) for term, x in zip(terms, values)]
    for own, x in zip(labels, values):
        if len(own) != _ndim(x):
            raise error(ShapeError, "einsum", f"{len(own)} axes for {own}", operand(x).type, x)
    if output is None:
        named = [label for term in terms for label in term if label is not ...]
        output = [..., *sorted(label for label in named if named.count(label) == 1)]
    hidden = max(len(own) - len(term) + 1 if ... in term else 0 for own, term in zip(labels, terms))
    result = _term_labels(output, hidden + len(output) - 1)
    if len(set(result)) < len(result) or not set(result) <= set().union(*labels):
        raise error(ValueError, "einsum", "output labels that are distinct and in an input", output)
    options = precision, preferred_element_type
    return _contract("einsum", values, labels, result, *options, optimize=optimize)
