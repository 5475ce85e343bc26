"""Whether the simulator's derivative is its slope near a θ."""

import jax
import jax.numpy as jnp

from rankest_jax._backend.blocking import ceil_div
from rankest_jax.references._tests import Problem, Tests
from rankest_jax.simulation.streams import Stream

_VALUES = 4096
# As a share of a noticeable move.
_STEP = 0.1
_TOLERATED_SHARE = 0.1


def has_true_slope(problem: Problem, point: jax.Array, scale: jax.Array) -> jax.Array:
    """Whether, along each coordinate, the derivatives at both ends of a short move account for what
    the move changes.

    Counts have derivative zero, and a chaotic map has one that holds over no useful distance. Rare
    jumps, such as those of JAX's gamma draws, leave the derivative a good guide.
    """
    runs = Tests(problem).runs
    numbers = Stream.PILOT.numbers(jnp.arange(ceil_div(_VALUES, runs.sample.size)))

    def simulate(at: jax.Array) -> tuple[jax.Array, jax.Array]:
        samples, succeeded, _ = runs.draw(numbers, runs.space.vector(at)[None])
        return samples.reshape(len(numbers), -1), succeeded

    def holds_along(move: jax.Array) -> jax.Array:
        values, slopes, usable = jax.vmap(
            lambda at: jax.jvp(simulate, (at,), (move,), has_aux=True)
        )(jnp.stack([point, point + move]))
        change, usable = values[1] - values[0], usable.all(0)[:, None]
        rounding = 4 * jnp.finfo(values.dtype).eps * jnp.abs(values).max(0)
        missed = jnp.maximum(jnp.abs(change - slopes.mean(0)) - rounding, 0)
        return missed.sum(where=usable) <= _TOLERATED_SHARE * jnp.abs(change).sum(where=usable)

    inward = jnp.where(runs.space.to_unit(point) < 0.5, 1, -1) * _STEP * scale
    return jax.lax.map(holds_along, jnp.diag(inward)).all()


def is_differentiable(problem: Problem) -> bool:
    """Callbacks and `custom_vjp` functions have no forward derivative, and only trying shows it."""
    model = problem.model

    def run(vector: jax.Array) -> jax.Array:
        return model.simulator(
            problem.words, jnp.zeros(1, "uint32"), vector[None], jnp.ones(1, bool)
        )

    try:
        jax.eval_shape(jax.jacfwd(run), model.stand_in)
    except TypeError, ValueError, NotImplementedError:
        return False
    return True
