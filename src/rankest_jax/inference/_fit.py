"""An estimate with intervals, which are the projections of the confidence region."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from rankest_jax import ranks
from rankest_jax._autodiff import not_differentiable
from rankest_jax._blocking import map_each
from rankest_jax.inference._estimate import Search, find, refusing_false_gradient
from rankest_jax.inference._problem import Problem, Request, Slots
from rankest_jax.inference._results import Fit, Status
from rankest_jax.model import Model
from rankest_jax.optimizers import Optimizer
from rankest_jax.optimizers._extremes import extremes
from rankest_jax.parameters import Theta
from rankest_jax.references import Reference

# A search stops short of an edge, so each end moves out by this share of the width.
_ROUNDING_OUT = 0.02
# The estimate is left at least this share of the accepted ranks as room to move in.
_ROOM = 0.15


def fit(
    key: jax.Array,
    model: Model,
    data: Any,
    *,
    level: float = 0.95,
    init: Theta | None = None,
    optimizer: Optimizer | None = None,
    tau: ranks.Tau | None = None,
    m: int | None = None,
    reference: Reference | None = None,
    batch_size: int | None = None,
) -> Fit:
    """An estimate, an interval for each parameter, and a verdict on the model.

    An interval holds every value that some setting of the other parameters puts in the region. So
    the intervals cover all at once, at least at `level`, provided the search finds the region's
    edges. Where the model fits poorly the region shrinks, which would look like precision, so `fit`
    then enlarges it.

    Args:
        level: The confidence level. It is rounded up to a multiple of 1/m.
        key, model, data, init, optimizer, tau, m, reference, batch_size: As in `estimate`.
    """
    request = Request.of(key, model, data, reference, m, batch_size)
    highest = ranks.highest_accepted(level, request.m)
    return refusing_false_gradient(
        run_fit(request, Search.of(model, init, optimizer, tau), highest)
    )


@functools.partial(jax.jit, static_argnames="highest")
def run_fit(request: Request, search: Search, highest: int) -> Fit:
    request, search = not_differentiable((request, search))
    problem, box, level = Problem(request), request.model.box, highest / request.m
    estimate, state, best, tried = find(problem, search)

    # Lowering the observed Z alone can only add to the region, so coverage is kept.
    others = jnp.where(best.valid, best.values, jnp.nan)[1:]
    comfortable = jnp.nanquantile(others, (1 - _ROOM) * level, method="lower")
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
    known = jnp.where(tried.values[:, None] < level, tried.points, state.best_point)
    low, high = extremes(probe, state.best_point, known, state.scale)
    margin = _ROUNDING_OUT * (high - low)
    low, high = low - margin, high + margin

    has_region = jnp.isfinite(estimate.fit_pvalue) & judge(best)[0]
    blank = jnp.where(has_region, 0, jnp.nan)
    status = jnp.where(estimate.ok & ~has_region, Status.EMPTY_REGION, estimate.status)
    return Fit(
        **vars(dataclasses.replace(estimate, status=status)),
        low=jnp.where(low > 0, box.from_unit(low), box.low) + blank,
        high=jnp.where(high < 1, box.from_unit(high), box.high) + blank,
        reaches_bound=has_region & ((low <= 0) | (high >= 1)),
        widened=has_region & (excess > 0),
        level=level,
    )
