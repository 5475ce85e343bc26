"""How often the default estimate reaches the right mode, with true values spread over the box.

The right mode is that of a search that starts at the truth. An estimate is in it if either holds:

- Near: it puts the simulated features within sampling error of where the truth does (the 99.9%
  point of χ², in standard deviations at the truth), or at most 1 further off than that search does.
  So values of θ that give the same data count as equal.
- Joined: on the straight line from it to that search's end, the exact test rejects none of 17
  points at the 1% level. The data then cannot tell the two apart, as happens along a flat ridge.

A rival is a separate mode that fits about as well, with at least half the p-value. It does not
count as right, although the data gives no reason to prefer the other.
"""

import _harness as harness
import jax
import jax.numpy as jnp
import numpy as np
from _tasks import TASKS, keys, spread_over_box
from scipy import stats

import rankest_jax as rk


@jax.jit
def distance(key, model, data, truth, theta):
    objective = rk.objective(key, model, data)
    at_truth = objective.linearise(model.to_unit(truth))
    site = at_truth.context
    undamped = at_truth._replace(context=site._replace(damper=jnp.eye(len(site.damper))))
    residual, noise = objective.residual(undamped, model.to_unit(theta))
    return jnp.maximum(((residual - at_truth.residual) ** 2).sum() - noise, 0) ** 0.5


def place(key, model, data, truth, result):
    theta = result.theta
    gap = distance(key, model, data, truth, theta)
    if gap <= stats.chi2.ppf(0.999, model.box.size) ** 0.5:
        return "near"
    local = rk.estimate(key, model, data, init=truth)
    if gap <= 1 + distance(key, model, data, truth, local.theta):
        return "near"
    line = jnp.linspace(model.to_unit(theta), model.to_unit(local.theta), 17)
    accepted = np.isfinite(gap) and all(
        rk.pvalue(key, model, data, model.from_unit(point)) > 0.01 for point in line
    )
    if accepted:
        return "joined"
    return "rival" if result.ok and result.fit_pvalue >= local.fit_pvalue / 2 else "wrong"


def study(name, model, repeats):
    simulate, trials = jax.jit(model.simulate), []
    for key, truth in zip(keys(repeats, seed=1), spread_over_box(model, repeats), strict=True):
        data = simulate(key, truth)
        result = rk.estimate(key, model, data)
        found = place(key, model, data, truth, result)
        trials.append((found, result.ok, result.converged, result.rejected))
    places, ok, converged, rejected = map(np.array, zip(*trials, strict=True))
    right = (places == "near") | (places == "joined")
    missed = (places == "wrong") & ok
    counts = (places == "joined", places == "rival", missed, right & ~converged, right & rejected)
    harness.row(f"`{name}`", f"{right.sum()} of {repeats}", *map(np.sum, counts))


if __name__ == "__main__":
    tasks, repeats = harness.start_study(__doc__, TASKS, repeats=300)
    harness.header(
        *("Model", "Right mode", "Of those, joined", "Rival", "Wrong, yet `ok`"),
        *("Right, not converged", "Right, rejected"),
    )
    for name, task in tasks.items():
        study(name, task.make(), repeats)
        jax.clear_caches()
