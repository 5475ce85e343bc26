"""The walk to one exact end, by secant steps on the aimed test.

It goes outward with the other parameters at their best fit, until the data's Z meets the threshold.
That setting need not be the most favourable one. So it then tests to either side, and goes on from
there if that gains much. A *gap* is √Z − √threshold: how many standard errors outside θ lies.
"""

from typing import NamedTuple, Self

from rankest_jax._backend.algebra import matvec, squared_norm
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array
from rankest_jax.search.frame import Frame
from rankest_jax.search.readings import Reading, Statistic
from rankest_jax.simulation.runs import Runs

_MOST_TESTS, _MOST_RESTARTS = 24, 1
# As shares of an end's distance from its mode: the longest step that needs no further test, the
# narrowest bracket, and the gain to one side that is worth following.
_CLOSE, _NARROW, _WORTHWHILE = 0.1, 0.06, 0.15
# In standard errors, with up to so many other parameters.
_SIDEWAYS, _FEW_OTHERS = 1.3, 5
# A test bounds the end only if moving the other parameters could not lower Z by more than this.
_SETTLED = 0.4
# Ties and failed runs can make the threshold 0 or infinite, but the walk needs a scale.
_RADII = (0.5, 10)
_OUTWARD, _FIRST_SIDE, _SECOND_SIDE = range(3)


class Walk(NamedTuple):
    point: Array
    """Where the next test is made."""
    phase: Array
    inner: Array
    """The greatest height that was accepted, and the least beyond it that was rejected."""
    outer: Array
    edge: Array
    """Where the way outward ends, as far as is known."""
    best: Array
    """The furthest end that a test to one side suggested."""
    last_point: Array
    """Of the last θ on the way outward that could be tested."""
    last_height: Array
    last_gap: Array
    slope: Array
    """Of the gap, in the height."""
    second_side: Array
    first_side_end: Array
    restarts: Array
    is_met: Array
    """Whether any test came near accepting."""
    is_untestable: Array
    pvalue: Array
    tests: Array
    going: Array

    @classmethod
    def from_mode(
        cls, mode: Array, height: Array, point: Array, edge: Array, radius: float
    ) -> Self:
        """From a `mode` of that `height`, with a first test at `point` and a guessed `edge`."""
        zero = 0 * height
        return cls(
            point=point,
            phase=zero.astype(int) + _OUTWARD,
            inner=height,
            outer=zero + xp.inf,
            edge=edge,
            best=height,
            last_point=mode,
            last_height=height,
            last_gap=zero - radius,
            slope=zero,
            second_side=mode,
            first_side_end=zero,
            restarts=zero.astype(int),
            is_met=zero > 0,
            is_untestable=zero > 0,
            pvalue=zero,
            tests=zero.astype(int),
            going=zero == 0,
        )


class _Place(NamedTuple):
    """The latest test, as the walk sees it."""

    reading: Reading
    height: Array
    distance: Array
    """The height above the mode's."""
    across: Array
    """The move to the other parameters' best fit."""
    gap: Array
    """As it would be after that move."""
    radius: Array
    """The accepted set's half-width, in standard errors."""
    is_settled: Array


class _Proposal(NamedTuple):
    height: Array
    slope: Array
    is_close: Array
    """Whether the edge is so near that it needs no test."""
    is_narrow: Array
    """Whether the bracket has closed."""


