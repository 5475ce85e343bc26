"""The mean, covariance and slope of the features at θ: a linear Gaussian model of them."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np

from rankest_jax._backend.algebra import (
    chi2_quantile,
    diagonal_matrix,
    finite,
    inverse_root,
    ridge_qr,
    squared_norm,
)
from rankest_jax._backend.autodiff import frozen
from rankest_jax._backend.namespace import masked_mean, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.features.automatic import Features
from rankest_jax.features.axes import Axes
from rankest_jax.features.pairs import Sides
from rankest_jax.references._skewness import unskewed_square
from rankest_jax.references._slopes import pair_rounds, short_axes

# As a share of the variance, for each feature per run. The second is added where the slopes are
# noisiest.
_RIDGE, _NOISE_RIDGE = 0.3, 4
# A weight that is just its own noise is cut to 1/(1 + this) of itself.
_PRUNING = 8
# M varies about so many times as much as a single square.
PENALTY_WEIGHT = 5
# In a verdict one coordinate adds at most this, and 1 more for each feature.
_MOST_PER_FEATURE = 20
# The normal deviate of 99.9%.
_MISFIT_DEVIATE = 3.09


class Parts(NamedTuple):
    """The whitened features g of each data set, split by whether θ could explain them."""

    score: Array
    """The coordinates of g in the span of the Jacobian. K is their sum of squares."""
    misfit: Array
    """M = ‖g‖² − K."""


class Pairs(NamedTuple):
    """The last round of pairs."""

    moves: Array
    """(members, axes, p): from behind to ahead."""
    values: Array
    """(members, axes, 2, pairs, features), as g."""
    usable: Array


class _Units(NamedTuple):
    """Features as deviations from their mean at θ, of a size whose squares suit float32."""

    features: Features
    mean: Array
    unit: Array
    least: Array
    """The least standard deviation, in that unit."""

    @classmethod
    def of(cls, features: Features, values: Array, usable: Array) -> tuple[Self, Array]:
        """From the features of runs at θ; and those in these units."""
        # Measured from one of the runs, a constant feature has no spread, not even from rounding.
        origin = values[xp.arange(len(values)), usable.argmax(1)]
        mean = origin + masked_mean(values - origin[:, None], usable, 1)
        floor = features.floor + 8 * np.finfo(features.runs.sample.dtype).eps * abs(mean)
        deviations = select(usable, values - mean[:, None], 0)
        unit = frozen(abs(deviations).max(1) + floor)
        least = xp.where(features.used, floor / unit, 1)
        return cls(features, mean, unit, least), deviations / unit[:, None]

    def of_runs(self, samples: Array, succeeded: Array) -> tuple[Array, Array]:
        """For runs of (members, axes, 2, pairs): their features, and whether each is usable."""
        values, usable = self.features.of_runs(samples, succeeded)
        mean, unit = (part[:, None, None, None] for part in (self.mean, self.unit))
        return select(usable, (values - mean) / unit, 0), usable

    def covariance(self, scatter: Array, freedom: Array, noise: Array) -> Array:
        # Contrasts among overlapping features are mostly noise and curvature. The others get no
        # ridge, since their contrasts may be all that tells two parameters apart.
        freedom = xp.maximum(freedom, 1)[:, None]
        ridge = (_RIDGE + _NOISE_RIDGE * noise) * self.features.used.sum(1)
        ridge = self.features.overlapping * ridge[:, None] / freedom
        plain = scatter / freedom[..., None] + diagonal_matrix(self.least**2)
        return plain * (1 + diagonal_matrix(ridge))


@dataclasses.dataclass(frozen=True)
class LocalModel:
    """Arrays have the members along axis 0. Slopes are in the coordinates of `Space`."""

    features: Features
    mean: Array
    unit: Array
    spread: Array
    """The features' standard deviations, in that unit, as is the next."""
    whitener: Array
    jacobian: Array
    """The slope of the mean of g: (members, features, parameters)."""
    extras: Array
    """The g of the runs behind the mean. It is zero for one that is not `usable`."""
    usable: Array
    freedom: Array
    """The degrees of freedom of the covariance."""
    pairs: Pairs

    @classmethod
    def of(
        cls,
        features: Features,
        points: Array,
        axes: Axes,
        values: Array,
        usable: Array,
        effort: int,
    ) -> Self:
        """`values` are the features of runs at `points`, and `axes` has a few runs to each side.

        `effort` is a factor on the number of pairs.
        """
        units, deviations = _Units.of(features, values, usable)
        scatter, freedom = deviations.mT @ deviations, usable.sum(1) - 1
        rough = frozen(inverse_root(units.covariance(scatter, freedom, 0 * freedom)))
        short, noise = short_axes(axes, rough, *frozen(units.of_runs(axes.samples, axes.succeeded)))
        sides = Sides.of(features.runs, points, short)

        rounds = pair_rounds(features, units.of_runs, sides, rough, usable.any(1), effort)
        sums, latest, is_usable, _ = rounds
        freedom = freedom + sums.freedom
        pooled = units.covariance(scatter + sums.scatter, freedom, noise)
        whitener, (slopes, spans) = inverse_root(pooled), sums.slopes(short, sides)
        # The variance of a weight, from the noise of the covariance and of the slopes.
        noise_share = _coarse(sums.noise_share(rough))
        variance = 1 / xp.maximum(freedom, 1) + noise_share / features.used.sum(1)
        return cls(
            features=features,
            mean=units.mean,
            unit=units.unit,
            spread=xp.sqrt(xp.linalg.diagonal(pooled)),
            whitener=whitener,
            jacobian=_pruned(whitener @ slopes, whitener, variance),
            extras=deviations @ whitener.mT,
            usable=usable,
            freedom=freedom,
            pairs=Pairs(short * spans[..., None], latest @ whitener.mT[:, None, None], is_usable),
        )

    def __post_init__(self) -> None:
        # Computed later, the cached parts might belong to an inner trace, and outlive it.
        self.ceiling  # noqa: B018

    @functools.cached_property
    def factors(self) -> tuple[Array, Array]:
        """The Jacobian's Q and R."""
        return ridge_qr(self.jacobian)

    @functools.cached_property
    def own(self) -> Parts:
        """Those of the extras."""
        return self.split(self.extras)

    def whiten(self, values: Array) -> Array:
        """g, for features of (members, runs)."""
        return (values - self.mean[:, None]) / self.unit[:, None] @ self.whitener.mT

    def read(self, summaries: Array) -> tuple[Array, Array]:
        """g and the penalty, from what `Features.summaries` gives."""
        return self.whiten(summaries[..., :-1]), summaries[..., -1]

    def split(self, whitened: Array) -> Parts:
        score = whitened @ self.factors[0]
        return Parts(score, xp.maximum(squared_norm(whitened) - squared_norm(score), 0))

    def left_out(self, distances: Array) -> Array:
        """What each extra's squared distance would be, had it not helped to set the covariance."""
        return distances / xp.maximum(1 - distances / xp.maximum(self.freedom, 1)[:, None], 1e-3)

    @functools.cached_property
    def ceiling(self) -> Array:
        """c: hardly any data set from this θ has a higher M."""
        own = self.left_out(self.own.misfit)
        second = xp.where(xp.arange(own.shape[1]) == own.argmax(1)[:, None], 0, own).max(1)
        freedom = xp.maximum(self.features.used.sum(1) - self.jacobian.shape[2], 1)
        return xp.maximum(second, chi2_quantile(_MISFIT_DEVIATE, freedom))[:, None]

    def joint(self, score: Array) -> Array:
        """K for each of (members, runs), with its skewness taken out."""
        return unskewed_square(score, self.own.score, self.usable)

    def excess(self, misfit: Array, allowance: Numeric = 0) -> Array:
        """Of each M over the ceiling, or over its `allowance` if that is higher."""
        return xp.maximum(misfit - xp.maximum(self.ceiling, allowance), 0)

    def value(self, parts: Parts, allowance: Numeric = 0) -> Array:
        return self.joint(parts.score) + self.excess(parts.misfit, allowance)


