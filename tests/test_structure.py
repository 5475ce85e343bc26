import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import autoregression

import rankest_jax as rk

TIMES = np.linspace(-1, 1, 60)


def noise(key):
    return jax.random.normal(key, (60,))


def volatile(key, a):
    return noise(key) * jnp.exp(autoregression(jax.random.fold_in(key, 1), {"phi": a}, 60))


@pytest.mark.parametrize(
    ("simulate", "rows"),
    [
        (lambda key, a: 1e4 + noise(key) / a, "iid"),
        (lambda key, a: a * TIMES + noise(key), "independent"),
        (lambda key, a: jnp.exp(a * TIMES) * noise(key), "independent"),
        (lambda key, a: noise(key) + (a - 0.5) * jnp.roll(noise(key), 2), "series"),
        (volatile, "series"),
        (lambda key, a: noise(key) < a, "iid"),
        (lambda key, a: jnp.floor(3 * noise(key) + a) + a, "iid"),
    ],
    ids=["iid", "trend", "spread", "iid_at_the_centre", "volatile", "binary", "partly_counts"],
)
def test_rows_are_detected(simulate, rows):
    assert rk.Model(lambda key, theta: simulate(key, theta["a"]), {"a": (0.1, 0.9)}).rows == rows


def series(key):
    return autoregression(key, {"phi": 0.5}, 60)


@pytest.mark.parametrize(
    "simulate",
    [
        lambda key, a: 2 * a * TIMES + noise(key),
        lambda key, a: 3 * a * TIMES + series(key),
        lambda key, a: jnp.exp(2 * a * TIMES) * noise(key),
        lambda key, a: noise(key) + a * jnp.roll(noise(key), 7),
        lambda key, a: noise(key) < 3 * a * TIMES,
    ],
    ids=["trend", "trend_in_a_series", "spread", "lag_7", "binary"],
)
def test_an_effect_is_seen_from_a_theta_where_it_vanishes(simulate):
    model = rk.Model(lambda key, theta: simulate(key, theta["a"]), {"a": (-1, 1)})
    pvalues = [
        rk.pvalue(key, model, model.simulate(key, {"a": 0.7}), {"a": 0.0})
        for key in jax.random.split(jax.random.key(0), 9)
    ]
    assert np.median(pvalues) <= 0.02
