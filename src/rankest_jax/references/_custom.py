"""The user's own statistic as a reference variable."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rankest_jax._backend.keys import fixed_key, key_from_words
from rankest_jax._backend.tracing import Traced, Untraced
from rankest_jax._backend.types import Array, Key, Tree
from rankest_jax.references._reference import Reference, one_number
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.runs import Runs
from rankest_jax.simulation.streams import Stream


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Custom(Reference):
    statistic: Untraced | Traced
    paired: bool = jax.tree.static(default=False)
    signed: bool = jax.tree.static(default=False)

    @property
    def is_users(self) -> bool:
        return True

    def traced(self, model: Model, source: object = None) -> Reference:
        def value(vector: jax.Array, sample: jax.Array, partner: jax.Array, key: Key) -> jax.Array:
            theta, more = box.coding.theta(vector), (model.restored(partner), key) * self.paired
            found = self.statistic(box.whole(theta), model.restored(sample), *more)
            return one_number(found, "statistic")

        box, sample = model.box, model.output.sample
        inputs = np.zeros(box.size), sample, sample, fixed_key()
        statistic = Traced.of(value, *inputs, source=source or self.statistic)
        return dataclasses.replace(self, statistic=statistic)

    def summarise(
        self, runs: Runs, context: Tree, samples: Array, partners: Array, slots: Array
    ) -> Array:
        inputs = samples, partners, Stream.STATISTICS.numbers(slots)
        shared = self.statistic, runs.words
        return runs.apply(_of_slot, shared, context, *inputs, owner=runs.model.compiled)


def _of_slot(
    shared: Tree, vector: jax.Array, sample: jax.Array, partner: jax.Array, number: jax.Array
) -> jax.Array:
    statistic, words = shared
    return statistic(vector, sample, partner, jax.random.fold_in(key_from_words(words), number))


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
    return Custom(Untraced(statistic), bool(paired), bool(signed))
