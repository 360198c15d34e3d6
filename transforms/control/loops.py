"""`scan`, `while_loop`, `fori_loop` and `map`, over pytrees."""

from collections.abc import Callable
from typing import Any, NamedTuple

from genesis_fn.primitives.core import (
    Array,
    ShapeError,
    Tracer,
    error,
    operand,
    state,
    unwrap,
    wrap,
)
from genesis_fn.primitives.core.dtypes import BOOL, KIND
from genesis_fn.primitives.core.errors import TracerError
from genesis_fn.primitives.core.sizes import as_size
from genesis_fn.primitives.promotion import promote
from genesis_fn.primitives.shape import concatenate, reshape, slice_axis

from ..batching import vmap
from ..closures import Closure
from ..pytrees import Flat, take_apart
from .agreement import common_kinds, converted, stable_carry
from .binding import bind_scan, bind_while, row_type


class _Counted(NamedTuple):
    i: Array
    value: Any


def _length(op: str, xs: Flat, length: int | None) -> int:
    sizes = {} if length is None else {as_size(length): "length"}
    for leaf, x in enumerate(xs.arrays):
        if not x.shape:
            raise error(ShapeError, op, f"an axis to loop over in {xs.label(leaf)}", x.type)
        if x.shape[0] not in sizes:
            sizes[x.shape[0]] = f"{xs.label(leaf)} ({x.type})"
    if not sizes:
        raise error(ValueError, op, "arrays to loop over, or a length", "neither")
    if len(sizes) > 1 or min(sizes) < 0:
        got = " and ".join(f"{size} for {name}" for size, name in sizes.items())
        raise error(ShapeError, op, "one length that is not negative", got)
    return next(iter(sizes))


def _carry_and_row(op: str, result: Any) -> tuple[Flat, Flat]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise error(TypeError, op, "the body to return a (carry, y) pair", repr(result))
    return take_apart(op, result[0], "carry"), take_apart(op, result[1], "y")


def _python_scan(f: Callable[..., Any], carry: Flat, xs: Flat, length: int, reverse: bool) -> Any:
    rows, order = [], -1 if reverse else 1
    for step in range(length)[::order]:
        x = xs.rebuild(reshape(slice_axis(x, 0, step, 1), x.shape[1:]) for x in xs.arrays)
        carry, row = _carry_and_row("scan", f(carry.rebuild(carry.arrays), x))
        rows.append(row)
    kinds = common_kinds("scan", rows, [f"step {step}" for step in range(length)])
    rows = [converted(row, kinds) for row in rows[::order]]
    columns = zip(*(_narrowed(row).arrays for row in rows))
    ys = [concatenate([reshape(y, (1, *y.shape)) for y in column], 0) for column in columns]
    return carry.rebuild(carry.arrays), rows[0].rebuild(ys)


def _narrowed(row: Flat) -> Flat:
    """Only a scalar keeps 64 bits while it is weak, and rows are about to be stacked."""
    return row._replace(arrays=[operand(wrap(y, weak)) for y, weak in zip(row.arrays, row.weak)])


def _scan(
    op: str, f: Callable[..., Any], init: Any, xs: Any, length: int | None, **params: bool
) -> tuple[Any, Any]:
    start, arrays = take_apart(op, init, "carry"), take_apart(op, xs, "xs")
    length = _length(op, arrays, length)
    if state.settings.jit_disabled and length:
        return _python_scan(f, start, arrays, length, params["reverse"])  # type: ignore[no-any-return]
    count = len(start.arrays)
    results: list[Flat] = []

    def trace(carry: Flat) -> tuple[Closure, Flat]:
        def body(*values: Array) -> list[Array]:
            result = f(carry.as_arguments(values[:count]), arrays.as_arguments(values[count:]))
            results[:] = _carry_and_row(op, result)
            return results[0].arrays + _narrowed(results[1]).arrays

        types = [x.type for x in carry.arrays] + [row_type(x) for x in arrays.arrays]
        return Closure.of(body, types, op), results[0]

    body, start = stable_carry(op, start, trace)
    final, ys = bind_scan(body, start.arrays, arrays.arrays, length=length, **params)
    return start.rebuild(final), results[1].rebuild(ys)


def _expect_unroll(op: str, unroll: Any) -> None:
    if not isinstance(unroll, int) or unroll < 0:
        raise error(ValueError, op, "a bool or a count as unroll", repr(unroll))


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`; give the last carry and the `y`s.

    `f` is traced, not run for each row. `unroll` is a hint that never changes the result.
    """
    _expect_unroll("scan", unroll)
    return _scan("scan", f, init, xs, length, reverse=bool(reverse), bounded=False)


def _while_loop(
    op: str, cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init: Any
) -> Any:
    def decision(carry: Any) -> Array:
        result = take_apart(op, cond_fun(carry), "result")
        if not result.structure.is_leaf() or result.types[0] != ((), BOOL):
            got = result.structure.unflatten(result.types)
            raise error(TypeError, op, "cond_fun to return a bool scalar", got)
        return result.arrays[0]

    while state.settings.jit_disabled:
        running = decision(init)
        try:
            if not running:
                return init
        except TracerError:  # under vmap, each lane has its own answer
            break
        init = body_fun(init)

    def trace(carry: Flat) -> tuple[Closure, Flat]:
        results = []

        def body(*values: Array) -> list[Array]:
            results.append(take_apart(op, body_fun(carry.as_arguments(values)), "carry"))
            return results[0].arrays

        return Closure.of(body, [x.type for x in carry.arrays], op), results[0]

    body, start = stable_carry(op, take_apart(op, init, "carry"), trace)
    types = [x.type for x in start.arrays]
    test = Closure.of(lambda *values: [decision(start.as_arguments(values))], types, op)
    return start.rebuild(bind_while(test, body, start.arrays))


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """Apply `body_fun` to a value for as long as `cond_fun` of it is true.

    Reverse mode works: it keeps O(log n) carries and repeats steps O(log n) times.
    """
    return _while_loop("while_loop", cond_fun, body_fun, init_val)


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """Run `value = body_fun(i, value)` for `i` in `range(lower, upper)`, which may be traced."""
    _expect_unroll("fori_loop", 1 if unroll is None else unroll)
    bounds = [unwrap(bound, "fori_loop")[0] for bound in (lower, upper)]
    if any(x.shape or KIND[x.dtype] not in "iu" for x in bounds):
        got = " and ".join(str(operand(bound).type) for bound in (lower, upper))
        raise error(TypeError, "fori_loop", "integer scalars as bounds", got)
    (first, last), weak = promote("fori_loop", [lower, upper])

    def step(carry: _Counted) -> _Counted:
        return _Counted(carry.i + 1, body_fun(carry.i, carry.value))

    start = _Counted(wrap(first, weak), init_val)
    if any(isinstance(x, Tracer) for x in bounds):
        return _while_loop("fori_loop", lambda c: c.i < wrap(last, weak), step, start).value
    length = max(0, bounds[1].item() - bounds[0].item())
    params = {"reverse": False, "bounded": False}
    return _scan("fori_loop", lambda c, _: (step(c), None), start, None, length, **params)[0].value


def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """`f` on each row of `xs`, one at a time or `batch_size` at a time, in bounded memory."""
    if batch_size is not None:
        return vmap(f, chunk_size=batch_size or None)(xs)
    return _scan("map", lambda _, x: (None, f(x)), None, xs, None, reverse=False, bounded=True)[1]
