"""A traced program in one file, which runs and transforms without its source. See docs/files.md."""

from genesis_fn._storage.files import FileFormatError

from ._exported import Exported
from ._loading import ValidationError, load, main, validate
from ._saving import save
from ._sizes import symbolic_shape

__all__ = [
    "Exported",
    "FileFormatError",
    "ValidationError",
    "load",
    "main",
    "save",
    "symbolic_shape",
    "validate",
]
