"""`fit` with the default reference variable."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from examples import KEY, NORMAL, TRUTH, compiles, for_cpu_blocks, normal_data
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import rankest_jax as rk
from rankest_jax._backend import compiled

DERIVED = {"top": lambda theta: theta["mu"] + 2 * theta["sigma"]}


def fit(data, model=NORMAL, key=KEY):
    return rk.fit(key, model, data, derived=DERIVED)


@pytest.mark.optimised
def test_intervals_cover_and_are_near_the_textbook_ones():
    truth, covered, ratios = {**TRUTH, "top": 2.0}, [], []
    for key in jax.random.split(jax.random.key(1), 100):
        data = NORMAL.simulate(key, TRUTH)
        intervals = fit(data, key=key).intervals
        covered.append([low <= truth[name] <= high for name, (low, high) in intervals.items()])
        textbook = data.std(ddof=1) * np.array(
            [
                2 * stats.t.ppf(0.975, 49) / 50**0.5,
                np.ptp(np.sqrt(49 / stats.chi2.ppf([0.025, 0.975], 49))),
                np.ptp(stats.nct.ppf([0.025, 0.975], 49, 2 * 50**0.5)) / 50**0.5,
            ]
        )
        ratios.append(np.ptp(list(intervals.values()), axis=1) / textbook)
    for count in np.sum(covered, 0):
        assert stats.binomtest(count, 100, 0.95, alternative="less").pvalue > oracles.FALSE_ALARM
    assert (np.mean(ratios, 0) < 1.25).all()


@pytest.mark.optimised
def test_new_data_keys_and_bounds_compile_nothing():
    fit(normal_data())
    data, key, model = normal_data() + 1, jax.random.key(5), moved(1, 1)
    assert not compiles(lambda: fit(data, model, key))
    assert compiles(lambda: rk.rank(key, model, data, TRUTH, batch_size=7))


@for_cpu_blocks
def test_threads_change_nothing(monkeypatch):
    def in_turn(function, starts):
        shared.append(len(starts))
        return map(function, starts)

    model, shared = rk.models.normal(2000), []
    inputs = KEY, model, model.simulate(KEY, TRUTH), TRUTH
    rk.reference_values(*inputs)
    expected = rk.reference_values(*inputs)
    monkeypatch.setattr(compiled._threads(), "map", in_turn)
    np.testing.assert_array_equal(rk.reference_values(*inputs), expected)
    assert max(shared) > 1


@pytest.mark.optimised
def test_a_model_that_does_not_fit_is_rejected_and_its_intervals_do_not_collapse():
    result = fit(normal_data() / 3 + jnp.tile(jnp.array([-5, 5]), 25))
    assert result.rejected and not result.ok and "does not fit" in result.message
    assert result.high[0] - result.low[0] > 2 * 1.96 * 5 / np.sqrt(50)


@pytest.mark.optimised
def test_a_bound_that_is_far_too_tight_is_named_and_gives_no_sliver():
    result = fit(normal_data(), rk.models.normal(50, bounds={"sigma": (0.1, 0.5)}))
    assert result.rejected and "sigma is at its upper bound" in result.message
    assert "too tight" in result.message and np.isnan(list(result.intervals.values())).all()


def moved(shift, scale):
    mu, sigma = (scale * np.array(pair) for pair in NORMAL.bounds.values())
    return rk.models.normal(50, bounds={"mu": mu + shift, "sigma": sigma})


@pytest.mark.optimised
@settings(max_examples=6)
@given(shift=st.floats(-1e4, 1e4), power=st.integers(-8, 8))
@example(shift=1e4, power=0)
@example(shift=0, power=-8)
@example(shift=0, power=8)
def test_shifting_and_rescaling_move_the_result_likewise(shift, power):
    scale, plain = 10.0**power, fit(normal_data())
    result = fit(scale * (np.float64(normal_data()) + shift), moved(scale * shift, scale))
    for name in ("vector", "low", "high"):
        back = np.float64(getattr(result, name)) / scale - [shift, 0]
        # A fifth of the smaller standard error.
        np.testing.assert_allclose(back, getattr(plain, name), atol=0.06)


RENAMED = rk.Model(
    lambda key, t: NORMAL.simulate(key, {"mu": t["z"], "sigma": t["a"]}),
    {"a": NORMAL.bounds["sigma"], "z": NORMAL.bounds["mu"]},
)


@settings(max_examples=10)
@given(seed=st.integers(0, 2**31 - 1), mu=st.floats(-6, 6), sigma=st.floats(0.3, 6))
def test_renaming_and_reordering_change_no_more_than_monte_carlo_error(seed, mu, sigma):
    data = NORMAL.simulate(jax.random.key(seed), {"mu": mu, "sigma": sigma})
    plain, renamed = fit(data), rk.fit(KEY, RENAMED, data)
    error = sigma / np.sqrt([50, 100])
    assert (abs(renamed.vector[::-1] - plain.vector) < 0.05 * error).all()
    # An end rests on the tenth largest of 199 values, whose root has a standard error of 0.13.
    for name in ("low", "high"):
        assert (abs(getattr(renamed, name)[::-1] - getattr(plain, name)) < 4 * 0.13 * error).all()


@pytest.mark.optimised
@settings(max_examples=25)
@given(arrays(np.float32, 50, elements=st.floats(allow_nan=False, allow_infinity=False, width=32)))
def test_no_finite_data_gives_nan_with_ok(data):
    result = fit(data)
    assert not result.ok or np.isfinite([result.vector, result.low, result.high]).all()
    # Most such data is rejected, so one that is not follows.
    usual = fit(normal_data() + np.tanh(data) / 10)
    assert usual.ok and np.isfinite([usual.vector, usual.low, usual.high]).all()


@pytest.mark.optimised
def test_one_huge_outlier_leaves_a_finite_estimate_nearby():
    clean, spoilt = fit(normal_data()), fit(normal_data().at[0].set(1e9))
    assert (np.abs(spoilt.vector - clean.vector) < 2 * np.array([0.424, 0.3])).all()
    assert (spoilt.low < spoilt.vector).all() and (spoilt.vector < spoilt.high).all()


@pytest.mark.optimised
def test_the_table_in_a_terminal_a_notebook_and_a_frame():
    result = fit(normal_data())
    frame = result.to_frame()
    assert list(frame.index) == ["mu", "sigma", "top"]
    assert tuple(frame.loc["top"]) == (result.derived["top"], *result.intervals["top"])
    assert result.derived["top"] == pytest.approx(float(DERIVED["top"](result.theta)), rel=1e-5)
    for text in (str(result), result._repr_html_()):
        assert f"{result.low[1]:.3f}" in text and "top" in text and "95% intervals" in text


@pytest.mark.optimised
def test_a_pickled_result_loads_in_a_new_process_where_importing_changes_no_setting():
    code = (
        "import jax, pickle, sys; before = dict(jax.config.values); "
        "print(pickle.load(sys.stdin.buffer)); assert before.items() <= jax.config.values.items()"
    )
    result = fit(normal_data())
    loaded = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(result))
    assert loaded.decode() == f"{result}\n"


def test_two_modes_a_sum_an_unused_parameter_and_the_users_order():
    def simulate(key, theta):
        noise = jax.random.normal(key, (50,))
        return theta["z"][0] ** 2 + jnp.exp(theta["a"] + theta["b"]) * noise

    model = rk.Model(simulate, {"z": ([-5, 0], [5, 1]), "a": (-1, 1), "b": (-3, 3)})
    data = model.simulate(KEY, {"z": np.array([2.0, 0.0]), "a": 0.0, "b": 0.0})
    result = pickle.loads(pickle.dumps(rk.fit(KEY, model, data)))

    assert result.ok and list(result.theta) == list(result.intervals) == ["z", "a", "b"]
    assert -2.5 < result.low[0] < -2 and 2 < result.high[0] < 2.5
    assert result.low[1:3].tolist() == [0, -1] and result.high[1:3].tolist() == [1, 1]
    assert -1.5 < result.low[3] < -1 and 1 < result.high[3] < 1.5
    assert "ends the interval of z[1], a." in result.message


def test_counts_under_vmap_come_near_the_exact_binomial_interval():
    model = rk.Model(
        lambda key, t: jax.random.bernoulli(key, t["p"], (50,)), {"p": (0, 1)}, rows="iid"
    )
    data = jnp.stack([jnp.zeros(50), jnp.arange(50) < 10, jnp.full(50, jnp.nan)])
    results = jax.vmap(lambda data: rk.fit(KEY, model, data, m=1000))(data)
    assert results.ok.tolist() == [True, True, False] and np.isnan(results.low[2])
    assert results.low[0] == 0
    for i, count in enumerate([0, 10]):
        exact = stats.binomtest(count, 50).proportion_ci()
        np.testing.assert_allclose([results.low[i, 0], results.high[i, 0]], exact, atol=0.025)
