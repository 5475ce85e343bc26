"""Linear regressions, where many parameters fit much of the noise."""

import tracemalloc

import jax
import numpy as np
import pytest
from examples import KEY
from scipy import stats

import rankest_jax as rk

pytestmark = pytest.mark.optimised


def regression(slopes, rows):
    """The model, the true θ and the design."""
    design = np.random.default_rng(0).normal(size=(rows, slopes))
    model = rk.Model(
        lambda key, t: design @ t["beta"] + t["sigma"] * jax.random.normal(key, (rows,)),
        {"beta": (np.full(slopes, -5), 5), "sigma": (0.1, 10)},
    )
    return model, {"beta": np.ones(slopes), "sigma": 1.0}, design


def test_the_score_keeps_its_scale():
    model, truth, _ = regression(39, 200)
    values = rk.reference_values(KEY, model, model.simulate(KEY, truth), truth)
    assert np.median(values) == pytest.approx(stats.chi2.median(40), rel=0.15)


def test_a_size_of_noise_that_the_textbook_accepts_is_not_rejected():
    model, truth, design = regression(29, 90)
    for key in jax.random.split(KEY, 3):
        data = model.simulate(key, truth)
        (sigma,) = np.sqrt(np.linalg.lstsq(design, data)[1] / stats.chi2.ppf(0.15, 61))
        assert rk.profile_pvalue(key, model, data, {"sigma": sigma}) > 0.05


def test_a_fit_reaches_the_textbook_end_of_the_noise_in_little_memory():
    model, truth, design = regression(20, 40)
    data = model.simulate(KEY, truth)
    tracemalloc.start()
    result = rk.fit(KEY, model, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # σ lies below the first with a chance of 0.9, and below the second with 0.9999.
    ends = np.sqrt(np.linalg.lstsq(design, data)[1] / stats.chi2.ppf([0.1, 1e-4], 20))
    assert ends[0] < result.intervals["sigma"][1] < ends[1]
    # The scatter matrices of all 42 ends at once would take this much: 46 terms in each slot.
    assert peak < 42 * 200 * 46**2 * 8
