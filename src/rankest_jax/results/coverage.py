"""What `coverage` returns."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.types import stored_as
from rankest_jax.results.tables import Tabular, is_single
from rankest_jax.simulation.layout import Layout, Theta


class Figures(NamedTuple):
    """Each is a dict by parameter."""

    coverage: Theta
    width: Theta
    bias: Theta
    rmse: Theta


@stored_as("rankest_jax")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Coverage(Tabular):
    """A coverage study. Each error is the Monte Carlo standard error of its figure."""

    rate: jax.Array
    """How often the joint region held θ."""
    error: jax.Array
    ranks: jax.Array
    """The rank at θ in each repeat. It is 0 where no data set could be simulated."""
    ok_rate: jax.Array | None
    """How often the fit was `ok`."""
    table: jax.Array | None
    """The figures and their errors: (2, figure, entry of θ)."""
    layout: Layout = jax.tree.static()
    level: float = jax.tree.static()
    m: int = jax.tree.static()

    @property
    def figures(self) -> Figures:
        """The intervals' coverage and mean width, and the estimate's bias and RMSE."""
        return self._figures(0)

    @property
    def errors(self) -> Figures:
        return self._figures(1)

    def _figures(self, part: int) -> Figures:
        if self.table is None:
            raise ValueError("These figures need a fit of each data set. Give intervals=True.")
        return Figures(
            *map(self.layout.unflatten, jnp.moveaxis(self.table[..., part, :, :], -2, 0))
        )

    def _rows(self) -> tuple[tuple[str, ...], dict[str, Any]]:
        columns = {"coverage": [self.rate], "coverage error": [self.error]}
        if self.table is None:
            return ("region",), columns
        names = [name + suffix for name in Figures._fields for suffix in ("", " error")]
        values = np.swapaxes(self.table, 0, 1).reshape(len(names), -1)
        return self.layout.labels, dict(zip(names, values, strict=True))

    def _notes(self) -> list[str]:
        notes = [
            f"The {100 * self.level:.4g}% region held θ in {self.rate:.1%} ± {self.error:.1%} of "
            f"{np.count_nonzero(self.ranks):,} repeats, with m = {self.m}."
        ]
        return (
            notes if self.ok_rate is None else [*notes, f"{self.ok_rate:.1%} of the fits were ok."]
        )

    def _is_single(self) -> bool:
        return is_single(self.rate)
