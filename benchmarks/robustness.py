"""The coverage of 95% intervals at n = 200, when the model is slightly wrong.

The cost is their mean width under the right model, over that of the same fits with each data set's
own spread left out. It is taken on a fifth as many data sets.
"""

from unittest import mock

import _harness as harness
import jax
import jax.numpy as jnp
import numpy as np
from _tasks import keys

import rankest_jax as rk
from rankest_jax.features.spreads import Spreads

X = np.random.default_rng(0).normal(size=200)
LINE = rk.Model(
    lambda key, t: t["a"] + t["b"] * X + t["sigma"] * jax.random.normal(key, X.shape),
    {"a": (-10, 10), "b": (-10, 10), "sigma": (0.01, 10)},
)


def overdispersed(key):
    rate_key, count_key = jax.random.split(key)
    return jax.random.poisson(count_key, jax.random.gamma(rate_key, 4.0, (200,)))


def heavy_tailed(key):
    return jax.random.t(key, 6, (200,)) / jnp.sqrt(1.5)


def uneven(key):
    return X + abs(X) / X.std() * jax.random.normal(key, X.shape)


CASES = {
    "rate": ("doubled variance", rk.models.poisson(200), {"rate": 4.0}, overdispersed),
    "sigma": ("t₆ noise", rk.models.normal(200), {"mu": 0.0, "sigma": 1.0}, heavy_tailed),
    "b": ("noise in proportion to x", LINE, {"a": 0.0, "b": 1.0, "sigma": 1.0}, uneven),
}


def intervals(name, model, simulate, repeats, **options):
    simulate = jax.jit(simulate)
    fits = (rk.fit(key, model, simulate(key), **options) for key in keys(repeats, seed=6))
    return np.array([fit.intervals[name] for fit in fits]).T


def study(name, fault, model, truth, wrong, repeats):
    def coverage(**options):
        low, high = intervals(name, model, wrong, repeats, **options)
        return f"{np.mean((low <= truth[name]) & (truth[name] <= high)):.3f}"

    def width():
        low, high = intervals(name, model, lambda key: model.simulate(key, truth), repeats // 5)
        return np.mean(high - low)

    cells = [coverage(), coverage(exact=False), width()]
    with mock.patch.object(Spreads, "of", lambda rows: None):
        cells[2] = f"{cells[2] / width():.3f}"
    harness.row(f"`{name}`", fault, repeats, *cells)


if __name__ == "__main__":
    cases, repeats = harness.start_study(__doc__, CASES, repeats=300)
    harness.header("Parameter", "The data has", "Fits", "Coverage", "Approximate", "Cost in width")
    for name, case in cases.items():
        study(name, *case, repeats)
