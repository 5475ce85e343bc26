"""Estimates and exact confidence regions, by ranking the data among simulated data sets."""

lazy import rankest_jax.kernels as kernels
lazy import rankest_jax.models as models
lazy import rankest_jax.optimizers as optimizers
lazy import rankest_jax.plot as plot
lazy import rankest_jax.ranks as ranks
lazy import rankest_jax.references as references
lazy from rankest_jax.inference._coverage import coverage
lazy from rankest_jax.inference._diagnose import diagnose
lazy from rankest_jax.inference._estimate import estimate, objective
lazy from rankest_jax.inference._fit import fit
lazy from rankest_jax.inference._predict import predict
lazy from rankest_jax.inference._profile import profile_pvalue
lazy from rankest_jax.inference._rank import pvalue, rank, reference_values, sample, smoothed_rank
lazy from rankest_jax.inference._region import region
lazy from rankest_jax.kernels import mmd2
lazy from rankest_jax.results.coverage import Coverage
lazy from rankest_jax.results.diagnosis import Diagnosis
lazy from rankest_jax.results.estimate import Estimate, Status, Trace
lazy from rankest_jax.results.fit import Fit
lazy from rankest_jax.results.prediction import Prediction
lazy from rankest_jax.results.region import Region
lazy from rankest_jax.results.samples import Samples
lazy from rankest_jax.results.stored import load
lazy from rankest_jax.simulation.kinds import Circle, Integer, Simplex
lazy from rankest_jax.simulation.layout import Layout
lazy from rankest_jax.simulation.model import Model
lazy from rankest_jax.simulation.ragged import Ragged

__all__ = [
    "Circle",
    "Coverage",
    "Diagnosis",
    "Estimate",
    "Fit",
    "Integer",
    "Layout",
    "Model",
    "Prediction",
    "Ragged",
    "Region",
    "Samples",
    "Simplex",
    "Status",
    "Trace",
    "coverage",
    "diagnose",
    "estimate",
    "fit",
    "kernels",
    "load",
    "mmd2",
    "models",
    "objective",
    "optimizers",
    "plot",
    "predict",
    "profile_pvalue",
    "pvalue",
    "rank",
    "ranks",
    "reference_values",
    "references",
    "region",
    "sample",
    "smoothed_rank",
]
