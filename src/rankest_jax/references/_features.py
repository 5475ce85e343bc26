"""The automatic features: which ones suit a simulator's structure, tuned on its runs at θ.

Data sets are turned so that each column is a contiguous vector: (columns, rows).
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._arrays import as_columns
from rankest_jax._linalg import inverse_root, row_means, times
from rankest_jax.references._dependence import cross_products, serial_products
from rankest_jax.references._marginals import Marginals, squash
from rankest_jax.references._slopes import slopes
from rankest_jax.sampling import Pilot

# Up to so many numbers that differ in kind are features themselves.
_HANDFUL = 24
# Up to so many columns each get features of their own. More are pooled.
_FEW_COLUMNS = 4
# Up to so many pooled columns have their whole covariance followed.
_WHITENED_COLUMNS = 64
_CELL_RUNS = 100
_INCREMENT_KNOTS = 4


class Cells(NamedTuple):
    """A centre and a scale for each cell, or for each column."""

    centre: jax.Array
    scale: jax.Array

    @classmethod
    def of(cls, runs: jax.Array) -> Cells:
        """The winsorised moments along axis 0, whose length is a multiple of 10."""
        origin = runs[0]
        runs = runs - origin
        # These are rough quartiles, and need no sort.
        groups = runs[:_CELL_RUNS].reshape(10, -1, *runs.shape[1:])
        low, high = groups.min(1).max(0), groups.max(1).min(0)
        padding = jnp.where(high > low, 2 * (high - low), jnp.finfo(runs.dtype).max / 4)
        runs = jnp.clip(runs, low - padding, high + padding)
        centre = runs.mean(0)
        largest = jax.lax.stop_gradient(jnp.abs(runs).max(0))
        varies = largest > 0
        variance = (((runs - centre) / jnp.where(varies, largest, 1)) ** 2).mean(0)
        scale = largest * jnp.sqrt(jnp.where(varies, variance, 1))
        # A cell that never varied may still do so rarely, as a count near zero does.
        least = jnp.where(varies, scale, jnp.inf).min(-1, keepdims=True)
        fallback = jnp.where(jnp.isfinite(least), least, jnp.abs(origin) / 1000 + (origin == 0))
        return cls(origin + centre, jnp.where(varies, scale, fallback))

    def __call__(self, values: jax.Array) -> jax.Array:
        return (values - self.centre) / self.scale


def _usual(residuals: jax.Array) -> jax.Array:
    return jnp.clip(residuals, -5, 5)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Handful:
    """The numbers themselves, and their squares."""

    cells: Cells
    dependent: bool = jax.tree.static()

    def __call__(self, sample: jax.Array) -> jax.Array:
        residuals = jnp.arcsinh(self.cells(as_columns(sample).T) / 4) * 4
        parts = [residuals, jnp.sqrt(1 + residuals**2)]
        if self.dependent:
            parts.append(serial_products(_usual(residuals)))
        return jnp.concatenate([part.ravel() for part in parts])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Terms:
    """Many numbers whose means show where θ acts: on which cells, and on their level or spread."""

    cells: Cells
    whitener: jax.Array | None

    def parts(self, sample: jax.Array) -> list[jax.Array]:
        residuals = _usual(self.cells(as_columns(sample).T))
        bounded = 1.7 * squash(residuals)
        # The plain powers are best for normal noise, and the bounded ones for heavy tails.
        parts = [residuals, bounded, residuals**2 / 1.4, bounded**2]
        if self.cells.centre.shape != residuals.shape:
            parts = [row_means(part) for part in parts]
        if self.whitener is not None:
            white = times(self.whitener, residuals)
            products = times(white, white.T) / white.shape[1]
            parts += [row_means(white), products]
        return [part.ravel() for part in parts]

    def __call__(self, sample: jax.Array) -> jax.Array:
        return jnp.concatenate(self.parts(sample))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Directed:
    """For each parameter, the terms weighted by their slopes in it, as they are in a score."""

    terms: Terms
    weights: jax.Array

    @classmethod
    def of(cls, terms: Terms, pilot: Pilot, vector: jax.Array) -> Directed:
        def size_of_those_that_move(change: jax.Array) -> jax.Array:
            return jnp.sqrt((change**4).sum() / ((change**2).sum() + 1e-20))

        weights = slopes(pilot, vector, terms, size_of_those_that_move, _CELL_RUNS, _CELL_RUNS)
        return cls(terms, weights / (jnp.abs(weights).sum(1, keepdims=True) + 1e-20))

    def __call__(self, sample: jax.Array) -> jax.Array:
        parts = self.terms.parts(sample)
        weights = jnp.split(self.weights, np.cumsum([len(part) for part in parts[:-1]]), axis=1)
        return jnp.concatenate(list(map(times, weights, parts, strict=True)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """Features that average over many rows."""

    marginals: Marginals
    """Of the residuals, if there are `directed` features, and otherwise of the values."""
    directed: Directed | None
    levels: Marginals | None
    """Of the values of a series whose `marginals` are of its residuals."""
    increments: Marginals | None
    """None unless the rows are a series."""

    def __call__(self, sample: jax.Array) -> jax.Array:
        columns = values = as_columns(sample).T
        parts, is_series = [], self.increments is not None
        if self.directed is not None:
            values = self.directed.terms.cells(columns)
            parts.append(self.directed(sample))
        inputs = zip(self._all_marginals, [values, columns, jnp.diff(columns)], strict=True)
        plain, overlapping = zip(*(f(_grouped(x)) for f, x in inputs if f is not None), strict=True)

        usual = self.marginals.standardise(values)
        if len(columns) > _FEW_COLUMNS:
            # In a panel either axis may be time.
            parts += [
                serial_products(series).mean(0) for series in [usual.T, usual][: 1 + is_series]
            ]
        else:
            parts += [serial_products(usual).ravel()] if is_series else []
            parts += [cross_products(usual, lags=2 * is_series)] if len(columns) > 1 else []
        return jnp.concatenate([*parts, *plain, *overlapping])

    @property
    def overlapping(self) -> int:
        """So many of the features, at the end, nearly repeat the others."""
        return sum(part.overlapping for part in self._all_marginals if part is not None)

    @property
    def _all_marginals(self) -> list[Marginals | None]:
        return [self.marginals, self.levels, self.increments]


def _grouped(columns: jax.Array) -> jax.Array:
    """The groups of values that have marginals of their own. Axes in front are kept."""
    *front, count, length = columns.shape
    return columns if count <= _FEW_COLUMNS else columns.reshape(*front, 1, count * length)


def tuned_features(pilot: Pilot, vector: jax.Array) -> Handful | Rows:
    """The feature map at the flat θ `vector`."""
    structure = pilot.model.structure
    length, count = jax.eval_shape(as_columns, pilot.sample).shape
    varying, dependent = structure.varying or length == 1, structure.dependent and length > 1
    pooled = count > _FEW_COLUMNS

    wanted = _CELL_RUNS if varying or pooled else 1 + 1000 // max(length, 5)
    runs, usable = pilot.summaries(_turned, vector, pilot.whole_batches(wanted))
    runs = jax.vmap(jnp.where, (0, 0, None))(usable, runs, runs[usable.argmax()])
    if varying and length * count <= _HANDFUL:
        return Handful(Cells.of(runs), dependent)

    knots = _knot_count(_grouped(runs).shape[1:], len(vector))
    values, directed = runs, None
    if varying or pooled:
        terms = _terms(runs, varying)
        values, directed = terms.cells(runs), Directed.of(terms, pilot, vector)
    return Rows(
        Marginals.of(_grouped(values), knots),
        directed,
        Marginals.of(_grouped(runs), knots) if dependent and varying else None,
        Marginals.of(_grouped(jnp.diff(runs)), _INCREMENT_KNOTS) if dependent else None,
    )


def _turned(sample: jax.Array) -> jax.Array:
    return as_columns(sample).T


def _knot_count(shape: tuple[int, ...], parameters: int) -> int:
    groups, length = shape
    count = min(2 * math.log2(length), 16) * min(2 / groups, 1)
    return max(round(count), 6, min(parameters // groups + 2, 16))


def _terms(runs: jax.Array, varying: bool) -> Terms:
    if varying:
        return Terms(Cells.of(runs), None)
    count = runs.shape[1]
    rows = runs.transpose(2, 0, 1).reshape(-1, count)[: 200 * _CELL_RUNS]
    cells = Cells.of(rows[..., None])
    if count > _WHITENED_COLUMNS:
        return Terms(cells, None)
    residuals = _usual(cells(rows[..., None]))[..., 0].T
    covariance = times(residuals, residuals.T) / len(rows)
    return Terms(cells, inverse_root(covariance + (1e-3 + count / len(rows)) * jnp.eye(count)))
