"""Compiled kernels on disk. Any entry that cannot be read or trusted counts as absent."""

import contextlib
import hashlib
import logging
import os
import tempfile
from pathlib import Path

log = logging.getLogger(__name__)
MOST_BYTES = 1 << 30
_SUFFIX = ".kernel"
_room = 0  # bytes that this process may write before it trims the cache again


def folder() -> Path:
    if chosen := os.environ.get("GENESIS_FN_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "genesis_fn"


def _path(key: str) -> Path:
    return folder() / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def read(key: str) -> bytes | None:
    path = _path(key)
    try:
        with path.open("rb") as file:
            # The entry will run as this user's code, so nobody else may have written it.
            if os.fstat(file.fileno()).st_uid != os.geteuid():
                return None
            checksum, content = file.read(32), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content if checksum == _checksum(path, content) else None


def write(key: str, content: bytes) -> None:
    global _room
    path, partial = _path(key), None
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=_SUFFIX, delete=False) as file:
            partial = file.name
            file.write(_checksum(path, content) + content)
        os.replace(partial, path)
    except OSError as failure:
        log.info("could not keep a kernel in %s: %s", path.parent, failure)
        if partial is not None:
            with contextlib.suppress(OSError):
                os.unlink(partial)
    _room -= len(content)
    if _room < 0:  # listing a full cache takes longer than compiling a kernel
        _room = MOST_BYTES // 100
        trim()


def entries() -> list[tuple[Path, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError):
        for path in folder().glob("*" + _SUFFIX):
            with contextlib.suppress(OSError):
                found.append((path, path.stat()))
    return found


def trim() -> None:
    """Remove the entries that were used longest ago, down to `MOST_BYTES`."""
    total = 0
    for path, status in sorted(entries(), key=lambda entry: -entry[1].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()
