import jax
import jax.numpy as jnp
import pytest
from examples import KEY, MMD

import rankest_jax as rk
from rankest_jax.inference._problem import Problem
from rankest_jax.inference._request import Request
from rankest_jax.inference._smoothness import has_true_slope


def noise(key):
    return jax.random.normal(key, (50,))


def chaos(key, a):
    def step(x, _):
        return (3.8 + a / 25) * x * (1 - x), x

    return jax.lax.scan(step, jax.random.uniform(key), length=50)[1]


@pytest.mark.parametrize(
    ("simulate", "smooth"),
    [
        (lambda key, a: 1e4 + a * noise(key), True),
        (lambda key, a: jnp.sort(jnp.clip(a * noise(key), -1, 1)), True),
        (lambda key, a: noise(key), True),
        (lambda key, a: a * noise(key) + jax.random.poisson(key, a, (50,)), False),
        (lambda key, a: jax.random.gamma(key, a, (50,)), True),
        (lambda key, a: noise(key) + 3 * jax.random.bernoulli(key, a / 6, (50,)), False),
        (chaos, False),
    ],
    ids=["far_from_zero", "kinks", "unused", "partly_counts", "rare_jumps", "mixture", "chaos"],
)
@pytest.mark.parametrize("scale", [0.1, 0.01])
def test_a_false_gradient_is_told_from_a_true_one(simulate, smooth, scale):
    model = rk.Model(lambda key, theta: simulate(key, theta["a"]), {"a": (1, 5)})

    @jax.jit
    def check(data):
        problem = Problem(Request.of(KEY, model, data, reference=MMD))
        return has_true_slope(problem, jnp.array([0.4]), jnp.array([scale]))

    assert check(jnp.ones(50)) == smooth
