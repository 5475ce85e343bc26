"""The exact ends of intervals, by Newton steps on the aimed tests, all ends together.

From each mode, a search goes outward with the other parameters at their best fit, until the data's
Z meets the threshold. That setting need not be the most favourable one. So it then tests to either
side, and goes on from there if that gains much.
"""

from typing import NamedTuple

from rankest_jax._backend.algebra import matvec, squared_norm
from rankest_jax._backend.loops import iterate
from rankest_jax._backend.namespace import rows_of, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.references._aiming import nuisance_weight
from rankest_jax.references._tests import Tests
from rankest_jax.search.readings import Frame, Leniency, Reading, read, usual_radius
from rankest_jax.search.roots import Roots
from rankest_jax.search.targets import Ends, Targets

_MOST_TESTS, _MOST_RESTARTS = 24, 1
# As shares of an end's distance from its mode: the longest Newton step that needs no further test,
# the narrowest bracket, the gain to one side that is worth following, and the final margin.
_CLOSE, _NARROW, _WORTHWHILE, _MARGIN = 0.1, 0.06, 0.15, 0.01
# In standard errors.
_SIDEWAYS = 1.3
# A test bounds the end only if moving the other parameters could not lower Z by more than this.
_SETTLED = 0.4
# Ties and failed runs can make the threshold 0 or infinite, but the search needs a scale.
_RADII = (0.5, 10)
# Another mode is searched if so many of its half-widths would carry it past the best one's end.
_MODE_REACH = 2
# A smaller lowering of Z says nothing of the fit.
_NOTICEABLE = 0.25
_OUTWARD, _FIRST_SIDE, _SECOND_SIDE = range(3)


class Start(NamedTuple):
    """What stays the same during the search for one end from one mode."""

    end: Array
    frame: Frame
    height: Array
    leniency: Leniency


class _Search(NamedTuple):
    point: Array
    """Where the next test is made."""
    phase: Array
    inner: Array
    """The greatest height that was accepted, and the least beyond it that was rejected."""
    outer: Array
    edge: Array
    """Where the way outward ends, as far as is known."""
    best: Array
    last_height: Array
    last_gap: Array
    slope: Array
    """Of the gap √Z − √threshold, in the height."""
    other_side: Array
    first_side: Array
    """The end as judged from there."""
    restarts: Array
    is_met: Array
    """Whether any test came near accepting."""
    is_untestable: Array
    pvalue: Array
    tests: Array
    going: Array


def starts_of(
    roots: Roots, best: Numeric, targets: Targets, weight: float, radius: float
) -> tuple[Start, Array, Array]:
    """For each root and end: the start, whether it is wanted, and whether the ends exist."""
    count, modes = targets.ends, roots.modes(best)
    is_best = xp.arange(len(modes)) == best
    points = select(modes, roots.point, roots.point[best][None])
    heights, slopes = targets.at(points)
    r_factors = xp.repeat(roots.site.r_factor, count, 0)
    frame = Frame.of(xp.repeat(points, count, 0), r_factors, slopes.reshape(-1, points.shape[1]))
    leniency, is_near = Leniency.at(rows_of(roots.site, best), frame.aim, weight, radius)
    own = rows_of((leniency, is_near), best * count + xp.arange(count))
    errors = radius * frame.aim.error.reshape(heights.shape)
    could_pass = heights + _MODE_REACH * errors > (heights + errors)[best]
    exist = own[1].all() & xp.isfinite(roots.site.surprise[best])
    ends = xp.tile(xp.arange(count), len(modes))
    wanted = exist & modes[:, None] & (is_best[:, None] | could_pass)
    return Start(ends, frame, heights.ravel(), rows_of(own[0], ends)), wanted.ravel(), exist


def is_widened(roots: Roots, best: Numeric, start: Start) -> Array:
    is_pressed = (start.leniency.lowering > _NOTICEABLE).any()
    return is_pressed | (roots.site.misfit > roots.site.ceiling)[best]


def first_points(tests: Tests, start: Start, radius: float) -> Array:
    return start.frame.moved(tests.runs, start.frame.rise(radius * start.frame.stride)[:, None])[
        :, 0
    ]


