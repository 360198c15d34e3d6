"""`save` and `load`: a pytree in one safetensors file."""

import os
from collections.abc import Iterable
from typing import Any

from genesis_fn._storage import files
from genesis_fn._storage.files import FileFormatError, Path, Reader, field, require, shown
from genesis_fn._storage.trees import KeyPath, Node, difference, dotted, label
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    Device,
    NumpyArray,
    default_device,
    dtypes,
    error,
    unwrap,
    wrap,
)
from genesis_fn.transforms.pytrees import flatten

__all__ = ["FileFormatError", "load", "save"]

_NUMBERS = (bool, int, float, complex)


def _tensor_names(paths: Iterable[KeyPath]) -> list[str]:
    """Dotted paths, numbered where they collide, as `{"a.b": x}` does with `{"a": {"b": y}}`."""
    taken = {"__metadata__": 1}
    names = []
    for path in paths:
        name = base = dotted(path).encode(errors="backslashreplace").decode() or "value"
        while name in taken:
            taken[base] += 1
            name = f"{base}#{taken[base]}"
        taken[name] = 1
        names.append(name)
    return names


def _host_value(leaf: Any, path: KeyPath) -> tuple[NumpyArray, bool]:
    try:
        array, weak = unwrap(leaf, "save")
    except TypeError:
        expected = f"an array, a number or a string at {label(path)}"
        raise error(TypeError, "save", expected, getattr(leaf, "dtype", type(leaf))) from None
    return array.read("save"), weak


def save(path: Path, tree: Any) -> None:
    """Write a pytree of arrays, numbers and strings to one safetensors file.

    The write is atomic: if it fails or the process is killed, a file already at `path` stays whole.
    """
    leaves, structure = flatten(tree)
    node = Node.of(structure)
    paths = node.paths()
    records: list[dict[str, str]] = []
    tensors = {}
    for leaf, where, name in zip(leaves, paths, _tensor_names(paths)):
        if isinstance(leaf, str):
            records.append({"as": "string", "text": leaf})
            continue
        tensors[name], weak = _host_value(leaf, where)
        form = "number" if type(leaf) in _NUMBERS else "weak" if weak else "array"
        records.append({"as": form, "tensor": name})
    files.write(path, "checkpoint", {"tree": node.to_json(), "leaves": records}, tensors)


def _read_leaf(reader: Reader, record: Any, device: Device) -> Any:
    form = field(record, "as", str)
    if form == "string":
        return field(record, "text", str)
    require(form in ("array", "weak", "number"), f"it has the unknown kind of leaf {shown(form)}")
    data = reader.tensor(field(record, "tensor", str))
    if form == "number":
        require(not data.ndim, "it has a number that is not a scalar")
        return data.item()
    return wrap(device.put(data), form == "weak")


def _seen_as(leaf: Any) -> ArrayType | str:
    """What `like` and the file must agree on."""
    if isinstance(leaf, str):
        return "a string"
    if isinstance(leaf, Array):
        return leaf.type
    if getattr(leaf, "shape", ()):  # a NumPy array, which `unwrap` would copy
        return ArrayType(leaf.shape, dtypes.as_dtype(leaf.dtype))
    return wrap(*unwrap(leaf, "load's like")).type


def _contents(reader: Reader) -> tuple[Node, list[Any]]:
    """The stored tree and a record for each leaf. Other writers' files are flat dicts."""
    if reader.description is None:
        node = Node("dict", "", tuple(reader.names), (Node("leaf"),) * len(reader.names))
        return node, [{"as": "array", "tensor": name} for name in reader.names]
    node = Node.from_json(reader.description.get("tree"))
    records = field(reader.description, "leaves", list)
    require(len(records) == len(node.paths()), "its tree and its list of leaves disagree")
    # Sharing would let a small file fill the memory.
    names = [field(r, "tensor", str) for r in records if field(r, "as", str) != "string"]
    require(sorted(names) == sorted(reader.names), "it lacks one tensor for each leaf")
    return node, records


def load(path: Path, like: Any = None) -> Any:
    """Read a pytree that `save` wrote, or another writer's safetensors file as a flat dict.

    With `like`, a tree of arrays or `ShapeDtypeStruct`s, the result has its containers and classes,
    and each leaf must have the same place, shape and dtype. No code from the file runs.
    """
    with files.reading(path, "checkpoint") as reader:
        node, records = _contents(reader)
        if like is None:
            return node.build(_read_leaf(reader, r, default_device()) for r in records)
        examples, structure = flatten(like)
        wanted, stored = Node.of(structure).paths(), node.paths()
        if reader.description is None:
            wanted = [(name,) for name in _tensor_names(wanted)]
        op = f"load({os.fspath(path)!r})"
        if differing := difference(stored, wanted, "like"):
            raise error(ValueError, op, "the tree of like", f"another: {differing}")
        by_path = dict(zip(stored, records))
        leaves = []
        for where, example in zip(wanted, examples):
            device = getattr(example, "home", None) or default_device()
            leaves.append(_read_leaf(reader, by_path[where], device))
            if (expected := _seen_as(example)) != (found := _seen_as(leaves[-1])):
                raise error(ValueError, op, f"{expected} at {label(where)}, as in like", found)
        return structure.unflatten(leaves)
