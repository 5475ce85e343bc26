import jax
import numpy as np
import pytest
from examples import KEY, NORMAL, TRUTH, normal_data
from scipy import stats

import rankest_jax as rk
from rankest_jax._backend.namespace import on_host
from rankest_jax.inference._checks import problem_of
from rankest_jax.references import _tests
from rankest_jax.simulation.streams import Stream


def moments(sample):
    return [sample.mean(), (sample**2).mean(), (sample**3).mean()]


@pytest.mark.optimised
def test_own_features_give_the_textbook_score_statistic_at_a_large_odd_m():
    data, m = normal_data(), 32769
    reference = rk.references.simulated_score(lambda x: moments(x)[:2], n_extra=100_000)
    found = rk.reference_values(KEY, NORMAL, data, TRUTH, m=m, reference=reference)
    u = (np.float64([data, *rk.sample(KEY, NORMAL, TRUTH, m=m).alternatives]) + 4) / 3
    level, spread = 50**0.5 * u.mean(1), 5 * ((u**2).mean(1) - 1)
    # The two scores' third moments are √(2/n) for level² × spread, and √(8/n) for spread³.
    square, cubic = level**2 + spread**2, 0.6 * level**2 * spread + 0.4 * spread**3
    expected = square * np.exp(-np.tanh(cubic / square / 3))
    np.testing.assert_allclose(np.sqrt(found), np.sqrt(expected), rtol=0.015, atol=0.02)


@pytest.mark.optimised
def test_the_parts_match_float64_algebra_on_the_same_extras():
    model, vector = rk.models.normal(1001), np.float32([0.5, 1])
    data = model.simulate(KEY, {"mu": 0.5, "sigma": 1.0}) ** 2 / 2
    reference = rk.references.simulated_score(moments, n_extra=20_000)
    with on_host():
        tests = _tests.Tests(problem_of(KEY, model, data, reference=reference))
        found = tests.slots(vector[None]).values[0, 0]
        runs = tests.runs.draw(Stream.EXTRAS.numbers(np.arange(20_000)), vector[None]).samples
    extras = np.array([moments(run) for run in np.float64(runs)])
    root = np.linalg.cholesky(np.cov(extras.T))
    g = np.linalg.solve(root, moments(np.float64(data)) - extras.mean(0))
    slopes = np.linalg.solve(root, [[1, 0], [1, 2], [3.75, 3]])
    misfit = np.linalg.lstsq(slopes, g)[1][0]
    assert misfit > 2 * stats.chi2.ppf(0.999, 1)
    assert found == pytest.approx(g @ g - stats.chi2.ppf(0.999, 1), rel=0.03)


def test_constant_and_repeated_features_cost_nothing():
    def values(features):
        reference = rk.references.simulated_score(features)
        return np.asarray(
            rk.reference_values(KEY, NORMAL, normal_data(), TRUTH, reference=reference)
        )

    padded = values(lambda x: [7.0, x.mean(), x.mean(), x.std()])
    np.testing.assert_allclose(padded, values(lambda x: [x.mean(), x.std()]), rtol=0.02, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"features": 3}, "function"),
        ({"n_extra": 0}, "at least 1"),
        ({"n_extra": 10**7}, "at most"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        rk.references.simulated_score(**options)


def test_more_features_than_memory_holds_are_refused():
    def pairs(x):
        return x[:10, None] * x

    for m, n_extra in [(10**6, None), (None, 10**6)]:
        reference = rk.references.simulated_score(pairs, n_extra=n_extra)
        with pytest.raises(ValueError, match="the limit is"):
            rk.rank(KEY, NORMAL, normal_data(), TRUTH, m=m, reference=reference)


def test_too_many_features_are_refused():
    reference = rk.references.simulated_score(lambda x: x[:, None] * x)
    with pytest.raises(ValueError, match="2,500 features"):
        rk.rank(KEY, NORMAL, normal_data(), TRUTH, reference=reference)


def test_extra_features_add_to_the_automatic_ones():
    def simulate(key, theta):
        noise = jax.random.normal(key, (440,))
        return theta["mu"] + (noise[40:] + theta["echo"] * noise[:-40])

    def echo(x):
        return (x[40:] - x.mean()) @ (x[:-40] - x.mean())

    model = rk.Model(simulate, {"mu": (-5, 5), "echo": (-0.9, 0.9)})
    data = model.simulate(KEY, {"mu": 1.0, "echo": 0.6})

    def rejected(**features):
        reference = rk.references.simulated_score(**features)
        wrong = {"mu": 1.0, "echo": -0.6}, {"mu": 2.0, "echo": 0.6}
        return [rk.pvalue(KEY, model, data, theta, reference=reference) <= 0.01 for theta in wrong]

    assert rejected(features=echo) == [True, False]
    assert rejected(extra_features=echo) == [True, True]
    with pytest.raises(ValueError, match="to add to them"):
        rk.references.simulated_score(echo, extra_features=echo)
