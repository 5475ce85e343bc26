"""Features of the distribution of values, tuned on simulated ones."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
lazy from scipy import stats

from rankest_jax._blocking import ceil_div, cut
from rankest_jax._linalg import row_means, times
from rankest_jax._types import Tree

# So many simulated values are sorted to place the knots.
_POOL = 1024
# In standard deviations of a normal: the outermost knot, and the furthest a value counts as.
_OUTER_KNOT = 2.3
_FURTHEST = 6
# Longer rows are summed piece by piece, which keeps the work in the cache.
_PIECE = 2**16


def squash(values: jax.Array) -> jax.Array:
    return values * jax.lax.rsqrt(1 + values**2)


def positive_scale(scale: jax.Array, ordered: jax.Array, centre: jax.Array) -> jax.Array:
    """The column `scale`, for rows of sorted values. Where ties make it 0, a stand-in."""
    for fallback in ((ordered[:, -1:] - ordered[:, :1]) / 4, jnp.abs(centre), 1):
        scale = jnp.where(scale > 0, scale, fallback)
    return scale


class Marginals(NamedTuple):
    """Smooth steps at simulated quantiles, for each of several groups of values.

    Their means are a kernel mean embedding in finite form. Each step is as wide as the gap between
    its neighbours, so they resolve a sharp peak and a long tail alike.
    """

    centre: jax.Array
    scale: jax.Array
    low: jax.Array
    """The usual range, in units of the scale."""
    high: jax.Array
    knots: jax.Array
    widths: jax.Array

    @classmethod
    def of(cls, runs: jax.Array, count: int) -> Marginals:
        """`count` steps for each group, from simulated values shaped (runs, groups, length)."""
        length, size = runs.shape[2], min(_POOL, len(runs) * runs.shape[2])
        # The golden ratio spreads the picks over the rows without falling in step with them.
        rows = np.arange(size) // len(runs)
        if size < len(runs) * length:
            rows = (np.arange(size) * (5**0.5 - 1) / 2 % 1 * length).astype(int)
        pool = jnp.sort(runs[np.arange(size) % len(runs), :, rows].T)

        outer = min(_OUTER_KNOT, stats.norm.isf(1 / (length + 2)))
        reach = outer * count / (count - 1)
        grid = stats.norm.cdf(np.linspace(-reach, reach, 2 * count + 1))
        shares = np.concatenate([[0.001, 0.1, 0.5, 0.9, 0.999], grid])
        quantiles = pool[:, np.round(shares * (size - 1)).astype(int)]

        centre = quantiles[:, 2:3]
        scale = positive_scale((quantiles[:, 3:4] - quantiles[:, 1:2]) / 2.56, pool, centre)
        quantiles = (quantiles - centre) / scale
        widths = jnp.diff(quantiles[:, 5::2])
        return cls(
            centre,
            scale,
            jnp.clip(quantiles[:, :1] - 0.5, min=-_FURTHEST),
            jnp.clip(quantiles[:, 4:5] + 0.5, max=_FURTHEST),
            quantiles[:, 6::2, None],
            jnp.where(widths > 0, widths, 0.5)[..., None],
        )

    @property
    def overlapping(self) -> int:
        return self.knots.size + len(self.knots)

    def standardise(self, values: jax.Array) -> jax.Array:
        """Centred, scaled, and clipped so that one outlier cannot carry an estimate away."""
        return jnp.clip((values - self.centre) / self.scale, self.low, self.high)

    def __call__(self, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The features of values shaped (groups, length): the plain ones, and those that overlap.

        Each of the latter is nearly a combination of the others.
        """
        usual = self.standardise(values)
        mean, square = row_means(usual), row_means(usual**2)
        # The log variance tells a tight sample from a typical one when there are few rows, and the
        # extremes follow a support that moves with θ.
        log_variance = jnp.log(jnp.clip(square - mean**2, min=0) + 1e-3)
        extremes = squash(self._scaled(_extremes(values)))
        steps = self._steps(self._scaled(values))
        return jnp.column_stack([mean, square, extremes]).ravel(), jnp.append(log_variance, steps)

    def _scaled(self, values: jax.Array) -> jax.Array:
        return jnp.clip((values - self.centre) / self.scale, -1e12, 1e12)

    def _steps(self, scaled: jax.Array) -> jax.Array:
        pieces = ceil_div(scaled.shape[1], _PIECE)
        if pieces == 1:
            return _step_means(self.knots, self.widths, scaled)
        size = scaled.shape[1] // pieces
        means = functools.partial(_step_means, self.knots, self.widths)
        return jax.lax.map(means, cut(scaled.T[: pieces * size], pieces, size).mT).mean(0)


@jax.custom_jvp
def _extremes(values: jax.Array) -> jax.Array:
    return jnp.stack([values.min(1), values.max(1)], 1)


@_extremes.defjvp
def _extremes_jvp(primals: Tree, tangents: Tree) -> tuple[jax.Array, jax.Array]:
    """Picks two entries, where autodiff would mask and sum all of them for each parameter."""
    (values,), (moves,) = primals, tangents
    places = jnp.stack([values.argmin(1), values.argmax(1)], 1)
    return _extremes(values), jnp.take_along_axis(moves, places, 1, mode="promise_in_bounds")


@jax.custom_jvp
def _step_means(knots: jax.Array, widths: jax.Array, values: jax.Array) -> jax.Array:
    ramp = jnp.clip((values[:, None] - knots) * (1 / widths), -1, 1)
    return row_means(ramp * (1.5 - 0.5 * ramp**2))


@functools.partial(_step_means.defjvp, symbolic_zeros=True)
def _step_means_jvp(primals: Tree, tangents: Tree) -> tuple[jax.Array, jax.Array]:
    """One slope serves all parameters, where autodiff would redo each step for each."""
    (knots, widths, values), (knot_moves, width_moves, moves) = primals, tangents
    ramp = jnp.clip((values[:, None] - knots) * (1 / widths), -1, 1)
    slope, change = 1.5 - 1.5 * ramp**2, jnp.zeros_like(ramp[..., 0])
    if not isinstance(moves, SymbolicZero):
        change += times(slope, moves[..., None])[..., 0] / values.shape[1]
    for factor, shift in [(slope, knot_moves), (slope * ramp, width_moves)]:
        if not isinstance(shift, SymbolicZero):
            change -= row_means(factor) * shift[..., 0]
    return _step_means(*primals), change / widths[..., 0]
