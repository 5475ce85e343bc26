"""Features of how standardised values move together: along a series, and across columns."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.types import Array, Numeric
from rankest_jax.features.lags import furthest, short_lags
from rankest_jax.features.marginals import squash

_LONGEST_BLOCK = 32


def serial_count(count: int, length: int) -> int:
    """How many features `serial_products` gives for so many series."""
    spans = _reach(length).bit_length()
    return len(short_lags(count, length)) + count * (max(spans - 3, 0) + 2 * spans + 3)


def _reach(length: int) -> int:
    return min(max(length // 4, 1), _LONGEST_BLOCK)


def serial_products(series: jax.Array, lags: Array) -> jax.Array:
    """Mean products of (count, copies, length) series with their past. Copies are pooled.

    `lags` give single correlations. Means over lags 1, 2–3, 4–7, … give the long autocorrelations
    and those of the volatility. A square over the mean of recent squares is the score of a variance
    that follows them. Mixed products at lag 1 see a curved dependence.
    """
    reach, most = _reach(series.shape[2]), furthest(series.shape[2])
    size, surplus, bounded = _size(series), series**2 - 1, squash(series)
    delayed, history = functools.partial(_delayed, reach=reach), _padded(series, most)

    def at_lag(lag: jax.Array) -> jax.Array:
        now, past = (lag[0], lag[1]) if len(series) > 1 else (0, 0)
        return (series[now] * _before(history[past], lag[2], most)).mean()

    # Loops compile one kernel for all their lags, and keep the work in the cache.
    def by_span(now: jax.Array, past: Callable[[jax.Array, Any], jax.Array]) -> jax.Array:
        """`now` times `past(means, span)`, for its running means over spans 1, 2, 4, …"""

        def double(means: jax.Array, span: Numeric) -> tuple[jax.Array, jax.Array]:
            return (means + delayed(means, span)) / 2, (now * past(means, span)).mean((1, 2))

        return jax.lax.scan(double, now, 2 ** np.arange(reach.bit_length()))[1]

    mixed = _mixed(bounded, size, delayed(bounded, 1), delayed(size, 1))
    products = [
        by_span(series, delayed)[3:],
        by_span(size, delayed),
        by_span(surplus, lambda means, _: 2 / (2 + delayed(means, 1))),
        jnp.stack([now * before for now, before in mixed]).mean((2, 3)),
    ]
    return jnp.append(jax.lax.map(at_lag, lags), jnp.concatenate(products).T)


def cross_products(columns: jax.Array) -> jax.Array:
    """Mean products between the rows of (count, length)."""
    count, bounded, size = len(columns), squash(columns), _size(columns)
    first, second = np.triu_indices(count, 1)
    pairs = [(columns[first], columns[second]), (size[first], size[second])]
    mixed = _mixed(bounded[first], size[first], bounded[second], size[second])
    pairs += mixed if count == 2 else mixed[:1]
    return jnp.concatenate([left * right for left, right in pairs]).mean(1)


def _mixed(
    odd: jax.Array, even: jax.Array, other_odd: jax.Array, other_even: jax.Array
) -> list[tuple[jax.Array, jax.Array]]:
    return [(odd, other_odd), (odd, other_even), (even, other_odd)]


def _size(values: jax.Array) -> jax.Array:
    """How far out each value is, with light tails and a mean near zero."""
    return jnp.log(1 + 2 * values**2) - 0.8


def _delayed(series: jax.Array, lag: Numeric, reach: int) -> jax.Array:
    """Each series as it was `lag` rows earlier, or 0 before its start. `lag` is up to `reach`."""
    return _before(_padded(series, reach), lag, reach)


def _padded(series: jax.Array, reach: int) -> jax.Array:
    # XLA vectorises slices of one padded array, but not a pad, which constant zeros would become.
    return jnp.concatenate([0 * series[..., :reach], series], -1)


def _before(padded: jax.Array, lag: Numeric, reach: int) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(padded, reach - lag, padded.shape[-1] - reach, axis=-1)
