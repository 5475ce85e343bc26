"""The user's own statistic as a reference variable."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from rankest_jax.references._reference import Reference, one_number


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Custom(Reference):
    statistic: Callable[..., Any]
    paired: bool = False
    signed: bool = False

    def summarise(self, context: Any, sample: jax.Array, extra: Any, key: jax.Array) -> jax.Array:
        partner = (extra, key) if self.paired else ()
        return one_number(self.statistic(context, sample, *partner), "statistic")


def custom(
    statistic: Callable[..., Any], *, paired: bool = False, signed: bool = False
) -> Reference:
    """Z is your own function, which should be small for data that is typical of θ.

    Coverage is exact for any function that knows nothing of the observed data beyond its arguments.

    Args:
        statistic: `statistic(theta, sample)`, giving one number.
        paired: Call `statistic(theta, sample, extra, key)` instead, with an extra sample and a key
            that are the slot's own.
        signed: Whether Z can be negative. It keeps the smoothed rank positive, and changes no rank.

    >>> distance_of_mean = custom(lambda theta, sample: abs(sample.mean() - theta["mu"]))
    """
    if not callable(statistic):
        raise TypeError(f"statistic must be a function of (theta, sample); got {statistic!r}.")
    return Custom(statistic, bool(paired), bool(signed))
