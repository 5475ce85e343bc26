"""Whether the default rank at the true θ is uniform, at each model's usual size and at 5 rows.

Each cell is the p-value of a χ² test of the ranks, and the share of them in the 95% region.
"""

import _harness as harness
import jax
import numpy as np
from _tasks import TASKS
from scipy import stats

import rankest_jax as rk

M = 20


def study(model, truth, repeats):
    ranks = rk.coverage(jax.random.key(2), model, truth, repeats=repeats, m=M, progress=False).ranks
    counts = np.bincount(ranks, minlength=M + 1)
    assert not counts[0]
    return f"{stats.chisquare(counts[1:]).pvalue:.3f}, {counts[:-1].sum() / repeats:.1%}"


if __name__ == "__main__":
    tasks, repeats = harness.start_study(__doc__, TASKS, repeats=300)
    harness.header("Model", "Usual n", "n = 5")
    for name, task in tasks.items():
        models = [task.make()] if task.held_out else [task.make(), task.make(5)]
        cells = [study(model, task.theta(model), repeats) for model in models]
        harness.row(f"`{name}`", *[*cells, ""][:2])
