"""Where in the box to start, from a few hundred single runs.

A scan of the box picks separate places whose runs look roughly like the data. Around each, a cloud
of θ then closes in: θ is regressed on the rough features of its runs, and the next cloud is drawn
around the prediction for the data, as in ensemble Kalman inversion.
"""

import itertools
from typing import NamedTuple, Self

import numpy as np

from rankest_jax._backend.algebra import (
    finite,
    first_positive,
    fixed_noise,
    matvec,
    spread_points,
    squared_norm,
)
from rankest_jax._backend.least_squares import boxed_step
from rankest_jax._backend.loops import iterate, loop, replaced
from rankest_jax._backend.namespace import masked_mean, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.search.regression import regress
from rankest_jax.simulation.rough import HANDFUL, compressed, grouped, rough_features
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream

# The points of a light scan, and the factor for a thorough one.
_SCAN, _SCAN_PER_PARAMETER, _LONGEST_SCAN, _THOROUGH = 60, 30, 300, 3
# With a constraint, so many times more points are tried for it.
_SPARE = 8
_CLOUD, _CLOUD_PER_PARAMETER, _ROUNDS = 36, 8, 30
# A cloud has so many times the variance of the last prediction's error.
_INFLATION = 1.7
# It has settled once its prediction leaves this share of its variance in every direction.
_SETTLED = 0.3
# As a share of the box: the widest that a cloud gets.
_WIDEST = 0.3
_SHARES = np.array([0.005, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995])


class Candidates(NamedTuple):
    points: Array
    unlikeness: Array
    """Above 1 where the data is untypical of the runs around each, and infinite for none."""
    roots: Array
    """Of each cloud's covariance."""


class _Clouds(NamedTuple):
    candidates: Candidates
    rounds: Array
    going: Array


class _Seeds(NamedTuple):
    places: Array
    crowding: Array
    """For each point of the scan, how many seeds are near it."""
    count: Numeric
    going: Numeric


class _Observed(NamedTuple):
    """An excerpt of one table of the data, and the centre and spread of each of its columns."""

    values: Array
    centre: Array
    spread: Array
    knots: Array
    """Quantiles of each group of its values, in those units."""

    @classmethod
    def of(cls, values: Array) -> Self:
        ordered, length = xp.sort(values, axis=-1), values.shape[-1]
        low, centre, high = (ordered[:, [int(share * length)]] for share in (0.1, 0.5, 0.9))
        extent = ordered[:, -1:] - ordered[:, :1]
        spread = first_positive((high - low) / 2.56, extent / 4, abs(centre) / 100, 1)
        pooled = xp.sort(grouped((values - centre) / spread), axis=-1)
        return cls(values, centre, spread, pooled[:, (_SHARES * pooled.shape[1]).astype(int)])

    def features(self, values: Array, usable: Array) -> tuple[Array, Array]:
        """For (members, runs), by how much the rough features and the cells exceed the data's.

        Scales follow the runs, so that most of them lie where `compressed` is linear.
        """

        def typical(gaps: Array) -> Array:
            return xp.exp(masked_mean(xp.log(abs(gaps) + 1e-3 * self.spread), usable, 1))[:, None]

        gaps, offsets = values - self.values, values - self.centre
        cells = compressed(gaps / (3 * typical(gaps))).reshape(*usable.shape, -1)
        scale = xp.maximum(3 * typical(offsets).mean(-1, keepdims=True), self.spread)
        own = xp.broadcast_to(self.values - self.centre, offsets[:, :1].shape)
        both = xp.concatenate([own, offsets], 1)
        features = [
            *rough_features(compressed(both / scale)),
            self._bins(grouped(both / self.spread)),
        ]
        features = xp.concatenate(features, -1)
        return finite(features[:, 1:] - features[:, :1]).astype(float), finite(cells)

    def _bins(self, values: Array) -> Array:
        """The share of values between each two knots, smoothed. Near the data these are sharpest.

        Shares above each knot would be so alike that the regression's ridge hid their contrasts.
        """
        gaps = self.knots[:, 2:] - self.knots[:, :-2]
        knots, rates = self.knots[:, 1:-1, None], 2 / first_positive(gaps, 1)[..., None]
        above = [
            xp.clip((values - knots[:, k]) * rates[:, k], -1, 1).mean(-1)
            for k in range(gaps.shape[1])
        ]
        return xp.concatenate([low - high for low, high in itertools.pairwise(above)], -1)


