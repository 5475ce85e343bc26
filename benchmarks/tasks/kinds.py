"""Each kind of output and parameter, on a model whose likelihood is known.

The truth of `hawkes` is the maximum of the likelihood on the times of the coal-mining disasters.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import rankest_jax as rk
from tasks.likelihood import Box, profile_likelihood
from tasks.structured import COAL
from tasks.task import Task

SPAN = 112
CENTRES, ANGLES = np.array([-2.0, 0, 3]), np.arange(60) * 0.7
GAPS = np.random.default_rng(0).random(200) < 0.25


def experiments(key, theta):
    first, second = jax.random.split(key)
    lives = jnp.exp(theta["mu"] + theta["shift"]) * jax.random.exponential(second, (12,))
    return {
        "scores": theta["mu"] + theta["sigma"] * jax.random.normal(first, (30,)),
        "lives": lives,
    }


def _experiments(theta, x):
    scores = -((x["scores"] - theta[0]) ** 2).sum() / 2 / theta[1] ** 2 - 30 * np.log(theta[1])
    return scores - 12 * (theta[0] + theta[2]) - x["lives"].sum() / np.exp(theta[0] + theta[2])


def claims(key, theta):
    """A Poisson number of normal values."""
    waits, values = jax.random.split(key)
    count = (jax.random.exponential(waits, (200,)).cumsum() < theta["rate"]).sum()
    return rk.Ragged(theta["mu"] + theta["sigma"] * jax.random.normal(values, (200,)), count)


def _claims(theta, x):
    x = np.asarray(x)
    values = -((x - theta[1]) ** 2).sum() / 2 / theta[2] ** 2
    return len(x) * np.log(theta[0] / theta[2]) - theta[0] + values


def hawkes(key, theta):
    """Each wait is the lesser of the background's and the excitation's (Dassios and Zhao)."""
    mu, n, b = theta["mu"], theta["n"], theta["b"]

    def step(excess, draws):
        left = 1 - b * draws[1] / (excess + 1e-12)
        excited = jnp.where(left > 0, -jnp.log(jnp.maximum(left, 1e-30)) / b, jnp.inf)
        wait = jnp.minimum(draws[0] / mu, excited)
        return excess * jnp.exp(-b * wait) + n * b, wait

    times = jax.lax.scan(step, 0.0, jax.random.exponential(key, (600, 2)))[1].cumsum()
    return rk.Ragged(times, (times < SPAN).sum() + (times[-1] < SPAN))


def _hawkes(theta, x):
    (mu, n, b), x = theta, np.asarray(x, float)
    earlier = np.exp(np.logaddexp.accumulate(b * x)[:-1] - b * x[1:])
    rates = mu + n * b * np.append(0, earlier)
    return np.log(rates).sum() - mu * SPAN + n * np.expm1(-b * (SPAN - x)).sum()


def autoregression(key, theta):
    def step(x, shock):
        return (theta["phi"] * x + jnp.sqrt(1 - theta["phi"] ** 2) * shock,) * 2

    noise = jax.random.normal(key, (201,))
    return theta["mu"] + theta["sigma"] * jax.lax.scan(step, noise[0], noise[1:])[1]


def _autoregression(theta, x):
    z, carry = (x[~GAPS] - theta[0]) / theta[2], theta[1] ** np.diff(np.flatnonzero(~GAPS))
    steps = (z[1:] - carry * z[:-1]) ** 2 / (1 - carry**2) + np.log(1 - carry**2)
    return -(z[0] ** 2 + steps.sum()) / 2 - len(z) * np.log(theta[2])


def erlang(key, theta):
    """Waits through a whole number of stages."""
    stages = jax.random.exponential(key, (60, 20)) * (jnp.arange(20) < theta["stages"])
    return theta["mean"] * stages.sum(1) / theta["stages"]


def _erlang(_, x, truth, box, with_ends):
    k, means = np.arange(1, 21)[:, None], x.mean() * np.linspace(0.6, 1.4, 801)
    heights = 60 * (k * np.log(k / means) - special.gammaln(k)) + k * (
        np.log(x).sum() - x.sum() / means
    )
    rows, columns = np.nonzero(2 * (heights.max() - heights) < 3.841)
    stages = [heights.max(1).argmax() + 1, rows.min() + 0.5, rows.max() + 1.5]
    return np.column_stack([stages, [x.mean(), means[columns.min()], means[columns.max()]]])


def mixture(key, theta):
    choice, noise = jax.random.split(key)
    which = (jax.random.uniform(choice, (200, 1)) > theta["w"].cumsum()[:2]).sum(1)
    return jnp.asarray(CENTRES)[which] + jax.random.normal(noise, (200,))


def _mixture(_, x, truth, box, with_ends):
    densities = stats.norm.pdf(x[:, None] - CENTRES)

    def of_first_two(order):
        def at(w, _):
            return np.log(np.maximum(densities[:, order] @ [*w, 1 - sum(w)], 1e-300)).sum()

        return profile_likelihood(at, x, truth[order[:2]], Box([0, 0], [1, 1]), with_ends)

    return np.hstack([of_first_two([0, 1, 2]), of_first_two([2, 0, 1])[:, :1]])


def phase(key, theta):
    return theta["A"] * jnp.sin(ANGLES + theta["phase"]) + jax.random.normal(key, (60,))


def _phase(theta, x):
    return -((x - theta[0] * np.sin(ANGLES + theta[1])) ** 2).sum() / 2


def _across_the_seam(log_likelihood, x, truth, box, with_ends):
    return profile_likelihood(log_likelihood, x, truth, Box([0, 3], [5, 9]), with_ends)


KINDS = {
    "fixed": Task(
        lambda: rk.models.normal(50).fix(sigma=3.0),
        [-4],
        lambda t, x: -((x - t[0]) ** 2).sum() / 18,
    ),
    "experiments": Task(
        lambda: rk.Model(experiments, {"mu": (-5, 5), "sigma": (0.1, 5), "shift": (-4, 4)}),
        [1, 1.5, 0.5],
        _experiments,
    ),
    "claims": Task(
        lambda: rk.Model(claims, {"rate": (1, 150), "mu": (-10, 10), "sigma": (0.1, 10)}),
        [60, 3, 2],
        _claims,
    ),
    "hawkes": Task(
        lambda: rk.Model(hawkes, {"mu": (0.02, 3), "n": (0, 0.98), "b": (0.02, 10)}),
        [0.435, 0.75, 0.376],
        _hawkes,
        real=COAL - 1851,
    ),
    "gaps": Task(
        lambda: rk.Model(autoregression, {"mu": (0, 50), "phi": (-0.95, 0.95), "sigma": (0.1, 10)}),
        [20, 0.6, 2],
        _autoregression,
        gaps=GAPS,
    ),
    "integer": Task(
        lambda: rk.Model(erlang, {"stages": rk.Integer(1, 20), "mean": (0.5, 20)}),
        [5, 4],
        profile=_erlang,
    ),
    "simplex": Task(
        lambda: rk.Model(mixture, {"w": rk.Simplex(3)}), [0.2, 0.5, 0.3], profile=_mixture
    ),
    "circle": Task(
        lambda: rk.Model(phase, {"A": (0, 5), "phase": rk.Circle(0, 2 * np.pi)}),
        [1, 6.2],
        _phase,
        _across_the_seam,
    ),
}
