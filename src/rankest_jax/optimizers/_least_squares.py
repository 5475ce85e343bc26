"""The best step for a linear model of a residual, within a box and a constraint."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from rankest_jax._arrays import search_noise
from rankest_jax._linalg import ridge_qr, times
from rankest_jax._types import Numeric, Tree

_ROUNDS, _CANDIDATES = 24, 32


def gain(residual: jax.Array, jacobian: jax.Array, steps: jax.Array) -> jax.Array:
    """‖r‖² − ‖r − Jδ‖² for a step δ, or for each row of `steps`."""
    moved = times(steps, jacobian.T)
    return (moved * (2 * residual - moved)).sum(-1)


def standard_errors(jacobian: jax.Array) -> jax.Array:
    """Of each coordinate with the others held fixed, and at most a quarter of the cube."""
    return jax.lax.rsqrt((jacobian**2).sum(0) + 16)


def boxed_step(residual: jax.Array, jacobian: jax.Array, low: Numeric, high: Numeric) -> jax.Array:
    """The δ with the least ‖r − Jδ‖ between `low` ≤ 0 and `high` ≥ 0, by an active set."""

    def improve(state: Tree) -> Tree:
        step, held, count, _ = state
        basis, triangle = ridge_qr(jacobian * ~held)
        rest = residual - times(jacobian, step * held)
        target = jnp.where(held, step, solve_triangular(triangle, times(rest, basis)))
        limit = jnp.clip(target, low, high)
        outside = limit != target
        shares = jnp.where(outside, (limit - step) / jnp.where(outside, target - step, 1), 1)
        stopped = outside & (shares == shares.min())
        step = jnp.where(stopped, limit, step + shares.min() * (target - step))

        pull = times(residual - times(jacobian, step), jacobian)
        inward = jnp.where(held & ~outside.any(), jnp.where(step <= low, pull, -pull), 0)
        freed = (inward > 0) & (inward == inward.max())
        return step, (held | stopped) & ~freed, count + 1, (stopped | freed).any()

    size = jacobian.shape[1]
    start = (jnp.zeros(size), jnp.zeros(size, bool), 0, True)
    return jax.lax.while_loop(lambda s: s[3] & (s[2] < 3 * size + 1), improve, start)[0]


def allowed_step(
    residual: jax.Array,
    jacobian: jax.Array,
    point: jax.Array,
    radius: Numeric,
    feasible: Callable[[jax.Array], jax.Array] | None,
) -> jax.Array:
    """The best step from `point` that is feasible, in the unit cube, and within `radius`."""
    box = jnp.maximum(-point, -radius), jnp.minimum(1 - point, radius)
    step = boxed_step(residual, jacobian, *box)
    if feasible is None:
        return step
    merit = functools.partial(gain, residual, jacobian)
    allowed = jax.vmap(lambda step: feasible(point + step))
    return jax.lax.cond(
        feasible(point + step),
        lambda: step,
        lambda: _feasible_step(merit, allowed, step, ridge_qr(jacobian)[1], box),
    )


def _feasible_step(
    merit: Callable[[jax.Array], jax.Array],
    feasible: Callable[[jax.Array], jax.Array],
    wanted: jax.Array,
    triangle: jax.Array,
    box: tuple[jax.Array, jax.Array],
) -> jax.Array:
    """A feasible step of nearly the highest `merit`, in place of `wanted`.

    A constraint only says yes or no, so this is a random search that slides along its edge. Its
    moves are shaped by `triangle`, the R of `ridge_qr`. Both functions take rows of steps.
    """
    shape = solve_triangular(triangle, jnp.eye(len(wanted)))
    length = jnp.linalg.norm(times(triangle, wanted))
    lengths = np.geomspace(1, 0.003, _CANDIDATES, dtype=np.float32)[:, None]

    def improve(step: jax.Array, noise: Any) -> tuple[jax.Array, None]:
        towards, around = wanted - step, length * times(noise, shape.T)
        tried = jnp.vstack([step, step + lengths * towards, step + lengths * around])
        tried = jnp.clip(tried, *box)
        return tried[jnp.where(feasible(tried), merit(tried), -jnp.inf).argmax()], None

    noise = search_noise().standard_normal((_ROUNDS, _CANDIDATES, len(wanted)), np.float32)
    return jax.lax.scan(improve, jnp.zeros_like(wanted), noise)[0]