def advance(
    runs: Runs, last: Walk, reading: Reading, height: Array, distance: Array, statistic: Statistic
) -> Walk:
    """Take in the `reading` at `last.point`."""
    here, is_side = _place(runs, last, reading, height, distance, statistic), last.phase != _OUTWARD
    # A side that reaches much further becomes the start of a new way outward.
    from_side = height - xp.clip(here.gap / (last.slope + 1e-30), -distance / 2, distance)
    restart = is_side & (from_side > last.edge + _WORTHWHILE * distance)
    restart &= last.restarts < _MOST_RESTARTS
    fresh = last._replace(outer=0 * height + xp.inf, last_height=height, restarts=last.restarts + 1)
    outward = _outward(runs, _bracketed(select(restart, fresh, last), here), here)
    following = select(is_side & ~restart, _after_side(last, from_side), outward)

    is_accepted = reading.is_testable & (reading.value <= reading.threshold)
    return following._replace(
        inner=xp.where(is_accepted, xp.maximum(following.inner, height), following.inner),
        is_met=last.is_met | (here.gap < 0.3),
        pvalue=xp.maximum(last.pvalue, reading.pvalue * reading.is_testable),
        tests=last.tests + 1,
        going=following.going & (last.tests + 1 < _MOST_TESTS),
    )


def _place(
    runs: Runs, last: Walk, reading: Reading, height: Array, distance: Array, statistic: Statistic
) -> _Place:
    # To one side, and after a restart, the other parameters are off their best fit on purpose.
    across = select((last.phase != _OUTWARD) | (last.restarts > 0), 0, reading.across)
    recoverable = _recoverable(runs, reading.frame, across, statistic)
    radius = xp.clip(xp.sqrt(reading.threshold), *_RADII)
    gap = xp.sqrt(xp.maximum(reading.value - recoverable, 0)) - xp.sqrt(reading.threshold)
    gap = xp.clip(xp.where(xp.isnan(gap), -radius, gap), -radius, 3 * radius)
    gap = xp.where(reading.is_testable, gap, 3 * radius)
    # Every third test counts regardless, so that a walk whose moves never settle still ends.
    is_settled = (recoverable < _SETTLED) | (last.tests % 3 == 2)
    return _Place(reading, height, distance, across, gap, radius, is_settled)


def _recoverable(runs: Runs, frame: Frame, across: Array, statistic: Statistic) -> Array:
    """How much of Z an allowed move across the aim would take away."""
    shift = matvec(frame.r_factor, frame.moved(runs, across[:, None])[:, 0] - frame.point)
    squares = squared_norm(xp.stack([across, across - shift]))
    before, after = statistic.cost(squares)
    return xp.maximum(before - after, 0)


def _bracketed(last: Walk, here: _Place) -> Walk:
    is_inside = here.gap <= 0
    inner = xp.where(is_inside & here.is_settled, xp.maximum(last.inner, here.height), last.inner)
    outer = xp.where(~is_inside & here.is_settled, xp.minimum(last.outer, here.height), last.outer)
    return last._replace(inner=inner, outer=xp.where(outer < inner, xp.inf, outer))


def _slope(last: Walk, here: _Place) -> Array:
    """The secant through the last two tests. It is noisy, so it stays near the chord."""
    chord = xp.maximum(here.gap + here.radius, 0.1 * here.radius) / here.distance
    run = here.height - last.last_height
    is_apart = abs(run) > _CLOSE * here.distance
    secant = (here.gap - last.last_gap) / xp.where(is_apart, run, 1)
    return xp.where(is_apart, xp.clip(secant, chord / 4, 2 * chord), chord)


def _proposal(last: Walk, here: _Place) -> _Proposal:
    """A secant step towards the edge, or the middle of the bracket where that cannot be trusted."""
    slope, distance, stride = _slope(last, here), here.distance, here.reading.frame.stride
    step = xp.clip(-here.gap / slope, -0.6 * distance, distance + stride)
    tolerance = _CLOSE * xp.where(last.tests > 0, 1, 0.6) / (2 if last.point.shape[1] == 1 else 1)
    # With ties the gap moves in jumps, so only a bracket can end the walk.
    is_close = (abs(step) < tolerance * distance) & here.is_settled & ~here.reading.has_ties
    narrowest = xp.maximum(_NARROW * distance, 0.02 * stride * here.reading.is_testable)
    is_narrow = last.outer - last.inner < narrowest

    least = xp.where(is_close, 0, 0.8 * _NARROW * distance)
    height = here.height + xp.where(here.gap <= 0, step.clip(least), step.clip(max=-least))
    is_guided = (last.inner < height) & (height < last.outer) & (here.gap < 2 * here.radius)
    is_guided &= (last.tests < 4) | (last.tests % 2 == 1)
    middle = (last.inner + last.outer) / 2
    height = xp.where(is_guided | is_close | xp.isinf(last.outer), height, middle)
    height = xp.where(is_narrow & ~is_close, last.outer, height)
    return _Proposal(height, slope, is_close, is_narrow)


