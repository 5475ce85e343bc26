"""What every optimiser offers, and the loop that runs one."""

import abc
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
lazy import chex

from rankest_jax._arrays import as_count
from rankest_jax._types import ArrayLike, Key, Tree, stored_as
from rankest_jax.optimizers._objective import Objective

_CONVERGED_TRUST = 2.0**-7


@stored_as("rankest_jax.optimizers")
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
    key: Key
    memory: Tree
    """What the method itself carries along."""

    @property
    def converged(self) -> jax.Array:
        """Whether no step that is worth taking is left."""
        return self.trust < _CONVERGED_TRUST


@dataclasses.dataclass(frozen=True)
class Optimizer(abc.ABC):
    """A method's settings. It compares by value, and all that changes is in a `State`."""

    steps: int
    """The most steps that `minimize` takes."""

    def __post_init__(self) -> None:
        as_count(self.steps, "steps")

    @abc.abstractmethod
    def init(self, key: Key, objective: Objective, start: ArrayLike) -> State:
        """The state at `start`, a feasible point of the unit cube."""

    @abc.abstractmethod
    def step(self, objective: Objective, state: State) -> State:
        """One step. The answer so far is `best_point`."""


@stored_as("rankest_jax.optimizers")
class Path(NamedTuple):
    """The point and value at each step. Rows after the last step repeat the best point."""

    points: jax.Array
    values: jax.Array


def minimize(
    key: Key, optimizer: Optimizer, objective: Objective, start: ArrayLike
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
    chex.assert_rank(state.point, 1)
    rows = optimizer.steps + 1
    empty = Path(jnp.zeros((rows, len(state.point))), jnp.zeros(rows))
    state, path = jax.lax.while_loop(unfinished, advance, (state, empty))
    taken = jnp.arange(rows) < state.iteration
    return state, Path(
        jnp.where(taken[:, None], path.points, state.best_point),
        jnp.where(taken, path.values, state.best_value),
    )
