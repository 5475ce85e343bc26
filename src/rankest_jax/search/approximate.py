"""Approximate ends, from a few hundred runs each.

They keep the estimate's own projection of the features. At a trial end the other parameters take
their best values, and the end moves to where the data sits at the tail's quantile of the runs
there.
"""

from typing import NamedTuple

from rankest_jax._backend.algebra import matvec, squared_norm
from rankest_jax._backend.loops import iterate
from rankest_jax._backend.namespace import masked_mean, select, xp
from rankest_jax._backend.types import Array, Numeric
from rankest_jax.references._local_model import LocalModel
from rankest_jax.references._studentising import inflation
from rankest_jax.references._tests import Tests
from rankest_jax.search.ends import Start, first_points, is_widened, starts_of
from rankest_jax.search.frame import Frame
from rankest_jax.search.linearisation import FEWEST_RUNS, scored_at
from rankest_jax.search.readings import Statistic
from rankest_jax.search.roots import Roots
from rankest_jax.search.targets import Ends, Targets
from rankest_jax.simulation.streams import Stream

STEPS, RUNS_PER_STEP, FEWEST_RUNS_PER_STEP = 3, 160, 30
_MOST_STEPS = 8
# In standard errors: further from the quantile than this, an end takes more steps.
_UNSETTLED = 0.6


class _Trial(NamedTuple):
    point: Array
    end: Array
    weight: Array
    """How many steps stand behind `end`."""
    steps: Array
    going: Array


def approximate_ends(
    tests: Tests, roots: Roots, best: Numeric, targets: Targets, level: float, count: int
) -> Ends:
    """Each step takes `count` runs. The ends from other modes go by their standard errors alone."""
    statistic = Statistic(tests.model.box.size, level)
    deviate = statistic.deviate
    start, wanted, exist = starts_of(roots, best, targets, statistic)
    local, data_score = scored_at(tests, roots.point[best])
    data_spread = local.features.spreads(tests.data[None, None])[0]

    def step(last: _Trial, start: Start) -> _Trial:
        scores, spreads, usable = _scores(tests, local, last, start.end, count)
        height, slopes = targets.of_ends(last.point, start.end)
        frame = Frame.of(last.point, start.frame.r_factor, slopes)
        data = data_score, _data_inflation(scores, spreads, usable, data_score, data_spread, frame)
        gap, across = _gap(scores, usable, *data, frame, deviate, start.leniency.lowering)
        distance = xp.maximum(height - start.height, 1e-3 * frame.stride)
        slope = xp.maximum(gap + deviate, 0.1 * deviate) / distance
        newton = xp.clip(-gap / slope, -0.6 * distance, distance + frame.stride)

        # Steps that land near the end are averaged, which cuts their noise.
        weight = xp.where(abs(gap) > _UNSETTLED, 0, last.weight)
        end = (weight * last.end + height + newton) / (weight + 1)
        point = frame.moved(tests.runs, (frame.rise(end - height) + 0.8 * across)[:, None])[:, 0]
        reached = targets.of_ends(point, start.end)[0]
        is_walled = (gap < 0) & (reached - height <= 0.02 * (end - height))
        going = ~is_walled & (last.steps + 1 < xp.where(weight > 0, STEPS, _MOST_STEPS))
        weight = xp.where(abs(gap) > _UNSETTLED, 0.3, weight + 1)
        return _Trial(point, xp.where(is_walled, height, end), weight, last.steps + 1, going)

    is_best = xp.repeat(xp.arange(len(roots.point)) == best, targets.ends)
    guess, zero = start.height + deviate * start.frame.aim.error, 0 * start.height
    first = _Trial(
        first_points(tests, start, deviate), guess, zero, zero.astype(int), wanted & is_best
    )
    ended = iterate(step, first, start, limit=tests.runs.members_at_once(count))
    limits = _rivals_limits(tests, local, roots.point[best], targets.ends)[start.end]
    heights = xp.where(is_best, xp.minimum(ended.end, limits), ended.end)
    heights = xp.where(wanted, heights, -xp.inf).reshape(-1, targets.ends).max(0)
    never = xp.zeros(targets.ends, bool)
    return Ends(heights, exist, is_widened(roots, best, start), zero[0], never[0], never)


