"""An approximate MMD² in linear time, from Nyström features (Williams and Seeger)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rankest_jax._backend import blocking
from rankest_jax._backend.types import Tree
from rankest_jax.kernels._families import Kernel
from rankest_jax.kernels._forms import kernel_matrix

# Relative to the mean diagonal. It is well above float32's error in the matrix's eigenvalues.
_RIDGE = 1e-3


class Landmarks(NamedTuple):
    """The kernel's projection on the differences between some rows and their mean.

    Differences are all that MMD² sees, and on them even the energy kernel is positive definite.
    """

    rows: jax.Array
    whitener: jax.Array

    @classmethod
    def of(cls, kernel: Kernel, rows: jax.Array) -> Landmarks:
        gram = _centre(_centre(kernel_matrix(kernel, rows, rows)).T)
        size, identity = jnp.trace(gram) / len(rows), jnp.eye(len(rows), dtype=gram.dtype)
        factor = jnp.linalg.cholesky(gram + _RIDGE * jnp.where(size > 0, size, 1) * identity)
        return cls(rows, jax.scipy.linalg.solve_triangular(factor, identity, lower=True))

    def mmd2(self, kernel: Kernel, x: jax.Array, y: jax.Array, unbiased: bool) -> jax.Array:
        (x_mean, x_noise), (y_mean, y_noise) = (
            self._embed(kernel, part, unbiased) for part in (x, y)
        )
        return (self._whiten(x_mean - y_mean) ** 2).sum() - x_noise - y_noise

    def _whiten(self, values: jax.Array) -> jax.Array:
        return jnp.inner(_centre(values), self.whitener, precision="highest")

    def _embed(self, kernel: Kernel, sample: jax.Array, unbiased: bool) -> tuple[jax.Array, Tree]:
        """The mean kernel value at each landmark, and what its sampling noise adds to MMD²."""
        pieces, size = blocking.even_split(len(sample), blocking.for_device().tile_rows)
        mask = (jnp.arange(pieces * size) < len(sample)).reshape(pieces, size)

        @jax.checkpoint
        def sums(piece: Tree) -> tuple[jax.Array, Tree]:
            values = kernel_matrix(kernel, piece[0], self.rows) * piece[1][:, None]
            return values.sum(0), (self._whiten(values) ** 2).sum() if unbiased else 0.0

        first, second = jax.lax.map(sums, (blocking.cut(sample, pieces, size), mask))
        mean = first.sum(0) / len(sample)
        if not unbiased:
            return mean, 0.0
        variance = second.sum() / len(sample) - (self._whiten(mean) ** 2).sum()
        return mean, variance / (len(sample) - 1)


def _centre(values: jax.Array) -> jax.Array:
    return values - values.mean(-1, keepdims=True)
