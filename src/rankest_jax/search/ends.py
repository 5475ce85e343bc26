"""The exact ends of intervals: a walk from each mode to each end, all of them together."""

from typing import NamedTuple

from rankest_jax._backend.algebra import normalised
from rankest_jax._backend.loops import iterate
from rankest_jax._backend.namespace import rows_of, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.references._tests import Tests
from rankest_jax.search.frame import Frame
from rankest_jax.search.readings import Leniency, Statistic, read
from rankest_jax.search.roots import Roots
from rankest_jax.search.targets import Ends, Targets
from rankest_jax.search.walk import Walk, advance

# Another mode is searched if so many of its half-widths would carry it past the best one's end.
_MODE_REACH = 2
# A smaller lowering of Z says nothing of the fit.
_NOTICEABLE = 0.25
# Each end moves out by this over √m of its distance from its mode, for the bumps of the threshold.
_MARGIN = 0.14
# As a share of the box. An interval around 0 on an infinite range spans several units, and a small
# part of that is a large factor in θ.
_LONGEST_SCALE = 0.25


class Start(NamedTuple):
    """What stays the same during the search for one end from one mode."""

    end: Array
    frame: Frame
    height: Array
    leniency: Leniency


def starts_of(
    roots: Roots, best: Numeric, targets: Targets, statistic: Statistic
) -> tuple[Start, Array, Array]:
    """For each root and end: the start, whether it is wanted, and whether the ends exist."""
    count, modes = targets.ends, roots.modes(best)
    is_best = xp.arange(len(modes)) == best
    points = select(modes, roots.point, roots.point[best][None])
    heights, slopes = targets.at(points)
    r_factors = xp.repeat(roots.site.r_factor, count, 0)
    frame = Frame.of(xp.repeat(points, count, 0), r_factors, slopes.reshape(-1, points.shape[1]))
    leniency, is_near = Leniency.at(rows_of(roots.site, best), frame.aim, statistic)
    own = rows_of((leniency, is_near), best * count + xp.arange(count))
    errors = statistic.radius * frame.aim.error.reshape(heights.shape)
    could_pass = heights + _MODE_REACH * errors > (heights + errors)[best]
    exist = own[1].all() & xp.isfinite(roots.site.surprise[best])
    ends = xp.tile(xp.arange(count), len(modes))
    wanted = exist & modes[:, None] & (is_best[:, None] | could_pass)
    return Start(ends, frame, heights.ravel(), rows_of(own[0], ends)), wanted.ravel(), exist


def is_widened(roots: Roots, best: Numeric, start: Start) -> Array:
    is_pressed = (start.leniency.lowering > _NOTICEABLE).any()
    return is_pressed | (roots.site.misfit > roots.site.ceiling)[best]


def first_points(tests: Tests, start: Start, radius: float) -> Array:
    move = start.frame.rise(radius * start.frame.stride)
    return start.frame.moved(tests.runs, move[:, None])[:, 0]


def _distance(height: Array, start: Start, slopes: Array) -> Array:
    """From the mode. It sets the scale of a walk's steps, its tolerances and its margin."""
    return xp.minimum(height - start.height, _LONGEST_SCALE * normalised(slopes)[1])


def exact_ends(
    tests: Tests, roots: Roots, best: Numeric, targets: Targets, max_rank: int, joint: bool = False
) -> Ends:
    """With `joint`, those of the joint region. If the budget runs out they are not `exact`."""
    statistic = Statistic(tests.model.box.size, max_rank / tests.m, joint)
    start, wanted, exist = starts_of(roots, best, targets, statistic)

    def step(last: Walk, start: Start) -> Walk:
        height, slopes = targets.of_ends(last.point, start.end)
        reading = read(tests, last.point, slopes, start.leniency, max_rank, statistic)
        distance = xp.maximum(_distance(height, start, slopes), 1e-3 * start.frame.stride)
        return advance(tests.runs, last, reading, height, distance, statistic)

    radius = statistic.radius
    guess = start.height + radius * start.frame.aim.error
    first = Walk.from_mode(
        start.frame.point, start.height, first_points(tests, start, radius), guess, radius
    )
    is_best = xp.repeat(xp.arange(len(roots.point)) == best, targets.ends)
    ended = iterate(step, first._replace(is_met=is_best, going=wanted), start, limit=tests.at_once)
    found = xp.maximum(xp.maximum(ended.best, ended.edge), ended.inner)
    found += _MARGIN / tests.m**0.5 * _distance(found, start, start.frame.slope)
    found = xp.where(wanted & ended.is_met, found, -xp.inf).reshape(-1, targets.ends)
    return Ends(
        heights=found.max(0),
        exist=exist,
        widened=is_widened(roots, best, start),
        pvalue=ended.pvalue.max(),
        exact=~ended.going.any(),
        untestable=(ended.is_untestable.reshape(found.shape) & (found == found.max(0))).any(0),
    )
