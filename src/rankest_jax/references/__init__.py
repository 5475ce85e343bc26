"""Reference variables: a number Z for each data set, small when it looks typical of θ."""

from rankest_jax.references._custom import custom
from rankest_jax.references._mmd import mmd
from rankest_jax.references._reference import Reference
from rankest_jax.references._score import score
from rankest_jax.references._simulated_score import simulated_score

__all__ = ["Reference", "custom", "mmd", "score", "simulated_score"]
