"""Pytree functions give what JAX's give, on built-in and on registered containers."""

import dataclasses
import functools
import operator
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import genesis_fn as gf
from genesis_fn import tree, tree_util

Point = namedtuple("Point", "y x")
TREE = {"b": [1, (2, None)], "a": Point(3, {"z": 4, "c": 5}), "o": OrderedDict(q=6, p=7)}


def is_list(node):
    return isinstance(node, list)


def described(u, node):
    """The paths, the leaves and the rebuilt node, as plain values."""
    pairs, structure = u.tree_flatten_with_path(node)
    rebuilt = u.tree_unflatten(structure, [leaf * 2 for _, leaf in pairs])
    return [(repr(path), u.keystr(path), leaf) for path, leaf in pairs], vars(rebuilt)


def box():
    class Box:
        def __init__(self, a, b, label):
            self.a, self.b, self.label = a, b, label

        def tree_flatten(self):
            return iter([self.a, self.b]), self.label

        @classmethod
        def tree_unflatten(cls, label, children):
            return cls(*children, label)

    return Box


def registered_by(register):
    def case(u):
        cls = box()
        cls.tree_flatten_with_keys = lambda x: (
            [(u.GetAttrKey("a"), x.a), (u.DictKey("b"), x.b)],
            x.label,
        )
        register(u, cls)
        return described(u, cls(1, [2, 3], "name"))

    return case


def dataclass_case(u):
    fields = [("w", int), ("name", str, dataclasses.field(metadata={"static": True})), ("b", int)]
    inferred, listed = (dataclasses.make_dataclass("Layer", fields) for _ in range(2))
    u.register_dataclass(inferred)
    u.register_dataclass(listed, data_fields=["b", "w"], meta_fields=["name"])
    return described(u, inferred(1, "x", 2)), described(u, listed(1, "x", 2))


def static_case(u):
    cls = u.register_static(dataclasses.make_dataclass("Config", ["n"], frozen=True))
    return described(u, cls(3)), u.tree_structure(cls(3)) == u.tree_structure(cls(4))


def partial_case(u):
    function = u.Partial(functools.partial(pow, 2), 3, mod=50)
    return u.tree_leaves(function), u.tree_map(lambda n: n + 3, function)()


CASES = {
    "DictKey": lambda u: (str(u.DictKey("a")), u.DictKey(1) == u.DictKey(1), u.DictKey(1).key),
    "FlattenedIndexKey": lambda u: (str(u.FlattenedIndexKey(1)), u.FlattenedIndexKey(1).key),
    "GetAttrKey": lambda u: (str(u.GetAttrKey("a")), u.GetAttrKey("a").name),
    "SequenceKey": lambda u: (str(u.SequenceKey(2)), u.SequenceKey(2).idx),
    "KeyPath": lambda u: u.KeyPath.__origin__,
    "Partial": partial_case,
    "PyTreeDef": lambda u: isinstance(s := u.tree_structure(TREE), u.PyTreeDef) and s.num_leaves,
    "all_leaves": lambda u: (u.all_leaves([1, 2]), u.all_leaves([1, [2]])),
    "keystr": lambda u: [
        u.keystr(path, simple=True, separator="/") for path, _ in u.tree_leaves_with_path(TREE)
    ],
    "register_dataclass": dataclass_case,
    "register_pytree_node": registered_by(
        lambda u, c: u.register_pytree_node(c, c.tree_flatten, c.tree_unflatten)
    ),
    "register_pytree_node_class": registered_by(lambda u, c: u.register_pytree_node_class(c)),
    "register_pytree_with_keys": registered_by(
        lambda u, c: u.register_pytree_with_keys(c, c.tree_flatten_with_keys, c.tree_unflatten)
    ),
    "register_pytree_with_keys_class": registered_by(
        lambda u, c: u.register_pytree_with_keys_class(c)
    ),
    "register_static": static_case,
    "tree_all": lambda u: (u.tree_all(TREE), u.tree_all([1, [0]])),
    "tree_broadcast": lambda u: u.tree_broadcast({"a": 1, "b": 2, "o": 3}, TREE),
    "tree_flatten": lambda u: u.tree_flatten(TREE, is_list)[0],
    "tree_flatten_with_path": lambda u: u.tree_flatten_with_path(TREE, is_list)[0],
    "tree_leaves": lambda u: u.tree_leaves(TREE),
    "tree_leaves_with_path": lambda u: u.tree_leaves_with_path(TREE),
    "tree_map": lambda u: u.tree_map(lambda *xs: xs, {"b": 0, "o": 1, "a": 2}, TREE),
    "tree_map_with_path": lambda u: u.tree_map_with_path(lambda *xs: xs, TREE, TREE),
    "tree_reduce": lambda u: [u.tree_reduce(operator.sub, TREE, *start) for start in ((), (9,))],
    "tree_structure": lambda u: (
        u.tree_structure(TREE) == u.tree_structure(dict(sorted(TREE.items())))
    ),
    "tree_transpose": lambda u: u.tree_transpose(u.tree_structure([0, 0]), None, [TREE, TREE]),
    "tree_unflatten": lambda u: u.tree_unflatten(u.tree_structure(TREE), range(7)),
    "treedef_children": lambda u: [
        s.num_leaves for s in u.treedef_children(u.tree_structure(TREE))
    ],
    "treedef_is_leaf": lambda u: [u.treedef_is_leaf(u.tree_structure(x)) for x in (1, None, [1])],
    "treedef_tuple": lambda u: u.treedef_tuple([u.tree_structure([1])] * 2).unflatten("ab"),
}


