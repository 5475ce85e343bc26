"""Ordinary problems on which a search can go wrong while saying that all is well."""

import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from examples import KEY
from scipy import stats

import rankest_jax as rk

pytestmark = pytest.mark.optimised
YEARS = np.arange(1971.0, 2021)


def on_years(key, theta):
    return theta["a"] + theta["b"] * YEARS + theta["sigma"] * jax.random.normal(key, (50,))


def calendar(width):
    return rk.Model(on_years, {"a": (-width, width), "b": (-width, width), "sigma": (1e-3, 1e3)})


@pytest.mark.parametrize("width", [100, 1e4])
def test_a_line_on_calendar_years_is_that_of_least_squares(width):
    model = calendar(width)
    for key in jax.random.split(KEY, 10):
        data = model.simulate(key, {"a": -39.0, "b": 0.02, "sigma": 0.1})
        line, result = stats.linregress(YEARS, data), rk.fit(key, model, data)
        best, errors = [line.intercept, line.slope], np.array([line.intercept_stderr, line.stderr])
        assert result.ok and (abs(result.vector[:2] - np.array(best)) < errors).all()
        ratios = (result.high - result.low)[:2] / (2 * stats.t.ppf(0.975, 48) * errors)
        assert (ratios > 0.7).all() and (ratios < 1.7).all()


def test_an_estimate_that_its_own_test_rejects_is_not_ok():
    # A bound keeps the mean 3 standard errors from the data, which the fit's own test overlooks.
    model = rk.Model(lambda key, t: t["mu"] + jax.random.normal(key, (200,)), {"mu": (0, 5)})
    data = stats.norm.ppf((np.arange(200) + 0.5) / 200) - 3 / 200**0.5
    for verb in (rk.estimate, rk.fit):
        result = verb(KEY, model, data)
        assert result.rank >= 199 and not result.rejected and not result.ok


def mixture(key, theta):
    first, noise = jax.random.normal(key, (2, 100))
    return jnp.where(jax.scipy.stats.norm.cdf(first) < theta["w"], theta["a"], theta["b"]) + noise


@pytest.mark.parametrize("width", [10, 100])
def test_both_modes_of_a_mixture_are_found_and_named(width):
    model = rk.Model(mixture, {"a": (-width, width), "b": (-width, width), "w": (0, 1)})
    found = 0
    for key in jax.random.split(KEY, 15):
        result = rk.fit(key, model, model.simulate(key, {"a": -2.0, "b": 2.0, "w": 0.3}))
        spans = (result.low[:2] < -1).all() and (result.high[:2] > 1).all()
        found += bool(spans and "two separate modes" in result.message)
    assert stats.binomtest(found, 15, 0.98, alternative="less").pvalue > oracles.FALSE_ALARM


def test_a_mode_that_rests_on_few_cells_is_not_passed_over():
    # The outbreak may have peaked before the second count or after it.
    model, data = rk.models.sir(), np.array([0, 318, 54, 1, 0, 0, 0, 0, 0, 0])
    for key in jax.random.split(KEY, 6):
        low, high = rk.fit(key, model, data).intervals["beta"]
        for theta in ({"beta": 0.978, "gamma": 0.191}, {"beta": 1.92, "gamma": 0.122}):
            assert rk.pvalue(key, model, data, theta) > 0.05 and low < theta["beta"] < high


def test_huge_bounds_give_the_plain_answer():
    data = 1 + stats.norm.ppf((np.arange(50) + 0.5) / 50)
    model = rk.Model(lambda key, t: t["mu"] + jax.random.normal(key, (50,)), {"mu": (-1e9, 1e9)})
    result = rk.fit(KEY, model, data, m=1000)
    assert result.ok
    np.testing.assert_allclose(
        result.intervals["mu"], stats.norm.interval(0.95, 1, 50**-0.5), atol=0.06
    )


