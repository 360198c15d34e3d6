"""Indexing under `vmap`, `grad` and control flow."""

import numpy as np
import pytest
from checks import close, f32, i32, plain_and_jitted

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import lax


def test_vmap_of_indexed_add_on_every_axis(device):
    """A batched indexed add with repeated and negative indices equals a loop, whichever axis is
    mapped."""
    data = np.arange(180.0).reshape(3, 4, 5, 3)
    where = np.array([2, 0, 2, -1])

    def bump(a):
        return a.at[i32(where)].add(2.0 * a[i32([1, 1, 0, 2])])

    for axis in range(4):
        lanes = []
        for a in np.moveaxis(data, axis, 0):
            out = a.copy()
            np.add.at(out, where, 2.0 * a[[1, 1, 0, 2]])
            lanes.append(out)
        for run in plain_and_jitted(gf.vmap(bump, in_axes=axis, out_axes=axis)):
            close(run(f32(data)), np.stack(lanes, axis=axis))


def test_batched_dynamic_slice_gradient_follows_the_clamped_window(device):
    """When a start index is clamped, the gradient lands on the elements that were really read."""
    x, starts, w = np.arange(1.0, 7.0), np.array([1, 4, 20]), np.array([1.0, 10.0, 100.0])
    want = np.zeros(6)
    for s in np.minimum(starts, 3):
        want[s : s + 3] += w

    def loss(v, at):
        return jnp.sum(gf.vmap(lambda s: lax.dynamic_slice(v, (s,), (3,)))(at) * f32(w))

    for vg in plain_and_jitted(gf.value_and_grad(loss)):
        value, g = vg(f32(x), i32(starts))
        close(value, want @ x)
        close(g, want)


def test_an_index_out_of_range_raises_under_every_transformation(device):
    x = f32([1.0, 2.0, 3.0])
    for read in (
        lambda i: x[i],
        lambda i: x.at[i].add(1.0),
        lambda i: jnp.where(i < 3, x[i], 0.0),
        lambda i: gf.vmap(lambda j: x[j])(jnp.stack([i - i, i])),
        lambda i: gf.grad(lambda y: y[i] ** 2)(x),
        lambda i: lax.fori_loop(0, i + 1, lambda j, total: total + x[j], 0.0),
        lambda i: lax.cond(i > 0, lambda: x[i], lambda: 0.0),
    ):
        run = gf.jit(read)
        assert np.isfinite(run(i32(2))).all()
        with pytest.raises(IndexError, match="test_batched_indexing"):
            np.asarray(run(i32(3)))


@pytest.mark.parametrize("at", [[0, 9, 2, -7], [9, 9, 9, 9]], ids=["some lanes", "no lane"])
def test_a_lane_that_cond_switched_off_may_be_out_of_range(device, at):
    x = f32([1.0, 2.0, 3.0])

    def read(x, i):
        return lax.cond((i >= 0) & (i < 3), lambda: x[i] ** 2, lambda: -1.0)

    def total(x, at):
        return gf.vmap(gf.vmap(read, (None, 0)), (None, 0))(x, at.reshape(2, 2)).sum()

    inside = np.isin(range(3), at)
    for run in plain_and_jitted(gf.value_and_grad(total)):
        value, slope = run(x, i32(at))
        close(value, inside @ np.array([1.0, 4.0, 9.0]) - 4 + inside.sum())
        close(slope, inside * np.array([2.0, 4.0, 6.0]))


def test_a_lane_whose_loop_has_ended_may_be_out_of_range(device):
    def tail_sum(x, start):
        step = lambda s: (s[0] + 1, s[1] + x[s[0]])  # noqa: E731
        return lax.while_loop(lambda s: s[0] < 3, step, (start, 0.0))[1]

    both = gf.vmap(gf.vmap(tail_sum, (None, 0)), (None, 0))
    x, starts = f32([1.0, 2.0, 4.0]), i32([[0, 2], [50, 3], [7, 1]])
    close(gf.jit(both)(x, starts), [[7, 4], [0, 0], [0, 6]])
    close(gf.jit(gf.grad(lambda x: both(x, starts).sum()))(x), [1, 2, 3])


@pytest.mark.parametrize("around", [lambda f: f, gf.checkpoint], ids=["plain", "nested"])
@pytest.mark.parametrize("shared", [True, False])
def test_only_active_lanes_have_their_indices_checked(around, shared):
    x = f32([1.0, 2.0, 3.0])

    def read(on, i):
        return lax.cond(on, around(lambda: x[i]), lambda: 0.0)

    run = gf.vmap(read, (0, None if shared else 0))
    at = i32(7 if shared else [7, 7])
    close(run(np.array([False, False]), at), [0.0, 0.0])
    with pytest.raises(IndexError):
        run(np.array([False, True]), at)
