"""Resizing images."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

from genesis_fn._compose import floating, fused, integers
from genesis_fn._resample import (
    Table,
    averaging,
    blended,
    centres,
    counting,
    cubic,
    picked,
    triangle,
)
from genesis_fn.lax.contraction import Precision, precision_name
from genesis_fn.primitives.core import Array, Shape, ShapeError, error, operand

__all__ = ["ResizeMethod", "resize"]


class ResizeMethod(enum.Enum):
    """How `resize` weighs neighbouring pixels."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4

    @staticmethod
    def from_string(s: str) -> "ResizeMethod":
        names = {name.lower(): method for name, method in ResizeMethod.__members__.items()}
        names |= {n + name: names[name] for n in ("bi", "tri") for name in ("linear", "cubic")}
        names["triangle"] = ResizeMethod.LINEAR
        if s not in names:
            raise error(ValueError, "resize", f"a method among {sorted(names)}", repr(s))
        return names[s]


def _lanczos(radius: int) -> Callable[[Table], Table]:
    def kernel(distance: Table) -> Table:
        sinc = distance.__array_namespace__().sinc
        return sinc(distance) * sinc(distance / radius) * (distance < radius)

    return kernel


_KERNELS: dict[ResizeMethod, Callable[[Table], Table]] = {
    ResizeMethod.LINEAR: triangle,
    ResizeMethod.LANCZOS3: _lanczos(3),
    ResizeMethod.LANCZOS5: _lanczos(5),
    ResizeMethod.CUBIC: lambda distance: cubic(distance, -0.5),
}


@fused("shape", "method", "antialias", "precision")
def _resize(x: Array, shape: Shape, method: ResizeMethod, antialias: bool, precision: Any) -> Array:
    for axis, (old, new) in enumerate(zip(x.shape, shape)):
        if old == new:
            continue
        if method is ResizeMethod.NEAREST or new == 0:
            x = picked(x, axis, (2 * counting(new, old) + 1) * old // max(2 * new, 1))
            continue
        distance = abs(centres(new, old / new)[:, None] - counting(old, new))
        if antialias:  # shrinking widens the filter; asking `old > new` would pin symbolic sizes
            distance = distance.clip(max=distance * new / old)
        x = blended(x, axis, averaging(_KERNELS[method](distance)), precision)
    return x


def resize(
    image: Any,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = Precision.HIGHEST,
) -> Array:
    """`image` in a new shape, given for every axis, with pixel centres at half-integers.

    `method` is "nearest", "linear", "cubic", "lanczos3" or "lanczos5". `antialias` widens the
    filter when shrinking.
    """
    method = method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)
    x = operand(image, "resize") if method is ResizeMethod.NEAREST else floating("resize", image)
    sizes = integers(shape)
    if len(sizes) != x.ndim or any(n < 0 for n in sizes):
        raise error(ShapeError, "resize", f"a size for each axis of {x.type}", sizes, x)
    return _resize(x, sizes, method, antialias, precision_name(precision))
