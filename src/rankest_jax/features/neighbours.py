"""Features of linked cells: the score of a Gaussian surrogate, in Vecchia's form.

Each cell is regressed on the earlier ones that it is most correlated with, whatever their places.
A stronger link can hide a weaker one, as where groups cross. So the innovations of that regression
are searched for neighbours again, and each cell is regressed on both kinds.

Its innovation e gives the terms e, e² and e times each neighbour. Those are about uncorrelated, so
a score weighs each by how far θ moves that regression.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from rankest_jax._backend.algebra import finite, matvec
from rankest_jax._backend.loops import each, in_groups
from rankest_jax._backend.namespace import masked_mean, rows_of, select, xp
from rankest_jax._backend.types import Array
from rankest_jax.features.directed import bounded, usual
from rankest_jax.features.pairs import Sides
from rankest_jax.simulation.rough import turned
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream
from rankest_jax.simulation.structure import Cells

_NEIGHBOURS, _HIDDEN, _PAIRS = 10, 6, 80
# In standard errors. A neighbour fades in from this correlation, so that features move smoothly.
_CHANCE = 2.8
_RIDGE = 1e-4
# So many cells are handled at one time.
_BLOCK = 256


class Innovations(NamedTuple):
    """Cells are counted row by row."""

    places: Array
    """(cells, neighbours)."""
    coefficients: Array
    precision: Array
    """1 over each innovation's standard deviation."""

    def __call__(self, pool: Array) -> tuple[Array, Array]:
        """The innovation of each cell, and its neighbours. The `pool` starts with the cells."""
        near, own = pool[..., self.places], pool[..., : len(self.places)]
        return (own - xp.vecdot(near, self.coefficients)) * self.precision, near

    def pool(self, residuals: Array) -> Array:
        """The cells, and then their innovations."""
        return xp.concatenate([residuals, self(residuals)[0]], -1)


class Weights(NamedTuple):
    """Along an axis, for each cell."""

    level: Array
    spread: Array
    slopes: Array
    """For each neighbour too."""


class _Regression(NamedTuple):
    """Of each cell on its neighbours, in runs at one θ."""

    mean: Array
    coefficients: Array
    variance: Array
    among: Array
    """The covariance of the neighbours."""


class Neighbours(NamedTuple):
    cells: Cells
    first: Innovations
    innovations: Innovations
    weights: Weights

    @classmethod
    def none(cls, sample: jax.ShapeDtypeStruct, members: int, axes: int) -> Self:
        """Its features are zero."""
        grid = turned(xp.zeros((members, *sample.shape), sample.dtype), sample.shape)
        slopes = xp.zeros((members, axes, sample.size, _NEIGHBOURS + _HIDDEN), sample.dtype)
        first, innovations = (
            Innovations(near.astype("int32"), near, near[..., 0])
            for near in (slopes[:, 0, :, :_NEIGHBOURS], slopes[:, 0])
        )
        weights = Weights(slopes[..., 0], slopes[..., 0], slopes)
        return cls(Cells(grid, grid + 1), first, innovations, weights)

    @classmethod
    def of(cls, runs: Runs, sides: Sides, values: Array, clearest: Array, wanted: Array) -> Self:
        """For one member, from runs at θ. Those where links are `clearest` pick the neighbours."""
        cells, clear = (runs.without_gaps(Cells.of(own)) for own in (values, clearest))
        every = xp.ones(values.shape[1], bool)
        first, places, gates = _chosen(_flat(clear.residuals(clearest))[0])
        here = _regression(places, gates, first.pool(_flat(cells.residuals(values))[0]), every)
        innovations = Innovations(places, here.coefficients, here.variance**-0.5)

        def along(vectors: Array) -> Weights:
            draws = runs.draw(Stream.WEIGHTS.numbers(xp.arange(_PAIRS)), vectors[:, None], wanted)
            residuals = _flat(cells.residuals(turned(draws.samples, runs.sample.shape)[None]))[0]
            # With a regression of its own at each side, the noise of the common keys cancels.
            paired = draws.succeeded.all(0)
            both = each(
                lambda side: _regression(places, gates, first.pool(side), paired), residuals, 1
            )
            return _weights(innovations, here.among, rows_of(both, 0), rows_of(both, 1))

        return cls(cells, *rows_of((first, innovations, each(along, sides.vectors[0], 1)), None))

    @property
    def size(self) -> int:
        return 4 * self.weights.level.shape[-2]

    def __call__(self, values: jax.Array) -> jax.Array:
        """The features of one member's values. Each has a standard deviation of about 1 or less."""
        errors, near = self.innovations(self.first.pool(_flat(self.cells(values))))
        level, spread, slopes = self.weights
        products = slopes.reshape(len(slopes), -1) @ (errors[:, None] * near).ravel()
        terms = [level @ errors, level @ bounded(errors), spread @ errors**2, products]
        return jnp.concatenate(terms)

    def by_row(self, values: jax.Array) -> jax.Array:
        """(axes, rows): each row's share of the surrogate's score."""
        errors, near = self.innovations(self.first.pool(_flat(self.cells(values))))
        level, spread, slopes = self.weights
        scores = (level + (slopes * near).sum(-1)) * errors + spread * (errors**2 - 1)
        return scores.reshape(len(scores), *values.shape[::-1]).sum(-1)


