"""How often a fit reaches the right mode, with true values spread over the box.

The right mode is that of a search that starts at the truth. A fit has reached it if its intervals
hold that search's estimate, and it is not rejected where that estimate is `ok`. Approximate ends
come from the same modes and are narrower, so exact ones are sought only where those fall short.
"""

import _harness as harness
import jax
import numpy as np
from _tasks import TASKS, keys, spread_over_box

import rankest_jax as rk


def is_right(result, local):
    holds = ((result.low <= local.vector) & (local.vector <= result.high)).all()
    return not local.ok or (holds and result.ok)


def study(name, model, repeats):
    simulate, trials = jax.jit(model.simulate), []
    for key, truth in zip(keys(repeats, seed=1), spread_over_box(model, repeats), strict=True):
        inputs = key, model, simulate(key, truth)
        local = jax.device_get(rk.estimate(*inputs, init=truth, progress=False))
        for exact in (False, True):
            result = jax.device_get(rk.fit(*inputs, exact=exact, progress=False))
            if right := is_right(result, local):
                break
        trials.append((right, not right and result.ok, not result.ok))
    right, missed, failed = np.sum(trials, 0)
    harness.row(f"`{name}`", f"{right} of {repeats}", missed, failed)


if __name__ == "__main__":
    tasks, repeats = harness.start_study(__doc__, TASKS, repeats=100)
    harness.header("Model", "Right mode", "Wrong, yet `ok`", "Not `ok`")
    for name, task in tasks.items():
        study(name, task.make(), repeats)
