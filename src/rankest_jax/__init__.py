"""Estimates and exact confidence regions, by ranking the data among simulated data sets."""

from rankest_jax import kernels, models, optimizers, plot, ranks, references
from rankest_jax.inference._coverage import Coverage, coverage
from rankest_jax.inference._estimate import estimate, objective
from rankest_jax.inference._fit import fit
from rankest_jax.inference._rank import (
    Samples,
    pvalue,
    rank,
    reference_values,
    sample,
    smoothed_rank,
)
from rankest_jax.inference._region import Region, region
from rankest_jax.inference._results import Estimate, Fit, Status
from rankest_jax.kernels import mmd2
from rankest_jax.model import Model

__all__ = [
    "Coverage",
    "Estimate",
    "Fit",
    "Model",
    "Region",
    "Samples",
    "Status",
    "coverage",
    "estimate",
    "fit",
    "kernels",
    "mmd2",
    "models",
    "objective",
    "optimizers",
    "plot",
    "pvalue",
    "rank",
    "ranks",
    "reference_values",
    "references",
    "region",
    "sample",
    "smoothed_rank",
]
