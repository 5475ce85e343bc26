"""What every optimiser offers, and the loop that runs one."""

import abc
import contextlib
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
lazy import chex

from rankest_jax._backend.inputs import as_count
from rankest_jax._backend.loops import loop
from rankest_jax._backend.namespace import on_host
from rankest_jax._backend.types import ArrayLike, Key, Tree, stored_as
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


class _Run(NamedTuple):
    state: State
    path: Path
    going: jax.Array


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

    def advance(last: _Run) -> _Run:
        (state, path, _), index = last, last.state.iteration
        following = optimizer.step(objective, state)
        path = Path(
            path.points.at[index].set(state.point), path.values.at[index].set(following.value)
        )
        return _Run(following, path, ~following.converged & (following.iteration < optimizer.steps))

    state = optimizer.init(key, objective, start)
    chex.assert_rank(state.point, 1)
    rows = optimizer.steps + 1
    empty = Path(jnp.zeros((rows, len(state.point))), jnp.zeros(rows))
    with on_host() if objective.eager_values else contextlib.nullcontext():
        state, path, _ = loop(advance, _Run(state, empty, jnp.array(True)))
    taken = jnp.arange(rows) < state.iteration
    return state, Path(
        jnp.where(taken[:, None], path.points, state.best_point),
        jnp.where(taken, path.values, state.best_value),
    )
