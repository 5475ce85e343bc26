"""What `estimate` and `fit` return: pytrees of arrays, which pickle and hold no simulator."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax
import numpy as np

from rankest_jax._arrays import is_traced
from rankest_jax.parameters import Layout, Theta


class Status(enum.IntEnum):
    """How a search ended. Results hold it as an integer array, so that it survives `vmap`."""

    OK = 0
    BAD_INPUT = 1
    NOTHING_FOUND = 2
    NO_GRADIENT = 3
    NOT_CONVERGED = 4
    REJECTED = 5
    EMPTY_REGION = 6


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
    Status.NOT_CONVERGED: "The optimiser ran out of steps. Give it more with steps=.",
    Status.REJECTED: (
        "The data is untypical of every θ that was found: the model does not fit, the bounds are "
        "too tight, or the search failed. If you gave init, try without."
    ),
    Status.EMPTY_REGION: "No θ was found in the region, so there are no intervals.",
}


class Trace(NamedTuple):
    """The optimiser's path. Rows from `steps` on repeat the estimate."""

    theta: Theta
    smoothed_rank: jax.Array
    steps: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Estimate:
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
    layout: Layout = dataclasses.field(metadata={"static": True})
    m: int = dataclasses.field(metadata={"static": True})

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
        return " ".join([MESSAGES[Status(int(self.status))], *self._remarks()])

    def _remarks(self) -> list[str]:
        return [
            f"The estimate of {label} is at its {'lower' if side < 0 else 'upper'} bound."
            for label, side in zip(self.layout.labels, np.asarray(self.at_bound), strict=True)
            if side
        ]

    def _columns(self) -> dict[str, Any]:
        return {"estimate": self.vector}

    def _footer(self) -> str:
        return f"m = {self.m}, p-value of the fit {float(self.fit_pvalue):.3g}"

    def __repr__(self) -> str:
        if not is_single(self.status):
            return f"{type(self).__name__}(vector={self.vector!r}, status={self.status!r})"
        return "\n".join([table(self.layout.labels, self._columns()), self._footer(), self.message])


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
    level: float = dataclasses.field(metadata={"static": True})
    """The level attained, ⌈level · m⌉/m."""

    @property
    def intervals(self) -> dict[str, tuple[jax.Array, jax.Array]]:
        low, high = self.layout.unflatten(self.low), self.layout.unflatten(self.high)
        return {name: (low[name], high[name]) for name in low}

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if self.reaches_bound.any():
            labels = np.array(self.layout.labels)[np.asarray(self.reaches_bound)]
            remarks.append(f"A bound, not the data, ends the interval of {', '.join(labels)}.")
        if self.widened:
            remarks.append("The fit is poor, so the intervals were widened.")
        return remarks

    def _columns(self) -> dict[str, Any]:
        return {**super()._columns(), "lower": self.low, "upper": self.high}

    def _footer(self) -> str:
        return f"{100 * self.level:.4g}% intervals, {super()._footer()}"


def is_single(scalar: Any) -> bool:
    """Whether a result with this scalar field is one concrete result, to be put in words."""
    return isinstance(scalar, jax.Array | np.ndarray) and not is_traced(scalar) and not scalar.ndim


def members(batch: Any, count: int) -> list[Any]:
    """The results that `vmap` stacked."""
    batch = jax.device_get(batch)
    return [jax.tree.map(lambda leaf, i=i: leaf[i], batch) for i in range(count)]


def table(labels: tuple[str, ...], columns: dict[str, Any]) -> str:
    cells = [["", *columns]]
    for label, row in zip(labels, np.transpose(list(columns.values())), strict=True):
        # Enough digits to tell a row's numbers apart, however far from zero they are.
        spread, size = np.ptp(row), np.abs(row).max()
        digits = 4 + (int(np.clip(np.log10(size / spread) - 1, 0, 11)) if spread > 0 else 0)
        cells.append([label, *(f"{value:#.{digits}g}".rstrip(".") for value in row)])
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, values, others)]) for name, *values in cells
    )
