import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY

import rankest_jax as rk
from rankest_jax.search import roots

TIMES = np.linspace(-1, 1, 40)
BOUNDS = {"slope": (-5, 5), "sigma": (0.1, 5)}


def regression(key, theta, times):
    return theta["slope"] * times + theta["sigma"] * jax.random.normal(key, times.shape)


def test_the_gradient_in_data_and_args_matches_finite_differences(float64, monkeypatch):
    # Differences need the root to more digits than an estimate does.
    monkeypatch.setattr(roots, "TOLERANCE", 1e-16)
    model = rk.Model(regression, BOUNDS, args=TIMES, rows="independent")
    data = model.simulate(KEY, {"slope": 2.0, "sigma": 1.0})

    def loss(inputs):
        theta = rk.estimate(KEY, *inputs, init={"slope": 2.0, "sigma": 1.0}).theta
        return theta["slope"] * theta["sigma"]

    model_slope, data_slope = jax.jit(jax.grad(loss))((model, data))
    move, step = np.random.default_rng(0).normal(size=40), 1e-6
    for slope, moved in [
        (data_slope, lambda h: (model, data + h * move)),
        (
            model_slope.args,
            lambda h: (
                rk.Model(regression, BOUNDS, args=TIMES + h * move, rows="independent"),
                data,
            ),
        ),
    ]:
        expected = (loss(moved(step)) - loss(moved(-step))) / (2 * step)
        assert slope @ move == pytest.approx(float(expected), rel=1e-3)


def test_a_simulator_that_jumps_has_a_gradient_in_the_data_alone_and_a_bound_holds():
    def mixture(key, theta, gap):
        first, second = jax.random.normal(key, (2, 100))
        return theta["mu"] + theta["sigma"] * first + gap * (second < theta["cut"])

    model = rk.Model(
        mixture, {"mu": (-5, 5), "sigma": (0.1, 1), "cut": (-1, 1)}, args=jnp.array(6.0), rows="iid"
    )
    data = model.simulate(KEY, {"mu": 0.0, "sigma": 1.15, "cut": 0.0})

    def shifted(shift, model):
        return rk.estimate(
            KEY, model, data + shift, init={"mu": 0.0, "sigma": 0.9, "cut": 0.5}
        ).vector

    by_shift, by_model = jax.jacrev(shifted, (0, 1))(0.0, model)
    assert by_shift[0] == pytest.approx(1, abs=0.02) and by_shift[1] == 0
    assert np.isnan(by_model.args).all()
