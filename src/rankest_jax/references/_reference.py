"""The three stages of a reference variable."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp

from rankest_jax._arrays import as_floats
from rankest_jax._types import Array, Key, Tree
from rankest_jax.model import Model
from rankest_jax.parameters import Theta
from rankest_jax.sampling import Pilot


class Reference(abc.ABC):
    """A reference variable. Subclasses are frozen dataclasses, registered as pytrees.

    No stage is told which data set is the observed one. That is what keeps coverage exact.
    """

    @property
    def paired(self) -> bool:
        """Whether each data set is compared with an extra sample of its own."""
        return False

    @property
    def signed(self) -> bool:
        """Whether Z can be negative."""
        return False

    @property
    def uses_structure(self) -> bool:
        """Whether `prepare` needs the model's structure, which takes simulations to find."""
        return False

    def traced(self, model: Model) -> Self:
        """The same, with the user's functions as they are now, for samples of `model`."""
        return self

    def pilot_runs(self, pilot: Pilot) -> int:
        """How many of the pilot's runs `prepare` asks for by index, at most."""
        return 0

    def prepare(self, theta: Theta, pilot: Pilot) -> Tree:
        """The context that all slots share, from θ and simulations alone."""
        return theta

    @abc.abstractmethod
    def summarise(self, context: Tree, sample: jax.Array, extra: Array, key: Key) -> Tree:
        """A few numbers from one data set. `extra` is None unless `paired`."""

    def combine(self, context: Tree, summaries: Tree) -> jax.Array:
        """Z for each of a stack of summaries.

        Entry i depends on summary i alone, since gradients are taken through a few slots only.
        """
        return summaries

    def unlikeness(self, context: Tree, summaries: Tree) -> jax.Array:
        """Like `combine`, for the verdict on the model. It must count what no θ could explain."""
        return self.combine(context, summaries)


def one_number(value: Any, source: str) -> jax.Array:
    value = jnp.asarray(value)
    if value.size != 1:
        raise ValueError(
            f"{source} must return one number; got shape {value.shape}. Sum it, or take one entry."
        )
    return as_floats(value, f"The value of {source}").reshape(()).astype(float)
