"""What an optimiser knows of its problem."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from rankest_jax._blocking import map_each


def _everywhere(point: jax.Array) -> jax.Array:
    return jnp.array(True)


@dataclasses.dataclass(frozen=True)
class Objective:
    """A function to minimise over the unit cube, whose values of interest are of order 1."""

    value: Callable[[jax.Array], jax.Array]
    """From a flat point to one number. It may be called at any point of the cube."""
    feasible: Callable[[jax.Array], jax.Array] = _everywhere
    """A cheap test of whether a point is allowed."""
    tolerance: float = 1e-6
    """A decrease that is too small to count as progress."""
    batch_size: int = 1
    """How many points to evaluate at one time."""

    def values(self, points: jax.Array) -> jax.Array:
        """The value at each row of `points`, and +∞ where there is none."""
        values = map_each(self.value, points, self.batch_size)
        return jnp.where(jnp.isfinite(values) & jax.vmap(self.feasible)(points), values, jnp.inf)
