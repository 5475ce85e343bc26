"""Linear regressions with many parameters, whose yardstick is the textbook's exact interval."""

import jax
import numpy as np
from scipy import stats

import rankest_jax as rk
from tasks.task import Task


def _simulate(key, theta, design):
    return design @ theta["beta"] + theta["sigma"] * jax.random.normal(key, (len(design),))


def regression_task(size, rows):
    """With `size` parameters, of which σ is the last."""
    design, freedom = np.random.default_rng(0).normal(size=(rows, size - 1)), rows - size + 1
    bounds = {"beta": (np.full(size - 1, -5), 5), "sigma": (0.1, 10)}

    def least_squares(_, x, truth, box, with_ends):
        slopes, (squares,), *_ = np.linalg.lstsq(design, x)
        errors = np.sqrt(squares / freedom * np.diag(np.linalg.inv(design.T @ design)))
        sigma = np.sqrt(squares / np.r_[rows, stats.chi2.ppf([0.975, 0.025], freedom)])
        return np.c_[slopes + np.outer(stats.t.ppf([0.5, 0.025, 0.975], freedom), errors), sigma]

    truth = [*np.linspace(-2, 2, size - 1), 1]
    return Task(lambda: rk.Model(_simulate, bounds, args=design), truth, profile=least_squares)


REGRESSIONS = {
    f"regression_{size}_{rows}": regression_task(size, rows)
    for size, rows in [(10, 30), (20, 60), (20, 200), (50, 200)]
}
