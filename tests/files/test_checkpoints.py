"""`save` and `load`."""

import codecs
import dataclasses
import gzip
import io
import json
import os
import signal
import stat
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import genesis_fn as gf
from genesis_fn.checkpoints import FileFormatError
from genesis_fn.primitives.core.dtypes import KIND

SAMPLE = Path(__file__).parent / "samples" / "checkpoint-v1.safetensors"


class Moments(NamedTuple):
    mean: object
    count: object


@gf.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    bias: object
    name: str = dataclasses.field(default="dense", metadata={"static": True})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def same_bits(got, want):
    if isinstance(want, gf.random.KeyArray):
        got, want = got.data, want.data
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype, got.tobytes()) == (want.shape, want.dtype, want.tobytes())


def sample_tree():
    """What the stored sample holds. Neither may ever change."""
    return {
        "layers": [Layer(np.arange(6, dtype=np.float32).reshape(2, 3), None)],
        "moments": Moments(np.array([1.5, -2], ml_dtypes.bfloat16), np.array(7, np.int32)),
        "spectrum": (np.array([1 + 2j, -3j]), np.array([True, False])),
        "by_id": OrderedDict([(3, 0.1), ((1, "a"), np.float32(2))]),
        "a.b/c": "text",
        "step": 2**40,
        "key": gf.random.key(7),
    }


def test_the_stored_sample_still_opens():
    want = sample_tree()
    got = gf.load(SAMPLE, like=want)
    assert gf.tree.structure(got) == gf.tree.structure(want)
    for x, y in zip(gf.tree.leaves(got), gf.tree.leaves(want), strict=True):
        same_bits(x, y)
    plain = gf.load(SAMPLE)
    assert (plain["step"], plain["a.b/c"], plain["by_id"][3]) == (2**40, "text", 0.1)
    same_bits(plain["layers"][0]["weight"], want["layers"][0].weight)
    same_bits(gf.random.key_data(plain["key"]), gf.random.key_data(want["key"]))


def test_the_writer_still_writes_the_sample(path):
    gf.save(path, sample_tree())
    with safetensors.safe_open(path, "np") as new, safetensors.safe_open(SAMPLE, "np") as old:
        assert new.metadata() == old.metadata()


@pytest.mark.parametrize("dtype", KIND, ids=str)
def test_every_dtype_and_layout_keeps_its_bits(path, dtype):
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 256, 12 * dtype.itemsize)
    x = bits.astype(np.uint8).view(dtype).reshape(3, 4)
    tree = [x, x.T, x[::2, ::-1], x[0, 0, ...], x[:0], gf.device_put(x, "cpu").T]
    gf.save(path, tree)
    for got, want in zip(gf.load(path), tree, strict=True):
        assert isinstance(got, gf.Array)
        same_bits(got, want)


def test_numbers_and_weak_arrays_stay_as_they_were(path):
    numbers = [True, -(2**63), 2**64 - 1, 0.1, float("inf"), 1j]
    gf.save(path, [numbers, gf.numpy.sqrt(2.0)])
    got, weak = gf.load(path)
    assert got == numbers and list(map(type, got)) == list(map(type, numbers))
    same_bits(weak * np.ones(1), np.sqrt([2.0]))
    assert (weak * np.ones(1, np.float16)).dtype == np.float16


@pytest.mark.parametrize(
    "tree",
    [
        None,
        {},
        1.5,
        {"a.b": 1, "a": {"b": 2}, "a.b#2": 3, "a/b": 4},
        {1: 1, "1": 2, None: 3, (1, (2, "x")): 4, 2.5: 5},
        {"__metadata__": 1, "": 2, "value": 3, 'é\n"\0': 4, "\ud800": 5},
        [(), [], None, (None, [1])],
    ],
)
def test_awkward_trees_come_back_equal(path, tree):
    gf.save(path, tree)
    assert gf.load(path) == tree == gf.load(path, like=tree)


def test_classes_come_back_through_like(path, device):
    state = Moments(Layer(np.ones((2, 3), np.float32), np.zeros(3), "first"), 3)
    gf.save(path, state)
    got = gf.load(path, like=gf.eval_shape(lambda: state))
    assert type(got) is Moments and type(got.mean) is Layer and got.mean.name == "first"
    assert got.mean.weight.device is device and got.count == 3


def test_without_like_a_named_tuple_keeps_its_fields(path):
    gf.save(path, Moments(Layer(1, 2), 3))
    got = gf.load(path)
    assert got == ({"weight": 1, "bias": 2}, 3) and got.count == 3
    assert repr(got._replace(mean=0)) == "Moments(mean=0, count=3)"
    assert gf.tree.map(lambda x: x + 1, got).mean == {"weight": 2, "bias": 3}
    gf.save(path, got)
    assert gf.load(path, like=Moments(Layer(0, 0), 0)) == Moments(Layer(1, 2), 3)


