"""The set of θ that a simulator may be called on: within the bounds, and meeting the constraint."""

import contextlib

import jax
import numpy as np

from rankest_jax._backend.algebra import spread_points
from rankest_jax._backend.autodiff import frozen
from rankest_jax._backend.compiled import Compiled, compiled_for
from rankest_jax._backend.inputs import is_traced
from rankest_jax._backend.namespace import in_jax, is_on_host, on_host, xp
from rankest_jax._backend.tracing import Traced
from rankest_jax._backend.types import Array
from rankest_jax.simulation.box import Box
from rankest_jax.simulation.coding import Coding
from rankest_jax.simulation.space import Space

# So many points of the box are tried in looking for one that meets the constraint.
_TRIALS = 2**12
_BATCH, _BATCHES = 64, 16
# Weights may sum to so much more than 1.
_ROUNDING = 1e-6


def allows(box: Box, constraint: Traced | None, vectors: Array, owner: Compiled) -> Array:
    inside = box.holds(vectors).all(-1)
    if box.coding.simplexes:
        inside &= (box.coding.last_weights(vectors) > -_ROUNDING).all(-1)
    if constraint is None:
        return inside
    flat = vectors.reshape(-1, box.size)
    size = _BATCH if is_on_host() else len(flat)
    batches = flat[np.minimum(np.arange(len(flat) + -len(flat) % size), len(flat) - 1)]
    batches = batches.reshape(-1, size, box.size)
    met = owner.map(_meets, (box.coding,), constraint, batches, _BATCHES)
    return inside & met.ravel()[: len(flat)].reshape(inside.shape)


def _meets(coding: Coding, constraint: Traced, vectors: jax.Array) -> jax.Array:
    return jax.vmap(lambda vector: constraint(coding.theta(vector)))(vectors)


def stand_in(box: Box, constraint: Traced | None) -> Array:
    """An allowed θ. Batched code cannot skip a θ, so it runs this one and discards the result."""
    is_concrete = not is_traced((box, constraint))
    with (
        on_host() if is_concrete else in_jax(),
        jax.core.eval_context() if is_concrete else contextlib.nullcontext(),
    ):
        if constraint is None and box.is_finite and not box.coding.simplexes:
            return box.coding.rounded((box.low + box.high) / 2)
        return allowed_vectors(frozen(box), frozen(constraint), 1)[0]


def allowed_vectors(box: Box, constraint: Traced | None, count: int) -> Array:
    """Up to `count` allowed θ, spread over the box."""
    space = Space.of(box)
    low, high = space.near(None)
    # The first point is the middle of the box, which folding would put on a simplex's edge.
    first = bool(box.coding.simplexes)
    shares = spread_points(first + (count if constraint is None else _TRIALS), box.size)[first:]
    trials = box.coding.rounded(space.vector(box.coding.folded(low + (high - low) * shares)))
    if constraint is None:
        return trials
    allowed = allows(box, constraint, trials, compiled_for(constraint.program))
    if not is_on_host():
        return trials[xp.argsort(~allowed)[:count]]
    if not allowed.any():
        raise ValueError(
            f"The constraint is false at all {_TRIALS} points tried within the bounds. It must be "
            "true where θ is allowed; if that set is tiny, tighten the bounds or reparametrise."
        )
    return trials[allowed][:count]
