"""The three stages of a reference variable."""

import abc

import jax
import jax.numpy as jnp

from rankest_jax._backend.inputs import as_floats
from rankest_jax._backend.types import Array, ArrayLike, Tree
from rankest_jax.simulation.model import Model
from rankest_jax.simulation.runs import Runs


class Reference(abc.ABC):
    """A reference variable. Subclasses are frozen dataclasses, registered as pytrees.

    No stage is told which data set is the observed one. That is what keeps coverage exact. Each
    stage takes several θ at once, along axis 0.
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
    def is_users(self) -> bool:
        """Whether a function of the user's gets each data set."""
        return False

    def traced(self, model: Model) -> Reference:
        """The same, with the user's functions as they are now, for samples of `model`."""
        return self

    def prepare(self, runs: Runs, vectors: Array) -> Tree:
        """The context that all slots share, from θ and simulations alone."""
        return vectors

    @abc.abstractmethod
    def summarise(
        self, runs: Runs, context: Tree, samples: Array, partners: Array, slots: Array
    ) -> Array:
        """A few numbers from each of (members, slots). Unless `paired`, ignore `partners`."""

    def combine(self, context: Tree, summaries: Array) -> Array:
        """Z for each summary.

        Entry i depends on summary i alone, since gradients are taken through a few slots only.
        """
        return summaries

    def unlikeness(self, context: Tree, summaries: Array) -> Array:
        """Like `combine`, for the verdict on the model. It must count what no θ could explain."""
        return self.combine(context, summaries)


def one_number(value: ArrayLike, source: str) -> jax.Array:
    value = jnp.asarray(value)
    if value.size != 1:
        raise ValueError(
            f"{source} must return one number; got shape {value.shape}. Sum it, or take one entry."
        )
    return as_floats(value, f"The value of {source}").reshape(()).astype(float)
