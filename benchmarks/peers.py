"""`fit` against sbi, pyABC and estimagic on the same data sets. `peer_methods` sets them up."""

import functools

import jax
import numpy as np
import peer_methods
from harness import key_of, listed, table, timed, times
from precision import covers, fitted
from tasks import TASKS, built

MODELS = "normal", "g_and_k", "ma2"
RUNS = 1000, 3000, 10_000, 30_000, 100_000
# pyABC starts anew for each data set, at a millisecond a run. So it gets only so many data sets
# where it is timed, and elsewhere only so many runs for a row.
ABC_REPEATS, ABC_RUNS = 2, 300_000
# Fewer data sets say something of widths alone.
FEWEST = 10


def job_of(name, number):
    key = key_of(number, seed=0)
    return key, np.float64(built(name)[1](key))


def ours(name, key, data, **options):
    return fitted(key, built(name)[0], data, TASKS[name].truth, **options).rows


def accuracy(name, results):
    """Cells for the RMSE, the mean width and the coverage. A missing interval does not cover."""
    rows, truth = np.array(results), TASKS[name].truth
    widths = rows[:, 2] - rows[:, 1]
    widths = "none" if np.isnan(widths).all() else listed(np.nanmean(widths, 0), "#.2g")
    if len(rows) < FEWEST:
        return "", widths, ""
    rmse = np.nanmean((rows[:, 0] - truth) ** 2, 0) ** 0.5
    return listed(rmse, "#.2g"), widths, listed(covers(rows, truth).mean(0))


def methods(name):
    model = built(name)[0]
    trained = functools.cache(lambda: peer_methods.trained_npe(name, model))

    def moments(key, data):
        result = peer_methods.simulated_moments(name, model, key, data)
        with peer_methods.quiet():
            return result.params, *result.ci()

    return {
        "`fit`": functools.partial(ours, name),
        "`exact=False`": functools.partial(ours, name, exact=False),
        "sbi": lambda key, data: trained()(data),
        "pyABC": lambda key, data: peer_methods.abc(name, model, data)[0],
        "estimagic": moments,
    }


@table(
    *("Model", "Method", "Data sets", "First, s", "Later, s", "Over `fit`'s"),
    *("RMSE", "Width", "Coverage"),
    cases=MODELS,
    repeats=40,
    is_timed=True,
)
def peers(name, run):
    # No method is charged for its imports.
    import estimagic  # noqa: F401
    import pyabc  # noqa: F401
    import sbi.inference  # noqa: F401

    jobs, spent = [job_of(name, number) for number in range(run.repeats)], []
    for method, analyse in methods(name).items():
        jax.clear_caches()
        own = jobs[: ABC_REPEATS if method == "pyABC" else None]
        (first, *later), results = zip(*(timed(analyse, *job) for job in own), strict=True)
        spent.append(np.mean(later))
        timings = first, spent[-1], times(spent[-1] / spent[0])
        yield f"`{name}`", method, len(own), *timings, *accuracy(name, results)


def our_trial(case, number):
    name, runs = case
    return ours(name, *job_of(name, number), max_simulations=runs)


def abc_trial(case, number):
    name, runs = case
    return peer_methods.abc(name, built(name)[0], job_of(name, number)[1], runs)[0]


def sbi_trial(case, _):
    """One network serves all the data sets."""
    name, runs, repeats = case
    analyse = peer_methods.trained_npe(name, built(name)[0], runs)
    return [analyse(job_of(name, number)[1]) for number in range(repeats)]


@table(
    *("Model, runs", "Method", "Data sets", "RMSE", "Width", "Coverage"),
    cases=[f"{name}/{runs}" for name in MODELS for runs in RUNS],
    repeats=20,
)
def by_runs(case, run):
    name, runs = case.split("/")
    setting = name, int(runs)
    found = {
        "`fit`": run.repeat(our_trial, setting),
        "sbi": run.repeat(sbi_trial, (*setting, run.repeats), 1)[0],
        "pyABC": run.repeat(abc_trial, setting, min(run.repeats, ABC_RUNS // int(runs))),
    }
    for method, results in found.items():
        yield f"`{name}`, {int(runs):,}", method, len(results), *accuracy(name, results)
