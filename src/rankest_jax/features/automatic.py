"""The automatic features: blocks that suit what the runs at θ show, tuned on those runs."""

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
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
from rankest_jax.features.dependence import as_series, cross_products, serial_count, serial_products
from rankest_jax.features.directed import Directed
from rankest_jax.features.lags import Lags, short_lags
from rankest_jax.features.marginals import Marginals
from rankest_jax.features.neighbours import Neighbours
from rankest_jax.features.pilot import Pilot
from rankest_jax.features.rivals import Rivals
from rankest_jax.features.rows import Flag, Rows, residuals_of
from rankest_jax.features.spreads import Spreads, joined
from rankest_jax.simulation.output import Table
from rankest_jax.simulation.rough import FEW_COLUMNS, grouped, turned
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.structure import Cells

# Over the number of cells: the least standard deviation of a feature.
_FLOOR = 0.01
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
    owner: Compiled = SHARED
    table: Table = Table(())
    """By default the function gets the whole sample."""


@dataclasses.dataclass(frozen=True)
class Features:
    """A feature map for each member."""

    runs: Runs
    blocks: list[Block]
    tables: Sequence[tuple[Table, Rows]] = ()
    """There are none if the features are the user's alone."""

    @classmethod
    def automatic(cls, runs: Runs, points: Array, pilot: Pilot, axes: Axes) -> Self:
        tables = []
        for place, own in enumerate(runs.tables):
            part = pilot._replace(samples=own.table.of(pilot.samples))
            tables.append((own.table, Rows.of(own, points, part, axes.of_table(own.table, place))))
        blocks = [b._replace(table=table) for table, rows in tables for b in _blocks(rows, table)]
        return cls(runs, blocks, tables)

    @property
    def rivals(self) -> list[tuple[Table, Rivals]]:
        return [(table, rows.rivals) for table, rows in self.tables if rows.rivals is not None]

    @property
    def follows_covariance(self) -> Flag:
        return functools.reduce(operator.or_, (r.follows_covariance for _, r in self.tables), False)

    def with_own(self, function: Traced, members: int) -> Features:
        """These and the user's."""
        plain, every = _plain(function.jaxpr.out_avals[0].size), xp.ones(members, bool)
        block = Block(_own, None, every, plain, 1e-15, function, self.runs.model.compiled)
        return copy.replace(self, blocks=[*self.blocks, block])

    def aimed_at(self, slopes: Array) -> Features:
        """For a test of the quantity with those slopes in θ."""
        tables = [
            (table, rows._replace(rivals=rows.rivals and rows.rivals.aimed_at(slopes)))
            for table, rows in self.tables
        ]
        return copy.replace(self, tables=tables)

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

    def summaries(self, samples: Array) -> Array:
        """The features of (members, runs), and last what a match with a rival adds to Z."""
        values = self(samples, np.ones(samples.shape[:2], bool))
        return xp.concatenate([values, self._penalties(samples)[..., None]], 2)

    def _penalties(self, samples: Array) -> Array:
        total = xp.zeros(samples.shape[:2])
        for table, rivals in self.rivals:
            apply = functools.partial(self.runs.apply, _weighted, None, rivals, table.of(samples))
            total += only_if(rivals.found, apply)
        return total

    def spreads(self, samples: Array) -> Array:
        """(members, runs, ...): what `Spreads` gives, for all tables that have rows."""
        tuned = [(table, Spreads.of(rows)) for table, rows in self.tables]
        found = [self.runs.apply(_spreads, None, s, table.of(samples)) for table, s in tuned if s]
        return joined(found) if found else xp.zeros((*samples.shape[:2], 0))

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
            inputs = block.function, block.shared, block.tuning, block.table.of(samples)
            found = only_if(
                block.wanted[:, None] & needed, lambda: self.runs.apply(*inputs, owner=block.owner)
            )
            return select(block.wanted, found, 0)

        return xp.concatenate(list(map(values, self.blocks)), -1).astype(float)


def _blocks(rows: Rows, table: Table) -> list[Block]:
    """On the host only those that some member wants. A trace holds all that any might."""
    varying, dependent = rows.structure
    kinds = [
        (_summary_block if table.is_derived else _handful_block, rows.is_handful),
        (_marginal_block, rows.is_handful ^ True),
        (_directed_block, rows.is_directed),
        (_linked_block, rows.is_linked),
        (_serial_block, dependent),
        (_levels_block, not rows.is_small and dependent & varying & (rows.is_linked ^ True)),
    ]
    every = xp.ones(len(rows.values), bool)
    return [block(rows, every & wanted) for block, wanted in kinds if may_hold(wanted)]


