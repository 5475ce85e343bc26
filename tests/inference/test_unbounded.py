"""Infinite bounds, and θ as any pytree."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from examples import KEY, MMD, NORMAL, normal_data
from scipy import stats

import rankest_jax as rk

OPEN = rk.models.normal(50, bounds={"mu": (-np.inf, np.inf), "sigma": (0, np.inf)})


@pytest.mark.parametrize(
    ("shift", "scale", "init"),
    [
        (0, 1, (0, 1)),
        (4, 1, (5, 10)),
        (1e3, 1, (900, 1)),
        (4, 1e3, (1, 100)),
        (3.3, 1e3, (1, 100)),
        (0, 1e-3, (0, 1)),
    ],
)
def test_infinite_bounds_give_the_textbook_intervals(shift, scale, init):
    data = scale * (np.float64(normal_data()) + shift)
    result = rk.fit(KEY, OPEN, data, init=dict(zip(NORMAL.bounds, init, strict=True)), m=1000)
    spread = data.std(ddof=1)
    mu = stats.t.interval(0.95, 49, data.mean(), spread / 50**0.5)
    sigma = spread * np.sqrt(49 / stats.chi2.isf([0.025, 0.975], 49))
    assert result.ok
    for name, textbook in {"mu": mu, "sigma": sigma}.items():
        np.testing.assert_allclose(result.intervals[name], textbook, atol=0.2 * np.ptp(textbook))


def test_a_network_trains_until_held_out_data_is_typical_of_it():
    def generate(key, layers):
        (inner, inner_bias), (outer, outer_bias) = layers
        return jnp.tanh(jax.random.normal(key, (100, 3)) @ inner + inner_bias) @ outer + outer_bias

    def curved(rng):
        x, noise = rng.standard_normal((2, 100))
        return np.column_stack([x, x**2 / 2 + 0.3 * noise])

    rng, model, options = np.random.default_rng(0), rk.Model(generate, None), {"reference": MMD}
    layers = [
        (rng.normal(0, a**-0.5, (a, b)).astype("float32"), jnp.zeros(b))
        for a, b in [(3, 40), (40, 2)]
    ]
    adam = optax.adam(optax.cosine_decay_schedule(0.03, 600))

    @jax.jit
    def step(key, layers, state, data):
        def loss(layers):
            return rk.smoothed_rank(key, model, data, layers, m=2, **options)

        updates, state = adam.update(jax.tree.map(jnp.sign, jax.grad(loss)(layers)), state)
        return optax.apply_updates(layers, updates), state

    def pvalues(layers):
        keys = jax.random.split(jax.random.key(1), 60)
        return np.array(
            [rk.pvalue(key, model, curved(rng), layers, m=20, **options) for key in keys]
        )

    assert pvalues(layers).mean() < 0.15
    state = adam.init(layers)
    for key in jax.random.split(KEY, 600):
        layers, state = step(key, layers, state, curved(rng))
    assert (
        stats.binomtest((pvalues(layers) <= 0.25).sum(), 60, 0.25, alternative="greater").pvalue
        > 1e-3
    )


def test_estimate_returns_theta_in_the_form_of_init():
    def simulate(key, theta):
        return theta["line"][0] + jnp.exp(theta["line"][1]) * jax.random.normal(key, (50,))

    data = normal_data()
    result = rk.estimate(KEY, rk.Model(simulate, None), data, init={"line": (0.0, 0.0)})
    assert result.ok and "line.1" in str(result)
    np.testing.assert_allclose(result.theta["line"], [data.mean(), np.log(data.std())], atol=0.1)
