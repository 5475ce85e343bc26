"""Estimates and exact confidence regions, by ranking the data among simulated data sets."""

lazy import rankest_jax.kernels as kernels
lazy import rankest_jax.models as models
lazy import rankest_jax.optimizers as optimizers
lazy import rankest_jax.plot as plot
lazy import rankest_jax.ranks as ranks
lazy import rankest_jax.references as references
lazy from rankest_jax.inference._coverage import Coverage, coverage
lazy from rankest_jax.inference._estimate import estimate, objective
lazy from rankest_jax.inference._fit import fit
lazy from rankest_jax.inference._rank import (
    Samples,
    pvalue,
    rank,
    reference_values,
    sample,
    smoothed_rank,
)
lazy from rankest_jax.inference._region import Region, region
lazy from rankest_jax.inference._results import Estimate, Fit, Status, Trace
lazy from rankest_jax.kernels import mmd2
lazy from rankest_jax.model import Model
lazy from rankest_jax.parameters import Layout

__all__ = [
    "Coverage",
    "Estimate",
    "Fit",
    "Layout",
    "Model",
    "Region",
    "Samples",
    "Status",
    "Trace",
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