def test_a_constraint_that_leaves_only_a_sheet_is_refused_with_the_cure():
    def simulate(key, theta):
        return theta["w"] + 0.3 * jax.random.normal(key, (40, 3))

    bounds = {"w": (np.zeros(3), 1)}
    model = rk.Model(simulate, bounds, constraint=lambda t: abs(t["w"].sum() - 1) < 1e-3)
    data = simulate(KEY, {"w": np.array([0.2, 0.3, 0.5])})
    for verb in (rk.estimate, rk.fit):
        with pytest.raises(ValueError, match=r"too thin.*Simplex"):
            verb(KEY, model, data)
    roomy = rk.Model(simulate, bounds, constraint=lambda t: t["w"].sum() < 1)
    assert rk.fit(KEY, roomy, data).ok


def published(key, theta):
    sample = theta["mu"] + jax.random.normal(key, (20,))
    return jnp.where(20**0.5 * sample.mean() > 1.96, sample, jnp.nan)


def test_selection_on_significance_covers_and_no_estimate_is_untestable():
    model, covered, messages = rk.Model(published, {"mu": (-1, 2)}), 0, []
    for key, mu in zip(jax.random.split(KEY, 25), np.linspace(0, 0.3, 25), strict=True):
        runs = np.asarray(rk.sample(jax.random.fold_in(key, 1), model, {"mu": mu}).extras)
        data = runs[np.isfinite(runs[:, 0])][0]
        result = rk.fit(key, model, data)
        assert np.isfinite(rk.reference_values(key, model, data, result.theta)).sum() >= 20
        covered += bool(result.low[0] <= mu <= result.high[0])
        messages.append(result.message)
    assert stats.binomtest(covered, 25, 0.95, alternative="less").pvalue > oracles.FALSE_ALARM
    assert any("ends where too many runs fail" in message for message in messages)


def test_a_test_stays_near_its_theta():
    def simulate(rng, theta):
        seen.append((theta["birth"], theta["death"]))
        return rng.poisson(20 * np.exp(theta["birth"] - theta["death"]), 30) * theta["death"]

    seen, theta = [], {"birth": 0.5, "death": 1.0}
    model = rk.Model.from_numpy(simulate, {"birth": (0, 10), "death": (0, 10)})
    data = simulate(np.random.default_rng(0), theta)
    seen.clear()
    assert rk.pvalue(KEY, model, data, theta) > 0.01
    assert len(seen) > 400 and np.abs(np.array(seen) - [0.5, 1]).max() < 1


def test_an_error_in_a_far_corner_spares_a_test_and_a_search_names_its_theta():
    def simulate(key, theta):
        mu = eqx.error_if(theta["mu"], theta["mu"] > 8, "The solver gave up.")
        return mu + jax.random.normal(key, (50,))

    model, theta = rk.Model(simulate, {"mu": (-10, 10)}), {"mu": 0.0}
    data = model.simulate(KEY, theta)
    assert 0 < rk.pvalue(KEY, model, data, theta) <= 1
    with pytest.raises((RuntimeError, ValueError), match=r"theta = \{'mu': [89]\."):
        rk.estimate(KEY, model, data)


def test_memory_is_flat_over_many_models():
    code = """if True:
        import gc, jax, numpy as np, psutil, rankest_jax as rk
        key, process = jax.random.key(0), psutil.Process()
        for i in range(20):
            simulate = lambda k, t: t["a"] + (1 + i / 99) * jax.random.normal(k, (50,))
            model = rk.Model(simulate, {"a": (-9, 9)})
            rk.estimate(key, model, np.linspace(-2, 2, 50))
            if i in (7, 19):
                gc.collect()
                print(len(process.memory_maps(grouped=False)))
    """
    early, late = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert late - early < 50


def test_a_search_passes_places_where_no_step_is_short_enough():
    # With k near 10 the values span 14 powers of ten, and some starts have B next to 0.
    key, model = jax.random.fold_in(jax.random.key(1), 7), rk.models.g_and_k()
    data = model.simulate(key, {"A": 9.449049, "B": 6.250954, "g": 6.841799, "k": 8.972137})
    assert abs(rk.fit(key, model, data, exact=False).theta["k"] - 8.97) < 1
