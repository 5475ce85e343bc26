"""What follows a fit: a test of a hypothesis, a prediction and a diagnosis."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import KEY
from scipy import stats

import rankest_jax as rk

pytestmark = pytest.mark.optimised
RNG, KEYS = np.random.default_rng, jax.random.split(KEY, 5)
NORMAL, X = rk.models.normal(20), np.linspace(-1, 1, 150)
SCORES = stats.zscore(stats.norm.ppf((np.arange(20) + 0.5) / 20), ddof=1)
LINE = rk.Model(
    lambda key, t: t["b"][0] + t["b"][1] * X + t["sigma"] * jax.random.normal(key, X.shape),
    {"b": ([-10, -10], 10), "sigma": (0.01, 10)},
)


def next_value(key, theta):
    return theta["mu"] + theta["sigma"] * jax.random.normal(key)


@pytest.mark.parametrize("t", [0.7, 2.1, 6])
def test_a_mean_gets_about_students_pvalue(t):
    data, exact = 1 + 2 * SCORES + 2 * t / 20**0.5, 2 * stats.t.sf(t, 19)
    found = np.median([rk.profile_pvalue(key, NORMAL, data, {"mu": 1}) for key in KEYS])
    assert 0.7 * exact <= found <= 1.6 * exact + 0.005


def test_a_value_outside_the_interval_is_rejected():
    for key in KEYS:
        data = NORMAL.simulate(key, {"mu": 1.0, "sigma": 2.0})
        low, high = rk.fit(key, NORMAL, data).intervals["mu"]
        for value in (low - (high - low) / 20, high + (high - low) / 20):
            assert rk.profile_pvalue(key, NORMAL, data, {"mu": value}) <= 0.0501


def test_a_variance_of_zero_gets_about_the_pvalue_of_the_f_test():
    def simulate(key, theta):
        noise = jax.random.normal(key, (20, 6))
        return theta["tau"] * noise[:, :1] + theta["sigma"] * noise[:, 1:]

    model, gaps = rk.Model(simulate, {"tau": (0, 5), "sigma": (0.1, 5)}), []
    for key in KEYS:
        data = np.float64(model.simulate(key, {"tau": 0.3, "sigma": 1.0}))
        ratio = 5 * (data.mean(1) ** 2).mean() / data.var(1, ddof=1).mean()
        found = (
            rk.profile_pvalue(key, model, data, {"tau": 0}),
            max(stats.f.sf(ratio, 20, 80), 0.005),
        )
        gaps.append(np.diff(stats.norm.isf(np.minimum(found, 0.5))))
    assert np.median(np.abs(gaps)) < 0.5


def test_a_hypothesis_may_fix_an_entry_an_array_or_everything():
    data = 1 + RNG(0).normal(size=150)
    slope, level = np.polyfit(X, data, 1)
    for values in (
        {"b[1]": slope},
        {"b": [level, slope]},
        {"b": [level, slope], "sigma": data.std()},
    ):
        assert rk.profile_pvalue(KEY, LINE, data, values) > 0.5
    assert rk.profile_pvalue(KEY, LINE, data, {"b": [0, 0]}) < 0.01
    for values, words in [({"c": 0}, "not among"), ({"sigma": 0}, "outside"), ({}, "dict")]:
        with pytest.raises((ValueError, TypeError), match=words):
            rk.profile_pvalue(KEY, LINE, data, values)


@pytest.mark.parametrize("is_numpy", [False, True])
def test_a_normal_value_gets_students_prediction(is_numpy):
    model, quantity = NORMAL, next_value
    if is_numpy:
        model = rk.Model.from_numpy(
            lambda rng, t: rng.normal(t["mu"], t["sigma"], 20), NORMAL.bounds
        )
        quantity = lambda rng, t: rng.normal(t["mu"], t["sigma"])  # noqa: E731
    result = rk.predict(KEY, model, 1 + 2 * SCORES, quantity)
    expected = stats.t.ppf([0.025, 0.5, 0.975], 19, 1, 2 * 1.05**0.5)
    np.testing.assert_allclose([result.low, result.median, result.high], expected, atol=0.4)
    assert result.ok and "95% prediction" in repr(pickle.loads(pickle.dumps(result)))


def test_a_mean_curve_gets_the_band_of_least_squares():
    data, grid = X + RNG(0).normal(size=150), np.array([-2.0, 0, 2])
    results = [
        rk.predict(key, LINE, data, lambda _, t: t["b"][0] + t["b"][1] * grid, level=0.9)
        for key in KEYS
    ]
    widths = np.mean([result.high - result.low for result in results], 0)
    errors = np.std(data - np.polyval(np.polyfit(X, data, 1), X)) * np.sqrt(
        1 / 150 + grid**2 / (X @ X)
    )
    np.testing.assert_allclose(widths, 2 * 1.66 * errors, rtol=0.1)
    assert len(rk.plot.prediction(results[0], grid).collections) == 1


@pytest.mark.parametrize(
    ("name", "noise"),
    [
        ("heavy tails", lambda rng: rng.standard_t(3, 150)),
        ("skew", lambda rng: rng.gamma(2, size=150)),
        ("curvature", lambda rng: 2 * X**2 + rng.normal(size=150)),
        ("uneven noise", lambda rng: np.exp(X) * rng.normal(size=150)),
        ("autocorrelation", lambda rng: np.convolve(rng.normal(size=151), [1, 0.8], "valid")),
        ("cycle", lambda rng: np.sin(np.arange(150) / 2) + rng.normal(size=150)),
        ("outlier", lambda rng: rng.normal(size=150) + 9 * (np.arange(150) == 40)),
    ],
)
def test_the_first_row_names_the_misfit(name, noise):
    firsts = []
    for seed, key in enumerate(KEYS):
        data = X + noise(RNG(seed))
        firsts.append(rk.diagnose(key, LINE, data, rk.estimate(key, LINE, data).theta).names[0])
    assert sum(first.startswith(name) for first in firsts) >= 3


def test_a_rejected_fit_names_the_worst_check_and_order_is_only_a_remark():
    model, counts = rk.models.poisson(150), RNG(0).poisson(4, 150)
    assert "excess zeros" in rk.estimate(KEY, model, counts * (np.arange(150) % 4 > 0)).message
    assert rk.estimate(KEY, model, np.sort(counts)).ok
    result = rk.diagnose(KEY, model, np.sort(counts), {"rate": 4.0})
    assert "only if the order of the rows has a meaning" in repr(result)
    assert result.to_frame().index[0] == result.names[0] in rk.plot.diagnosis(result).get_title()


def test_the_least_pvalue_is_uniform_for_a_right_model():
    theta = {"mu": 1.0, "sigma": 2.0}
    keys = jax.random.split(KEY, 300)
    least = [
        rk.diagnose(k, NORMAL, NORMAL.simulate(k, theta), theta, m=20).pvalues[0] for k in keys
    ]
    assert stats.binomtest(int((np.array(least) < 0.21).sum()), 300, 0.2).pvalue > 0.001


def test_all_three_are_the_same_under_jit():
    model = rk.Model(
        lambda k, t: t["mu"] + t["sigma"] * jax.random.normal(k, (20,)), NORMAL.bounds, rows="iid"
    )

    def answers(data):
        diagnosis = rk.diagnose(KEY, model, data, {"mu": 1.0, "sigma": 2.0})
        return (
            rk.profile_pvalue(KEY, model, data, {"mu": 0.3}),
            rk.predict(KEY, model, data, next_value).high,
            diagnosis.pvalues[0],
        )

    jax.config.update("jax_disable_most_optimizations", True)
    data = jnp.asarray(1 + 2 * RNG(0).permutation(SCORES))
    np.testing.assert_allclose(jax.jit(answers)(data), answers(data), atol=0.03)
