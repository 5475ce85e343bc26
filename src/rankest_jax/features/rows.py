"""What the runs around θ show of the data's rows. The features and the verdict are tuned on it."""

from typing import NamedTuple, Self

from rankest_jax._backend.loops import may_hold
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array
from rankest_jax.features.axes import Axes
from rankest_jax.features.directed import Directed
from rankest_jax.features.marginals import Marginals, knot_count
from rankest_jax.features.pairs import Sides
from rankest_jax.features.pilot import Pilot, pilot_runs
from rankest_jax.simulation.rough import FEW_COLUMNS, HANDFUL, grouped, turned
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.structure import Cells, Structure

# The runs behind each cell's centre and scale, unless they would hold more than so many numbers.
_CELL_RUNS, _CELL_VALUES = 100, 2**22

type Flag = Array | bool
"""For each member, or a bool where it is known without a run. `^ True` negates either kind."""


class Rows(NamedTuple):
    values: Array
    """The pilot's: (members, runs, columns, rows)."""
    structure: Structure
    cells: Cells | None
    marginals: Marginals
    """Of the residuals."""
    directed: Directed | None = None

    @classmethod
    def of(cls, runs: Runs, points: Array, pilot: Pilot, axes: Axes) -> Self:
        values = turned(pilot.samples, runs.sample.shape)
        structure = _stated(runs.model.stated_rows, axes.structure, values.shape[3])
        cells = _cells(runs, points, values, structure.varying)
        residuals = values if cells is None else cells.residuals(values)
        groups = grouped(residuals)
        knots = knot_count(groups.shape[2], groups.shape[3], points.shape[1])
        rows = cls(values, structure, cells, Marginals.of(groups, knots))
        if cells is None or not may_hold(rows.has_weights):
            return rows
        every, sides = xp.ones(len(points), bool), Sides.of(runs, points, axes.axes)
        flags = every & structure.varying, every & rows.has_weights
        return rows._replace(directed=Directed.of(runs, sides, cells, residuals, *flags))

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.values.shape[2] * self.values.shape[3]

    @property
    def is_small(self) -> bool:
        return self.size <= HANDFUL

    @property
    def is_handful(self) -> Flag:
        """Whether the cells are few and differ in kind, and so are features themselves."""
        return self.is_small and self.structure.varying

    @property
    def has_weights(self) -> Flag:
        """Whether each cell counts by how far θ moves it."""
        if self.values.shape[2] > FEW_COLUMNS:
            return self.is_handful ^ True
        return not self.is_small and self.structure.varying


def _stated(rows: str | None, found: Structure, length: int) -> Structure:
    if length == 1:
        return Structure(True, False)
    return found if rows is None else Structure(rows == "independent", rows == "series")


def _cells(runs: Runs, points: Array, values: Array, varying: Flag) -> Cells | None:
    """For each cell where rows vary. Elsewhere pooled columns get a common scale."""
    is_pooled = values.shape[2] > FEW_COLUMNS
    if not may_hold(varying):
        return Cells.of_columns(values) if is_pooled else None
    unchanged = Cells(0 * values[:, 0, :, :1], 0 * values[:, 0, :, :1] + 1)
    plain = Cells.of_columns(values) if is_pooled else unchanged
    wanted, made = xp.ones(len(points), bool) & varying, values.shape[1]
    if (more := min(_CELL_RUNS, _CELL_VALUES // runs.sample.size // 10 * 10) - made) > 0:
        vectors = runs.space.vector(points)
        samples, _ = pilot_runs(runs, vectors, more, first=made, wanted=wanted[:, None])
        values = xp.concatenate([values, turned(samples, runs.sample.shape)], 1)
    return select(wanted, Cells.of(values), plain)
