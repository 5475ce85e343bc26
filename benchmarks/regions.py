"""The joint region: its coverage, and its area against the likelihood ratio's."""

import jax
import numpy as np
from harness import key_of, table
from precision import UNSTRUCTURED, M, uniform_pvalue
from scipy import stats
from tasks import FURTHER, TASKS, built

import rankest_jax as rk


def rank_trial(case, number):
    """The ranks at the truth: at the usual size, and in a second trial at 5 rows."""
    name, repeats = case
    task = TASKS[name]
    model = task.make(5) if number else task.make()
    study = rk.coverage(
        jax.random.key(2), model, task.theta(model), repeats=repeats, m=M, progress=False
    )
    assert study.ranks.min() > 0, f"A run of {name} failed at the truth."
    return np.asarray(study.ranks)


@table("Model", "Usual n", "n = 5", cases=UNSTRUCTURED, repeats=300)
def uniformity(name, run):
    found = run.repeat(rank_trial, (name, run.repeats), 1 if name in FURTHER else 2)
    cells = [f"{uniform_pvalue(ranks)}, {np.mean(ranks < M):.1%}" for ranks in found]
    yield f"`{name}`", *[*cells, ""][:2]


def area_trial(name, number, points=10, margin=0.75):
    """The areas of the 95% region and of the likelihood ratio's, and whether a grid cut either.

    Our grid is shifted at random, which makes its count an unbiased measure.
    """
    task, (model, simulate), key = TASKS[name], built(name), key_of(number, seed=6)
    data, rng, grid = simulate(key), np.random.default_rng(number), {}
    for label, (low, high) in rk.fit(key, model, data).intervals.items():
        shares = (np.arange(points) + rng.random()) / points * (1 + 2 * margin) - margin
        grid[label] = low + (high - low) * shares
    region = rk.region(key, model, data, grid=grid, progress=False)

    _, low, high = task.yardstick(model, data)
    first, second = np.linspace(low - margin * (high - low), high + margin * (high - low), 101).T
    heights = np.array([[task.log_likelihood((a, b), data) for a in first] for b in second])
    inside = heights >= np.nanmax(heights) - stats.chi2.ppf(0.95, 2) / 2
    is_cut = bool(region.cut) or inside.sum() > inside[1:-1, 1:-1].sum()
    area = inside.sum() * (first[1] - first[0]) * (second[1] - second[0])
    return float(region.volume), area, is_cut


@table("Model", "Data sets", "Area ratio", "Cut by a grid", cases=["normal"], repeats=100)
def areas(name, run):
    own, best, cut = np.sum(run.repeat(area_trial, name), 0)
    yield f"`{name}`", run.repeats, f"{own / best:.2f}", int(cut)
