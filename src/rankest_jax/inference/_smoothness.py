"""Whether the simulator's derivative is its slope near an estimate."""

import jax
import jax.numpy as jnp

from rankest_jax._blocking import ceil_div
from rankest_jax.inference._problem import Problem
from rankest_jax.sampling import draw
from rankest_jax.structure import slope_explains

_VALUES = 4096
_STEP = 0.1


def has_true_slope(problem: Problem, point: jax.Array, scale: jax.Array) -> jax.Array:
    """Whether, along each coordinate, the derivative accounts for what a short move changes."""
    model = problem.model
    keys = jax.random.split(problem.streams.pilot, ceil_div(_VALUES, problem.data.size))

    def simulate(at: jax.Array) -> tuple[jax.Array, jax.Array]:
        theta, allowed = model.safe_theta(model.box.from_unit(at))
        runs, succeeded, _ = draw(model, theta, keys)
        return runs.reshape(len(keys), -1), succeeded & allowed

    def holds_along(move: jax.Array) -> jax.Array:
        runs, slopes, usable = jax.vmap(lambda at: jax.jvp(simulate, (at,), (move,), has_aux=True))(
            jnp.stack([point, point + move])
        )
        return slope_explains(runs, slopes, usable.all(0)[:, None], axes=None)

    inward = jnp.where(point < 0.5, 1, -1) * _STEP * scale
    return jax.lax.map(holds_along, jnp.diag(inward)).all()
