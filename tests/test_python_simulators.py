"""`Model.from_numpy`."""

import multiprocessing
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import jax
import numpy as np
import pytest
from distributed import Client, LocalCluster
from examples import KEY, MMD
from python_simulators import fatal_in_a_worker, shifted_noise
from scipy import stats

import rankest_jax as rk
from rankest_jax import Status

NOISE = np.random.default_rng(1).standard_normal(50)
NOISE = (NOISE - NOISE.mean()) / NOISE.std()
HALF_WIDTH = 1.96 / np.sqrt(50)


def model_of(simulate, bounds=(-5, 5), **options):
    return rk.Model.from_numpy(simulate, {"a": bounds}, **options)


def fit(simulate, data, bounds=(-5, 5), **options):
    return rk.fit(KEY, model_of(simulate, bounds), data, **{"progress": False, **options})


def ends(result):
    return np.ravel(result.intervals["a"])


def recording(calls):
    def simulate(rng, theta):
        run = shifted_noise(rng, theta)
        calls.append((theta["a"], run[0]))
        return run

    return simulate


def test_the_textbook_interval_with_every_run_counted(capsys):
    model = model_of(recording(calls := []))
    calls.clear()
    result = rk.fit(KEY, model, 2 + NOISE, progress=True)
    np.testing.assert_allclose(ends(result), [2 - HALF_WIDTH, 2 + HALF_WIDTH], atol=0.06)
    assert result.ok and result.simulations == len(calls) <= 1500 + 5000
    assert all(type(a) is float and -5 <= a <= 5 for a, _ in calls)
    assert f"{len(calls):,} simulations" in str(result) and "runs" in capsys.readouterr().err


def test_a_budget_gives_exact_ends_or_approximate_ones_or_the_best_estimate_so_far():
    model = model_of(recording(calls := []))

    def within(budget):
        calls.clear()
        result = rk.fit(KEY, model, 2 + NOISE, max_simulations=budget)
        assert result.simulations == len(calls) <= budget
        return result

    assert within(6500).exact
    result = within(2500)
    assert result.ok and not result.exact and "approximate" in str(result)
    np.testing.assert_allclose(ends(result), [2 - HALF_WIDTH, 2 + HALF_WIDTH], atol=0.08)
    result = within(700)
    assert result.status == Status.OUT_OF_BUDGET and "max_simulations" in result.message
    assert abs(result.theta["a"] - 2) < 0.5 and not result.rejected and np.isnan(ends(result)).all()
    assert np.isnan(within(5).theta["a"])


def test_a_budget_that_is_too_small_for_any_ends_goes_to_the_estimate():
    truth, bounds = np.array([1.0, -2, 3, 0]), {"a": (np.full(4, -5), 5)}
    model = rk.Model.from_numpy(lambda rng, t: t["a"] + rng.normal(size=(50, 4)), bounds)
    result = rk.fit(KEY, model, truth + NOISE[:, None], max_simulations=900)
    assert result.status == Status.OUT_OF_BUDGET and np.isnan(result.low).all()
    np.testing.assert_allclose(result.theta["a"], truth, atol=0.5)


def test_no_runs_are_kept_for_the_ends_before_there_is_an_estimate():
    model = model_of(shifted_noise)
    for key in jax.random.split(KEY, 5):
        whole = rk.estimate(key, model, 2 + NOISE, m=100)
        # That leaves nothing for the 99 alternatives of the verdict.
        cut = rk.fit(key, model, 2 + NOISE, m=100, max_simulations=whole.simulations - 99)
        assert cut.status == Status.OUT_OF_BUDGET and cut.theta == whole.theta


def test_an_estimate_takes_few_runs():
    model = model_of(shifted_noise)
    counts = [rk.estimate(key, model, 2 + NOISE).simulations for key in jax.random.split(KEY, 9)]
    assert np.median(counts) <= 1500 + 300


def test_a_budget_for_a_simulator_in_jax():
    model = rk.Model(lambda key, t: t["a"] + jax.random.normal(key, (50,)), {"a": (-5, 5)})

    def estimate(budget):
        return rk.estimate(KEY, model, 2 + NOISE, reference=MMD, m=20, max_simulations=budget)

    whole = estimate(10**9)
    cut = estimate(whole.simulations // 2)
    assert whole.ok and estimate(whole.simulations).ok
    assert cut.status == Status.OUT_OF_BUDGET and cut.simulations <= whole.simulations // 2
    assert abs(cut.theta["a"] - 2) < 0.5
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda: estimate(1000))()


@pytest.mark.parametrize(("count", "atol"), [(0, 0.02), (10, 0.03)])
def test_binary_data_comes_near_the_exact_interval(count, atol):
    result = fit(lambda rng, t: rng.random(50) < t["a"], np.arange(50) < count, (0, 1))
    assert result.ok and (result.low[0] == 0) == (count == 0)
    np.testing.assert_allclose(ends(result), stats.binomtest(count, 50).proportion_ci(), atol=atol)


def test_rare_counts_come_near_the_exact_interval():
    model = model_of(lambda rng, t: rng.poisson(t["a"], 50), (0, 10))
    found = [ends(rk.fit(key, model, np.arange(50) < 5)) for key in jax.random.split(KEY, 7)]
    exact = stats.chi2.ppf([0.025, 0.975], [10, 12]) / 100
    np.testing.assert_allclose(np.median(found, 0), exact, atol=0.02)


