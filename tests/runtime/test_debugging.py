"""NaN checks, warnings, tracebacks and the printing of programs."""

import io
import re
import sys
import threading
import traceback
import warnings
from functools import partial

import numpy as np
import pytest
import rich.console

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.backends import progress
from genesis_fn.numpy import _widening

X = np.float32([0, 1, 4])
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, gf.jit], ids=["eager", "jit"])


def place(function, offset):
    return re.escape(f"{__file__}:{function.__code__.co_firstlineno + offset}")


def log_of_negative(x):
    y = x - 1
    z = jnp.log(y)
    return (z * 2).sum()


@eager_and_jit
@pytest.mark.parametrize("transform", [lambda f: f, gf.vmap, gf.value_and_grad])
def test_the_line_that_made_a_nan_is_named(device, wrap, transform):
    expected = rf"log made a NaN.*\n  at {place(log_of_negative, 2)}$"
    with gf.debug_nans(), pytest.raises(FloatingPointError, match=expected):
        wrap(transform(log_of_negative))(jnp.asarray(X))
    assert sys.getprofile() is None
    assert np.isnan(wrap(log_of_negative)(jnp.asarray(X)))


def root(x):
    y = jnp.sqrt(x)
    return (y * x).sum()


@pytest.mark.parametrize(
    "gradient", [gf.grad(root), gf.jit(gf.grad(root)), gf.grad(gf.jit(root))], ids=range(3)
)
def test_a_backward_op_is_named_by_its_forward_line(device, gradient):
    with gf.debug_nans(), pytest.raises(FloatingPointError, match=place(root, 1) + r" \(backward"):
        gradient(X)


@eager_and_jit
def test_a_masked_nan_is_no_error(device, wrap):
    def safe(x):
        return jnp.where(x > 0, jnp.sqrt(x) * x, 0).sum()

    with gf.debug_nans():
        np.testing.assert_allclose(wrap(gf.grad(safe))(X), [0, 1.5, 3])
        assert wrap(jnp.nansum)(np.float32([1, np.nan])) == 1
    assert sys.getprofile() is None


def test_a_masked_nan_is_not_blamed_for_a_later_one(device):
    def f(x):
        y = jnp.where(x > 1, jnp.log(x - 1), 0)
        return y / y

    with gf.debug_nans(), pytest.raises(FloatingPointError, match=place(f, 2)):
        gf.jit(f)(X)


def countdown(carry, _):
    root = jnp.sqrt(carry)
    return carry - 1, root


@eager_and_jit
def test_a_nan_is_found_inside_loops_and_branches(device, wrap):
    def f(x):
        return lax.cond(x > 0, lambda: lax.scan(countdown, x, length=5)[1], lambda: jnp.zeros(5))

    with gf.debug_nans(), pytest.raises(FloatingPointError, match=place(countdown, 1)):
        wrap(f)(jnp.float32(2))


def test_finding_a_nan_repeats_no_effect_and_survives_donation(device):
    seen = []

    @partial(gf.jit, donate_argnums=0)
    def f(x):
        gf.debug.callback(seen.append, x)
        return x / x

    with gf.debug_nans(), pytest.raises(FloatingPointError, match="div made a NaN"):
        f(jnp.asarray(X))
    assert len(seen) == 1


@eager_and_jit
def test_a_nan_in_the_data_is_told_apart(device, wrap):
    with gf.debug_nans(), pytest.raises(FloatingPointError, match="exp got a NaN among"):
        wrap(jnp.exp)(np.float32([np.nan, 1, 2]))


def test_the_debug_variable_checks_for_nans_and_keeps_every_frame(python):
    script = "import genesis_fn as gf\ngf.jit(lambda x: x / x)(0.0)"
    output = python(script, check=False, GENESIS_FN_DEBUG="1", GENESIS_FN_DEVICE="cpu").stderr
    assert re.search(r"FloatingPointError: div made a NaN.*\n  at .*script.py:2", output)
    assert "nans.py" in output


def retraced(f, calls):
    with gf.default_device("cpu"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for args in calls:
            f(*args)
    return caught


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            lambda n: ({"x": np.ones(n)}, 1),
            "argument batch['x'] went from float64[7] to float64[8]",
        ),
        (lambda n: ({"x": X}, n), "static argument scale went from 7 to 8"),
        (lambda n: ({"x": X, n: X}, 1), "argument batch[8] is new"),
    ],
)
def test_recompiles_warn_once_with_what_changed(arguments, expected):
    @partial(gf.jit, static_argnums=1)
    def step(batch, scale):
        return batch["x"] * scale

    (warning,) = retraced(step, map(arguments, range(1, 30)))
    assert "step has been traced" in str(warning.message) and expected in str(warning.message)
    assert (warning.category, warning.filename) == (gf.RecompileWarning, __file__)


