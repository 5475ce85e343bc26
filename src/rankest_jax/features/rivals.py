"""Rivals: other θ whose runs differ from θ's in a way that no score at θ points to.

A score is local. It levels off a few steps from a change point, and knows nothing of another
frequency. So each parameter takes steps of doubling length, until its runs plainly differ. Where
they never do, further rivals are scattered over that range. What a rival changes in the cells is
its *template*, and a data set that matches one too well pays a penalty in Z.
"""

import functools
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.algebra import matvec, normalised, ridge_qr, squared_norm
from rankest_jax._backend.loops import iterate, loop, may_hold, only_if, replaced
from rankest_jax._backend.namespace import masked_mean, rows_of, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.features.axes import Axes
from rankest_jax.features.directed import Directed
from rankest_jax.features.pairs import lone_steps
from rankest_jax.simulation.rough import turned
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream
from rankest_jax.simulation.structure import Cells, squared_mean

_MOST_CELLS, _MOST_PARAMETERS = 2**14, 16
_SHORTEST, _DOUBLINGS, _KEYS = 0.25, 10, 4
# After so many rounds, a step that still changes nothing grows by this factor.
_PATIENCE, _HASTE = 3, 8
_SCATTERED, _SCATTER_ROUNDS, _SCATTER_KEYS = 64, 8, 2
# Squared changes in the cells, in standard errors: one that is plain, one that shows that the
# axes bend, and the least that a template must hold beyond the score.
_PLAIN, _BENT, _NOVEL = 150, 0.5, 2
# A template must also hold this share of its rival's distance, which in a smooth model none does.
_NOVEL_SHARE = 0.25
# Twice the log likelihood ratio of a rival counts from here on; or from there, if it moves the
# parameter that a test is aimed at.
_SLACK, _AIMED_SLACK = 7, 1
# Scattering goes on while more than this share of the rivals have a template.
_FRUITFUL = 0.1
_FURTHEST = 5


class Rivals(NamedTuple):
    """Arrays have the shape (members, rivals, ...). The steps come first, round by round."""

    cells: Cells
    points: Array
    templates: Array
    """A run at θ matches each with a standard deviation of 1, or it is zero."""
    offsets: Array
    """The mean match of such a run."""
    distances: Array
    """That of a run at the rival itself, and next its variance."""
    variances: Array
    slack: Array
    going: Array

    @classmethod
    def none(cls, cells: Cells, points: Array, going: Array) -> Self:
        members, size = points.shape
        count = _DOUBLINGS * 2 * size + _SCATTER_ROUNDS * _SCATTERED
        templates = xp.zeros((members, count, 2 * cells.centre[0].size), cells.centre.dtype)
        points, zeros = points[:, None].repeat(count, 1), templates[..., 0]
        return cls(cells, points, templates, zeros, zeros, zeros, zeros + _SLACK, going)

    @property
    def found(self) -> Array:
        return self.distances.any(-1)

    def aimed_at(self, slopes: Array) -> Self:
        """For a test of the quantity with those slopes in θ."""
        shares = xp.tile(normalised(slopes)[0] ** 2, 2 * _DOUBLINGS)
        shares = xp.pad(shares, [(0, 0), (0, _SCATTER_ROUNDS * _SCATTERED)])
        return self._replace(slack=_SLACK + (_AIMED_SLACK - _SLACK) * shares)

    def gains(self, values: Array) -> tuple[Array, Array]:
        """For one data set: how far each rival gains on θ beyond chance, and its match.

        A step gains twice its log likelihood ratio, as a linear discriminant has it. Scattered
        rivals are many, and each also stands for its multiples.
        """
        terms = _terms(self.cells(values))
        matches = matvec(self.templates, terms.reshape(*terms.shape[:-2], -1)) - self.offsets
        ratios = 2 * self.distances * (2 * matches - self.distances) / (1 + self.variances)
        is_step = np.arange(matches.shape[-1])[::-1] >= _SCATTER_ROUNDS * _SCATTERED
        chance = 2 * xp.log(1 + ((self.distances > 0) & ~is_step).sum(-1, keepdims=True))
        return xp.where(is_step, ratios, matches**2 - chance + _SLACK / 2) - self.slack, matches

    def reach(self, values: Array, points: Array) -> Array:
        """(members, 2, p): how far each parameter may fall and rise from θ's `points`, before
        steps fit that data set plainly worse. It is infinite where none does."""
        shape = len(points), _DOUBLINGS, 2, points.shape[1]
        lengths = abs(self.points - points[:, None]).sum(2)
        losses, lengths, distances = (
            part[:, : math.prod(shape[1:])].reshape(shape)
            for part in (-self.gains(values)[0] - self.slack, lengths, self.distances)
        )
        plausible = xp.where((distances > 0) & (losses < _SLACK), lengths, 0).max(1)
        is_beyond = (losses >= _SLACK) & (lengths > plausible[:, None])
        # A loss grows at most with the square of a step.
        crossings = lengths * xp.sqrt(_SLACK / xp.maximum(losses, _SLACK))
        return xp.maximum(xp.where(is_beyond, crossings, xp.inf).min(1), plausible)

    def __call__(self, values: jax.Array) -> jax.Array:
        """The penalty."""
        return jnp.maximum(self.gains(values)[0].max(), 0)


