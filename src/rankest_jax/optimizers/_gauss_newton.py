"""Gauss-Newton steps in a trust region, towards a root of the score."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
lazy import optax

from rankest_jax._arrays import all_finite
from rankest_jax._keys import as_key
from rankest_jax._linalg import times
from rankest_jax._types import ArrayLike, Key
from rankest_jax.optimizers._least_squares import allowed_step, gain, standard_errors
from rankest_jax.optimizers._loop import Optimizer, State
from rankest_jax.optimizers._objective import Linearisation, Objective

NEEDS_LINEARISATION = (
    "optimizers.gauss_newton() needs references.simulated_score(), the default. With another "
    "reference use optimizers.spsa(), optimizers.kiefer_wolfowitz() or optimizers.gradient()."
)

_FIRST_RADIUS = 0.25
_TRIALS = 8
# Gains are squared distances to the root, in standard errors. Each pair is (noisy, exact).
_NEAR = 1.0
_REACHED = (1e-2, 1e-4)
_PATIENCE = (2, 6)


class Memory(NamedTuple):
    best: Linearisation
    """At `State.best_point`."""
    best_gain: jax.Array
    radius: jax.Array
    """The most that a step may change a coordinate."""
    relaxation: jax.Array
    """A factor on the step."""
    direction: jax.Array
    """The last step, before that factor."""

    @classmethod
    def of(cls, objective: Objective, state: State) -> Memory:
        """A state holds only the arrays, so that its pickle names no class of the objective's."""
        assert objective.linearise is not None
        blank = cls(jax.eval_shape(objective.linearise, state.point), *[state.trust] * 4)
        return jax.tree.unflatten(jax.tree.structure(blank), jax.tree.leaves(state.memory))


class _Trial(NamedTuple):
    radius: jax.Array
    relaxation: jax.Array
    direction: jax.Array
    point: jax.Array
    accepted: jax.Array
    attempts: jax.Array


@dataclasses.dataclass(frozen=True)
class GaussNewton(Optimizer):
    def init(self, key: Key, objective: Objective, start: ArrayLike) -> State:
        if objective.linearise is None:
            raise ValueError(NEEDS_LINEARISATION)
        start = jnp.asarray(start, float)
        blank = optax.tree.zeros_like(jax.eval_shape(objective.linearise, start))
        one, zero = jnp.ones_like(start[0]), jnp.zeros((), int)
        memory = Memory(blank, jnp.inf * one, _FIRST_RADIUS * one, one, 0 * start)
        leaves = jax.tree.leaves(memory)
        worst, scale = jnp.inf * one, jnp.ones_like(start)
        return State(start, worst, start, worst, scale, one, zero, zero, as_key(key), leaves)

    def step(self, objective: Objective, state: State) -> State:
        assert objective.linearise is not None
        memory, fresh = Memory.of(objective, state), objective.linearise(state.point)
        defined = all_finite((fresh.residual, fresh.jacobian, fresh.value))
        here = optax.tree.where(defined, fresh, memory.best)
        point = jnp.where(defined, state.point, state.best_point)
        radius = jnp.where(defined, memory.radius, jnp.abs(state.point - point).max() / 4)

        trial = _line_search(objective, here, point, memory._replace(radius=radius))
        promised = gain(here.residual, here.jacobian, trial.direction)
        # Far from a root the gain may rise along a good path. Near one, that is noise.
        is_best = defined & ((promised < memory.best_gain) | (memory.best_gain >= _NEAR))
        best = optax.tree.where(is_best, here, memory.best)
        stalled = jnp.where(is_best, 0, state.stalled + 1)
        reached, patience = (jnp.where(here.exact, yes, no) for no, yes in (_REACHED, _PATIENCE))
        finished = (promised < reached) | ((stalled >= patience) & (memory.best_gain < _NEAR))

        length = jnp.abs(trial.point - point).max()
        turned_back = _agreement(here, memory.direction, trial.direction) < -0.7
        radius = jnp.where(turned_back, length / 2, jnp.maximum(trial.radius, 2 * length))
        best_gain = jnp.where(is_best, promised, memory.best_gain)
        memory = Memory(best, best_gain, radius, trial.relaxation, trial.direction)
        return state._replace(
            point=trial.point,
            value=here.value,
            best_point=jnp.where(is_best, point, state.best_point),
            best_value=jnp.where(is_best, here.value, state.best_value),
            scale=standard_errors(best.jacobian),
            trust=jnp.where(finished, 0, state.trust),
            stalled=stalled,
            iteration=state.iteration + 1,
            memory=jax.tree.unflatten(jax.tree.structure(state.memory), jax.tree.leaves(memory)),
        )


def _agreement(here: Linearisation, earlier: jax.Array, later: jax.Array) -> jax.Array:
    """What multiple of the earlier step the later one contains, by their effects."""
    earlier, later = times(here.jacobian, earlier), times(here.jacobian, later)
    return (earlier * later).sum() / ((earlier**2).sum() + 1e-20)


def _line_search(
    objective: Objective, here: Linearisation, point: jax.Array, memory: Memory
) -> _Trial:
    """Shrink the radius until a step does what the linear model promises, features held fixed."""
    merit = functools.partial(gain, here.residual, here.jacobian)

    def attempt(last: _Trial) -> _Trial:
        box = jnp.maximum(-point, -last.radius), jnp.minimum(1 - point, last.radius)
        direction = allowed_step(
            here.residual, here.jacobian, point, last.radius, objective.feasible
        )

        # The weights move with the point, so plain steps overshoot or fall short by a steady
        # factor. Two in a row reveal it, as in Barzilai and Borwein's method.
        left = _agreement(here, memory.direction, direction)
        relaxation = jnp.clip(memory.relaxation / jnp.maximum(1 - left, 0.5), 0.2, 3)
        step = jnp.clip(relaxation * direction, *box)
        relaxed = (last.attempts == 0) & objective.allows(point + step)
        relaxation, step = jnp.where(relaxed, relaxation, 1), jnp.where(relaxed, step, direction)

        assert objective.residual is not None
        residual, noise = objective.residual(here, point + step)
        moved = times(here.jacobian, step)
        achieved = (here.residual**2 - residual**2).sum()
        error = ((here.residual - moved - residual) ** 2).sum()
        accepted = (achieved > 0.1 * merit(direction)) | (error <= (moved**2).sum() / 4 + 2 * noise)
        radius = jnp.where(accepted, last.radius, jnp.abs(step).max() / 3)
        following = jnp.where(accepted, jnp.clip(point + step, 0, 1), point)
        return _Trial(radius, relaxation, direction, following, accepted, last.attempts + 1)

    start = _Trial(
        memory.radius, memory.relaxation, memory.direction, point, jnp.array(False), jnp.array(0)
    )
    return jax.lax.while_loop(
        lambda last: ~last.accepted & (last.attempts < _TRIALS), attempt, start
    )


def gauss_newton(*, steps: int = 50) -> Optimizer:
    """Bounded, damped Gauss-Newton steps to a root of the simulated score. It is the default.

    A step takes less than one rank, and a handful of steps is usual. It works only with
    `references.simulated_score`.
    """
    return GaussNewton(steps)
