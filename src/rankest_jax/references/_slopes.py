"""The slope in θ of a simulated mean, by autodiff or by differences on common keys.

Slopes are per unit of the cube that `Box` maps the bounds to, with the parameters on axis 0.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rankest_jax._autodiff import frozen
from rankest_jax._types import Tree
from rankest_jax.sampling import Pilot

type Summary = Callable[[jax.Array], jax.Array]
"""From one data set to a vector."""

# Steps are powers of two, so that they stay put under a small change of θ.
_LONGEST, _SHORTEST = -2, -22
_ADAPTATIONS = 6
_SHORTENING = 4


def slopes(
    pilot: Pilot,
    vector: jax.Array,
    summary: Summary,
    excess: Callable[[jax.Array], jax.Array],
    tangent_runs: int,
    secant_runs: int,
) -> jax.Array:
    """The slopes of the mean of `summary` at the flat θ `vector`.

    Args:
        excess: From a change in the mean to its size, where 1 is a good size for a difference.
        tangent_runs, secant_runs: How many runs to average, for autodiff and for differences.
    """
    tangents = functools.partial(_tangents, pilot, vector, summary, tangent_runs)
    # Without jumps a difference has little noise, so it can be short, which spares it a bias.
    shortening, runs = (
        (_SHORTENING, min(tangent_runs, secant_runs)) if pilot.continuous else (1, secant_runs)
    )
    secants = functools.partial(
        _secants, pilot, vector, summary, lambda change: shortening * excess(change), runs
    )
    if isinstance(pilot.smooth, bool):
        return tangents() if pilot.smooth else secants()
    return jax.lax.cond(pilot.smooth, tangents, secants)


def _tangents(pilot: Pilot, vector: jax.Array, summary: Summary, runs: int) -> jax.Array:
    def batch_total(indices: jax.Array) -> tuple[jax.Array, jax.Array]:
        def total(vector: jax.Array) -> tuple[jax.Array, jax.Array]:
            values, usable = pilot.summarise(summary, vector, indices)
            return values.sum(0), usable.sum()

        return jax.jacfwd(total, has_aux=True)(vector)

    total, count = pilot.total(batch_total, runs)
    return (total * pilot.model.box.stretch(vector)).T / jnp.maximum(count, 1)


def _secants(
    pilot: Pilot, vector: jax.Array, summary: Summary, excess: Any, runs: int
) -> jax.Array:
    box = pilot.model.box

    def difference(axis: jax.Array, exponent: jax.Array, runs: int) -> tuple[jax.Array, jax.Array]:
        """The change in the mean across a step to each side, and the distance between its ends."""
        point = box.to_unit(vector)
        ends = jnp.clip(point + jnp.exp2(exponent) * jnp.array([[-1], [1]]), 0, 1)
        vectors = jnp.where(axis, box.from_unit(ends), vector)
        allowed = jax.vmap(pilot.model.allows)(vectors)[:, None]
        vectors, ends = jnp.where(allowed, vectors, vector), jnp.where(allowed, ends, point)

        def batch_total(indices: jax.Array) -> tuple[jax.Array, jax.Array]:
            values, usable = jax.lax.map(lambda at: pilot.summarise(summary, at, indices), vectors)
            paired = usable.all(0)
            return (values[1] - values[0]).sum(0, where=paired[:, None]), paired.sum()

        total, count = pilot.total(batch_total, runs)
        distance = (ends[1] - ends[0]).sum(where=axis)
        return total / jnp.maximum(count, 1), jnp.where(count > 0, distance, 0)

    def along(axis: jax.Array) -> jax.Array:
        def adapt(state: Tree) -> Tree:
            exponent, attempt, _ = state
            change, distance = difference(axis, exponent, pilot.whole_batches(runs // 10))
            # A step with no usable end is too long. Corrections shrink, so that they settle.
            size = frozen(jnp.where(distance > 0, excess(change), jnp.inf))
            most = jnp.maximum(4 - attempt // 2, 1)
            correction = jnp.clip(jnp.round(-jnp.log2(size)), -most, most).astype(int)
            following = jnp.clip(exponent + correction, _SHORTEST, _LONGEST)
            return following, attempt + 1, jnp.abs(following - exponent) > 1

        start = jnp.array(
            -2 - (pilot.sample.size.bit_length() + 1) // 2 - 2 * pilot.continuous, int
        )
        exponent = jax.lax.while_loop(
            lambda state: state[2] & (state[1] < _ADAPTATIONS), adapt, (start, 0, True)
        )[0]
        change, distance = difference(axis, exponent, runs)
        return change / jnp.where(distance > 0, distance, jnp.inf)

    return jax.lax.map(along, jnp.eye(box.size, dtype=bool))
