"""Applying a function to each element or slice, by `vmap`."""

import functools
import re
from collections.abc import Callable, Collection
from typing import Any

from genesis_fn.primitives.core import Array, ShapeError, canonical_axis, error, operand
from genesis_fn.primitives.promotion import broadcast_shapes
from genesis_fn.transforms.batching import vmap
from genesis_fn.typing import ArrayLike

from ._creation import asarray, indices
from ._shapes import squeeze

__all__ = ["apply_along_axis", "fromfunction", "vectorize"]

_CORE = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = re.compile(rf"{_CORE}(?:,{_CORE})*->{_CORE}(?:,{_CORE})*")


def _parse(signature: str) -> list[list[list[str]]]:
    """The names of the core axes of each argument, and of each result."""
    if not _SIGNATURE.fullmatch(text := signature.replace(" ", "")):
        raise error(ValueError, "vectorize", 'a signature like "(m,n),(n)->(m)"', repr(signature))
    return [
        [re.findall(r"\w+", core) for core in re.findall(_CORE, side)] for side in text.split("->")
    ]


def _match(what: str, values: list[Any], cores: list[list[str]], sizes: dict[str, int]) -> None:
    """Check the last axes of `values` against their names, and note the sizes of new names."""
    if len(values) != len(cores):
        raise error(TypeError, "vectorize", f"{len(cores)} {what}s", len(values))
    for x, core in zip(map(asarray, values), cores):
        own = zip(core, x.shape[x.ndim - len(core) :])
        if x.ndim < len(core) or any(sizes.setdefault(name, n) != n for name, n in own):
            raise error(ShapeError, "vectorize", f"{what} axes {core} with {sizes}", x.type, x)


def vectorize(
    pyfunc: Callable[..., Any],
    *,
    excluded: Collection[int | str] = frozenset(),
    signature: str | None = None,
) -> Callable[..., Any]:
    """`pyfunc`, broadcast over its arguments' leading axes.

    `signature`, such as "(m,n),(n)->(m)", names the last axes that `pyfunc` itself takes and gives.
    `excluded` arguments, by position or name, and those that are None, are passed as they are.
    """
    cores = None if signature is None else _parse(signature)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        if mapped := kwargs.keys() - set(excluded):
            raise error(
                TypeError, "vectorize", "only excluded arguments by keyword", sorted(mapped)
            )
        given = [n for n in range(len(args)) if n not in excluded]
        if cores and len(given) != len(cores[0]):
            raise error(TypeError, "vectorize", f"{len(cores[0])} arguments", len(given))
        named = dict(zip(given, cores[0])) if cores else {n: [] for n in given}
        named = {n: core for n, core in named.items() if args[n] is not None}
        arrays = [asarray(args[n]) for n in named]
        sizes: dict[str, int] = {}
        _match("argument", arrays, list(named.values()), sizes)

        def on_cores(*values: Array) -> Any:
            own = dict(zip(named, values))
            result = pyfunc(*(own.get(n, arg) for n, arg in enumerate(args)), **kwargs)
            if cores:
                _match(
                    "result",
                    list(result) if isinstance(result, tuple) else [result],
                    cores[1],
                    sizes,
                )
            return result

        batches = [x.shape[: x.ndim - len(core)] for x, core in zip(arrays, named.values())]
        shape = broadcast_shapes("vectorize", batches, *arrays)
        function: Callable[..., Any] = on_cores
        for back, size in enumerate(reversed(shape), 1):
            axes = [0 if len(own) >= back and own[-back] == size else None for own in batches]
            function = vmap(function, tuple(axes))
        stretching = [
            [n for n, size in enumerate(own) if size != shape[n - len(own)]] for own in batches
        ]
        return function(*map(squeeze, arrays, stretching))

    return vectorized


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Any:
    """`func1d` on each line of `arr` along `axis`; the axes of its result take that one's place."""
    x = operand(arr, "apply_along_axis")
    axis = canonical_axis("apply_along_axis", axis, x.ndim, x)
    function: Callable[..., Any] = lambda line: func1d(line, *args, **kwargs)  # noqa: E731
    for _ in range(axis + 1, x.ndim):
        function = vmap(function, -1, -1)
    for _ in range(axis):
        function = vmap(function)
    return function(x)


def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any
) -> Any:
    """The array of `function(i, j, ...)` for each position in `shape`."""
    return vectorize(functools.partial(function, **kwargs))(*indices(shape, dtype, sparse=True))
