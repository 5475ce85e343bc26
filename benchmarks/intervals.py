"""How often `fit`'s 95% intervals cover, and their mean widths over the profile likelihood's.

For g-and-k the yardstick is 2 × 1.96 times the Cramér-Rao bound. The p-value is that of a one-sided
binomial test of the lowest coverage.

The searches for the slowest models stop once they pass the truth. That leaves the coverage as it
is, and gives no widths.
"""

import _harness as harness
import jax
import jax.numpy as jnp
import numpy as np
from _likelihoods import g_and_k_bound, profile_widths
from _tasks import TASKS, keys
from rankest_jax.inference._aimed import AimedTest
from rankest_jax.inference._problem import Problem
from rankest_jax.inference._request import Request
from rankest_jax.inference._search import Search, find
from scipy import stats

import rankest_jax as rk
from rankest_jax.ranks import highest_accepted

SLOWEST = ("alpha_stable", "ricker", "stochastic_volatility")


@jax.jit
def covers(request, truth):
    problem, point = Problem(request, Problem(request).noise()), request.model.box.to_unit(truth)
    found = find(problem, Search.of(request, None, None, None), all_modes=True)
    sought, highest = jnp.append(-point, point), highest_accepted(0.95, request.m)

    def end(index):
        return AimedTest(problem, found, lambda point: point, index, highest).end(sought[index])

    ends = jax.lax.map(end, jnp.arange(len(sought)))
    return ends.exist.all() & (ends.heights >= sought).reshape(2, -1).all(0)


def coverage_cells(covered):
    counts, repeats = np.sum(covered, 0), len(covered)
    pvalue = stats.binomtest(counts.min(), repeats, 0.95, alternative="less").pvalue
    return repeats, ", ".join(f"{share:.3f}" for share in counts / repeats), f"{pvalue:.2f}"


def study_coverage(name, task, repeats):
    model, covered = task.make(), []
    for key in keys(repeats, seed=3):
        request = Request.of(key, model, model.simulate(key, task.theta(model)))
        covered.append(np.asarray(covers(request, np.float32(task.truth))))
    harness.row(f"`{name}`", *coverage_cells(covered), "", "", "")


def study(name, task, repeats):
    model, truth = task.make(), np.float64(task.truth)
    simulate, results, yardsticks = jax.jit(model.simulate), [], []
    for key in keys(repeats, seed=3):
        data = simulate(key, task.theta(model))
        results.append(jax.device_get(rk.fit(key, model, data)))
        if task.log_likelihood:
            yardsticks.append(profile_widths(task.log_likelihood, data, truth, model.box))
    if name == "g_and_k":
        yardsticks = [2 * 1.96 * g_and_k_bound(truth, len(data))]

    low, high = np.array([(result.low, result.high) for result in results]).transpose(1, 0, 2)
    widths = np.nanmean(high - low, 0)
    harness.row(
        f"`{name}`",
        *coverage_cells((low <= truth) & (truth <= high)),
        ", ".join(f"{width:#.3g}" for width in widths),
        ", ".join(f"{r:.2f}" for r in widths / np.mean(yardsticks, 0)) if yardsticks else "",
        sum(bool(result.rejected) for result in results),
    )


if __name__ == "__main__":
    larger = TASKS["normal"]._replace(make=lambda: rk.models.normal(500))
    tasks, repeats = harness.start_study(__doc__, TASKS | {"normal_500": larger}, repeats=500)
    harness.header("Model", "Repeats", "Coverage", "p-value", "Mean width", "Ratio", "Rejected")
    for name, task in tasks.items():
        (study_coverage if name in SLOWEST else study)(name, task, repeats)
        jax.clear_caches()
