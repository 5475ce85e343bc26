"""Features of how standardised values move together: along a series, and across columns."""

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._linalg import row_means
from rankest_jax.references._marginals import squash

_SINGLE_LAGS = 8
_LONGEST_BLOCK = 32


def serial_products(series: jax.Array) -> jax.Array:
    """Mean products of each series in (count, length) with its own past: (count, features).

    Single lags give the short autocorrelations, and means over lags 1, 2–3, 4–7, … the long ones
    and those of the volatility. A square over the mean of recent squares is the score of a variance
    that follows them. Mixed products at lag 1 see a curved dependence.
    """
    length = series.shape[1]
    reach = max(length // 4, 1)
    # XLA vectorises slices of one padded array, but not a pad, which constant zeros would become.
    series = jnp.hstack([0 * series[:, : 2 * min(reach, _LONGEST_BLOCK)], series])
    is_padding = jnp.arange(series.shape[1]) < series.shape[1] - length
    size, surplus = (jnp.where(is_padding, 0, part) for part in (_size(series), series**2 - 1))
    bounded = squash(series)

    def rows(values: jax.Array, lag: int) -> jax.Array:
        return values[:, -length - lag : -lag or None]

    terms = [(series, series, lag) for lag in range(1, min(_SINGLE_LAGS, reach) + 1)]
    terms += [(series, mean, span) for span, mean in _running_means(series, reach)[3:]]
    terms += [(size, mean, span) for span, mean in _running_means(size, reach)]
    terms += [(surplus, 2 / (2 + mean), 1) for _, mean in _running_means(surplus, reach)]
    terms += [(now, before, 1) for now, before in _mixed(bounded, size, bounded, size)]
    return row_means(jnp.stack([rows(now, 0) * rows(past, lag) for now, past, lag in terms], 1))


def cross_products(columns: jax.Array, lags: int) -> jax.Array:
    """Mean products between the rows of (count, length), now and at up to `lags` lags."""
    count, bounded, size = len(columns), squash(columns), _size(columns)
    first, second = np.triu_indices(count, 1)
    pairs = [(columns[first], columns[second]), (size[first], size[second])]
    mixed = _mixed(bounded[first], size[first], bounded[second], size[second])
    pairs += mixed if count == 2 else mixed[:1]
    for lag in range(1, lags + 1):
        past = _delay(columns, lag)
        pairs += [(columns[first], past[second]), (columns[second], past[first])]
    return row_means(jnp.concatenate([left * right for left, right in pairs]))


def _mixed(
    odd: jax.Array, even: jax.Array, other_odd: jax.Array, other_even: jax.Array
) -> list[tuple[jax.Array, jax.Array]]:
    return [(odd, other_odd), (odd, other_even), (even, other_odd)]


def _size(values: jax.Array) -> jax.Array:
    """How far out each value is, with light tails and a mean near zero."""
    return jnp.log(1 + 2 * values**2) - 0.8


def _delay(series: jax.Array, lag: int) -> jax.Array:
    return jax.lax.pad(series, jnp.zeros((), series.dtype), [(0, 0, 0), (lag, -lag, 0)])


def _running_means(series: jax.Array, reach: int) -> list[tuple[int, jax.Array]]:
    """For spans 1, 2, 4, … the mean of so many rows, up to and including each one."""
    means, span = [], 1
    while span <= min(reach, _LONGEST_BLOCK):
        means.append((span, series))
        series, span = (series[:, span:] + series[:, :-span]) / 2, 2 * span
    return means
