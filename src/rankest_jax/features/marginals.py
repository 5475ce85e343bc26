"""Features of the distribution of values, tuned on simulated ones."""

import functools
import math
from statistics import NormalDist
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.algebra import first_positive, spread_indices
from rankest_jax._backend.blocking import ceil_div, cut
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array

# So many simulated values are sorted to place the knots.
_POOL = 1024
# In standard deviations of a normal: the outermost knot, and the furthest a value counts as.
_OUTER_KNOT = 2.3
_FURTHEST = 6
# Longer rows are summed piece by piece, which keeps the work in the cache.
_PIECE = 2**16


def squash(values: jax.Array) -> jax.Array:
    return values * jax.lax.rsqrt(1 + values**2)


class Marginals(NamedTuple):
    """Smooth steps at simulated quantiles, for each of several groups of values.

    Their means are a kernel mean embedding in finite form. Each step is as wide as the gap between
    its neighbours, so they resolve a sharp peak and a long tail alike.
    """

    centre: Array
    scale: Array
    low: Array
    """The usual range, in units of the scale."""
    high: Array
    knots: Array
    widths: Array

    @classmethod
    def of(cls, runs: Array, count: int) -> Self:
        """`count` steps for each group, from values shaped (members, runs, groups, length)."""
        (run, row), places = _picks(runs.shape[1], runs.shape[3], count)
        pool = xp.sort(runs.swapaxes(1, 2)[:, :, run, row], axis=-1)
        quantiles = pool[..., places]
        centre, scale = quantiles[..., 2:3], (quantiles[..., 3:4] - quantiles[..., 1:2]) / 2.56
        scale = first_positive(scale, (pool[..., -1:] - pool[..., :1]) / 4, abs(centre), 1)
        quantiles = (quantiles - centre) / scale
        widths = xp.diff(quantiles[..., 5::2])
        return cls(
            centre,
            scale,
            xp.maximum(quantiles[..., :1] - 0.5, -_FURTHEST),
            xp.minimum(quantiles[..., 4:5] + 0.5, _FURTHEST),
            quantiles[..., 6::2, None],
            first_positive(widths, 0.5)[..., None],
        )

    @property
    def overlapping(self) -> np.ndarray:
        """Which of the features are nearly combinations of the others."""
        groups, count = self.knots.shape[-3:-1]
        return np.repeat([False, True], [2 * groups, (3 + count) * groups])

    def standardise(self, values: jax.Array) -> jax.Array:
        """Centred, scaled, and clipped so that one outlier cannot carry an estimate away."""
        return jnp.clip((values - self.centre) / self.scale, self.low, self.high)

    def __call__(self, values: jax.Array) -> jax.Array:
        """The features of one member's values, shaped (groups, length)."""
        usual = self.standardise(values)
        scaled = jnp.clip((values - self.centre) / self.scale, -1e12, 1e12)
        mean, square = usual.mean(1), (usual**2).mean(1)
        # The log variance tells a tight sample from a typical one when there are few rows, and the
        # extremes follow a support that moves with θ.
        log_variance = jnp.log(jnp.maximum(square - mean**2, 0) + 1e-3)
        extremes = squash(scaled.min(1)), squash(scaled.max(1))
        return jnp.concatenate([mean, square, *extremes, log_variance, self._steps(scaled).ravel()])

    def _steps(self, scaled: jax.Array) -> jax.Array:
        pieces = ceil_div(scaled.shape[1], _PIECE)
        if pieces == 1:
            return self._step_means(scaled)
        size = scaled.shape[1] // pieces
        parts = cut(scaled.T[: pieces * size], pieces, size).mT
        return jax.lax.map(self._step_means, parts).mean(0)

    def _step_means(self, values: jax.Array) -> jax.Array:
        ramp = jnp.clip((values[:, None] - self.knots) * (1 / self.widths), -1, 1)
        return (ramp * (1.5 - 0.5 * ramp**2)).mean(-1)


def knot_count(groups: int, length: int, parameters: int) -> int:
    count = min(1.3 * math.log2(length), 14) * min(2 / groups, 1)
    return max(round(count), 4, min(parameters // groups + 2, 10))


@functools.lru_cache(maxsize=64)
def _picks(runs: int, length: int, count: int) -> tuple[tuple[Array, Array], Array]:
    """The run and the row of each value of the pool, and the places of its quantiles."""
    size = min(_POOL, runs * length)
    rows = spread_indices(size, length) if size < runs * length else np.arange(size) // runs
    normal = NormalDist()
    reach = min(_OUTER_KNOT, normal.inv_cdf(1 - 1 / (length + 2))) * count / (count - 1)
    grid = map(normal.cdf, np.linspace(-reach, reach, 2 * count + 1))
    shares = np.array([0.001, 0.1, 0.5, 0.9, 0.999, *grid])
    # JAX remembers the type that it first gave to an array, and this one suits both precisions.
    return (np.int32(np.arange(size) % runs), np.int32(rows)), np.int32(
        np.round(shares * (size - 1))
    )
