"""Checks of the distribution of the residuals. They name a misfit, and do not decide on it.

Each is built to answer to its own fault alone. The tails leave out the furthest value and allow
for skew, and an outlier is measured against the next furthest.
"""

from typing import NamedTuple, Self

import numpy as np

from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array
from rankest_jax.features.patterns import Pattern, standard_residuals, standardised
from rankest_jax.features.rows import Rows
from rankest_jax.simulation.rough import FEW_COLUMNS, compressed, grouped, turned, white

_FEWEST_VALUES = 5
# In standard deviations: the furthest that a value counts as for the spread and the skew.
_FURTHEST = 4


class Shapes(NamedTuple):
    """For the one member of `rows`."""

    rows: Rows
    shape: tuple[int, ...]

    @classmethod
    def of(cls, rows: Rows, shape: tuple[int, ...]) -> Self | None:
        return cls(rows, shape) if grouped(rows.values).shape[3] >= _FEWEST_VALUES else None

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        return tuple(map(Pattern, range(Pattern.LEVEL, Pattern.OTHER)))

    @property
    def wanted(self) -> Array:
        return xp.asarray([p != Pattern.COLUMNS or len(self._pairs[0]) > 0 for p in self.patterns])

    @property
    def width(self) -> int:
        return 6 * grouped(self.rows.values).shape[2] + len(self._pairs[0])

    @property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        count = self.rows.values.shape[2]
        return np.triu_indices(count if count <= FEW_COLUMNS else 0, 1)

    def terms(self, samples: Array) -> Array:
        """(1, runs, terms) from (1, runs, ...)."""
        residuals = grouped(xp.clip(standard_residuals(self.rows, self.shape, samples), -1e6, 1e6))
        usual, length = xp.clip(residuals, -_FURTHEST, _FURTHEST), residuals.shape[2]
        sizes = abs(residuals - usual.mean(2, keepdims=True))
        furthest = sizes.max(2, keepdims=True)
        is_furthest = xp.arange(length) == sizes.argmax(2)[..., None]
        sizes, scores = xp.where(is_furthest, 0, sizes), white(usual)
        found = [
            usual.mean(2),
            xp.log(usual.var(2) + 1e-3),
            (scores / xp.sqrt(2 + scores * scores)).mean(2) * length**0.5,
            xp.log(((sizes**2).mean(2) + 1e-3) / (sizes.mean(2) ** 2 + 1e-3)),
            xp.log((furthest[..., 0] + 0.5) / (sizes.max(2) + 0.5)),
            (grouped(turned(samples, self.shape))[0] == 0).mean(2),
        ]
        if len(self._pairs[0]):
            scores = white(compressed(residuals))
            found.append((scores[:, self._pairs[0]] * scores[:, self._pairs[1]]).mean(2))
        return xp.concatenate(found, 1)[None]

    def statistics(self, terms: Array, valid: Array) -> Array:
        """(slots, checks) from the terms of all slots. Each has a tail of about exp(−x)."""
        count, scores = grouped(self.rows.values).shape[2], standardised(terms, valid)
        level, spread, skew, tails, gap, zeros, columns = xp.split(
            scores, count * np.arange(1, 7), 1
        )

        def above(scores: Array) -> Array:
            return xp.maximum(scores, 0) ** 2

        heavy, light = (above(sign * tails) - skew**2 for sign in (1, -1))
        squares = [level**2, above(spread), above(-spread), skew**2, heavy, light, 2 * gap]
        squares += [above(zeros), xp.hstack([columns, 0 * level]) ** 2]
        return xp.stack([part.max(1) for part in squares], 1) / 2
