"""`pure_callback` and `debug`."""

import math

import numpy as np
import pytest
from checks import close, exact, f32, i32, normal

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax
from genesis_fn.test_util import check_grads


def host_sin(x, **options):
    return gf.pure_callback(np.sin, x, x, **options)


def test_a_callback_runs_in_compiled_loops_on_trees(device):
    def host(pair, *, scale):
        assert isinstance(pair[0], np.ndarray)
        return {"sum": (pair[0] + pair[1]) * scale}

    def step(_, x):
        return gf.pure_callback(host, {"sum": x}, (x, x + 1), scale=2.0)["sum"]

    close(gf.jit(lambda x: lax.fori_loop(0, 2, step, x))(f32([1.0])), [26.0])


@pytest.mark.parametrize(
    ("method", "shapes"),
    [(None, [(), ()] * 3), ("expand_dims", [(3,), (1,)]), ("broadcast_all", [(3,), (3,)])],
)
def test_vmap_methods(method, shapes):
    seen = []

    def run(x, y):
        host = lambda x, y: seen.extend([x.shape, y.shape]) or x * y  # noqa: E731
        return gf.pure_callback(host, x, x, y, vmap_method=method)

    close(gf.vmap(run, (0, None))(f32([1.0, 2.0, 3.0]), f32(2.0)), [2.0, 4.0, 6.0])
    assert seen == shapes


def test_a_callback_has_a_derivative_only_if_it_is_given_one():
    for derivative in (gf.grad, gf.jacfwd):
        with pytest.raises(NotImplementedError, match="custom_jvp"):
            derivative(host_sin)(f32(1.0))
    f = gf.custom_jvp(host_sin)
    f.defjvps(lambda t, y, x: t * f(x + np.pi / 2))
    check_grads(gf.jit(gf.vmap(f)), (normal(2),), order=2)


def test_a_callback_never_sees_a_lane_that_is_switched_off():
    def root(x):
        return lax.cond(x >= 0, lambda: gf.pure_callback(math.sqrt, x, x), lambda: x)

    close(gf.vmap(root)(f32([-1.0, 4.0])), [-1.0, 2.0])
    close(gf.vmap(root)(f32([-1.0, -4.0])), [-1.0, -4.0])


def test_a_callback_may_keep_and_change_its_arrays():
    kept = []

    def host(x):
        x += 1
        kept.append(x)
        return x

    x = f32([1.0])
    y = gf.jit(lambda x: gf.pure_callback(host, x, x))(x)
    close(y, [2.0])
    kept[0][:] = 9
    close([x, y], [[1.0], [2.0]])


def test_print_keeps_program_order_and_repeats(device, capsys):
    @gf.jit
    def run(x):
        for _ in range(2):
            gf.debug.print("{} {x:.1f}", "start", x=x)
        lax.fori_loop(0, 2, lambda i, _: gf.debug.print("step {}", i), None)
        lax.cond(x > 0, lambda: gf.debug.print("yes"), lambda: gf.debug.print("no"))

    run(f32(1.0))
    run(f32(-1.0))
    assert capsys.readouterr().out.split("\n") == [
        *("start 1.0", "start 1.0", "step 0", "step 1", "yes"),
        *("start -1.0", "start -1.0", "step 0", "step 1", "no", ""),
    ]


@pytest.mark.parametrize("derivative", [gf.grad, gf.jacfwd])
def test_running_a_body_again_does_not_repeat_its_effects(derivative):
    seen = []

    def step(x):
        gf.debug.callback(lambda x: seen.append(float(x)), x)
        return x * x

    def run(x):
        x = gf.checkpoint(lambda x: lax.fori_loop(0, 2, lambda _, y: step(y), x))(x)
        return lax.while_loop(lambda y: y < 300, lambda y: lax.cond(y > 0, step, jnp.sin, y), x)

    for f in (derivative(run), gf.jit(derivative(run)), derivative(gf.jit(run))):
        seen.clear()
        close(f(f32(2.0)), 16 * 2.0**15)
        assert seen == [2, 4, 16, 256]


def test_only_active_lanes_have_effects():
    seen = []

    def note(x):
        gf.debug.callback(lambda x: seen.append(int(x)), x)
        return x - 1

    gf.vmap(lambda x: lax.cond(x > 1, note, lambda x: x, x))(i32([1, 5, 2]))
    exact(gf.vmap(lambda x: lax.while_loop(lambda y: y > 0, note, x))(i32([2, 0, 1])), [0, 0, 0])
    assert seen == [5, 2, 2, 1, 1]


def test_a_loops_result_that_has_no_derivative_may_go_to_a_callback():
    def run(x):
        y, time = lax.fori_loop(0, 2, lambda _, c: (c[0] * x, c[1] + 0.25), (x, f32(0.0)))
        return y * host_sin(time)

    close(gf.grad(run)(f32(2.0)), 12 * np.sin(0.5))
