"""The verdict sees patterns that the features miss, and takes no notice of a meaningless order."""

import jax
import numpy as np
import oracles
import pytest
from examples import KEY
from scipy import stats

import rankest_jax as rk
from rankest_jax._backend.namespace import on_host
from rankest_jax.inference._checks import problem_of
from rankest_jax.references import _tests
from rankest_jax.search.verdict import verdict_at

pytestmark = pytest.mark.optimised
X = np.linspace(-1, 1, 50)
NOISE = np.random.default_rng(0).standard_normal(50)
BOUNDS = {"a": (-10, 10), "b": (-10, 10), "sigma": (0.01, 10)}


def line_on(x):
    def simulate(key, theta, x):
        return theta["a"] + theta["b"] * x + theta["sigma"] * jax.random.normal(key, x.shape)

    return rk.Model(simulate, BOUNDS, args=x)


@pytest.mark.parametrize(
    ("curve", "spread", "words"),
    [
        (3 * X**2, 0.1, "follow a curve"),
        (3 * (X > 0), 0.1, "follow a curve"),
        (2 * np.sin(6 * X), 0.1, "follow a curve"),
        (X, np.where(X > 0, 1, 0.05), "spread changes"),
    ],
    ids=["parabola", "step", "wave", "uneven"],
)
def test_a_line_through_something_else_is_rejected_in_any_order_of_the_rows(curve, spread, words):
    rng, results = np.random.default_rng(1), []
    for key in jax.random.split(KEY, 8):
        data, order = curve + spread * rng.standard_normal(50), rng.permutation(50)
        results.append(rk.estimate(key, line_on(X[order]), data[order]))
    count = sum(bool(result.rejected and not result.ok) for result in results)
    assert stats.binomtest(count, 8, 0.95, alternative="less").pvalue > oracles.FALSE_ALARM
    assert any(words in result.message for result in results)


def test_the_search_for_the_ends_does_not_clear_a_pattern():
    result = rk.fit(KEY, line_on(X), 3 * X**2 + 0.1 * NOISE)
    assert result.rejected and result.status == rk.Status.REJECTED and result.pattern


def test_a_python_simulator_need_not_disclose_its_covariate():
    model = rk.Model.from_numpy(lambda rng, t: rng.normal(t["a"] + t["b"] * X, t["sigma"]), BOUNDS)
    assert "curve in a covariate" in rk.estimate(KEY, model, 3 * X**2 + 0.1 * NOISE).message


@pytest.mark.parametrize("rows", [50, 5000])
def test_rows_that_are_sorted_by_the_response_are_no_pattern(rows):
    x, noise = np.random.default_rng(2).standard_normal((2, rows))
    order = np.argsort(data := 0.3 * x + noise)
    result = rk.estimate(KEY, line_on(x[order]), data[order], progress=False)
    assert result.ok and not result.pattern


def test_a_series_with_a_cycle_that_the_model_lacks_is_rejected():
    model = rk.models.ma2(200)
    data = model.simulate(KEY, {"theta1": 0.6, "theta2": 0.2})
    assert rk.estimate(KEY, model, data).ok
    result = rk.estimate(KEY, model, data + 0.7 * np.sin(2.9 * np.arange(200)))
    assert result.rejected and "cycle" in result.message


def test_the_verdicts_pvalue_is_uniform_at_the_true_theta():
    model, truth, places = line_on(X), np.array([1.0, 2.0, 0.5]), []
    theta, keys = model.box.layout.unflatten(truth), jax.random.split(KEY, 200)
    for key, data in zip(keys, jax.vmap(model.simulate, (0, None))(keys, theta), strict=True):
        problem = problem_of(key, model, data, m=10)
        with on_host():
            tests = _tests.Tests(problem)
            places.append(round(10 * verdict_at(tests, tests.space.point(truth)).fit_pvalue))
    assert oracles.uniformity_pvalue(places, 10) > oracles.FALSE_ALARM
    assert stats.binomtest(places.count(1), 200, 0.1).pvalue > oracles.FALSE_ALARM
