"""Data with parts that never vary, with one row, or with many columns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY, autoregression
from scipy import stats

import rankest_jax as rk


def test_a_constant_column_beside_parameters_of_tiny_and_huge_size():
    def simulate(key, theta):
        small, large = jax.random.exponential(key, (2, 200))
        return jnp.column_stack([theta["small"] * small, jnp.full(200, 7), theta["large"] * large])

    model = rk.Model(simulate, {"small": (1e-13, 1e-5), "large": (1e5, 1e9)})
    data = model.simulate(KEY, {"small": 1e-10, "large": 3e7})
    result = rk.estimate(KEY, model, data)
    assert result.ok
    # The means are the likeliest values, and their standard error is 7%.
    np.testing.assert_allclose(result.vector, data.mean(0)[::2], rtol=0.04)


def test_a_series_that_always_starts_at_ten():
    def simulate(key, theta):
        return jnp.append(
            10, autoregression(key, theta, 100) + 10 * theta["phi"] ** jnp.arange(1, 101)
        )

    model = rk.Model(simulate, {"phi": (0, 0.95)})
    data = np.float64(model.simulate(KEY, {"phi": 0.7}))
    result, information = rk.estimate(KEY, model, data), data[:-1] @ data[:-1]
    assert result.ok
    likeliest = data[1:] @ data[:-1] / information
    assert result.theta["phi"] == pytest.approx(likeliest, abs=0.6 / information**0.5)


def test_one_row_gives_the_textbook_interval():
    model = rk.Model(lambda key, t: t["mu"] + jax.random.normal(key, (1,)), {"mu": (-10, 10)})
    result = rk.fit(KEY, model, [2.0])
    assert result.ok
    np.testing.assert_allclose(result.intervals["mu"], stats.norm.interval(0.95, 2), atol=0.25)


@pytest.mark.optimised
def test_200_short_series_show_a_shift_of_five_standard_errors():
    def simulate(key, theta):
        return jax.vmap(autoregression, (0, None))(jax.random.split(key, 200), theta)

    model = rk.Model(simulate, {"phi": (-0.9, 0.9)})
    accepted = []
    for key in jax.random.split(KEY, 10):
        data = np.float64(model.simulate(key, {"phi": 0.5}))
        information = (data[:, :-1] ** 2).sum()
        likeliest = (data[:, 1:] * data[:, :-1]).sum() / information
        grid = {"phi": likeliest + np.array([-5, 0, 5]) / information**0.5}
        accepted.append(rk.region(key, model, data, grid=grid).mask)
    below, at, above = np.sum(accepted, 0)
    assert below == above == 0 and at >= 9


@pytest.mark.optimised
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize("interface", [lambda call: call, jax.jit], ids=["eager", "jit"])
def test_data_is_rounded_as_the_simulator_rounds(dtype, interface):
    def simulate(key, theta):
        return (0.1 * jax.random.bernoulli(key, theta["p"], (20,))).astype(dtype)

    def values(data):
        return rk.reference_values(KEY, model, data, {"p": 0.9}, m=5, reference=largest)

    model, largest = rk.Model(simulate, {"p": (0, 1)}), rk.references.custom(lambda t, x: x.max())
    assert interface(values)(np.full(20, 0.1)).tolist() == [float(dtype(0.1))] * 5
