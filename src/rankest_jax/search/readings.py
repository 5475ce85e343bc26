"""What the test that is aimed at an end says at one θ, in the terms that a search needs."""

from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from rankest_jax import ranks
from rankest_jax._backend.algebra import chi2_quantile, normalised, squared_norm
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array
from rankest_jax.references._aiming import (
    Aim,
    aims_at,
    learnt_correction,
    nuisance_cost,
    nuisance_terms,
    nuisance_weight,
    squared_root,
    tilt,
)
from rankest_jax.references._local_model import unlikeness
from rankest_jax.references._studentising import inflation
from rankest_jax.references._tests import Slots, Tests
from rankest_jax.search.frame import Frame
from rankest_jax.search.linearisation import FEWEST_RUNS, Site
from rankest_jax.search.targets import ROOM

# The data's M counts against it only above so many times its value at the estimate.
MISFIT_ALLOWANCE = 2
# Values of Z this close come from equal data sets, as happens with counts.
TIED = 1e-4


class Leniency(NamedTuple):
    """For a poor fit. Both lower the observed Z alone, which only adds to the region."""

    misfit: Array
    lowering: Array

    @classmethod
    def at(cls, estimate: Site, aim: Aim, statistic: Statistic) -> tuple[Self, Array]:
        """For each end, and whether the estimate is near enough to the region to have it."""
        weight, radius = statistic.weight, statistic.radius
        scores = xp.broadcast_to(estimate.score, aim.direction.shape)
        value = xp.vecdot(scores, aim.direction) ** 2 + weight * squared_norm(aim.across(scores))
        lowering = xp.maximum(value - ((1 - ROOM) * radius) ** 2, 0) + estimate.penalty
        # Far outside its own region, an estimate is pressed against a bound and has only a sliver.
        return cls(MISFIT_ALLOWANCE * estimate.misfit + 0 * value, lowering), value < 4 * radius**2


class Outcome(NamedTuple):
    """Of a test at each θ."""

    slots: Slots
    r_factor: Array
    score: Array
    """The data's."""
    tilt: Array
    fit_pvalue: Array


class Reading(NamedTuple):
    frame: Frame
    across: Array
    """The data's score across the aim: where the other parameters would fit it best."""
    side: Array
    """A unit vector across the aim, along which the test is likeliest to change."""
    value: Array
    """The data's Z. The test accepts θ if it is at most the `threshold`."""
    threshold: Array
    has_ties: Array
    is_testable: Array
    pvalue: Array


class Statistic(NamedTuple):
    """Whose ends are sought: those of an aimed test, or those of the joint region."""

    size: int
    """The number of parameters."""
    level: float
    is_joint: bool = False

    @property
    def weight(self) -> float:
        """That of the other parameters' score in Z, near their best fit."""
        return 1 if self.is_joint else nuisance_weight(self.size)

    def cost(self, across: Array) -> Array:
        """What the square of that score adds to Z."""
        return across if self.is_joint else nuisance_cost(across, self.size - 1)

    @property
    def radius(self) -> float:
        """About the root of the threshold: how many standard errors away an end lies."""
        if self.is_joint:
            return float(chi2_quantile(NormalDist().inv_cdf(self.level), self.size)) ** 0.5
        return (self.deviate**2 + self.weight * (self.size - 1)) ** 0.5

    @property
    def deviate(self) -> float:
        """That of a two-sided normal interval."""
        return NormalDist().inv_cdf((1 + self.level) / 2)


def aimed_test(
    tests: Tests, vectors: Array, slopes: list[Array], allowance: Array, sides: Array | None = None
) -> Outcome:
    """The test at each θ for the quantities with those slopes. It takes nothing else from a search,
    apart from the `allowance` for the data's misfit.

    `sides` has −1 or 1 for a quantity that is at its lower or upper bound, and otherwise 0.
    """
    local, summaries, spreads = tests.pooled_model(vectors, sum(map(abs, slopes)))
    whitened, penalties = local.read(summaries.values)
    parts, aims = local.split(whitened), aims_at(local.factors[1], slopes)
    corrections = [learnt_correction(local, aim) for aim in aims]
    misfit = local.left_out(parts.misfit)
    values = nuisance_terms(local, aims[0], parts.score, misfit)
    values += local.excess(misfit, _for_data(allowance, tests.m))
    for place, (aim, correction) in enumerate(zip(aims, corrections, strict=True)):
        factors = inflation(spreads, parts.score, aim.direction, local.usable[:, : tests.m])
        side = 0 if sides is None else sides[place]
        values += squared_root(local, aim, correction, whitened, side) / factors
    pvalue = tests.pvalue(summaries.slots(unlikeness(whitened, penalties)))
    return Outcome(
        summaries.slots(values + penalties),
        local.factors[1],
        parts.score[:, 0],
        sum(map(tilt, corrections)),
        pvalue,
    )


def joint_test(tests: Tests, vectors: Array, slopes: list[Array], allowance: Array) -> Outcome:
    """The same for the joint region."""
    local = tests.context(vectors)
    summaries = tests.summaries(vectors, local)
    whitened, penalties = local.read(summaries.values)
    parts = local.split(whitened)
    values = local.value(parts, _for_data(allowance, tests.m)) + penalties
    pvalue = tests.pvalue(summaries.slots(unlikeness(whitened, penalties)))
    return Outcome(
        summaries.slots(values), local.factors[1], parts.score[:, 0], 0 * vectors, pvalue
    )


def _for_data(allowance: Array, m: int) -> Array:
    """(members, slots): each allowance at the observed slot, and none at the others."""
    return allowance[:, None] * (np.arange(m) == 0)


def irregular(sides: Array) -> Array:
    """A slight direction, for where a test shows no tilt."""
    return 1e-3 * np.cos(2.4 * np.arange(sides.shape[1])) + 0 * sides


def read(
    tests: Tests,
    points: Array,
    slopes: Array,
    leniency: Leniency,
    max_rank: int,
    statistic: Statistic,
) -> Reading:
    test = joint_test if statistic.is_joint else aimed_test
    slots, r_factor, score, side, pvalue = test(
        tests, tests.space.vector(points), [slopes], leniency.misfit
    )
    frame, threshold = Frame.of(points, r_factor, slopes), ranks.threshold_among(*slots, max_rank)
    tied = slots.valid & (abs(slots.values - threshold[:, None]) <= TIED * threshold[:, None])
    value = xp.maximum(slots.values[:, 0] - leniency.lowering, 0)
    return Reading(
        frame=frame,
        across=frame.aim.across(score),
        side=normalised(side + frame.aim.across(irregular(side)))[0],
        # The data wins ties.
        value=xp.where(tied[:, 0], 0.8 * value, value),
        threshold=threshold,
        has_ties=tied.sum(1) > 1,
        is_testable=slots.valid.sum(1) >= min(FEWEST_RUNS, tests.m),
        pvalue=pvalue,
    )
