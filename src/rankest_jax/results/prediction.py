"""What `predict` returns."""

import dataclasses
from typing import Any

import jax
import numpy as np

from rankest_jax._backend.types import Tree, stored_as
from rankest_jax.results.estimate import Estimate
from rankest_jax.results.tables import Tabular, is_single
from rankest_jax.simulation.layout import Layout


@stored_as("rankest_jax")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Prediction(Tabular):
    """`low`, `median` and `high` have the form of the quantity. Each entry has its own interval."""

    low: Tree
    median: Tree
    high: Tree
    estimate: Estimate
    """The one that the prediction rests on."""
    level: float = jax.tree.static()

    @property
    def ok(self) -> jax.Array:
        """That of the estimate."""
        return self.estimate.ok

    def _rows(self) -> tuple[tuple[str, ...], dict[str, Any]]:
        is_array = isinstance(self.median, jax.Array | np.ndarray)
        ends = {"median": self.median, "lower": self.low, "upper": self.high}
        ends = {name: {"value": end} if is_array else end for name, end in ends.items()}
        layout = Layout.like(ends["median"])
        return layout.labels, {name: layout.flatten(end) for name, end in ends.items()}

    def _notes(self) -> list[str]:
        return [f"{100 * self.level:.4g}% prediction intervals", self.estimate.message]

    def _is_single(self) -> bool:
        return is_single(self.estimate.status)
