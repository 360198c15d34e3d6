"""The examples of transformations learn what they claim to, at a small size."""

import numpy as np
import pytest

import genesis_fn as gf
from examples import per_example_gradients, rnn_lengths


@pytest.fixture
def burgers():
    pytest.importorskip("matplotlib")
    from examples import burgers_pinn

    return burgers_pinn


@pytest.mark.parametrize("viscosity", [0.1, 0.01 / np.pi])
def test_the_exact_solution_solves_burgers_equation(burgers, viscosity):
    def u(x, t):
        return burgers.exact_solution(x, t, viscosity)

    x, t, h = np.array([-0.7, -0.01, 0.003, 0.4]), np.array([[0.2], [0.9]]), 1e-5
    u_t, u_x = (u(x, t + h) - u(x, t - h)) / (2 * h), (u(x + h, t) - u(x - h, t)) / (2 * h)
    u_xx = (u(x + h, t) - 2 * u(x, t) + u(x - h, t)) / h**2
    np.testing.assert_allclose(u_t + u(x, t) * u_x, viscosity * u_xx, atol=1e-3)
    np.testing.assert_allclose(u(x, 0), -np.sin(np.pi * x), atol=1e-12)
    np.testing.assert_allclose(u([-1, 1], t), 0, atol=1e-12)


def test_the_network_finds_that_solution(burgers, tmp_path):
    options = ["--viscosity=0.1", "--width=16", "--depth=2", "--points=128", "--steps=400"]
    assert burgers.main([*options, f"--plot={tmp_path / 'u.png'}"]) < 0.05
    assert (tmp_path / "u.png").read_bytes().startswith(b"\x89PNG")


def test_the_rnn_learns_to_add():
    error = rnn_lengths.main(["--longest=5", "--width=12", "--steps=150"])
    assert error < rnn_lengths.GUESSING_ERROR / 10


def test_both_forms_of_the_rnn_have_one_gradient_whatever_the_padding():
    numbers = np.random.default_rng(0)
    params, batch = rnn_lengths.init_params(numbers, 4), rnn_lengths.make_batch(numbers, 6, 7)
    slope = gf.jit(gf.grad(rnn_lengths.loss), static_argnums=2)
    loop, scan = (slope(params, batch, predict) for predict in rnn_lengths.PREDICTORS.values())
    for name in params:
        np.testing.assert_allclose(loop[name], scan[name], 1e-4, 1e-6, equal_nan=False)


def test_wrong_labels_have_the_largest_gradients():
    accuracy, wrong, among_largest = per_example_gradients.main(["--examples=400", "--steps=40"])
    assert accuracy > 0.85 and wrong < 0.15 and among_largest > 0.6
