"""The report's two limits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY, MMD, NORMAL, REPORT_MMD, TRUTH, normal_data, over_keys
from scipy import stats

import rankest_jax as rk


def test_as_m_grows_both_ranks_approach_the_known_cdf():
    data, theta = normal_data(), {"mu": -3.7, "sigma": 3.0}
    squared_mean = rk.references.custom(
        lambda t, x: len(x) * ((x.mean() - t["mu"]) / t["sigma"]) ** 2
    )
    cdf = stats.chi2(1).cdf(squared_mean.statistic(theta, np.float64(data)))
    assert 0.05 < cdf < 0.95

    for m in (10, 300, 10_000):
        options = {"m": m, "reference": squared_mean}

        def both(key, m=m, options=options):
            rank = rk.rank(key, NORMAL, data, theta, **options)
            return jnp.array([rank / m, rk.smoothed_rank(key, NORMAL, data, theta, **options)])

        errors = np.sqrt(((over_keys(both, 20) - cdf) ** 2).mean(0))
        assert (errors < 1.6 * np.sqrt(cdf * (1 - cdf) / m) + 1 / m).all()


@pytest.mark.optimised
def test_as_m_grows_the_mmd_ranks_approach_a_cdf_simulated_with_numpy():
    x, y = np.random.default_rng(0).normal(-4, 3, (2, 8000, 50))

    def mean_kernel(a, b):
        return np.array(
            [np.exp(-((u[:, None] - v) ** 2) / 2).mean() for u, v in zip(a, b, strict=True)]
        )

    null = mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)
    arguments, options = (KEY, NORMAL, normal_data(), TRUTH), {"m": 8000, "reference": REPORT_MMD}
    cdf = (null < float(rk.reference_values(*arguments, **options)[0])).mean()
    error = 3.3 * np.sqrt(2 * cdf * (1 - cdf) / 8000)
    assert rk.rank(*arguments, **options) / 8000 == pytest.approx(cdf, abs=error)
    assert rk.smoothed_rank(*arguments, **options) == pytest.approx(cdf, abs=error)


def test_as_n_grows_a_wrong_theta_ranks_last():
    def mean_relative_rank(n):
        model = rk.models.exponential(n)

        def one(key):
            data = model.simulate(key, {"rate": 2.0})
            return rk.rank(key, model, data, {"rate": 2.5}, m=10, reference=MMD)

        return np.mean(jax.device_get(over_keys(one, 50))) / 10

    assert mean_relative_rank(10) < mean_relative_rank(300) < mean_relative_rank(5000) == 1
