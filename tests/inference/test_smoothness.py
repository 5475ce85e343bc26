import jax
import jax.numpy as jnp
import pytest
from examples import KEY, MMD

import rankest_jax as rk
from rankest_jax.inference._checks import problem_of
from rankest_jax.search.smoothness import has_true_slope, is_differentiable

CHECK = jax.jit(has_true_slope)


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

    problem = problem_of(KEY, model, jnp.ones(50), reference=MMD)
    assert CHECK(problem, jnp.array([0.65]), jnp.array([scale])) == smooth


def test_a_simulator_with_no_forward_derivative_is_known_for_one():
    shift = jax.custom_vjp(lambda a: a)
    shift.defvjp(lambda a: (a, None), lambda _, cotangent: (cotangent,))
    for function, expected in [(shift, False), (jnp.tanh, True)]:
        model = rk.Model(lambda key, t, f=function: f(t["a"]) + noise(key), {"a": (0, 1)})
        assert is_differentiable(problem_of(KEY, model, jnp.ones(50))) == expected
