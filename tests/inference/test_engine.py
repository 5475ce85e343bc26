"""One source runs on the host and under a trace, and a search never alters a test."""

import jax
import numpy as np
import pytest
from examples import KEY, NORMAL, TRUTH, compiles, normal_data
from scipy import stats

import rankest_jax as rk
from rankest_jax._backend.namespace import on_host
from rankest_jax.inference._checks import problem_of
from rankest_jax.references import _tests
from rankest_jax.search import readings

YEARS = np.arange(1971.0, 2021)
LINE = rk.Model(
    lambda key, t: t["a"] + t["b"] * YEARS + t["sigma"] * jax.random.normal(key, (50,)),
    {"a": (-1e4, 1e4), "b": (-1e4, 1e4), "sigma": (1e-3, 1e3)},
)


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (NORMAL, TRUTH),
        (rk.models.ma2(), {"theta1": 0.6, "theta2": 0.2}),
        (LINE, {"a": -39.0, "b": 0.02, "sigma": 0.1}),
    ],
    ids=["normal", "series", "calendar"],
)
def test_each_test_inside_a_fit_equals_the_same_test_made_alone(model, truth, monkeypatch):
    def recording(tests, *inputs):
        made.append((inputs, found := aimed(tests, *inputs)))
        return found

    made, aimed, data = [], readings.aimed_test, model.simulate(KEY, truth)
    monkeypatch.setattr(readings, "aimed_test", recording)
    result = rk.fit(KEY, model, data)
    assert result.rank == rk.rank(KEY, model, data, result.theta) and len(made) > 2
    for (vectors, (slopes,), _), found in made:
        for i in range(len(vectors)):
            with on_host():
                fresh = _tests.Tests(problem_of(KEY, model, data))
                (alone,) = aimed(fresh, vectors[[i]], [slopes[[i]]], np.zeros(1)).slots.values
            inside = found.slots.values[i]
            np.testing.assert_allclose(inside[1:], alone[1:], rtol=2e-3, atol=2e-3)
            # A fit may forgive some of the data's misfit, which only adds to the interval.
            assert inside[0] <= alone[0] * 1.002 + 2e-3


def test_an_eager_and_a_jitted_fit_agree_to_rounding_in_float64(float64):
    model = rk.models.normal(50)
    data, derived = model.simulate(KEY, TRUTH), {"top": lambda t: t["mu"] + 2 * t["sigma"]}

    def fit(data):
        return rk.fit(KEY, model, data, derived=derived)

    eager, jitted = fit(data), jax.jit(fit)(data)
    assert eager.simulations > 0 and jitted.simulations is None
    for name in ("vector", "low", "high", "derived_rows", "covariance", "rank", "fit_pvalue"):
        np.testing.assert_allclose(getattr(jitted, name), getattr(eager, name), rtol=1e-6)


def test_a_fit_compiles_the_simulator_the_features_and_the_spreads_once_each():
    def model(scale):
        return rk.Model(lambda k, t: scale * t["mu"] + jax.random.normal(k, (37,)), {"mu": (-9, 9)})

    data, first, edited = np.linspace(-2, 2, 37), model(1.25), model(1.5)
    rk.fit(KEY, NORMAL, normal_data())
    assert compiles(lambda: rk.fit(KEY, first, data)) == 3
    assert compiles(lambda: rk.fit(KEY, edited, data)) == 1
    assert compiles(lambda: rk.fit(KEY, edited, data, m=99, level=0.9, exact=False)) == 0


@pytest.mark.optimised
def test_approximate_ends_and_standard_errors_are_near_the_textbook_ones():
    derived, covered, ratios = {"sum": lambda t: t["mu"] + t["sigma"]}, [], []
    for key in jax.random.split(KEY, 100):
        data = np.float64(NORMAL.simulate(key, TRUTH))
        result = jax.device_get(rk.fit(key, NORMAL, data, exact=False, derived=derived))
        errors = data.std(ddof=1) / np.sqrt([50, 100])
        covered.append((result.low <= [-4, 3]) & (result.high >= [-4, 3]))
        ratios.append(
            [(result.high - result.low) / (3.92 * errors), [*result.stderr.values()] / errors]
        )
    assert stats.binomtest(np.sum(covered), 200, 0.93, alternative="less").pvalue > 1e-3
    assert (np.mean(ratios, 0) > 0.9).all() and (np.mean(ratios, 0) < 1.2).all()
    assert not result.exact and "95% approximate intervals" in str(result)
    covariance = result.covariance
    assert covariance[2, 2] == pytest.approx(covariance[:2, :2].sum(), rel=1e-4)
    assert covariance[1, 1] == pytest.approx(result.stderr["sigma"] ** 2, rel=1e-5)


def test_other_references_have_no_standard_errors_nor_approximate_ends():
    options = {
        "m": 20,
        "reference": rk.references.custom(lambda t, x: abs(x.mean() * t["rate"] - 1)),
    }
    inputs = KEY, rk.models.exponential(20), np.linspace(0.1, 1, 20)
    result = rk.fit(*inputs, **options)
    assert result.exact and result.stderr is None and result.covariance is None
    with pytest.raises(ValueError, match="exact=False needs"):
        rk.fit(*inputs, exact=False, **options)


@pytest.mark.optimised
def test_sorting_iid_data_changes_nothing():
    data = NORMAL.simulate(KEY, TRUTH)
    plain, ordered = rk.fit(KEY, NORMAL, data), rk.fit(KEY, NORMAL, np.sort(data))
    assert ordered.ok
    for name in ("vector", "low", "high"):
        np.testing.assert_allclose(getattr(ordered, name), getattr(plain, name), atol=0.03)
