"""Optimisers and schedules give what optax's give, and their states can be donated and scanned."""

import numpy as np
import pytest

import genesis_fn as gf
import genesis_fn.numpy as jnp
from genesis_fn import optim

RNG = np.random.default_rng(0)
PARAMS = {"w": RNG.normal(size=3).astype("f"), "b": [RNG.normal(size=3).astype("f")]}
GRADIENTS = [
    gf.tree.map(lambda p, n=n: n * RNG.normal(size=3).astype("f"), PARAMS) for n in (1, 0, 3)
]

STEPS = {
    "adam": lambda o: o.adam(0.1, b1=0.8, eps_root=1e-3, nesterov=True),
    "adamw": lambda o: o.adamw(o.linear_schedule(1, 0, 4), weight_decay=0.1, mask={"w": 1, "b": 0}),
    "add_decayed_weights": lambda o: o.add_decayed_weights(0.5, lambda p: {"w": False, "b": True}),
    "chain": lambda o: o.chain(o.clip(0.5), o.sgd(0.1), o.scale(2)),
    "clip": lambda o: o.clip(0.3),
    "clip_by_global_norm": lambda o: o.clip_by_global_norm(2.5),
    "identity": lambda o: o.identity(),
    "scale": lambda o: o.scale(-3.0),
    "scale_by_adam": lambda o: o.scale_by_adam(b2=0.9),
    "scale_by_learning_rate": lambda o: o.scale_by_learning_rate(0.25),
    "scale_by_schedule": lambda o: o.scale_by_schedule(lambda n: n + 0.5),
    "sgd": lambda o: o.sgd(0.1, momentum=0.9, nesterov=True),
    "stateless": lambda o: o.stateless(lambda gs, ps: ps),
    "trace": lambda o: o.trace(0.5, accumulator_dtype="bfloat16"),
}
SCHEDULES = {
    "constant_schedule": lambda o: o.constant_schedule(0.5),
    "cosine_decay_schedule": lambda o: o.cosine_decay_schedule(2.0, 7, alpha=0.1, exponent=2),
    "exponential_decay": lambda o: o.exponential_decay(1.0, 2, 0.5, 3, True, end_value=0.2),
    "join_schedules": lambda o: o.join_schedules(
        [lambda n: n, lambda n: -n, lambda n: 0.5], [3, 8]
    ),
    "linear_schedule": lambda o: o.linear_schedule(1.0, 3.0, 5, transition_begin=2),
    "piecewise_constant_schedule": lambda o: o.piecewise_constant_schedule(2.0, {6: 0.1, 3: 0.5}),
    "polynomial_schedule": lambda o: o.polynomial_schedule(1.0, 0.1, 2.5, 8),
    "warmup_cosine_decay_schedule": lambda o: o.warmup_cosine_decay_schedule(0, 1.0, 3, 9, 0.1),
}


def test_every_public_function_has_a_case():
    functions = {name for name in optim.__all__ if name.islower()}
    assert functions == {*STEPS, *SCHEDULES, "apply_updates", "global_norm", "dynamic_loss_scaling"}


def history(o, optimizer, wrap=lambda f: f, dtype=np.float32):
    params, gradients = gf.tree.map(lambda x: x.astype(dtype), (PARAMS, GRADIENTS))
    state, seen = optimizer.init(params), []
    for gradient in gradients:
        updates, state = wrap(optimizer.update)(gradient, state, params)
        params = o.apply_updates(params, updates)
        seen += [*gf.tree.leaves(params), *gf.tree.leaves(state)]
    return seen


@pytest.mark.parametrize("name", STEPS)
def test_steps_match_optax(name):
    optax = pytest.importorskip("optax")
    ours, theirs = history(optim, STEPS[name](optim), gf.jit), history(optax, STEPS[name](optax))
    with pytest.importorskip("jax").enable_x64():  # in float32, optax's Adam is off by 1e-5 itself
        exact = history(optax, STEPS[name](optax), dtype=np.float64)
    for got, alike, expected in zip(ours, theirs, exact, strict=True):
        assert got.dtype == alike.dtype
        np.testing.assert_allclose(np.asarray(got, "f"), np.asarray(expected, "f"), 1e-5, 1e-6)


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_match_optax(name):
    expected = list(map(SCHEDULES[name](pytest.importorskip("optax")), range(12)))
    schedule = SCHEDULES[name](optim)
    np.testing.assert_allclose(gf.jit(gf.vmap(schedule))(jnp.arange(12)), expected, 1e-5, 1e-7)
    assert float(schedule(4)) == pytest.approx(float(expected[4]))


def test_global_norm_of_float16_does_not_overflow():
    assert optim.global_norm([jnp.full(1, 300, "float16"), jnp.full(1, 400, "float16")]) == 500


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_donated_state_keeps_its_types(dtype, device):
    optimizer = optim.chain(
        optim.clip_by_global_norm(1.0), optim.adamw(optim.linear_schedule(1, 0, 9))
    )
    params = {"w": jnp.asarray([4.0, -4.0, 0.0], dtype)}
    state = optimizer.init(params)
    types = gf.tree.map(lambda x: x.type, (params, state))

    @gf.jit(donate_argnums=(0, 1))
    def step(params, state):
        updates, state = optimizer.update(params, state, params)
        return optim.apply_updates(params, updates), state

    for _ in range(3):
        params, state = step(params, state)
    assert gf.tree.map(lambda x: x.type, (params, state)) == types
    np.testing.assert_allclose(np.asarray(params["w"], "f"), [4 / 3, -4 / 3, 0], atol=0.02)


def test_loss_scaling_skips_overflows_and_grows_back():
    optimizer = optim.dynamic_loss_scaling(optim.sgd(1.0, momentum=0.5), 8.0, growth_interval=2)

    def step(state, gradient):
        updates, state = optimizer.update(state.scale * gradient, state)
        return state, (updates, state.scale)

    gradients = jnp.array([1, np.inf, np.nan, 1, 1, 1])
    _, (updates, scales) = gf.lax.scan(step, optimizer.init(jnp.zeros(())), gradients)
    assert scales.tolist() == [8, 4, 2, 2, 4, 4]
    assert updates.tolist() == [-1, 0, 0, -1.5, -1.75, -1.875]


def test_bad_use_is_explained():
    optimizer = optim.adamw(0.1)
    with pytest.raises(ValueError, match="no params"):
        optimizer.update(PARAMS, optimizer.init(PARAMS))
    with pytest.raises(ValueError, match="3 states"):
        optimizer.update(PARAMS, optim.sgd(0.1).init(PARAMS), PARAMS)
    with pytest.raises(ValueError, match="positive number of steps"):
        optim.warmup_cosine_decay_schedule(0, 1, 10, 5)
