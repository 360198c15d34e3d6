"""`grad`, `value_and_grad`, `vjp` and `jvp`, over pytrees."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from genesis_fn.primitives.core import Weak, error, scalar, wrap
from genesis_fn.primitives.core.dtypes import INEXACT, KIND
from genesis_fn.primitives.core.errors import user_facing

from .forward import DualTrace, flat_jvp
from .linear_map import LinearMap, all_dense, directions
from .pytrees import (
    FlatFunction,
    argument_positions,
    flatten,
    take_apart,
    unflatten_sorted,
    with_arguments,
)
from .reverse import Tape, flat_vjp


def released(aux: Any, trace: Tape | DualTrace) -> Any:
    """`aux` without the trace's tracers. Its leaves need not be arrays."""
    leaves, structure = flatten(aux)
    freed = (
        Weak(trace.primal(x.value)) if isinstance(x, Weak) else trace.primal(x) for x in leaves
    )
    return unflatten_sorted(structure, freed)


@user_facing
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fun(*primals), pullback[, aux])`; `pullback(cotangent)` gives one cotangent an argument."""
    inputs, tape = take_apart("vjp", (primals, {}), fun), Tape("vjp")
    flat = FlatFunction("vjp", fun, inputs, has_aux)
    results, pull = flat_vjp(flat, inputs.arrays, tape=tape)

    pair = flat.result.rebuild(results), LinearMap("vjp", pull, flat.result, inputs)
    return (*pair, released(flat.aux, tape)) if has_aux else pair


@user_facing
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`(fun(*primals), its derivative along tangents[, aux])`."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        got = f"{type(primals).__name__} and {type(tangents).__name__}"
        raise error(TypeError, "jvp", "primals and tangents as tuples", got)
    inputs, trace = take_apart("jvp", (tuple(primals), {}), fun), DualTrace("jvp")
    flat = FlatFunction("jvp", fun, inputs, has_aux)
    given = directions("jvp", "tangent", (tuple(tangents), {}), inputs)
    results, pushed = flat_jvp(flat, inputs.arrays, given, trace)
    pair = flat.result.rebuild(results), flat.result.rebuild(all_dense(pushed, results))
    return (*pair, released(flat.aux, trace)) if has_aux else pair


class Differentiated:
    """A call of `fun`, as a flat function of the arguments `argnums`."""

    def __init__(
        self,
        op: str,
        fun: Callable[..., Any],
        argnums: int | Sequence[int],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        has_aux: bool,
        allow_int: bool = False,
    ) -> None:
        self.single = isinstance(argnums, int)
        self.positions = argument_positions(op, argnums, len(args))
        self.distinct = distinct = list(dict.fromkeys(self.positions))
        self.inputs = inputs = take_apart(op, ([args[n] for n in distinct], {}), fun, distinct)
        for leaf, x in enumerate(inputs.arrays):
            if x.dtype not in INEXACT and not allow_int:
                got = f"{inputs.types[leaf]}; convert it, or write 2.0 for 2"
                raise error(TypeError, op, f"a floating {inputs.label(leaf)}", got)
        self.flat = FlatFunction(op, with_arguments(fun, distinct, args, kwargs), inputs, has_aux)

    def by_argument(self, leaves: Sequence[Any]) -> Any:
        """One value for each input leaf, arranged as `argnums` asked."""
        by_position = dict(zip(self.distinct, self.inputs.structure.unflatten(leaves)[0]))
        trees = tuple(by_position[n] for n in self.positions)
        return trees[0] if self.single else trees


def value_and_grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives `fun`'s scalar result and its gradient for the arguments `argnums`.

    With `has_aux`, `fun` returns `(result, aux)` and the new function `((result, aux), gradient)`.
    """

    @user_facing
    @wraps(fun, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = Differentiated("grad", fun, argnums, args, kwargs, has_aux, allow_int)
        inputs, flat, tape = call.inputs, call.flat, Tape("grad")
        results, pullback = flat_vjp(flat, inputs.arrays, tape=tape)
        if not flat.result.structure.is_leaf():
            got = f"{flat.result.structure}; pass has_aux=True to return more"
            raise error(TypeError, "grad", "the function to return one scalar", got)
        (result,) = results
        if result.shape or KIND[result.dtype] != ("c" if holomorphic else "f"):
            expected = f"the function to return a {'complex' if holomorphic else 'floating'} scalar"
            raise error(TypeError, "grad", expected, result.type, *flat.result.arrays)
        pulled = pullback([scalar(1, result.dtype)])
        gradients = call.by_argument(list(map(wrap, all_dense(pulled, inputs.arrays), inputs.weak)))
        value = flat.result.rebuild(results)
        return (value, released(flat.aux, tape)) if has_aux else value, gradients

    return value_and_gradient


def grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """A function that gives the gradient of `fun`, or `(gradient, aux)` with `has_aux`."""
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @user_facing
    @wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient
