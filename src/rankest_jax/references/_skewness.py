"""Taking the skewness out of a score, which brings its square close to the likelihood ratio.

In an exponential family that ratio is K − κ(s, s, s)/3 to second order, for the whitened score s
with third moments κ. A skewed score makes a region lopsided, and larger than it need be.
"""

import jax
import jax.numpy as jnp

from rankest_jax._arrays import MAX_HELD_VALUES, check_size
from rankest_jax._blocking import map_batches
from rankest_jax._linalg import row_products, times

# The most products of two entries that are held at one time.
_PRODUCTS = 2**23


def unskewed_square(scores: jax.Array, simulated: jax.Array, usable: jax.Array) -> jax.Array:
    """K for each row of `scores`, corrected by the third moments of the centred `simulated` rows.

    The correction is a factor between 1/e and e, so the result still rises along every ray.
    """
    size = scores.shape[1]
    check_size((size,) * 3, MAX_HELD_VALUES, "The score's third moments", "Use references.mmd().")
    moments, square = _third_moments(simulated, usable), (scores**2).sum(1)

    def cubic_form(rows: jax.Array) -> jax.Array:
        return (times(row_products(rows, rows), moments) * rows).sum(1)

    cubic = map_batches(cubic_form, scores, _PRODUCTS // size**2)
    return square * jnp.exp(-jnp.tanh(cubic / (3 * square + 1e-9)))


def _third_moments(rows: jax.Array, usable: jax.Array) -> jax.Array:
    """(size², size), shrunk by the share that is noise, as James and Stein would."""
    rows, count, size = rows * usable[:, None], jnp.maximum(usable.sum(), 1), rows.shape[1]

    def sums_with(columns: jax.Array) -> jax.Array:
        return times(row_products(columns.T, rows).T, rows).reshape(len(columns), size, size)

    moments = map_batches(sums_with, rows.T, _PRODUCTS // rows.size).reshape(-1, size) / count
    squares = (rows**2).sum(1)
    variance, signal = squares.sum() / (count * size), (moments**2).sum()
    # The squared norm of each row's third Hermite tensor, whose mean is `moments`.
    norms = squares * (squares**2 - 6 * variance * squares + 3 * (size + 2) * variance**2)
    noise = (norms.sum() / count - signal) / count
    return moments * jnp.clip(1 - noise / (signal + 1e-12), min=0, max=1)
