"""The benchmark models, each with a true θ in the order of its bounds."""

import itertools
from typing import NamedTuple

import _held_out
import jax
import numpy as np
from _likelihoods import LOG_LIKELIHOODS, profile_likelihood

import rankest_jax as rk


class Task(NamedTuple):
    make: object
    truth: list
    log_likelihood: object
    held_out: bool = False
    profile: object = profile_likelihood
    """Another function with its arguments, where the likelihood is not smooth."""

    def yardstick(self, model, data, with_ends=True):
        inputs = self.log_likelihood, np.float64(data), np.float64(self.truth), model.box
        return self.profile(*inputs, with_ends)

    def theta(self, model):
        return model.box.layout.unflatten(np.float32(self.truth))


TRUTHS = {
    "exponential": [2],
    "normal": [-4, 3],
    "g_and_k": [3, 1, 2, 0.5],
    "ma2": [0.6, 0.2],
    "poisson": [3],
    "decay": [2, 1.5, 0.1],
    "bivariate_normal": [1, -1, 1, 2, 0.6],
    "gev": [3.87, 0.2, -0.05],
    "alpha_stable": [1.5, 0.1, 1, 2],
    "mg1_queue": [1, 4, 0.2],
    "ricker": [3.8, 0.3, 10],
    "stochastic_volatility": [-1, 0.95, 0.25],
    "sir": [0.615, 0.192],
    "two_moons": [-0.82, -0.58],
    "private_normal": [1, 1],
}
TASKS = {
    name: Task(getattr(rk.models, name), truth, LOG_LIKELIHOODS.get(name))
    for name, truth in TRUTHS.items()
} | {make.__name__: Task(make, *rest, held_out=True) for make, *rest in _held_out.MODELS}


def keys(repeats, seed=0):
    """A key for each data set. It makes the data, and is then passed to the library."""
    return list(jax.random.split(jax.random.key(seed), repeats))


def spread_over_box(model, count):
    """Allowed values of θ, uniform in the coordinates that the search uses."""
    points = np.random.default_rng(0).random((20 * count, model.box.size), np.float32)
    thetas = (jax.device_get(model.from_unit(point)) for point in points)
    allowed = (theta for theta in thetas if model.allows(model.box.layout.flatten(theta)))
    return list(itertools.islice(allowed, count))
