"""The edge of the API, where users' pytrees become flat lists of arrays and back."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from inspect import Parameter, signature
from typing import Any, NamedTuple, TypeAlias

import optree

from genesis_fn.primitives.core import Array, ArrayType, Tracer, error, unwrap, wrap
from genesis_fn.primitives.core.dtypes import UINT32

NAMESPACE = "genesis_fn"
Structure: TypeAlias = optree.PyTreeSpec

flatten: Callable[..., tuple[list[Any], Structure]] = partial(
    optree.tree_flatten, namespace=NAMESPACE
)


class Packed:
    """An array, such as one of typed keys, that is stored as another with a short last axis.

    Transformations see a node around that storage. Users see a leaf, and never that axis.
    """

    __slots__ = ()


def _with_sorted_keys(node: Any) -> Any:
    if type(node) is not dict:
        return node
    return {key: node[key] for key in optree.utils.total_order_sorted(node)}


def unflatten_sorted(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Dicts come out sorted, so what a traced function does cannot depend on insertion order."""
    return structure.traverse(leaves, _with_sorted_keys)


def leaf_paths(structure: Structure) -> list[str]:
    """Each leaf's path, such as `['layers'][0].weight`."""
    return [accessor.codify("") for accessor in structure.accessors()]


class Label(NamedTuple):
    """The name of a leaf, worked out only if it is printed.

    `root` is a name, or a function if the tree is its `(args, kwargs)`; `positions` then says
    which of the function's arguments `args` holds, where that is not all of them.
    """

    root: Any
    structure: Structure
    leaf: int
    positions: Sequence[int] | None = None

    def __str__(self) -> str:
        accessor = self.structure.accessors()[self.leaf]
        if isinstance(self.root, str):
            return accessor.codify(self.root)
        name = accessor.path[1]
        if accessor.path[0] == 0:
            position = name if self.positions is None else self.positions[name]
            names = positional_names(self.root)
            name = names[position] if position < len(names) else f"args[{position}]"
        return "argument " + accessor[2:].codify(name)


def positional_names(fun: Callable[..., Any]) -> list[str]:
    try:
        parameters = signature(fun).parameters.values()
    except (TypeError, ValueError):  # some built-in callables have no signature
        return []
    return [p.name for p in parameters if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]


class Flat(NamedTuple):
    """A pytree of arrays, taken apart. Weak leaves are unwrapped and keep all their bits."""

    arrays: list[Array]
    weak: tuple[bool, ...]
    structure: Structure
    root: Any
    positions: Sequence[int] | None = None

    @property
    def types(self) -> list[ArrayType]:
        """The leaves' types as users see them."""
        return [wrap(x, weak).type for x, weak in zip(self.arrays, self.weak)]

    def label(self, leaf: int) -> Label:
        return Label(self.root, self.structure, leaf, self.positions)

    def packed_leaves(self) -> set[int]:
        words = [leaf for leaf, x in enumerate(self.arrays) if x.dtype == UINT32]
        paths = self.structure.accessors() if words else []
        return {n for n in words if any(issubclass(step.type, Packed) for step in paths[n])}

    def rebuild(self, arrays: Iterable[Array]) -> Any:
        """The same tree, weak where this one was, around other arrays."""
        return self.structure.unflatten(list(map(wrap, arrays, self.weak)))

    def as_arguments(self, values: Sequence[Array]) -> Any:
        """`rebuild`, naming each new tracer after its leaf for the sake of error messages."""
        for leaf, value in enumerate(values):
            if isinstance(value, Tracer) and value.origin is None:
                value.origin = self.label(leaf)
        return self.rebuild(values)


def take_apart(op: str, tree: Any, root: Any, positions: Sequence[int] | None = None) -> Flat:
    """Flatten a tree whose leaves must be arrays or numbers. See `Label` for `root`."""
    leaves, structure = flatten(tree)
    if structure.num_nodes > structure.num_leaves:
        structure = flatten(unflatten_sorted(structure, leaves))[1]
    arrays, weak = [], []
    for number, leaf in enumerate(leaves):
        try:
            array, is_weak = unwrap(leaf, op)
        except TypeError:
            where = Label(root, structure, number, positions)
            got = getattr(leaf, "dtype", type(leaf).__name__)
            hint = "; list it in static_argnums" if op == "jit" and callable(root) else ""
            raise error(TypeError, op, f"an array or a number as {where}", f"{got}{hint}") from None
        arrays.append(array)
        weak.append(is_weak)
    return Flat(arrays, tuple(weak), structure, root, positions)


class FlatFunction:
    """`fun` as a function of flat arrays. After a call, `result` describes what it returned."""

    result: Flat
    aux: Any = None

    def __init__(self, op: str, fun: Callable[..., Any], args: Flat, has_aux: bool = False) -> None:
        self.op, self.fun, self.args, self.has_aux = op, fun, args, has_aux

    def __call__(self, *arrays: Array) -> list[Array]:
        args, kwargs = self.args.as_arguments(arrays)
        result = self.fun(*args, **kwargs)
        if self.has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                expected = "a (result, aux) pair, as has_aux is true"
                raise error(TypeError, self.op, expected, type(result).__name__)
            result, self.aux = result
        self.result = take_apart(self.op, result, "result")
        return self.result.arrays


def expect_structure(op: str, what: str, expected: Structure, got: Structure) -> None:
    if expected != got:
        differing = sorted(set(leaf_paths(expected)) ^ set(leaf_paths(got)))
        place = f", which differs at {differing[0] or 'the root'}" if differing else ""
        raise error(TypeError, op, f"{what} with the structure {expected}", f"{got}{place}")


def spread_prefix(op: str, what: str, prefix: Any, structure: Structure) -> list[Any]:
    """One entry of `prefix` for each leaf; an entry, None included, covers a whole subtree."""
    entries, outer = flatten(prefix, is_leaf=lambda node: node is None)
    try:
        subtrees = outer.flatten_up_to(structure.unflatten([0] * structure.num_leaves))
    except ValueError:
        raise error(ValueError, op, f"{what} to be a prefix of {structure}", prefix) from None
    return [entry for entry, tree in zip(entries, subtrees) for _ in flatten(tree)[0]]


def argument_positions(op: str, numbers: int | Iterable[int], count: int) -> list[int]:
    positions = [numbers] if isinstance(numbers, int) else list(numbers)
    if not all(isinstance(n, int) and -count <= n < count for n in positions):
        raise error(TypeError, op, f"argnums among the {count} positional arguments", numbers)
    return [n % count for n in positions]


def with_arguments(
    fun: Callable[..., Any], positions: Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> Callable[..., Any]:
    """`fun` as a function of the arguments at `positions`; the others are as in `args`."""

    def partial_fun(*chosen: Any, **more: Any) -> Any:
        every = list(args)
        for position, value in zip(positions, chosen):
            every[position] = value
        return fun(*every, **kwargs, **more)

    return partial_fun
