"""Simulators that several test files share."""

import jax
import jax.numpy as jnp
import pytest
from jax.scipy.stats import norm

import rankest_jax as rk

KEY = jax.random.key(0)
NORMAL = rk.models.normal(50)
# Traced code holds the features for every kind of rows, unless the kind is stated.
STATED_NORMAL = rk.Model(NORMAL.simulate, NORMAL.bounds, rows="iid")
TRUTH = {"mu": -4.0, "sigma": 3.0}
MMD = rk.references.mmd()
REPORT_MMD = rk.references.mmd(rk.kernels.rbf(1.0))
for_cpu_blocks = pytest.mark.skipif(
    "jax.default_backend() != 'cpu'", reason="An accelerator takes larger blocks, on one thread."
)


def normal_log_likelihood(theta, sample):
    return norm.logpdf(sample, theta["mu"], theta["sigma"]).sum()


def normal_data():
    return NORMAL.simulate(jax.random.key(1), TRUTH)


def autoregression(key, theta, n=30):
    def step(previous, noise):
        value = theta["phi"] * previous + noise
        return value, value

    return jax.lax.scan(step, 0.0, jax.random.normal(key, (n,)))[1]


def failing_on_large_means(key, theta):
    """Fails in about a third of its runs, and not at random."""
    noise = jax.random.normal(key, (10,))
    return jnp.where(noise.mean() > 0.14, jnp.nan, theta["mu"] + noise)


def over_keys(function, repeats, seed=0):
    keys = jax.random.split(jax.random.key(seed), repeats)
    return jax.jit(lambda keys: jax.lax.map(function, keys, batch_size=min(repeats, 100)))(keys)


_COMPILED = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: event.endswith("backend_compile_duration") and _COMPILED.append(1)
)


def compiles(call):
    """How many programs XLA compiles during `call()`, in any thread."""
    before = len(_COMPILED)
    jax.block_until_ready(call())
    return len(_COMPILED) - before
