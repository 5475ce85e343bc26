"""Minimisers of an objective on the unit cube. They share one loop and need no gains."""

from rankest_jax.optimizers._gradient import gradient
from rankest_jax.optimizers._kiefer_wolfowitz import kiefer_wolfowitz
from rankest_jax.optimizers._loop import Optimizer, Path, State, minimize
from rankest_jax.optimizers._objective import Objective
from rankest_jax.optimizers._spsa import spsa

__all__ = [
    "Objective",
    "Optimizer",
    "Path",
    "State",
    "gradient",
    "kiefer_wolfowitz",
    "minimize",
    "spsa",
]
