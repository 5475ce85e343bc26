"""The default estimate's RMSE, over that of maximum likelihood on the same data sets."""

import _harness as harness
import jax
import numpy as np
from _likelihoods import g_and_k_bound, maximum_likelihood
from _tasks import TASKS, keys

import rankest_jax as rk


def study(name, task, repeats):
    model, truth = task.make(), np.float64(task.truth)
    simulate, results, likeliest = jax.jit(model.simulate), [], []
    for key in keys(repeats):
        data = np.asarray(simulate(key, task.theta(model)))
        results.append(rk.estimate(key, model, data))
        if task.log_likelihood:
            likeliest.append(maximum_likelihood(task.log_likelihood, data, truth, model.box))

    ours = (np.array([result.vector for result in results]) - truth) ** 2
    if likeliest:
        theirs = (np.array(likeliest) - truth) ** 2
    else:
        theirs = np.ones_like(ours) * g_and_k_bound(truth, len(data)) ** 2
    ratios = np.sqrt(ours.mean(0) / theirs.mean(0))
    errors = ratios * (ours / ours.mean(0) - theirs / theirs.mean(0)).std(0) / (2 * repeats**0.5)
    cells = zip(model.box.layout.labels, ratios, errors, strict=True)
    harness.row(
        f"`{name}`",
        ", ".join(f"{label} {ratio:.2f}" for label, ratio, _ in cells),
        f"{errors.max():.3f}",
        f"{sum(bool(result.ok) for result in results)} of {repeats}",
    )


if __name__ == "__main__":
    known = {name: task for name, task in TASKS.items() if task.log_likelihood or name == "g_and_k"}
    tasks, repeats = harness.start_study(__doc__, known, repeats=1000)
    harness.header("Task", "RMSE ratio", "Its error", "`ok`")
    for name, task in tasks.items():
        study(name, task, repeats)
        jax.clear_caches()