def _rivals_limits(tests: Tests, local: LocalModel, point: Array, ends: int) -> Array:
    """For each end, the height at which rivals rule it out. A change point has no other limit."""
    reach = xp.full((2, len(point)), xp.inf)
    for table, rivals in local.features.rivals:
        own = rivals.reach(table.values(tests.data), point[None])[0]
        reach = xp.minimum(reach, own)
    # A rival moves one parameter alone. With the others free to follow, it could go further.
    r_factor = local.factors[1][0]
    reach *= xp.sqrt(squared_norm(xp.linalg.inv(r_factor)) * squared_norm(r_factor.T))
    limits = xp.stack([-point, point]) + reach
    return xp.pad(limits, [(0, 0), (0, ends // 2 - len(point))], constant_values=xp.inf).ravel()


def _scores(
    tests: Tests, local: LocalModel, last: _Trial, ends: Array, count: int
) -> tuple[Array, Array, Array]:
    """For (members, runs) at the trial ends: the estimate's score, their own spreads, and whether
    each is usable."""
    runs, vectors = tests.runs, tests.space.vector(last.point)[:, None]

    def on_block(indices: Array) -> tuple[Array, ...]:
        draws = runs.draw(Stream.ENDS.numbers(last.steps[:, None] * count + indices), vectors)
        values, usable = local.features.of_runs(draws.samples[None], draws.succeeded[None])
        scores = local.split(local.whiten(values.reshape(1, -1, values.shape[-1]))).score
        spreads = local.features.spreads(draws.samples.reshape(1, -1, *runs.sample.shape))
        return *(x.reshape(*usable.shape[1:], x.shape[-1]) for x in (scores, spreads)), usable[0]

    return runs.stream(on_block, len(ends), xp.arange(count))


def _data_inflation(
    scores: Array,
    spreads: Array,
    usable: Array,
    data_score: Array,
    data_spread: Array,
    frame: Frame,
) -> Array:
    """By how much more the data's own spread inflates its score's variance than a run's does."""

    def with_data(data: Array, runs: Array) -> Array:
        return xp.concatenate([xp.broadcast_to(data, runs[:, :1].shape), runs], 1)

    scores = with_data(data_score, scores) - masked_mean(scores, usable, 1)[:, None]
    factors = inflation(
        with_data(data_spread, spreads), scores, frame.aim.direction, with_data(True, usable)
    )
    return factors[:, 0] / xp.maximum(masked_mean(factors[:, 1:], usable, 1), 1)


def _gap(
    scores: Array,
    usable: Array,
    data_score: Array,
    data_inflation: Array,
    frame: Frame,
    deviate: float,
    lowering: Array,
) -> tuple[Array, Array]:
    """How far beyond the quantile the data lies, and the move across the aim that fits it best."""
    mean, along, count = masked_mean(scores, usable, 1), frame.aim.direction, usable.sum(1)
    centred = select(usable, scores - mean[:, None], 0)
    roots, offset = matvec(centred, along), data_score - mean
    variance = masked_mean(roots**2, usable, 1) + 1e-4
    skewness = xp.clip(
        masked_mean(roots**3, usable, 1) / variance**1.5 * count / (count + 100), -1, 1
    )
    # The lower quantile, by Cornish and Fisher's expansion.
    quantile = -xp.sqrt(deviate**2 + lowering) + skewness * (deviate**2 - 1) / 6
    gap = quantile - xp.vecdot(offset, along) / xp.sqrt(variance * data_inflation)

    share = (count / (count + 10 * scores.shape[2]))[:, None]
    regression = share * masked_mean(centred * roots[..., None], usable, 1) / variance[:, None]
    across = frame.aim.across(offset - regression * xp.vecdot(offset, along)[:, None])
    is_testable = count >= min(FEWEST_RUNS, usable.shape[1] // 4)
    return xp.where(is_testable, xp.clip(gap, -deviate, 2 * deviate), deviate), select(
        is_testable, across.clip(-3, 3), 0
    )