def test_a_few_signatures_and_the_librarys_own_functions_do_not_warn():
    assert not retraced(gf.jit(lambda x: x + 1), [(np.ones(n % 4),) for n in range(30)])
    assert not retraced(gf.nn.gelu, [(np.ones(n),) for n in range(30)])


def test_float64_widening_a_matmul_warns_once_and_only_on_an_accelerator(accelerator, monkeypatch):
    monkeypatch.setattr(_widening, "_first", threading.Lock())
    narrow, wide = np.ones((2, 2), np.float32), np.ones((2, 2))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with gf.default_device("cpu"):
            jnp.matmul(narrow, wide)
        gf.eval_shape(jnp.matmul, wide, wide)
        assert not caught
        gf.eval_shape(jnp.matmul, narrow, wide)
        gf.eval_shape(lax.dot, narrow, wide)
    (warning,) = caught
    assert "float64 operand widens a float32" in str(warning.message)


def mismatched(x):
    return lax.scan(lambda c, _: (c @ jnp.ones((7, 7)), None), x, length=2)[0].sum()


@pytest.mark.parametrize(
    "transform", [gf.jit, gf.grad, gf.jacfwd, gf.make_program, lambda f: gf.jit(gf.grad(f))]
)
def test_tracebacks_hold_only_the_users_frames(transform):
    with pytest.raises(TypeError) as caught:
        transform(mismatched)(X)
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [frame.name for frame in frames[1:]] == ["mismatched", "<lambda>"]


def test_an_unforeseen_error_keeps_the_frames_below_the_users():
    broken = gf.Primitive("broken", forward=abs, infer=abs, registered=False)
    with pytest.raises(TypeError, match="bad operand") as caught:
        gf.jit(lambda x: broken(x))(X)
    names = [frame.name for frame in traceback.extract_tb(caught.value.__traceback__)]
    assert (names[1], names[-1]) == ("<lambda>", "result_types")


class Terminal(io.StringIO):
    def __init__(self, interactive):
        super().__init__()
        self.isatty, self.shown = lambda: interactive, threading.Event()

    def write(self, text):
        if "Compiling" in text:
            self.shown.set()
        return super().write(text)


@pytest.mark.parametrize("interactive", [True, False])
def test_a_long_compilation_shows_progress_only_on_a_terminal(monkeypatch, interactive):
    cpu, screen = gf.devices("cpu")[0], Terminal(interactive)
    compile = type(cpu).compile

    def slow(*args):
        screen.shown.wait(30 if interactive else 0.1)
        return compile(*args)

    monkeypatch.setattr(type(cpu), "compile", slow)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    gf.jit(gf.named_call(jnp.sin, name="[bold]step"))(gf.device_put(X, cpu))
    assert ("Compiling [bold]step" in screen.getvalue()) == interactive


def test_programs_print_with_rich():
    program = gf.make_program(log_of_negative)(X)
    console = rich.console.Console(file=io.StringIO(), width=200)
    console.print(program)
    assert console.file.getvalue().split() == str(program).split()


def test_programs_draw_as_graphs_in_which_names_stay_text():
    named = gf.Primitive('a"]; evil [x="\\', forward=abs, registered=False)
    dot = gf.make_program(lambda x: lax.scan(countdown, named(x), length=2))(X).to_dot()
    bare = re.sub(r'"(\\.|[^"\\])*"', "", dot)
    assert "evil" not in bare and bare.count("{") == bare.count("}") == 2
    nodes, edges = re.findall(r"(n\d+) \[shape", bare), re.findall(r"(n\d+) -> (n\d+)", bare)
    assert len(nodes) == 8 and {end for edge in edges for end in edge} == set(nodes)


def test_jit_takes_harmless_options_and_refuses_the_rest():
    assert gf.jit(abs, inline=True, keep_unused=True, device=None, in_shardings=None)(-1.0) == 1
    with pytest.raises(NotImplementedError, match="device_put"):
        gf.jit(abs, backend="cpu")
    with pytest.raises(TypeError, match="static_argnum"):
        gf.jit(abs, static_argnum=0)
