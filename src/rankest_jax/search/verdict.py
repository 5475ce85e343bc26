"""The tests at the estimate: of θ itself, and of whether the model fits at all."""

from typing import NamedTuple

from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, Numeric, Tree
from rankest_jax.features.patterns import Pattern
from rankest_jax.references._local_model import LocalModel
from rankest_jax.references._tests import Slots, Summaries, Tests
from rankest_jax.search.diagnosis import ABSENT, examine


class Verdict(NamedTuple):
    slots: Slots
    rank: Array
    pvalue: Array
    fit_pvalue: Array
    failed_share: Array
    worst: Array
    """The `Pattern` of the worst check."""
    is_by_order: Array
    """Whether the data stands out more along some order than by its features."""
    covariance: Array | None
    """In the coordinates of `Space`, for the simulated score."""
    has_true_slope: Numeric = True
    """False if the optimiser followed a derivative that is no slope."""


def verdict_at(tests: Tests, point: Array) -> Verdict:
    vectors = tests.space.vector(point)[None]
    context, is_score = tests.context(vectors), tests.problem.is_score
    summaries, unlikeness, worst, is_by_order = (_checked if is_score else _plain)(
        tests, vectors, context
    )
    slots = tests.combine(context, summaries)
    return Verdict(
        slots=slots,
        rank=tests.rank(slots)[0],
        pvalue=tests.pvalue(slots)[0],
        fit_pvalue=tests.pvalue(summaries.slots(unlikeness))[0],
        failed_share=summaries.failed_share[0],
        worst=xp.asarray(worst),
        is_by_order=xp.asarray(is_by_order),
        covariance=_covariance(context) if is_score else None,
    )


def _plain(
    tests: Tests, vectors: Array, context: Tree
) -> tuple[Summaries, Array, Numeric, Numeric]:
    summaries = tests.summaries(vectors, context)
    return (
        summaries,
        tests.reference.unlikeness(context, summaries.values),
        int(Pattern.NONE),
        False,
    )


def _checked(
    tests: Tests, vectors: Array, context: Tree
) -> tuple[Summaries, Array, Numeric, Numeric]:
    """The summaries, how far each slot stands out in any way, and the two last fields."""
    findings = examine(tests, vectors, context)
    (summaries, surprises, by_order), worst = findings, findings.worst_first[0]
    if by_order is None:
        return summaries, tests.reference.unlikeness(context, summaries.values), worst, False
    # The features have half of the level, and the checks along some order share the other half.
    by_features = _places(surprises[:, Pattern.OTHER], summaries.valid[0])
    by_order = _places(by_order, summaries.valid[0]) * (by_order.max() > ABSENT / 2)
    return summaries, xp.maximum(by_features, by_order)[None], worst, by_order[0] > by_features[0]


def _places(surprises: Array, valid: Array) -> Array:
    """How many slots lie below each, plus a fraction that settles ties between two such orders."""
    below = xp.searchsorted(xp.sort(xp.where(valid, surprises, -xp.inf)), surprises)
    return below + 0.5 + xp.arctan(surprises / 10) / xp.pi


def _covariance(local: LocalModel) -> Array:
    """Of the estimate, in the coordinates of `Space`, from the one member of its local model."""
    (basis, r_factor), own = local.factors, local.own
    # The extras helped to set the weights, so their scores are smaller than a new data set's.
    share = own.misfit / xp.maximum(local.freedom, 1)[:, None]
    scores = own.score / xp.maximum(1 - share, 0.3)[..., None]
    spread = scores.mT @ scores / xp.maximum(local.usable.sum() - 1, 1)
    flat = xp.eye(r_factor.shape[1]) - basis.mT @ basis
    inverse = xp.linalg.inv(r_factor)
    return (inverse @ (spread + flat) @ inverse.mT)[0]