def cloud_count(size: int) -> int:
    """With many parameters every cloud spans the box, and more of them would add nothing."""
    return min(2 + 2 * size, 8) if size <= 8 else 2


def locate(
    runs: Runs, data: Array, centre: Array | None, attempt: Numeric, effort: Numeric
) -> Candidates:
    """Places where runs look like the data. Along an infinite range, only near `centre`.

    An `effort` of 0 makes no run, 1 follows the best place of a light scan, and 2 is thorough.
    """
    observed = list(map(_Observed.of, runs.model.output.excerpts(data)))
    box = runs.space.near(centre)
    points, distances = _scan(runs, observed, box, attempt, effort)
    size, count = points.shape[1], cloud_count(points.shape[1])
    width = min(0.7 * (_SCAN + _SCAN_PER_PARAMETER * size) ** (-1 / size), _WIDEST)
    places = _separate(points, distances, count, 1.5 * width)
    going = xp.isfinite(distances[places]) & ((xp.arange(count) == 0) | (effort > 1))
    roots = xp.broadcast_to(width * xp.eye(size), (count, size, size))
    start = _Clouds(Candidates(points[places], xp.full(count, xp.inf), roots), 0 * places, going)

    def close_in(last: _Clouds, index: Array) -> _Clouds:
        return _close_in(runs, observed, last, (attempt * count + index) * _ROUNDS + last.rounds)

    limit = runs.members_at_once(_CLOUD + _CLOUD_PER_PARAMETER * size)
    found = iterate(close_in, start, xp.arange(count), limit=limit).candidates
    return found._replace(unlikeness=xp.where(going, xp.minimum(found.unlikeness, 1e6), xp.inf))


def _compared(
    runs: Runs, observed: list[_Observed], numbers: Array, points: Array, wanted: Array
) -> tuple[Array, Array, Array]:
    """For one run at each of (members, runs) points: its features and its cells, as their excess
    over the data's, and whether it succeeded."""

    def on_block(numbers: Array, points: Array, wanted: Array) -> tuple[list[Array], Array]:
        draws = runs.draw(numbers.T, runs.space.vector(points.swapaxes(0, 1)), wanted.T)
        return runs.model.output.excerpts(draws.samples), draws.succeeded

    tables, usable = runs.stream(on_block, len(points), numbers.T, points.swapaxes(0, 1), wanted.T)
    found = [own.features(values, usable) for own, values in zip(observed, tables, strict=True)]
    features, cells = (xp.concatenate(parts, -1) for parts in zip(*found, strict=True))
    return features, cells, usable


def _scan(
    runs: Runs,
    observed: list[_Observed],
    box: tuple[Array, Array],
    attempt: Numeric,
    effort: Numeric,
) -> tuple[Array, Array]:
    """Points from all over the box, and how unlike the data a run at each is."""
    size = len(box[0])
    light = min(_SCAN + _SCAN_PER_PARAMETER * size, _LONGEST_SCAN)
    count = _THOROUGH * light
    shares = spread_points(count * (_SPARE if runs.feasible else 1), size)
    points = box[0] + (box[1] - box[0]) * ((shares + 0.381966 * attempt) % 1)
    points = runs.model.box.coding.folded(points)
    if runs.feasible:
        points = xp.vstack([runs.space.point(xp.asarray(runs.model.stand_in)), points])
        points = points[xp.argsort(~runs.feasible(points), stable=True)[:count]]
    wanted = xp.arange(count) < xp.where(effort > 1, count, light * effort)
    numbers = Stream.SCAN.numbers(attempt * count + xp.arange(count))
    distances = _distances(*_compared(runs, observed, numbers[None], points[None], wanted[None]))
    return points, distances[0]


def _distances(features: Array, cells: Array, usable: Array) -> Array:
    centred = features - masked_mean(features, usable, 1)[:, None]
    spread = masked_mean(abs(centred), usable, 1)[:, None] + 1e-9
    distances = xp.log1p(3 * abs(features) / spread).mean(-1) + xp.log1p(6 * abs(cells)).mean(-1)
    return xp.where(usable, distances, xp.inf)


