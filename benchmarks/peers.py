"""An estimate of the g-and-k model, against estimagic's multistart simulated moments.

Both get the same data sets and the same box, and take turns. estimagic matches the seven octiles of
10,000 fixed draws, weighted by a bootstrap of the data, with L-BFGS-B and its default multistart.
"""

import time
import warnings

import _harness as harness
import estimagic
import jax
import numpy as np
import optimagic
from _tasks import TASKS, keys

import rankest_jax as rk

TASK, OCTILES = TASKS["g_and_k"], np.arange(1, 8) / 8
MODEL = TASK.make()


def ours(key, data):
    return np.asarray(rk.estimate(key, MODEL, data).vector)


def simulated_moments(key, data):
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    z = rng.standard_normal(10_000)

    def octiles(theta):
        a, b, g, k = theta
        return np.quantile(a + b * (1 + 0.8 * np.tanh(g * z / 2)) * z * (1 + z**2) ** k, OCTILES)

    covariance = np.cov(np.quantile(rng.choice(data, (200, len(data))), OCTILES, axis=1))
    with warnings.catch_warnings(action="ignore"):
        return estimagic.estimate_msm(
            octiles,
            np.quantile(data, OCTILES),
            covariance,
            (MODEL.box.low + MODEL.box.high) / 2,
            {"algorithm": "scipy_lbfgsb", "multistart": optimagic.MultistartOptions(seed=0)},
            bounds=optimagic.Bounds(MODEL.box.low, MODEL.box.high),
        ).params


if __name__ == "__main__":
    repeats = 10 if harness.start(__doc__, "optimagic") else 300
    methods = {"rankest_jax": ours, "estimagic": simulated_moments}
    seconds, errors = ({name: [] for name in methods} for _ in range(2))
    for key in keys(repeats):
        data = np.float64(MODEL.simulate(key, TASK.theta(MODEL)))
        for name, method in methods.items():
            begin = time.perf_counter()
            errors[name].append(method(key, data) - TASK.truth)
            seconds[name].append(time.perf_counter() - begin)

    harness.header("", "First call, s", "Later, mean ms", "Median ms", "RMSE of A, B, g, k")
    for name in methods:
        first, *later = seconds[name]
        rmse = ", ".join(f"{e:#.2g}" for e in np.sqrt(np.mean(np.square(errors[name]), 0)))
        harness.row(name, first, 1e3 * np.mean(later), 1e3 * np.median(later), rmse)
