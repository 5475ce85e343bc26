"""What Kiefer-Wolfowitz and SPSA share: central differences, and Spall's gain sequences."""

import abc
import dataclasses

import jax
import jax.numpy as jnp

from rankest_jax._backend.types import Key
from rankest_jax.optimizers._descent import Descent
from rankest_jax.optimizers._loop import State
from rankest_jax.optimizers._objective import Objective

# Spall's exponents, for which Σγ = ∞, δ → 0 and Σγ²/δ² < ∞.
_GAIN_DECAY = 0.602
_PROBE_DECAY = 0.101
# The gain falls slowly for about this many steps: Spall's stability constant.
_STABILITY = 20


@dataclasses.dataclass(frozen=True)
class DifferenceOptimizer(Descent):
    @abc.abstractmethod
    def directions(self, key: Key, size: int) -> jax.Array:
        """Rows of 0 and ±1 to probe along, with one nonzero entry in each column."""

    def value_and_slope(
        self, key: Key, objective: Objective, state: State
    ) -> tuple[jax.Array, jax.Array]:
        directions = self.directions(key, len(state.point))
        length = 0.5 * state.trust / (1 + state.iteration) ** _PROBE_DECAY
        moves = length * state.scale * directions
        probes = jnp.clip(state.point + jnp.vstack([moves, -moves]), 0, 1)
        values = objective.values(jnp.vstack([state.point, probes]))
        # Next to where the objective ends, the difference is one-sided.
        ahead, behind = jnp.split(jnp.where(jnp.isfinite(values), values, values[0])[1:], 2)
        return values[0], ((ahead - behind)[:, None] * directions).sum(0) / (2 * length)

    def gain(self, iteration: jax.Array) -> jax.Array:
        return (1 + iteration / _STABILITY) ** -_GAIN_DECAY