def _separate(points: Array, distances: Array, count: int, apart: float) -> Array:
    """The places of `count` points, each the best of those that are not near an earlier one."""

    def take(last: _Seeds) -> _Seeds:
        place = xp.where(last.crowding == last.crowding.min(), distances, xp.inf).argmin()
        gaps = abs(points - points[place]).max(1)
        crowding = last.crowding + (gaps < apart) + (gaps == 0)
        return _Seeds(
            replaced(last.places, last.count, place),
            crowding,
            last.count + 1,
            last.count + 1 < count,
        )

    crowding = xp.where(xp.isfinite(distances), 0, 3 * count)
    return loop(take, _Seeds(xp.zeros(count, int), crowding, 0, True)).places


def _close_in(runs: Runs, observed: list[_Observed], last: _Clouds, serial: Array) -> _Clouds:
    (centres, _, roots), size = last.candidates, last.candidates.points.shape[1]
    count = _CLOUD + _CLOUD_PER_PARAMETER * size
    noise = xp.asarray(fixed_noise().standard_normal((4, count, size)))[serial % 4]
    points, design = _cloud(centres, roots, noise, runs.space.box)
    numbers = Stream.CLOUDS.numbers(serial[:, None] * count + xp.arange(count))
    features, cells, usable = _compared(
        runs, observed, numbers, points, xp.ones(numbers.shape, bool)
    )
    fitted = regress(design, features, cells, usable, cells.shape[-1] <= HANDFUL)

    inverse, (low, high) = xp.linalg.inv(roots), runs.space.box
    step = boxed_step(
        30 * fitted.prediction,
        30 * inverse,
        xp.minimum(low - centres, 0),
        xp.maximum(high - centres, 0),
    )
    nearest = points[xp.arange(len(points)), fitted.distances.argmin(1)]
    is_lost = usable.sum(1) < size + 4
    is_blocked = is_lost | ~runs.model.allows(runs.space.vector(centres + step))
    following = select(is_blocked, select(usable.any(1), nearest, centres), centres + step)

    move = matvec(inverse, following - centres)
    error = select(is_lost, 0.1 * xp.eye(size)[None], fitted.covariance)
    shape = _INFLATION * error + move[:, None] * move[..., None] / 8 + 1e-3 * xp.eye(size)
    roots = _narrowed(roots @ xp.linalg.cholesky(shape))
    # The least eigenvalue of a sample covariance falls short by this factor.
    chance = (1 - (size / count) ** 0.5) ** 2
    is_settled = (xp.linalg.eigvalsh(error)[:, 0] > _SETTLED * chance) & (
        squared_norm(move) < 2 * size
    )
    going = ~(is_settled & ~is_lost) & (last.rounds + 1 < xp.where(is_lost, 4, _ROUNDS))
    return _Clouds(Candidates(following, fitted.unlikeness, roots), last.rounds + 1, going)


def _cloud(
    centres: Array, roots: Array, noise: Array, box: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Points of the box around the centres, and their offsets in units of the clouds."""
    (low, high), here, offsets = box, centres[:, None], noise @ roots.mT
    mirrored = xp.clip(high - abs(high - low - abs(here + offsets - low)), low, high)
    mirrored = xp.where((here + offsets < low) | (here + offsets > high), mirrored, here + offsets)
    # A mirror image would leave a thin cloud. Such a point is turned back along its own line.
    room = xp.where(offsets < 0, high - here, here - low)
    share = xp.minimum((room / (abs(offsets) + 1e-30)).min(-1, keepdims=True), 1)
    inverse = xp.linalg.inv(roots).mT
    stays = squared_norm((mirrored - here) @ inverse) < 2 * squared_norm(noise) + 2
    points = select(stays, mirrored, here - share * offsets)
    return points, (points - here) @ inverse


def _narrowed(roots: Array) -> Array:
    """With no direction wider than `_WIDEST`. The thin ones are left exactly as they are."""
    left, widths, _ = xp.linalg.svd(roots)
    return roots + (left * (xp.minimum(_WIDEST / widths, 1) - 1)[:, None]) @ left.mT @ roots
