"""Truncated, mutated and oversized files."""

import json
import os
import subprocess
import sys

import file_fuzzer
import numpy as np
import pytest
from file_fuzzer import CODE, assembled, parts

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import export
from genesis_fn._storage.files import LONGEST_DESCRIPTION
from genesis_fn.export import FileFormatError

X = np.ones(2, np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.safetensors"


def test_the_fuzzer_finds_only_clear_errors_within_its_memory_and_time(tmp_path):
    env = {**os.environ, "GENESIS_FN_DEVICE": "cpu", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, file_fuzzer.__file__, tmp_path, "200"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert outcomes["refused"] > 900 and outcomes["opened"] > 10


def equation(op, *inputs, **params):
    return {"op": op, "inputs": inputs, "params": params}


def program(*equations):
    inputs = [{"dtype": "float32", "shape": [2]}]
    return {"constants": [], "inputs": inputs, "equations": equations, "outputs": [len(equations)]}


def nested(levels, calls):
    def level(n):
        return [equation("checkpoint", k, program=n, barrier=False) for k in range(calls)]

    return [program(equation("sin", 0)), *(program(*level(n)) for n in range(levels))]


@pytest.mark.parametrize(
    ("programs", "cause"),
    [
        ([program(equation("reshape", 0, shape=[3]))], "reshape does not type-check"),
        ([program(equation("add", 0))], "add does not type-check"),
        ([program(equation("sin", 1))], "value 1 before it exists"),
        ([program(equation("callback", 0))], "unknown op 'callback'"),
        ([program(equation(CODE, 0))], "unknown op"),
        ([program(equation("sin", 0, **{CODE: 1}))], "has the params"),
        ([program(equation("cast", 0, dtype=CODE))], "in place of"),
        ([program(equation("reshape", 0, shape=[CODE]))], "unknown size"),
        ([program(equation("iota", size=2**50, dtype="int8"))], "too large"),
        ([program(equation("reshape", 0, shape=[2] + [1] * 99))], "100 axes"),
        ([program(equation("checkpoint", 0, program=0, barrier=True))], "program 0 before"),
        ([program(), program(equation("checkpoint", program=0, barrier=True))], "do not fit"),
        (nested(30, 2), "over 1000000 equations"),
        (nested(2000, 1), "nest over 40 deep"),
    ],
)
def test_a_malformed_or_oversized_program_is_refused(path, programs, cause):
    export.save(path, jnp.sin, X)
    header, description, data = parts(path.read_bytes())
    path.write_bytes(assembled(header, {**description, "programs": programs}, data))
    with pytest.raises(FileFormatError, match=cause):
        export.load(path)


def test_an_oversized_checkpoint_is_refused(path):
    gf.save(path, [X])
    header, description, data = parts(path.read_bytes())
    deep = "leaf"
    for _ in range(200):
        deep = {"node": "list", "children": [deep]}
    shared = {
        "tree": {"node": "list", "children": ["leaf"] * 9},
        "leaves": description["leaves"] * 9,
    }
    huge = {"0": {**header["0"], "shape": [2**40], "data_offsets": [0, 2**42]}}
    for content, cause in [
        (assembled(header, "[" * 100_000, data), "not valid JSON"),
        (assembled(header, " " * (LONGEST_DESCRIPTION + 1), data), "longer than"),
        (assembled(header, {**description, "tree": deep}, data), "levels deep"),
        (assembled(header, description | shared, data), "one tensor for each leaf"),
        (assembled(huge, description, data), "truncated"),
        ((2**60).to_bytes(8, "little") + b"{}", "truncated"),
    ]:
        path.write_bytes(content)
        with pytest.raises(FileFormatError, match=cause):
            gf.load(path)


def test_no_name_or_key_reaches_generated_source(path, device):
    def fun(tree):
        return {CODE: gf.Primitive(CODE, expand=jnp.sin)(tree[CODE])[tree["marker"]]}

    fun.__name__ = fun.__qualname__ = CODE
    tree = {CODE: X, "marker": 1}
    export.save(path, fun, tree, shapes=({CODE: "marker", "marker": None},))
    f = export.load(path)
    np.testing.assert_allclose(f(tree)[CODE], np.sin(1), rtol=1e-6)
    for text in (str(f.program), str(gf.jit(f).explain(tree))):
        assert "os._exit" not in text and "marker" not in text
