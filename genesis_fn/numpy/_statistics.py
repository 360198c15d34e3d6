"""Quantiles, weighted moments, counts, and reductions that skip NaN."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from genesis_fn.primitives import complex as cx
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape as sh
from genesis_fn.primitives.core import Array, ArrayType, ShapeError, dtypes, error, operand
from genesis_fn.primitives.core.dtypes import INEXACT, INT32
from genesis_fn.primitives.reduce import other_axes
from genesis_fn.primitives.sorting import take_along
from genesis_fn.typing import ArrayLike, DTypeLike

from . import _reductions as reductions
from ._arguments import (
    Axes,
    as_axes,
    as_shape,
    common,
    expect_among,
    expect_ndim,
    inexact_operand,
    known,
    refuse_out,
    stretched,
)
from ._creation import asarray, linspace, meshgrid, ones_like, zeros
from ._indexing import as_index
from ._shapes import atleast_2d, concatenate, expand_dims, ravel, stack
from ._sorting import searchsorted, sort
from ._ufuncs import clip, sqrt, where

__all__ = [
    "average", "bincount", "corrcoef", "cov", "histogram", "histogram2d", "histogram_bin_edges",
    "histogramdd", "median", "nanargmax", "nanargmin", "nanmax", "nanmean", "nanmedian", "nanmin",
    "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "percentile",
    "quantile",
]  # fmt: skip

_Optional = ArrayLike | None
_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def _quantile(
    op: str, a: ArrayLike, q: Any, axis: Axes, out: None, method: str, keepdims: bool
) -> Array:
    refuse_out(op, out)
    expect_among(op, "method", method, *_METHODS)
    x = inexact_operand(a, op)
    wide = dtypes.accumulator(x.dtype)
    axes, shares = as_axes(op, axis, x.ndim, x), asarray(q, wide)
    expect_ndim(op, shares, 0, 1)
    kept = other_axes(x.ndim, axes)
    outer, n = [x.shape[own] for own in kept], math.prod(x.shape[own] for own in axes)
    rows = sort(ew.cast(sh.transpose(x, (*kept, *axes)), wide).reshape(*outer, n))
    count = (rows == rows).sum(-1, keepdims=True)
    place = ravel(shares) * ew.cast(count - 1, wide)
    below, above = ew.floor_p.bind(place), ew.ceil_p.bind(place)
    low, high = (take_along(rows, ew.cast(p, INT32), len(outer)) for p in (below, above))
    past = place - below
    if method == "linear":
        result = ew.select(below == above, low, low * (1 - past) + high * past)
    elif method == "nearest":
        result = ew.select(past <= 0.5, low, high)
    else:
        result = (low + high) / 2 if method == "midpoint" else low if method == "lower" else high
    valid = (count > 0) & (count == n if not op.startswith("nan") else True)
    result = where(valid & (ravel(shares) >= 0) & (ravel(shares) <= 1), result, math.nan)
    result = sh.move_axis(ew.cast(result, x.dtype), len(outer), 0).reshape((*shares.shape, *outer))
    return expand_dims(result, [own + shares.ndim for own in axes]) if keepdims else result


def _quantile_function(name: str, whole: int) -> Callable[..., Array]:
    def function(
        a: ArrayLike,
        q: Any,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        return _quantile(name, a, asarray(q) / whole, axis, out, method, keepdims)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"NumPy's `{name}`: the value below which `q` in {whole} of the data lie."
    return function


quantile, nanquantile = _quantile_function("quantile", 1), _quantile_function("nanquantile", 1)
percentile = _quantile_function("percentile", 100)
nanpercentile = _quantile_function("nanpercentile", 100)


def median(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """The middle value over `axis`, or the mean of the middle two."""
    return _quantile("median", a, 0.5, axis, out, "linear", keepdims)


def nanmedian(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """The median of the values that are not NaN."""
    return _quantile("nanmedian", a, 0.5, axis, out, "linear", keepdims)


def _skipping_nan(reduction: Callable[..., Array]) -> Callable[..., Array]:
    def function(a: ArrayLike, *args: Any, where: _Optional = None, **kwargs: Any) -> Array:
        x = operand(a, function.__name__)
        return reduction(x, *args, where=x == x if where is None else (x == x) & where, **kwargs)

    function.__name__ = function.__qualname__ = "nan" + reduction.__name__
    function.__doc__ = f"`{reduction.__name__}` of the values that are not NaN."
    return function


nansum, nanprod = _skipping_nan(reductions.sum), _skipping_nan(reductions.prod)
nanmean = _skipping_nan(reductions.mean)
nanvar, nanstd = _skipping_nan(reductions.var), _skipping_nan(reductions.std)


def _nan_extremum(
    highest: bool,
    a: ArrayLike,
    axis: Axes,
    out: None,
    keepdims: bool,
    initial: _Optional,
    mask: _Optional,
) -> Array:
    x, reduction = operand(a), reductions.max if highest else reductions.min
    if x.dtype not in INEXACT:
        return reduction(x, axis, out, keepdims, initial, mask)
    values = where(x == x, x, dtypes.extreme(x.dtype, not highest))
    result = reduction(values, axis, out, keepdims, initial, mask)
    if initial is not None:
        return result
    return ew.select((x == x).any(axis, keepdims=keepdims), result, ew.like(x, math.nan))


def nanmax(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: _Optional = None,
    where: _Optional = None,
) -> Array:
    """The largest value that is not NaN, or NaN if there is none."""
    return _nan_extremum(True, a, axis, out, keepdims, initial, where)


def nanmin(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: _Optional = None,
    where: _Optional = None,
) -> Array:
    """The smallest value that is not NaN, or NaN if there is none."""
    return _nan_extremum(False, a, axis, out, keepdims, initial, where)


def _first_match(x: Array, best: Array, axis: int | None, out: None, keepdims: bool) -> Array:
    found = x == best
    position = reductions.argmax(found, axis, out, keepdims)
    return ew.select(found.any(axis, keepdims=keepdims), position, ew.like(position, -1))


def nanargmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool = False
) -> Array:
    """The position of the largest value that is not NaN, or -1 if there is none."""
    return _first_match(operand(a), nanmax(a, axis, keepdims=True), axis, out, keepdims)


def nanargmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool = False
) -> Array:
    """The position of the smallest value that is not NaN, or -1 if there is none."""
    return _first_match(operand(a), nanmin(a, axis, keepdims=True), axis, out, keepdims)


def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: _Optional = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    """The weighted mean over `axis`, and with `returned` the sum of the weights."""
    (x, w), _ = common("average", (a, ones_like(a) if weights is None else weights), inexact=True)
    axes = as_axes("average", axis, x.ndim, x)
    if w.shape != x.shape:
        if w.shape != tuple(x.shape[own] for own in axes):
            expected = f"weights like {x.type}, or like its axes {axes}"
            raise error(ShapeError, "average", expected, w.type, w)
        order = sorted(range(w.ndim), key=axes.__getitem__)
        w = sh.broadcast(sh.transpose(w, order), x.shape, sorted(axes))
    dtype, w = x.dtype, ew.cast(w, dtypes.accumulator(w.dtype))
    total = w.sum(axes, keepdims=keepdims)
    result = ew.cast((x * w).sum(axes, keepdims=keepdims) / total, dtype)
    return (result, ew.cast(total, dtype)) if returned else result


def cov(
    m: ArrayLike,
    y: _Optional = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: _Optional = None,
    aweights: _Optional = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """The covariance matrix of the rows of `m` and `y`, or of the columns without `rowvar`."""
    tables = [inexact_operand(asarray(x, dtype), "cov") for x in (m, y) if x is not None]
    for table in tables:
        expect_ndim("cov", table, 1, 2)
    x = concatenate([atleast_2d(table if rowvar else table.T) for table in tables])
    weights = sh.full(ArrayType(x.shape[1:], dtypes.real_part(x.dtype)), 1)
    for given in (fweights, aweights):
        if given is not None:
            weights = weights * stretched("cov", asarray(given, weights.dtype), weights.shape)
    total, lost = weights.sum(), int(not bias) if ddof is None else ddof
    freedom = total - lost * (1 if aweights is None else (weights * aweights).sum() / total)
    gaps: Array = x - average(x, 1, weights, keepdims=True)
    return ((gaps * weights) @ cx.conj(gaps).T / freedom).squeeze()


def corrcoef(
    x: ArrayLike, y: _Optional = None, rowvar: bool = True, dtype: DTypeLike | None = None
) -> Array:
    """The matrix of Pearson's correlations, with the arguments of `cov`."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = sqrt(covariance.diagonal().real)
    result = covariance / spread[:, None] / spread
    return result if cx.is_complex(result) else clip(result, -1, 1)


