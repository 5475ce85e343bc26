"""How often `fit`'s 95% intervals cover, and their mean widths over the profile likelihood's.

For g-and-k the yardstick is 2 × 1.96 times the Cramér-Rao bound. The p-value is that of a one-sided
binomial test of the lowest coverage.
"""

import _harness as harness
import jax
import numpy as np
from _likelihoods import g_and_k_bound, profile_widths
from _tasks import TASKS, keys
from scipy import stats

import rankest_jax as rk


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
    covered, widths = ((low <= truth) & (truth <= high)).sum(0), np.nanmean(high - low, 0)
    harness.row(
        f"`{name}`",
        ", ".join(f"{share:.3f}" for share in covered / repeats),
        f"{stats.binomtest(covered.min(), repeats, 0.95, alternative='less').pvalue:.2f}",
        ", ".join(f"{width:#.3g}" for width in widths),
        ", ".join(f"{r:.2f}" for r in widths / np.mean(yardsticks, 0)) if yardsticks else "",
        f"{sum(bool(result.rejected) for result in results)} of {repeats}",
    )


if __name__ == "__main__":
    tasks, repeats = harness.start_study(__doc__, TASKS, repeats=500)
    harness.header("Model", "Coverage", "p-value", "Mean width", "Ratio", "Rejected")
    for name, task in tasks.items():
        study(name, task, repeats)
        jax.clear_caches()
