"""The disk cache of compiled kernels. Triton compiles without a GPU."""

import gc
import importlib.metadata
import os
import signal
import stat
import subprocess
import sys
import time

import numpy as np
import pytest

from genesis_fn.backends import disk_cache
from genesis_fn.backends.gpu import binaries
from genesis_fn.backends.gpu.chip import CHIPS
from genesis_fn.backends.gpu.commands import Source

TEXT = "@triton.jit\ndef kernel(p0):\n    tl.store(p0, 1.0)\n"
SOURCE = Source(TEXT, (np.dtype(np.float32),), 1, 1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GENESIS_FN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """A function that asks for a kernel, and says whether that took a compilation."""
    pytest.importorskip("triton")
    built, build = [], binaries._binary
    monkeypatch.setattr(binaries, "_binary", lambda *args: built.append(1) or build(*args))

    def ask(capability=90):
        built.clear()
        binaries._toolchain.cache_clear()
        assert binaries.binaries([SOURCE], CHIPS[capability])[SOURCE].cubin[:4] == b"\x7fELF"
        return bool(built)

    yield ask
    binaries._toolchain.cache_clear()


def test_a_kernel_is_compiled_once_for_each_chip_and_toolchain(compiles, monkeypatch, tmp_path):
    assert [compiles(), compiles(), compiles(80), compiles(80)] == [True, False, True, False]
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "99.0")
    assert [compiles(), compiles()] == [True, False]
    upgraded = tmp_path / "device_ops.py"
    upgraded.write_text(binaries.DEVICE_OPS.read_text() + "# upgraded\n")
    monkeypatch.setattr(binaries, "DEVICE_OPS", upgraded)
    assert [compiles(), compiles()] == [True, False]


def test_a_corrupt_entry_is_compiled_again(compiles, folder):
    compiles()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-1], whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]):
        entry.write_bytes(damaged)
        assert [compiles(), compiles()] == [True, False]


def test_a_folder_that_cannot_be_written_costs_only_time(compiles, folder, monkeypatch):
    compiles()

    def guarded(function):
        def call(path, *args, **kwargs):
            if str(folder) in str(path):
                raise PermissionError
            return function(path, *args, **kwargs)

        return call

    with monkeypatch.context() as read_only:  # permissions would not stop root
        read_only.setattr(os, "replace", guarded(os.replace))
        read_only.setattr(os, "utime", guarded(os.utime))
        assert [compiles(), compiles(80), compiles(80)] == [False, True, True]
    (entry,) = folder.iterdir()
    monkeypatch.setenv("GENESIS_FN_CACHE", str(entry / "below a file"))
    assert compiles()


def test_an_entry_under_another_name_is_not_trusted():
    disk_cache.write("a", b"for a")
    disk_cache._path("a").rename(disk_cache._path("b"))
    assert disk_cache.read("b") is None


def test_the_cache_is_private_to_its_user(folder, monkeypatch):
    disk_cache.write("key", b"code")
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert disk_cache.read("key") is None


def test_the_cache_is_bounded_and_keeps_what_is_used(monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 10_000)
    monkeypatch.setattr(disk_cache, "_room", 0)
    disk_cache.write("used", bytes(1000))
    for n in range(40):
        disk_cache.write(str(n), bytes(1000))
        os.utime(disk_cache._path(str(n)), (n, n))
        assert disk_cache.read("used") == bytes(1000)
    assert sum(status.st_size for _, status in disk_cache.entries()) <= 10_000
    assert disk_cache.read("0") is None and disk_cache.read("39") == bytes(1000)


# The module is run on its own, which spares each process the import of the whole library.
WRITER = f"""
import os, runpy, sys
cache = runpy.run_path({disk_cache.__file__!r})["write"].__globals__
"""


def test_eight_processes_share_a_cache_that_keeps_overflowing():
    script = """
cache["MOST_BYTES"] = 400_000
print(flush=True)
sys.stdin.read()
hits = 0
for n in range(200):
    content = bytes([n % 10]) * 50_000
    assert (found := cache["read"](str(n % 10))) in (None, content)
    cache["write"](str(n % 10), content)
    hits += cache["read"](str(n % 10)) == content
assert hits
"""
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    writers = [subprocess.Popen([sys.executable, "-c", WRITER + script], **pipes) for _ in range(8)]
    for writer in writers:
        writer.stdout.readline()
        writer.stdout.close()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(60) for writer in writers] == [0] * 8


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_entry(monkeypatch):
    disk_cache.write("key", b"old")
    script = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
cache["write"]("key", bytes(10_000))
"""
    assert subprocess.run([sys.executable, "-c", WRITER + script]).returncode == -signal.SIGXFSZ
    assert disk_cache.read("key") == b"old"
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 1000)
    disk_cache.trim()
    assert all(status.st_size < 1000 for _, status in disk_cache.entries())


def test_kernels_compile_side_by_side_while_garbage_is_collected(monkeypatch):
    """Code that the collector calls lets another thread run in the middle of a parse."""
    pytest.importorskip("triton")
    monkeypatch.setattr(binaries, "_processors", lambda: 4)
    texts = (TEXT + f"    tl.store(p0, tl.load(p0) + {n}.0)\n" * 100 for n in range(4))
    sources = [SOURCE._replace(text=text) for text in texts]
    gc.callbacks.append(lambda *_: time.sleep(0.002))
    try:
        assert len(binaries.binaries(sources, CHIPS[90])) == 4
    finally:
        gc.callbacks.pop()
