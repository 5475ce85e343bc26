"""What a search for the ends of intervals takes and gives."""

from collections.abc import Callable
from typing import NamedTuple

import jax

Targets = Callable[[jax.Array], jax.Array]
"""From a point of the unit cube to the quantities that need intervals: its coordinates first."""

ROOM = 0.15
"""The estimate is left at least this share of the region's depth as room to move in."""


class Ends(NamedTuple):
    low: jax.Array
    high: jax.Array
    exist: jax.Array
    widened: jax.Array
    pvalue: jax.Array
    """The largest p-value of the fit that was met on the way."""
