"""Pytrees: nested tuples, lists, dicts and registered classes, with arrays at the leaves."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import optree

from genesis_fn.primitives.core import error
from genesis_fn.transforms.pytrees import NAMESPACE, Packed, flatten, leaf_paths, unflatten_sorted

__all__ = [
    "DictKey",
    "FlattenedIndexKey",
    "GetAttrKey",
    "KeyPath",
    "Partial",
    "PyTreeDef",
    "SequenceKey",
    "all_leaves",
    "keystr",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "register_pytree_with_keys",
    "register_pytree_with_keys_class",
    "register_static",
    "tree_all",
    "tree_broadcast",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_with_path",
    "tree_reduce",
    "tree_structure",
    "tree_transpose",
    "tree_unflatten",
    "treedef_children",
    "treedef_is_leaf",
    "treedef_tuple",
]

PyTreeDef: TypeAlias = optree.PyTreeSpec
KeyPath: TypeAlias = tuple[Any, ...]
IsLeaf: TypeAlias = Callable[[Any], bool] | None
_Class = TypeVar("_Class", bound=type)
_ABSENT: Any = object()
_is_packed = functools.partial(type.__instancecheck__, Packed)  # no Python frame for each node


def _leaf_test(is_leaf: IsLeaf) -> Callable[[Any], bool]:
    return _is_packed if is_leaf is None else lambda node: _is_packed(node) or is_leaf(node)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves and the structure. Dicts go in the order of their keys; None has no leaves."""
    return flatten(tree, _leaf_test(is_leaf))


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The tree with this structure and these leaves. Its dicts iterate in the leaves' order."""
    return unflatten_sorted(treedef, leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, depth first."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The tree without its leaves."""
    return tree_flatten(tree, is_leaf)[1]


def _subtrees(structure: PyTreeDef, tree: Any) -> list[Any]:
    """What `tree` holds where `structure` has its leaves."""
    try:
        return structure.flatten_up_to(tree)
    except ValueError:
        got = tree_structure(tree)
        theirs = leaf_paths(got)
        differing = sorted(set(leaf_paths(structure)) ^ set(theirs))
        place = f", which differs at {differing[0] or 'the root'}" if differing else ""
        expected = f"trees with the structure {structure}"
        raise error(ValueError, "tree.map", expected, f"{got}{place}") from None


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """`f` applied to each leaf of `tree`, along with what the `rest` hold in the same place."""
    leaves, structure = tree_flatten(tree, is_leaf)
    others = [_subtrees(structure, other) for other in rest]
    return tree_unflatten(structure, [f(*group) for group in zip(leaves, *others)])


def tree_reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _ABSENT,
    is_leaf: IsLeaf = None,
) -> Any:
    """Fold the leaves from the left."""
    start = () if initializer is _ABSENT else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree like `full_tree`, in which each leaf of `prefix_tree` fills its whole subtree."""

    def fill(leaf: Any, subtree: Any) -> Any:
        return tree_map(lambda _: leaf, subtree)

    return tree_map(fill, prefix_tree, full_tree, is_leaf=is_leaf)


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turn an outer tree of inner trees inside out. Without `inner_treedef`, the first decides."""
    leaves, structure = tree_flatten(pytree_to_transpose)
    if inner_treedef is None:
        inner_treedef = tree_structure(outer_treedef.flatten_up_to(pytree_to_transpose)[0])
    width = inner_treedef.num_leaves
    if len(leaves) != outer_treedef.num_leaves * width:
        expected = f"the structure {outer_treedef.compose(inner_treedef)}"
        raise error(TypeError, "tree.transpose", expected, structure)
    columns = [tree_unflatten(outer_treedef, leaves[n::width]) for n in range(width)]
    return tree_unflatten(inner_treedef, columns)


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Whether no item is a container."""
    return optree.all_leaves(iterable, _leaf_test(is_leaf), namespace=NAMESPACE)


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures one level down."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether the structure has no children."""
    return treedef.num_nodes == 1


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple of trees."""
    return optree.treespec_tuple(treedefs, namespace=NAMESPACE)


# Paths


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """A step into a list or a tuple."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclasses.dataclass(frozen=True)
class DictKey:
    """A step into a dict."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """A step into a named tuple or a dataclass."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclasses.dataclass(frozen=True)
class FlattenedIndexKey:
    """A step into a class that was registered without keys."""

    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"


_KEY_CLASSES = (SequenceKey, DictKey, GetAttrKey, FlattenedIndexKey)


class _KeyedEntry(optree.PyTreeEntry):
    """optree's step into a class that was registered with keys; `entry` is the key."""

    __slots__ = ()

    def codify(self, node: str = "") -> str:
        return f"{node}{self.entry}"


def _as_key(step: optree.PyTreeEntry) -> Any:
    if isinstance(step, _KeyedEntry):
        return step.entry
    if isinstance(step, optree.NamedTupleEntry):
        return GetAttrKey(step.field)
    if isinstance(step, optree.MappingEntry):
        return DictKey(step.entry)
    if isinstance(step, optree.SequenceEntry):
        return SequenceKey(step.entry)
    return FlattenedIndexKey(step.entry)


