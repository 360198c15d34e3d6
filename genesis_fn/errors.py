"""The library's own exceptions. JAX's names for misusing a traced value all mean `TracerError`."""

from genesis_fn.primitives.core.errors import LeakedTracerError, ShapeError, TracerError

ConcretizationTypeError = TracerArrayConversionError = TracerError
TracerBoolConversionError = TracerIntegerConversionError = TracerError
UnexpectedTracerError = LeakedTracerError

__all__ = [
    "ConcretizationTypeError",
    "LeakedTracerError",
    "ShapeError",
    "TracerArrayConversionError",
    "TracerBoolConversionError",
    "TracerError",
    "TracerIntegerConversionError",
    "UnexpectedTracerError",
]
