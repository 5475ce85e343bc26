"""Dependence that the default reference must find by itself: at far lags, and in any row order."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from examples import KEY
from scipy import linalg, stats

import rankest_jax as rk

pytestmark = pytest.mark.optimised
KEYS = jax.random.split(KEY, 8)
SHUFFLED = np.random.default_rng(0).permutation(150)
GROUPS_TRUTH = {"tau": 1.0, "sigma": 2.0}


def seasonal(lag):
    def simulate(key, theta, earlier):
        shocks = jax.random.normal(key, (264,))
        return shocks[24:] + theta["a"] * shocks[earlier]

    return rk.Model(simulate, {"a": (-0.95, 0.95)}, args=np.arange(240) + 24 - lag)


def groups(cells):
    """30 groups of 5 that share a normal effect, with `cells` picking from their table."""

    def simulate(key, theta, cells):
        noise = jax.random.normal(key, (30, 6))
        return (theta["tau"] * noise[:, :1] + theta["sigma"] * noise[:, 1:]).ravel()[cells]

    return rk.Model(simulate, {"tau": (0, 5), "sigma": (0.1, 5)}, args=cells)


def fits(model, truth):
    """The estimates, and the widths of the intervals."""
    results = [rk.fit(key, model, model.simulate(key, truth)) for key in KEYS]
    return np.array([r.vector for r in results]), np.array([r.high - r.low for r in results])


@pytest.mark.parametrize("lag", [7, 12, 24])
def test_a_season_is_found_with_its_sign_and_nearly_the_likelihoods_precision(lag):
    model, grid, years = seasonal(lag), np.linspace(-0.95, 0.95, 191), 240 // lag
    columns = np.zeros((len(grid), years))
    columns[:, 0], columns[:, 1] = 1 + grid**2, grid
    covariances, best, spans = np.array([linalg.toeplitz(column) for column in columns]), [], []
    for key in KEYS:
        table = np.reshape(model.simulate(key, {"a": -0.6})[: years * lag], (years, lag))
        deviance = lag * np.linalg.slogdet(covariances)[1]
        deviance += (table * np.linalg.solve(covariances, table)).sum((1, 2))
        best.append(grid[deviance.argmin()])
        spans.append(0.01 * (deviance < deviance.min() + 3.84).sum())
    estimates, widths = fits(model, {"a": -0.6})
    assert np.median(abs(estimates[:, 0] - best)) < np.mean(spans) / 3.92
    assert widths.mean() < 1.6 * np.mean(spans)


def test_a_season_is_seen_from_a_theta_where_it_vanishes():
    def simulate(key, theta):
        return seasonal(24).simulate(key, theta) / jnp.sqrt(1 + theta["a"] ** 2)

    model = rk.Model(simulate, {"a": (-0.95, 0.95)})
    for key in KEYS:
        assert rk.pvalue(key, model, model.simulate(key, {"a": 0.6}), {"a": 0.0}) <= 0.01


def test_a_column_that_follows_another_by_three_steps():
    def simulate(key, theta):
        leader, own = jax.random.normal(key, (2, 203))
        following = theta["r"] * leader[:-3] + jnp.sqrt(1 - theta["r"] ** 2) * own[3:]
        return jnp.column_stack([leader[3:], following])

    error = (1 - 0.9**2) / np.sqrt(200 * (1 + 0.9**2))
    estimates, widths = fits(rk.Model(simulate, {"r": (-0.99, 0.99)}), {"r": 0.9})
    assert np.abs(estimates - 0.9).max() < 6 * error and widths.mean() < 2 * 2 * 1.96 * error


@pytest.mark.parametrize(
    "cells",
    [np.arange(150).reshape(30, 5), np.arange(150), SHUFFLED],
    ids=["wide", "long", "mixed"],
)
def test_groups_give_the_analysis_of_variance_in_every_layout(cells):
    tables = [groups(np.arange(150).reshape(30, 5)).simulate(key, GROUPS_TRUTH) for key in KEYS]
    within = np.var(tables, 2, ddof=1).mean(1)
    between = np.mean(np.square(np.mean(tables, 2)), 1) - within / 5
    expected = np.sqrt(np.column_stack([np.maximum(between, 0), within]))
    errors = np.array([(1 + 4 / 5) / np.sqrt(2 * 30), 2 / np.sqrt(2 * 120)])
    estimates, widths = fits(groups(cells), GROUPS_TRUTH)
    # On the scale of variances, since near 0 the standard error of tau has no bound.
    gaps = (estimates**2 - expected**2) / (2 * np.array([1, 2]) * errors)
    assert (np.sqrt(np.mean(gaps**2, 0)) < 0.6).all()
    assert (widths.mean(0) < 1.5 * 2 * 1.96 * errors).all()


def test_groups_are_seen_from_a_theta_where_they_vanish():
    model, without = groups(SHUFFLED), {"tau": 0.0, "sigma": 2**0.5}
    for key in KEYS:
        data = model.simulate(key, {"tau": 1.0, "sigma": 1.0})
        assert rk.pvalue(key, model, data, without) <= 0.01


@pytest.mark.parametrize(
    ("model", "truth"), [(groups(SHUFFLED), GROUPS_TRUTH), (seasonal(24), {"a": 0.6})]
)
def test_ranks_stay_uniform(model, truth):
    study = rk.coverage(KEY, model, truth, m=5, level=0.8, repeats=200, progress=False)
    assert stats.chisquare(np.bincount(study.ranks, minlength=6)[1:]).pvalue > oracles.FALSE_ALARM


def test_links_are_the_same_under_jit():
    model = groups(SHUFFLED)
    inputs = KEY, model, model.simulate(KEY, GROUPS_TRUTH), GROUPS_TRUTH
    found, expected = jax.jit(rk.reference_values)(*inputs), rk.reference_values(*inputs)
    np.testing.assert_allclose(found, expected, rtol=0.01, atol=0.01)


def test_independent_rows_get_no_links_even_where_a_parameter_does_nothing():
    def simulate(key, theta):
        return theta["mu"] + jax.random.t(key, 3, (100,))

    model, truth = rk.Model(simulate, {"mu": (-5, 5), "idle": (0, 1)}), {"mu": 1.0, "idle": 0.5}
    data = model.simulate(KEY, truth)
    for key in KEYS:
        values = [
            float(rk.reference_values(key, model, x, truth)[0]) for x in (data, jnp.sort(data))
        ]
        assert values[0] == pytest.approx(values[1], rel=1e-3, abs=1e-3)
