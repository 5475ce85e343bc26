"""What runs at one θ show of their rows: each cell's centre and scale, and how rows relate."""

from typing import NamedTuple, Self

from rankest_jax._backend.algebra import squared_norm
from rankest_jax._backend.autodiff import frozen
from rankest_jax._backend.namespace import masked_mean, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.simulation.rough import compressed, rough_features

SIGNIFICANT = 5.5
"""In standard errors. Dozens of statistics are tested at each θ, and some are skewed."""

_POOLED_VALUES = 2000


class Cells(NamedTuple):
    """A centre and a scale for each cell, or for each column."""

    centre: Array
    scale: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        """Winsorised moments of (members, runs, columns, rows)."""
        origin = values[:, 0]
        values = values - origin[:, None]
        # The extremes of a few groups give rough quartiles, and need no sort.
        count = 10 if values.shape[1] > 50 else 4
        size = min(values.shape[1] // count, 10)
        groups = values[:, : count * size].reshape(len(values), count, size, *values.shape[2:])
        low, high = groups.min(2).max(1), groups.max(2).min(1)
        padding = xp.where(high > low, 3 * (high - low), xp.finfo(values.dtype).max / 4)
        values = xp.clip(values, (low - padding)[:, None], (high + padding)[:, None])
        centre, largest = values.mean(1), frozen(abs(values).max(1))
        varies = largest > 0
        variance = (((values - centre[:, None]) / xp.where(varies, largest, 1)[:, None]) ** 2).mean(
            1
        )
        scale = largest * xp.sqrt(xp.where(varies, variance, 1))
        # A cell that never varied may still do so rarely, as a count near zero does.
        least = xp.where(varies, scale, xp.inf).min(-1, keepdims=True)
        fallback = xp.where(xp.isfinite(least), least, abs(origin) / 1000 + (origin == 0))
        return cls(origin + centre, xp.where(varies, scale, fallback))

    @classmethod
    def of_columns(cls, values: Array) -> Self:
        """The same with all rows pooled."""
        rows = values[..., : max(_POOLED_VALUES // values.shape[1], 1)]
        return cls.of(xp.moveaxis(rows, 3, 1).reshape(len(values), -1, values.shape[2], 1))

    def __call__(self, values: Array) -> Array:
        """The residuals of one member's sample."""
        return (values - self.centre) / self.scale

    def residuals(self, values: Array) -> Array:
        """Those of runs, which have their own axes between the members and the columns."""
        between = (slice(None), *[None] * (values.ndim - 3))
        return (values - self.centre[between]) / self.scale[between]


class Structure(NamedTuple):
    """For each member, what its features must allow for."""

    varying: Numeric
    """Whether rows differ in distribution."""
    dependent: Numeric
    """Whether rows depend on those before them."""

    @property
    def name(self) -> str:
        """The value of `rows` that suits all members."""
        return (
            "series" if xp.any(self.dependent) else "independent" if xp.any(self.varying) else "iid"
        )


class Description(NamedTuple):
    structure: Structure
    cells: Cells
    spread: Array
    """The standard deviation of each rough marginal feature."""
    freedom: Array
    """How many independent values a run is worth."""
    size: Array
    """The mean size of a compressed residual."""

    @classmethod
    def of(cls, values: Array, own: Array) -> Self:
        """From the `excerpt` of (members, runs). Runs that are not their `own` repeat another."""
        length = values.shape[-1]
        columns, cells = Cells.of_columns(values), Cells.of(values)

        # Rows vary if separate runs agree on which of them are high, or far out.
        terms = cell_terms(compressed(columns.residuals(values)))
        varying = (agreement(cosines(terms), own) > SIGNIFICANT) | (length == 1)
        cells = select(varying, cells, columns)
        residuals = compressed(cells.residuals(values))
        marginal, serial = rough_features(residuals)
        dependent = is_correlated(serial, own)
        # One changed row moves a marginal feature by about 1/rows, even where none varies.
        spread = xp.hypot(marginal.std(1), 0.3 / values.shape[-1] ** 0.75)
        freedom = 1 / mean_between_runs(cosines(cell_terms(residuals)) ** 2, own).clip(1e-9)
        return cls(
            Structure(varying, dependent), cells, spread, freedom, abs(residuals).mean((1, 2, 3))
        )


def cell_terms(values: Array) -> Array:
    """How high and how far out each cell is, beside the others of its column, as one vector."""
    terms = xp.concatenate([values, abs(values)], -2)
    return (terms - terms.mean(-1, keepdims=True)).reshape(*terms.shape[:-2], -1)


def cosines(vectors: Array) -> Array:
    """Between each two vectors along the axis before the last."""
    products = vectors @ vectors.mT
    lengths = xp.sqrt(xp.linalg.diagonal(products) + 1e-12)
    return products / lengths[..., None] / lengths[..., None, :]


def distinct_pairs(usable: Array) -> Array:
    return usable[..., None] & usable[..., None, :] & ~xp.eye(usable.shape[-1], dtype=bool)


def mean_between_runs(products: Array, usable: Array) -> Array:
    """For each member, over the pairs of separate runs."""
    flat = len(products), -1
    return masked_mean(products.reshape(flat), distinct_pairs(usable).reshape(flat), 1)


def squared_mean(changes: Array, usable: Array) -> Array:
    """Of (..., keys, cells). Leaving out each key's product with itself removes the noise."""
    changes = select(usable, changes, 0)
    between = squared_norm(changes.sum(-2)) - squared_norm(changes).sum(-1)
    return between / xp.maximum(distinct_pairs(usable).sum((-1, -2)), 1)


def agreement(products: Array, usable: Array) -> Array:
    """In standard errors: the mean of `products` between separate runs.

    Dividing by the root of the sum of squares is valid whatever the dependence within a run.
    """
    products = xp.where(distinct_pairs(usable), products, 0)
    return products.sum((1, 2)) / (xp.sqrt(2 * (products**2).sum((1, 2))) + 1e-6)


def is_correlated(serial: Array, usable: Array) -> Array:
    """Whether any of the scaled correlations of (members, runs) has a mean clear of 0."""
    mean = masked_mean(serial, usable, 1)
    variance = xp.maximum(masked_mean((serial - mean[:, None]) ** 2, usable, 1), 1)
    return (mean**2 * usable.sum(1)[:, None] > SIGNIFICANT**2 * variance).any(1)
