"""Intervals as projections of the joint region, for a reference variable with no score."""

from rankest_jax import ranks
from rankest_jax._backend.loops import in_groups
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array
from rankest_jax.references._tests import Slots, Tests
from rankest_jax.search.estimate import Found
from rankest_jax.search.extremes import extremes
from rankest_jax.search.targets import ROOM, Ends, Targets

# A search stops short of an edge, so each end moves out by this share of the width.
_ROUNDING_OUT = 0.02


def projected_ends(tests: Tests, found: Found, targets: Targets, max_rank: int) -> Ends:
    assert found.verdict is not None
    level, best, centre = max_rank / tests.m, found.verdict.slots, found.optimum.point
    # Lowering the observed Z alone can only add to the region, so coverage is kept.
    comfortable = ranks.threshold_among(*best, max(int((1 - ROOM) * max_rank), 1))[0]
    excess = xp.fmax(best.values[0, 0] - comfortable, 0)

    def judge(slots: Slots) -> tuple[Array, Array]:
        values = slots.values - xp.where(xp.arange(tests.m) == 0, excess, 0)
        depth = ranks.smoothed_among(values, slots.valid, tests.reference.signed, None)
        return tests.rank(Slots(values, slots.valid)) <= max_rank, depth

    def probe(points: Array) -> tuple[Array, Array]:
        vectors = tests.space.vector(points)
        return in_groups(lambda group: judge(tests.slots(group)), vectors, tests.at_once)

    # A smoothed rank below the level implies a rank that is accepted.
    known = xp.where(found.tried.values[:, None] < level, found.tried.points, centre)
    heights = extremes(probe, targets.at, tests.space.box, centre, known, found.optimum.scale)
    below, above = heights.reshape(2, -1)
    heights += _ROUNDING_OUT * xp.tile(above + below, 2)
    pvalue, never = found.verdict.fit_pvalue, xp.zeros(targets.ends, bool)
    return Ends(
        heights,
        found.optimum.is_found & judge(best)[0][0],
        excess > 0,
        pvalue,
        xp.asarray(not tests.runs.budget.is_spent),
        never,
    )
