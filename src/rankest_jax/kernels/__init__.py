"""Kernels on the rows of a data set, and the maximum mean discrepancy between two data sets."""

from rankest_jax.kernels._families import Kernel, energy, imq, laplace, matern, rbf
from rankest_jax.kernels._mmd import mmd2

__all__ = ["Kernel", "energy", "imq", "laplace", "matern", "mmd2", "rbf"]
