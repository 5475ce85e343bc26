"""Whether the simulator's derivative is its slope.

Counts have derivative zero, and a chaotic map has one that holds over no useful distance. Neither
raises an error. Rare jumps, such as those of JAX's gamma draws, leave the derivative a good guide.
"""

import jax
import jax.numpy as jnp

from rankest_jax._blocking import ceil_div
from rankest_jax.inference._problem import Problem
from rankest_jax.sampling import draw

_VALUES = 4096
_STEP = 0.1
_TOLERATED_SHARE = 0.1


def has_true_slope(problem: Problem, point: jax.Array, scale: jax.Array) -> jax.Array:
    """Whether, along each coordinate, the derivative accounts for what a short move changes."""
    model = problem.model
    keys = jax.random.split(problem.streams.pilot, ceil_div(_VALUES, problem.data.size))

    def simulate(at: jax.Array) -> tuple[jax.Array, jax.Array]:
        theta, allowed = model.safe_theta(model.box.from_unit(at))
        runs, succeeded = draw(model, theta, keys)
        return runs.reshape(len(keys), -1), succeeded & allowed

    def holds_along(move: jax.Array) -> jax.Array:
        runs, slopes, usable = jax.vmap(lambda at: jax.jvp(simulate, (at,), (move,), has_aux=True))(
            jnp.stack([point, point + move])
        )
        change, usable = runs[1] - runs[0], usable.all(0)[:, None]
        rounding = 4 * jnp.finfo(runs.dtype).eps * jnp.abs(runs).max(0)
        missed = jnp.maximum(jnp.abs(change - slopes.mean(0)) - rounding, 0)
        return missed.sum(where=usable) <= _TOLERATED_SHARE * jnp.abs(change).sum(where=usable)

    inward = jnp.where(point < 0.5, 1, -1) * _STEP * scale
    return jax.lax.map(holds_along, jnp.diag(inward)).all()
