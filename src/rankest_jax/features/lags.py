"""Which earlier rows the features of a series look back to, learnt from the runs around θ.

Values are `white`, with the shape (..., columns, rows). A *lag* is three numbers: a column, the
column whose past it is multiplied by, and how many rows back. Many columns count as one.
"""

import functools
from typing import NamedTuple

import numpy as np

from rankest_jax._backend.namespace import masked_mean, xp
from rankest_jax._backend.types import Array
from rankest_jax.simulation.rough import FEW_COLUMNS

_OWN_LAGS, _CROSS_LAGS, _FURTHEST = 8, 2, 512
# In standard errors: a lag that carries so much of the score takes the place of a short one.
_CLEAR = 4.5
# The k-th multiple of a season is preferred as much as the lag k over this.
_ECHO, _SHORTEST_SEASON = 2.5, 4
# As a share of the mean power. Without it a frequency that holds no power would drown the others.
_RIDGE = 0.02


class Lags(NamedTuple):
    places: Array
    """(lags, 3)."""
    correlations: Array
    """At θ."""


def furthest(length: int) -> int:
    return min(max(length // 2, _CROSS_LAGS), _FURTHEST)


def spectra(values: Array) -> Array:
    """Cross-periodograms: (..., columns, columns, frequencies). Padding keeps the ends apart."""
    count, length = values.shape[-2:]
    waves = xp.fft.rfft(values, 2 * length)
    if count > FEW_COLUMNS:
        return (waves * waves.conj()).sum(-2)[..., None, None, :] / count**0.5
    return waves[..., None, :] * waves.conj()[..., None, :, :]


def correlations(power: Array) -> Array:
    """At every lag from 1, scaled to a mean of 0 and a variance of about 1 for independent rows."""
    length, sums = power.shape[-1] - 1, xp.fft.irfft(power)
    terms = xp.arange(length - 1, 0, -1).astype(sums.dtype)
    # Centring a column makes any two of its rows slightly opposed.
    bias = terms * sums[..., :1] / (length * (length - 1))
    return (sums[..., 1:length] + bias) / xp.sqrt(terms)


def short_lags(count: int, length: int) -> Lags:
    """Those that serve when no other stands out."""
    lags, preference = _candidates(count, length)
    return Lags(lags[preference > 0], 0 * preference[preference > 0])


def learnt_lags(pilot: Array, sides: Array, paired: Array, length: int) -> Lags:
    """As many as `short_lags`, for each member, from the mean `spectra` at θ and those of pairs.

    In Whittle's approximation a score is a weighted sum of products at all lags. The weights are
    the Fourier coefficients of F⁻¹ ΔF F⁻¹, where F is the spectrum and ΔF its change along an axis.
    """
    count, spectrum = pilot.shape[1], xp.moveaxis(pilot, -1, 1)
    change = xp.moveaxis(masked_mean(sides[:, :, 1] - sides[:, :, 0], paired, 2), -1, 2)
    ridge = _RIDGE * (pilot.shape[-1] + abs(spectrum).mean((1, 2, 3), keepdims=True))
    inverse = xp.linalg.inv(spectrum + ridge * xp.eye(count))[:, None]
    weights = xp.fft.irfft(xp.moveaxis(inverse @ change @ inverse, 2, -1))
    weights = abs(weights[..., 1 : 1 + furthest(length)]) * pilot.shape[-1] ** 1.5
    # Most lags have no weight, so the median shows the noise.
    clarity = (weights / (1.48 * xp.median(weights, -1, keepdims=True) + 1e-2)).max(1)
    clarity = clarity.reshape(len(clarity), -1)
    lags, preference = map(xp.asarray, _candidates(count, length))
    priority = xp.where(clarity > _CLEAR, clarity, xp.maximum(preference, _echoes(lags, clarity)))
    order = xp.argsort(-priority, stable=True)
    chosen = xp.sort(order[:, : len(short_lags(count, length).places)])
    sums = xp.fft.irfft(pilot)
    found = (sums[..., 1 : 1 + furthest(length)] / (sums[:, :1, :1, :1] + 1e-9)).reshape(
        clarity.shape
    )
    return Lags(lags[chosen], xp.take_along_axis(found, chosen, 1).clip(-1, 1))


def _echoes(lags: Array, clarity: Array) -> Array:
    """A preference for multiples of a season. They count even where noise hides their weights."""
    season = lags[xp.argmax(clarity > xp.maximum(_CLEAR, clarity.max(1, keepdims=True) / 2), 1)]
    season, (now, past, back) = season[:, 2:], lags.T
    is_echo = (now == past) & (back % season == 0) & (season >= _SHORTEST_SEASON)
    return xp.where(is_echo, _ECHO * season / back, 0)


@functools.lru_cache(maxsize=64)
def _candidates(count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """All lags, and for the short ones a preference between 0 and 1."""
    now, past, back = np.indices((count, count, furthest(length)), "int32").reshape(3, -1)
    most = np.where(now == past, min(max(length // 4, 1), _OWN_LAGS), _CROSS_LAGS)
    return np.stack([now, past, back + 1], 1), np.float32((back < most) / (1 + back))
