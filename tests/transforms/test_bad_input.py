"""Errors give the op, what it expected, what it got, the leaf and the user's line."""

import numpy as np
import pytest
from checks import i32

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax


def leaked():
    kept = []
    gf.jit(lambda x: kept.append(x))(1.0)
    return kept[0]


def with_rules(kind, *rules):
    f = kind(lambda params: params["w"] * 2)
    f.defjvp(*rules) if kind is gf.custom_jvp else f.defvjp(*rules)
    return gf.grad(gf.jit(lambda params: f(params).sum()))(TREE)


def backward(rule):
    return with_rules(gf.custom_vjp, lambda p: (p["w"], None), lambda _, g: rule(g))


V2, V3 = np.ones(2, np.float32), np.ones(3, np.float32)
TREE = {"w": V3}
CASES = {
    "shape": (
        lambda: gf.jit(lambda params, x: params["w"] + x)(TREE, V2),
        ["add", "(3,)", "(2,)", "params['w']"],
    ),
    "dtype": (lambda: gf.jit(lambda params: ~params["w"])(TREE), ["float32[3]", "params['w']"]),
    "axis": (lambda: gf.jit(lambda params: params["w"].sum(2))(TREE), ["2", "params['w']"]),
    "leaf": (lambda: gf.jit(lambda params: 0)({"w": "text"}), ["jit", "str", "params['w']"]),
    "unhashable": (lambda: gf.jit(len, static_argnums=0)([1]), ["hashable", "list"]),
    "not scalar": (lambda: gf.grad(lambda p: p["w"])(TREE), ["grad", "scalar", "float32[3]"]),
    "not one result": (lambda: gf.grad(lambda x: (x, x))(1.0), ["has_aux"]),
    "integer": (lambda: gf.grad(lambda p: 1.0)({"n": 2}), ["grad", "int32[]", "p['n']"]),
    "argnums": (lambda: gf.grad(jnp.sin, 1)(1.0), ["argnums"]),
    "if": (
        lambda: gf.jit(lambda params: 1 if params["w"][0] > 0 else 2)(TREE),
        ["bool()", "lax.cond", "params['w']"],
    ),
    "asarray": (lambda: gf.grad(lambda p: np.asarray(p["w"]))(TREE), ["np.asarray", "p['w']"]),
    "leak": (lambda: leaked() + 1, ["leaked out of jit", "argument x"]),
    "tangent": (lambda: gf.jvp(lambda p: p, (TREE,), ({"w": V2},)), ["p['w']", "[3]", "[2]"]),
    "tangent tree": (lambda: gf.jvp(lambda p: p, (TREE,), ({"v": V3},)), ["'w'", "'v'"]),
    "mapped sizes": (
        lambda: gf.vmap(lambda params, x: x)(TREE, V2),
        ["params['w']", "float32[3]", "argument x", "float32[2]"],
    ),
    "in_axes": (lambda: gf.vmap(lambda p: p, 1)(TREE), ["in_axes", "p['w']", "float32[3]"]),
    "out_axes": (lambda: gf.vmap(lambda p: p, 0, None)(TREE), ["out_axes", "result['w']"]),
    "chunk_size": (lambda: gf.vmap(jnp.sin, chunk_size=0), ["chunk_size"]),
    "branch shapes": (
        lambda: lax.cond(True, lambda: TREE, lambda: {"w": V2}),
        ["result['w']", "float32[3] from true_fun", "float32[2] from false_fun"],
    ),
    "branch dtypes": (
        lambda: lax.switch(0, [lambda: TREE, lambda: {"w": V3 > 0}]),
        ["result['w']", "float32[3] from branch 0", "bool[3] from branch 1"],
    ),
    "branch trees": (lambda: lax.cond(True, lambda: TREE, lambda: {"v": V3}), ["'w'", "'v'"]),
    "predicate": (lambda: lax.cond(V2 > 0, int, int), ["scalar predicate", "bool[2]"]),
    "not a branch": (lambda: lax.cond(True, 1.0, 2.0), ["a function", "float"]),
    "switch index": (lambda: lax.switch(0.5, [int]), ["integer scalar"]),
    "carry shape": (
        lambda: lax.scan(lambda c, x: ({"w": c["w"][1:]}, x), TREE, V2),
        ["scan", "carry['w']", "float32[3]", "float32[2]"],
    ),
    "carry dtype": (
        lambda: lax.while_loop(lambda c: True, lambda c: [c[0] / 2], [i32(1)]),
        ["while_loop", "carry[0]", "int32[]", "float32[]"],
    ),
    "carry tree": (lambda: lax.fori_loop(0, 1, lambda i, c: {"v": V3}, TREE), ["'w'", "'v'"]),
    "no pair": (lambda: lax.scan(lambda c, x: c, 0.0, V2), ["(carry, y) pair"]),
    "lengths": (lambda: lax.map(len, {"a": V2, "b": V3}), ["xs['a']", "[2]", "xs['b']", "[3]"]),
    "no length": (lambda: lax.scan(lambda c, x: (c, x), 0.0), ["a length"]),
    "test": (lambda: lax.while_loop(lambda c: c > 0, jnp.sin, V2), ["bool scalar", "bool[2]"]),
    "bounds": (lambda: lax.fori_loop(0, 2.0, max, 0), ["integer scalars", "float32[]"]),
    "no rule": (lambda: gf.grad(gf.custom_vjp(jnp.sin))(1.0), ["sin", "defvjp"]),
    "bwd tuple": (lambda: backward(lambda g: {"w": g}), ["tuple of 1 cotangents"]),
    "bwd tree": (lambda: backward(lambda g: ({"v": g},)), ["'w'", "'v'"]),
    "bwd shape": (lambda: backward(lambda g: ({"w": g[1:]},)), ["params['w']", "[3]", "[2]"]),
    "fwd pair": (lambda: with_rules(gf.custom_vjp, lambda p: p["w"], max), ["residuals) pair"]),
    "jvp shape": (
        lambda: with_rules(gf.custom_jvp, lambda p, t: (p[0]["w"], t[0]["w"][1:])),
        ["tangent like result", "float32[3]", "float32[2]"],
    ),
    "jvp result": (
        lambda: with_rules(gf.custom_jvp, lambda p, t: (V2, V2)),
        ["rule's result", "float32[3]", "float32[2]"],
    ),
    "callback": (lambda: gf.pure_callback(lambda: {"w": V2}, TREE), ["result['w']", "[3]", "[2]"]),
    "autocast": (lambda: gf.autocast(jnp.sin, jnp.float32), ["bfloat16 or float16"]),
    "policy": (lambda: gf.checkpoint(jnp.sin, policy="dots"), ["checkpoint_policies"]),
    "jacobian": (lambda: gf.jacrev(lambda x: x > 0)(V2), ["jacrev", "result", "bool[2]"]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_says_what_is_wrong_and_where(name):
    call, parts = CASES[name]
    with pytest.raises((TypeError, ValueError, AttributeError, NotImplementedError)) as caught:
        call()
    for part in [*parts, ": expected ", ", got ", f"at {__file__}:"]:
        assert part in str(caught.value)
