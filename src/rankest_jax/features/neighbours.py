"""Features of linked cells: the score of a Gaussian surrogate, in Vecchia's form.

Each cell is regressed on the earlier ones that it is most correlated with, whatever their places.
Its innovation e gives the terms e, e² and e times each neighbour. Those are about uncorrelated, so
a score weighs each by how far θ moves its mean.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from rankest_jax._backend.algebra import finite, matvec
from rankest_jax._backend.loops import each
from rankest_jax._backend.namespace import rows_of, xp
from rankest_jax._backend.types import Array
from rankest_jax.features.directed import bounded, usual
from rankest_jax.features.pairs import Sides
from rankest_jax.simulation.rough import turned
from rankest_jax.simulation.runs import Runs, Stream
from rankest_jax.simulation.structure import Cells

_NEIGHBOURS, _PAIRS = 12, 100
# In standard errors. A neighbour fades in from this correlation, so that features move smoothly.
_CHANCE = 2.5
_RIDGE = 1e-4


class Innovations(NamedTuple):
    """Cells are counted row by row."""

    places: Array
    """(cells, neighbours)."""
    coefficients: Array
    precision: Array
    """1 over each innovation's standard deviation."""

    def __call__(self, residuals: Array) -> tuple[Array, Array]:
        """The innovation of each cell, and its neighbours."""
        near = residuals[..., self.places]
        return (residuals - xp.vecdot(near, self.coefficients)) * self.precision, near


class Weights(NamedTuple):
    """Along an axis, for each cell."""

    level: Array
    spread: Array
    slopes: Array
    """For each neighbour too."""


class Neighbours(NamedTuple):
    cells: Cells
    innovations: Innovations
    weights: Weights

    @classmethod
    def none(cls, sample: jax.ShapeDtypeStruct, members: int, axes: int) -> Self:
        """Its features are zero."""
        grid = turned(xp.zeros((members, *sample.shape), sample.dtype), sample.shape)
        slopes = xp.zeros((members, axes, sample.size, _NEIGHBOURS), sample.dtype)
        near, weights = slopes[:, 0], Weights(slopes[..., 0], slopes[..., 0], slopes)
        innovations = Innovations(near.astype("int32"), near, near[..., 0])
        return cls(Cells(grid, grid + 1), innovations, weights)

    @classmethod
    def of(cls, runs: Runs, sides: Sides, values: Array, clearest: Array, wanted: Array) -> Self:
        """For one member, from runs at θ. Those where links are `clearest` pick the neighbours."""
        cells = Cells.of(values)
        places, gates = _nearest(_flat(Cells.of(clearest).residuals(clearest))[0])
        innovations, inverse = _regressed(_flat(cells.residuals(values))[0], places, gates)

        def along(vectors: Array) -> Weights:
            draws = runs.draw(Stream.WEIGHTS.numbers(xp.arange(_PAIRS)), vectors[:, None], wanted)
            residuals = _flat(cells.residuals(turned(draws.samples, runs.sample.shape)[None]))[0]
            return _weights(*innovations(residuals), draws.succeeded.all(0), inverse)

        return cls(cells, *rows_of((innovations, each(along, sides.vectors[0], 1)), None))

    @property
    def size(self) -> int:
        return 4 * self.weights.level.shape[-2]

    def __call__(self, values: jax.Array) -> jax.Array:
        """The features of one member's values. Each has a standard deviation of about 1 or less."""
        errors, near = self.innovations(_flat(self.cells(values)))
        level, spread, slopes = self.weights
        products = slopes.reshape(len(slopes), -1) @ (errors[:, None] * near).ravel()
        terms = [level @ errors, level @ bounded(errors), spread @ errors**2, products]
        return jnp.concatenate(terms)


def _flat(residuals: Array) -> Array:
    return usual(residuals).mT.reshape(*residuals.shape[:-2], -1)


def _covariance(residuals: Array) -> Array:
    centred = residuals - residuals.mean(0)
    return centred.T @ centred / len(centred)


def _nearest(residuals: Array) -> tuple[Array, Array]:
    """The earlier cells that each is most correlated with, and how far each link counts."""
    strength = xp.tril(abs(_covariance(residuals)), -1) * len(residuals) ** 0.5
    places = xp.argpartition(-strength, _NEIGHBOURS, 1)[:, :_NEIGHBOURS]
    strength = xp.maximum(xp.take_along_axis(strength, places, 1), _CHANCE)
    return places, 1 - (_CHANCE / strength) ** 4


def _regressed(residuals: Array, places: Array, gates: Array) -> tuple[Innovations, Array]:
    """Each cell on its neighbours; and their inverse covariance, with a ridge for weak links."""
    covariance, both_gates = _covariance(residuals), gates[:, None] * gates[..., None]
    among = covariance[places[:, None], places[..., None]].astype(float)
    among = xp.where(xp.eye(_NEIGHBOURS, dtype=bool), among + _RIDGE, among * both_gates)
    inverse = (xp.linalg.inv(finite(among)) * both_gates).astype(residuals.dtype)
    coefficients = matvec(inverse, xp.take_along_axis(covariance, places, 1))
    errors, _ = Innovations(places, coefficients, 1)(residuals)
    return Innovations(places, coefficients, (errors.var(0) + _RIDGE) ** -0.5), inverse


def _weights(errors: Array, near: Array, paired: Array, inverse: Array) -> Weights:
    """From the runs behind θ and ahead of it: (2, pairs, ...). Their score has variance 1."""
    shares = (paired / xp.maximum(paired.sum(), 1)).astype(errors.dtype)
    level = shares @ errors
    errors = errors - level[:, None]
    moments = level, shares @ errors**2, xp.einsum("r,src,srcn->scn", shares, errors, near)
    level, spread, products = (ahead - behind for behind, ahead in moments)
    slopes = matvec(inverse, products)
    norm = xp.sqrt((level**2 + spread**2 / 2 + xp.vecdot(slopes, products)).sum() + 1e-12)
    return Weights(level / norm, spread / (2 * norm), slopes / norm)
