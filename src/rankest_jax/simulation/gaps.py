"""Cells that are missing from the data, and so are left out of every run.

Shapes must not depend on traced data, so such a cell stays in place. In the data and in each run
alike it repeats another cell of its column, and the features give it a residual of zero.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.inputs import is_traced, library_for
from rankest_jax._backend.types import Array, Tree
from rankest_jax.simulation.output import Output, Table


class Gaps(NamedTuple):
    """Both have the shape of a sample."""

    mask: Array
    donors: Array
    """The flat place of the cell that each repeats, which is its own unless it is missing."""

    @classmethod
    def of(cls, output: Output, sample: Array) -> Self | None:
        """None if the data is known to have none."""
        xp = library_for(sample)
        mask, places = xp.isnan(sample), xp.arange(sample.size, dtype="int32").reshape(sample.shape)
        if xp is np and not mask.any():
            return None
        if xp is np and mask.all():
            raise ValueError("Every cell of the data is missing, so nothing would be left.")
        found = [_donors(xp, table, mask, places) for table in output.tables]
        rest = places.ravel()[sum(part.size for part in found) :]
        return cls(mask, xp.concatenate([*found, rest]).reshape(sample.shape))

    def filled(self, samples: Array) -> Array:
        """A sample, or a stack of them. A column that is missing whole becomes zeros."""
        xp = library_for((self, samples))
        flat = xp.where(self.mask, 0, samples).reshape(-1, self.mask.size)
        return flat[:, self.donors.ravel()].reshape(samples.shape)

    def left_out(self, output: Output, sample: jax.Array) -> Tree:
        """For the user's functions: without the rows that are known to be missing whole, and with
        NaN in any other gap."""
        restored = output.restored(jnp.where(self.mask, jnp.nan, sample))
        if is_traced(self.mask):
            return restored

        def shortened(part: jax.Array, marks: np.ndarray) -> jax.Array:
            is_lost = np.isnan(marks).all(tuple(range(1, marks.ndim)))
            return part[~is_lost] if part.ndim and is_lost.any() else part

        return jax.tree.map(shortened, restored, output.restored(np.where(self.mask, np.nan, 0)))


def _donors(xp: Any, table: Table, mask: Array, places: Array) -> Array:
    mask, places = (table.of(part).reshape(table.rows, -1) for part in (mask, places))
    kept = xp.take_along_axis(places, xp.argsort(mask, axis=0, stable=True), 0)
    # A prime stride keeps a repeat away from the cell that it repeats.
    turns = (mask.cumsum(0) * 7919) % xp.maximum((~mask).sum(0), 1)
    return xp.where(mask, xp.take_along_axis(kept, turns, 0), places).ravel()
