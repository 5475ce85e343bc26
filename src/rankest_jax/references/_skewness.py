"""Taking the skewness out of a score, which brings its square close to the likelihood ratio.

In an exponential family that ratio is K − κ(s, s, s)/3 to second order, for the whitened score s
with third moments κ. A skewed score makes a region lopsided, and larger than it need be.
"""

from rankest_jax._backend.algebra import squared_norm
from rankest_jax._backend.inputs import MAX_HELD_VALUES, check_size
from rankest_jax._backend.loops import in_groups
from rankest_jax._backend.namespace import select, xp
from rankest_jax._backend.types import Array

# The most products of two entries that are held at one time.
_PRODUCTS = 2**23


def unskewed_square(scores: Array, simulated: Array, usable: Array) -> Array:
    """K for each of (members, rows), corrected by the third moments of the centred `simulated`.

    The correction is a factor between 1/e and e, so the result still rises along every ray.
    """
    members, _, size = scores.shape
    check_size((size,) * 3, MAX_HELD_VALUES, "The score's third moments", "Use references.mmd().")
    moments, square = _third_moments(select(usable, simulated, 0), usable), squared_norm(scores)

    def cubic_form(rows: Array) -> Array:
        rows = rows.swapaxes(0, 1)
        products = (rows[..., None] * rows[..., None, :]).reshape(members, -1, size**2)
        return xp.vecdot(products @ moments, rows).T

    cubic = in_groups(cubic_form, scores.swapaxes(0, 1), _PRODUCTS // (members * size**2)).T
    return square * xp.exp(-xp.tanh(cubic / (3 * square + 1e-9)))


def _third_moments(rows: Array, usable: Array) -> Array:
    """(members, size², size), shrunk by the share that is noise, as James and Stein would."""
    count, (members, _, size) = xp.maximum(usable.sum(1), 1)[:, None], rows.shape

    def sums_with(columns: Array) -> Array:
        return (columns[..., None] * rows).mT @ rows

    sums = in_groups(sums_with, xp.moveaxis(rows, 2, 0), _PRODUCTS // rows.size)
    moments = sums.swapaxes(0, 1).reshape(members, -1, size) / count[..., None]
    squares, signal = squared_norm(rows), (moments**2).sum((1, 2))[:, None]
    variance = squares.sum(1, keepdims=True) / (count * size)
    # The squared norm of each row's third Hermite tensor, whose mean is `moments`.
    norms = squares * (squares**2 - 6 * variance * squares + 3 * (size + 2) * variance**2)
    noise = (norms.sum(1, keepdims=True) / count - signal) / count
    return moments * xp.clip(1 - noise / (signal + 1e-12), 0, 1)[..., None]
