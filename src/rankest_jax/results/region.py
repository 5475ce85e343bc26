"""What `region` returns."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from rankest_jax._backend.types import stored_as
from rankest_jax.results.tables import is_single, members


@stored_as("rankest_jax")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Region:
    """The ranks on a grid. Arrays have one axis for each parameter, in the order of the bounds."""

    axes: tuple[jax.Array, ...]
    ranks: jax.Array
    """m where θ is not allowed, and 0 if the data is not finite."""
    mask: jax.Array
    """Whether each grid point is in the region."""
    volume: jax.Array
    """The total size of the accepted points' cells, which end halfway to their neighbours. An axis
    with one value is held fixed, and does not count."""
    cut: jax.Array
    """Whether the region touches an end of the grid that is not a bound."""
    coarse: jax.Array
    """Whether even the finest grid that is chosen for the user is coarser than the region."""
    labels: tuple[str, ...] = jax.tree.static()
    level: float = jax.tree.static()
    """The level attained, ⌈level · m⌉/m."""
    m: int = jax.tree.static()

    @property
    def grid(self) -> dict[str, jax.Array]:
        return dict(zip(self.labels, self.axes, strict=True))

    @property
    def message(self) -> Any:
        """A description of the region. For a batch, a list of them."""
        if np.ndim(self.volume):
            return [member.message for member in members(self, len(self.volume))]
        if math.isnan(self.volume):
            return "The data or the grid is not finite."
        if not (mask := np.asarray(self.mask)).any():
            return (
                "The region is empty on this grid: the model does not fit, or the grid is too "
                "coarse or in the wrong place."
            )
        return (
            f"The {100 * self.level:.4g}% region holds {mask.sum()} of {self.mask.size} grid "
            f"points, and its volume is {self.volume:.4g}."
            + " It is cut by the grid, so widen the grid." * bool(self.cut)
            + " It is thinner than a grid step, so parts may be missing." * bool(self.coarse)
        )

    def __repr__(self) -> str:
        return self.message if is_single(self.volume) else f"Region(volume={self.volume!r})"
