"""The tests at the estimate: of θ itself, and of whether the model fits at all."""

from typing import NamedTuple

from rankest_jax._backend.inputs import MAX_HELD_VALUES, check_size
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, Numeric, Tree
from rankest_jax.features.patterns import Checks, Pattern
from rankest_jax.references._tests import Slots, Summaries, Tests
from rankest_jax.search.approximate import covariance

# An exponential tail is fitted to each statistic between these quantiles of the slots.
_TAIL = (0.7, 0.95)


class Verdict(NamedTuple):
    slots: Slots
    rank: Array
    pvalue: Array
    fit_pvalue: Array
    failed_share: Array
    pattern: Array
    """The `Pattern` in the residuals, if the data stands out more by that than by its features."""
    covariance: Array | None
    """In the coordinates of `Space`, for the simulated score."""
    has_true_slope: Numeric = True
    """False if the optimiser followed a derivative that is no slope."""


def verdict_at(tests: Tests, point: Array) -> Verdict:
    vectors = tests.space.vector(point)[None]
    context = tests.context(vectors)
    if (checks := _checks(tests, context)) is None:
        summaries = tests.summaries(vectors, context)
        unlikeness = tests.reference.unlikeness(context, summaries.values)
        pattern = xp.asarray(int(Pattern.NONE))
    else:
        summaries, unlikeness, pattern = _checked(tests, vectors, context, checks)
    slots = tests.combine(context, summaries)
    return Verdict(
        slots=slots,
        rank=tests.rank(slots)[0],
        pvalue=tests.pvalue(slots)[0],
        fit_pvalue=tests.pvalue(summaries.slots(unlikeness))[0],
        failed_share=summaries.failed_share[0],
        pattern=pattern,
        covariance=covariance(context) if tests.problem.is_score else None,
    )


def _checks(tests: Tests, context: Tree) -> Checks | None:
    if not tests.problem.is_score or context.features.rows is None:
        return None
    return Checks.of(context.features.rows, tests.runs.sample.shape, tests.model.covariates)


def _checked(
    tests: Tests, vectors: Array, context: Tree, checks: Checks
) -> tuple[Summaries, Array, Array]:
    """The summaries, how far each slot stands out in any way, and the data's pattern."""
    check_size((tests.m, checks.width), MAX_HELD_VALUES, "The slots' checks", "Use a smaller m.")
    summaries = tests.summaries(vectors, context, beside=checks.terms)
    features, terms = xp.split(summaries.values, [len(context.features.overlapping) + 1], 2)
    valid, overall = summaries.valid[0], tests.reference.unlikeness(context, features)
    by_check = xp.where(checks.wanted, _surprises(checks.statistics(terms[0], valid), valid), -1e9)
    # The features have half of the level, and the checks share the other half.
    by_features = _places(_surprises(overall.T, valid)[:, 0], valid)
    by_checks = _places(by_check.max(1) - xp.log(len(checks.patterns)), valid) * checks.wanted.any()
    pattern = xp.asarray([*map(int, checks.patterns)])[by_check[0].argmax()]
    pattern = xp.where(by_checks[0] > by_features[0], pattern, int(Pattern.NONE))
    return summaries._replace(values=features), xp.maximum(by_features, by_checks)[None], pattern


def _places(surprises: Array, valid: Array) -> Array:
    """How many slots lie below each, plus a fraction that settles ties between two such orders."""
    below = xp.searchsorted(xp.sort(xp.where(valid, surprises, -xp.inf)), surprises)
    return below + 0.5 + xp.arctan(surprises / 10) / xp.pi


def _surprises(statistics: Array, valid: Array) -> Array:
    """About −log p for each of (slots, checks), up to a constant. It keeps rising past all slots.

    Ranks would not do: a different slot would top each check, and all of them would tie. A tail
    that seems lighter than exp(−x) is taken for chance.
    """
    ordered = xp.sort(xp.where(valid[:, None] & ~xp.isnan(statistics), statistics, xp.inf), axis=0)
    low, high = (ordered[(share * (valid.sum() - 1)).astype(int)] for share in _TAIL)
    scale = (high - low) / xp.log((1 - _TAIL[0]) / (1 - _TAIL[1]))
    return (statistics - low) / xp.maximum(scale, 1)
