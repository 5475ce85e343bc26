"""How often the joint region holds the truth, with the p-value of a binomial test."""

import _harness as harness
import jax
from _tasks import TASKS
from scipy import stats

import rankest_jax as rk

LEVELS = (0.5, 0.9, 0.95, 0.99)

if __name__ == "__main__":
    tasks, repeats = harness.start_study(__doc__, dict(list(TASKS.items())[:8]), repeats=10_000)
    harness.header("Task", *(f"Level {level}" for level in LEVELS))
    for name, task in tasks.items():
        model, key = task.make(), jax.random.key(list(TASKS).index(name))
        study = rk.coverage(key, model, task.theta(model), repeats=repeats, progress=False)
        cells = []
        for level in LEVELS:
            held = int((study.ranks <= rk.ranks.highest_accepted(level, study.m)).sum())
            cells.append(
                f"{held / repeats:.4f} ({stats.binomtest(held, repeats, level).pvalue:.2f})"
            )
        harness.row(f"`{name}`", *cells)
        jax.clear_caches()
