"""What an optimiser knows of its problem."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from rankest_jax._blocking import map_each
from rankest_jax._sharding import shared
from rankest_jax._types import Array, Tree


class Linearisation(NamedTuple):
    """Near one point x, a residual in standard deviations: r(x + δ) ≈ `residual` − `jacobian` δ."""

    residual: jax.Array
    jacobian: jax.Array
    value: jax.Array
    """The objective's value at x, or a cheap stand-in for it."""
    exact: jax.Array
    """Whether the residual and the Jacobian are smooth in x, so that a root can be pinned down."""
    context: Tree
    """What defines the residual at x, such as its weights."""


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
    residual: Callable[[Linearisation, jax.Array], tuple[jax.Array, jax.Array]] | None = None
    """A linearisation's residual at another point, with its context held fixed, and the expected
    squared error of that. Only Gauss-Newton needs these two."""
    mesh: Mesh | None = None
    """Devices among which to share the points of one evaluation."""

    def allows(self, point: jax.Array) -> jax.Array:
        return jnp.array(True) if self.feasible is None else self.feasible(point)

    def of(self, outer: Callable[[jax.Array], jax.Array]) -> Objective:
        """The value at `outer(point)`, with no linearisation."""
        feasible = self.feasible and (lambda point: self.allows(outer(point)))
        return dataclasses.replace(
            self,
            value=lambda point: self.value(outer(point)),
            feasible=feasible,
            linearise=None,
            residual=None,
        )

    def restricted(self, base: jax.Array, free: Array) -> Objective:
        """A function of the coordinates `free` alone, with the others as in `base`."""

        def whole(point: jax.Array) -> jax.Array:
            return base.at[free].set(point)

        def linearise(point: jax.Array) -> Linearisation:
            assert self.linearise is not None
            here = self.linearise(whole(point))
            return here._replace(jacobian=here.jacobian[:, free])

        def residual(here: Linearisation, point: jax.Array) -> tuple[jax.Array, jax.Array]:
            assert self.residual is not None
            return self.residual(here, whole(point))

        return dataclasses.replace(
            self.of(whole),
            linearise=self.linearise and linearise,
            residual=self.residual and residual,
        )

    def values(self, points: jax.Array) -> jax.Array:
        """The value at each row of `points`, and +∞ where there is none."""
        values = shared(partial(map_each, self.value, limit=self.batch_size), points, self.mesh)
        return jnp.where(jnp.isfinite(values) & jax.vmap(self.allows)(points), values, jnp.inf)
