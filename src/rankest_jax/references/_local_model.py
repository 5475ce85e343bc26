"""The mean, covariance and slope of the features at θ: a linear Gaussian model of them."""

import dataclasses
import functools
from collections.abc import Callable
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
from rankest_jax._backend.loops import bounded_loop
from rankest_jax._backend.namespace import masked_mean, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.features.automatic import Features
from rankest_jax.features.axes import Axes
from rankest_jax.features.pairs import LONGEST, Sides, rounded_axes
from rankest_jax.references._skewness import unskewed_square
from rankest_jax.simulation.streams import Stream

# A round has about so many pairs, and so many more for each parameter. Rounds go on until noise
# makes up less than this share of the information.
_PAIRS, _PAIRS_PER_PARAMETER, _ROUNDS, _TOLERATED_NOISE = 50, 10, 4, 0.12
# Features that follow a covariance between cells lose more by that noise.
_COVARIANCE_NOISE = 0.05
# In standard errors to each side. It doubles where a common key does not cancel the noise.
_STEP = 1.5
# An axis grows by at most this factor over the one that rough features chose.
_MOST_GROWTH = 4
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


type Scaled = Callable[[Array, Array], tuple[Array, Array]]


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


class _Sums(NamedTuple):
    """Over all rounds of pairs."""

    count: Numeric = 0.0
    total: Numeric = 0.0
    scatter: Numeric = 0.0
    """Of each side about its own mean."""
    freedom: Numeric = 0.0
    noise: Numeric = 0.0


