"""How far a set in the unit cube reaches along each coordinate, found by search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rankest_jax._arrays import search_noise

Probe = Callable[[jax.Array], tuple[jax.Array, jax.Array]]
"""From points to whether each is in the set, and a value that is lower deeper inside it."""

_OUTWARD_ROUNDS = 48
_SIDEWAYS_ROUNDS_PER_DIMENSION = 40


class _Front(NamedTuple):
    """For each of the 2p directions the furthest point of the set so far, and the set's shape."""

    points: jax.Array
    depths: jax.Array
    scatter: jax.Array
    """Σ (x − centre)(x − centre)ᵀ over the points found in the set."""
    found: jax.Array


def extremes(
    probe: Probe, centre: jax.Array, known: jax.Array, scale: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The least and the greatest value of each coordinate that were found in the set.

    Each of the 2p searches mixes two moves: outward along its coordinate, and sideways to a deeper
    point, from which it can go further out. Moves are shaped like the set and have random lengths
    over several scales, so they cross small gaps and need no smooth boundary.

    Args:
        probe: The test of membership.
        centre: A point of the set.
        known: Points of the set, from all its parts.
        scale: A first guess at its half-width in each coordinate.
    """
    size = len(centre)
    axes, signs = np.tile(np.arange(size), 2), np.repeat([-1.0, 1.0], size)
    own = np.eye(size, dtype=bool)[axes]
    rounds = _OUTWARD_ROUNDS + _SIDEWAYS_ROUNDS_PER_DIMENSION * (size - 1)

    def reach(points: jax.Array) -> jax.Array:
        return signs[:, None] * points.T[axes]

    def propose(front: _Front, index: jax.Array, normal: Any, uniform: Any) -> jax.Array:
        covariance = (front.scatter + jnp.diag(scale**2)) / (front.found + 1)
        deviations = jnp.sqrt(jnp.diag(covariance))
        correlation = covariance / jnp.outer(deviations, deviations)
        root = jnp.linalg.cholesky(correlation + 1e-5 * jnp.eye(size))
        # Along `ridge` the other coordinates follow their regression on the one that is pushed.
        ridge = correlation[axes]
        random = jnp.inner(normal, root, precision="highest")
        sideways = jnp.where(own, 0, random - ridge * (random * own).sum(1, keepdims=True))
        shortest = 0.5 * 0.01 ** (index / rounds)
        outward = signs[:, None] * ridge * shortest * (2 / shortest) ** uniform
        is_outward = (index * _OUTWARD_ROUNDS) % rounds < _OUTWARD_ROUNDS
        move = jnp.where(is_outward, outward, sideways * 0.05**uniform)
        return jnp.clip(front.points + deviations * move, 0, 1)

    def search(front: _Front, inputs: Any) -> tuple[_Front, None]:
        points = propose(front, *inputs)
        inside, depths = probe(points)
        # Any search may take another's point; among equally far points the deepest wins.
        pool, depths = jnp.vstack([front.points, points]), jnp.append(front.depths, depths)
        reaches = jnp.where(jnp.append(jnp.ones_like(inside), inside), reach(pool), -jnp.inf)
        furthest = reaches == reaches.max(1, keepdims=True)
        winners = jnp.where(furthest, jnp.nan_to_num(depths), jnp.inf).argmin(1)
        offsets = (points - centre) * inside[:, None]
        scatter = front.scatter + jnp.matmul(offsets.T, offsets, precision="highest")
        return _Front(pool[winners], depths[winners], scatter, front.found + inside.sum()), None

    noise = search_noise()
    normal = noise.standard_normal((rounds, 2 * size, size), np.float32)
    uniform = noise.random((rounds, 2 * size, 1), np.float32)
    start = _Front(
        known[reach(known).argmax(1)],
        jnp.full(2 * size, jnp.inf),
        jnp.zeros((size, size)),
        jnp.zeros((), int),
    )
    front, _ = jax.lax.scan(search, start, (jnp.arange(rounds), normal, uniform))
    return front.points.min(0), front.points.max(0)
