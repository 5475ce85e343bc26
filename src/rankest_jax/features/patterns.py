"""Checks of the residuals for patterns that the model lacks. They serve the verdict alone.

The features are chosen to estimate θ, and can be blind to misfit: a line through a parabola leaves
residuals of the right size, with no slope. So the cells are put in order by the fitted mean, by
each parameter's effect and by each covariate, and the residuals are expanded in cosines along each
order (Neyman's smooth test). The rows' own order counts only where the model has it matter.
"""

import enum
from typing import NamedTuple, Self

import numpy as np

from rankest_jax._backend.algebra import finite
from rankest_jax._backend.loops import may_hold
from rankest_jax._backend.namespace import masked_mean, rows_of, xp
from rankest_jax._backend.types import Array
from rankest_jax.features.rows import Flag, Rows
from rankest_jax.simulation.rough import compressed, turned

# Larger data is judged by so many cells, spread over it, and cycles by its first so many rows.
_CELLS, _CYCLE_ROWS = 2048, 1024
_COSINES, _EFFECTS, _COVARIATES = 32, 8, 16
# A term has a standard deviation near 1, unless it is constant but for rounding.
_LEAST_SPREAD = 1e-3


class Pattern(enum.IntEnum):
    """What a check looks for. A pattern in the spread follows that in the level."""

    NONE = 0
    LEVEL_BY_MEAN = enum.auto()
    SPREAD_BY_MEAN = enum.auto()
    LEVEL_BY_COVARIATE = enum.auto()
    SPREAD_BY_COVARIATE = enum.auto()
    LEVEL_BY_ROW = enum.auto()
    SPREAD_BY_ROW = enum.auto()
    CYCLE = enum.auto()


class _Order(NamedTuple):
    values: Array
    """(columns, rows), or a shape that broadcasts to it."""
    wanted: Flag
    pattern: Pattern


class Checks(NamedTuple):
    """For the one member of `rows`."""

    rows: Rows
    shape: tuple[int, ...]
    cosines: Array
    """(orders, cosines, cells)."""
    wanted: Array
    """For each check."""
    patterns: tuple[Pattern, ...]

    @classmethod
    def of(cls, rows: Rows, shape: tuple[int, ...], covariates: list[Array]) -> Self | None:
        """None where the rows are exchangeable or few, so that the features miss nothing."""
        orders = [order for order in _orders(rows, covariates) if may_hold(order.wanted)]
        if rows.is_small or not orders:
            return None
        values = [xp.broadcast_to(order.values, rows.values.shape[2:]).ravel() for order in orders]
        cosines = xp.stack([_cosines(part[_picks(rows.size)]) for part in values])
        checks = [(o.wanted, Pattern(o.pattern + spread)) for spread in (0, 1) for o in orders]
        checks += [(rows.structure.dependent, Pattern.CYCLE)] * may_hold(rows.structure.dependent)
        wanted = xp.stack([xp.any(wanted) for wanted, _ in checks])
        return cls(rows, shape, cosines, wanted, tuple(pattern for _, pattern in checks))

    @property
    def width(self) -> int:
        """The number of terms."""
        frequencies = min(self.rows.values.shape[3], _CYCLE_ROWS) // 2
        return 2 * self.cosines[..., 0].size + frequencies * (Pattern.CYCLE in self.patterns)

    def terms(self, samples: Array) -> Array:
        """(1, runs, terms) from (1, runs, ...)."""
        residuals = self._residuals(samples)
        cells = residuals.reshape(len(residuals), -1)[:, _picks(self.rows.size)]
        cosines = self.cosines.reshape(-1, cells.shape[1]).T
        parts = [compressed(cells) @ cosines, abs(compressed(cells)) @ cosines]
        if Pattern.CYCLE in self.patterns:
            series = compressed(residuals[..., :_CYCLE_ROWS])
            parts.append((abs(xp.fft.rfft(series, norm="ortho")[..., 1:]) ** 2).mean(1))
        return xp.concatenate(parts, 1)[None]

    def statistics(self, terms: Array, valid: Array) -> Array:
        """(slots, checks) from the terms of all slots, each of which counts alike.

        For independent normal residuals, each has a tail of about exp(−x).
        """
        smooth, power = xp.split(terms, [2 * self.cosines[..., 0].size], 1)
        centred = smooth - masked_mean(smooth, valid, 0)
        spread = 1.25 * masked_mean(abs(centred), valid, 0) + _LEAST_SPREAD
        squares = (centred / spread).reshape(len(terms), -1, self.cosines.shape[1]) ** 2
        # The best number of leading cosines, as in Fan's adaptive Neyman test.
        counts = 1 + xp.arange(squares.shape[2])
        found = ((squares.cumsum(2) - counts) / xp.sqrt(counts)).max(2) / 2
        if Pattern.CYCLE not in self.patterns:
            return found
        peak = (power / (masked_mean(power, valid, 0) + _LEAST_SPREAD**2)).max(1, keepdims=True)
        return xp.hstack([found, peak])

    def _residuals(self, samples: Array) -> Array:
        values, (cells, marginals) = turned(samples, self.shape), self.rows[2:4]
        values = values if cells is None else cells.residuals(values)
        return ((values - marginals.centre[:, None]) / marginals.scale[:, None])[0]


def _orders(rows: Rows, covariates: list[Array]) -> list[_Order]:
    (varying, dependent), (count, length) = rows.structure, rows.values.shape[2:]
    orders = [_Order(xp.arange(length), dependent, Pattern.LEVEL_BY_ROW)]
    if rows.directed is None:
        return orders
    cells, level, spread, _ = rows_of(rows.directed, 0)
    # The effect of a slope is its covariate, even one that the simulator does not disclose.
    effects = [*level[:_EFFECTS], *spread[:_EFFECTS]]
    by_row = [
        v for c in covariates if len(c) == length for v in c.reshape(length, -1).T[:_COVARIATES]
    ]
    by_column = [c[:, None] for c in covariates if c.shape == (count,)]
    return [
        _Order(cells.centre, rows.has_weights, Pattern.LEVEL_BY_MEAN),
        *[_Order(v, varying, Pattern.LEVEL_BY_COVARIATE) for v in effects + by_row[:_COVARIATES]],
        *[_Order(v, rows.has_weights, Pattern.LEVEL_BY_COVARIATE) for v in by_column[:_COVARIATES]],
        *orders,
    ]


def _picks(size: int) -> np.ndarray | slice:
    """The golden ratio spreads them over the cells without falling in step with any period."""
    if size <= _CELLS:
        return slice(None)
    return (np.arange(_CELLS) * (5**0.5 - 1) / 2 % 1 * size).astype("int32")


def _cosines(values: Array) -> Array:
    """(cosines, cells). Ties share a mid-rank, so the order of the rows cannot show."""
    values = finite(values)
    ordered = xp.sort(values)
    ranks = sum(xp.searchsorted(ordered, values, side) for side in ("left", "right")) / 2
    frequencies = 1 + xp.arange(min(len(values) // 2, _COSINES))[:, None]
    cosines = xp.cos(xp.pi * frequencies * ranks / len(values))
    return (cosines - cosines.mean(1, keepdims=True)) * (2 / len(values)) ** 0.5
