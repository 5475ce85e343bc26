"""Features that weigh each cell by how far θ moves its level and its spread, as a score does."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from rankest_jax._backend.algebra import inverse_root
from rankest_jax._backend.loops import bounded_loop
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.features.marginals import squash
from rankest_jax.features.pairs import Sides
from rankest_jax.simulation.rough import FEW_COLUMNS, turned
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream
from rankest_jax.simulation.structure import Cells

# Pairs come in rounds, until noise makes up less than this share of the weights.
_PAIRS, _ROUNDS, _TOLERATED_NOISE = 6, 8, 0.06
# Up to so many pooled columns have their whole covariance followed.
_WHITENED_COLUMNS = 64
# With more parameters, features for heavy tails cost more in noise than they gain.
_ROBUST_PARAMETERS = 8
_USUAL = 8


class _Sums(NamedTuple):
    """Over the pairs along each axis, of the change in each residual and of its middle."""

    count: Numeric = 0.0
    change: Numeric = 0.0
    middle: Numeric = 0.0
    change_squared: Numeric = 0.0
    middle_squared: Numeric = 0.0
    product: Numeric = 0.0
    covariance: Numeric = 0.0
    """The change in the products between columns, if those are followed."""


class _Learning(NamedTuple):
    sums: _Sums
    going: Array


class Directed(NamedTuple):
    """Weights have the shape (members, axes, columns, rows)."""

    cells: Cells
    level: Array
    spread: Array
    covariance: Array | None

    @classmethod
    def of(
        cls, runs: Runs, sides: Sides, cells: Cells, pilot: Array, varying: Array, wanted: Array
    ) -> Self:
        """Learnt from pairs at `sides`. `pilot` holds the residuals of runs at θ."""
        is_followed = FEW_COLUMNS < pilot.shape[2] <= _WHITENED_COLUMNS

        def learn(last: _Learning, number: Numeric) -> _Learning:
            numbers = Stream.WEIGHTS.numbers(number * _PAIRS + xp.arange(_PAIRS))
            draws = runs.draw(
                numbers, sides.vectors[:, :, :, None], last.going[:, None, None, None]
            )
            residuals = usual(cells.residuals(turned(draws.samples, runs.sample.shape)))
            fresh = _sums(residuals, draws.succeeded.all(2), is_followed)
            sums = _Sums(*(old + new for old, new in zip(last.sums, fresh, strict=True)))
            # The noise in a change of covariance is not measured, so its rounds are set.
            is_noisy = _weights(sums, varying)[2] | (is_followed & (number + 1 < _ROUNDS // 2))
            return _Learning(sums, last.going & is_noisy)

        sums = bounded_loop(learn, _Learning(_Sums(), wanted), _ROUNDS).sums
        level, spread, _ = _weights(sums, varying)
        covariance = None
        if 1 < pilot.shape[2] <= _WHITENED_COLUMNS:
            precision = _precision(usual(pilot))[:, None]
            level = precision @ level
            if is_followed:
                covariance = precision @ sums.covariance @ precision
                covariance = covariance / _norm(covariance) / pilot.shape[3] ** 0.5
        norm = _norm(xp.concatenate([level, spread], -1))
        return cls(cells, level / norm, spread / norm, covariance)

    @property
    def size(self) -> int:
        size = self.level.shape[-3]
        return size * (2 + 2 * (size <= _ROBUST_PARAMETERS) + (self.covariance is not None))

    def __call__(self, values: jax.Array) -> jax.Array:
        """The features of one member's values. Each has a standard deviation of about 1 or less."""
        residuals = usual(self.cells(values))
        shapes = [residuals, *[bounded(residuals)] * (len(self.level) <= _ROBUST_PARAMETERS)]
        terms = [(self.level, shape) for shape in shapes]
        terms += [(self.spread, shape**2 - 1) for shape in shapes]
        if self.covariance is not None:
            terms.append((self.covariance, residuals @ residuals.T))
        return jnp.concatenate([w.reshape(len(w), -1) @ term.ravel() for w, term in terms])

    def by_row(self, values: jax.Array) -> jax.Array:
        """(terms, rows): each row's share of the plain features."""
        residuals = usual(self.cells(values))
        terms = [self.level * residuals, self.spread * (residuals**2 - 1)]
        if self.covariance is not None:
            terms.append(self.covariance @ residuals * residuals)
        return jnp.concatenate(terms).sum(1)


def usual(residuals: Array) -> Array:
    return xp.clip(residuals, -_USUAL, _USUAL)


def bounded(residuals: jax.Array) -> jax.Array:
    """Plain residuals are best for normal noise, and these for heavy tails."""
    return 1.7 * squash(residuals)


def _norm(weights: Array) -> Array:
    return xp.sqrt((weights**2).sum((2, 3), keepdims=True) + 1e-12)


def _sums(residuals: Array, paired: Array, is_followed: bool) -> _Sums:
    behind, ahead = (select(paired, residuals[:, :, side], 0) for side in (0, 1))
    change, middle = ahead - behind, (ahead + behind) / 2
    terms = [change, middle, change * change, middle * middle, change * middle]
    covariance = (ahead @ ahead.mT - behind @ behind.mT).sum(2) if is_followed else 0.0
    count = paired.sum(2)[..., None, None].astype(residuals.dtype)
    return _Sums._make([count, *(term.sum(2) for term in terms), covariance])


def _weights(sums: _Sums, varying: Array) -> tuple[Array, Array, Array]:
    """The change in each cell's level and log spread, and whether those are still too noisy.

    They are the intercept and slope of a regression of the change on the middle. Where a common key
    only shifts and scales the noise, that is exact from a few pairs.
    """
    count = xp.maximum(sums.count, 2)
    change, middle = sums.change / count, sums.middle / count
    own = sums.change_squared / count - change**2
    joint = sums.product / count - change * middle
    variance = sums.middle_squared / count - middle**2 + own / 4 + 0.02
    spread = joint / variance
    noise = xp.maximum(own - spread * joint, 0) / (count - 1)

    level = _shrunk(change - spread * middle, noise, varying)
    spread = _shrunk(spread, noise / xp.maximum(variance, 0.3), varying)
    signal = (level**2 + 2 * spread**2).sum((2, 3))
    is_noisy = noise.sum((2, 3)) / select(varying, 1, noise.shape[3])[:, None] > (
        _TOLERATED_NOISE * signal
    )
    return level, spread, is_noisy.any(1)


def _shrunk(values: Array, noise: Array, varying: Array) -> Array:
    """Towards the mean of each column, by the share of their variance that is noise."""
    mean = values.mean(-1, keepdims=True)
    variance = ((values - mean) ** 2).mean(-1, keepdims=True)
    kept = xp.maximum(1 - noise.mean(-1, keepdims=True) / (variance + 1e-12), 0)
    return mean + select(varying, kept, 0) * (values - mean)


def _precision(residuals: Array) -> Array:
    """The inverse of the covariance between columns, with a ridge for its noise."""
    _, runs, count, length = residuals.shape
    covariance = (residuals @ residuals.mT).mean(1) / length
    whitener = inverse_root(covariance + (1e-3 + count / (runs * length)) * xp.eye(count))
    return whitener.mT @ whitener
