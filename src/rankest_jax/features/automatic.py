"""The automatic features: blocks that suit what the runs at θ show, tuned on those runs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.compiled import SHARED, Compiled
from rankest_jax._backend.loops import may_hold, only_if
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.tracing import Traced
from rankest_jax._backend.types import Array, Tree
from rankest_jax.features.axes import Axes
from rankest_jax.features.dependence import (
    cross_products,
    lagged_cross_products,
    serial_count,
    serial_products,
)
from rankest_jax.features.directed import Directed
from rankest_jax.features.marginals import Marginals, knot_count
from rankest_jax.features.pairs import Sides
from rankest_jax.features.pilot import Pilot, pilot_runs
from rankest_jax.simulation.rough import FEW_COLUMNS, HANDFUL, grouped, turned
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.structure import Cells, Structure

# The runs behind each cell's centre and scale, unless they would hold more than so many numbers.
_CELL_RUNS, _CELL_VALUES = 100, 2**22
_FEW_KNOTS = 4
# Below this standard deviation a directed feature is mostly the noise of its weights.
_DIRECTED_FLOOR = 0.03


class Block(NamedTuple):
    """Some features, which `function(shared, tuning, sample)` computes for one member."""

    function: Callable[..., jax.Array]
    tuning: Tree
    wanted: Array
    """For each member, whether it has these features. If not, they are zero."""
    overlapping: np.ndarray
    """For each feature, whether it is nearly a combination of others."""
    floor: float
    """A standard deviation that is added to each, as one that never varied still might."""
    shared: Tree = None


@dataclasses.dataclass(frozen=True)
class Features:
    """A feature map for each member."""

    runs: Runs
    blocks: list[Block]
    owner: Compiled = SHARED

    @classmethod
    def own(cls, runs: Runs, function: Traced, members: int) -> Self:
        """The user's."""
        plain = np.zeros(function.jaxpr.out_avals[0].size, bool)
        block = Block(_own, None, xp.ones(members, bool), plain, 1e-15, function)
        return cls(runs, [block], runs.model.compiled)

    @classmethod
    def automatic(cls, runs: Runs, points: Array, pilot: Pilot, axes: Axes) -> Self:
        return cls(runs, _blocks(runs, points, pilot, axes))

    @functools.cached_property
    def overlapping(self) -> np.ndarray:
        return np.concatenate([block.overlapping for block in self.blocks])

    @property
    def floor(self) -> np.ndarray:
        return np.concatenate([np.full(len(b.overlapping), b.floor) for b in self.blocks])

    @property
    def used(self) -> Array:
        """(members, features): which are not merely zero."""
        return xp.hstack([b.wanted[:, None] & np.ones_like(b.overlapping) for b in self.blocks])

    def of_runs(self, samples: Array, succeeded: Array) -> tuple[Array, Array]:
        """The features of runs with any axes, and whether each is usable. If not, it is zero."""
        flat = succeeded.reshape(len(succeeded), -1)
        values = self(samples.reshape(flat.shape + self.runs.sample.shape), flat)
        values = values.reshape(*succeeded.shape, -1)
        usable = succeeded & xp.isfinite(values).all(-1)
        return select(usable, values, 0), usable

    def __call__(self, samples: Array, needed: Array) -> Array:
        """(members, runs, features) from (members, runs, ...), where the runs are `needed`."""

        def values(block: Block) -> Array:
            inputs = block.function, block.shared, block.tuning, samples
            found = only_if(
                block.wanted[:, None] & needed, lambda: self.runs.apply(*inputs, owner=self.owner)
            )
            return select(block.wanted, found, 0)

        return xp.concatenate(list(map(values, self.blocks)), -1).astype(float)


def stated(rows: str | None, found: Structure, length: int) -> tuple[Array | bool, Array | bool]:
    """Whether rows vary, and whether they depend. What the user stated is known without a run."""
    if length == 1:
        return True, False
    return found if rows is None else (rows == "independent", rows == "series")


