"""The estimate's RMSE, and the coverage and width of `fit`'s exact 95% intervals.

The RMSE is over that of maximum likelihood on the same data sets, and the mean width over that of
the profile likelihood on the first 60. For g-and-k both yardsticks come from the Cramér-Rao bound.
The p-value is that of a one-sided binomial test of the lowest coverage. A miss is an end that
leaves out the truth although its test accepts it. A task with p parameters gets 1/p of the repeats.
"""

import _harness as harness
import jax
import numpy as np
from _likelihoods import g_and_k_bound
from _tasks import TASKS, keys
from scipy import stats

import rankest_jax as rk
from rankest_jax._backend.namespace import on_host
from rankest_jax.inference._checks import problem_of
from rankest_jax.ranks import highest_accepted, threshold_among
from rankest_jax.references._tests import Tests
from rankest_jax.search.readings import aimed_test

PROFILED = 60


def yardsticks(name, task, model, samples):
    """For each data set the likelihood's error and width, which are NaN where it gives none."""
    truth = np.float64(task.truth)
    if name == "g_and_k":
        bound = np.tile(g_and_k_bound(truth, len(samples[0])), (len(samples), 1))
        return bound, 2 * 1.96 * bound
    if not task.log_likelihood:
        return None
    found = [task.yardstick(model, x, i < PROFILED) for i, x in enumerate(samples)]
    likeliest, low, high = np.swapaxes(found, 0, 1)
    return likeliest - truth, high - low


def _ratio(own, yardstick):
    """Of their means, over the data sets that have both."""
    missing = 0 * own + 0 * yardstick
    return np.nanmean(own + missing, 0) / np.nanmean(yardstick + missing, 0)


def figures(task, best, results):
    """Cells for the RMSE ratio, the coverage, its p-value, and the width or its ratio."""
    estimates, low, high = np.transpose([(r.vector, r.low, r.high) for r in results], (1, 0, 2))
    counts = ((low <= task.truth) & (task.truth <= high)).sum(0)
    pvalue = stats.binomtest(counts.min(), len(results), 0.95, alternative="less").pvalue
    rmse, width = "", harness.listed(np.nanmean(high - low, 0), "#.3g") + " (width)"
    if best:
        rmse = harness.listed(_ratio((estimates - task.truth) ** 2, best[0] ** 2) ** 0.5)
        width = harness.listed(_ratio(high - low, best[1]))
    return rmse, harness.listed(counts / len(results), ".3f"), f"{pvalue:.2f}", width


@on_host()
def misses(key, model, data, truth, result):
    left_out = ~((result.low <= truth) & (truth <= result.high))
    if not left_out.any():
        return 0
    tests, size = Tests(problem_of(key, model, data)), len(truth)
    slots = aimed_test(tests, np.tile(truth, (size, 1)), [np.eye(size)], np.zeros(size)).slots
    accepted = slots.values[:, 0] <= threshold_among(*slots, highest_accepted(0.95, tests.m))
    return (left_out & accepted).sum()


def study(name, task, repeats):
    model, truth = task.make(), np.float64(task.truth)
    own, simulate = keys(repeats // len(truth), seed=3), jax.jit(model.simulate)
    samples, results, missed = [], [], 0
    for key in own:
        samples.append(np.asarray(simulate(key, task.theta(model))))
        results.append(jax.device_get(rk.fit(key, model, samples[-1], progress=False)))
        missed += misses(key, model, samples[-1], truth, results[-1])
    counts = f"{missed} of {2 * len(truth) * len(own):,}", sum(not r.ok for r in results)
    best = yardsticks(name, task, model, samples)
    harness.row(f"`{name}`", len(own), *figures(task, best, results), *counts)


def table(tasks, repeats):
    harness.header(
        "Task", "Fits", "RMSE ratio", "Coverage", "p-value", "Width ratio", "Misses", "Not `ok`"
    )
    for name, task in tasks.items():
        study(name, task, repeats)


if __name__ == "__main__":
    small = TASKS["normal"]._replace(make=lambda: rk.models.normal(10))
    table(*harness.start_study(__doc__, TASKS | {"normal_10": small}, repeats=800))
