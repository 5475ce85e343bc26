"""Models that are observed through only two numbers."""

import jax
import jax.numpy as jnp

from rankest_jax._backend.types import Key
from rankest_jax.models._simulator import Bounds, ready_model
from rankest_jax.simulation.layout import Theta
from rankest_jax.simulation.model import Model


def two_moons(n: int = 1, *, bounds: Bounds | None = None) -> Model:
    """n points in the plane. From one point, the region is two crescents.

    A point is (r cos a + 0.25 − |θ₁ + θ₂|/√2, r sin a + (θ₂ − θ₁)/√2), with a uniform on
    (−π/2, π/2) and r = 0.1 + 0.01z. `theta1` and `theta2` are in (−1, 1).
    """
    return ready_model(_two_moons, n, {"theta1": (-1, 1), "theta2": (-1, 1)}, bounds)


def private_normal(n: int = 100, *, bounds: Bounds | None = None) -> Model:
    """The mean and the variance of n normal draws clipped to [0, 3], each with noise for privacy.

    The noise is normal, with deviations 3/n and 9/n. `mu` is in (−2, 5) and `sigma` in (0.1, 5).
    """
    return ready_model(_private_normal, n, {"mu": (-2, 5), "sigma": (0.1, 5)}, bounds)


def _two_moons(key: Key, theta: Theta, n: int) -> jax.Array:
    angle_key, radius_key = jax.random.split(key)
    angle = jnp.pi * (jax.random.uniform(angle_key, (n,)) - 0.5)
    radius = 0.1 + 0.01 * jax.random.normal(radius_key, (n,))
    along = jnp.abs(theta["theta1"] + theta["theta2"]) / jnp.sqrt(2)
    across = (theta["theta2"] - theta["theta1"]) / jnp.sqrt(2)
    return jnp.column_stack(
        [radius * jnp.cos(angle) + 0.25 - along, radius * jnp.sin(angle) + across]
    )


def _private_normal(key: Key, theta: Theta, n: int) -> jax.Array:
    noise = jax.random.normal(key, (n + 2,))
    clipped = jnp.clip(theta["mu"] + theta["sigma"] * noise[2:], 0, 3)
    return jnp.stack([clipped.mean(), clipped.var(ddof=1)]) + jnp.array([3, 9]) / n * noise[:2]
