"""Finding where in the box to start. This may use the data freely: it never touches the rank."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax import _blocking
from rankest_jax._arrays import as_columns, sobol_points
from rankest_jax.inference._problem import Problem
from rankest_jax.optimizers import Objective, Path
from rankest_jax.optimizers._evolution import evolve, separated_best
from rankest_jax.sampling import draw

_KNOTS = 16
_RUNS_PER_POINT = 4


def scan_box(problem: Problem, objective: Objective) -> Path:
    """The points at which `objective` was tried.

    Far from the data a rank is flat, and each value costs hundreds of simulations. So a cheap
    distance that slopes everywhere finds the promising places first. As it sees each column on its
    own, the objective then also tries points from all over the box.
    """
    size = problem.model.box.size
    distance = _distance(problem, objective)
    spread = _spread_points(tries=8, members=16 + 8 * size, size=size)
    close, _ = evolve(distance, spread, generations=20 + 10 * size, neighbours=4 + 2 * size)

    members = 8 + 4 * size
    spread = _spread_points(tries=4, members=members, size=size)
    candidates = spread.at[0, : members // 2].set(separated_best(close, members // 2))
    return evolve(objective, candidates, generations=4 * size, neighbours=members)[1]


def _spread_points(tries: int, members: int, size: int) -> jax.Array:
    return jnp.asarray(sobol_points(tries * members, size).reshape(tries, members, size))


def _distance(problem: Problem, objective: Objective) -> Objective:
    """Compare the mean distance of each column to the data's quantiles, on an asinh scale.

    That scale is linear near the data and logarithmic far off, so outliers count for little and yet
    there is a slope however wrong θ is.
    """
    model, columns = problem.model, as_columns(problem.data)
    shares = (np.arange(_KNOTS) + 0.5) / _KNOTS
    quantiles = jnp.quantile(columns, shares, axis=0)
    centre, spread = quantiles[_KNOTS // 2], (quantiles[-2] - quantiles[1]) / 2
    for fallback in (columns.std(0), jnp.abs(centre), 1):
        spread = jnp.where(spread > 0, spread, fallback)
    knots = jnp.arcsinh((quantiles - centre) / spread)

    def features(sample: jax.Array) -> jax.Array:
        warped = jnp.arcsinh((as_columns(sample) - centre) / spread)
        return jnp.abs(warped.T[:, None] - knots.T[:, :, None]).mean(2).ravel()

    observed, keys = features(problem.data), problem.slot_keys[:_RUNS_PER_POINT, 1]

    def value(point: jax.Array) -> jax.Array:
        runs, succeeded = draw(model, model.safe_theta(model.box.from_unit(point))[0], keys)
        simulated = jax.vmap(features)(runs).mean(0, where=succeeded[:, None])
        return jnp.abs(simulated - observed).mean()

    batch_size = _blocking.for_device().simulated_values // (_RUNS_PER_POINT * columns.size)
    return dataclasses.replace(objective, value=value, batch_size=batch_size)
