"""Further models, each with its true θ and its float64 log-likelihood.

`wrapped_cauchy`, `zero_inflated` and `noisy_autoregression` have not shaped the defaults.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal, special, stats

import rankest_jax as rk
from tasks.task import Task

COVARIATES = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 0.5], [0, 1]]
CENSORED_AT = 2.5


def logistic():
    """Binary outcomes with two correlated covariates."""

    def simulate(key, theta, covariates):
        return jax.random.bernoulli(key, jax.nn.sigmoid(theta["a"] + covariates @ theta["b"]))

    return rk.Model(simulate, {"a": (-3, 3), "b": ([-3, -3], [3, 3])}, args=COVARIATES)


def _logistic(theta, x):
    return special.log_expit((2 * x - 1) * (theta[0] + COVARIATES @ theta[1:])).sum()


def garch():
    """1,000 returns from a GARCH(1, 1) that starts at its mean variance."""

    def simulate(key, theta):
        def step(variance, shock):
            following = theta["omega"] + (theta["alpha"] * shock**2 + theta["beta"]) * variance
            return following, jnp.sqrt(variance) * shock

        start = theta["omega"] / (1 - theta["alpha"] - theta["beta"])
        return jax.lax.scan(step, start, jax.random.normal(key, (1000,)))[1]

    bounds = {"omega": (0.01, 2), "alpha": (0, 0.6), "beta": (0, 0.98)}
    return rk.Model(simulate, bounds, constraint=lambda t: t["alpha"] + t["beta"] < 0.99)


def _garch(theta, x):
    omega, alpha, beta = theta
    if alpha + beta >= 0.99:
        return -np.inf
    inputs = np.append(omega / (1 - alpha - beta), omega + alpha * x[:-1] ** 2)
    variance = signal.lfilter([1], [1, -beta], inputs)
    return -(np.log(variance) + x**2 / variance).sum() / 2


def censored_weibull():
    """150 lifetimes, each beside a flag that says whether it ended before the study did."""

    def simulate(key, theta):
        life = theta["scale"] * jax.random.exponential(key, (150,)) ** (1 / theta["shape"])
        return jnp.column_stack([jnp.minimum(life, CENSORED_AT), life < CENSORED_AT])

    return rk.Model(simulate, {"scale": (0.2, 5), "shape": (0.3, 5)})


def _censored_weibull(theta, x):
    (scale, shape), (time, ended) = theta, x.T
    log_hazard = np.log(shape / scale) + (shape - 1) * np.log(time / scale)
    return (ended * log_hazard - (time / scale) ** shape).sum()


def random_effects():
    """40 groups of 6, which share a normal effect."""

    def simulate(key, theta):
        noise = jax.random.normal(key, (40, 7))
        return theta["mu"] + theta["tau"] * noise[:, :1] + theta["sigma"] * noise[:, 1:]

    return rk.Model(simulate, {"mu": (-10, 10), "tau": (0, 5), "sigma": (0.1, 5)})


def _random_effects(theta, x):
    mu, tau, sigma = theta
    means, between = x.mean(1), tau**2 + sigma**2 / 6
    within = 5 * np.log(sigma**2) + ((x - means[:, None]) ** 2).sum(1) / sigma**2
    return -(within + np.log(between) + (means - mu) ** 2 / between).sum() / 2


def wrapped_cauchy():
    """100 angles in (0, 2π)."""

    def simulate(key, theta):
        turn = -jnp.log(theta["rho"]) * jax.random.cauchy(key, (100,))
        return (theta["mu"] + turn) % (2 * jnp.pi)

    return rk.Model(simulate, {"mu": (0, 2 * np.pi), "rho": (0.05, 0.95)})


def _wrapped_cauchy(theta, x):
    mu, rho = theta
    return np.log((1 - rho**2) / (1 + rho**2 - 2 * rho * np.cos(x - mu))).sum()


def zero_inflated():
    """200 Poisson counts, of which a share is replaced by 0."""

    def simulate(key, theta):
        count_key, zero_key = jax.random.split(key)
        counts = jax.random.poisson(count_key, theta["rate"], (200,))
        return counts * ~jax.random.bernoulli(zero_key, theta["share"], (200,))

    return rk.Model(simulate, {"rate": (0.2, 20), "share": (0, 0.9)})


def _zero_inflated(theta, x):
    rate, share = theta
    return np.log(share * (x == 0) + (1 - share) * stats.poisson.pmf(x, rate)).sum()


def noisy_autoregression():
    """300 steps of a stationary AR(1) process, seen through noise."""

    def simulate(key, theta):
        def step(level, shock):
            return theta["phi"] * level + shock, level

        shocks, noise = jax.random.normal(key, (2, 301))
        levels = jax.lax.scan(step, shocks[0] / jnp.sqrt(1 - theta["phi"] ** 2), shocks[1:])[1]
        return theta["sigma"] * levels + theta["noise"] * noise[1:]

    return rk.Model(simulate, {"phi": (-0.95, 0.95), "sigma": (0.1, 5), "noise": (0.1, 5)})


def _noisy_autoregression(theta, x):
    phi, sigma, noise = theta
    level, variance, total = 0.0, sigma**2 / (1 - phi**2), 0.0
    for value in x:
        spread, surprise = variance + noise**2, value - level
        total -= (np.log(spread) + surprise**2 / spread) / 2
        level = phi * (level + variance / spread * surprise)
        variance = phi**2 * variance * noise**2 / spread + sigma**2
    return total


FURTHER = {
    "logistic": Task(logistic, [-0.5, 1, -0.7], _logistic),
    "garch": Task(garch, [0.2, 0.2, 0.6], _garch),
    "censored_weibull": Task(censored_weibull, [2, 1.5], _censored_weibull),
    "random_effects": Task(random_effects, [1, 1, 2], _random_effects),
    "wrapped_cauchy": Task(wrapped_cauchy, [1, 0.6], _wrapped_cauchy),
    "zero_inflated": Task(zero_inflated, [3, 0.3], _zero_inflated),
    "noisy_autoregression": Task(noisy_autoregression, [0.8, 1, 1], _noisy_autoregression),
}
