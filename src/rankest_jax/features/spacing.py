"""The check of how events are spaced, which among all features would count for little."""

from typing import NamedTuple

from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array
from rankest_jax.features.patterns import Pattern, standardised


class Spacing(NamedTuple):
    """For the table that holds the count, and then `width` measures of spacing."""

    width: int
    patterns: tuple[Pattern, ...] = (Pattern.SPACING,)
    wanted: bool = True

    def terms(self, samples: Array) -> Array:
        return samples[:, :, 0, 1:]

    def statistics(self, terms: Array, valid: Array) -> Array:
        return xp.max(standardised(terms, valid) ** 2, 1, keepdims=True) / 2
