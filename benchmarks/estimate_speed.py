"""An estimate of the g-and-k model, against estimagic's multistart simulated moments.

Both get the same data sets and the same box, and take turns.
"""

import _harness as harness
import estimagic  # noqa: F401
import numpy as np
from _peers import simulated_moments
from _tasks import TASKS, keys

import rankest_jax as rk

TASK = TASKS["g_and_k"]
MODEL = TASK.make()
METHODS = {
    "rankest_jax": lambda key, data: rk.estimate(key, MODEL, data).vector,
    "estimagic": lambda key, data: simulated_moments("g_and_k", MODEL, key, data).params,
}

if __name__ == "__main__":
    repeats = 10 if harness.start(__doc__, "optimagic") else 100
    found = {name: [] for name in METHODS}
    for key in keys(repeats):
        data = np.float64(MODEL.simulate(key, TASK.theta(MODEL)))
        for name, method in METHODS.items():
            found[name].append(harness.timed(method, key, data))

    harness.header("", "First call, s", "Later, mean ms", "Median ms", "RMSE of A, B, g, k")
    for name, timed in found.items():
        (first, *later), estimates = zip(*timed, strict=True)
        errors = np.sqrt(np.mean((np.array(estimates) - TASK.truth) ** 2, 0))
        rmse = ", ".join(f"{error:#.2g}" for error in errors)
        harness.row(name, first, 1e3 * np.mean(later), 1e3 * np.median(later), rmse)
