"""Keys, and the streams of bits that they stand for."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from genesis_fn import numpy as jnp
from genesis_fn._compose import expect_option, fused, integers
from genesis_fn.dtypes import prng_key
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import (
    Array,
    ArrayType,
    DType,
    Shape,
    ShapeError,
    error,
    operand,
    scalar,
    unwrap,
)
from genesis_fn.primitives.core.dtypes import INT64, UINT32, UINT64
from genesis_fn.primitives.random import threefry_p
from genesis_fn.primitives.shape import concatenate, full, iota, reshape, slice_axis
from genesis_fn.transforms.jit import ShapeDtypeStruct
from genesis_fn.transforms.pytrees import Packed
from genesis_fn.tree_util import GetAttrKey, register_pytree_with_keys, tree_map

IMPLEMENTATION = "threefry2x32"


def _for_each_word(function: Any, args: Any, kwargs: Any) -> Any:
    """Lets `numpy.stack`, `where`, `zeros` and the like move and make keys."""

    def moved(word: int) -> Any:
        def pick(x: Any) -> Any:
            if isinstance(x, KeyArray):
                return x.data[..., word]
            return UINT32 if isinstance(x, KeyType) else x

        return function(*tree_map(pick, args), **tree_map(pick, kwargs))

    return tree_map(lambda *words: wrap_key_data(_joined(words, typed=False)), moved(0), moved(1))


@dataclasses.dataclass(frozen=True)
class KeyType:
    """The `dtype` of a typed key."""

    name = "key<fry>"
    itemsize = 8
    type = prng_key
    __genesis_function__ = staticmethod(_for_each_word)

    def placeholder(self, shape: Shape) -> "KeyArray":
        """What `ShapeDtypeStruct` gives for this dtype."""
        return KeyArray(ShapeDtypeStruct((*shape, 2), UINT32))

    def __repr__(self) -> str:
        return self.name


class KeyArray(Packed):
    """An array of keys. Its `data` has a last axis of two uint32s."""

    __slots__ = ("data",)
    dtype = KeyType()
    __genesis_function__ = staticmethod(_for_each_word)
    copy, repeat, take = jnp.copy, jnp.repeat, jnp.take
    squeeze, swapaxes = jnp.squeeze, jnp.swapaxes

    def __init__(self, data: Array) -> None:
        self.data = data

    @property
    def shape(self) -> Shape:
        return self.data.shape[:-1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @property
    def T(self) -> Any:
        return self.transpose()

    def transpose(self, *axes: Any) -> Any:
        return jnp.transpose(self, axes[0] if len(axes) == 1 else axes or None)  # type: ignore[arg-type]

    def reshape(self, *shape: Any) -> "KeyArray":
        return KeyArray(
            jnp.reshape(self.data, (*integers(shape[0] if len(shape) == 1 else shape), 2))
        )

    def ravel(self) -> "KeyArray":
        return self.reshape(self.size)

    flatten = ravel

    @property
    def at(self) -> "_KeysAt":
        """`keys.at[index].set(new)`, and `.get()`."""
        return _KeysAt(self, ())

    def block_until_ready(self) -> "KeyArray":
        self.data.block_until_ready()
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise error(TypeError, "np.asarray", "numbers, which random.key_data gives", "typed keys")

    def __len__(self) -> int:
        if not self.shape:
            raise error(TypeError, "len", "an array of keys, such as split gives", "a single key")
        return self.shape[0]

    def __iter__(self) -> Iterator["KeyArray"]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> "KeyArray":
        return KeyArray(self.data[_whole_keys(index)])

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, KeyArray):
            return NotImplemented
        return jnp.all(self.data == other.data, axis=-1)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, KeyArray) else NotImplemented

    def __repr__(self) -> str:
        return f"KeyArray({self.data})"


def _whole_keys(index: Any) -> tuple[Any, ...]:
    """The last slice keeps `index` away from the two words."""
    return *(index if isinstance(index, tuple) else (index,)), slice(None)


@dataclasses.dataclass(frozen=True)
class _KeysAt:
    keys: KeyArray
    index: Any

    def __getitem__(self, index: Any) -> "_KeysAt":
        return _KeysAt(self.keys, index)

    def get(self, **options: Any) -> KeyArray:
        return KeyArray(self.keys.data.at[_whole_keys(self.index)].get(**options))

    def set(self, values: Any, **options: Any) -> KeyArray:
        place = self.keys.data.at[_whole_keys(self.index)]
        return KeyArray(place.set(_data("at", values), **options))


register_pytree_with_keys(
    KeyArray,
    lambda keys: ([(GetAttrKey("data"), keys.data)], None),
    lambda _, children: KeyArray(*children),
)


def _data(op: str, keys: Any) -> Array:
    data = operand(keys.data if isinstance(keys, KeyArray) else keys, op)
    if data.dtype != UINT32 or data.shape[-1:] != (2,):
        raise error(TypeError, op, "a key; make one with random.key(seed)", data.type, data)
    return data


def key_data(keys: Any) -> Array:
    """The two uint32 words of each key."""
    return _data("key_data", keys)


def wrap_key_data(key_bits_array: Any, *, impl: str | None = None) -> KeyArray:
    """Typed keys from what `key_data` or `PRNGKey` gives."""
    expect_option("wrap_key_data", "impl", impl, (None, IMPLEMENTATION))
    return KeyArray(_data("wrap_key_data", key_bits_array))


def key_impl(keys: Any) -> str:
    """The name of the generator."""
    _data("key_impl", keys)
    return IMPLEMENTATION


def clone(key: Any) -> Any:
    """The same key, for code that means to use one twice."""
    _data("clone", key)
    return key


def one_key(op: str, key: Any) -> Array:
    """The data of a single key."""
    data = _data(op, key)
    if data.ndim != 1:
        got = f"an array of keys with shape {data.shape[:-1]}; use vmap"
        raise error(ShapeError, op, "a single key", got, data)
    return data


def _hash(op: str, key: Any, high: Array, low: Array) -> list[Array]:
    data = one_key(op, key)
    return threefry_p.bind_all(*(reshape(slice_axis(data, 0, n, 1), ()) for n in (0, 1)), high, low)


def _hash_positions(op: str, key: Any, shape: Shape) -> list[Array]:
    """Two words for each element of `shape`: the hash of its position."""
    count = math.prod(shape)
    if isinstance(count, int) and count > 2**32:
        position = reshape(iota((count,), 0, UINT64), shape)
        return _hash(op, key, ew.cast(position >> 32, UINT32), ew.cast(position, UINT32))
    return _hash(op, key, scalar(0, UINT32), reshape(iota((count,), 0, UINT32), shape))


def random_bits(key: Any, shape: Shape, dtype: DType) -> Array:
    """Uniform values of an unsigned `dtype`."""
    high, low = _hash_positions("random", key, shape)
    if dtype == UINT64:
        return (ew.cast(high, UINT64) << 32) | ew.cast(low, UINT64)
    return ew.cast(high ^ low, dtype)


def _joined(words: Sequence[Array], typed: bool) -> Any:
    data = concatenate([reshape(word, (*word.shape, 1)) for word in words], words[0].ndim)
    return KeyArray(data) if typed else data


def _integer(op: str, value: Any) -> Array:
    x, _ = unwrap(value, op)
    if x.shape or x.dtype.kind not in "iub":
        raise error(TypeError, op, "one integer (use vmap for several)", x.type, x)
    return x


@fused()
def _seeded(seed: Any) -> Array:
    x = _integer("key", seed)
    if x.itemsize < 8:
        high = full(ArrayType((), UINT32), 0)
    else:  # a seed that fits in 32 bits gives the same key whatever its dtype
        narrow = (x >= -(2**31)) & (x < 0) if x.dtype == INT64 else x == 0
        high = ew.keep(~narrow, ew.cast(x >> 32, UINT32))
    return _joined([high, ew.cast(x, UINT32)], typed=False)  # type: ignore[no-any-return]


def key(seed: Any, *, impl: str | None = None) -> KeyArray:
    """The key for an integer seed."""
    return wrap_key_data(_seeded(seed), impl=impl)


def PRNGKey(seed: Any, *, impl: str | None = None) -> Array:
    """The key for an integer seed, as a plain array of two uint32s."""
    return key(seed, impl=impl).data


@fused("shape")
def _split(key: Any, shape: Shape) -> Any:
    return _joined(_hash_positions("split", key, shape), isinstance(key, KeyArray))


def split(key: Any, num: int | Sequence[int] = 2) -> Any:
    """`num` new, independent keys; `num` may be a shape."""
    return _split(key, sample_shape("split", num))


@fused()
def fold_in(key: Any, data: Any) -> Any:
    """A new key that depends on `key` and on the low 32 bits of an integer, such as a step."""
    low = ew.cast(_integer("fold_in", data), UINT32)
    return _joined(_hash("fold_in", key, scalar(0, UINT32), low), isinstance(key, KeyArray))


def sample_shape(op: str, shape: Any) -> Shape:
    sizes = integers(shape)
    if any(n < 0 for n in sizes):
        raise error(ShapeError, op, "sizes that are not negative", sizes)
    return sizes
