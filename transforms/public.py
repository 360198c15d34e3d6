"""The transformations that `genesis_fn` exports."""

from .autodiff import grad, jvp, value_and_grad, vjp
from .batching import vmap
from .jit import ShapeDtypeStruct, eval_shape, jit, make_program

make_jaxpr = make_program

__all__ = [
    "ShapeDtypeStruct",
    "eval_shape",
    "grad",
    "jit",
    "jvp",
    "make_jaxpr",
    "make_program",
    "value_and_grad",
    "vjp",
    "vmap",
]
