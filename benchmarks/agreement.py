"""How often an eager and a jitted fit agree in float32, to a tenth of a standard error."""

import _harness as harness
import jax
import numpy as np
from _tasks import TASKS, keys

import rankest_jax as rk


def study(name, task, repeats):
    model, gaps = task.make(), []
    jitted = jax.jit(lambda key, data: rk.fit(key, model, data))
    for key in keys(repeats, seed=9):
        data = model.simulate(key, task.theta(model))
        eager, traced = jax.device_get((rk.fit(key, model, data), jitted(key, data)))
        parts = [getattr(eager, part) - getattr(traced, part) for part in ("vector", "low", "high")]
        gaps.append(np.max(np.abs(parts) / eager.scales))
    harness.row(f"`{name}`", f"{np.less(gaps, 0.1).sum()} of {repeats}", float(np.median(gaps)))


if __name__ == "__main__":
    tasks, repeats = harness.start_study(__doc__, TASKS, repeats=100)
    harness.header("Model", "Agree", "Median of the largest gap")
    for name, task in tasks.items():
        study(name, task, repeats)
