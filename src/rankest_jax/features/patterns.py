"""Checks of the residuals for patterns that the model lacks. They serve no estimate.

The features are chosen to estimate θ, and can be blind to misfit: a line through a parabola leaves
residuals of the right size, with no slope. So the cells are put in order by the fitted mean, by
each parameter's effect and by each covariate, and the residuals are expanded in cosines along each
order (Neyman's smooth test). The rows' own order counts only where the model has it matter.
"""

import enum
from typing import NamedTuple, Self

import numpy as np

from rankest_jax._backend.algebra import finite, spread_indices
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
# So many slow cosines along the rows are a drift or a curve, and no cycle or autocorrelation.
_SLOW = 4


class Pattern(enum.IntEnum):
    """What a check looks for. A pattern in the spread follows that in the level.

    Results store these numbers. Those up to `SPACING` go along some order.
    """

    NONE = 0
    LEVEL_BY_MEAN = enum.auto()
    SPREAD_BY_MEAN = enum.auto()
    LEVEL_BY_COVARIATE = enum.auto()
    SPREAD_BY_COVARIATE = enum.auto()
    LEVEL_BY_ROW = enum.auto()
    SPREAD_BY_ROW = enum.auto()
    CYCLE = enum.auto()
    AUTOCORRELATION = enum.auto()
    SPACING = enum.auto()
    LEVEL = enum.auto()
    HIGH_SPREAD = enum.auto()
    LOW_SPREAD = enum.auto()
    SKEW = enum.auto()
    HEAVY_TAILS = enum.auto()
    LIGHT_TAILS = enum.auto()
    OUTLIER = enum.auto()
    EXCESS_ZEROS = enum.auto()
    COLUMNS = enum.auto()
    OTHER = enum.auto()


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
    def of(
        cls, rows: Rows, shape: tuple[int, ...], covariates: list[Array], every_order: bool
    ) -> Self | None:
        """None where the rows are exchangeable or few, so that the features miss nothing."""
        in_order = rows.values.shape[3] > 2 * _SLOW and (every_order or rows.structure.dependent)
        orders = [order for order in _orders(rows, covariates, in_order) if may_hold(order.wanted)]
        if rows.is_small or not orders:
            return None
        values = [xp.broadcast_to(order.values, rows.values.shape[2:]).ravel() for order in orders]
        cosines = xp.stack([_cosines(part[_picks(rows.size)]) for part in values])
        checks = [(o.wanted, Pattern(o.pattern + spread)) for spread in (0, 1) for o in orders]
        checks += [(in_order, Pattern.CYCLE), (in_order, Pattern.AUTOCORRELATION)] * may_hold(
            in_order
        )
        wanted = xp.stack([xp.any(wanted) for wanted, _ in checks])
        return cls(rows, shape, cosines, wanted, tuple(pattern for _, pattern in checks))

    @property
    def width(self) -> int:
        """The number of terms."""
        length = min(self.rows.values.shape[3], _CYCLE_ROWS)
        return 2 * self.cosines[..., 0].size + (length + _lags(length)) * (
            Pattern.CYCLE in self.patterns
        )

    def terms(self, samples: Array) -> Array:
        """(1, runs, terms) from (1, runs, ...)."""
        residuals = standard_residuals(self.rows, self.shape, samples)
        cells = residuals.reshape(len(residuals), -1)[:, _picks(self.rows.size)]
        cosines = self.cosines.reshape(-1, cells.shape[1]).T
        parts = [compressed(cells) @ cosines, abs(compressed(cells)) @ cosines]
        if Pattern.CYCLE in self.patterns:
            parts += _serial_terms(compressed(residuals[..., :_CYCLE_ROWS]))
        return xp.concatenate(parts, 1)[None]

    def statistics(self, terms: Array, valid: Array) -> Array:
        """(slots, checks) from the terms of all slots, each of which counts alike.

        For independent normal residuals, each has a tail of about exp(−x).
        """
        smooth, serial = xp.split(terms, [2 * self.cosines[..., 0].size], 1)
        found = _neyman(standardised(smooth, valid).reshape(len(terms), -1, self.cosines.shape[1]))
        if Pattern.CYCLE not in self.patterns:
            return found
        power, lagged = xp.split(serial, [min(self.rows.values.shape[3], _CYCLE_ROWS)], 1)
        peak = (power / (masked_mean(power, valid, 0) + _LEAST_SPREAD**2)).max(1)
        # Where rows are sorted by a covariate its checks tie with theirs, and say more.
        shares = [
            0.9 if p in (Pattern.LEVEL_BY_ROW, Pattern.SPREAD_BY_ROW) else 1 for p in self.patterns
        ]
        return xp.column_stack(
            [found, peak, (standardised(lagged, valid) ** 2).max(1) / 2]
        ) * np.array(shares)


def standard_residuals(rows: Rows, shape: tuple[int, ...], samples: Array) -> Array:
    """(runs, columns, rows) from (1, runs, ...)."""
    values, marginals = turned(samples, shape), rows.marginals
    values = values if rows.cells is None else rows.cells.residuals(values)
    return ((values - marginals.centre[:, None]) / marginals.scale[:, None])[0]


def standardised(terms: Array, valid: Array) -> Array:
    """Over the slots."""
    centred = terms - masked_mean(terms, valid, 0)
    return centred / (1.25 * masked_mean(abs(centred), valid, 0) + _LEAST_SPREAD)


def _neyman(scores: Array) -> Array:
    """Of the best number of leading `scores`, as in Fan's adaptive Neyman test."""
    counts = 1 + xp.arange(scores.shape[-1])
    return (((scores**2).cumsum(-1) - counts) / xp.sqrt(counts)).max(-1) / 2


def _lags(length: int) -> int:
    return min(length // 4, _COSINES)


def _serial_terms(series: Array) -> list[Array]:
    """The periodogram and the autocovariances, of all columns together."""
    length = series.shape[-1]
    slow = xp.cos(xp.pi * xp.arange(_SLOW + 1)[:, None] * (xp.arange(length) + 0.5) / length)
    slow = (slow / xp.linalg.norm(slow, axis=1, keepdims=True)).astype(series.dtype)
    # Padding finds a cycle that fits the rows no whole number of times.
    power = (abs(xp.fft.rfft(series - series @ slow.T @ slow, 2 * length)) ** 2).mean(1) / length
    lagged = xp.fft.irfft(power)[:, 1 : 1 + _lags(length)] * length**0.5
    return [power[:, 1:] * (xp.arange(length) >= _SLOW), lagged]


def _orders(rows: Rows, covariates: list[Array], in_order: Flag) -> list[_Order]:
    varying, (count, length) = rows.structure.varying, rows.values.shape[2:]
    orders = [_Order(xp.arange(length), in_order, Pattern.LEVEL_BY_ROW)]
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
    return slice(None) if size <= _CELLS else spread_indices(_CELLS, size)


def _cosines(values: Array) -> Array:
    """(cosines, cells). Ties share a mid-rank, so the order of the rows cannot show."""
    values = finite(values)
    ordered = xp.sort(values)
    ranks = sum(xp.searchsorted(ordered, values, side) for side in ("left", "right")) / 2
    frequencies = 1 + xp.arange(min(len(values) // 2, _COSINES))[:, None]
    cosines = xp.cos(xp.pi * frequencies * ranks / len(values))
    return (cosines - cosines.mean(1, keepdims=True)) * (2 / len(values)) ** 0.5