class _Surroundings(NamedTuple):
    point: Array
    steps: Array
    """For each parameter, with the others held fixed."""
    directed: Directed
    pilot: Array
    """The values of runs at θ."""


class _Tried(NamedTuple):
    """Rivals along axis 0."""

    points: Array
    templates: Array
    """As long as the part of the distance that is neither noise nor seen by the score."""
    variances: Array
    """Of a match with the template at the rival, over that at θ."""
    distances: Array
    """Squared, in standard errors."""


class _Rounds(NamedTuple):
    tried: _Tried
    """With the rounds along a further axis in front."""
    count: Numeric
    going: Array

    @classmethod
    def none(cls, runs: Runs, point: Array, shape: tuple[int, int], going: Array) -> Self:
        templates = xp.zeros((*shape, 2 * runs.sample.size), runs.sample.dtype)
        return cls(
            _Tried(point + xp.zeros((*shape, 1)), templates, *xp.ones((2, *shape))), 0, going
        )

    def after(self, fresh: _Tried, going: Array) -> Self:
        tried = (replaced(old, self.count, new) for old, new in zip(self.tried, fresh, strict=True))
        going &= self.count + 1 < len(self.tried.points)
        return type(self)(_Tried(*tried), self.count + 1, going)


def find_rivals(
    runs: Runs, points: Array, axes: Axes, directed: Directed, pilot: Array, wanted: Array
) -> Rivals | None:
    """On the host this is None if no member has any."""
    is_small = runs.sample.size <= _MOST_CELLS and points.shape[1] <= _MOST_PARAMETERS
    if runs.table.is_derived or not (is_small and may_hold(wanted)):
        return None
    going = wanted & (axes.faintest[0] | (axes.signs[0].bends.max(1) > _BENT))
    if not may_hold(going):
        return None
    steps = lone_steps(axes.axes)
    start, learn = Rivals.none(directed.cells, points, going), functools.partial(_learn, runs)
    around = _Surroundings(points, steps, directed, pilot)
    rivals = only_if(going, lambda: iterate(learn, start, around, limit=1), start)
    return rivals if may_hold(rivals.found) else None


def _terms(residuals: Array) -> Array:
    """(..., 2, cells): how high each cell is and how far out, scaled for normal noise."""
    flat = xp.clip(residuals.reshape(*residuals.shape[:-2], -1), -_FURTHEST, _FURTHEST)
    return xp.stack([flat, 1.66 * abs(flat)], -2)


def _learn(runs: Runs, last: Rivals, around: _Surroundings) -> Rivals:
    """For one member."""
    steps = _doubled(runs, around, last.going[0])
    points, templates, variances, _ = (
        xp.concatenate([part.reshape(-1, *part.shape[2:]) for part in parts])
        for parts in zip(steps, _scattered(runs, around, steps.points), strict=True)
    )
    pilot = _terms(last.cells.residuals(around.pilot))[0].reshape(-1, templates.shape[1])
    # The pilot set each cell's centre, so its own matches vary a little too little.
    matches = pilot @ templates.T
    spread = matches.std(0) * (1 + 1 / len(pilot))
    scale = xp.where(spread > 1e-5, 1 / xp.maximum(spread, 1e-5), 0)
    return last._replace(
        points=points[None],
        templates=(templates * scale[:, None])[None],
        offsets=(matches.mean(0) * scale)[None],
        distances=(squared_norm(templates) * scale)[None],
        variances=variances[None],
        going=last.going & False,
    )


def _moves(around: _Surroundings) -> Array:
    """A step to either side in each parameter."""
    return xp.concatenate([-xp.diag(around.steps[0]), xp.diag(around.steps[0])])


