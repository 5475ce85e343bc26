"""Minimisers of an objective on the unit cube. They share one loop and need no gains."""

from rankest_jax.optimizers._gauss_newton import gauss_newton
from rankest_jax.optimizers._gradient import gradient
from rankest_jax.optimizers._kiefer_wolfowitz import kiefer_wolfowitz
from rankest_jax.optimizers._loop import Optimizer, Path, State, minimize
from rankest_jax.optimizers._objective import Linearisation, Objective
from rankest_jax.optimizers._spsa import spsa

__all__ = [
    "Linearisation",
    "Objective",
    "Optimizer",
    "Path",
    "State",
    "gauss_newton",
    "gradient",
    "kiefer_wolfowitz",
    "minimize",
    "spsa",
]
