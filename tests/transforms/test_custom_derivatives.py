"""`custom_jvp` and `custom_vjp`."""

from functools import partial

import numpy as np
import pytest
from checks import close, f32, i32, plain_and_jitted, trees_close

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax


def test_custom_vjp_survives_scan_and_vmap(device):
    """A custom backward rule is used inside a batched scan, and a shared argument gets the sum over
    the batch."""

    @gf.custom_vjp
    def shift(v, offset):
        return v + offset

    shift.defvjp(lambda v, offset: (v + offset, None), lambda _, ct: (0.5 * ct, 3.0 * jnp.sum(ct)))

    def chain(v, offset):
        return lax.scan(lambda c, _: (shift(c, offset), None), v, None, length=4)[0]

    weights = np.arange(1.0, 11.0).reshape(5, 2)

    def loss(batch, offset):
        return jnp.sum(f32(weights) * gf.vmap(chain, (0, None))(batch, offset))

    for g in plain_and_jitted(gf.grad(loss, argnums=(0, 1))):
        d_batch, d_offset = g(f32(np.ones((5, 2))), f32(0.25))
        close(d_batch, weights * 0.5**4)
        close(d_offset, 3.0 * weights.sum() * (1 + 0.5 + 0.25 + 0.125))


def with_jvp(value, slope):
    """`value`, claiming the derivative `slope`."""
    f = gf.custom_jvp(value)
    f.defjvp(lambda xs, ts: (f(*xs), slope(*xs) * ts[0]))
    return f


def with_vjp(value, slope):
    f = gf.custom_vjp(value)
    f.defvjp(lambda x: (f(x), x), lambda x, g: (slope(x) * g,))
    return f


each_kind = pytest.mark.parametrize("custom", [with_jvp, with_vjp])

AROUND = {
    "nothing": lambda f: f,
    "jit": gf.jit,
    "checkpoint": gf.checkpoint,
    "autocast": gf.autocast,
    "vmap": lambda f: lambda x: gf.vmap(f)(jnp.stack([x, 2 * x]))[0],
    "vmap of jit": lambda f: lambda x: gf.vmap(gf.jit(f))(x[None])[0],
    "scan": lambda f: lambda x: lax.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "while": lambda f: lambda x: lax.while_loop(lambda y: y > 1.5, f, x),
    "cond": lambda f: lambda x: lax.cond(x > 0, f, jnp.cos, x),
}


@each_kind
@pytest.mark.parametrize("name", AROUND)
def test_the_rule_is_kept_in_both_modes_and_to_second_order(custom, name):
    f, x = AROUND[name](custom(jnp.sin, lambda x: x**3)), f32(2.0)
    close(f(x), np.sin(2.0))
    for inner in (gf.jacfwd, gf.jacrev):
        for run in plain_and_jitted(inner(f)):
            close(run(x), 8.0)
        for outer in (gf.jacfwd, gf.jacrev):
            close(outer(inner(f))(x), 12.0)


@pytest.mark.parametrize("name", AROUND)
def test_a_rule_that_uses_its_own_function_is_kept_at_every_order(name):
    f = with_jvp(jnp.sin, lambda x: 3 * f(x))
    close(gf.grad(gf.grad(gf.grad(AROUND[name](f))))(f32(2.0)), 27 * np.sin(2.0))


@each_kind
@pytest.mark.parametrize("name", AROUND)
def test_the_function_and_its_rule_may_close_over_traced_values(custom, name):
    def run(x, a, b):
        f = custom(lambda x: 0.1 * a * x, lambda x: b * f(x))
        return AROUND[name](f)(x)

    x, a, b = f32(2.0), f32([1.0, 2.0]), f32([5.0, 7.0])
    total = lambda x, a, b: gf.vmap(run, (None, 0, 0))(x, a, b).sum()  # noqa: E731
    close(gf.vmap(gf.grad(run), (None, 0, 0))(x, a, b), 0.2 * a * b)
    for f in plain_and_jitted(total):
        close(gf.grad(f)(x, a, b), 0.2 * a @ b)
    close(gf.grad(gf.grad(gf.jit(total)))(x, a, b), 0.2 * a @ b**2)


@each_kind
def test_eager_rules_may_use_python_control_flow(custom):
    f = custom(lambda x: x if x > 0 else -x, lambda x: x * x if x > 0 else 0.0)
    close([gf.grad(f)(3.0), gf.grad(f)(-3.0), gf.jvp(f, (3.0,), (1.0,))[1]], [9.0, 0.0, 9.0])
    close(gf.grad(gf.grad(f))(3.0), 6.0)


