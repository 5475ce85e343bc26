"""The RMSE of estimates from a NumPy simulator, over the JAX one's on the same data sets."""

import _harness as harness
import jax
import numpy as np
from _numpy_models import COUNTED, MODELS
from _tasks import TASKS, keys

import rankest_jax as rk

if __name__ == "__main__":
    models, repeats = harness.start_study(
        __doc__, {name: MODELS[name] for name in COUNTED}, repeats=100
    )
    harness.header("Model", "RMSE ratio", "Its error", "Mean simulations")
    for name, (simulate, _) in models.items():
        task, squares, counts = TASKS[name], [], []
        in_jax = task.make()
        both = in_jax, rk.Model.from_numpy(simulate, in_jax.bounds)
        for key in keys(repeats):
            data = in_jax.simulate(key, task.theta(in_jax))
            results = [rk.estimate(key, model, data, progress=False) for model in both]
            squares.append([(np.asarray(result.vector) - task.truth) ** 2 for result in results])
            counts.append(results[1].simulations)
        means = np.mean(squares, 0)
        ratios = np.sqrt(means[1] / means[0])
        errors = ratios * np.diff(squares / means, axis=1)[:, 0].std(0) / (2 * repeats**0.5)
        cells = ", ".join(f"{ratio:.2f}" for ratio in ratios), f"{errors.max():.3f}"
        harness.row(f"`{name}`", *cells, np.mean(counts))
        jax.clear_caches()
