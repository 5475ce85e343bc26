"""Time series."""

import jax
import jax.numpy as jnp

from rankest_jax._backend.types import Key
from rankest_jax.models._simulator import Bounds, ready_model
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model

_RICKER_DISCARDED = 50


def ma2(n: int = 200, *, bounds: Bounds | None = None) -> Model:
    """The moving average wₜ + θ₁wₜ₋₁ + θ₂wₜ₋₂ of normal noise.

    `theta1` and `theta2` lie in the triangle θ₁ + θ₂ > −1, θ₁ − θ₂ < 1, θ₂ < 1.
    """
    return ready_model(_ma2, n, {"theta1": (-2, 2), "theta2": (-1, 1)}, bounds, _is_invertible)


def mg1_queue(n: int = 50, *, bounds: Bounds | None = None) -> Model:
    """The gaps between departures from a queue that starts empty.

    Service takes a time uniform on (θ₁, θ₁ + θ₂), with `theta1` and `theta2` in (0, 10). Customers
    arrive at the rate `theta3`, in (0.01, 0.5).
    """
    box = {"theta1": (0, 10), "theta2": (0, 10), "theta3": (0.01, 0.5)}
    return ready_model(_mg1_queue, n, box, bounds)


def ricker(n: int = 50, *, bounds: Bounds | None = None) -> Model:
    """Poisson(φNₜ) counts of the chaotic population Nₜ = Nₜ₋₁ exp(log r − Nₜ₋₁ + σeₜ).

    It starts at 1, and 50 steps are discarded. `log_r` is in (2, 5), `sigma` in (0.05, 1) and `phi`
    in (4, 20).
    """
    return ready_model(_ricker, n, {"log_r": (2, 5), "sigma": (0.05, 1), "phi": (4, 20)}, bounds)


def stochastic_volatility(n: int = 2000, *, bounds: Bounds | None = None) -> Model:
    """Returns exp(hₜ/2)zₜ, where hₜ = μ + φ(hₜ₋₁ − μ) + σeₜ is stationary.

    `mu` is in (−5, 5), `phi` in (0, 0.999) and `sigma` in (0.01, 2).
    """
    box = {"mu": (-5, 5), "phi": (0, 0.999), "sigma": (0.01, 2)}
    return ready_model(_stochastic_volatility, n, box, bounds)


def _ma2(key: Key, theta: Theta, n: int) -> jax.Array:
    noise = jax.random.normal(key, (n + 2,))
    return noise[2:] + theta["theta1"] * noise[1:-1] + theta["theta2"] * noise[:-2]


def _is_invertible(theta: Theta) -> jax.Array:
    return jnp.abs(theta["theta1"]) < 1 + theta["theta2"]


def _mg1_queue(key: Key, theta: Theta, n: int) -> jax.Array:
    def serve(backlog: jax.Array, customer: jax.Array) -> tuple[jax.Array, jax.Array]:
        arrival_gap, service = customer
        idle = jnp.clip(arrival_gap - backlog, min=0)
        return backlog - arrival_gap + idle + service, idle + service

    first, second = jax.random.uniform(key, (2, n))
    customers = (-jnp.log1p(-first) / theta["theta3"], theta["theta1"] + theta["theta2"] * second)
    return jax.lax.scan(serve, jnp.zeros(()), jnp.column_stack(customers))[1]


def _ricker(key: Key, theta: Theta, n: int) -> jax.Array:
    # In logarithms, since a crash can take the population below the smallest float.
    def grow(log_size: jax.Array, shock: jax.Array) -> tuple[jax.Array, jax.Array]:
        log_size += theta["log_r"] - jnp.exp(log_size) + theta["sigma"] * shock
        return log_size, log_size

    growth_key, count_key = jax.random.split(key)
    shocks = jax.random.normal(growth_key, (_RICKER_DISCARDED + n,))
    log_sizes = jax.lax.scan(grow, jnp.zeros(()), shocks)[1][_RICKER_DISCARDED:]
    return jax.random.poisson(count_key, theta["phi"] * jnp.exp(log_sizes))


def _stochastic_volatility(key: Key, theta: Theta, n: int) -> jax.Array:
    def persist(level: jax.Array, shock: jax.Array) -> tuple[jax.Array, jax.Array]:
        level = theta["phi"] * level + shock
        return level, level

    shocks, noise = jax.random.normal(key, (2, n + 1))
    levels = jax.lax.scan(persist, shocks[0] / jnp.sqrt(1 - theta["phi"] ** 2), shocks[1:])[1]
    return jnp.exp((theta["mu"] + theta["sigma"] * levels) / 2) * noise[1:]
