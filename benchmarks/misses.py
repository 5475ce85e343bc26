"""The search's miss rate: how often the aimed test accepts a true θ outside the interval.

Only data sets are fitted on which some test at the truth accepts it by less than 0.9 standard
errors. Deeper inside, the truth is taken to be within the interval.
"""

import _harness as harness
import jax
import numpy as np
from _tasks import TASKS, keys

import rankest_jax as rk
from rankest_jax._backend.namespace import on_host
from rankest_jax.inference._checks import problem_of
from rankest_jax.ranks import highest_accepted, threshold_among
from rankest_jax.references._tests import Tests
from rankest_jax.search.readings import aimed_test

DEPTH = 0.9


@on_host()
def gaps_at(key, model, data, truth):
    """For each parameter, how far outside its accepted set the truth is."""
    tests, size = Tests(problem_of(key, model, data)), len(truth)
    slots = aimed_test(tests, np.tile(truth, (size, 1)), np.eye(size), np.zeros(size)).slots
    threshold = threshold_among(*slots, highest_accepted(0.95, tests.m))
    return np.sqrt(slots.values[:, 0]) - np.sqrt(threshold)


def study(name, task, ends):
    model, truth = task.make(), np.float64(task.truth)
    repeats, simulate = ends // (2 * len(truth)), jax.jit(model.simulate)
    accepted = missed = 0
    for key in keys(repeats, seed=7):
        data = np.asarray(simulate(key, task.theta(model)))
        gaps = gaps_at(key, model, data, truth)
        accepted += (gaps <= 0).sum()
        if ((gaps <= 0) & (gaps > -DEPTH)).any():
            result = jax.device_get(rk.fit(key, model, data, progress=False))
            missed += ((gaps <= 0) & ~((result.low <= truth) & (truth <= result.high))).sum()
    ends = 2 * len(truth) * repeats
    harness.row(
        f"`{name}`",
        f"{2 * accepted / ends:.3f}",
        f"{missed} of {ends:,}",
        f"{1000 * missed / ends:.1f}",
    )


if __name__ == "__main__":
    tasks = dict(list(TASKS.items())[:8])
    tasks["normal_10"] = TASKS["normal"]._replace(make=lambda: rk.models.normal(10))
    tasks, ends = harness.start_study(__doc__, tasks, repeats=3000)
    harness.header("Task", "Tests that accept", "Ends that miss", "In 1,000")
    for name, task in tasks.items():
        study(name, task, ends)
