"""A safetensors file with a versioned, checksummed JSON description. See docs/files.md."""

import json
import os
import secrets
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from genesis_fn.primitives.core import NumpyArray, dtypes

Path: TypeAlias = str | os.PathLike[str]

VERSIONS = {"checkpoint": 1, "program": 1}  # the newest of each kind; all older ones stay readable
LONGEST_DESCRIPTION = 2**25  # characters; parsed, one takes about 20 times as many bytes
_DESCRIPTION, _CHECKSUM = "genesis_fn", "genesis_fn.crc32"
_TOO_LONG = f"its description is longer than {LONGEST_DESCRIPTION} characters"
_READABLE = {"BOOL", "BF16", "F16", "F32", "F64", "C64"} | {
    f"{kind}{bits}" for kind in "IU" for bits in (8, 16, 32, 64)
}
_MISTAKEN_FOR_SAFETENSORS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, as `torch.save` and `np.savez` write; convert it to safetensors",
    b"\x93NUMPY": "a .npy file; read it with `np.load`",
    b"\x1f\x8b\x08": "compressed with gzip; unpack it first",
    b"<!doctype html": "a web page, so its download probably failed",
}


class FileFormatError(ValueError):
    """A file is truncated, damaged, too large, or not of the kind or version that was expected."""


class Invalid(Exception):
    """Raised with the cause while a file is read; `blamed_on` adds which file."""


def require(condition: object, cause: str) -> None:
    if not condition:
        raise Invalid(cause)


def shown(value: Any) -> str:
    """A value from a file, short and escaped enough for an error message."""
    text = repr(value)
    return text if len(text) <= 120 else text[:117] + "..."


def field(record: Any, name: str, kind: type) -> Any:
    """`record[name]`, which must be of exactly the JSON type `kind`."""
    present = type(record) is dict and type(record.get(name)) is kind
    require(present, f"its description lacks the {kind.__name__} {name!r}")
    return record[name]


def _why_not_safetensors(path: Path, cause: Exception) -> str:
    with open(path, "rb") as file:
        start = file.read(32).lower()
    for signature, kind in _MISTAKEN_FOR_SAFETENSORS.items():
        if start.startswith(signature.lower()):
            return f"it is {kind}"
    return f"it is truncated or not safetensors ({os.path.getsize(path)} bytes; {shown(cause)})"


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except (Invalid, safetensors.SafetensorError) as cause:
        if isinstance(cause, safetensors.SafetensorError):
            cause = Invalid(_why_not_safetensors(path, cause))
        raise FileFormatError(f"cannot read {os.fspath(path)}: {cause}") from None


def _checksum(data: NumpyArray) -> int:
    header = f"{data.dtype.name}[{','.join(map(str, data.shape))}]"
    return zlib.crc32(data.reshape(-1).view(np.uint8).data, zlib.crc32(header.encode()))


@contextmanager
def _replacing(path: Path) -> Iterator[str]:
    """A temporary file that takes the place of `path` only once it is whole and on the disk."""
    target = os.path.realpath(path)  # a link keeps pointing to the file
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"cannot write {os.fspath(path)}: it exists and is not a regular file")
    folder, name = os.path.split(target)
    temporary = os.path.join(folder, f".{name[:50]}.{secrets.token_hex(8)}.tmp")
    try:
        open(temporary, "xb").close()
    except OSError as cause:
        raise OSError(cause.errno, cause.strerror, os.fspath(path)) from None
    try:
        mode = stat.S_IMODE(os.stat(target if os.path.exists(target) else temporary).st_mode)
        yield temporary
        _sync(temporary)
        os.chmod(temporary, mode)
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
    with suppress(OSError):  # not every system can sync a folder
        _sync(folder, os.O_RDONLY)


