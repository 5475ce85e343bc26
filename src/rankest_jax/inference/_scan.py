"""Finding where in the box to start. This may use the data freely: it never touches the rank."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax import _blocking
from rankest_jax._arrays import as_columns, sobol_points
from rankest_jax._linalg import row_means
from rankest_jax.inference._problem import Problem
from rankest_jax.optimizers import Objective, Path
from rankest_jax.optimizers._evolution import evolve, separated_best
from rankest_jax.references._marginals import positive_scale
from rankest_jax.sampling import draw

_KNOTS = 16
_LAGS = (1, 2, 3, 4)
_VOLATILITY_LAGS = (1, 2, 4, 8, 16, 32)
# Each point is judged by about this many simulated values, in at most this many runs.
_VALUES, _RUNS = 1000, 8
# Larger data is judged by a part of it.
_ROWS, _COLUMNS, _CORRELATED_COLUMNS = 2048, 32, 8


def promising(problem: Problem, start: jax.Array | None) -> Path:
    """Points of the unit cube where simulations look like the data, and how unlike it they are.

    Where a bound is infinite, only the neighbourhood of `start` is searched.
    """
    box, distance = problem.model.box, _distance(problem)
    size, near = box.size, functools.partial(box.near, 0.5 if start is None else start)
    distance = distance.of(near)
    spread = _spread_points(tries=8, members=16 + 8 * size, size=size)
    found = evolve(distance, spread, generations=10 + 5 * size, neighbours=4 + 2 * size)[0]
    return found._replace(points=near(found.points))


def scan_box(objective: Objective, close: Path) -> Path:
    """The points at which `objective` was tried.

    Far from the data a rank is flat, and each value costs hundreds of simulations. So a cheap
    distance that slopes everywhere has found the places `close`. As that may be blind to something,
    the objective also tries points from all over the box.
    """
    size = close.points.shape[1]
    members = 8 + 4 * size
    spread = _spread_points(tries=4, members=members, size=size)
    candidates = spread.at[0, : members // 2].set(separated_best(close, members // 2))
    return evolve(objective, candidates, generations=4 * size, neighbours=members)[1]


def _spread_points(tries: int, members: int, size: int) -> jax.Array:
    return jnp.asarray(sobol_points(tries * members, size).reshape(tries, members, size))


def _distance(problem: Problem) -> Objective:
    """How unlike the data a few runs are: in their quantiles, their correlations and row by row.

    All is on an asinh scale, which is linear near the data and logarithmic far off. So outliers
    count for little, and yet there is a slope however wrong θ is.
    """
    model, structure = problem.model, problem.model.structure
    length, width = as_columns(problem.data).shape
    varying = structure.varying or length == 1
    # Thinning would hide the dependence between neighbours.
    rows = (
        slice(_ROWS)
        if structure.dependent
        else slice(None, None, _blocking.ceil_div(length, _ROWS))
    )

    def part(sample: jax.Array) -> jax.Array:
        return as_columns(sample)[rows, :: _blocking.ceil_div(width, _COLUMNS)].T

    data = part(problem.data)
    ordered = jnp.sort(data)
    quantiles = ordered[:, ((np.arange(_KNOTS) + 0.5) / _KNOTS * data.shape[1]).astype(int)]
    centre = quantiles[:, _KNOTS // 2, None]
    spread = positive_scale((quantiles[:, -2:-1] - quantiles[:, 1:2]) / 2, ordered, centre)
    knots = _warp((quantiles - centre) / spread)
    # The cells of a small data set may each have units of their own.
    resolution = 0.1 * jnp.where(data == 0, spread, jnp.minimum(jnp.abs(data), spread))

    def features(columns: jax.Array) -> tuple[jax.Array, jax.Array]:
        warped = _warp((columns - centre) / spread)
        gaps = row_means(jnp.abs(warped[:, None] - knots[..., None]))
        return gaps.ravel(), _correlations(warped, structure.dependent, width > _CORRELATED_COLUMNS)

    def apart(first: jax.Array, second: jax.Array) -> jax.Array:
        return jax.vmap(jnp.mean)(jnp.log(1 + jnp.abs(first - second) / resolution))

    observed = features(data)
    keys = problem.slot_keys[: np.clip(_VALUES // problem.data.size, 1 + varying, _RUNS), 1]

    def value(point: jax.Array) -> jax.Array:
        runs, succeeded, _ = draw(model, model.safe_theta(model.box.from_unit(point))[0], keys)
        runs = jax.vmap(part)(runs)
        gaps, correlations = (
            jnp.abs(simulated.mean(0, where=succeeded[:, None]) - seen)
            for simulated, seen in zip(jax.vmap(features)(runs), observed, strict=True)
        )
        distance = gaps.mean() + correlations.sum() / max(len(correlations), 1) ** 0.5 / 2
        if varying:
            # A proper score: without its second term it would favour runs that hardly vary.
            paired = succeeded & jnp.roll(succeeded, 1)
            score = apart(runs, data) - apart(runs, jnp.roll(runs, 1, axis=0)) / 2
            distance += score.mean(where=paired)
        return distance

    batch_size = _blocking.for_device().summarised_values // (len(keys) * problem.data.size)
    return dataclasses.replace(
        problem.objective(None), value=value, batch_size=batch_size, mesh=problem.pilot.mesh
    )


def _warp(values: jax.Array) -> jax.Array:
    """Like asinh, and quicker."""
    return jnp.sign(values) * jnp.log(1 + jnp.abs(values))


def _correlations(columns: jax.Array, is_series: bool, is_panel: bool) -> jax.Array:
    found = [jnp.zeros(0)]
    if 1 < len(columns) <= _CORRELATED_COLUMNS:
        white = _standardised(columns)
        first, second = np.triu_indices(len(columns), 1)
        found.append(row_means(white[first] * white[second]))
    for series in [columns] * is_series + [columns.T] * is_panel:
        white = _standardised(columns) if series is columns else _standardised(columns).T
        size = _standardised(jnp.abs(white).reshape(1, -1)).reshape(white.shape)
        reach = max(series.shape[1] // 8, 2)
        found += [
            _autocorrelations(values, [lag for lag in lags if lag <= reach])
            for values, lags in [(white, _LAGS), (size, _VOLATILITY_LAGS)]
        ]
    return jnp.concatenate(found)


def _autocorrelations(series: jax.Array, lags: list[int]) -> jax.Array:
    """Circular, and averaged over the series."""
    twice, length = jnp.hstack([series, series]), series.shape[1]

    def at(lag: jax.Array) -> jax.Array:
        return row_means(series * jax.lax.dynamic_slice_in_dim(twice, lag, length, axis=1))

    return jax.lax.map(at, np.array(lags) % length).mean(1)


def _standardised(columns: jax.Array) -> jax.Array:
    centred = columns - row_means(columns)[:, None]
    return centred * jax.lax.rsqrt(row_means(centred**2) + 1e-12)[:, None]
