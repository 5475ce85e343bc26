"""Each data set's own spread: how much its rows, or the blocks of a series, differ in their terms.

A score is about a weighted sum of a few terms over the rows. So their covariance between rows gives
the variance that the data set itself would ascribe to any score, as in a sandwich estimator.
"""

import itertools
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.loops import may_hold
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array
from rankest_jax.features.dependence import lag_products
from rankest_jax.features.directed import Directed
from rankest_jax.features.lags import Lags
from rankest_jax.features.marginals import Marginals, squash
from rankest_jax.features.neighbours import Neighbours
from rankest_jax.features.rows import Rows, residuals_of
from rankest_jax.simulation.rough import FEW_COLUMNS, turned
from rankest_jax.simulation.structure import Cells

_FEWEST_ROWS = 12


class Spreads(NamedTuple):
    cells: Cells | None
    marginals: Marginals
    directed: Directed | None
    neighbours: Neighbours | None
    lags: Lags | None
    kinds: Array
    """For each member, whether it has directed terms, linked ones, and those of a series."""

    @classmethod
    def of(cls, rows: Rows) -> Self | None:
        """None where there are no rows to take a spread from."""
        if rows.values.shape[3] < _FEWEST_ROWS or rows.is_small:
            return None
        is_series = rows.structure.dependent & (rows.is_linked ^ True)
        kinds = rows.is_directed, rows.is_linked, is_series
        directed = rows.directed if may_hold(rows.is_directed) else None
        neighbours = rows.links and rows.links.neighbours
        lags = rows.lags if may_hold(is_series) else None
        every = xp.ones(len(rows.values), bool)
        flags = xp.stack([every & kind for kind in kinds], 1)
        return cls(rows.cells, rows.marginals, directed, neighbours, lags, flags)

    def __call__(self, sample: jax.Array) -> jax.Array:
        """For one member: the sum of each term, and then their scatter matrix."""
        terms = self._terms(sample)
        scatter, length = _scatter(terms), terms.shape[1]
        if self.lags is not None:
            count = round(1.5 * math.sqrt(length))
            blocks = terms[:, : length - length % count].reshape(len(terms), count, -1).sum(2)
            scatter = jnp.where(self.kinds[2], _scatter(blocks), scatter)
        return jnp.append(terms.sum(1), scatter)

    def _terms(self, sample: jax.Array) -> jax.Array:
        """(terms, rows)."""
        usual = self.marginals.standardise(residuals_of(self.cells, sample))
        values, is_pooled = turned(sample, sample.shape), len(usual) > FEW_COLUMNS
        shapes = [usual, usual**2, squash(usual), squash(usual) ** 2]
        terms = [shape.sum(0, keepdims=True) if is_pooled else shape for shape in shapes]
        if 1 < len(usual) <= FEW_COLUMNS:
            first, second = np.triu_indices(len(usual), 1)
            terms.append(usual[first] * usual[second])
        if self.directed is not None:
            terms.append(self.kinds[0] * self.directed.by_row(values))
        if self.neighbours is not None:
            terms.append(self.kinds[1] * self.neighbours.by_row(values))
        if self.lags is not None:
            terms.append(self.kinds[2] * lag_products(usual, self.lags))
        return jnp.concatenate(terms)


def sums_and_scatter(found: Array) -> tuple[Array, Array]:
    """The two parts of what `Spreads` gives, along the last axis."""
    count = math.isqrt(found.shape[-1])
    return found[..., :count], found[..., count:].reshape(*found.shape[:-1], count, count)


def joined(found: list[Array]) -> Array:
    """What several `Spreads` give, as if they were one. Separate tables count as independent."""
    if len(found) == 1:
        return found[0]
    sums, scatters = zip(*map(sums_and_scatter, found), strict=True)
    edges, front = np.cumsum([0, *(part.shape[-1] for part in sums)]), [(0, 0)] * 3
    rows = [
        xp.pad(scatter, [*front, (start, edges[-1] - stop)]).reshape(*scatter.shape[:2], -1)
        for scatter, (start, stop) in zip(scatters, itertools.pairwise(edges), strict=True)
    ]
    return xp.concatenate([*sums, *rows], -1)


def _scatter(terms: jax.Array) -> jax.Array:
    centred = terms - terms.mean(1, keepdims=True)
    return centred @ centred.T
