"""The user's own statistic as a reference variable."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax

from rankest_jax._keys import fixed_key
from rankest_jax._tracing import Traced, Untraced
from rankest_jax._types import Array, Key, Tree
from rankest_jax.model import Model
from rankest_jax.parameters import Theta
from rankest_jax.references._reference import Reference, one_number


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Custom(Reference):
    statistic: Untraced | Traced
    paired: bool = jax.tree.static(default=False)
    signed: bool = jax.tree.static(default=False)

    def traced(self, model: Model) -> Self:
        def value(theta: Theta, sample: jax.Array, extra: jax.Array, key: Key) -> jax.Array:
            partner = (output.restored(extra), key) if self.paired else ()
            return one_number(self.statistic(theta, output.restored(sample), *partner), "statistic")

        output = model.output
        inputs = model.box.layout.example, output.sample, output.sample, fixed_key()
        return dataclasses.replace(self, statistic=Traced.of(value, *inputs, source=self.statistic))

    def summarise(self, context: Tree, sample: jax.Array, extra: Array, key: Key) -> jax.Array:
        return self.statistic(context, sample, extra if self.paired else sample, key)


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
