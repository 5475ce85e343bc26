import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from examples import KEY, NORMAL, TRUTH, autoregression, normal_data, normal_log_likelihood
from numpy.lib.stride_tricks import sliding_window_view

import rankest_jax as rk
from rankest_jax import kernels, references


def slots(model, data, theta, m):
    alternatives, extras = rk.sample(KEY, model, theta, m=m)
    return zip(np.float64([data, *alternatives]), np.float64(extras), strict=True)


@pytest.mark.optimised
def test_mmd_pairs_each_slot_with_its_extra_at_large_odd_sizes_far_from_zero():
    model, theta = rk.models.normal(1001, bounds={"mu": (0, 2e4)}), {"mu": 1e4, "sigma": 2.0}
    data = model.simulate(KEY, {"mu": 1e4 + 0.1, "sigma": 2.0})
    options = {"m": 33, "reference": references.mmd(kernels.rbf(1.0))}
    expected = np.array(
        [oracles.mmd2(*p, oracles.gaussian(1)) for p in slots(model, data, theta, 33)]
    )

    found = rk.reference_values(KEY, model, data, theta, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert rk.rank(KEY, model, data, theta, **options) == 1 + (expected < expected[0]).sum()
    smoothed = rk.smoothed_rank(KEY, model, data, theta, **options)
    assert smoothed == pytest.approx(oracles.smoothed_rank(expected), abs=1e-4)


def test_lag_windows():
    model, theta = rk.Model(autoregression, {"phi": (-1, 1)}), {"phi": 0.5}
    data, reference = (
        model.simulate(KEY, theta),
        references.mmd(kernels.energy(), unbiased=True, lags=2),
    )
    expected = [
        oracles.mmd2(*(sliding_window_view(part, 3) for part in pair), lambda r: -r, unbiased=True)
        for pair in slots(model, data, theta, 5)
    ]
    found = rk.reference_values(KEY, model, data, theta, m=5, reference=reference)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_lag_windows_see_dependence_that_the_margin_hides():
    model = rk.Model(lambda key, theta: autoregression(key, theta, 400), {"phi": (-1, 1)})
    data = model.simulate(KEY, {"phi": 0.8})
    assert rk.rank(KEY, model, data, {"phi": -0.8}, m=50, reference=references.mmd(lags=2)) == 50


@pytest.mark.optimised
def test_score_at_a_large_odd_m():
    data, m = normal_data(), 32769
    samples = np.float64([pair[0] for pair in slots(NORMAL, data, TRUTH, m)])
    u = (samples - TRUTH["mu"]) / TRUTH["sigma"]
    expected = (u.sum(1) ** 2 + (u**2 - 1).sum(1) ** 2) / TRUTH["sigma"] ** 2
    options = {"m": m, "reference": references.score(normal_log_likelihood), "batch_size": m}
    found = rk.reference_values(KEY, NORMAL, data, TRUTH, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_score_rejects_data_outside_the_support():
    model = rk.Model(lambda key, t: t["top"] * jax.random.uniform(key, (9,)), {"top": (0.1, 5)})
    uniform = references.score(
        lambda t, x: jnp.where(x <= t["top"], -jnp.log(t["top"]), -jnp.inf).sum()
    )
    assert rk.rank(KEY, model, np.linspace(0, 3, 9), {"top": 1.0}, reference=uniform) == 1000


@pytest.mark.parametrize(
    ("kernel", "unbiased"),
    [(kernels.rbf(2.0), False), (kernels.rbf(2.0), True), (kernels.energy(), False)],
)
def test_landmarks_come_close_to_the_exact_value(kernel, unbiased):
    model, theta = rk.models.normal(6001), {"mu": -3.8, "sigma": 3.0}
    data = model.simulate(KEY, TRUTH)
    approximate, exact = (
        rk.reference_values(
            KEY,
            model,
            data,
            theta,
            m=3,
            reference=references.mmd(kernel, unbiased=unbiased, **size),
        )
        for size in ({}, {"exact_up_to": 10_000})
    )
    assert not np.array_equal(approximate, exact)
    np.testing.assert_allclose(approximate, exact, atol=0.03 * exact[0])


@pytest.mark.parametrize("reference", [references.mmd(), None], ids=["mmd", "score"])
def test_the_default_kernel_and_features_ignore_units_and_constant_columns(reference):
    def simulate(key, theta, units):
        noise = theta["mu"] + jax.random.normal(key, (40, 2))
        return jnp.column_stack([noise, jnp.ones(40)]) * units

    def values(units):
        model = rk.Model(simulate, {"mu": (-1, 1)}, args=np.array(units))
        data = model.simulate(KEY, {"mu": 0.5})
        return rk.reference_values(KEY, model, data, {"mu": 0.0}, m=9, reference=reference)

    assert np.ptp(values([1.0, 1.0, 1.0])) > 0.01
    np.testing.assert_allclose(values([1e-8, 1e8, 7.0]), values([1.0, 1.0, 1.0]), rtol=1e-3)
