"""How far a set in the unit cube reaches along each of several functions, found by search."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._arrays import search_noise
from rankest_jax._linalg import times
from rankest_jax._types import Array, Tree

type Probe = Callable[[jax.Array], tuple[jax.Array, jax.Array]]
"""From points to whether each is in the set, and a value that is lower deeper inside it."""

_OUTWARD_ROUNDS = 48
_SIDEWAYS_ROUNDS_PER_DIMENSION = 40


class _Front(NamedTuple):
    """For each end of each target the furthest point of the set so far, and the set's shape."""

    points: jax.Array
    depths: jax.Array
    scatter: jax.Array
    """Σ (x − centre)(x − centre)ᵀ over the points found in the set."""
    found: jax.Array


def extremes(
    probe: Probe,
    targets: Callable[[jax.Array], jax.Array],
    centre: jax.Array,
    known: jax.Array,
    scale: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The least and the greatest value of each target that were found in the set.

    The search for each end mixes two moves: outward along its target, and sideways to a deeper
    point, from which it can go further out. Moves are shaped like the set and have random lengths
    over several scales, so they cross small gaps and need no smooth boundary.

    Args:
        probe: The test of membership.
        targets: From a point to a vector of quantities.
        centre: A point of the set.
        known: Points of the set, from all its parts.
        scale: A first guess at its half-width in each coordinate.
    """
    size, count = len(centre), len(targets(centre))
    axes, signs = np.tile(np.arange(count), 2), np.repeat([-1.0, 1.0], count)
    rounds = _OUTWARD_ROUNDS + _SIDEWAYS_ROUNDS_PER_DIMENSION * (size - 1)

    def reach(points: jax.Array) -> Array:
        return signs[:, None] * jax.vmap(targets)(points).T[axes]

    def propose(front: _Front, index: jax.Array, normal: Array, uniform: Array) -> jax.Array:
        covariance = (front.scatter + jnp.diag(scale**2)) / (front.found + 1)
        deviations = jnp.sqrt(jnp.diag(covariance))
        correlation = covariance / jnp.outer(deviations, deviations)
        root = jnp.linalg.cholesky(correlation + 1e-5 * jnp.eye(size))
        slopes = (
            jax.vmap(jax.jacfwd(targets))(front.points)[np.arange(2 * count), axes] * deviations
        )
        # Along `ridge` the coordinates follow their regression on the target that is pushed.
        ridge = times(slopes, correlation)
        spread = jnp.sqrt((ridge * slopes).sum(1, keepdims=True)) + 1e-30
        slopes, ridge = slopes / spread, ridge / spread
        random = times(normal, root.T)
        sideways = random - ridge * (random * slopes).sum(1, keepdims=True)
        # Rounding must not move the coordinate that is being pushed.
        sideways = jnp.where(np.eye(count, size, dtype=bool)[axes], 0, sideways)
        shortest = 0.5 * 0.01 ** (index / rounds)
        outward = signs[:, None] * ridge * shortest * (2 / shortest) ** uniform
        is_outward = (index * _OUTWARD_ROUNDS) % rounds < _OUTWARD_ROUNDS
        move = jnp.where(is_outward, outward, sideways * 0.05**uniform)
        return jnp.clip(front.points + deviations * move, 0, 1)

    def search(front: _Front, inputs: Tree) -> tuple[_Front, None]:
        points = propose(front, *inputs)
        inside, depths = probe(points)
        # Any search may take another's point; among equally far points the deepest wins.
        pool, depths = jnp.vstack([front.points, points]), jnp.append(front.depths, depths)
        reaches = jnp.where(jnp.append(jnp.ones_like(inside), inside), reach(pool), -jnp.inf)
        furthest = reaches == reaches.max(1, keepdims=True)
        winners = jnp.where(furthest, jnp.nan_to_num(depths), jnp.inf).argmin(1)
        offsets = (points - centre) * inside[:, None]
        scatter = front.scatter + times(offsets.T, offsets)
        return _Front(pool[winners], depths[winners], scatter, front.found + inside.sum()), None

    noise = search_noise()
    normal = noise.standard_normal((rounds, 2 * count, size), np.float32)
    uniform = noise.random((rounds, 2 * count, 1), np.float32)
    start = _Front(
        known[reach(known).argmax(1)],
        jnp.full(2 * count, jnp.inf),
        jnp.zeros((size, size)),
        jnp.zeros((), int),
    )
    front, _ = jax.lax.scan(search, start, (jnp.arange(rounds), normal, uniform))
    reached = signs * reach(front.points).max(1)
    return reached[:count], reached[count:]
