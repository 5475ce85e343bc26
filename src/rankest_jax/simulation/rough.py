"""A few features that need no tuning and suit any data. They tell roughly how far apart runs are.

Values have the shape (..., columns, rows).
"""

import math
from typing import NamedTuple

import numpy as np

from rankest_jax._backend.blocking import ceil_div
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array

FEW_COLUMNS = 4
"""Up to so many columns each get features of their own. More are pooled."""
HANDFUL = 24
"""Up to so many numbers that differ in kind are features themselves."""

# Larger data is judged by a part of it. Rows are taken in blocks, which keeps their dependence.
_VALUES, _COLUMNS, _BLOCK = 1024, 32, 32
_LAGS, _SIZE_LAGS = range(1, 13), (1, 2, 4, 8)


class Rough(NamedTuple):
    marginal: Array
    """Of the distribution of the values, and of how columns move together."""
    serial: Array
    """Correlations with earlier rows, scaled to a variance of about 1 if rows are independent."""


def grid_of(shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and the columns of a sample. Axis 0 counts rows."""
    return shape[0] if shape else 1, math.prod(shape[1:])


def turned(samples: Array, shape: tuple[int, ...]) -> Array:
    """Samples of that `shape` with each column as a vector: (..., columns, rows)."""
    front = samples.shape[: samples.ndim - len(shape)]
    return samples.reshape(*front, *grid_of(shape)).mT


def excerpt(samples: Array, shape: tuple[int, ...]) -> Array:
    """`turned`, and cut down to a bounded number of values."""
    values = turned(samples, shape)
    values = values[..., :: ceil_div(values.shape[-2], _COLUMNS), :]
    count, length = values.shape[-2:]
    if length > _BLOCK * (blocks := max(_VALUES // _BLOCK // count, 4)):
        starts = np.linspace(0, length - _BLOCK, blocks).astype(int)
        values = values[..., (starts[:, None] + np.arange(_BLOCK)).ravel()]
    return values.copy()


def grouped(values: Array) -> Array:
    """The groups of values that have marginals of their own."""
    *front, count, length = values.shape
    return values if count <= FEW_COLUMNS else values.reshape(*front, 1, count * length)


def compressed(values: Array) -> Array:
    """asinh: linear near zero and logarithmic far off, so outliers count for little."""
    # NumPy vectorises the logarithm on every processor, and its own asinh on few.
    size = xp.minimum(abs(values), 1e18)
    return xp.copysign(xp.log(size + xp.sqrt(1 + size * size)), values)


def white(values: Array) -> Array:
    """Each column of each run, with a mean of 0 and a variance of 1."""
    return _standardised(values)[2]


def rough_features(values: Array) -> Rough:
    """Of values that have been standardised and `compressed`."""
    count, length = values.shape[-2:]
    groups = grouped(values)
    mean, deviation, scores = _standardised(groups)
    size, bell = abs(scores), 1 / (1 + 2 * scores * scores)
    shapes = [
        _mean_product(scores, size),
        _mean_product(scores, bell),
        size.mean(-1),
        bell.mean(-1),
    ]
    marginal = [mean, xp.log(deviation), *shapes, groups.min(-1), groups.max(-1)]

    if count > FEW_COLUMNS:
        across = scores.reshape(values.shape)
        mean, deviation, scores = _standardised(values)
        size, totals = abs(scores), across.mean(-2, keepdims=True)
        neighbours = _mean_product(across[..., 1:, :], across[..., :-1, :]).mean(-1, keepdims=True)
        marginal += [mean, xp.log(deviation), _mean_product(totals, totals), neighbours]
    first, second = np.triu_indices(count if count <= FEW_COLUMNS else 0, 1)
    marginal.append(_mean_product(scores[..., first, :], scores[..., second, :]))

    size = white(size)
    serial = [_lagged(scores, scores, _LAGS), _lagged(size, size, _SIZE_LAGS)]
    if count > FEW_COLUMNS:
        serial = [part.mean(-2, keepdims=True) * count**0.5 for part in serial]
    elif count > 1:
        ahead, behind = np.append(first, second), np.append(second, first)
        serial.append(_lagged(scores[..., ahead, :], scores[..., behind, :], (1, 2)))
    flat = [part.reshape(*part.shape[:-2], math.prod(part.shape[-2:])) for part in serial]
    return Rough(xp.concatenate(marginal, -1), xp.concatenate(flat, -1) * length**0.5)


def _mean_product(left: Array, right: Array) -> Array:
    return xp.vecdot(left, right) / left.shape[-1]


def _standardised(values: Array) -> tuple[Array, Array, Array]:
    mean = values.mean(-1)
    centred = values - mean[..., None]
    deviation = xp.sqrt(_mean_product(centred, centred) + 1e-10)
    return mean, deviation, centred / deviation[..., None]


def _lagged(now: Array, past: Array, lags: range | tuple[int, ...]) -> Array:
    """Correlations at those lags that the rows allow, less the bias that centring gives them."""
    length = now.shape[-1]
    sums = [
        xp.vecdot(now[..., k:], past[..., :-k]) for k in lags if k <= max(length // 4, 1) < length
    ]
    if not sums:
        return xp.zeros((*now.shape[:-1], 1), now.dtype)
    return (xp.stack(sums, -1) + _mean_product(now, past)[..., None]) / length