def test_a_rate_among_eight_decades():
    data = stats.expon.ppf((np.arange(50) + 0.5) / 50, scale=1e4)
    model = model_of(lambda rng, t: rng.exponential(1 / t["a"], 50), (1e-6, 1e2))
    found = [ends(rk.fit(key, model, data)) for key in jax.random.split(KEY, 7)]
    exact = stats.gamma.ppf([0.025, 0.975], 50) / data.sum()
    np.testing.assert_allclose(np.median(found, 0), exact, rtol=0.08)


def test_a_support_that_moves():
    data = 2 * np.random.default_rng(2).random(50)
    low, high = ends(fit(lambda rng, t: t["a"] * rng.random(50), data, (0.1, 10)))
    assert 0.9 * data.max() < low < 2 < high < 1.2 * data.max()


def test_cauchy_data_gives_nearly_the_information_bound():
    data = 1 + stats.cauchy.ppf((np.arange(50) + 0.5) / 50)
    result = fit(lambda rng, t: t["a"] + rng.standard_cauchy(50), data)
    np.testing.assert_allclose(ends(result) - 1, np.array([-1, 1]) * 2**0.5 * HALF_WIDTH, rtol=0.3)


def test_a_truth_beyond_the_bounds_is_rejected_and_the_bound_named():
    result = fit(shifted_noise, 5 + NOISE, (0, 1))
    assert result.rejected and not result.ok and "a is at its upper bound" in result.message


def test_failures_are_reported_and_leave_the_interval_as_it_was():
    def failing(rng, theta):
        return shifted_noise(rng, theta) + (np.nan if theta["a"] < 1 or rng.random() < 0.3 else 0)

    result = fit(failing, 2 + NOISE)
    np.testing.assert_allclose(ends(result), [2 - HALF_WIDTH, 2 + HALF_WIDTH], atol=0.06)
    assert stats.binomtest(round(199 * float(result.failed_share)), 199, 0.3).pvalue > 1e-3
    assert result.ok and "runs fail" in result.message
    assert fit(failing, 1 + NOISE).low[0] > 0.99


def test_the_user_sees_their_own_exception_and_its_theta():
    def fragile(rng, theta):
        return shifted_noise(rng, theta) * (1 // (theta["a"] < 1))

    with pytest.raises(ZeroDivisionError, match=r"theta = \{'a': [1-4]\."):
        fit(fragile, 2 + NOISE)
    with pytest.raises(ValueError, match=r"shape \(49,\)"):
        fit(lambda rng, t: rng.random(50 - (t["a"] > 1)), NOISE)


def test_ctrl_c_stops_a_long_call():
    def slow(rng, theta):
        calls.append(theta)
        time.sleep(0.01 * (len(calls) < 500))
        if len(calls) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return shifted_noise(rng, theta)

    # A process that a shell starts in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    calls = []
    with pytest.raises(KeyboardInterrupt):
        fit(slow, NOISE)
    time.sleep(1.5)
    assert len(calls) < 120


@pytest.mark.parametrize(
    ("simulate", "options", "words"),
    [
        (lambda rng, t: np.random.normal(size=50), {}, "no other randomness"),
        (lambda rng, t: rng.random(50) + np.random.random(), {}, "no other randomness"),
        (lambda rng, t: np.zeros(50), {}, "depend on its rng"),
        (lambda rng, t: {"x": str(rng.random())}, {}, "must hold numbers"),
        (shifted_noise, {"executor": 2}, "ProcessPoolExecutor"),
        (shifted_noise, {"constraint": lambda t: t["a"] > 0 and t["a"] < 1}, "&"),
    ],
)
def test_a_simulator_that_would_mislead_is_refused(simulate, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        model_of(simulate, **options)


def test_the_gradient_optimiser_is_refused():
    with pytest.raises(TypeError, match="spsa"):
        fit(shifted_noise, NOISE, reference=MMD, optimizer=rk.optimizers.gradient())


def values(model):
    return rk.reference_values(KEY, model, NOISE, {"a": 0.0}, reference=MMD)


def test_args_reach_the_simulator_untouched_and_traced_calls_agree():
    model = model_of(lambda rng, t, args: args["call"](rng, t), args={"call": shifted_noise})
    np.testing.assert_array_equal(values(model), values(model_of(shifted_noise)))
    np.testing.assert_allclose(jax.jit(lambda: values(model))(), values(model), atol=1e-6)


def test_a_simulator_may_write_to_theta():
    def simulate(rng, theta):
        theta["a"] += rng.standard_normal(2)
        return theta["a"]

    def pure(rng, theta):
        return theta["a"] + rng.standard_normal(2)

    models = (model_of(function, (np.zeros(2), 1)) for function in (simulate, pure))
    np.testing.assert_array_equal(
        *(rk.sample(KEY, m, {"a": [0.5, 0.5]}, m=5).extras for m in models)
    )


def test_64_bits_keep_unit_noise_on_a_large_offset(float64):
    model = model_of(shifted_noise, (1e9 - 5, 1e9 + 5))
    far = rk.sample(KEY, model, {"a": 1e9 + 0.25}, m=10_000).extras
    assert (far - 1e9).mean() == pytest.approx(0.25, abs=0.01)


def test_a_process_pool_gives_the_same_result_and_a_dead_worker_an_error():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        pooled = model_of(shifted_noise, executor=pool)
        np.testing.assert_array_equal(values(pooled), values(model_of(shifted_noise)))
        with pytest.raises(BrokenExecutor, match="A worker died"):
            values(model_of(fatal_in_a_worker, executor=pool))


def test_a_dask_cluster_gives_the_same_result():
    private = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **private
        ) as cluster,
        Client(cluster) as client,
    ):
        remote = model_of(shifted_noise, executor=client.get_executor())
        np.testing.assert_array_equal(values(remote), values(model_of(shifted_noise)))
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
