"""How often a fit reaches the right mode, with true values spread over the box.

The right mode is that of a search that starts at the truth. A fit has reached it if its intervals
hold that search's estimate, and it is not rejected where that estimate is `ok`. The modes are the
same for exact and approximate ends, so this takes the approximate ones, which are narrower.
"""

import _harness as harness
import jax
import numpy as np
from _tasks import TASKS, keys, spread_over_box

import rankest_jax as rk


def study(name, model, repeats):
    simulate, trials = jax.jit(model.simulate), []
    for key, truth in zip(keys(repeats, seed=1), spread_over_box(model, repeats), strict=True):
        data = simulate(key, truth)
        local = jax.device_get(rk.estimate(key, model, data, init=truth, progress=False))
        result = jax.device_get(rk.fit(key, model, data, exact=False, progress=False))
        holds = ((result.low <= local.vector) & (local.vector <= result.high)).all()
        right = (holds or not local.ok) and (result.ok or not local.ok)
        trials.append((right, not right and result.ok, not result.ok, result.simulations))
    right, missed, failed, runs = np.sum(trials, 0)
    harness.row(f"`{name}`", f"{right} of {repeats}", missed, failed, f"{runs / repeats:,.0f}")


if __name__ == "__main__":
    tasks, repeats = harness.start_study(__doc__, TASKS, repeats=100)
    harness.header("Model", "Right mode", "Wrong, yet `ok`", "Not `ok`", "Mean runs")
    for name, task in tasks.items():
        study(name, task.make(), repeats)
