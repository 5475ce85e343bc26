"""Noisy observations of a curve, where each row has its own distribution."""

import jax
import jax.numpy as jnp

from rankest_jax._backend.types import Key
from rankest_jax.models._simulator import Bounds, ready_model
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model

_POPULATION = 10**6
_TESTED = 1000
_DAYS_BETWEEN_TESTS = 17
_STEPS_PER_DAY = 2


def decay(n: int = 100, *, bounds: Bounds | None = None) -> Model:
    """a·exp(−bt) + σz at n even times on [0, 4].

    `a` and `b` are in (0.1, 10), and `sigma` in (0.01, 2).
    """
    return ready_model(_decay, n, {"a": (0.1, 10), "b": (0.1, 10), "sigma": (0.01, 2)}, bounds)


def sir(n: int = 10, *, bounds: Bounds | None = None) -> Model:
    """An SIR epidemic among a million, from one case: the infected among 1,000, every 17 days.

    The contact rate `beta` is in (0.05, 2), and the recovery rate `gamma` in (0.02, 0.5).
    """
    return ready_model(_sir, n, {"beta": (0.05, 2), "gamma": (0.02, 0.5)}, bounds)


def _decay(key: Key, theta: Theta, n: int) -> jax.Array:
    curve = theta["a"] * jnp.exp(-theta["b"] * jnp.linspace(0, 4, n))
    return curve + theta["sigma"] * jax.random.normal(key, (n,))


def _sir(key: Key, theta: Theta, n: int) -> jax.Array:
    # The state is the logarithms of the susceptible and infected shares, which are nearly linear.
    def change(state: jax.Array) -> jax.Array:
        susceptible, infected = theta["beta"] * jnp.exp(state)
        return jnp.stack([-infected, susceptible - theta["gamma"]]) / _STEPS_PER_DAY

    def runge_kutta(state: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        first = change(state)
        second = change(state + first / 2)
        third = change(state + second / 2)
        return state + (first + 2 * (second + third) + change(state + third)) / 6, state[1]

    stride = _DAYS_BETWEEN_TESTS * _STEPS_PER_DAY
    start = jnp.log(jnp.array([1 - 1 / _POPULATION, 1 / _POPULATION]))
    log_infected = jax.lax.scan(runge_kutta, start, length=(n - 1) * stride + 1)[1]
    return jax.random.binomial(key, _TESTED, jnp.exp(log_infected[::stride]))
