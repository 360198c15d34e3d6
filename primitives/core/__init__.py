"""The core: arrays, primitives, traces and programs."""

from .array import Array, NumpyArray
from .concrete import Concrete, Device, Executable, HostArray, default_device, placement
from .dtypes import DType
from .errors import ShapeError, Source, canonical_axis, error, user_source
from .primitive import REGISTRY, Masked, Params, Primitive, Rule, expect
from .program import Atom, Equation, Literal, Program, Var
from .staging import stage, stage_closed
from .state import settings, state
from .trace import EAGER, Trace, Tracer
from .types import ArrayType, Shape
from .values import Weak, constant, operand, scalar, unwrap, wrap

__all__ = [
    "EAGER",
    "REGISTRY",
    "Array",
    "ArrayType",
    "Atom",
    "Concrete",
    "DType",
    "Device",
    "Equation",
    "Executable",
    "HostArray",
    "Literal",
    "Masked",
    "NumpyArray",
    "Params",
    "Primitive",
    "Program",
    "Rule",
    "Shape",
    "ShapeError",
    "Source",
    "Trace",
    "Tracer",
    "Var",
    "Weak",
    "canonical_axis",
    "constant",
    "default_device",
    "error",
    "expect",
    "operand",
    "placement",
    "scalar",
    "settings",
    "stage",
    "stage_closed",
    "state",
    "unwrap",
    "user_source",
    "wrap",
]
