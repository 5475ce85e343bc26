"""Small dense algebra on stacks of matrices, which stays finite and keeps its digits in float32."""

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, Numeric

# A direction along which the whole box moves a whitened residual by less than this is flat.
FLAT = 0.1


def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """For code outside `in_jax`. Without the precision a GPU would keep about three digits."""
    return jnp.matmul(left, right, precision="highest")


def matvec(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def squared_norm(vectors: Array) -> Array:
    return xp.vecdot(vectors, vectors)


def normalised(vectors: Array) -> tuple[Array, Array]:
    """Unit vectors, and the lengths. A zero vector stays zero."""
    length = xp.sqrt(squared_norm(vectors))
    return vectors / first_positive(length, 1)[..., None], length


def diagonal_matrix(entries: Array) -> Array:
    return entries[..., None] * xp.eye(entries.shape[-1])


def finite(values: Array) -> Array:
    """NumPy's factorisations raise on a NaN, where JAX's pass it on."""
    return xp.where(xp.isfinite(values), values, 0)


def first_positive(scale: Array, *fallbacks: Numeric) -> Array:
    """`scale` where it is positive, and elsewhere the first of the `fallbacks` that is."""
    for fallback in fallbacks:
        scale = xp.where(scale > 0, scale, fallback)
    return scale


def inverse_root(covariance: Array) -> Array:
    """W with W Σ Wᵀ = I, up to a ridge.

    `eigh` has no gradient at repeated eigenvalues, and a pseudo-inverse would drop the very
    direction in which degenerate simulations contradict the data.
    """
    size = covariance.shape[-1]
    scale = xp.sqrt(finite(xp.linalg.diagonal(covariance)) + 1e-30)[..., None]
    correlation = finite(covariance / scale / scale.mT) * (1 - xp.eye(size))
    root = xp.linalg.cholesky(correlation + (1 + 4e-5 * max(size / 150, 1)) * xp.eye(size))
    return xp.linalg.inv(root) / scale.mT


def ridge_qr(jacobian: Array) -> tuple[Array, Array]:
    """Q and R with QR = J and RᵀR = JᵀJ + a ridge, so Q has no part along flat directions."""
    jacobian = finite(jacobian)
    ridge = diagonal_matrix(xp.sqrt(FLAT**2 + 1e-10 * (jacobian**2).sum(-2)))
    basis, r_factor = xp.linalg.qr(xp.concatenate([jacobian, ridge], -2))
    # With a positive diagonal the factors are the same in every library.
    signs = xp.sign(xp.linalg.diagonal(r_factor))
    return basis[..., : jacobian.shape[-2], :] * signs[..., None, :], r_factor * signs[..., None]


def chi2_quantile(deviate: float, freedom: Numeric) -> Numeric:
    """Of χ², at the level of that normal deviate (Wilson and Hilferty)."""
    spread = 2 / (9 * freedom)
    return freedom * (1 - spread + deviate * spread**0.5) ** 3


def fixed_noise() -> np.random.Generator:
    """For the moves of a search. They need only be irregular, and constants cost no compiling."""
    return np.random.default_rng(0)


def spread_points(count: int, dimension: int) -> np.ndarray:
    """Fixed points of the unit cube, any first few of which are evenly spread (Roberts's R)."""
    if dimension > 8:
        return fixed_noise().random((count, dimension))
    ratio = np.roots([1, *[0] * (dimension - 1), -1, -1]).real.max()
    return (0.5 + np.arange(count)[:, None] * ratio ** -np.arange(1.0, dimension + 1)) % 1


def spread_indices(count: int, length: int) -> np.ndarray:
    """So many indices below `length`. The golden ratio keeps them out of step with any period."""
    return (np.arange(count) * (5**0.5 - 1) / 2 % 1 * length).astype("int32")
