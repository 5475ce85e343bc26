"""What the optimisers that follow a slope share: scale, step, keep the best point, and stop."""

import abc
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
lazy import optax

from rankest_jax._backend.keys import as_key
from rankest_jax._backend.types import ArrayLike, Key, Tree
from rankest_jax.optimizers._loop import Optimizer, State
from rankest_jax.optimizers._objective import Objective

DEFAULT_STEPS = 400

_TRIAL_SCALES = 0.25 / 3.0 ** np.arange(10)
_CHANGE_PER_SCALE = 0.25
# `State.trust` grows with each step that makes progress, and halves after a run that makes none.
_GROWTH = 1.2
_PATIENCE = 4


@dataclasses.dataclass(frozen=True)
class Descent(Optimizer):
    """A way to find the slope, and an optax transformation that turns slopes into steps."""

    @abc.abstractmethod
    def value_and_slope(
        self, key: Key, objective: Objective, state: State
    ) -> tuple[jax.Array, jax.Array]:
        """The value at `state.point`, and the gradient there in units of `state.scale`."""

    def transformation(self) -> optax.GradientTransformation:
        # The slope of a rank spans orders of magnitude, so it is divided by its recent size.
        return optax.adam(0.5, b1=0.5, b2=0.5, eps=1e-20)

    def gain(self, iteration: jax.Array) -> Tree:
        return 1.0

    def init(self, key: Key, objective: Objective, start: ArrayLike) -> State:
        start = jnp.asarray(start, float)
        value, scale = _calibrate(objective, start)
        zero, optax_state = jnp.zeros((), int), self.transformation().init(start)
        trust = jnp.ones_like(start[0])
        return State(start, value, start, value, scale, trust, zero, zero, as_key(key), optax_state)

    def step(self, objective: Objective, state: State) -> State:
        key, slope_key = jax.random.split(state.key)
        value, slope = self.value_and_slope(slope_key, objective, state)
        slope = jnp.where(jnp.isfinite(slope), slope, 0)
        best_point = jnp.where(value < state.best_value, state.point, state.best_point)
        progress = value < state.best_value - objective.tolerance

        def value_fn(scaled: jax.Array) -> jax.Array:
            return objective.value(jnp.clip(scaled * state.scale, 0, 1))

        transformation = optax.with_extra_args_support(self.transformation())
        scaled = state.point / state.scale
        update, optax_state = transformation.update(
            slope, state.memory, scaled, value=value, grad=slope, value_fn=value_fn
        )
        move = state.trust * self.gain(state.iteration) * state.scale * update
        point = _longest_feasible_move(objective, state.point, move)

        stalled = jnp.where(progress, 0, state.stalled + 1)
        retreat = (stalled >= _PATIENCE) | ~jnp.isfinite(value)
        trust = state.trust * jnp.where(retreat, 0.5, jnp.where(progress, _GROWTH, 1))
        return State(
            point=jnp.where(retreat, best_point, point),
            value=value,
            best_point=best_point,
            best_value=jnp.fmin(value, state.best_value),
            scale=state.scale,
            trust=jnp.minimum(trust, 1 / state.scale.min()),
            stalled=jnp.where(retreat, 0, stalled),
            iteration=state.iteration + 1,
            key=key,
            memory=optax_state,
        )


def _calibrate(objective: Objective, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The value at `point`, and for each coordinate the longest trial move that changes it little.

    "Little" is relative for values above 1, so that steps are long where the start is far off.
    """
    size = len(point)
    moves = np.multiply.outer(np.outer(_TRIAL_SCALES, [1, -1]), np.eye(size)).reshape(-1, size)
    values = objective.values(jnp.vstack([point, jnp.clip(point + moves, 0, 1)]))
    value, trials = values[0], values[1:].reshape(-1, 2, size)
    change = jnp.where(jnp.isfinite(trials), jnp.abs(trials - value), 0).max(1)
    gentle = change <= _CHANGE_PER_SCALE * jnp.maximum(jnp.abs(value), 1)
    return value, jnp.where(gentle, _TRIAL_SCALES[:, None], _TRIAL_SCALES[-1]).max(0)


def _longest_feasible_move(objective: Objective, point: jax.Array, move: jax.Array) -> jax.Array:
    shares = np.append(0.5 ** np.arange(6), 0)
    candidates = jnp.clip(point + shares[:, None] * jnp.nan_to_num(move), 0, 1)
    return candidates[jax.vmap(objective.allows)(candidates).at[-1].set(True).argmax()]
