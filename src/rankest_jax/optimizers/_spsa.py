"""Stochastic approximation with one central difference along a random direction."""

import dataclasses

import jax

from rankest_jax._backend.types import Key
from rankest_jax.optimizers._descent import DEFAULT_STEPS
from rankest_jax.optimizers._differences import DifferenceOptimizer
from rankest_jax.optimizers._loop import Optimizer


@dataclasses.dataclass(frozen=True)
class SPSA(DifferenceOptimizer):
    def directions(self, key: Key, size: int) -> jax.Array:
        return jax.random.rademacher(key, (1, size), float)


def spsa(*, steps: int = DEFAULT_STEPS) -> Optimizer:
    """Spall's SPSA: slope j is (F(x + δΔ) − F(x − δΔ)) / 2δΔⱼ, for random signs Δ.

    A step takes 3 values for any number of parameters, and no gradient. It stops early once
    converged.
    """
    return SPSA(steps)