def exact_ends(
    tests: Tests, roots: Roots, best: Numeric, targets: Targets, max_rank: int, joint: bool = False
) -> Ends:
    """With `joint`, those of the joint region. If the budget runs out they are not `exact`."""
    size = tests.model.box.size
    weight = 1 if joint else nuisance_weight(size)
    radius = usual_radius(max_rank / tests.m, size, weight)
    start, wanted, exist = starts_of(roots, best, targets, weight, radius)

    def step(last: _Search, start: Start) -> _Search:
        height, slopes = targets.of_ends(last.point, start.end)
        here = read(tests, last.point, slopes, start.leniency, max_rank, joint)
        return _advance(tests, last, start, here, height, weight)

    zero, guess = 0 * start.height, start.height + radius * start.frame.aim.error
    first = _Search(
        point=first_points(tests, start, radius),
        phase=zero.astype(int),
        inner=start.height,
        outer=zero + xp.inf,
        edge=guess,
        best=start.height,
        last_height=start.height,
        last_gap=zero - radius,
        slope=zero,
        other_side=start.frame.point,
        first_side=zero,
        restarts=zero.astype(int),
        is_met=xp.repeat(xp.arange(len(roots.point)) == best, targets.ends),
        is_untestable=zero > 0,
        pvalue=zero,
        tests=zero.astype(int),
        going=wanted,
    )
    ended = iterate(step, first, start, limit=tests.at_once)
    found = xp.maximum(xp.maximum(ended.best, ended.edge), ended.inner)
    found += _MARGIN * (found - start.height)
    found = xp.where(wanted & ended.is_met, found, -xp.inf).reshape(-1, targets.ends)
    untestable = (ended.is_untestable.reshape(found.shape) & (found == found.max(0))).any(0)
    widened = is_widened(roots, best, start)
    return Ends(found.max(0), exist, widened, ended.pvalue.max(), ~ended.going.any(), untestable)


def _advance(
    tests: Tests, last: _Search, start: Start, here: Reading, height: Array, weight: float
) -> _Search:
    is_side = last.phase != _OUTWARD
    # After a restart the other parameters are off their best fit on purpose.
    across = select(is_side | (last.restarts > 0), 0, here.across)
    recoverable = weight * _recoverable(tests, here.frame, across)
    gap, radius = _gap(here, recoverable)
    distance = xp.maximum(height - start.height, 1e-3 * start.frame.stride)

    # A side that reaches much further becomes the start of a new way outward.
    from_side = height - xp.clip(gap / (last.slope + 1e-30), -distance / 2, distance)
    restart = (
        is_side
        & (from_side > last.edge + _WORTHWHILE * distance)
        & (last.restarts < _MOST_RESTARTS)
    )
    after_side = _after_side(last, from_side)
    fresh = last._replace(outer=0 * height + xp.inf, last_height=height, restarts=last.restarts + 1)
    is_settled = (recoverable < _SETTLED) | (last.tests % 3 == 2)
    outward = _outward(
        tests,
        select(restart, fresh, last),
        here,
        across,
        height,
        (gap, radius, distance),
        is_settled,
    )
    following = select(is_side & ~restart, after_side, outward)

    is_accepted = here.is_testable & (here.value <= here.threshold)
    return following._replace(
        inner=xp.where(is_accepted, xp.maximum(following.inner, height), following.inner),
        is_met=last.is_met | (gap < 0.3),
        pvalue=xp.maximum(last.pvalue, here.pvalue * here.is_testable),
        tests=last.tests + 1,
        going=following.going & (last.tests + 1 < _MOST_TESTS),
    )


def _recoverable(tests: Tests, frame: Frame, across: Array) -> Array:
    """How much of the squared score across the aim an allowed move would take away."""
    shift = matvec(frame.r_factor, frame.moved(tests.runs, across[:, None])[:, 0] - frame.point)
    return xp.maximum(squared_norm(across) - squared_norm(across - shift), 0)


def _gap(here: Reading, recoverable: Array) -> tuple[Array, Array]:
    """How far outside the accepted set θ is, in standard errors, and the set's half-width."""
    radius = xp.clip(xp.sqrt(here.threshold), *_RADII)
    gap = xp.sqrt(xp.maximum(here.value - recoverable, 0)) - xp.sqrt(here.threshold)
    gap = xp.clip(xp.where(xp.isnan(gap), -radius, gap), -radius, 3 * radius)
    return xp.where(here.is_testable, gap, 3 * radius), radius


