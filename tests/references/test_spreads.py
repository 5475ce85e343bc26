"""Intervals that take each data set's own spread into account."""

import jax
import numpy as np
import pytest
from examples import KEY
from scipy import stats

import rankest_jax as rk

pytestmark = pytest.mark.optimised
X = np.random.default_rng(0).normal(size=200)
SLOPE = rk.Model(lambda k, t: t["b"] * X + jax.random.normal(k, X.shape), {"b": (-5, 5)})


@pytest.mark.parametrize("exact", [True, False])
def test_uneven_noise_gives_about_the_sandwich_interval(exact):
    ratios = []
    for seed, key in enumerate(jax.random.split(KEY, 10)):
        data = X + abs(X) / X.std() * np.random.default_rng(seed).normal(size=200)
        residuals = data - X * (X @ data) / (X @ X)
        sandwich = np.linalg.norm(X * residuals) / (X @ X)
        result = rk.fit(key, SLOPE, data, exact=exact)
        ratios.append((result.high - result.low)[0] / (2 * stats.norm.ppf(0.975) * sandwich))
    # The model's own interval is 0.58 times the sandwich's.
    assert 0.8 < np.median(ratios) < 1.3


def test_sorting_iid_rows_changes_no_result():
    model, data = rk.models.normal(200), stats.t.rvs(6, size=200, random_state=0)
    plain, ordered = (rk.fit(KEY, model, rows) for rows in (data, np.sort(data)))
    for name in ("vector", "low", "high", "fit_pvalue"):
        np.testing.assert_allclose(getattr(ordered, name), getattr(plain, name), atol=2e-3)
