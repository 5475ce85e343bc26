"""What the runs around θ show of the data's rows. The features and the verdict are tuned on it."""

from typing import NamedTuple, Self

import jax
import numpy as np

from rankest_jax._backend.autodiff import frozen
from rankest_jax._backend.loops import may_hold
from rankest_jax._backend.namespace import masked_mean, rows_of, select, xp
from rankest_jax._backend.types import Array
from rankest_jax.features.axes import Axes, dependence_moves
from rankest_jax.features.directed import Directed
from rankest_jax.features.lags import Lags, correlations, furthest, learnt_lags, spectra
from rankest_jax.features.links import HEAD_ROWS, Links, evidence, find_links, may_be_linked
from rankest_jax.features.marginals import Marginals, knot_count
from rankest_jax.features.pairs import Sides
from rankest_jax.features.pilot import Pilot, pilot_runs
from rankest_jax.features.rivals import Rivals, find_rivals
from rankest_jax.simulation.rough import FEW_COLUMNS, HANDFUL, compressed, grouped, turned, white
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.structure import Cells, Structure, is_correlated

# Lags are learnt from at most so many columns.
_HEAD_COLUMNS = 32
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
    lags: Lags | None = None
    """None if the rows of no member depend on earlier ones."""
    links: Links | None = None
    rivals: Rivals | None = None

    @classmethod
    def of(cls, runs: Runs, points: Array, pilot: Pilot, axes: Axes) -> Self:
        """All three are for one table."""
        values = turned(pilot.samples, runs.sample.shape)
        stated = None if runs.table.is_derived else runs.model.stated_rows
        structure = _stated(stated, axes.signs[0].structure, values.shape[3])
        more, own = _more_runs(runs, points, pilot, structure.varying)
        cells = _cells(runs, values, more, structure.varying)
        residuals = values if cells is None else cells.residuals(values)
        groups = grouped(residuals)
        knots = knot_count(groups.shape[2], groups.shape[3], points.shape[1])
        rows = cls(values, structure, cells, Marginals.of(groups, knots))
        if values.shape[3] > 1 and stated in (None, "series"):
            rows = rows._with_dependence(runs, points, more, own, axes)
        if cells is None or not may_hold(rows.has_weights):
            return rows
        every, sides = xp.ones(len(points), bool), Sides.of(runs, points, axes.axes)
        varying, wanted = every & structure.varying, every & rows.is_directed
        directed = Directed.of(runs, sides, cells, residuals, varying, wanted)
        rivals = find_rivals(
            runs.frozen(), *frozen((points, axes, directed, more, varying & wanted))
        )
        return rows._replace(directed=directed, rivals=rivals)

    def _with_dependence(
        self, runs: Runs, points: Array, values: Array, own: Array, axes: Axes
    ) -> Self:
        """Lags and links, given runs at θ. Rough features see only the shortest lags."""
        values, (varying, dependent) = self._white(values), self.structure
        power, is_blind = spectra(values), axes.faintest[0]
        lagged, lags, links = correlations(power), None, None
        dependent |= is_correlated(self._near(lagged), own)
        if may_hold(dependent | is_blind):
            sides = spectra(self._white(turned(axes.samples, runs.sample.shape)))
            paired = axes.succeeded.all(2)
            if may_hold(is_blind):
                moved = self._near(correlations(sides))
                dependent |= is_blind & dependence_moves(moved[:, :, 1] - moved[:, :, 0], paired)
            if may_hold(dependent):
                lags = learnt_lags(masked_mean(power, own, 1), sides, paired, self.values.shape[3])
        if runs.model.stated_rows and not runs.table.is_derived:
            return self._replace(lags=lags)
        if may_be_linked(runs):
            signs = evidence(values, lagged, own, dependent)
            links = find_links(runs.frozen(), frozen(points), axes, signs, dependent)
        return self._replace(structure=Structure(varying, dependent), lags=lags, links=links)

    def _near(self, lagged: Array) -> Array:
        return lagged[..., : furthest(self.values.shape[3])].reshape(*lagged.shape[:-3], -1)

    def _white(self, values: Array) -> Array:
        """The residuals of the first rows and columns."""
        head = np.s_[..., :_HEAD_COLUMNS, :HEAD_ROWS]
        values, marginals = frozen(values)[head], Cells(*frozen(self.marginals[:2]))
        for cells in filter(None, [frozen(self.cells), marginals]):
            values = rows_of(cells, head).residuals(values)
        return white(compressed(values))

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

    @property
    def is_linked(self) -> Flag:
        return self.links is not None and self.links.found

    @property
    def is_directed(self) -> Flag:
        """Whether those weights are features. Linked cells have better ones."""
        return self.has_weights & (self.is_linked ^ True)

    @property
    def follows_covariance(self) -> Flag:
        is_panel = self.has_weights & (self.values.shape[2] > FEW_COLUMNS)
        return self.structure.dependent | self.is_linked | is_panel


def residuals_of(cells: Cells | None, sample: jax.Array) -> jax.Array:
    values = turned(sample, sample.shape)
    return values if cells is None else cells(values)


def _stated(rows: str | None, found: Structure, length: int) -> Structure:
    if length == 1:
        return Structure(True, False)
    return found if rows is None else Structure(rows == "independent", rows == "series")


def _more_runs(runs: Runs, points: Array, pilot: Pilot, varying: Flag) -> tuple[Array, Array]:
    """The pilot's values and, where rows vary, further ones; and which are runs of their own."""
    made, most = pilot.own.shape[1], min(_CELL_RUNS, _CELL_VALUES // runs.sample.size // 10 * 10)
    if most <= made or not may_hold(varying):
        return turned(pilot.samples, runs.sample.shape), pilot.own
    wanted = (xp.ones(len(points), bool) & varying)[:, None]
    more = pilot_runs(runs, runs.space.vector(points), most - made, first=made, wanted=wanted)
    samples, own = (xp.concatenate(parts, 1) for parts in zip(pilot[:2], more, strict=True))
    return turned(samples, runs.sample.shape), own


def _cells(runs: Runs, values: Array, more: Array, varying: Flag) -> Cells | None:
    """For each cell where rows vary. Elsewhere for each column, if they are pooled or have gaps."""
    has_columns = values.shape[2] > FEW_COLUMNS or runs.model.gaps is not None
    if not may_hold(varying):
        return runs.without_gaps(Cells.of_columns(values)) if has_columns else None
    unchanged = Cells(0 * values[:, 0, :, :1], 0 * values[:, 0, :, :1] + 1)
    plain = Cells.of_columns(values) if has_columns else unchanged
    return runs.without_gaps(select(xp.ones(len(values), bool) & varying, Cells.of(more), plain))