def _doubled(runs: Runs, around: _Surroundings, wanted: Array) -> _Tried:
    (point,), box, moves = around.point, runs.space.near(around.point[0]), _moves(around)

    def double(last: _Rounds) -> _Rounds:
        latest = rows_of(last.tried, xp.maximum(last.count - 1, 0))
        is_idle = (last.count > _PATIENCE) & (latest.distances < 1)
        longer = (latest.points - point) * xp.where(is_idle, _HASTE, 2)[:, None]
        ahead = point + select(last.going, xp.where(last.count == 0, _SHORTEST * moves, longer), 0)
        fresh = _try(runs, around, xp.clip(ahead, *box), last.going, _KEYS)
        is_alike = last.going & (fresh.distances < _PLAIN)
        return last.after(fresh, is_alike & (fresh.points == ahead).all(1))

    going = wanted & xp.ones(len(moves), bool)
    return loop(double, _Rounds.none(runs, point, (_DOUBLINGS, len(moves)), going)).tried


def _scattered(runs: Runs, around: _Surroundings, reached: Array) -> _Tried:
    """Rounds of rivals over the ranges that steps `reached` whole, while they show something new.

    The other parameters stay near θ. The first round moves each in turn to see what helps, as an
    amplitude must leave 0 for its frequency to show.
    """
    (point,), (low, high) = around.point, runs.space.near(around.point[0])
    nearest, furthest = reached.min((0, 1)), reached.max((0, 1))
    is_flat, turns = (nearest <= low) & (furthest >= high), np.arange(_SCATTERED) % (2 * len(point))
    near = xp.clip(point + 2 * _moves(around)[turns], nearest, furthest)
    # The first coordinates of a Halton sequence are the most even.
    order = xp.argsort(xp.argsort(~is_flat, stable=True))
    shares = xp.asarray(_halton(_SCATTER_ROUNDS * _SCATTERED, len(point)))[:, order]
    places = low + (high - low) * shares.reshape(_SCATTER_ROUNDS, _SCATTERED, -1)

    def scatter(last: _Rounds) -> _Rounds:
        best = near[squared_norm(last.tried.templates[0]).argmax()]
        points = xp.where(is_flat, places[last.count], xp.where(last.count == 0, near, best))
        fresh = _try(runs, around, points, xp.ones(_SCATTERED, bool), _SCATTER_KEYS)
        return last.after(fresh, fresh.templates.any(1).mean() > _FRUITFUL * (last.count > 0))

    first = _Rounds.none(runs, point, (_SCATTER_ROUNDS, _SCATTERED), is_flat.any())
    return loop(scatter, first).tried


@functools.cache
def _halton(count: int, dimension: int) -> np.ndarray:
    primes = [n for n in range(2, 4 * _MOST_PARAMETERS) if all(n % d for d in range(2, n))]
    bases = np.array(primes[:dimension], float)[:, None]
    powers = bases ** np.arange(count.bit_length())
    return (np.arange(1, count + 1)[:, None, None] // powers % bases / (powers * bases)).sum(2)


def _try(runs: Runs, around: _Surroundings, points: Array, wanted: Array, keys: int) -> _Tried:
    """Those rivals, from runs that share their keys with θ's."""
    vectors = runs.space.vector(xp.vstack([around.point, points]))[:, None]
    numbers = Stream.RIVALS.numbers(xp.arange(keys))
    samples, succeeded, _ = runs.draw(numbers, vectors, xp.append(True, wanted)[:, None])
    cells, level, spread, _ = rows_of(around.directed, 0)
    terms = _terms(cells(turned(samples, runs.sample.shape))).swapaxes(1, 2)
    changes, paired = terms[1:] - terms[0], (succeeded[1:] & succeeded[0])[:, None].repeat(2, 1)
    distances = xp.where(paired.any((1, 2)), squared_mean(changes, paired).sum(1), xp.inf)

    seen = ridge_qr(100 * xp.stack([level, spread]).reshape(2, len(level), -1).mT)[0]
    templates = _novel(changes - changes @ seen @ seen.mT, paired, distances)
    weights, variances = templates[:, 0] ** 2, terms[:, 0].var(1) + 0.2
    ratios = (xp.vecdot(weights, variances[1:]) + 1e-9) / (weights @ variances[0] + 1e-9)
    flat = templates.reshape(len(points), -1).astype(samples.dtype)
    return _Tried(points, flat, ratios.clip(0.25, 4), distances)


def _novel(changes: Array, paired: Array, distances: Array) -> Array:
    """Templates from the changes of (rivals, 2, keys, cells) that the score does not see."""
    means, signal = masked_mean(changes, paired, 2), squared_mean(changes, paired)
    # Levels and spreads each count by the share of their change that is no noise.
    kept = xp.clip(signal / (squared_norm(means) + 1e-9), 0, 1)
    is_novel = (signal * kept).sum(1) > xp.maximum(_NOVEL, _NOVEL_SHARE * distances)
    return select(is_novel, means * kept[..., None], 0)
