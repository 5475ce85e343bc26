"""Fits to grouped, spatial and seasonal data, against the likelihood.

First the real data sets: the largest gap between an estimate and the likelihood's, in standard
errors, and the widths over the profile likelihood's. Then simulated ones, as in `intervals.py`,
with the p-value of a χ² test of the ranks at the truth, and the median runs a parameter. The
approximate fits are of the data sets that are profiled.
"""

import _harness as harness
import intervals
import jax
import numpy as np
from _structured import REAL, STRUCTURED
from _tasks import TASKS, keys
from _unseen import UNSEEN
from scipy import stats

import rankest_jax as rk

ALL = STRUCTURED | {"garch": TASKS["garch"]} | UNSEEN
M = 20


def on_real_data(name, task):
    model, data = task.make(), REAL[name]
    result = rk.fit(jax.random.key(0), model, data, progress=False)
    best, low, high = task.yardstick(model, data)
    gap = abs(result.vector - best) / ((high - low) / (2 * 1.96))
    ratios = harness.listed((result.high - result.low) / (high - low))
    harness.row(f"`{name}`", f"{gap.max():.2f}", ratios, f"{result.simulations:,}", result.ok)


def trials(task, numbers):
    """For each of those data sets: the fits, the misses, the rank and the yardstick."""
    model, own, truth = task.make(), keys(1000, seed=3), np.float64(task.truth)
    simulate, theta = jax.jit(model.simulate), task.theta(model)
    for number in numbers:
        key, is_profiled = own[number], number < intervals.PROFILED
        inputs = key, model, (data := np.asarray(simulate(key, theta)))
        exact, rough = jax.device_get(
            [
                rk.fit(*inputs, progress=False),
                is_profiled and rk.fit(*inputs, exact=False, progress=False),
            ]
        )
        missed, rank = intervals.misses(*inputs, truth, exact), int(rk.rank(*inputs, theta, m=M))
        yield exact, rough, missed, rank, task.yardstick(model, data, is_profiled)


def report(name, task, found):
    exact, rough, missed, ranks, yardsticks = zip(*found, strict=True)
    rough, (likeliest, low, high) = list(filter(None, rough)), np.swapaxes(yardsticks, 0, 1)
    best, size = np.array([likeliest - task.truth, high - low]), len(task.truth)
    rmse, coverage, pvalue, width = intervals.figures(task, list(best), exact)
    uniform = stats.chisquare(np.bincount(ranks, minlength=M + 1)[1:]).pvalue
    runs = [np.median([fit.simulations for fit in fits]) / size for fits in (exact, rough)]
    harness.row(
        *(f"`{name}`", len(exact), rmse, coverage, pvalue, width),
        intervals.figures(task, list(best[:, : len(rough)]), rough)[3],
        *(f"{sum(missed)} of {2 * size * len(exact):,}", sum(not fit.ok for fit in exact)),
        *(f"{uniform:.2f}", harness.listed(np.round(runs, -2), ",.0f").replace(", ", "; ")),
    )


def header():
    harness.header(
        *("Task", "Fits", "RMSE ratio", "Coverage", "p-value", "Width ratio", "Approximate"),
        *("Misses", "Not `ok`", "Uniform", "Runs: exact; approximate"),
    )


if __name__ == "__main__":
    tasks, repeats = harness.start_study(__doc__, ALL, repeats=200)
    harness.header("Real data", "Gap", "Width ratio", "Runs", "`ok`")
    for name in filter(REAL.__contains__, tasks):
        on_real_data(name, tasks[name])
    print()
    header()
    for name, task in tasks.items():
        report(name, task, list(trials(task, range(repeats))))
