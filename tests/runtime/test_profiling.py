"""The profiler, and `python -m genesis_fn`."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn.__main__ import main
from genesis_fn.backends import observe

X = np.ones((64, 64), np.float32)


def layer(x):
    y = x @ x
    return jnp.tanh(y), gf.lax.fori_loop(0, 3, lambda _, x: x / x.sum(), x)


def test_each_kernel_has_its_calls_work_and_line(device):
    f = gf.jit(layer)
    with gf.profiler.profile() as first:
        f(X)
    with gf.profiler.profile() as later:
        results = [f(X) for _ in range(3)]
    np.testing.assert_allclose(results[-1][1], X / X.size)
    assert all(seconds > 0 for seconds in first.totals.values())
    assert later.totals["trace"] == later.totals["compile"] == 0
    (matmul,) = [row for row in later.kernels if row.flops]
    assert (matmul.calls, matmul.flops, matmul.device) == (3, 3 * 2 * 64**3, str(device))
    assert matmul.line == (__file__, layer.__code__.co_firstlineno + 1)
    assert matmul.seconds > 0 and matmul.bytes >= 3 * 2 * X.nbytes
    count = len(later.events)
    f(X)
    assert len(later.events) == count


def test_an_eager_op_is_charged_to_each_line_that_runs_it(device):
    x = jnp.asarray(X)
    with gf.profiler.profile() as profile:
        jnp.sin(x)
        jnp.sin(x)
    lines = sorted(row.line.line for row in profile.kernels if row.name == "sin")
    assert lines == [sys._getframe().f_lineno - n for n in (3, 2)]


def test_phases_count_nested_work_once():
    events = [("trace", "inner", 2, 3), ("compile", "op", 6, 1), ("trace", "outer", 1, 9)]
    profile = gf.profiler.Profile(0, 10, [observe.Event(*event) for event in events])
    assert profile.totals == {"trace": 8, "compile": 1, "run": 0}


def test_the_table_and_the_trace_show_names_as_text(tmp_path):
    name = '[/bold]"\x1b[2J'
    odd, text = gf.Primitive(name, forward=np.abs, registered=False), io.StringIO()
    with gf.default_device("cpu"), gf.profiler.profile() as profile:
        gf.jit(gf.named_call(layer, name=name))(odd(X))
    profile.print_stats(file=text)
    for part in ('[/bold]"\\x1b[2J', "FLOP/s", "B/s", "test_profiling.py:", "compile"):
        assert part in text.getvalue()
    profile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert {name, f"trace {name}", f"compile {name}"} <= {event["name"] for event in spans}
    assert all(event["ts"] >= 0 and event["dur"] >= 0 for event in spans)


def test_profiles_nest_and_end_with_an_exception():
    x = gf.device_put(X, "cpu")
    with pytest.raises(KeyError), gf.profiler.profile() as outer:
        with gf.profiler.profile() as inner:
            pass
        jnp.sin(x)
        raise KeyError
    jnp.cos(x)
    assert not inner.kernels and [row.name for row in outer.kernels] == ["sin"]


def test_the_command_describes_the_installation(capsys):
    assert main([]) == 0
    output = capsys.readouterr().out
    for part in (gf.__version__, np.__version__, "GPU", "Kernel cache", f"{gf.devices()[0]}, as"):
        assert part in output


def test_the_command_validates_exported_programs(tmp_path, capsys):
    gf.export.save(tmp_path / "f", jnp.sin, X)
    assert main(["validate", str(tmp_path / "f")]) == 0
    assert main(["validate", str(tmp_path / "missing")]) == 1


@pytest.mark.parametrize(("chosen", "cause"), [("gpu", "no GPU can be used"), ("tpu", "_DEVICE")])
def test_a_default_device_that_fails_is_never_replaced(python, monkeypatch, chosen, cause):
    monkeypatch.setenv("GENESIS_FN_DEVICE", chosen)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = python("import genesis_fn as gf; print('imported'); gf.numpy.ones(3)", check=False)
    assert result.returncode and "imported" in result.stdout and cause in result.stderr
    command = subprocess.run([sys.executable, "-m", "genesis_fn"], capture_output=True, text=True)
    assert command.returncode == 1 and cause in command.stdout


def test_importing_leaves_the_gpu_alone(python):
    script = """
        import sys, genesis_fn as gf, genesis_fn.memory, genesis_fn.profiler
        gf.jit(gf.grad(abs))
        print([name for name in ("cuda", "triton", "scipy", "rich") if name in sys.modules])
    """
    assert python(script).stdout == "[]\n"