def unlikeness(whitened: Array, penalties: Array) -> Array:
    """K + M for a verdict, and the penalty on their scale.

    Each coordinate counts up to a limit. Otherwise a run that shows a rare value in one feature,
    such as the least of some counts, would outrank data that is far off in several.
    """
    squares, limit = xp.minimum(whitened**2, 1e30), _MOST_PER_FEATURE + whitened.any(1).sum(1)
    return (squares / (1 + squares / limit[:, None, None])).sum(2) + PENALTY_WEIGHT * penalties


def _coarse(values: Array) -> Array:
    """To the nearest half power of 2, so that they stay put under a small change of θ."""
    return xp.exp2(xp.round(2 * xp.log2(frozen(values) + 1e-9)) / 2)


def _pruned(jacobian: Array, whitener: Array, variance: Array) -> Array:
    """The Jacobian, projected so that the score leans on features whose weights are not noise.

    Each feature gets a ridge that falls with the t statistic of its weights. That serves the score
    alone: the misfit still counts every feature.
    """
    basis = ridge_qr(jacobian)[0]
    columns = whitener / xp.sqrt((whitener**2).sum(1, keepdims=True))
    expected = variance * (basis**2).sum((1, 2)) + 1e-12
    ridge = _PRUNING / (squared_norm(columns.mT @ basis) / expected[:, None] + 0.1) ** 2
    system = xp.eye(basis.shape[1]) + columns * ridge[:, None] @ columns.mT
    weights = xp.linalg.solve(finite(system), basis)
    products = weights.mT @ weights + 1e-6 * xp.eye(basis.shape[2])
    return weights @ xp.linalg.solve(products, weights.mT @ jacobian)
