"""Small dense algebra that stays finite, and keeps its digits in float32 on every device."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from rankest_jax import _blocking

# A direction along which the whole unit cube moves a whitened residual by less than this is flat.
FLAT = 0.1


def times(left: jax.Array, right: jax.Array) -> jax.Array:
    """The matrix product. Without the precision a GPU would keep about three digits."""
    return jnp.matmul(left, right, precision="highest")


def row_means(values: jax.Array) -> jax.Array:
    """The mean along the last axis. XLA fuses a product with ones better than it does a sum."""
    length = values.shape[-1]
    return times(values, jnp.ones(length, values.dtype)) / length


def row_products(left: jax.Array, right: jax.Array) -> jax.Array:
    """For each row, every entry of `left` times every entry of `right`, as one vector."""
    return (left[:, :, None] * right[:, None]).reshape(len(left), -1)


def inverse_root(covariance: jax.Array) -> jax.Array:
    """W with W Σ Wᵀ = I, up to a ridge.

    `eigh` has no gradient at repeated eigenvalues, and a pseudo-inverse would drop the very
    direction in which degenerate simulations contradict the data.
    """
    size = len(covariance)
    ridge = 2e-5 * max(size / 50, 1)
    root = jnp.linalg.cholesky(covariance * (1 + ridge * jnp.eye(size)))
    identity, columns = (
        jnp.eye(size, dtype=root.dtype),
        _blocking.for_device().solved_values // size,
    )
    return _blocking.map_batches(
        lambda rows: solve_triangular(root, rows.T, lower=True).T, identity, columns
    ).T


def ridge_qr(jacobian: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Q and R with QR = J and RᵀR = JᵀJ + a ridge, so Q has no part along flat directions."""
    ridge = jnp.sqrt(FLAT**2 + 1e-9 * (jacobian**2).sum(0))
    basis, triangle = jnp.linalg.qr(jnp.vstack([jacobian, jnp.diag(ridge)]))
    return basis[: len(jacobian)], triangle


def direction(triangle: jax.Array, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where a function with this `slope` rises fastest, and how fast, once moves are multiplied by
    `triangle`. With R from `ridge_qr` the rate is the function's standard error."""
    rise = solve_triangular(triangle, slope, trans=1)
    length = jnp.linalg.norm(rise)
    return rise / jnp.where(length > 0, length, 1), length