def keystr(keys: KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A path as text: `['layers'][0].weight`, or with `simple` only the names and numbers."""

    def bare(key: Any) -> Any:
        return next(iter(vars(key).values())) if isinstance(key, _KEY_CLASSES) else key

    return separator.join(str(bare(key) if simple else key) for key in keys)


def tree_flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None
) -> tuple[list[tuple[KeyPath, Any]], PyTreeDef]:
    """`tree_flatten`, with a `(path, leaf)` pair for each leaf."""
    leaves, structure = tree_flatten(tree, is_leaf)
    paths = [tuple(map(_as_key, accessor)) for accessor in structure.accessors()]
    return list(zip(paths, leaves)), structure


def tree_leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    """A `(path, leaf)` pair for each leaf."""
    return tree_flatten_with_path(tree, is_leaf)[0]


def tree_map_with_path(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree_map`, with each leaf's path as the first argument of `f`."""
    paths = (path for path, _ in tree_leaves_with_path(tree, is_leaf))
    return tree_map(lambda *group: f(next(paths), *group), tree, *rest, is_leaf=is_leaf)


# Classes of one's own


def register_pytree_node(
    nodetype: type,
    flatten_func: Callable[[Any], Any] | None,
    unflatten_func: Callable[[Any, Any], Any],
    flatten_with_keys_func: Callable[[Any], Any] | None = None,
) -> None:
    """Make a class a container.

    `flatten_func(node)` gives `(children, static)` and `unflatten_func(static, children)` a node.
    """

    def take_apart(node: Any) -> Any:
        if flatten_with_keys_func is None:
            assert flatten_func is not None
            children, static = flatten_func(node)
            return tuple(children), static
        pairs, static = flatten_with_keys_func(node)
        keys, children = tuple(zip(*pairs)) or ((), ())
        return children, static, keys

    entry = optree.FlattenedEntry if flatten_with_keys_func is None else _KeyedEntry
    optree.register_pytree_node(
        nodetype, take_apart, unflatten_func, path_entry_type=entry, namespace=NAMESPACE
    )


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: Callable[[Any], Any],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_func: Callable[[Any], Any] | None = None,
) -> None:
    """`register_pytree_node`, where the children come as `(key, child)` pairs."""
    register_pytree_node(nodetype, flatten_func, unflatten_func, flatten_with_keys)


def register_pytree_node_class(cls: _Class) -> _Class:
    """A decorator for a class with a `tree_flatten` method and a `tree_unflatten` class method."""
    methods: Any = cls
    register_pytree_node(cls, methods.tree_flatten, methods.tree_unflatten)
    return cls


def register_pytree_with_keys_class(cls: _Class) -> _Class:
    """A decorator for a class with `tree_flatten_with_keys` and `tree_unflatten`."""
    methods: Any = cls
    register_pytree_with_keys(cls, methods.tree_flatten_with_keys, methods.tree_unflatten)
    return cls


def register_static(cls: _Class) -> _Class:
    """Make instances trees without leaves, so that `jit` compiles them in. They must compare."""
    register_pytree_node(cls, lambda node: ((), node), lambda node, _: node)
    return cls


def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> _Class:
    """Make a dataclass a container of its `data_fields`; its `meta_fields` are static.

    Without the lists, a field is static if it has `metadata={"static": True}`.
    """
    op, is_dataclass = "register_dataclass", dataclasses.is_dataclass(nodetype)
    declared = dataclasses.fields(nodetype) if is_dataclass else ()
    fields = [field for field in declared if field.init and field.name not in drop_fields]
    if data_fields is None and meta_fields is None and is_dataclass:
        meta_fields = [field.name for field in fields if field.metadata.get("static")]
        data_fields = [field.name for field in fields if field.name not in meta_fields]
    if data_fields is None or meta_fields is None:
        raise error(TypeError, op, "both lists of fields, or a dataclass and neither", nodetype)
    data, meta = tuple(data_fields), tuple(meta_fields)
    if is_dataclass and sorted(data + meta) != (names := sorted(field.name for field in fields)):
        raise error(ValueError, op, f"each of the fields {names} once", list(data + meta))
    keys = [GetAttrKey(name) for name in data]

    def take_apart(node: Any) -> Any:
        static = tuple(getattr(node, name) for name in meta)
        return [(key, getattr(node, key.name)) for key in keys], static

    def rebuild(static: Any, children: Any) -> Any:
        return nodetype(**dict(zip(meta + data, (*static, *children))))

    register_pytree_with_keys(nodetype, take_apart, rebuild)
    return nodetype


class Partial(functools.partial[Any]):
    """`functools.partial` as a pytree of its arguments, which transformed functions can take."""

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **keywords: Any) -> "Partial":
        # functools would merge an inner partial's arguments into these, and so make them leaves.
        inner = _Opaque(func) if isinstance(func, functools.partial) else func
        return super().__new__(cls, inner, *args, **keywords)


@dataclasses.dataclass(frozen=True)
class _Opaque:
    function: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


register_pytree_node(
    Partial,
    lambda node: ((node.args, node.keywords), node.func),
    lambda func, children: Partial(func, *children[0], **children[1]),
)
