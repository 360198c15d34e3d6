"""Hypothesis strategies for arrays and pytrees of arrays."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from genesis_fn.primitives.core import Array, constant, error, operand
from genesis_fn.primitives.core.dtypes import FLOAT32, KIND, as_dtype
from genesis_fn.transforms.pytrees import flatten

__all__ = ["arrays", "like", "pytrees", "shapes"]


def shapes(max_dims: int = 3, max_side: int = 5, min_side: int = 0) -> st.SearchStrategy[Any]:
    """Shapes, those of scalars and of empty arrays included."""
    return hnp.array_shapes(min_dims=0, max_dims=max_dims, min_side=min_side, max_side=max_side)


@st.composite
def arrays(
    draw: st.DrawFn,
    shape: Any = None,
    dtype: Any = FLOAT32,
    *,
    min_value: float = -3,
    max_value: float = 3,
) -> Array:
    """Arrays of finite values between the bounds. `shape` and `dtype` may be strategies too."""
    shape = shapes() if shape is None else shape
    shape, dtype = (draw(x) if isinstance(x, st.SearchStrategy) else x for x in (shape, dtype))
    dtype = as_dtype(dtype)
    if min_value > max_value:
        raise error(ValueError, "arrays", "min_value <= max_value", (min_value, max_value))
    if KIND[dtype] == "b":
        return constant(draw(hnp.arrays(dtype, shape)))
    if KIND[dtype] in "iu":
        limits = np.iinfo(dtype)
        low, high = max(np.ceil(min_value), limits.min), min(np.floor(max_value), limits.max)
        return constant(draw(hnp.arrays(dtype, shape, elements=st.integers(int(low), int(high)))))
    parts = hnp.arrays(np.float64, shape, elements=st.floats(min_value, max_value))
    values = draw(parts) + 1j * draw(parts) if KIND[dtype] == "c" else draw(parts)
    return constant(np.asarray(values).astype(dtype))


def pytrees(leaves: st.SearchStrategy[Any] | None = None, max_leaves: int = 6) -> Any:
    """Nested lists, tuples and dicts, with at least one of `leaves` (by default `arrays()`)."""

    def containers(children: st.SearchStrategy[Any]) -> st.SearchStrategy[Any]:
        lists = st.lists(children, min_size=1, max_size=3)
        dicts = st.dictionaries(st.sampled_from("abc"), children, min_size=1)
        return lists | lists.map(tuple) | dicts | children.map(lambda child: (child, None))

    return st.recursive(arrays() if leaves is None else leaves, containers, max_leaves=max_leaves)


def like(tree: Any, **bounds: float) -> st.SearchStrategy[Any]:
    """Trees with the structure, shapes and dtypes of `tree`: its tangents, for one."""
    leaves, structure = flatten(tree)
    each = (arrays(*operand(leaf, "like").type, **bounds) for leaf in leaves)
    return st.tuples(*each).map(structure.unflatten)
