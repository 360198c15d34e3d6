"""A pytree's structure as JSON. Reading one imports nothing and looks up no class."""

from collections import OrderedDict, namedtuple
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from optree import PyTreeKind

from genesis_fn.primitives.core import Array, error
from genesis_fn.random.keys import KeyArray
from genesis_fn.transforms.pytrees import Structure
from genesis_fn.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

from .files import field, require, shown

KeyPath: TypeAlias = tuple[Hashable, ...]

DEEPEST = 100  # levels of containers
_KINDS = {
    PyTreeKind.LEAF: "leaf",
    PyTreeKind.NONE: "none",
    PyTreeKind.TUPLE: "tuple",
    PyTreeKind.STRUCTSEQUENCE: "tuple",
    PyTreeKind.LIST: "list",
    PyTreeKind.DEQUE: "list",
    PyTreeKind.DICT: "dict",
    PyTreeKind.DEFAULTDICT: "dict",
    PyTreeKind.ORDEREDDICT: "ordered_dict",
    PyTreeKind.NAMEDTUPLE: "namedtuple",
    PyTreeKind.CUSTOM: "object",
}
_BARE = ("leaf", "none", "key")
_KEYED = ("dict", "ordered_dict", "namedtuple", "object")


def _plain_key(key: Any) -> Hashable:
    if isinstance(key, DictKey | FlattenedIndexKey | GetAttrKey | SequenceKey):
        (key,) = vars(key).values()
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    plain = key.item() if isinstance(key, np.generic) else key
    if plain is None or (isinstance(plain, str | int | float) and plain == plain):
        return plain
    raise error(TypeError, "save", "keys that are strings, numbers or tuples of them", repr(key))


def _read_key(key: Any, depth: int) -> Hashable:
    require(type(key) is not dict and depth <= DEEPEST, "it has a key that is not a plain value")
    return tuple(_read_key(part, depth + 1) for part in key) if type(key) is list else key


@lru_cache(maxsize=256)
def _numbered_tuple(count: int) -> Any:
    return namedtuple("numbered", [f"_{n}" for n in range(count)], rename=True)


@lru_cache(maxsize=256)
def _stand_in(name: str, fields: tuple[str, ...]) -> Any:
    """A named tuple class. `namedtuple` evaluates source made of its names, so it gets others."""

    def describe(self: Any) -> str:
        return f"{name}({', '.join(f'{k}={v!r}' for k, v in zip(fields, self))})"

    def replace(self: Any, **changes: Any) -> Any:
        if unknown := changes.keys() - set(fields):
            raise TypeError(f"{name} has no fields {sorted(unknown)}")
        return self._make(changes.get(key, value) for key, value in zip(fields, self))

    members = {key: property(itemgetter(n)) for n, key in enumerate(fields)}
    methods = {"_fields": fields, "_replace": replace, "__repr__": describe, "__slots__": ()}
    return type(name, (_numbered_tuple(len(fields)),), members | methods)


class Node(NamedTuple):
    kind: str
    name: str = ""  # of the class, for a named tuple or an object
    keys: tuple[Hashable, ...] = ()
    children: tuple["Node", ...] = ()

    @staticmethod
    def of(structure: Structure, depth: int = 0) -> "Node":
        if depth > DEEPEST:
            raise error(ValueError, "save", f"a tree at most {DEEPEST} levels deep", "a deeper one")
        kind, cls = _KINDS[structure.kind], structure.type
        if cls is KeyArray:
            return _KEY
        keys = cls._fields if kind == "namedtuple" else structure.entries()  # type: ignore[union-attr]
        name = cls.__name__ if cls is not None and kind in ("namedtuple", "object") else ""
        children = tuple(Node.of(child, depth + 1) for child in structure.children())
        return Node(kind, name, tuple(map(_plain_key, keys)), children)

    def to_json(self) -> Any:
        if self.kind in _BARE:
            return self.kind
        record = {"node": self.kind, "children": [child.to_json() for child in self.children]}
        keys = {"keys": self.keys} if self.kind in _KEYED else {}
        return {**record, **keys, **({"name": self.name} if self.name else {})}

    @staticmethod
    def from_json(record: Any, depth: int = 0) -> "Node":
        require(depth <= DEEPEST, f"it has a tree more than {DEEPEST} levels deep")
        if record in _BARE:
            return _KEY if record == "key" else Node(record)
        kind = field(record, "node", str)
        require(kind in ("list", "tuple", *_KEYED), f"it has the unknown container {shown(kind)}")
        children = tuple(Node.from_json(x, depth + 1) for x in field(record, "children", list))
        if kind not in _KEYED:
            return Node(kind, "", tuple(range(len(children))), children)
        keys = tuple(_read_key(key, depth) for key in field(record, "keys", list))
        require(len(set(keys)) == len(keys) == len(children), "it lacks one key for each child")
        name = field(record, "name", str) if kind in ("namedtuple", "object") else ""
        if kind == "namedtuple":
            # A field becomes an attribute, so it must not stand in for a special method.
            named = [type(k) is str and k.isidentifier() and not k.startswith("__") for k in keys]
            valid = all(named) and name.isidentifier() and len(keys) <= 10_000
            require(
                valid and not {"_make", "_asdict"} & set(keys), "it has a malformed named tuple"
            )
        return Node(kind, name, keys, children)

    def paths(self, prefix: KeyPath = ()) -> list[KeyPath]:
        """The keys that lead to each leaf."""
        if self.kind == "leaf":
            return [prefix]
        pairs = zip(self.keys, self.children)
        return [path for key, child in pairs for path in child.paths((*prefix, key))]

    def build(self, leaves: Iterator[Any]) -> Any:
        """The tree around `leaves`. An object, whose class a file cannot bring, becomes a dict."""
        if self.kind in ("leaf", "none"):
            return next(leaves) if self.kind == "leaf" else None
        values = [child.build(leaves) for child in self.children]
        if self.kind == "key":
            (data,) = values
            words = isinstance(data, Array) and data.shape[-1:] == (2,) and data.dtype == np.uint32
            require(words, "it has a random key that is not made of pairs of uint32")
            return KeyArray(data)
        if self.kind == "namedtuple":
            return _stand_in(self.name, self.keys)(*values)
        if self.kind in _KEYED:
            return (OrderedDict if self.kind == "ordered_dict" else dict)(zip(self.keys, values))
        return values if self.kind == "list" else tuple(values)


_KEY = Node("key", "", ("data",), (Node("leaf"),))


def dotted(path: KeyPath) -> str:
    """A path as other frameworks name a tensor: `layers.0.weight`."""
    return ".".join(map(str, path))


def label(path: KeyPath) -> str:
    return "".join(f"[{shown(key)}]" for key in path) or "the root"


def difference(stored: Sequence[KeyPath], given: Sequence[KeyPath], whose: str) -> str:
    """In words, the leaves that only the file has, or only `whose` tree; empty if none."""
    parts = []
    for owner, own, other in ((whose, given, set(stored)), ("the file", stored, set(given))):
        if alone := [path for path in own if path not in other]:
            more = f" and {len(alone) - 5} more" if len(alone) > 5 else ""
            parts.append(f"only {owner} has {', '.join(map(label, alone[:5]))}{more}")
    return "; ".join(parts)
