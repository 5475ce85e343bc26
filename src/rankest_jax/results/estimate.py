"""What `estimate` returns, and how a search can end."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax
import numpy as np

from rankest_jax._backend.types import stored_as
from rankest_jax.results.diagnosis import finding
from rankest_jax.results.tables import Tabular, is_single, members
from rankest_jax.simulation.layout import Layout, Theta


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
    THIN_CONSTRAINT = 8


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
    Status.REJECTED: ("The model does not fit: the data is untypical of it even at the best θ."),
    Status.EMPTY_REGION: "No θ was found in the region, so there are no intervals.",
    Status.OUT_OF_BUDGET: (
        "The budget of simulations ran out, so this is only the best θ so far. Raise "
        "max_simulations."
    ),
    Status.THIN_CONSTRAINT: (
        "The set that the constraint allows is too thin to search. Reparametrise to widen it: "
        "for weights that sum to 1, use a Simplex."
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
    pattern: jax.Array
    """If the model is rejected, a code for the worst check, and otherwise 0."""
    simulations: Any
    """How many runs were made. It is None if a compiled loop made them, as under `jit`."""
    _: dataclasses.KW_ONLY
    layout: Layout = jax.tree.static()
    m: int = jax.tree.static()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fill in the field that a pickle of an earlier format lacks."""
        vars(self).update({"pattern": 0 * state["status"]} | state)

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
        is_pressed = status == Status.REJECTED and np.any(np.asarray(self.at_bound))
        verdict = _REJECTED_AT_A_BOUND if is_pressed else MESSAGES[status]
        return " ".join([verdict, *self._remarks()])

    def _remarks(self) -> list[str]:
        failures = f"{self.failed_share:.0%} of the simulator's runs fail at the estimate."
        remarks = [finding(int(self.pattern))] if self.pattern else []
        return (
            remarks
            + [failures] * (float(self.failed_share) > 0)
            + [
                f"The estimate of {label} is at its {'lower' if side < 0 else 'upper'} bound."
                for label, side in zip(self.layout.labels, np.asarray(self.at_bound), strict=True)
                if side
            ]
        )

    def _rows(self) -> tuple[tuple[str, ...], dict[str, Any]]:
        return self.layout.labels, {"estimate": self.vector}

    def _notes(self) -> list[str]:
        return [self._footer(), self.message]

    def _footer(self) -> str:
        counted = "" if self.simulations is None else f", {self.simulations:,} simulations"
        return f"m = {self.m}, p-value of the fit {float(self.fit_pvalue):.3g}{counted}"

    def _is_single(self) -> bool:
        return is_single(self.status)
