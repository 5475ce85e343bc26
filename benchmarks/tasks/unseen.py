"""Structured models that were written after the defaults were settled, with their likelihoods.

`crossed` and `tree` then showed two faults in the search for links, and so shaped its repair.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import rankest_jax as rk
from tasks.likelihood import gaussian
from tasks.task import Task

# Which of 20 essays each of 150 marks is for, and which of 15 markers gave it.
ESSAY, MARKER = np.divmod(np.random.default_rng(1).permutation(300)[:150], 15)
MONTHS = np.arange(96)
CALENDAR = np.column_stack(
    [MONTHS**0, MONTHS / 48 - 1, np.cos(np.pi * MONTHS / 6), np.sin(np.pi * MONTHS / 6)]
)
DOSES = np.random.default_rng(2).uniform(0, 10, 120)
# Whether each of 128 species descends from each branch of a balanced tree of seven levels.
BRANCHES = np.hstack([np.eye(2**k).repeat(2 ** (7 - k), 0) for k in range(1, 7)]) / 6**0.5


def crossed():
    """Marks with an effect of the essay and one of the marker, in no order."""

    def simulate(key, theta):
        essays, markers, noise = jnp.split(jax.random.normal(key, (185,)), [20, 35])
        effects = theta["sd_essay"] * essays[ESSAY] + theta["sd_marker"] * markers[MARKER]
        return theta["mean"] + effects + theta["sigma"] * noise

    spreads = {"sd_essay": (0, 30), "sd_marker": (0, 30), "sigma": (1, 30)}
    return rk.Model(simulate, {"mean": (0, 100)} | spreads)


def _crossed(theta, x):
    shared = theta[1] ** 2 * (ESSAY[:, None] == ESSAY) + theta[2] ** 2 * (MARKER[:, None] == MARKER)
    return gaussian(x - theta[0], shared + theta[3] ** 2 * np.eye(150))


def monthly():
    """Eight years of geometric counts, with a trend and a yearly wave in their log mean."""

    def simulate(key, theta):
        rates = jnp.log1p(jnp.exp(-CALENDAR @ theta["coef"]))
        return jnp.floor(jax.random.exponential(key, (96,)) / rates)

    return rk.Model(simulate, {"coef": ([-2, -2, -2, -2], [5, 2, 2, 2])})


def _monthly(theta, x):
    return stats.nbinom.logpmf(x, 1, 1 / (1 + np.exp(CALENDAR @ theta))).sum()


def threshold():
    """300 steps of an autoregression with one slope below zero and another above."""

    def simulate(key, theta):
        def step(x, shock):
            return (jnp.where(x < 0, theta["below"], theta["above"]) * x + shock,) * 2

        return jax.lax.scan(step, 0.0, theta["sigma"] * jax.random.normal(key, (300,)))[1]

    return rk.Model(simulate, {"below": (-0.95, 0.95), "above": (-0.95, 0.95), "sigma": (0.1, 5)})


def _threshold(theta, x):
    past = np.append(0, x[:-1])
    errors = (x - np.where(past < 0, *theta[:2]) * past) / theta[2]
    return -(errors**2).sum() / 2 - len(x) * np.log(theta[2])


def plateau():
    """A response that rises with the dose up to a knot, and is then flat."""

    def simulate(key, theta):
        mean = theta["top"] + theta["slope"] * jnp.minimum(DOSES - theta["knot"], 0)
        return mean + theta["sigma"] * jax.random.normal(key, (120,))

    return rk.Model(simulate, {"top": (0, 20), "slope": (0, 5), "knot": (1, 9), "sigma": (0.1, 5)})


def _plateau(theta, x):
    errors = (x - theta[0] - theta[1] * np.minimum(DOSES - theta[2], 0)) / theta[3]
    return -(errors**2).sum() / 2 - len(x) * np.log(theta[3])


def tree():
    """A trait that drifts along the branches of a tree, and is measured with noise at its tips."""

    def simulate(key, theta):
        drift, noise = jnp.split(jax.random.normal(key, (254,)), [126])
        return theta["root"] + theta["drift"] * (BRANCHES @ drift) + theta["sigma"] * noise

    return rk.Model(simulate, {"root": (-10, 10), "drift": (0, 5), "sigma": (0.05, 5)})


def _tree(theta, x):
    covariance = theta[1] ** 2 * BRANCHES @ BRANCHES.T + theta[2] ** 2 * np.eye(128)
    return gaussian(x - theta[0], covariance)


def warming():
    """A straight trend over 120 years, with noise that carries over from one year to the next."""

    def simulate(key, theta):
        def step(noise, shock):
            return (theta["carry"] * noise + shock,) * 2

        noise = jax.lax.scan(step, 0.0, theta["sigma"] * jax.random.normal(key, (120,)))[1]
        return theta["level"] + theta["trend"] * jnp.linspace(-1, 1, 120) + noise

    bounds = {"level": (-5, 5), "trend": (-5, 5), "carry": (-0.9, 0.95), "sigma": (0.02, 2)}
    return rk.Model(simulate, bounds)


def _warming(theta, x):
    noise = x - theta[0] - theta[1] * np.linspace(-1, 1, 120)
    errors = (noise - theta[2] * np.append(0, noise[:-1])) / theta[3]
    return -(errors**2).sum() / 2 - len(x) * np.log(theta[3])


def predators():
    """Two series of 200 steps. The first feeds the second, which holds it down."""

    def simulate(key, theta):
        own = theta["own"]
        matrix = jnp.array([[own, -theta["loss"]], [theta["gain"], own]])
        shocks = jax.random.normal(key, (200, 2))
        return jax.lax.scan(lambda x, shock: (matrix @ x + shock,) * 2, jnp.zeros(2), shocks)[1]

    return rk.Model(simulate, {"own": (0, 0.7), "loss": (0, 0.7), "gain": (0, 0.7)})


def _predators(theta, x):
    own, loss, gain = theta
    return -((x[1:] - x[:-1] @ [[own, gain], [-loss, own]]) ** 2).sum() / 2


UNSEEN = {
    "crossed": Task(crossed, [60, 9, 5, 6], _crossed),
    "monthly": Task(monthly, [2, 0.4, 0.6, -0.3], _monthly),
    "threshold": Task(threshold, [-0.4, 0.7, 1], _threshold),
    "plateau": Task(plateau, [10, 1.2, 4, 1], _plateau),
    "tree": Task(tree, [2, 1.5, 0.6], _tree),
    "warming": Task(warming, [0.2, 0.5, 0.5, 0.2], _warming),
    "predators": Task(predators, [0.5, 0.4, 0.3], _predators),
}