def test_every_public_name_has_a_case():
    assert sorted(CASES) == sorted(tree_util.__all__)
    assert all(getattr(tree, name) is getattr(tree_util, f"tree_{name}") for name in tree.__all__)


@pytest.mark.parametrize("name", CASES)
def test_it_matches_jax(name):
    # repr also compares the order of dicts and the classes of nodes and keys.
    assert repr(CASES[name](tree_util)) == repr(CASES[name](pytest.importorskip("jax").tree_util))


def test_registered_classes_go_through_transformations_and_name_their_leaves():
    layer = tree_util.register_dataclass(dataclasses.make_dataclass("Layer", ["w", "b"]))
    gradient = gf.jit(gf.grad(lambda p: p.w * p.b))(layer(2.0, 3.0))
    assert (gradient.w, gradient.b) == (3.0, 2.0)
    with pytest.raises(TypeError, match=r"argument p\.b"):
        gf.grad(lambda p: p.w)(layer(2.0, 3))
    assert gf.jit(lambda f, x: f(x))(tree_util.Partial(operator.mul, 2.0), 4.0) == 8.0


def test_mismatches_say_where():
    with pytest.raises(ValueError, match=r"differs at \['a'\]\[1\]"):
        tree.map(operator.add, {"a": [1, 2]}, {"a": [1]})
    with pytest.raises(ValueError, match="each of the fields"):
        tree_util.register_dataclass(dataclasses.make_dataclass("A", ["x", "y"]), ["x"], [])


def test_ravel_pytree_round_trips_shapes_and_dtypes():
    value = {"w": np.arange(6, dtype="f").reshape(2, 3), "n": np.array([7], np.int32), "s": 0.5}
    flat, unravel = gf.flatten_util.ravel_pytree(value)
    assert flat.tolist() == [7, 0.5, 0, 1, 2, 3, 4, 5]
    back = unravel(flat * 2)
    assert (back["n"].dtype, back["n"].tolist(), back["w"].shape) == (np.int32, [14], (2, 3))
    assert gf.grad(lambda v: unravel(v)["w"][1].sum())(flat).tolist() == [0] * 5 + [1] * 3
    assert gf.flatten_util.ravel_pytree(None)[0].shape == (0,)
    with pytest.raises(ValueError, match="8 elements"):
        unravel(flat[1:])
