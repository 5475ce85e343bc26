"""What `estimate` and `fit` return: pytrees of arrays, which pickle and hold no simulator."""

import dataclasses
import enum
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._types import stored_as
from rankest_jax.inference._tables import Tabular, is_single, members
from rankest_jax.parameters import Layout, Theta


@stored_as("rankest_jax")
class Status(enum.IntEnum):
    """How a search ended. Results hold it as an integer array, so that it survives `vmap`."""

    OK = 0
    BAD_INPUT = 1
    NOTHING_FOUND = 2
    NO_GRADIENT = 3
    NOT_CONVERGED = 4
    REJECTED = 5
    EMPTY_REGION = 6
    OUT_OF_BUDGET = 7


MESSAGES = {
    Status.OK: "The search converged, and the model is not rejected.",
    Status.BAD_INPUT: "The data is not finite, or init is not allowed by the model.",
    Status.NOTHING_FOUND: (
        "At every θ that was tried, the simulator failed or the data's reference variable was not "
        "finite. Check the simulator, the reference variable and the bounds."
    ),
    Status.NO_GRADIENT: (
        "The simulator's derivative is not its slope, as happens with counts, mixtures and "
        "chaotic maps. Use optimizers.spsa() or optimizers.kiefer_wolfowitz()."
    ),
    Status.NOT_CONVERGED: (
        "The search failed: the optimiser ran out of steps. Give it more with steps=, or an init."
    ),
    Status.REJECTED: (
        "The model does not fit: the data is untypical of it even at the best θ. If you gave init, "
        "the search may have been trapped, so try without."
    ),
    Status.EMPTY_REGION: "No θ was found in the region, so there are no intervals.",
    Status.OUT_OF_BUDGET: (
        "The budget of simulations ran out, so this is only the best θ so far. Raise "
        "max_simulations."
    ),
}


_REJECTED_AT_A_BOUND = (
    "The data is untypical of every θ within the bounds, which may be too tight. Widen them; if "
    "that does not help, the model does not fit."
)


@stored_as("rankest_jax")
class Trace(NamedTuple):
    """The optimiser's path. Rows from `steps` on repeat the estimate."""

    theta: Theta
    smoothed_rank: jax.Array
    steps: jax.Array


@stored_as("rankest_jax")
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Estimate(Tabular):
    """The θ that minimises the smoothed rank."""

    vector: jax.Array
    """θ as a flat vector, in the order of the bounds."""
    status: jax.Array
    converged: jax.Array
    rank: jax.Array
    """The data's rank at θ."""
    fit_pvalue: jax.Array
    """The largest p-value that was found. An incomplete search understates it."""
    rejected: jax.Array
    """Whether `fit_pvalue` is at most max(0.01, 1/m)."""
    at_bound: jax.Array
    """For each entry of `vector`: −1 at its lower bound, 1 at its upper bound, otherwise 0."""
    trace: Trace
    failed_share: jax.Array
    """The share of the simulator's runs that fail at θ."""
    simulations: Any
    """How many runs were made, if they were counted: for an eager call with a Python simulator, a
    budget or a progress bar."""
    _: dataclasses.KW_ONLY
    layout: Layout = jax.tree.static()
    m: int = jax.tree.static()

    @property
    def theta(self) -> Theta:
        return self.layout.unflatten(self.vector)

    @property
    def ok(self) -> jax.Array:
        return self.status == Status.OK

    @property
    def message(self) -> Any:
        """What `status` means and what to do about it. For a batch, a list of them."""
        if np.ndim(self.status):
            return [member.message for member in members(self, len(self.status))]
        status = Status(int(self.status))
        is_pressed = status == Status.REJECTED and self.at_bound.any()
        verdict = _REJECTED_AT_A_BOUND if is_pressed else MESSAGES[status]
        return " ".join([verdict, *self._remarks()])

    def with_simulations(self, used: int, ran_out: bool) -> Self:
        return dataclasses.replace(
            self, simulations=used, **(self._unfinished() if ran_out else {})
        )

    def _unfinished(self) -> dict[str, Any]:
        """The fields that change if the budget ran out, as refused runs passed for failures."""
        return {
            "status": jnp.full_like(self.status, Status.OUT_OF_BUDGET),
            **{
                name: jnp.zeros_like(getattr(self, name))
                for name in ("converged", "rejected", "rank")
            },
            **dict.fromkeys(("fit_pvalue", "failed_share"), self.fit_pvalue * np.nan),
        }

    def _remarks(self) -> list[str]:
        failures = f"{self.failed_share:.0%} of the simulator's runs fail at the estimate."
        return [failures] * bool(self.failed_share > 0) + [
            f"The estimate of {label} is at its {'lower' if side < 0 else 'upper'} bound."
            for label, side in zip(self.layout.labels, np.asarray(self.at_bound), strict=True)
            if side
        ]

    def _rows(self) -> tuple[tuple[str, ...], dict[str, Any]]:
        return self.layout.labels, {"estimate": self.vector}

    def _notes(self) -> list[str]:
        return [self._footer(), self.message]

    def _footer(self) -> str:
        counted = "" if self.simulations is None else f", {self.simulations:,} simulations"
        return f"m = {self.m}, p-value of the fit {float(self.fit_pvalue):.3g}{counted}"

    def _is_single(self) -> bool:
        return is_single(self.status)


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
    derived_names: tuple[str, ...] = jax.tree.static()
    level: float = jax.tree.static()
    """The level attained, ⌈level · m⌉/m."""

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

    def _unfinished(self) -> dict[str, Any]:
        return super()._unfinished() | {
            **dict.fromkeys(("low", "high"), self.low * np.nan),
            **{name: jnp.zeros_like(getattr(self, name)) for name in ("reaches_bound", "widened")},
            "derived_rows": self.derived_rows.at[:, 1:].set(np.nan),
        }

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if self.reaches_bound.any():
            labels = np.array(self.layout.labels)[np.asarray(self.reaches_bound)]
            remarks.append(f"A bound, not the data, ends the interval of {', '.join(labels)}.")
        if self.rejected and jnp.isnan(self.low).all():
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
        return f"{100 * self.level:.4g}% intervals, {super()._footer()}"