def _flat(residuals: Array) -> Array:
    return usual(residuals).mT.reshape(*residuals.shape[:-2], -1)


def _chosen(residuals: Array) -> tuple[Innovations, Array, Array]:
    """The first regression; and the places in its pool of both kinds of neighbour, with gates."""
    places, gates = _nearest(residuals, _NEIGHBOURS)
    fitted = _regression(places, gates, residuals, xp.ones(len(residuals), bool))
    first = Innovations(places, fitted.coefficients, fitted.variance**-0.5)
    hidden, hidden_gates = _nearest(first(residuals)[0], _HIDDEN)
    return first, xp.hstack([places, len(places) + hidden]), xp.hstack([gates, hidden_gates])


def _nearest(residuals: Array, count: int) -> tuple[Array, Array]:
    """The earlier cells that each is most correlated with, and how far each link counts."""
    centred, cells = residuals - residuals.mean(0), xp.arange(residuals.shape[1])

    def for_block(own: Array) -> tuple[Array, Array]:
        strength = abs(centred[:, own].T @ centred) * (cells < own[:, None]) / len(centred) ** 0.5
        places = xp.argpartition(-strength, count, 1)[:, :count]
        strength = xp.maximum(xp.take_along_axis(strength, places, 1), _CHANCE)
        return places, 1 - (_CHANCE / strength) ** 4

    return in_groups(for_block, cells, _BLOCK)


def _regression(places: Array, gates: Array, residuals: Array, usable: Array) -> _Regression:
    """From the `usable` runs of (runs, cells), with a ridge for weak links."""
    mean, count = masked_mean(residuals, usable, 0), xp.maximum(usable.sum(), 1).astype(gates.dtype)
    centred = (select(usable, residuals - mean, 0) / count**0.5).T.copy()

    def for_block(block: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        places, gates, own = block
        near = centred[places]
        among, cross = near @ near.mT, matvec(near, own)
        gated = among * gates[:, None] * gates[..., None]
        gated = xp.where(xp.eye(gates.shape[1], dtype=bool), among + _RIDGE, gated)
        solved = xp.linalg.solve(finite(gated), finite(gates * cross)[..., None])[..., 0]
        errors = own - ((gates * solved)[:, None] @ near)[:, 0]
        return gates * solved, xp.vecdot(errors, errors) + _RIDGE, among

    return _Regression(mean, *in_groups(for_block, (places, gates, centred[: len(places)]), _BLOCK))


def _weights(here: Innovations, among: Array, behind: _Regression, ahead: _Regression) -> Weights:
    """Their score has variance 1."""
    level, _ = here(ahead.mean - behind.mean)
    spread = (ahead.variance - behind.variance) / (ahead.variance + behind.variance)
    slopes = (ahead.coefficients - behind.coefficients) * here.precision[:, None]
    squares = level**2 + 2 * spread**2 + xp.vecdot(slopes, matvec(among, slopes))
    norm = xp.sqrt(squares.sum() + 1e-12)
    return Weights(level / norm, spread / norm, slopes / norm)
