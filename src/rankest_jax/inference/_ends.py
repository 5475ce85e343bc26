"""What a search for the ends of intervals takes and gives."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

type Targets = Callable[[jax.Array], jax.Array]
"""From a point of the unit cube to the quantities that need intervals: its coordinates first."""

ROOM = 0.15
"""The estimate is left at least this share of the region's depth as room to move in."""


class Ends(NamedTuple):
    """The outcome of one search for ends, or a stack of them."""

    heights: jax.Array
    """Minus the lower end of each target, and then the upper ends."""
    exist: jax.Array
    widened: jax.Array
    pvalue: jax.Array
    """The largest p-value of the fit that was met on the way."""

    def merged(self) -> Ends:
        return Ends(
            self.heights.ravel(), self.exist.all(), self.widened.any(), jnp.nanmax(self.pvalue)
        )

    @property
    def limits(self) -> tuple[jax.Array, jax.Array]:
        """The lower ends, and the upper ones."""
        below, above = self.heights.reshape(2, -1)
        return -below, above