class _Rounds(NamedTuple):
    sums: _Sums
    values: Numeric
    usable: Numeric
    going: Array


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
        # Measured from one of the runs, a constant feature has no spread, not even from rounding.
        origin = values[xp.arange(len(values)), usable.argmax(1)]
        used = features.used
        mean = origin + masked_mean(values - origin[:, None], usable, 1)
        floor = features.floor + 8 * np.finfo(features.runs.sample.dtype).eps * abs(mean)
        deviations = select(usable, values - mean[:, None], 0)
        unit = frozen(abs(deviations).max(1) + floor)
        deviations, least = deviations / unit[:, None], xp.where(used, floor / unit, 1)

        def scaled(samples: Array, succeeded: Array) -> tuple[Array, Array]:
            found, is_usable = features.of_runs(samples, succeeded)
            return select(is_usable, (found - _over_runs(mean)) / _over_runs(unit), 0), is_usable

        def covariance(scatter: Array, freedom: Array, noise: Array) -> Array:
            # Contrasts among overlapping features are mostly noise and curvature. The others get no
            # ridge, since their contrasts may be all that tells two parameters apart.
            freedom = xp.maximum(freedom, 1)[:, None]
            ridge = (_RIDGE + _NOISE_RIDGE * noise) * used.sum(1)
            ridge = features.overlapping * ridge[:, None] / freedom
            plain = scatter / freedom[..., None] + diagonal_matrix(least**2)
            return plain * (1 + diagonal_matrix(ridge))

        scatter, freedom = deviations.mT @ deviations, usable.sum(1) - 1
        rough = frozen(inverse_root(covariance(scatter, freedom, 0 * freedom)))
        short, noise = _short_axes(axes, rough, *frozen(scaled(axes.samples, axes.succeeded)))
        sides = Sides.of(features.runs, points, short)

        sums, latest, is_usable, _ = _rounds(features, scaled, sides, rough, usable.any(1), effort)
        changes, spans = _changes(sums.total, sums.count, sides)
        freedom = freedom + sums.freedom
        pooled = covariance(scatter + sums.scatter, freedom, noise)
        whitener = inverse_root(pooled)
        # The variance of a weight, from the noise of the covariance and of the slopes.
        noise_share = _coarse(_noise_share(sums, sides, rough))
        variance = 1 / xp.maximum(freedom, 1) + noise_share / used.sum(1)
        return cls(
            features=features,
            mean=mean,
            unit=unit,
            spread=xp.sqrt(xp.linalg.diagonal(pooled)),
            whitener=whitener,
            jacobian=_pruned(whitener @ _slopes(short, changes, spans), whitener, variance),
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

    def value(self, parts: Parts) -> Array:
        return self.joint(parts.score) + xp.maximum(parts.misfit - self.ceiling, 0)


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


def _over_runs(per_member: Array) -> Array:
    return per_member[:, None, None, None]


def _rounds(
    features: Features, scaled: Scaled, sides: Sides, whitener: Array, wanted: Array, effort: int
) -> _Rounds:
    """Rounds of pairs, until their slopes are sharp enough."""
    count = max((_PAIRS // sides.spans.shape[1] + _PAIRS_PER_PARAMETER) // 10 * 10, 10) * effort
    tolerated = xp.where(features.follows_covariance, _COVARIANCE_NOISE, _TOLERATED_NOISE)

    def another(last: _Rounds, number: Numeric) -> _Rounds:
        numbers = Stream.PAIRS.numbers(number * count + xp.arange(count))
        found = _stream_pairs(features, scaled, sides, numbers, last.going)
        sums = _Sums(*map(xp.add, last.sums, _sums(*found, whitener), strict=True))
        is_noisy = _noise_share(sums, sides, whitener) > tolerated
        values, usable = select(last.going, found, (last.values, last.usable))
        return _Rounds(sums, values, usable.astype(bool), last.going & is_noisy)

    return bounded_loop(another, _Rounds(_Sums(), 0.0, False, wanted), _ROUNDS)


def _stream_pairs(
    features: Features, scaled: Scaled, sides: Sides, numbers: Array, wanted: Array
) -> tuple[Array, Array]:
    """The scaled features of (members, axes, 2, pairs), and whether each is usable."""
    members, size = sides.spans.shape
    vectors = xp.repeat(sides.vectors.reshape(members, 2 * size, -1), len(numbers), 1)

    def on_block(numbers: Array, vectors: Array) -> tuple[Array, Array]:
        draws = features.runs.draw(numbers, vectors.swapaxes(0, 1), wanted[:, None])
        values, usable = scaled(draws.samples[:, None, None], draws.succeeded[:, None, None])
        return values[:, 0, 0], usable[:, 0, 0]

    found = features.runs.stream(
        on_block, members, xp.tile(numbers, 2 * size), vectors.swapaxes(0, 1)
    )
    values, usable = (
        part.reshape(members, size, 2, len(numbers), *part.shape[2:]) for part in found
    )
    return values, usable


def _sums(values: Array, usable: Array, whitener: Array) -> _Sums:
    count = usable.sum(3)
    centred = select(usable, values - masked_mean(values, usable, 3)[:, :, :, None], 0)
    flat = centred.reshape(len(values), -1, values.shape[-1])
    differences = frozen(centred[:, :, 1] - centred[:, :, 0]) @ whitener.mT[:, None]
    # The two sides share their keys, so each counts half.
    freedom = xp.maximum(count - 1, 0).sum((1, 2)) / 2
    return _Sums(count, values.sum(3), flat.mT @ flat / 2, freedom, (differences**2).sum((2, 3)))


def _changes(total: Array, count: Array, sides: Sides) -> tuple[Array, Array]:
    """The change in the mean along each axis, and its span. θ stands in for a side that failed."""
    means = total / xp.maximum(count, 1)[..., None]
    return means[:, :, 1] - means[:, :, 0], (sides.reach * (count > 0)).sum(2)


def _noise_share(sums: _Sums, sides: Sides, whitener: Array) -> Array:
    """Of the squared changes along the axes."""
    signal = squared_norm(_changes(sums.total, sums.count, sides)[0] @ whitener.mT)
    noise = sums.noise / xp.maximum(sums.count.min(2), 1) ** 2
    return noise.sum(1) / xp.maximum(signal, 4).sum(1)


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


def _slopes(axes: Array, changes: Array, spans: Array) -> Array:
    return xp.linalg.solve(axes, changes / xp.where(spans > 0, spans, xp.inf)[..., None]).mT


def _short_axes(axes: Axes, whitener: Array, values: Array, usable: Array) -> tuple[Array, Array]:
    """Orthogonal steps of `_STEP` standard errors, judged by the few runs of `axes`; and the share
    of a run's noise that a common key leaves in a pair."""
    changes, spans = _changes(values.sum(3), usable.sum(3), axes.sides)
    jacobian = whitener @ _slopes(axes.axes, changes, spans)
    noise = _sums(values, usable, whitener).noise.mean(1) / (2 * (usable.shape[3] - 1))
    # In steps of an eighth, so that it stays put under a small change of θ.
    noise = xp.round(8 * xp.minimum(noise / (values.any((1, 2, 3)).sum(1) + 1), 1)) / 8
    step = _STEP * (1 + noise)[:, None, None]
    limits = xp.linalg.inv(axes.axes).mT / _MOST_GROWTH, xp.eye(spans.shape[1]) / LONGEST + 0 * step
    r_factor = ridge_qr(xp.concatenate([jacobian / step, *limits], 1))[1]
    return rounded_axes(xp.linalg.inv(r_factor).mT), noise
