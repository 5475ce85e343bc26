"""What `diagnose` returns, and the name of each check."""

import dataclasses
from typing import Any

import jax
import numpy as np

from rankest_jax._backend.types import stored_as
from rankest_jax.features.patterns import Pattern
from rankest_jax.results.tables import Tabular, is_single

CHECKS = {
    Pattern.LEVEL_BY_MEAN: (
        "curvature in the mean",
        "the residuals follow a curve in the fitted mean",
    ),
    Pattern.SPREAD_BY_MEAN: (
        "uneven noise by the mean",
        "the residuals' spread changes with the fitted mean",
    ),
    Pattern.LEVEL_BY_COVARIATE: (
        "curvature in a covariate",
        "the residuals follow a curve in a covariate",
    ),
    Pattern.SPREAD_BY_COVARIATE: (
        "uneven noise by a covariate",
        "the residuals' spread changes with a covariate",
    ),
    Pattern.LEVEL_BY_ROW: ("drift", "the residuals drift along the rows"),
    Pattern.SPREAD_BY_ROW: (
        "uneven noise along the rows",
        "the residuals' spread changes along the rows",
    ),
    Pattern.CYCLE: ("cycle", "the residuals have a cycle along the rows"),
    Pattern.AUTOCORRELATION: (
        "autocorrelation",
        "rows depend on those before them in a way that the model lacks",
    ),
    Pattern.SPACING: ("spacing", "events are more regular or more clustered than in the runs"),
    Pattern.LEVEL: ("level", "the values are higher or lower than in the runs"),
    Pattern.HIGH_SPREAD: ("overdispersion", "the values vary more than in the runs"),
    Pattern.LOW_SPREAD: ("underdispersion", "the values vary less than in the runs"),
    Pattern.SKEW: ("skew", "the values are skewed otherwise than in the runs"),
    Pattern.HEAVY_TAILS: ("heavy tails", "far values are more common than in the runs"),
    Pattern.LIGHT_TAILS: (
        "light tails",
        "the distribution is flatter than in the runs, or has two modes",
    ),
    Pattern.OUTLIER: ("outlier", "one value lies far beyond all others"),
    Pattern.EXCESS_ZEROS: ("excess zeros", "zeros are more common than in the runs"),
    Pattern.COLUMNS: (
        "correlation between columns",
        "the columns move together otherwise than in the runs",
    ),
    Pattern.OTHER: ("overall fit", "the features together are untypical"),
}
"""The name of each check, and what it has found."""

_LEVEL = 0.05


def finding(code: int) -> str:
    name, words = CHECKS[Pattern(code)]
    return f"The worst check is {name}: {words}."


@stored_as("rankest_jax")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Tabular):
    """Checks along axis 0, worst first. Those that do not apply come last, and are not shown."""

    codes: jax.Array
    pvalues: jax.Array
    """Allowing for the number of checks. One that does not apply has NaN."""
    statistics: jax.Array
    """For each check, how far the data and then each simulated data set stands out."""
    is_series: jax.Array
    """Whether the model has rows depend on those before them."""

    @property
    def names(self) -> tuple[str, ...]:
        """Of the checks that apply."""
        codes = np.asarray(self.codes)[~np.isnan(np.asarray(self.pvalues))]
        return tuple(CHECKS[Pattern(code)][0] for code in codes)

    @property
    def message(self) -> str:
        if np.isnan(least := float(self.pvalues[0])):
            return "The data is not finite, θ is not allowed, or every run failed there."
        if least > _LEVEL:
            return f"No check stands out at the {_LEVEL:.0%} level."
        code = int(self.codes[0])
        is_remark = Pattern.LEVEL_BY_ROW <= code <= Pattern.AUTOCORRELATION and not self.is_series
        remark = " That matters only if the order of the rows has a meaning."
        return finding(code) + remark * is_remark

    def _rows(self) -> tuple[tuple[str, ...], dict[str, Any]]:
        return self.names, {"p-value": np.asarray(self.pvalues)[: len(self.names)]}

    def _notes(self) -> list[str]:
        return [self.message]

    def _is_single(self) -> bool:
        return is_single(self.is_series)
