"""How far a set in the box reaches along each of several functions, found by search."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rankest_jax._backend.algebra import diagonal_matrix, fixed_noise
from rankest_jax._backend.loops import loop
from rankest_jax._backend.namespace import xp
from rankest_jax._backend.types import Array, Numeric

type Probe = Callable[[Array], tuple[Array, Array]]
"""From points to whether each is in the set, and a value that is lower deeper inside it."""

_OUTWARD_ROUNDS = 48
_SIDEWAYS_ROUNDS_PER_DIMENSION = 40


class _Front(NamedTuple):
    """For each end of each target the furthest point of the set so far, and the set's shape."""

    points: Array
    depths: Array
    scatter: Array
    """Σ (x − centre)(x − centre)ᵀ over the points found in the set."""
    found: Numeric
    rounds: Numeric
    going: Numeric


def extremes(
    probe: Probe,
    heights: Callable[[Array], tuple[Array, Array]],
    box: tuple[Array, Array],
    centre: Array,
    known: Array,
    scale: Array,
) -> Array:
    """The greatest height of each end that was found in the set.

    The search for each end mixes two moves: outward along its target, and sideways to a deeper
    point, from which it can go further out. Moves are shaped like the set and have random lengths
    over several scales, so they cross small gaps and need no smooth boundary.

    Args:
        probe: The test of membership.
        heights: From points to the height of each end, and its slope.
        box: The bounds.
        centre: A point of the set.
        known: Points of the set, from all its parts.
        scale: A first guess at its half-width in each coordinate.
    """
    size, own = len(centre), heights(known)[0]
    count = own.shape[1]
    ends, rounds = np.arange(count), _OUTWARD_ROUNDS + _SIDEWAYS_ROUNDS_PER_DIMENSION * (size - 1)
    noise = fixed_noise()
    normal = xp.asarray(noise.standard_normal((rounds, count, size)))
    uniform = xp.asarray(noise.random((rounds, count, 1)))
    # Rounding must not move the coordinate that is being pushed.
    is_pushed = np.tile(np.eye(count // 2, size, dtype=bool), (2, 1))

    def propose(front: _Front) -> Array:
        covariance = (front.scatter + diagonal_matrix(scale**2)) / (front.found + 1)
        deviations = xp.sqrt(xp.diag(covariance))
        correlation = covariance / xp.outer(deviations, deviations)
        slopes = heights(front.points)[1][ends, ends] * deviations
        # Along `ridge` the coordinates follow their regression on the target that is pushed.
        ridge = slopes @ correlation
        spread = xp.sqrt((ridge * slopes).sum(1, keepdims=True)) + 1e-30
        slopes, ridge = slopes / spread, ridge / spread
        random = normal[front.rounds] @ xp.linalg.cholesky(correlation + 1e-5 * xp.eye(size)).T
        sideways = xp.where(is_pushed, 0, random - ridge * (random * slopes).sum(1, keepdims=True))
        shortest, share = 0.5 * 0.01 ** (front.rounds / rounds), uniform[front.rounds]
        is_outward = (front.rounds * _OUTWARD_ROUNDS) % rounds < _OUTWARD_ROUNDS
        move = xp.where(
            is_outward, ridge * shortest * (2 / shortest) ** share, sideways * 0.05**share
        )
        return xp.clip(front.points + deviations * move, *box)

    def search(front: _Front) -> _Front:
        points = propose(front)
        inside, depths = probe(points)
        # Any search may take another's point; among equally far points the deepest wins.
        pool, depths = xp.vstack([front.points, points]), xp.append(front.depths, depths)
        reaches = xp.where(xp.append(inside | True, inside), heights(pool)[0].T, -xp.inf)
        furthest = reaches == reaches.max(1, keepdims=True)
        winners = xp.where(furthest, xp.minimum(depths, 1e30), xp.inf).argmin(1)
        offsets = (points - centre) * inside[:, None]
        return _Front(
            points=pool[winners],
            depths=depths[winners],
            scatter=front.scatter + offsets.T @ offsets,
            found=front.found + inside.sum(),
            rounds=front.rounds + 1,
            going=front.rounds + 1 < rounds,
        )

    start = _Front(known[own.argmax(0)], xp.full(count, xp.inf), xp.zeros((size, size)), 0, 0, True)
    return heights(loop(search, start).points)[0].max(0)
