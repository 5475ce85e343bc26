"""NumPy simulators: the runs for an estimate and for exact ends, and fits on a small budget.

With p parameters the budget is 1,500 + 1,000p runs. The figures are as in `intervals.py`. Runs are
counted on the first 20 data sets, as a median and a maximum.
"""

import _harness as harness
import jax
import numpy as np
from _numpy_models import COMPARED, MODELS
from _tasks import TASKS, keys
from intervals import figures, yardsticks

import rankest_jax as rk

COUNTED = 20


def study(name, simulate, repeats):
    task, in_jax = TASKS[name], TASKS[name].make()
    constraint = (lambda t: abs(t["theta1"]) < 1 + t["theta2"]) if name == "ma2" else None
    model = rk.Model.from_numpy(simulate, in_jax.bounds, constraint=constraint)
    own = keys(repeats, seed=8)
    samples = [np.asarray(model.simulate(key, task.theta(model))) for key in own]
    jobs = [(key, model, data) for key, data in zip(own, samples, strict=True)]

    def runs(verb):
        counts = [verb(*job, progress=False).simulations for job in jobs[:COUNTED]]
        return f"{np.median(counts):,.0f}; {max(counts):,}"

    budget = 1500 + 1000 * model.box.size
    results = [jax.device_get(rk.fit(*job, max_simulations=budget, progress=False)) for job in jobs]
    given = [i for i, result in enumerate(results) if np.isfinite(result.low).all()]
    best = yardsticks(name, task, model, [samples[i] for i in given])
    rmse, coverage, _, width = figures(task, best, [results[i] for i in given])
    cells = runs(rk.estimate), runs(rk.fit), f"{len(given)} of {repeats}", rmse, coverage, width
    harness.row(f"`{name}`", model.box.size, *cells)


if __name__ == "__main__":
    simulators = {name: MODELS[name][0] for name in COMPARED}
    simulators, repeats = harness.start_study(__doc__, simulators, repeats=200)
    harness.header(
        *("Model", "p", "Runs for an estimate", "For exact ends", "With intervals on the budget"),
        *("RMSE ratio", "Coverage", "Width ratio"),
    )
    for name, simulate in simulators.items():
        study(name, simulate, repeats)