def _blocks(runs: Runs, points: Array, pilot: Pilot, axes: Axes) -> list[Block]:
    values = turned(pilot.samples, runs.sample.shape)
    members, _, count, length = values.shape
    varying, dependent = stated(runs.model.stated_rows, axes.structure, length)
    every, floor = xp.ones(members, bool), 0.01 / runs.sample.size
    is_small, is_pooled = count * length <= HANDFUL, count > FEW_COLUMNS
    cells, residuals = None, values
    if is_pooled or may_hold(varying):
        cells = _cells(runs, points, values, varying, is_pooled)
        residuals = cells.residuals(values)
    groups = grouped(residuals)
    marginals = Marginals.of(groups, knot_count(groups.shape[2], groups.shape[3], points.shape[1]))

    blocks = []
    if is_small and may_hold(varying):
        blocks.append(Block(_handful, cells, every & varying, _plain(2 * count * length), floor))
    if may_hold(has_rows := every & ~(every & varying & is_small)) and not (
        is_small and varying is True
    ):
        products = serial_count(count) if is_pooled else _cross_count(count)
        overlapping = np.append(marginals.overlapping, _plain(products))
        blocks.append(Block(_marginal, (cells, marginals), has_rows, overlapping, floor))
    if cells is not None and not (is_small and varying is True):
        wanted = has_rows & (varying | is_pooled)
        if (is_pooled or not is_small) and may_hold(wanted):
            sides = Sides.of(runs, points, axes.axes)
            directed = Directed.of(runs, sides, cells, residuals, every & varying, wanted)
            blocks.append(
                Block(_directed, directed, wanted, _plain(directed.size), _DIRECTED_FLOOR)
            )
    if may_hold(dependent):
        steps = Marginals.of(grouped(xp.diff(values)), _FEW_KNOTS)
        products = serial_count(length) * (1 if is_pooled else count) + _cross_count(count, True)
        overlapping = np.append(steps.overlapping, _plain(products))
        blocks.append(
            Block(_serial, (cells, marginals, steps), every & dependent, overlapping, floor)
        )
    if may_hold(dependent & varying) and not is_small:
        levels = Marginals.of(grouped(values), _FEW_KNOTS)
        blocks.append(
            Block(_levels, levels, every & dependent & varying, levels.overlapping, floor)
        )
    return blocks


def _cells(
    runs: Runs, points: Array, values: Array, varying: Array | bool, is_pooled: bool
) -> Cells:
    """For each cell where rows vary. Elsewhere pooled columns get a common scale."""
    unchanged = Cells(0 * values[:, 0, :, :1], 0 * values[:, 0, :, :1] + 1)
    plain = Cells.of_columns(values) if is_pooled else unchanged
    if not may_hold(varying):
        return plain
    wanted = xp.ones(len(points), bool) & varying
    made = values.shape[1]
    if (more := min(_CELL_RUNS, _CELL_VALUES // runs.sample.size // 10 * 10) - made) > 0:
        vectors = runs.space.vector(points)
        samples, _ = pilot_runs(runs, vectors, more, first=made, wanted=wanted[:, None])
        values = xp.concatenate([values, turned(samples, runs.sample.shape)], 1)
    return select(wanted, Cells.of(values), plain)


def _plain(count: int) -> np.ndarray:
    return np.zeros(count, bool)


def _cross_count(columns: int, is_lagged: bool = False) -> int:
    pairs = columns * (columns - 1) // 2 * (columns <= FEW_COLUMNS)
    return pairs * (4 if is_lagged else 5 if columns == 2 else 3)


def _residuals(cells: Cells | None, sample: jax.Array) -> jax.Array:
    values = turned(sample, sample.shape)
    return values if cells is None else cells(values)


def _own(function: Traced, _: None, sample: jax.Array) -> jax.Array:
    return function(sample)


def _handful(_: None, cells: Cells, sample: jax.Array) -> jax.Array:
    """The numbers themselves, and their sizes."""
    residuals = 4 * jnp.arcsinh(_residuals(cells, sample).ravel() / 4)
    return jnp.append(residuals, jnp.sqrt(1 + residuals**2))


def _marginal(_: None, tuning: tuple[Cells | None, Marginals], sample: jax.Array) -> jax.Array:
    cells, marginals = tuning
    values = _residuals(cells, sample)
    features = marginals(grouped(values))
    if len(values) == 1:
        return features
    usual = marginals.standardise(values)
    # In a panel either axis may be time.
    is_pooled = len(values) > FEW_COLUMNS
    return jnp.append(
        features, serial_products(usual.T).mean(0) if is_pooled else cross_products(usual)
    )


def _directed(_: None, directed: Directed, sample: jax.Array) -> jax.Array:
    return directed(turned(sample, sample.shape))


def _serial(
    _: None, tuning: tuple[Cells | None, Marginals, Marginals], sample: jax.Array
) -> jax.Array:
    cells, marginals, steps = tuning
    usual = marginals.standardise(_residuals(cells, sample))
    products = serial_products(usual)
    products = products.mean(0) if len(usual) > FEW_COLUMNS else products.ravel()
    if 1 < len(usual) <= FEW_COLUMNS:
        products = jnp.append(products, lagged_cross_products(usual))
    return jnp.append(steps(grouped(jnp.diff(turned(sample, sample.shape)))), products)


def _levels(_: None, levels: Marginals, sample: jax.Array) -> jax.Array:
    """Of the values themselves, where the other marginals are of residuals."""
    return levels(grouped(turned(sample, sample.shape)))
