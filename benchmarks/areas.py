"""The mean area of the 95% joint region, and for the normal that of the likelihood ratio's.

Each data set has its own key and a grid of 10 × 10 points around its intervals. It is shifted at
random, which makes its count an unbiased measure of the area.
"""

import _harness as harness
import numpy as np
from _likelihoods import LOG_LIKELIHOODS
from _tasks import TASKS, keys
from scipy import stats

import rankest_jax as rk

POINTS, MARGIN = 10, 0.75


def likelihood_ratio_area(data):
    data = np.float64(data)
    mu = data.mean() + data.std() * np.linspace(-1, 1, 101)
    sigma = data.std() * np.linspace(0.5, 2, 101)
    heights = np.array([[LOG_LIKELIHOODS["normal"]((a, b), data) for b in sigma] for a in mu])
    inside = heights >= heights.max() - stats.chi2.ppf(0.95, 2) / 2
    return inside.sum() * (mu[1] - mu[0]) * (sigma[1] - sigma[0])


def study(name, task, repeats):
    model, rng, areas, yardsticks, cut = task.make(), np.random.default_rng(0), [], [], 0
    for key in keys(repeats, seed=6):
        data, grid = model.simulate(key, task.theta(model)), {}
        for label, (low, high) in rk.fit(key, model, data).intervals.items():
            shares = (np.arange(POINTS) + rng.random()) / POINTS * (1 + 2 * MARGIN) - MARGIN
            grid[label] = low + (high - low) * shares
        region = rk.region(key, model, data, grid=grid, progress=False)
        areas.append(float(region.volume))
        cut += bool(region.cut)
        if name == "normal":
            yardsticks.append(likelihood_ratio_area(data))
    ratio = f"{np.mean(areas) / np.mean(yardsticks):.2f}" if yardsticks else ""
    area = f"{np.mean(areas):.3f} ± {stats.sem(areas):.3f}"
    harness.row(f"`{name}`", repeats, area, ratio, cut)


if __name__ == "__main__":
    both = {name: TASKS[name] for name in ("normal", "private_normal")}
    tasks, repeats = harness.start_study(__doc__, both, repeats=1000)
    harness.header("Model", "Repeats", "Mean area", "Ratio", "Cut by the grid")
    for name, task in tasks.items():
        study(name, task, repeats)