def _handful_block(rows: Rows, wanted: Array) -> Block:
    return Block(_handful, rows.cells, wanted, _plain(2 * rows.size), _FLOOR / rows.size)


def _summary_block(rows: Rows, wanted: Array) -> Block:
    """For numbers that are summaries already, whose sizes would add only noise."""
    return Block(_summary, rows.cells, wanted, _plain(rows.size), _FLOOR / rows.size)


def _marginal_block(rows: Rows, wanted: Array) -> Block:
    count = rows.values.shape[2]
    products = serial_count(1, count) if count > FEW_COLUMNS else _cross_count(count)
    overlapping = np.append(rows.marginals.overlapping, _plain(products))
    return Block(_marginal, (rows.cells, rows.marginals), wanted, overlapping, _FLOOR / rows.size)


def _directed_block(rows: Rows, wanted: Array) -> Block:
    assert rows.directed is not None
    return Block(_weighted, rows.directed, wanted, _plain(rows.directed.size), _DIRECTED_FLOOR)


def _linked_block(rows: Rows, wanted: Array) -> Block:
    assert rows.links is not None
    neighbours = rows.links.neighbours
    return Block(_weighted, neighbours, wanted, _plain(neighbours.size), _DIRECTED_FLOOR)


def _serial_block(rows: Rows, wanted: Array) -> Block:
    count, length = rows.values.shape[2:]
    steps = Marginals.of(grouped(xp.diff(rows.values)), _FEW_KNOTS)
    products = serial_count(1 if count > FEW_COLUMNS else count, length)
    overlapping = np.append(steps.overlapping, _plain(products))
    tuning = rows.cells, rows.marginals, steps, rows.lags
    return Block(_serial, tuning, wanted, overlapping, _FLOOR / rows.size)


def _levels_block(rows: Rows, wanted: Array) -> Block:
    levels = Marginals.of(grouped(rows.values), _FEW_KNOTS)
    return Block(_levels, levels, wanted, levels.overlapping, _FLOOR / rows.size)


def _plain(count: int) -> np.ndarray:
    return np.zeros(count, bool)


def _cross_count(columns: int) -> int:
    return columns * (columns - 1) // 2 * (5 if columns == 2 else 3)


def _spreads(_: None, spreads: Spreads, sample: jax.Array) -> jax.Array:
    return spreads(sample)


def _own(function: Traced, _: None, sample: jax.Array) -> jax.Array:
    return function(sample)


def _summary(_: None, cells: Cells, sample: jax.Array) -> jax.Array:
    return 4 * jnp.arcsinh(residuals_of(cells, sample).ravel() / 4)


def _handful(_: None, cells: Cells, sample: jax.Array) -> jax.Array:
    """The numbers themselves, and their sizes."""
    residuals = _summary(None, cells, sample)
    return jnp.append(residuals, jnp.sqrt(1 + residuals**2))


def _marginal(_: None, tuning: tuple[Cells | None, Marginals], sample: jax.Array) -> jax.Array:
    cells, marginals = tuning
    values = residuals_of(cells, sample)
    features = marginals(grouped(values))
    if len(values) == 1:
        return features
    usual = marginals.standardise(values)
    if len(values) <= FEW_COLUMNS:
        return jnp.append(features, cross_products(usual))
    # In a panel either axis may be time.
    return jnp.append(features, serial_products(usual.T[None], short_lags(1, len(values))))


def _weighted(_: None, weights: Directed | Neighbours | Rivals, sample: jax.Array) -> jax.Array:
    return weights(turned(sample, sample.shape))


def _serial(
    _: None, tuning: tuple[Cells | None, Marginals, Marginals, Lags], sample: jax.Array
) -> jax.Array:
    cells, marginals, steps, lags = tuning
    usual = marginals.standardise(residuals_of(cells, sample))
    products = serial_products(as_series(usual), lags)
    return jnp.append(steps(grouped(jnp.diff(turned(sample, sample.shape)))), products)


def _levels(_: None, levels: Marginals, sample: jax.Array) -> jax.Array:
    """Of the values themselves, where the other marginals are of residuals."""
    return levels(grouped(turned(sample, sample.shape)))