def side_step(others: int) -> float:
    """How far to each side of the other parameters' best fit to test, in standard errors.

    Each of them puts the true θ one more squared error away. Many together fit much of the noise,
    so that at their best fit a test would reject the true size of that noise.
    """
    return (_SIDEWAYS**2 + max(others - _FEW_OTHERS, 0)) ** 0.5


def _ahead_and_beside(runs: Runs, here: _Place, height: Array) -> Array:
    """(members, 3, p): the best fit at that height, and a point to either side of it."""
    frame, size = here.reading.frame, here.across.shape[1]
    excess = xp.maximum(xp.sqrt(squared_norm(here.across) / (9 + size)), 1)
    move = frame.rise(height - here.height) + here.across / excess[:, None]
    sideways = side_step(size - 1) * here.reading.side
    return frame.moved(runs, xp.stack([move, move + sideways, move - sideways], 1))


def _retraced(last: Walk, here: _Place, height: Array) -> Array:
    """Where no θ could be tested there is no geometry, so the walk goes back the way it came."""
    run = here.height - last.last_height
    share = (height - last.last_height) / xp.where(run != 0, run, 1)
    return last.last_point + xp.clip(share, 0, 1)[:, None] * (last.point - last.last_point)


def _outward(runs: Runs, last: Walk, here: _Place) -> Walk:
    wanted, is_testable, is_inside = _proposal(last, here), here.reading.is_testable, here.gap <= 0
    ahead, first_side, second_side = _ahead_and_beside(runs, here, wanted.height).swapaxes(0, 1)
    gained = xp.vecdot(ahead - last.point, here.reading.frame.slope)
    is_found = wanted.is_close | wanted.is_narrow
    is_walled = is_inside & ~is_found & (gained <= 0.02 * (wanted.height - here.height))
    is_done = is_found | is_walled
    is_untestable = ~is_testable | (last.is_untestable & is_inside & ~wanted.is_close)
    has_sides = (last.point.shape[1] > 1) & ~is_walled & ~is_untestable

    ahead = select(is_testable, ahead, _retraced(last, here, wanted.height))
    noted = last._replace(last_point=last.point, last_height=here.height, last_gap=here.gap)
    return select(is_testable, noted, last)._replace(
        point=select(is_done, first_side, ahead),
        phase=xp.where(is_done, _FIRST_SIDE, _OUTWARD),
        edge=xp.where(is_walled, here.height, wanted.height),
        slope=wanted.slope,
        second_side=second_side,
        is_untestable=is_untestable,
        going=~is_done | has_sides,
    )


def _after_side(last: Walk, from_side: Array) -> Walk:
    """After both sides, the top of the parabola through the three ends."""
    is_first = last.phase == _FIRST_SIDE
    lean = (last.first_side_end - from_side) / 2
    bend = last.edge - (last.first_side_end + from_side) / 2
    place = xp.clip(lean / (2 * xp.maximum(bend, 1e-30)), -1.5, 1.5)
    top = xp.where(is_first, from_side, last.edge + lean * place - xp.maximum(bend, 0) * place**2)
    return last._replace(
        point=last.second_side,
        phase=0 * last.phase + _SECOND_SIDE,
        best=xp.maximum(xp.maximum(last.best, last.edge), xp.maximum(top, from_side)),
        first_side_end=from_side,
        going=is_first,
    )