@each_kind
def test_a_rule_is_not_needed_without_a_derivative(custom):
    close(gf.jit(custom(jnp.exp, lambda x: 1 / 0))(0.0), 1.0)
    with pytest.raises(ZeroDivisionError):
        gf.grad(gf.jit(custom(jnp.exp, lambda x: 1 / 0)))(0.0)


@each_kind
def test_two_rules_for_one_function_stay_apart_in_loops(custom):
    for slope in (2.0, 3.0):
        f = AROUND["scan"](custom(jnp.sin, lambda x, slope=slope: slope))
        close(gf.grad(f)(f32(1.0)), slope)


def test_nondiff_arguments_may_be_anything():
    @partial(gf.custom_jvp, nondiff_argnums=(0, 2))
    def first(fun, x, options):
        return fun(x)

    first.defjvp(lambda fun, options, xs, ts: (fun(*xs), options["k"] * ts[0]))

    @partial(gf.custom_vjp, nondiff_argnames=["fun", "options"])
    def second(fun, x, options):
        return fun(x)

    second.defvjp(lambda fun, x, _: (fun(x), None), lambda fun, options, _, g: [options["k"] * g])
    for f in (first, second):
        run = lambda x, k, f=f: f(jnp.sin, x, options={"k": k})  # noqa: E731
        close(gf.grad(run)(1.0, 4.0), 4.0)
        close(gf.grad(gf.jit(run))(1.0, 4.0), 4.0)


def test_trees_integers_defaults_and_none_for_zero():
    @gf.custom_vjp
    def pick(tree, index, scale=2.0):
        return {"y": tree["a"][index] * scale, "at": index}

    def backward(saved, g):
        index, scale, note = saved
        assert note == "any residual"
        return {"a": jnp.zeros(2).at[index].set(g["y"] * scale), "b": None}, None, None

    pick.defvjp(lambda t, i, s: (pick(t, i, s), (i, s, "any residual")), backward)
    tree = {"a": f32([1.0, 2.0]), "b": (f32(1.0), f32(2.0))}
    for run in plain_and_jitted(lambda t: gf.vmap(pick, (None, 0))(t, i32([1, 1, 0]))["y"].sum()):
        trees_close(gf.grad(run)(tree), {"a": np.array([2.0, 4.0]), "b": (0.0, 0.0)})
        close(gf.jvp(run, (tree,), (tree,))[1], 10.0)


def test_an_implicit_gradient_with_a_pullback_as_the_residual(device):
    def iterate(f, x):
        return lax.fori_loop(0, 30, lambda _, x: f(x), x)

    @gf.custom_vjp
    def root(a):
        return iterate(lambda x: (x + a / x) / 2, a)

    def forward(a):
        return gf.vjp(lambda a, x: (x + a / x) / 2, a, root(a))

    root.defvjp(forward, lambda pull, g: pull(iterate(lambda u: g + pull(u)[1], g))[:1])
    for mode in (gf.jacrev, gf.jacfwd):
        close(mode(gf.jit(gf.vmap(root)))(f32([4.0, 16.0])), np.diag([0.25, 0.125]))


@pytest.mark.parametrize(
    "rule",
    [
        lambda g: jnp.clip(g, -1, 1),
        lambda g: g * g,
        lambda g: g + 1,
        lambda g: 1 / g,
        lambda g: jnp.where(g > 0, g, 0),
        lambda g: lax.fori_loop(0, 2, lambda _, h: h * g, 1.0),
        lambda g: lax.cond(g > 0, lambda: g, lambda: 2 * g),
    ],
)
def test_forward_mode_refuses_a_backward_rule_that_is_not_linear(rule):
    f = gf.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (rule(g),))
    close(gf.grad(f)(f32(1.0)), rule(f32(1.0)))
    for run in plain_and_jitted(f):
        with pytest.raises(TypeError, match="backward rule, for forward mode, to be linear"):
            gf.jvp(run, (f32(1.0),), (f32(1.0),))


def test_reverse_mode_refuses_a_jvp_rule_that_is_not_linear():
    f = gf.custom_jvp(lambda x: x)
    f.defjvps(lambda t, y, x: t * t)
    with pytest.raises(TypeError, match="JVP rule to be linear"):
        gf.grad(f)(1.0)


@each_kind
def test_a_derivative_through_a_closure_is_refused(custom):
    for run in plain_and_jitted(lambda a: custom(lambda x: a * x, lambda x: 1.0)(a)):
        with pytest.raises(TypeError, match="pass it as an argument"):
            gf.grad(run)(f32(1.0))
