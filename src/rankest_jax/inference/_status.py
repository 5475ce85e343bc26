"""From where a search ended to an estimate, with a status that says whether to trust it."""

import copy

import numpy as np

from rankest_jax._backend.algebra import fixed_noise, spread_points
from rankest_jax._backend.inputs import is_traced
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array
from rankest_jax.features.patterns import Pattern
from rankest_jax.references._tests import Tests
from rankest_jax.results.estimate import MESSAGES, Estimate, Status, Trace
from rankest_jax.search.estimate import Found, Search

_REJECTION_LEVEL = 0.01
# Closer to a bound than this share of the optimiser's scale counts as touching it.
_TOUCHING = 0.01
# Searches stay just inside a bound of 0, and so below this.
_TINY = 1e-38
# A constraint is too thin if it forbids both ways of more than this share of short moves. They are
# this share of the box, or of a standard error.
_MOVES, _BLOCKED, _SHORT_MOVE = 64, 0.5, 0.3


def rejects(pvalue: Array, m: int) -> Array:
    # The slack keeps a p-value that equals the threshold below it after rounding.
    return pvalue <= max(_REJECTION_LEVEL, 1 / m) * (1 + 1e-5)


def judged(tests: Tests, search: Search, found: Found) -> Estimate:
    optimum, verdict, space = found.optimum, found.verdict, tests.space
    sound = tests.data_is_finite if search.init is None else tests.is_sound(search.init)
    is_found, is_spent = sound & optimum.is_found, verdict is None
    is_trusted = xp.asarray(verdict is None or verdict.has_true_slope)
    rank, pvalue, fit_pvalue, failed_share = verdict[1:5] if verdict else (0, *[np.nan] * 3)
    rejected = is_found & rejects(fit_pvalue, tests.m)
    faults = {
        Status.BAD_INPUT: ~sound,
        Status.OUT_OF_BUDGET: xp.asarray(is_spent),
        Status.THIN_CONSTRAINT: _is_thin(tests, found),
        Status.NOTHING_FOUND: ~is_found,
        Status.NO_GRADIENT: ~is_trusted,
        Status.NOT_CONVERGED: ~xp.asarray(optimum.converged),
        Status.REJECTED: rejected | rejects(pvalue, tests.m),
    }
    blank = xp.where((is_found & is_trusted) | is_spent, 0, xp.nan)
    margin = _TOUCHING * optimum.scale
    at_bound = 1 * (optimum.point > space.high - margin) - (optimum.point < space.low + margin)
    coding, path = tests.model.box.coding, optimum.path
    vector = coding.rounded(space.vector(optimum.point))
    is_used_up = coding.last_weights(vector) < margin.min()
    at_bound = coding.arranged(xp.append(at_bound, -1 * is_used_up), 0)
    vector, layout = coding.all_entries(vector), coding.layout
    return Estimate(
        vector=xp.where(abs(vector) < _TINY, 0, vector) + blank,
        status=xp.select(list(faults.values()), [int(status) for status in faults], int(Status.OK)),
        converged=is_found & is_trusted & optimum.converged,
        rank=xp.where(sound, rank, 0),
        fit_pvalue=fit_pvalue + blank,
        rejected=rejected,
        at_bound=is_found * at_bound,
        trace=Trace(
            coding.relaxed(space.vector(path.points) + blank),
            path.values + blank,
            xp.asarray(optimum.steps),
        ),
        failed_share=failed_share + blank,
        pattern=rejected * xp.asarray(verdict.worst if verdict else int(Pattern.NONE)),
        simulations=None,
        layout=layout,
        m=tests.m,
    )


def judged_with_ends(
    tests: Tests, estimate: Estimate, found: Found, best_pvalue: Array, have_ends: Array
) -> Estimate:
    """A better p-value on the way to the ends can clear the model, but not the estimate's test."""
    # Those tests are of the features, and say nothing of a pattern in the residuals.
    has_pattern = estimate.rejected & xp.asarray(
        found.verdict is not None and found.verdict.is_by_order
    )
    pvalue = xp.where(
        has_pattern, estimate.fit_pvalue, xp.maximum(estimate.fit_pvalue, best_pvalue)
    )
    rejected = estimate.rejected & rejects(pvalue, tests.m)
    is_outside = xp.asarray(found.verdict is None or rejects(found.verdict.pvalue, tests.m))
    is_cleared = (estimate.status == Status.REJECTED) & ~rejected & ~is_outside
    status = xp.where(is_cleared, Status.OK, estimate.status)
    lacking = Status.OUT_OF_BUDGET if tests.runs.budget.is_spent else Status.EMPTY_REGION
    status = xp.where((status == Status.OK) & ~have_ends, lacking, status)
    return copy.replace(
        estimate,
        status=status,
        fit_pvalue=pvalue,
        rejected=rejected,
        pattern=rejected * estimate.pattern,
    )


def refusing_false_answers[Result: Estimate](result: Result) -> Result:
    """An error for a fault of the input that only the search could show. A trace has its status."""
    if not is_traced(result.status) and int(result.status) in (
        Status.NO_GRADIENT,
        Status.THIN_CONSTRAINT,
    ):
        raise ValueError(MESSAGES[Status(int(result.status))])
    return result


def _is_thin(tests: Tests, found: Found) -> Array:
    """Whether the allowed set is a sheet: thin at the estimate, and wherever else it is met."""
    if tests.model.constraint is None or (feasible := tests.runs.feasible) is None:
        return xp.asarray(False)
    space, size = tests.space, tests.model.box.size
    noise = fixed_noise().standard_normal((_MOVES, size))

    def is_blocked(points: Array, scale: Array) -> Array:
        return ~(feasible(points + scale * noise) | feasible(points - scale * noise))

    low, high = space.near(None)
    others = low + (high - low) * spread_points(16 * _MOVES, size)
    others = xp.vstack([space.point(xp.asarray(tests.model.stand_in)), others])
    allowed = feasible(others)
    others = others[
        xp.argsort(~allowed, stable=True)[xp.arange(_MOVES) % xp.maximum(allowed.sum(), 1)]
    ]
    here = xp.where(found.optimum.is_found, found.optimum.point, others[0])
    is_thin_here = is_blocked(here, _SHORT_MOVE * found.optimum.scale).mean() > _BLOCKED / 2
    return is_thin_here & (is_blocked(others, 0.02 * _SHORT_MOVE).mean() > _BLOCKED)
