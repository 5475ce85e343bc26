"""Stochastic approximation with a central difference along each coordinate."""

import dataclasses

import jax
import jax.numpy as jnp

from rankest_jax._backend.types import Key
from rankest_jax.optimizers._descent import DEFAULT_STEPS
from rankest_jax.optimizers._differences import DifferenceOptimizer
from rankest_jax.optimizers._loop import Optimizer


@dataclasses.dataclass(frozen=True)
class KieferWolfowitz(DifferenceOptimizer):
    def directions(self, key: Key, size: int) -> jax.Array:
        return jnp.eye(size)


def kiefer_wolfowitz(*, steps: int = DEFAULT_STEPS) -> Optimizer:
    """Kiefer and Wolfowitz's method: slope j is (F(x + δeⱼ) − F(x − δeⱼ)) / 2δ.

    A step takes 2p + 1 values for p parameters, and no gradient. It stops early once converged.
    """
    return KieferWolfowitz(steps)
