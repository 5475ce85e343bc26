"""Outputs whose number of rows varies, and the tables of fixed size that stand for them.

This module imports NumPy alone, as a worker that runs a Python simulator needs it.
"""

from typing import Any, NamedTuple

import numpy as np

from rankest_jax._backend.types import Array, ArrayLike, stored_as

# The equal shares of the sorted values, the same for another column along them, and the bins.
_SHARES, _SHARES_ALONG, _BINS = 10, 4, 96
# Spacings span so many rows. Each is weighed by exp(−rate × its size over the mean size).
_SPACINGS = {1: (1, 0.25, 4, 16), 2: (0.5, 2), 4: (0.5, 1, 4), 8: (1, 4), 16: (2,)}


@stored_as("rankest_jax")
class Ragged(NamedTuple):
    """A simulator's output, or a part of it, whose number of rows varies, such as event times.

    The data is then a plain array. The order of the rows plays no part in the default features.
    Where the rows are events, put their times in the first column.

    Args:
        values: The rows. A JAX simulator pads them to a fixed number, with anything.
        length: How many rows count. A run with more than `values` holds has failed. A Python
            simulator may leave it out.

    >>> import numpy as np
    >>> np.asarray(Ragged(np.array([0.5, 1.5, np.nan]), 2))
    array([0.5, 1.5])
    """

    values: ArrayLike
    length: ArrayLike = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(np.asarray(self.values)[: self.length], dtype)


def table_shapes(columns: int) -> list[tuple[int, int]]:
    """Those of `tables`."""
    spacings, values = sum(map(len, _SPACINGS.values())), _SHARES + 2
    others = [(1, values + _SHARES_ALONG)] * (columns - 1)
    return [(1, 1 + spacings), (_BINS, 1), (1, values), *others]


def tables(xp: Any, values: Array, length: Array) -> list[Array]:
    """From (runs, rows, columns): the count with the spacing of the first column, its counts in
    bins as a series, and the distribution of each column."""
    inside = xp.arange(values.shape[1]) < length[:, None]
    count = length.astype(values.dtype)[:, None]
    padded = xp.where(inside[..., None], values, xp.inf)
    first, *others = (
        xp.where(inside, xp.sort(column, axis=1), 0) for column in xp.moveaxis(padded, 2, 0)
    )
    found = [_distribution(xp, first, inside, count)]
    if others:
        order = xp.argsort(padded[..., 0], axis=1, stable=True)
        along = xp.moveaxis(
            xp.take_along_axis(values * inside[..., None], order[..., None], 1), 2, 0
        )
        for column, beside in zip(others, along[1:], strict=True):
            means = _share_means(xp, beside, count, _SHARES_ALONG)
            found.append(xp.hstack([_distribution(xp, column, inside, count), means]))

    least, span = found[0][:, :1], found[0][:, 1:2] - found[0][:, :1]
    places = xp.where(inside, (first - least) / xp.where(span > 0, span, 1), 2)
    # The edges are irrational, so that no value on a lattice falls on one.
    edges = np.append((np.arange(1, _BINS) + 0.01 * np.pi) / _BINS, 1.5).astype(values.dtype)
    below = (places[:, None] < edges[:, None]).sum(2).astype(values.dtype)
    overall = xp.hstack([xp.sqrt(count), *_spacings(xp, places, inside, count)])
    # Anscombe's root gives a count about the same noise at any rate.
    return [overall, xp.sqrt(xp.diff(below, prepend=0 * count) + 0.375), *found]


def _distribution(xp: Any, ordered: Array, inside: Array, count: Array) -> Array:
    """The least and the greatest value, and the mean of each share."""
    least, last = ordered[:, :1], xp.maximum(count - 1, 0).astype(int)
    means = _share_means(xp, (ordered - least) * inside, count, _SHARES)
    return xp.hstack([least, xp.take_along_axis(ordered, last, 1), least + means])


def _share_means(xp: Any, values: Array, count: Array, shares: int) -> Array:
    """A row that straddles two shares counts partly in each."""
    edges = count * np.linspace(0, 1, shares + 1, dtype=values.dtype)
    rows = xp.minimum(xp.floor(edges), values.shape[1] - 1)
    sums, own = (xp.take_along_axis(v, rows.astype(int), 1) for v in (values.cumsum(1), values))
    return xp.diff(sums + (edges - rows - 1) * own) * shares / xp.maximum(count, 1)


def _spacings(xp: Any, places: Array, inside: Array, count: Array) -> list[Array]:
    found = []
    for span, rates in _SPACINGS.items():
        sizes = abs(places[:, span:] - places[:, :-span]) * count / span
        weights = inside[:, span:] / xp.maximum(count, 1)
        found += [(xp.exp(-rate * sizes) * weights).sum(1, keepdims=True) for rate in rates]
    return found
