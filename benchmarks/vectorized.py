"""A later `fit` with a vectorised NumPy simulator, beside its own runs and a fit in JAX."""

import time

import _harness as harness
import numpy as np
from _numpy_models import g_and_k, normal
from _tasks import TASKS, keys

import rankest_jax as rk


class Batched:
    """A simulator of one run as one of a batch. It adds up the seconds that it takes."""

    def __init__(self, simulate):
        self.simulate, self.seconds = simulate, 0

    def __call__(self, rng, theta):
        begin, self.rng = time.perf_counter(), rng
        self.size = len(next(iter(theta.values())))
        runs = self.simulate(self, {name: value[:, None] for name, value in theta.items()})
        self.seconds += time.perf_counter() - begin
        return runs

    def standard_normal(self, length):
        return self.rng.standard_normal((self.size, length))


def study(name, simulate, repeats):
    task, batched = TASKS[name], Batched(simulate)
    in_jax = task.make()
    models = [
        rk.Model.from_numpy(batched, in_jax.bounds, vectorized=True),
        rk.Model.from_numpy(simulate, in_jax.bounds),
        in_jax,
    ]
    found = []
    for key in keys(repeats + 1):
        data, batched.seconds = in_jax.simulate(key, task.theta(in_jax)), 0
        found.append([*(harness.timed(rk.fit, key, m, data)[0] for m in models), batched.seconds])
    whole, single, jitted, own = np.median(found[1:], 0).tolist()
    harness.row(f"`{name}`", whole, own, jitted, f"{whole / (own + jitted):.2f}×", single)


if __name__ == "__main__":
    simulators, repeats = harness.start_study(__doc__, {"normal": normal, "g_and_k": g_and_k}, 9)
    harness.header("Model", "Vectorised, s", "Its runs", "JAX", "Over those two", "One run a call")
    for name, simulate in simulators.items():
        study(name, simulate, repeats)