def _outward(
    tests: Tests,
    last: _Search,
    here: Reading,
    across: Array,
    height: Array,
    measures: tuple[Array, Array, Array],
    is_settled: Array,
) -> _Search:
    """A secant step towards the edge, kept within what is known to lie inside and outside."""
    (gap, radius, distance), size = measures, last.point.shape[1]
    is_inside = gap <= 0
    inner = xp.where(is_inside & is_settled, xp.maximum(last.inner, height), last.inner)
    outer = xp.where(~is_inside & is_settled, xp.minimum(last.outer, height), last.outer)
    outer = xp.where(outer < inner, xp.inf, outer)

    chord, run = xp.maximum(gap + radius, 0.1 * radius) / distance, height - last.last_height
    is_apart = abs(run) > _CLOSE * distance
    secant = (gap - last.last_gap) / xp.where(is_apart, run, 1)
    slope = xp.where(is_apart, xp.clip(secant, chord / 4, 2 * chord), chord)
    newton = xp.clip(-gap / slope, -0.6 * distance, distance + here.frame.stride)

    # With ties the gap moves in jumps, so only a bracket can end the search.
    tolerance = _CLOSE * xp.where(last.tests > 0, 1, 0.6) / (2 if size == 1 else 1)
    is_close = (abs(newton) < tolerance * distance) & is_settled & ~here.has_ties
    is_narrow = outer - inner < xp.maximum(
        _NARROW * distance, 0.02 * here.frame.stride * here.is_testable
    )
    least = xp.where(is_close, 0, 0.8 * _NARROW * distance)
    wanted = height + xp.where(is_inside, xp.maximum(newton, least), xp.minimum(newton, -least))
    is_guided = (inner < wanted) & (wanted < outer) & (gap < 2 * radius)
    is_guided &= (last.tests < 4) | (last.tests % 2 == 1)
    wanted = xp.where(is_guided | is_close | xp.isinf(outer), wanted, (inner + outer) / 2)
    wanted = xp.where(is_narrow & ~is_close, outer, wanted)

    move = (
        here.frame.rise(wanted - height)
        + across / xp.maximum(xp.sqrt(squared_norm(across) / (9 + size)), 1)[:, None]
    )
    sideways = _SIDEWAYS * here.side
    points = here.frame.moved(tests.runs, xp.stack([move, move + sideways, move - sideways], 1))
    # Where no θ could be tested there is no geometry either, so the search goes back the way it
    # came.
    share = ((wanted - last.last_height) / xp.where(run != 0, run, 1))[:, None]
    retraced = last.other_side + xp.clip(share, 0, 1) * (last.point - last.other_side)
    gained = xp.vecdot(points[:, 0] - last.point, here.frame.slope)
    is_walled = is_inside & ~is_close & ~is_narrow & (gained <= 0.02 * (wanted - height))

    is_done = is_close | is_narrow | is_walled
    is_untestable = ~here.is_testable | (last.is_untestable & is_inside & ~is_close)
    has_sides = (size > 1) & ~is_walled & ~is_untestable
    known = select(
        here.is_testable,
        (height, gap, last.point),
        (last.last_height, last.last_gap, last.other_side),
    )
    return last._replace(
        point=select(is_done, points[:, 1], select(here.is_testable, points[:, 0], retraced)),
        phase=xp.where(is_done, _FIRST_SIDE, _OUTWARD),
        inner=inner,
        outer=outer,
        edge=xp.where(is_walled, height, wanted),
        last_height=known[0],
        last_gap=known[1],
        slope=slope,
        other_side=select(is_done, points[:, 2], known[2]),
        is_untestable=is_untestable,
        going=~is_done | has_sides,
    )


def _after_side(last: _Search, from_side: Array) -> _Search:
    """After both sides, the top of the parabola through the three ends."""
    is_first = last.phase == _FIRST_SIDE
    lean, bend = (last.first_side - from_side) / 2, last.edge - (last.first_side + from_side) / 2
    place = xp.clip(lean / (2 * xp.maximum(bend, 1e-30)), -1.5, 1.5)
    top = xp.where(is_first, from_side, last.edge + lean * place - xp.maximum(bend, 0) * place**2)
    return last._replace(
        point=last.other_side,
        phase=0 * last.phase + _SECOND_SIDE,
        best=xp.maximum(xp.maximum(last.best, last.edge), xp.maximum(top, from_side)),
        first_side=from_side,
        going=is_first,
    )
