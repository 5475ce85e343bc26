"""`fit` with a NumPy simulator: against pyABC with the same function, and on two workers.

pyABC runs on one core with a uniform prior, a population of 500, its adaptive distance on the usual
summaries, and median thresholds for ten generations.
"""

import logging
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor

import _harness as harness
import numpy as np
from _numpy_models import MODELS, busy_normal
from _tasks import TASKS, keys

import rankest_jax as rk


def abc(simulate, summarise, bounds, data):
    """The widths of the central 95% intervals, and the number of simulations."""
    import pyabc

    logging.getLogger("ABC").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)
    priors = {name: pyabc.RV("uniform", low, high - low) for name, (low, high) in bounds.items()}
    run = pyabc.ABCSMC(
        lambda theta: {"summaries": summarise(simulate(rng, theta))},
        pyabc.Distribution(**priors),
        pyabc.AdaptivePNormDistance(p=2),
        population_size=500,
        sampler=pyabc.SingleCoreSampler(),
    )
    with tempfile.TemporaryDirectory() as folder:
        run.new(f"sqlite:///{folder}/run.db", {"summaries": summarise(data)})
        history = run.run(max_nr_populations=10)
        draws, weights = history.get_distribution()
        ends = np.quantile(
            draws[list(bounds)], [0.025, 0.975], 0, weights=weights, method="inverted_cdf"
        )
        return ends[1] - ends[0], history.total_nr_simulations


def ours(key, model, data):
    result = rk.fit(key, model, data, progress=False)
    return np.asarray(result.high - result.low), result.simulations


def timed(function, *arguments):
    outcome = []
    return harness.seconds(lambda: outcome.extend(function(*arguments))), *outcome


def against_pyabc(name, repeats):
    task, (simulate, summarise) = TASKS[name], MODELS[name]
    model, rows = rk.Model.from_numpy(simulate, task.make().bounds), {"fit": [], "pyABC": []}
    for key in keys(repeats):
        data = np.float64(model.simulate(key, task.theta(model)))
        if not rows["fit"]:
            first = timed(ours, key, model, data)[0]
        rows["fit"].append(timed(ours, key, model, data))
        rows["pyABC"].append(timed(abc, simulate, summarise, model.bounds, data))
    for method, found in rows.items():
        seconds, widths, counts = (np.mean(part, 0) for part in zip(*found, strict=True))
        widths = ", ".join(f"{width:#.2g}" for width in widths)
        harness.row(f"`{name}`", method, first if method == "fit" else "", seconds, counts, widths)


def workers():
    task, (key,) = TASKS["normal"], keys(1)
    normal = task.make()
    data = normal.simulate(key, task.theta(normal))
    for count in (1, 2):
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
            model = rk.Model.from_numpy(busy_normal, normal.bounds, executor=pool)

            def estimate(model=model):
                return rk.estimate(key, model, data, progress=False)

            estimate()
            harness.row(count, harness.seconds(estimate))


if __name__ == "__main__":
    quick = harness.start(__doc__, "pyabc")
    harness.header("Model", "Method", "First call, s", "Later, s", "Simulations", "Widths")
    for name in list(MODELS)[: 1 if quick else None]:
        against_pyabc(name, repeats=1 if quick else 2)
    print()
    harness.header("Workers", "Seconds for `estimate`")
    workers()