def bincount(
    x: ArrayLike, weights: _Optional = None, minlength: int = 0, *, length: int | None = None
) -> Array:
    """How often each integer occurs, or the sum of its `weights`. Negative ones count as 0.

    Under `jit` give `length`, the size of the result; larger integers are dropped.
    """
    values = operand(x, "bincount")
    values = as_index(ew.cast(values, INT32) if values.dtype == dtypes.BOOL else values, "bincount")
    expect_ndim("bincount", values, 1, 1)
    if length is None:
        largest = known("bincount", values.max(initial=-1), "Pass length=n with a static n")
        length = max(minlength, int(largest) + 1)
    amounts = operand(1 if weights is None else weights, "bincount")
    amounts = ew.cast(amounts, INT32) if amounts.dtype == dtypes.BOOL else amounts
    totals: Array = zeros(length, amounts.dtype).at[clip(values, 0)].add(amounts, mode="drop")
    return totals


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: _Optional = None
) -> Array:
    """The edges of `bins` equal bins over `range`, which is that of `a` by default."""
    x = inexact_operand(a, "histogram")
    if isinstance(bins, str):
        raise error(NotImplementedError, "histogram", "a number of bins or their edges", repr(bins))
    if asarray(bins).ndim:
        return asarray(bins, x.dtype)
    low, high = (x.min(), x.max()) if range is None else (asarray(end, x.dtype) for end in range)
    margin = ew.cast(low == high, x.dtype) / 2
    edges: Array = linspace(low - margin, high + margin, as_shape("histogram", bins)[0] + 1)
    return edges


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: _Optional = None,
    density: bool | None = None,
) -> tuple[Array, Array]:
    """The count, weight or density of `a` in each bin, and the edges. The last bin is closed."""
    weights = None if weights is None else ravel(weights)
    counts, (edges,) = histogramdd(ravel(a)[:, None], [bins], [range], weights, density)
    return counts, edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: _Optional = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    """`histogram` for points that are rows. `bins` and `range` may differ between columns."""
    expect_ndim("histogramdd", points := inexact_operand(sample, "histogramdd"), 2, 2)
    count = points.shape[1]
    each = zip(
        points.T,
        bins if np.iterable(bins) else [bins] * count,
        range or [None] * count,
        strict=True,
    )
    edges = [histogram_bin_edges(*arguments) for arguments in each]
    places = tuple(
        where(x == own[-1], own.size - 1, searchsorted(own, x, "right")) - 1
        for x, own in zip(points.T, edges)
    )
    amounts = (
        ones_like(points[:, 0]) if weights is None else inexact_operand(weights, "histogramdd")
    )
    counts = zeros([own.size - 1 for own in edges], amounts.dtype)
    counts = counts.at[places].add(amounts, mode="drop", wrap_negative_indices=False)
    if density:
        widths = meshgrid(*(own[1:] - own[:-1] for own in edges), sparse=True, indexing="ij")
        counts = counts / counts.sum() / math.prod(widths)
    return counts, edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: _Optional = None,
    density: bool | None = None,
) -> tuple[Array, ...]:
    """`histogramdd` for two coordinates, giving the counts and each one's edges."""
    bins = [bins, bins] if hasattr(bins, "__len__") and len(bins) != 2 else bins
    counts, edges = histogramdd(stack([x, y], 1), bins, range, weights, density)
    return counts, *edges
