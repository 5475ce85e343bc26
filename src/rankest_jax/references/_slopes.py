"""The slope of the features' mean in θ, from rounds of pairs on common keys."""

from collections.abc import Callable
from typing import NamedTuple, Self

from rankest_jax._backend.algebra import ridge_qr, squared_norm
from rankest_jax._backend.autodiff import frozen
from rankest_jax._backend.loops import bounded_loop
from rankest_jax._backend.namespace import masked_mean, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.features.automatic import Features
from rankest_jax.features.axes import Axes
from rankest_jax.features.pairs import LONGEST, Sides, rounded_axes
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
# All axes use the same few keys. In the covariance they count as so many at most, or with many
# parameters those keys would outweigh the extras.
_COUNTED_AXES = 6

type Scaled = Callable[[Array, Array], tuple[Array, Array]]
"""From runs and whether they succeeded to their features and whether those are usable."""


class PairSums(NamedTuple):
    """Of the features of pairs. The first two are for each side of each axis."""

    runs: Numeric = 0.0
    total: Numeric = 0.0
    scatter: Numeric = 0.0
    """Of each side about its own mean."""
    freedom: Numeric = 0.0
    noise: Numeric = 0.0

    @classmethod
    def of(cls, values: Array, usable: Array, whitener: Array) -> Self:
        runs = usable.sum(3)
        centred = select(usable, values - masked_mean(values, usable, 3)[:, :, :, None], 0)
        flat = centred.reshape(len(values), -1, values.shape[-1])
        differences = frozen(centred[:, :, 1] - centred[:, :, 0]) @ whitener.mT[:, None]
        # The two sides share their keys, so each counts half.
        weight = min(_COUNTED_AXES / values.shape[1], 1) / 2
        scatter, freedom = flat.mT @ flat * weight, xp.maximum(runs - 1, 0).sum((1, 2)) * weight
        return cls(runs, values.sum(3), scatter, freedom, (differences**2).sum((2, 3)))

    @property
    def changes(self) -> Array:
        """In the mean along each axis. θ stands in for a side that failed."""
        means = self.total / xp.maximum(self.runs, 1)[..., None]
        return means[:, :, 1] - means[:, :, 0]

    def slopes(self, axes: Array, sides: Sides) -> tuple[Array, Array]:
        """(members, features, p), and the span of each axis."""
        spans = (sides.reach * (self.runs > 0)).sum(2)
        along = self.changes / xp.where(spans > 0, spans, xp.inf)[..., None]
        return xp.linalg.solve(axes, along).mT, spans

    def noise_share(self, whitener: Array) -> Array:
        """Of the squared changes along the axes."""
        signal = squared_norm(self.changes @ whitener.mT)
        noise = self.noise / xp.maximum(self.runs.min(2), 1) ** 2
        return noise.sum(1) / xp.maximum(signal, 4).sum(1)


class Rounds(NamedTuple):
    sums: PairSums
    values: Numeric
    """Those of the last round."""
    usable: Numeric
    going: Array


def short_axes(axes: Axes, whitener: Array, values: Array, usable: Array) -> tuple[Array, Array]:
    """Orthogonal steps of `_STEP` standard errors, judged by the few runs of `axes`; and the share
    of a run's noise that a common key leaves in a pair."""
    sums = PairSums.of(values, usable, whitener)
    slopes, spans = sums.slopes(axes.axes, axes.sides)
    noise = sums.noise.mean(1) / (2 * (usable.shape[3] - 1))
    # In steps of an eighth, so that it stays put under a small change of θ.
    noise = xp.round(8 * xp.minimum(noise / (values.any((1, 2, 3)).sum(1) + 1), 1)) / 8
    step = _STEP * (1 + noise)[:, None, None]
    limits = xp.linalg.inv(axes.axes).mT / _MOST_GROWTH, xp.eye(spans.shape[1]) / LONGEST + 0 * step
    r_factor = ridge_qr(xp.concatenate([whitener @ slopes / step, *limits], 1))[1]
    return rounded_axes(xp.linalg.inv(r_factor).mT), noise


def pair_rounds(
    features: Features, scaled: Scaled, sides: Sides, whitener: Array, wanted: Array, effort: int
) -> Rounds:
    """Rounds of pairs, until their slopes are sharp enough."""
    count = max((_PAIRS // sides.spans.shape[1] + _PAIRS_PER_PARAMETER) // 10 * 10, 10) * effort
    tolerated = xp.where(features.follows_covariance, _COVARIANCE_NOISE, _TOLERATED_NOISE)

    def another(last: Rounds, number: Numeric) -> Rounds:
        numbers = Stream.PAIRS.numbers(number * count + xp.arange(count))
        found = _stream_pairs(features, scaled, sides, numbers, last.going)
        sums = PairSums(*map(xp.add, last.sums, PairSums.of(*found, whitener), strict=True))
        is_noisy = sums.noise_share(whitener) > tolerated
        values, usable = select(last.going, found, (last.values, last.usable))
        return Rounds(sums, values, usable.astype(bool), last.going & is_noisy)

    return bounded_loop(another, Rounds(PairSums(), 0.0, False, wanted), _ROUNDS)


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
