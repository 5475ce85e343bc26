"""Python simulators that make a batch of runs at a time, and what a worker imports."""

import concurrent.futures
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import numpy as np
import pytest
import python_simulators
from examples import KEY
from scipy import stats

import rankest_jax as rk

BOUNDS, TRUTH = {"mu": (-10, 10), "sigma": (0.1, 10)}, {"mu": -4.0, "sigma": 3.0}
DATA = -4 + 3 * stats.norm.ppf((np.arange(50) + 0.5) / 50)


def normal(rng, theta):
    return rng.normal(theta["mu"][:, None], theta["sigma"][:, None], (len(theta["mu"]), 50))


def test_a_fit_gives_about_students_interval_and_counts_every_run():
    made = []
    model = rk.Model.from_numpy(
        lambda r, t: made.append(len(t["mu"])) or normal(r, t), BOUNDS, vectorized=True
    )
    made.clear()
    result = rk.fit(KEY, model, DATA, progress=False)
    np.testing.assert_allclose(
        result.intervals["mu"], stats.t.interval(0.95, 49, -4, stats.sem(DATA)), atol=0.25
    )
    assert result.ok and result.simulations == sum(made) > 10 * len(made)


def test_a_run_depends_on_nothing_but_its_number():
    mean = rk.references.custom(lambda theta, x: x.mean())

    def values(executor=None, **options):
        model = rk.Model.from_numpy(normal, BOUNDS, vectorized=True, executor=executor)
        return rk.reference_values(KEY, model, DATA, TRUTH, reference=mean, **options)

    runs = rk.sample(KEY, rk.Model.from_numpy(normal, BOUNDS, vectorized=True), TRUTH).alternatives
    assert len(np.unique(runs[:, 0])) == 199
    with ThreadPoolExecutor(2) as pool:
        for found in (values(), values(batch_size=7), values(pool)):
            np.testing.assert_allclose(found[1:], runs.mean(1), rtol=1e-5)
    model = rk.Model.from_numpy(normal, BOUNDS, vectorized=True)
    jitted = jax.jit(lambda data: rk.reference_values(KEY, model, data, TRUTH, reference=mean))
    np.testing.assert_allclose(jitted(DATA)[1:], runs.mean(1), rtol=1e-5)


def test_an_output_without_the_batch_is_refused():
    with pytest.raises(ValueError, match="batch as its first axis"):
        rk.Model.from_numpy(lambda rng, t: normal(rng, t)[0], BOUNDS, vectorized=True)


def test_a_worker_imports_no_jax():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        model = rk.Model.from_numpy(python_simulators.reports_jax, BOUNDS, executor=pool)
        assert (rk.sample(KEY, model, TRUTH, m=5).extras.values[:, 0] == 0).all()


def test_subinterpreters_are_refused_with_the_cure():
    pool = concurrent.futures.InterpreterPoolExecutor(1)
    with pool, pytest.raises(TypeError, match="ProcessPoolExecutor"):
        rk.Model.from_numpy(python_simulators.reports_jax, BOUNDS, executor=pool)
