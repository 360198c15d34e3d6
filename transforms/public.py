"""The transformations that `genesis_fn` exports."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from genesis_fn.primitives.core import error

from .autocast import autocast
from .autodiff import grad, jvp, value_and_grad, vjp
from .batching import vmap
from .callbacks import pure_callback
from .checkpoint import checkpoint
from .closures import forget_programs
from .custom import custom_gradient, custom_jvp, custom_vjp
from .jacobians import hessian, jacfwd, jacrev
from .jit import Jitted, ShapeDtypeStruct, eval_shape, jit, make_program
from .linearize import linear_transpose, linearize
from .tracing import closure_convert, ensure_compile_time_eval

make_jaxpr, remat, jacobian = make_program, checkpoint, jacrev


def named_call(fun: Callable[..., Any], *, name: str | None = None) -> Callable[..., Any]:
    """`fun` under another `__name__`, which is what `jit` calls it in profiles and warnings."""

    @wraps(fun, updated=())
    def named(*args: Any, **kwargs: Any) -> Any:
        return fun(*args, **kwargs)

    if name is not None:
        named.__name__ = named.__qualname__ = name
    return named


@contextmanager
def named_scope(name: str) -> Iterator[None]:
    """A label for the reader, as a block or a decorator. Profiles name kernels by source line."""
    if not isinstance(name, str):
        raise error(TypeError, "named_scope", "a string", repr(name))
    yield


def effects_barrier() -> None:
    """Wait for callbacks and prints. A call runs its own before it returns, so none is pending."""


def clear_caches() -> None:
    """Forget every traced program, so that each function is traced again on its next call."""
    forget_programs()
    for value in gc.get_objects():  # this is rare, so `jit` does not pay to keep a list
        if type(value) is Jitted:
            value.clear_cache()


__all__ = [
    "ShapeDtypeStruct",
    "autocast",
    "checkpoint",
    "clear_caches",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "effects_barrier",
    "ensure_compile_time_eval",
    "eval_shape",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "linear_transpose",
    "linearize",
    "make_jaxpr",
    "make_program",
    "named_call",
    "named_scope",
    "pure_callback",
    "remat",
    "value_and_grad",
    "vjp",
    "vmap",
]
