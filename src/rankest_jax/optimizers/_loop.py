"""The loop that every optimiser shares: scale, step, keep the best point, and stop."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rankest_jax._arrays import as_count, as_key
from rankest_jax.optimizers._objective import Objective

DEFAULT_STEPS = 400

_TRIAL_SCALES = 0.25 / 3.0 ** np.arange(10)
_CHANGE_PER_SCALE = 0.25
# `State.trust` grows with each step that makes progress, and halves after a run that makes none.
_GROWTH = 1.2
_PATIENCE = 4
_CONVERGED_TRUST = 2.0**-7


class State(NamedTuple):
    """All that the next step needs. It can be pickled, and the run resumed from it."""

    point: jax.Array
    """Where the next step starts."""
    value: jax.Array
    """The value where the last step started."""
    best_point: jax.Array
    best_value: jax.Array
    scale: jax.Array
    """For each coordinate, a move that changes the value noticeably. Steps are in these units."""
    trust: jax.Array
    """A factor on all steps."""
    stalled: jax.Array
    iteration: jax.Array
    key: jax.Array
    optax_state: Any

    @property
    def converged(self) -> jax.Array:
        """Whether steps of every size down to a negligible one have failed to make progress."""
        return self.trust < _CONVERGED_TRUST


@dataclasses.dataclass(frozen=True)
class Optimizer(abc.ABC):
    """A way to find the slope, and an optax transformation that turns slopes into steps."""

    steps: int
    """The most steps that `minimize` takes."""

    def __post_init__(self) -> None:
        as_count(self.steps, "steps")

    @abc.abstractmethod
    def value_and_slope(
        self, key: jax.Array, objective: Objective, state: State
    ) -> tuple[jax.Array, jax.Array]:
        """The value at `state.point`, and the gradient there in units of `state.scale`."""

    def transformation(self) -> optax.GradientTransformation:
        # The slope of a rank spans orders of magnitude, so it is divided by its recent size.
        return optax.adam(0.5, b1=0.5, b2=0.5, eps=1e-20)

    def gain(self, iteration: jax.Array) -> Any:
        return 1.0

    def init(self, key: jax.Array, objective: Objective, start: Any) -> State:
        """The state at `start`, a feasible point of the unit cube."""
        start = jnp.asarray(start, float)
        value, scale = _calibrate(objective, start)
        zero, optax_state = jnp.zeros((), int), self.transformation().init(start)
        trust = jnp.ones_like(start[0])
        return State(start, value, start, value, scale, trust, zero, zero, as_key(key), optax_state)

    def step(self, objective: Objective, state: State) -> State:
        """One step. The answer so far is `best_point`."""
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
            slope, state.optax_state, scaled, value=value, grad=slope, value_fn=value_fn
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
            optax_state=optax_state,
        )


class Path(NamedTuple):
    """The point and value at each step. Rows after the last step repeat the best point."""

    points: jax.Array
    values: jax.Array


def minimize(
    key: jax.Array, optimizer: Optimizer, objective: Objective, start: Any
) -> tuple[State, Path]:
    """Step from `start` until converged, or for `optimizer.steps` steps.

    >>> from rankest_jax.optimizers import Objective, spsa
    >>> bowl = Objective(lambda x: 50 * ((x - 0.3) ** 2).sum())
    >>> state, path = minimize(jax.random.key(0), spsa(), bowl, [0.9, 0.6])
    >>> print(state.converged, abs(state.best_point - 0.3).max() < 0.01)
    True True
    """

    def advance(carry: tuple[State, Path]) -> tuple[State, Path]:
        state, path = carry
        following = optimizer.step(objective, state)
        points = path.points.at[state.iteration].set(state.point)
        return following, Path(points, path.values.at[state.iteration].set(following.value))

    def unfinished(carry: tuple[State, Path]) -> jax.Array:
        return ~carry[0].converged & (carry[0].iteration < optimizer.steps)

    state = optimizer.init(key, objective, start)
    rows = optimizer.steps + 1
    empty = Path(jnp.zeros((rows, len(state.point))), jnp.zeros(rows))
    state, path = jax.lax.while_loop(unfinished, advance, (state, empty))
    taken = jnp.arange(rows) < state.iteration
    return state, Path(
        jnp.where(taken[:, None], path.points, state.best_point),
        jnp.where(taken, path.values, state.best_value),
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
    return candidates[jax.vmap(objective.feasible)(candidates).at[-1].set(True).argmax()]
