"""Intervals as projections of the joint region, for a reference variable with no score."""

import jax
import jax.numpy as jnp

from rankest_jax import ranks
from rankest_jax._blocking import map_each
from rankest_jax.inference._ends import ROOM, Ends, Targets
from rankest_jax.inference._problem import Problem, Slots
from rankest_jax.inference._search import Found
from rankest_jax.optimizers._extremes import extremes

# A search stops short of an edge, so each end moves out by this share of the width.
_ROUNDING_OUT = 0.02


def projected_ends(problem: Problem, found: Found, targets: Targets, highest: int) -> Ends:
    box, level, centre = problem.model.box, highest / problem.m, found.state.best_point
    best = problem.combine(found.context, found.summaries)

    # Lowering the observed Z alone can only add to the region, so coverage is kept.
    others = jnp.where(best.valid, best.values, jnp.nan)[1:]
    comfortable = jnp.nanquantile(others, (1 - ROOM) * level, method="lower")
    excess = jnp.fmax(best.values[0] - comfortable, 0)

    def judge(slots: Slots) -> tuple[jax.Array, jax.Array]:
        values, valid = slots.values.at[0].add(-excess), slots.valid
        depth = ranks.smoothed_rank(values, signed=problem.reference.signed, valid=valid)
        return problem.rank(Slots(values, valid)) <= highest, depth

    def probe(points: jax.Array) -> tuple[jax.Array, jax.Array]:
        def at(point: jax.Array) -> tuple[jax.Array, jax.Array]:
            return judge(problem.slots(box.from_unit(point)))

        return map_each(at, points, problem.search_points)

    # A smoothed rank below the level implies a rank that is accepted.
    known = jnp.where(found.tried.values[:, None] < level, found.tried.points, centre)
    low, high = extremes(probe, targets, centre, known, found.state.scale)
    margin, pvalue = _ROUNDING_OUT * (high - low), found.estimate.fit_pvalue
    exist = jnp.isfinite(pvalue) & judge(best)[0]
    return Ends(jnp.append(margin - low, high + margin), exist, excess > 0, pvalue)
