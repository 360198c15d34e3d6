"""Functions of one member's `[size, 3]` array, with collectives over the axis "i".

Each takes a library, so that JAX can run it too.
"""

import numpy as np

import genesis_fn as gf

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def operands(size):
    return np.random.default_rng(size).normal(size=(size, size, 3)).astype(np.float32)


def with_derivatives(name, lib=gf, forward_mode=True):
    """The case, its gradient with a different cotangent on each member, and a tangent."""

    def function(x):
        return CASES[name](lib, x)

    def everything(x):
        weight = 1.0 + lib.lax.axis_index("i")
        gradient = lib.grad(lambda x: (lib.numpy.sin(function(x)) * weight).sum())(x)
        return *(lib.jvp(function, (x,), (x * x,)) if forward_mode else [function(x)]), gradient

    return everything


@case
def psum(lib, x):
    return lib.lax.psum(x, "i") * x


@case
def pmean_of_a_tree(lib, x):
    means = lib.lax.pmean({"all": x, "one": x[0, 0], "row": [x[1] ** 2]}, "i")
    return means["all"] * means["one"] + means["row"][0]


@case
def pmax_and_pmin(lib, x):
    return lib.lax.pmax(x, "i") * x + lib.lax.pmin(x * x, "i")


@case
def all_gather(lib, x):
    tiled = lib.lax.all_gather(x * x, "i", axis=1, tiled=True)
    return lib.lax.all_gather(x, "i", axis=1).reshape(tiled.shape) * tiled[::-1]


@case
def psum_scatter(lib, x):
    column = lib.lax.psum_scatter(x.T, "i", scatter_dimension=1)
    return column * lib.lax.psum_scatter((x * x).ravel(), "i", tiled=True)


@case
def ppermute_and_all_to_all(lib, x):
    ring = [(n, (n + 1) % len(x)) for n in range(len(x))]
    blocks = lib.lax.all_to_all(x.ravel(), "i", 0, 0, tiled=True).reshape(x.shape)
    return lib.lax.ppermute(x, "i", ring) * lib.lax.all_to_all(x, "i", 0, 0) + blocks


@case
def broadcast_from_the_first(lib, x):
    total = lib.lax.psum(x, "i")
    return lib.lax.psum(lib.numpy.where(lib.lax.axis_index("i") == 0, total * x, 0), "i")


@case
def under_another_vmap(lib, x):
    def column(x):
        part = lib.lax.psum_scatter(x, "i")
        return lib.lax.all_gather(part * x[0], "i") + lib.lax.psum(x, "i")

    return lib.vmap(column, 1)(x)


@case
def in_a_scan(lib, x):
    def step(carry, row):
        return lib.lax.pmean(carry * row, "i") + lib.lax.psum(row, "i"), carry * row

    return lib.lax.scan(step, x[0], x / 2)[1]


@case
def in_a_loop_that_reads_nothing_of_the_member(lib, x):
    def step(_, total):
        return total + lib.lax.psum(total * lib.lax.axis_index("i"), "i") / 8

    return x * lib.lax.fori_loop(0, 2, step, lib.numpy.ones(3))


@case
def in_a_branch(lib, x):
    everywhere = lib.lax.psum((x[0, 0] > 99).astype("int32"), "i") == 0
    return lib.lax.cond(everywhere, lambda: lib.lax.psum(x * x, "i") * x, lambda: x)


@case
def beside_a_branch_that_no_member_takes(lib, x):
    def never(x):
        return lib.lax.psum(lib.numpy.sqrt(-1 - x * x), "i")

    return lib.lax.cond(x[0, 0] > 99, never, lambda x: lib.lax.pmean(x * x, "i") * x, x)


@case
def in_a_while_loop(lib, x):
    def is_large(y):
        return lib.lax.psum((y * y).sum(), "i") > 1

    return lib.lax.while_loop(is_large, lambda y: (y + lib.lax.pmean(y, "i")) / 4, x)


@case
def in_jit_and_checkpoint(lib, x):
    return lib.checkpoint(lib.jit(lambda x: lib.lax.pmean(x * x, "i") * x))(x)


@case
def in_a_custom_rule(lib, x):
    identity = lib.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, g: (lib.lax.psum(g, "i"),))
    return identity(x) * x