def _sync(path: str, flags: int = os.O_RDWR) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(
    path: Path, kind: str, content: Mapping[str, Any], tensors: Mapping[str, NumpyArray]
) -> None:
    stored, records = {}, {}
    for name, data in tensors.items():
        data = np.asarray(data, order="C")
        is_complex = dtypes.KIND[data.dtype] == "c"
        if is_complex:  # safetensors has no complex128, and older readers no complex64
            data = data.reshape(-1).view(dtypes.real_part(data.dtype)).reshape(*data.shape, 2)
        stored[name], records[name] = data, {"crc32": _checksum(data), "complex": is_complex}
    described = {"kind": kind, "version": VERSIONS[kind], "tensors": records, **content}
    text = json.dumps(described, separators=(",", ":"))
    if len(text) > LONGEST_DESCRIPTION:
        raise ValueError(f"cannot write {os.fspath(path)}: {_TOO_LONG}")
    metadata = {_DESCRIPTION: text, _CHECKSUM: str(zlib.crc32(text.encode()))}
    with _replacing(path) as temporary:
        try:
            safetensors.numpy.save_file(stored, temporary, metadata)
        except safetensors.SafetensorError as cause:
            raise OSError(f"cannot write {os.fspath(path)}: {cause}") from None


class Reader:
    """An open file. Its `description` is None if another program wrote it."""

    def __init__(self, file: Any, kind: str) -> None:
        self._file = file
        self.names: list[str] = list(file.keys())
        self.description: dict[str, Any] | None = None
        metadata = file.metadata() or {}
        if _DESCRIPTION not in metadata and _CHECKSUM not in metadata:
            return
        text = metadata.get(_DESCRIPTION, "")
        require(len(text) <= LONGEST_DESCRIPTION, _TOO_LONG)
        whole = metadata.get(_CHECKSUM) == str(zlib.crc32(text.encode()))
        require(whole, "its description is damaged (the checksum differs)")
        try:
            self.description = json.loads(text)
        except (ValueError, RecursionError) as cause:
            raise Invalid(f"its description is not valid JSON ({cause})") from None
        found = field(self.description, "kind", str)
        readers = "gf.load reads a checkpoint, and gf.export.load a program"
        require(found == kind, f"it holds a {shown(found)}, not a {kind!r}; {readers}")
        version = field(self.description, "version", int)
        known = f"this release reads versions 1 to {VERSIONS[kind]}; upgrade genesis_fn"
        require(1 <= version <= VERSIONS[kind], f"it has format version {version}, and {known}")
        self._records = field(self.description, "tensors", dict)
        odd = sorted(self._records.keys() ^ set(self.names))
        require(not odd, f"its tensors and its description disagree about {shown(odd)}")

    def tensor(self, name: str) -> NumpyArray:
        label = f"tensor {shown(name)}"
        require(self.description is None or name in self._records, f"it has no {label}")
        code = self._file.get_slice(name).get_dtype()
        require(code in _READABLE, f"{label} has the unsupported dtype {code}")
        if code == "BF16":
            dtypes.bfloat16()  # safetensors asks NumPy for it by name
        try:
            data: NumpyArray = self._file.get_tensor(name)
        except (ValueError, OverflowError) as cause:
            raise Invalid(f"{label} has an impossible shape ({cause})") from None
        if self.description is not None:
            record = self._records[name]
            whole = field(record, "crc32", int) == _checksum(data)
            require(whole, f"{label} is damaged (the checksum differs)")
            if field(record, "complex", bool):
                pairs = code in ("F32", "F64") and data.shape[-1:] == (2,)
                require(pairs, f"complex {label} is not made of pairs of floats")
                data = data.view(dtypes.with_imaginary_part(data.dtype))[..., 0]
        # Kernels rely on a bool being 0 or 1.
        return np.asarray(data.view(np.uint8) != 0) if code == "BOOL" else data


@contextmanager
def reading(path: Path, kind: str) -> Iterator[Reader]:
    open(path, "rb").close()  # Python's errors for a missing file or a folder name the path
    with blamed_on(path), safetensors.safe_open(os.fspath(path), "np") as file:
        yield Reader(file, kind)
