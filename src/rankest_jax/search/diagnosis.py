"""How far each slot stands out by each named check, at one θ. All slots are treated alike."""

from typing import NamedTuple

import numpy as np

from rankest_jax._backend.inputs import MAX_HELD_VALUES, check_size
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, Tree
from rankest_jax.features.patterns import Checks, Pattern
from rankest_jax.features.shapes import Shapes
from rankest_jax.features.spacing import Spacing
from rankest_jax.references._tests import Summaries, Tests
from rankest_jax.simulation.output import Table
from rankest_jax.simulation.ragged import table_shapes

ABSENT = -1e9
"""The surprise of a check that does not apply."""
# An exponential tail is fitted to each statistic between these quantiles of the slots.
_TAIL = (0.7, 0.95)
# A surprise that few slots reach by any check.
_CLEAR = 5
# Among equal p-values a pattern comes before a shape, which it may have caused.
_TIERS = np.array(
    [
        2 if p == Pattern.OTHER else int(p > Pattern.SPACING and p != Pattern.EXCESS_ZEROS)
        for p in Pattern
    ]
)


class Findings(NamedTuple):
    summaries: Summaries
    surprises: Array
    """(slots, patterns): about −log p, up to a constant."""
    by_order: Array | None
    """For each slot the greatest among the checks along some order, allowing for their number."""

    @property
    def named(self) -> Array:
        """The surprises, with the overall one no higher than a clear one that has a name."""
        best = self.surprises[:, : Pattern.OTHER].max(1, keepdims=True)
        return xp.where(best > _CLEAR, xp.minimum(self.surprises, best), self.surprises)

    @property
    def pvalues(self) -> Array:
        """For each pattern, the share of slots that stand out by any check as the data does by it.

        So the least of them is an exact p-value (Westfall and Young).
        """
        valid, own = self.summaries.valid[0], self.named[0]
        is_beyond = valid[:, None] & (self.named.max(1, keepdims=True) >= own)
        return xp.where(own > ABSENT / 2, is_beyond.sum(0) / valid.sum(), xp.nan)

    @property
    def worst_first(self) -> Array:
        pvalues = xp.nan_to_num(self.pvalues, nan=2)
        return xp.lexsort((-self.surprises[0], xp.asarray(_TIERS), pvalues))


def examine(tests: Tests, vectors: Array, context: Tree, every_order: bool = False) -> Findings:
    """For the simulated score. The order of the rows counts where the model has it matter, or
    everywhere with `every_order`."""
    checks = _checks(tests, context, every_order)
    widths = [len(context.features.overlapping) + 1, *(own.width for _, own in checks)]
    check_size((tests.m, sum(widths)), MAX_HELD_VALUES, "The slots' checks", "Use a smaller m.")

    def terms(samples: Array) -> Array:
        found = [own.terms(table.of(samples)) for table, own in checks]
        return xp.concatenate([xp.zeros((*samples.shape[:2], 0)), *found], 2)

    summaries = tests.summaries(vectors, context, beside=terms)
    features, *parts = xp.split(summaries.values, np.cumsum(widths[:-1]), 2)
    valid, overall = summaries.valid[0], tests.reference.unlikeness(context, features)
    columns = [_surprises(overall.T, valid)] + [
        xp.where(own.wanted, _surprises(own.statistics(part[0], valid), valid), ABSENT)
        for (_, own), part in zip(checks, parts, strict=True)
    ]
    surprises = xp.hstack(columns)
    patterns = np.array([Pattern.OTHER, *(p for _, own in checks for p in own.patterns)])
    by_pattern = [xp.where(patterns == p, surprises, ABSENT).max(1) for p in Pattern]
    is_ordered, by_order = patterns <= Pattern.SPACING, None
    if is_ordered.any():
        by_order = surprises[:, is_ordered].max(1) - np.log(is_ordered.sum())
    return Findings(summaries._replace(values=features), xp.stack(by_pattern, 1), by_order)


def _checks(
    tests: Tests, context: Tree, every_order: bool
) -> list[tuple[Table, Checks | Shapes | Spacing]]:
    found: list[tuple[Table, Checks | Shapes | Spacing]] = []
    for table, rows in context.features.tables:
        covariates = [] if table.is_derived else tests.model.covariates
        is_rows = not table.is_derived
        own = Checks.of(rows, table.shape, covariates, every_order and is_rows)
        found += [(table, c) for c in (own, is_rows and Shapes.of(rows, table.shape)) if c]
        if table.is_derived and table.shape == table_shapes(1)[0]:
            found.append((table, Spacing(table.shape[1] - 1)))
    return found


def _surprises(statistics: Array, valid: Array) -> Array:
    """About −log p for each of (slots, checks), up to a constant. It keeps rising past all slots.

    Ranks would not do: a different slot would top each check, and all of them would tie. A tail
    that seems lighter than exp(−x) is taken for chance.
    """
    statistics = xp.where(xp.isnan(statistics), xp.inf, statistics)
    ordered = xp.sort(xp.where(valid[:, None], statistics, xp.inf), axis=0)
    low, high = (ordered[(share * (valid.sum() - 1)).astype(int)] for share in _TAIL)
    scale = (high - low) / xp.log((1 - _TAIL[0]) / (1 - _TAIL[1]))
    return (statistics - low) / xp.maximum(scale, 1)
