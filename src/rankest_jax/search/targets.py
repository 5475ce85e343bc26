"""The quantities that get intervals: the parameters, the last weight of each simplex, and any
functions of them.

An *end* is a number: first the lower end of each quantity, and then the upper ones. Its *height* is
the quantity, negated for a lower end, so that every search goes upward.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax._backend.namespace import xp
from rankest_jax._backend.tracing import Traced
from rankest_jax._backend.types import Array
from rankest_jax.simulation.coding import Coding
from rankest_jax.simulation.runs import Runs

ROOM = 0.15
"""The estimate is left at least this share of the region's depth as room to move in."""
_CAPACITY = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Derived:
    """Functions of a flat θ that each give one number."""

    functions: tuple[Traced, ...] = ()
    names: tuple[str, ...] = jax.tree.static(default=())


class Ends(NamedTuple):
    heights: Array
    exist: Array
    widened: Array
    pvalue: Array
    """The largest p-value of the fit that was met on the way."""
    exact: Array
    untestable: Array
    """For each end, whether failed runs are what stopped it."""

    @property
    def limits(self) -> tuple[Array, Array]:
        """The lower ends, and the upper ones."""
        below, above = self.heights.reshape(2, -1)
        return -below, above


class Targets(NamedTuple):
    runs: Runs
    derived: Derived

    @property
    def ends(self) -> int:
        box = self.runs.model.box
        return 2 * (box.size + len(box.coding.simplexes) + len(self.derived.names))

    def at(self, points: Array) -> tuple[Array, Array]:
        """(members, ends): the heights, and their slopes. A parameter counts as its coordinate."""
        (members, size), model, space = points.shape, self.runs.model, self.runs.space
        values, slopes = points, xp.broadcast_to(xp.eye(size), (members, size, size))
        if self.ends > 2 * size:
            vectors, settings = space.vector(points), (model.box.coding,)
            more = model.compiled.map(_with_slopes, settings, self.derived, vectors, _CAPACITY)
            values = xp.concatenate([values, more[0]], 1)
            slopes = xp.concatenate([slopes, more[1] * space.stretch(vectors)[:, None]], 1)
        return xp.concatenate([-values, values], 1), xp.concatenate([-slopes, slopes], 1)

    def of_ends(self, points: Array, ends: Array) -> tuple[Array, Array]:
        """The height and slope of each member's own end."""
        heights, slopes = self.at(points)
        members = xp.arange(len(points))
        return heights[members, ends], slopes[members, ends]


def _with_slopes(
    coding: Coding, derived: Derived, vector: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def values(vector: jax.Array) -> jax.Array:
        found = [function(vector)[None] for function in derived.functions]
        return jnp.concatenate([coding.last_weights(vector), *found])

    return values(vector), jax.jacfwd(values)(vector)
