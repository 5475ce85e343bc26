"""`fit` with a reference variable that has no score."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY, MMD, NORMAL, TRUTH, normal_data

import rankest_jax as rk

M = 40


@pytest.mark.optimised
def test_intervals_are_the_projections_of_a_fine_grid():
    for key in jax.random.split(KEY, 2):
        data = NORMAL.simulate(key, TRUTH)
        result = rk.fit(key, NORMAL, data, m=M, reference=MMD)
        width = result.high - result.low
        axes = np.linspace(result.low - width / 4, result.high + width / 4, 51).T
        mask = rk.region(
            key, NORMAL, data, m=M, reference=MMD, grid={"mu": axes[0], "sigma": axes[1]}
        ).mask
        for j, inside in enumerate([axes[0][mask.any(1)], axes[1][mask.any(0)]]):
            assert 0 <= inside.min() - result.low[j] < 0.08 * width[j]
            assert 0 <= result.high[j] - inside.max() < 0.08 * width[j]


@pytest.mark.optimised
def test_a_model_that_does_not_fit_is_rejected_and_its_intervals_do_not_collapse():
    half_far_off = jnp.tile(jnp.array([1.0, 1e3]), 25) * jax.random.normal(KEY, (50,))
    result = rk.fit(KEY, NORMAL, half_far_off, m=M, reference=MMD)
    assert result.rejected and result.converged and not result.ok
    assert "widened" in result.message
    assert result.high[0] - result.low[0] > 2 * 1.96 / np.sqrt(25)


@pytest.mark.optimised
def test_a_bound_that_is_too_tight_is_named():
    result = rk.fit(
        KEY, rk.models.normal(50, bounds={"sigma": (0.1, 0.5)}), normal_data(), m=M, reference=MMD
    )
    assert result.rejected and "sigma is at its upper bound" in result.message


def test_two_modes_an_unused_parameter_arrays_and_the_users_order():
    def simulate(key, theta):
        return theta["z"][0] ** 2 + theta["a"] * jax.random.normal(key, (50,))

    model = rk.Model(simulate, {"z": ([-5, 0], [5, 1]), "a": (0.1, 10)})
    data = model.simulate(KEY, {"z": np.array([2.0, 0.0]), "a": 1.0})
    fitted = jax.jit(lambda data: rk.fit(KEY, model, data, m=M, reference=MMD, level=0.93))(data)
    result = pickle.loads(pickle.dumps(fitted))

    assert list(result.theta) == list(result.intervals) == ["z", "a"]
    assert result.ok and result.level == 0.95
    low, high = result.intervals["z"]
    assert -2.5 < low[0] < -2 and 2 < high[0] < 2.5
    assert (low[1], high[1]) == (0, 1) and "ends the interval of z[1]" in result.message
    assert [line.split()[0] for line in str(result).splitlines()[1:4]] == ["z[0]", "z[1]", "a"]


def test_accelerator_blocking_gives_the_same_fit(request):
    model, mean = (
        rk.models.exponential(20),
        rk.references.custom(lambda t, x: (t["rate"] * x.mean() - 1) ** 2),
    )
    data = model.simulate(KEY, {"rate": 2.0})
    options = {"reference": mean, "derived": {"mean": lambda theta: 1 / theta["rate"]}}
    expected = rk.fit(KEY, model, data, **options)
    request.getfixturevalue("accelerator_blocking")
    found = rk.fit(KEY, model, data, **options)
    np.testing.assert_allclose(
        found.intervals["mean"], 1 / np.flip(found.intervals["rate"]), rtol=0.04
    )
    assert found.theta["rate"] == pytest.approx(1 / float(data.mean()), rel=1e-3)
    np.testing.assert_allclose(found.intervals["rate"], expected.intervals["rate"], rtol=1e-2)
