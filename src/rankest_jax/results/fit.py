"""What `fit` returns."""

import dataclasses
from typing import Any

import jax
import numpy as np

from rankest_jax._backend.types import stored_as
from rankest_jax.results.estimate import Estimate, Status
from rankest_jax.simulation.layout import Theta


@stored_as("rankest_jax")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Fit(Estimate):
    """An estimate with intervals."""

    low: jax.Array
    high: jax.Array
    reaches_bound: jax.Array
    """For each entry of `vector`, whether its interval runs to a bound."""
    widened: jax.Array
    """Whether the region was enlarged because the model fits poorly."""
    derived_rows: jax.Array
    """The estimate, the lower and the upper end of each derived quantity."""
    exact: jax.Array
    """Whether the ends come from exact tests."""
    scales: jax.Array | None
    """The standard error of each row of the table, for the simulated score. Kept apart from the
    `correlation`, they cannot overflow."""
    correlation: jax.Array | None
    modes: jax.Array
    """How many separate places were found to fit about equally well."""
    reaches_failures: jax.Array
    """For each row of the table, whether its interval ends where too few runs succeed."""
    derived_names: tuple[str, ...] = jax.tree.static()
    level: float = jax.tree.static()
    """The level attained, ⌈level · m⌉/m."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fill in the fields that a pickle of an earlier format lacks."""
        status, rows = state["status"], state["low"].shape[-1] + len(state["derived_names"])
        added = {
            "exact": status != Status.OUT_OF_BUDGET,
            "scales": None,
            "correlation": None,
            "modes": 0 * status + 1,
            "reaches_failures": np.zeros((*np.shape(status), rows), bool),
        }
        super().__setstate__(added | state)

    @property
    def intervals(self) -> dict[str, tuple[jax.Array, jax.Array]]:
        low, high = self.layout.by_name(self.low), self.layout.by_name(self.high)
        return {name: (low[name], high[name]) for name in low} | {
            name: (self.derived_rows[..., i, 1], self.derived_rows[..., i, 2])
            for i, name in enumerate(self.derived_names)
        }

    @property
    def derived(self) -> dict[str, jax.Array]:
        """The derived quantities at the estimate."""
        return {name: self.derived_rows[..., i, 0] for i, name in enumerate(self.derived_names)}

    @property
    def stderr(self) -> Theta | None:
        """The estimate's standard errors, in the form of `theta`."""
        return None if self.scales is None else self.layout.unflatten(self.scales)

    @property
    def covariance(self) -> jax.Array | None:
        """That of the estimates, in the order of the table."""
        if self.correlation is None or self.scales is None:
            return None
        return self.correlation * self.scales[..., None] * self.scales[..., None, :]

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if int(self.modes) > 1:
            count = {2: "two", 3: "three"}.get(int(self.modes), int(self.modes))
            remarks.append(f"There are {count} separate modes, and the intervals span them all.")
        if np.any(np.asarray(self.reaches_failures)):
            labels = np.array(self._rows()[0])[np.asarray(self.reaches_failures)]
            remarks.append(
                f"The interval of {', '.join(labels)} ends where too many runs fail to test θ."
            )
        if np.any(np.asarray(self.reaches_bound)):
            labels = np.array(self.layout.labels)[np.asarray(self.reaches_bound)]
            remarks.append(f"A bound, not the data, ends the interval of {', '.join(labels)}.")
        if self.rejected and np.isnan(np.asarray(self.low)).all():
            remarks.append("No θ comes near enough to give intervals.")
        if self.widened:
            remarks.append("The fit is poor, so the intervals were widened.")
        return remarks

    def _rows(self) -> tuple[tuple[str, ...], dict[str, Any]]:
        own = np.column_stack([self.vector, self.low, self.high])
        columns = zip(
            ("estimate", "lower", "upper"), np.vstack([own, self.derived_rows]).T, strict=True
        )
        return self.layout.labels + self.derived_names, dict(columns)

    def _footer(self) -> str:
        kind = "" if self.exact or self.status == Status.OUT_OF_BUDGET else " approximate"
        return f"{100 * self.level:.4g}%{kind} intervals, {super()._footer()}"
