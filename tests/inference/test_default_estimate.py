"""The estimate from a simulator and a box alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY, NORMAL, STATED_NORMAL, TRUTH, autoregression, normal_data

import rankest_jax as rk
from rankest_jax import Status, optimizers

TIMES = np.linspace(-1, 1, 80)


def regression(key, theta):
    return theta["slope"] * TIMES + jax.random.normal(key, TIMES.shape)


def panel(key, theta):
    return theta["a"] * jax.random.normal(key, (30, 1)) + jax.random.normal(key, (31, 6))[1:]


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("model", "truth", "likeliest"),
    [
        (NORMAL, TRUTH, lambda x: [x.mean(), x.std()]),
        (
            rk.Model(lambda k, t: jax.random.bernoulli(k, t["p"], (60,)), {"p": (0, 1)}),
            {"p": 0.2},
            lambda x: [x.mean()],
        ),
        (
            rk.Model(regression, {"slope": (-9, 9)}),
            {"slope": -2.0},
            lambda x: [x @ TIMES / (TIMES @ TIMES)],
        ),
        (
            rk.Model(lambda k, t: autoregression(k, t, 100), {"phi": (-0.9, 0.9)}),
            {"phi": 0.5},
            lambda x: [x[1:] @ x[:-1] / (x[:-1] @ x[:-1])],
        ),
    ],
    ids=["iid", "binary", "covariates", "series"],
)
def test_it_lands_near_maximum_likelihood(model, truth, likeliest):
    ours, theirs, simulate = [], [], jax.jit(model.simulate)
    for key in jax.random.split(KEY, 30):
        data = simulate(key, truth)
        result = rk.estimate(key, model, data)
        assert result.converged
        ours.append(result.vector)
        theirs.append(likeliest(np.float64(data)))
    # Maximum likelihood is efficient, so a gap of 0.46 standard errors means 1.1 times its RMSE.
    assert (np.std(np.subtract(ours, theirs), axis=0) < 0.46 * np.std(theirs, axis=0)).all()


def test_a_model_that_does_not_fit_is_not_ok():
    two_modes = normal_data() / 3 + jnp.tile(jnp.array([-5, 5]), 25)
    assert rk.estimate(KEY, NORMAL, two_modes).rejected
    tight = rk.estimate(KEY, rk.models.normal(50, bounds={"sigma": (0.1, 0.5)}), normal_data())
    assert tight.status == Status.REJECTED and "sigma is at its upper bound" in tight.message


@pytest.mark.parametrize("optimizer", [optimizers.spsa(), optimizers.gradient()])
def test_the_other_optimisers_reach_the_same_root(optimizer):
    init = {"mu": -2.0, "sigma": 5.0}
    result = rk.estimate(KEY, STATED_NORMAL, normal_data(), optimizer=optimizer, init=init, m=20)
    assert result.ok
    np.testing.assert_allclose(
        result.vector, rk.estimate(KEY, NORMAL, normal_data()).vector, atol=0.05
    )


def test_from_afar_with_columns_of_unlike_scales():
    model = rk.models.bivariate_normal(100)
    truth = {"mu1": -1.4, "mu2": 1.7, "sigma1": 3.3, "sigma2": 0.2, "rho": 0.7}
    data = model.simulate(KEY, truth)
    result = rk.estimate(KEY, model, data, init={**truth, "sigma1": 0.6})
    assert result.ok and result.trace.steps < 15
    assert result.theta["sigma1"] == pytest.approx(float(data[:, 0].std()), rel=0.05)


def test_a_panel_with_the_blocking_of_an_accelerator(accelerator_blocking):
    model = rk.Model(panel, {"a": (0, 10)})
    data = model.simulate(KEY, {"a": 2.0})
    likeliest = np.sqrt((np.float64(data).mean(1) ** 2).mean() - 1 / 6)
    assert rk.estimate(KEY, model, data).theta["a"] == pytest.approx(likeliest, abs=0.27)