def test_other_programs_read_our_files_and_we_theirs(path):
    weight = np.arange(4).astype(ml_dtypes.bfloat16)
    gf.save(path, {"h": [{"w": weight}]})
    same_bits(safetensors.numpy.load_file(path)["h.0.w"], weight)
    safetensors.numpy.save_file({"h.0.w": weight}, path, {"format": "pt"})
    same_bits(gf.load(path)["h.0.w"], weight)
    same_bits(gf.load(path, like={"h": [{"w": weight}]})["h"][0]["w"], weight)


@pytest.mark.parametrize(
    ("like", "cause"),
    [
        ({"w": np.ones(3), "n": 0}, r"expected float64\[3\] at \['w'\].*got float64\[2\]"),
        ({"w": np.ones(2, "f4"), "n": 0}, r"expected float32\[2\] at \['w'\].*got float64"),
        ({"w": np.ones(2), "n": 0.0}, r"expected float32\[\] at \['n'\].*got int32"),
        ({"w": np.ones(2), "m": 0}, r"only like has \['m'\]; only the file has \['n'\]"),
        ({"w": [np.ones(2)], "n": 0}, r"only like has \['w'\]\[0\]"),
    ],
)
def test_a_mismatch_with_like_is_named(path, like, cause):
    gf.save(path, {"w": np.ones(2), "n": 1})
    with pytest.raises(ValueError, match=cause):
        gf.load(path, like=like)


def test_what_cannot_be_saved_is_named_and_nothing_is_written(path):
    with pytest.raises(TypeError, match=r"at \['f'\], got <class 'builtin"):
        gf.save(path, {"f": print})
    with pytest.raises(TypeError, match="keys that are strings"):
        gf.save(path, {frozenset(): 1})
    with pytest.raises(TypeError, match="save: expected a concrete value"):
        gf.jit(lambda x: gf.save(path, x))(np.ones(2))
    with pytest.raises(FileNotFoundError, match="missing"):
        gf.save(path.parent / "missing" / "file", 1)
    with pytest.raises(OSError, match="not a regular file"):
        gf.save(path.parent, 1)
    assert not list(path.parent.iterdir())


def test_unreadable_files_name_the_cause(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        gf.load(path)
    gf.save(path, {"w": np.ones(9)})
    whole = path.read_bytes()
    header = json.dumps({"w": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}).encode()
    for content, cause in [
        (whole[:-1], "truncated"),
        (b"", "truncated"),
        (whole[:-1] + b"\1", "tensor 'w' is damaged"),
        (whole.replace(b"F64", b"I64"), "tensor 'w' is damaged"),
        (whole.replace(b"dict", b"list"), "description is damaged"),
        (len(header).to_bytes(8, "little") + header + b"\0", "unsupported dtype F8_E4M3"),
    ]:
        path.write_bytes(content)
        with pytest.raises(FileFormatError, match=cause):
            gf.load(path)


@pytest.mark.parametrize("read", [gf.load, gf.export.load])
def test_a_file_of_another_kind_or_mangled_as_text_is_refused(path, read):
    weights = np.frombuffer(b"a\nb\r\nc" * 4, np.uint8)
    gf.save(path, {"w": weights})
    whole, array, archive = path.read_bytes(), io.BytesIO(), io.BytesIO()
    np.save(array, weights)
    np.savez(archive, w=weights)
    for content, cause in [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (archive.getvalue(), "zip archive"),
        (array.getvalue(), "np.load"),
        (gzip.compress(whole), "gzip"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (whole.replace(b"\n", b"\r\n"), "not safetensors"),
        (whole.replace(b"\r\n", b"\n"), "not safetensors"),
        (codecs.BOM_UTF8 + whole, "not safetensors"),
        (whole + b"\n", "not safetensors"),
    ]:
        path.write_bytes(content)
        with pytest.raises(FileFormatError, match=cause):
            read(path)


def test_a_newer_version_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(gf._storage.files.VERSIONS, "checkpoint", 2)
        gf.save(path, 1)
    with pytest.raises(FileFormatError, match=r"version 2.*upgrade"):
        gf.load(path)


@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_kill_leaves_the_old_file_whole(path, killed):
    gf.save(path, {"step": 1})
    # Past this limit a write fails, as on a full disk, or kills the process if the signal is on.
    script = f"""
import resource, signal, sys, numpy, genesis_fn.checkpoints as checkpoints
signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
checkpoints.save(sys.argv[1], numpy.ones(100_000))
"""
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert gf.load(path) == {"step": 1}
    if killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert "OSError: cannot write" in done.stderr and list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_permissions_and_loaded_arrays(path):
    gf.save(path, np.ones(3))
    path.with_name("plain").touch()
    assert path.stat().st_mode == path.with_name("plain").stat().st_mode
    old = gf.load(path)
    path.chmod(0o640)
    os.symlink(path, link := path.with_name("latest"))
    gf.save(link, np.zeros(3))
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640
    same_bits(gf.load(path), np.zeros(3))
    same_bits(old, np.ones(3))
