"""Features of how standardised values move together: along a series, and across columns."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._backend.types import Numeric
from rankest_jax.features.lags import Lags, furthest, short_lags
from rankest_jax.features.marginals import squash
from rankest_jax.simulation.rough import FEW_COLUMNS

_LONGEST_BLOCK, _EDGE_LAGS, _SMOOTHINGS = 32, 3, 2


def serial_count(count: int, length: int) -> int:
    """How many features `serial_products` gives for so many series."""
    spans = _reach(length).bit_length()
    return len(short_lags(count, length).places) + count * (
        max(spans - 3, 0) + 2 * spans + 3 + _EDGE_LAGS + 2 * _SMOOTHINGS
    )


def _reach(length: int) -> int:
    return min(max(length // 4, 1), _LONGEST_BLOCK)


def serial_products(series: jax.Array, lags: Lags) -> jax.Array:
    """Mean products of (count, copies, length) series with their past. Copies are pooled.

    `lags` give single correlations. Means over lags 1, 2–3, 4–7, … give the long autocorrelations
    and those of the volatility. A square over the mean of recent squares is the score of a variance
    that follows them. Mixed products at lag 1 see a curved dependence.
    """
    reach = _reach(series.shape[2])
    size, surplus, bounded = _size(series), series**2 - 1, squash(series)
    delayed, at_lag = functools.partial(_delayed, reach=reach), _at_lag(series)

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
        _near_the_ends(series, lags.places[abs(lags.correlations).argmax(), 2]),
        _smoothed(series, reach),
    ]
    singles = jax.lax.map(lambda lag: at_lag(lag).mean(), lags)
    return jnp.append(singles, jnp.concatenate(products).T)


def _near_the_ends(series: jax.Array, lag: jax.Array) -> jax.Array:
    """Products at 0, 1 and 2 times the strongest `lag`, in the first and the last few seasons.

    A likelihood weighs those less than the rest, which matters where there are few seasons.
    """
    length, most = series.shape[2], furthest(series.shape[2])
    rows, history = jnp.arange(length), _padded(series, most)

    def at(back: jax.Array) -> jax.Array:
        closeness = jnp.clip(1 - jnp.minimum(rows - back, rows[::-1]) / (4 * lag), 0, 1) ** 2
        return (series * _before(history, back, most) * closeness.astype(series.dtype)).mean((1, 2))

    return jax.lax.map(at, jnp.minimum(jnp.arange(_EDGE_LAGS) * lag, most))


def _smoothed(series: jax.Array, reach: int) -> jax.Array:
    """How high and how far out the means of 2 and of 4 rows are, which shows hidden regimes."""
    found = []
    for span in 2 ** np.arange(_SMOOTHINGS):
        series = (series + _delayed(series, min(span, reach), reach)) / 2
        found += [level := squash(2 * series), level**2]
    return jnp.stack(found).mean((2, 3))


def as_series(columns: jax.Array) -> jax.Array:
    """Many columns count as copies of one series."""
    return columns[None] if len(columns) > FEW_COLUMNS else columns[:, None]


def lag_products(columns: jax.Array, lags: Lags) -> jax.Array:
    """(lags, rows): the terms behind the single correlations."""
    at_lag = _at_lag(as_series(columns))
    return jax.lax.map(lambda lag: at_lag(lag).sum(0), lags)


def _at_lag(series: jax.Array) -> Callable[[Lags], jax.Array]:
    """Each value times its past at one lag, less a share of their squares.

    A strong correlation shows in the contrast of products and squares. If the squares came from all
    rows, the few that have no partner would drown it.
    """
    most, rows = furthest(series.shape[2]), jnp.arange(series.shape[2])
    history = _padded(series, most)

    def products(lag: Lags) -> jax.Array:
        place, correlation = lag
        now, past = (place[0], place[1]) if len(series) > 1 else (0, 0)
        now, past = series[now] * (rows >= place[2]), _before(history[past], place[2], most)
        return now * past - correlation**3 / (1 + correlation**2) * (now**2 + past**2)

    return products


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
