"""What an optimiser knows of its problem."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax._backend.blocking import map_each
from rankest_jax._backend.types import Array


class Linearisation(NamedTuple):
    """Near one point x, a residual in standard deviations: r(x + δ) ≈ `residual` − `jacobian` δ."""

    residual: jax.Array
    jacobian: jax.Array
    value: jax.Array
    """The objective's value at x, or a cheap stand-in for it."""


@dataclasses.dataclass(frozen=True)
class Objective:
    """A function to minimise over the unit cube, whose values of interest are of order 1."""

    value: Callable[[jax.Array], jax.Array]
    """From a flat point to one number. It may be called at any point of the cube."""
    feasible: Callable[[jax.Array], jax.Array] | None = None
    """A cheap test of whether a point is allowed."""
    tolerance: float = 1e-6
    """A decrease that is too small to count as progress."""
    batch_size: int = 1
    """How many points to evaluate at one time."""
    linearise: Callable[[jax.Array], Linearisation] | None = None
    """Only Gauss-Newton needs this."""
    eager_values: Callable[[jax.Array], Array] | None = None
    """`value` for rows of concrete points. If it is given, `minimize` runs its loop in Python."""

    def allows(self, point: jax.Array) -> jax.Array:
        return jnp.array(True) if self.feasible is None else self.feasible(point)

    def values(self, points: jax.Array) -> jax.Array:
        """The value at each row of `points`, and +∞ where there is none."""
        values = (self.eager_values or partial(map_each, self.value, limit=self.batch_size))(points)
        return jnp.where(jnp.isfinite(values) & jax.vmap(self.allows)(points), values, jnp.inf)
